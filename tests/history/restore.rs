//! Restore, undo and redo as commands.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::operator::{checkpoint, scratch_on};
use crate::support::{Guard, Run, Scratch};

/// `a` reads 0 at the start, and 1, 2 and 3 after it, with a checkpoint between each.
fn count_up(s: &Scratch) -> Guard {
    s.write("a", "0");
    let guard = s.mount(&[]);
    s.sh("for n in 1 2; do printf $n > a; safe-workflow checkpoint; done; printf 3 > a").ok();
    guard
}

#[test]
fn undo_goes_further_each_time_and_redo_comes_back() {
    for has_guard in [false, true] {
        let s = Scratch::new();
        let mut guard = Some(count_up(&s));
        guard.take_if(|_| !has_guard).map(Guard::stop);
        let mut seen = String::new();
        for command in ["undo", "undo", "redo", "undo", "undo", "redo", "redo", "redo"] {
            s.sw(&[command]).ok();
            seen += &s.sh("cat a").ok().stdout;
        }
        assert_eq!(seen, "21210123");
        s.sw(&["redo"]).exits(1).says("nothing to redo");
        s.sw(&["restore", "cp-1"]).ok();
        s.sw(&["undo"]).exits(1).says("nothing to undo");
        assert_eq!(s.read("a"), "0");
    }
}

#[test]
fn undo_after_new_work_first_takes_back_that_work() {
    let s = Scratch::new();
    let _guard = count_up(&s);
    s.sw(&["restore", "cp-2"]).ok();
    s.sh("printf new > a").ok();
    let seen = [(); 2].map(|()| s.sw(&["undo"]).ok().code.to_string() + &s.read("a"));
    assert_eq!(seen, ["01", "00"]);
}

#[test]
fn a_dry_run_changes_nothing_and_chosen_paths_change_alone() {
    let s = Scratch::new();
    s.write("src/a", "a").write("src/b", "b").write("gone/deep/c", "c").write("gone/d", "d").write("old", "old");
    s.run(&[], "echo x > src/a; echo x > src/b; rm -r gone; mv old new; echo x >> new").ok();
    let after = s.tree();
    s.sw(&["restore", "start", "--dry-run"]).ok().says("Would restore 8 paths");
    s.tree().assert_same(&after);

    s.binary(&["restore", "start", "a", "../gone/deep/", "../old"]).current_dir(s.ws.join("src")).run().ok();
    assert_eq!(
        ["src/a", "src/b", "gone/deep/c", "old", "new"].map(|path| s.read(path)),
        ["a", "x\n", "c", "old", "oldx\n"]
    );
    assert!(!s.exists("gone/d"));
    s.sw(&["restore", "start", "../elsewhere"]).exits(1).says("outside the workspace");
    s.sw(&["restore", "cp-99"]).exits(1).says("no checkpoint \"cp-99\"");
}

#[test]
fn restored_content_gets_a_fresh_mtime_and_untouched_files_keep_inode_and_times() {
    let s = Scratch::new();
    let names = ["edited", "replaced", "swapped", "touched", "dir/rider", "bystander"];
    for name in names {
        s.write(name, name);
    }
    s.outside("touch -d 2001-01-01 * dir/*").ok();
    let stat = |name: &str| fs::metadata(s.real.join(name)).unwrap();
    let before = names.map(stat);
    s.run(&[], "echo x >> edited; sed -i s/r/R/ replaced; mv swapped aside; echo x > swapped; touch touched; mv dir moved; touch built").ok();
    let built = stat("built").modified().unwrap();
    s.sw(&["restore", "start"]).ok();
    for name in &names[..3] {
        assert!(stat(name).modified().unwrap() >= built, "{name} kept an old mtime");
    }
    for (name, before) in names.iter().zip(&before).skip(3) {
        assert_eq!((stat(name).ino(), stat(name).mtime()), (before.ino(), before.mtime()), "{name}");
    }
    assert_eq!(stat("bystander").ctime_nsec(), before[5].ctime_nsec());
    s.sw(&["restore", "start"]).ok().says("Nothing to restore");
}

