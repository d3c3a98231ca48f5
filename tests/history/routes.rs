//! Every route to a change is captured, and restore gives back the same tree.

use crate::as_root_and_user;
use crate::operator::checkpoint;
use crate::support::{Run, Scratch, Who};

fn project(who: Who) -> Scratch {
    let s = Scratch::of(who);
    s.write("src/a.txt", "one\ntwo\n")
        .write("src/b.txt", "b\n")
        .write("src/run.sh", "true\n")
        .write("docs/deep/c.md", "c\n");
    s.write("large.bin", "0123456789abcdef".repeat(40_000));
    s.outside("set -e; mkdir empty; ln -s src/a.txt link; ln src/b.txt docs/b-too.txt; chmod 755 src/run.sh; setfattr -n user.k -v v src/a.txt").ok();
    s
}

/// Runs `script` under a guard, restores, and takes the restore back.
#[track_caller]
fn round_trip(s: &Scratch, flags: &[&str], script: &str) {
    let before = s.tree();
    s.run(flags, &format!("set -e; {script}")).ok();
    let after = s.tree();
    assert_ne!(after, before, "{script} changed nothing");
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
    s.sw(&["redo"]).ok();
    s.tree().assert_same(&after);
    s.sw(&["undo"]).ok();
    s.tree().assert_same(&before);
}

as_root_and_user!(shell_edits_come_back, modes_that_shut_the_owner_out_do_not_stop_a_restore);