#[test]
fn open_files_working_directories_and_caches_see_a_restore() {
    let s = Scratch::new();
    s.write("dir/file", "old\n").write("gone", "gone\n");
    let _guard = s.mount(&[]);
    let script = "set -e; echo a longer text > dir/file; rm gone; echo x > made; mv dir moved; cd moved; exec 3< file
        cat file ../made > /dev/null; ls .. > /dev/null; test ! -e ../gone
        safe-workflow restore start > /dev/null
        cat <&3; cat file ../gone; basename $(/bin/pwd); ls ..";
    assert_eq!(s.sh(script).ok().stdout, "old\nold\ngone\ndir\ndir\ngone\n");
}

#[test]
fn a_directory_that_the_agent_made_goes_with_the_caches_in_it() {
    let s = Scratch::new();
    let before = s.tree();
    s.run(&[], "mkdir -p pkg/__pycache__ crate; touch pkg/a.py pkg/__pycache__/a.pyc crate/Cargo.toml; mkdir -p crate/target/debug; touch crate/target/debug/x").ok();
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn a_long_restore_shows_a_progress_bar_on_a_terminal() {
    let s = scratch_on("tmpfs", "1G");
    for index in 0..100 {
        s.write(format!("dir/{index}"), "x");
    }
    s.run(&[], "rm -r dir").ok();
    // Slowed at each file that it makes, so that it is long on any machine.
    let slowed =
        "strace -f -o /dev/null -e trace=mknodat -e inject=mknodat:delay_enter=10000 safe-workflow restore start";
    s.command("script")
        .args(["-qec", slowed, "/dev/null"])
        .env("TERM", "xterm")
        .run()
        .ok()
        .says("Restoring ")
        .says("Restored 101 paths");
}

#[test]
fn a_checkpoint_lists_what_changed_since_the_one_before() {
    let s = Scratch::new();
    s.write("old", "x");
    let _guard = s.mount(&[]);
    s.sh("rm old; touch new temporary; rm temporary").ok();
    let entries = s.sw(&["checkpoint", "--json"]).ok().json()["checkpoint"]["entries"].clone();
    assert_eq!(entries, serde_json::json!([{"path": "new", "exists": true}, {"path": "old", "exists": false}]));
    s.sh("touch {1..100}").ok();
    let id = checkpoint(&s);
    let latest = s.sw(&["checkpoints", "--json", "-n", "1"]).ok().json()["checkpoints"][0].clone();
    assert_eq!(
        (&latest["id"], latest["entries"].as_array().unwrap().len(), &latest["entriesOmitted"]),
        (&id.into(), 20, &80.into())
    );
}

#[test]
fn a_file_that_a_restore_comes_to_twice_is_not_taken_for_saved_meanwhile() {
    let s = Scratch::new();
    s.write("a", "a").write("b", "b").outside("ln b d").ok();
    let before = s.tree();
    s.run(&[], "mv d a; echo more > a").ok();
    s.sw(&["undo"]).ok().never_says("while the restore ran");
    s.tree().assert_same(&before);
}

#[test]
fn a_write_after_one_that_changed_nothing_is_undone_whatever_came_between() {
    let calls = ["rename('a', 'b')", "link('a', 'b')", "chmod('a', 0o755)"];
    for (size, call) in [0, 300_000].into_iter().flat_map(|size| calls.map(|call| (size, call))) {
        let s = Scratch::new();
        s.write("a", "x".repeat(size));
        let before = s.tree();
        // One process, since each gets records of its own.
        let script = format!(
            "import os; f = os.open('a', os.O_WRONLY | os.O_APPEND); os.ftruncate(f, {size}); os.{call}; os.write(f, b'more')"
        );
        s.sw(&["run", "--", "python3", "-c", &script]).ok();
        s.sw(&["undo"]).ok();
        s.tree().assert_same(&before);
    }
}