fn shell_edits_come_back(who: Who) {
    let script = "sed -i s/one/1/ src/a.txt; cat > src/new.txt <<END\nnew\nEND
        python3 -c \"open('docs/deep/c.md', 'a').write('more')\"; mv src/b.txt src/moved.txt; rm link; rmdir empty; chmod 644 src/run.sh";
    let s = project(who);
    round_trip(&s, &[], script);
    s.sw(&["redo"]).ok();
    let listed = s.sw(&["diff", "--json"]).ok().json();
    let listed: Vec<_> = listed["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["status"], it["path"]).replace('"', ""))
        .collect();
    let expected = [
        "modified docs/deep/c.md",
        "deleted empty",
        "deleted link",
        "modified src/a.txt",
        "deleted src/b.txt",
        "added src/moved.txt",
        "added src/new.txt",
        "modified src/run.sh",
    ];
    assert_eq!(listed, expected);
}

fn modes_that_shut_the_owner_out_do_not_stop_a_restore(who: Who) {
    let s = project(who);
    s.outside("chmod 444 src/a.txt; chmod 200 src/run.sh; chmod 555 docs/deep").ok();
    let script =
        "chmod u+w src/a.txt docs/deep; echo x >> src/a.txt; echo y > src/run.sh; mkdir -p new/er; touch new/er/f
        rm docs/deep/c.md; mv docs docs2; chmod 0 src/a.txt new/er/f new/er new docs2/deep docs2 src";
    round_trip(&s, &[], script);

    let (before, _guard) = (s.tree(), s.mount(&[]));
    s.sh(&format!("set -e; {script}")).ok();
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn each_way_of_changing_a_file_comes_back() {
    let python = |code: &str| format!("python3 -c \"import os, ctypes, socket; {code}\"");
    let s = project(Who::Root);
    for script in [
        ": > large.bin",
        "truncate -s 10 large.bin; truncate -s 1M large.bin",
        "fallocate --punch-hole -o 4096 -l 100000 large.bin",
        "fallocate --zero-range -o 1 -l 3 src/a.txt",
        "echo through the other name >> docs/b-too.txt",
        "rm docs/b-too.txt",
        "rm docs/b-too.txt src/b.txt",
        "exec 3<>large.bin; rm large.bin; echo written after the unlink >&3",
        "exec 3<large.bin; rm large.bin; echo reopened > /proc/self/fd/3 || true",
        "setfattr -x user.k src/a.txt; setfattr -n user.new -v 1 docs; chown 7:8 src/run.sh link -h; chmod 2750 docs",
        "setfacl -m u:7:rw src/a.txt; setfacl -d -m u:7:rwx docs; rm docs/deep/c.md",
        "rm src/a.txt; ln -s ../large.bin src/a.txt",
        "rm -r docs; echo now a file > docs; rm large.bin; mkdir large.bin",
        "mv docs tmp; mv src docs; mv tmp src; echo x > docs/a.txt",
        "mv docs/deep deep; mv docs deep/docs",
        "mkdir src/__pycache__; mv src/a.txt docs src/__pycache__/; echo x > src/__pycache__/a.txt; rm -r src/__pycache__",
        "touch -- $'\\xff\\xfe' $'new\\nline' -rf ' ' $(printf 'x%.0s' {1..255}); mv src/a.txt $'\\e[31m'",
        "for i in {1..30}; do n=$(printf 'd%.0s' {1..200}); mkdir $n; cd $n; done; echo deep > file",
        "mkfifo pipe; rm src/a.txt; mkfifo src/a.txt",
        &python("socket.socket(socket.AF_UNIX).bind('sock')"),
        &python("os.copy_file_range(os.open('src/a.txt', 0), os.open('large.bin', 1), 8, 0, 300000)"),
        &python("assert ctypes.CDLL(None).renameat2(-100, b'src', -100, b'large.bin', 2) == 0"),
    ] {
        println!("{script}");
        if script.contains("{1..30}") {
            // Deeper than a path can name, so the tree cannot be read for comparison until it is gone.
            let before = s.tree();
            s.run(&[], script).ok();
            s.sw(&["restore", "start"]).ok();
            s.tree().assert_same(&before);
        } else {
            round_trip(&s, &[], script);
        }
    }
}

#[test]
fn a_handle_and_a_mapping_that_stay_open_are_captured_again_after_each_checkpoint() {
    let s = project(Who::Root);
    let _guard = s.mount(&[]);
    let script = "import mmap, os, sys
handle = os.open('src/a.txt', os.O_RDWR); large = os.open('large.bin', os.O_RDWR); pages = mmap.mmap(large, 0); os.close(large)
for line in sys.stdin:
    word = line.strip().encode(); os.pwrite(handle, word, 0); pages[300000:300000 + len(word)] = word; print('wrote', line, flush=True)";
    let mut writer = s.command("python3").args(["-c", script]).start();
    let taken = ["AAA", "BBB", "CCC"].map(|word| {
        writer.send_line(word);
        writer.wait_for(&format!("wrote {word}"));
        (checkpoint(&s), word)
    });
    for (id, word) in [&taken[0], &taken[2], &taken[1]] {
        s.sw(&["restore", id]).ok();
        assert_eq!((&s.read("src/a.txt")[..3], &s.read("large.bin")[300_000..300_003]), (*word, *word));
    }
    writer.wait().ok();
}

#[test]
fn a_deleted_file_that_the_person_still_writes_to_comes_back_as_it_was() {
    let s = project(Who::Root);
    let (before, _guard) = (s.tree(), s.mount(&[]));
    let outside = std::fs::File::options().write(true).open(s.real.join("large.bin")).unwrap();
    s.sh("rm large.bin").ok();
    std::os::unix::fs::FileExt::write_all_at(&outside, b"too late", 50_000).unwrap();
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn a_wiped_repository_comes_back_with_its_ignored_and_uncommitted_work() {
    let s = project(Who::Root);
    s.outside("set -e; echo notes.txt > .gitignore; git init -q; git add .; git commit -qm one; echo mine > notes.txt; echo edit >> src/a.txt").ok();
    let status = s.outside("git status --porcelain").ok().stdout;
    round_trip(&s, &["--no-default-rules"], "git rm -qrf . && git clean -qfdx && rm -rf .git && test -z \"$(ls -A)\"");
    s.outside("git fsck --strict").ok();
    assert_eq!(s.outside("git status --porcelain").ok().stdout, status);
}
