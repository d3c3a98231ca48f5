//! Every way back keeps what the person did meanwhile.

use serde_json::json;

use crate::operator::{Operator, checkpoint};
use crate::support::{Scratch, Who};

pub const AGENT: bool = true;
pub const PERSON: bool = false;

fn numbered(lines: std::ops::RangeInclusive<usize>) -> String {
    lines.map(|line| format!("line {line}\n")).collect()
}

fn workspace() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write("a", numbered(1..=30)).write("long", numbered(1..=60_000)).write("binary", "one\n\0\ntwo\n");
    s
}

/// Takes the turns under one guard or, with `between_runs`, in a run for each of the agent's. Then calls `check`.
pub fn after_turns(s: &Scratch, flags: &[&str], turns: &[(bool, &str)], between_runs: bool, check: impl FnOnce()) {
    println!("{turns:?}, between runs: {between_runs}");
    let guard = (!between_runs).then(|| s.mount(flags));
    if between_runs {
        s.run(flags, "true").ok();
    }
    for (is_agent, script) in turns {
        // A file's times can lag the clock by a tick, and the mount hears of outside changes a moment later.
        std::thread::sleep(std::time::Duration::from_millis(25));
        match is_agent {
            true if between_runs => s.run(flags, script),
            true => s.sh(script),
            false => s.outside(script),
        }
        .ok();
    }
    check();
    guard.map(|guard| guard.stop());
}

#[test]
fn the_persons_line_stays_however_each_of_them_saves() {
    let in_place = |edit: &str| format!("text=$(sed '{edit}' a); echo \"$text\" > a");
    let by_rename = |edit: &str| format!("sed -i '{edit}' a");
    let with_backup = |edit: &str| format!("mv a a~; sed '{edit}' a~ > a; rm a~");
    let anew = |edit: &str| format!("text=$(sed '{edit}' a); rm a; echo \"$text\" > a");
    let ways: [&dyn Fn(&str) -> String; 4] = [&in_place, &by_rename, &with_backup, &anew];
    for (index, (agent, person)) in
        ways.iter().flat_map(|agent| ways.iter().map(move |person| (agent, person))).enumerate()
    {
        let s = workspace();
        let scripts =
            [agent("2s/.*/agent/"), person("15s/.*/mine/"), agent("28s/.*/agent/"), person("27s/.*/mine too/")];
        let turns: Vec<_> = scripts.iter().enumerate().map(|(turn, script)| (turn % 2 == 0, script.as_str())).collect();
        after_turns(&s, &[], &turns, index % 3 == 0, || {
            let before = s.tree();
            let reply = s.sw(&["restore", "cp-1", "--json"]).ok().json();
            assert_eq!(reply["merged"], json!([{"path": "a"}]));
            assert_eq!(s.read("a"), numbered(1..=30).replace("line 15\n", "mine\n").replace("line 27\n", "mine too\n"));
            s.outside("sed -i '1s/.*/later/' a").ok();
            s.sw(&["redo"]).ok().says("merge").says("your edits in it stay").says("Scratch");
            assert_eq!(s.tree().differences(&before), [std::path::Path::new("a")]);
            assert!(s.read("a").starts_with("later\nagent\n") && s.read("a").contains("mine too\nagent\n"));
        });
    }
}

#[test]
fn an_edit_follows_its_file_back() {
    for (turns, file, end) in [
        (&[(PERSON, "echo mine >> a"), (AGENT, "echo agent >> a")][..], "a", "line 30\nmine\n"),
        (&[(AGENT, "echo agent >> a"), (PERSON, "echo mine >> a"), (AGENT, "echo again >> a")], "a", "line 30\nmine\n"),
        (&[(AGENT, "mv a b"), (PERSON, "echo mine >> b")], "a", "line 30\nmine\n"),
        (&[(AGENT, "sed -i 1d a; mkdir d; mv a d/b"), (PERSON, "echo mine >> d/b")], "a", "line 30\nmine\n"),
        (&[(AGENT, "sed -i 1d a"), (PERSON, "echo mine >> a"), (AGENT, "rm a")], "a", "line 30\nmine\n"),
        (&[(AGENT, "sed -i 1d a"), (PERSON, "echo mine >> a"), (AGENT, "echo agent > a")], "a", "line 30\nmine\n"),
        (&[(AGENT, "echo agent >> long"), (PERSON, "sed -i '$i mine' long")], "long", "line 60000\nmine\n"),
        (&[(AGENT, "chmod 600 binary"), (PERSON, "echo mine >> binary")], "binary", "two\nmine\n"),
    ] {
        for between_runs in [false, true] {
            let s = workspace();
            let before = s.tree();
            after_turns(&s, &[], turns, between_runs, || {
                s.sw(&["restore", "cp-1"]).ok().says("merge");
                assert_eq!(s.tree().differences(&before), [std::path::Path::new(file)]);
                let text = s.read(file);
                assert!(text.ends_with(end) && (file == "binary" || text.starts_with("line 1\n")), "{text:.200}");
            });
        }
    }
}

#[test]
fn a_conflict_changes_nothing_and_shows_both_sides() {
    let s = workspace();
    s.run(&[], "sed -i '5s/.*/by the agent/' a; printf x >> binary; echo new > other").ok();
    s.outside(r"sed -i '5s/.*/by me \x1b[2J/' a; sed -i s/one/ONE/ binary").ok();
    let before = s.tree();
    for arguments in [&["undo"][..], &["undo", "--dry-run"]] {
        let output = s.sw(arguments).exits((arguments.len() == 1).into()).never_says("\x1b[2J");
        output
            .says("yours       | by me")
            .says("the agent's | by the agent")
            .says("restored    | line 5")
            .says("(binary, 11");
        s.tree().assert_same(&before);
    }
    let _guard = s.mount(&[]);
    s.sh("sed -i '5s/.*/again/' a").ok();
    s.outside("sed -i '5s/.*/private/' a").ok();
    let told = s.call(json!({"action": "restore", "checkpointId": "start", "dryRun": true})).to_string();
    assert!(told.contains("same lines") && !told.contains("private"), "{told}");
}

#[test]
fn the_same_bytes_are_no_conflict() {
    let agent =
        "sed -i 2d a; printf x >> binary; echo new > new; ln -s a link; head -c 6M /dev/urandom > large; rm long";
    for person in [
        "touch -h a binary new link large",
        "for f in a binary new link large; do cp -P $f tmp; mv tmp $f; done",
        "cp -p ../long long",
        "sed -i '2i line 2' a",
    ] {
        for between_runs in [false, true] {
            let s = workspace();
            s.outside("cp -p long ../long").ok();
            let before = s.tree();
            after_turns(&s, &[], &[(AGENT, agent), (PERSON, person)], between_runs, || {
                s.sw(&["restore", "cp-1"]).ok().never_says("conflict");
                s.tree().assert_same(&before);
            });
        }
    }
}

#[test]
fn the_same_bytes_are_no_conflict_in_a_large_file_that_was_patched_copied_or_moved() {
    let s = workspace();
    s.outside("head -c 5M /dev/urandom | tee patched > old").ok();
    let before = s.tree();
    s.run(&[], "printf x | dd of=patched bs=1 seek=99 conv=notrunc; cp patched copied; mv old moved").ok();
    s.outside("for f in patched copied moved; do cp $f tmp; mv tmp $f; done").ok();
    s.sw(&["undo"]).ok().never_says("conflict");
    s.tree().assert_same(&before);
}

#[test]
fn a_large_file_that_the_person_has_put_back_is_no_conflict() {
    for (person, status) in [("cp ../whole large", 0), ("cp ../whole t; mv t large", 0), ("echo mine >> large", 1)] {
        let s = workspace();
        s.outside("head -c 5M /dev/urandom | tee large > ../whole").ok();
        s.run(&[], "printf agent | dd of=large bs=1 seek=99999 conv=notrunc; echo agent >> a").ok();
        let saved = s.outside(&format!("{person}; md5sum large")).ok().stdout;
        s.sw(&["undo"]).exits(status);
        assert_eq!(s.outside("md5sum large").stdout, saved);
    }
}

#[test]
fn the_persons_mode_stays() {
    let s = workspace();
    s.run(&[], "sed -i 1d a").ok();
    s.outside("chmod 700 a").ok();
    s.sw(&["undo"]).ok();
    s.outside("stat -c %a a; head -1 a").ok().says("700\nline 1\n");
}

#[test]
fn what_the_person_saved_and_the_agent_replaced_is_a_version_after_gc_too() {
    let s = workspace();
    let guard = s.mount(&[]);
    let mut operator = Operator::of(&s);
    for (agent, person) in [
        ("echo agent > a", "echo first > a"),
        ("echo agent > a; echo agent > new", "echo second > tmp; mv tmp a; echo third >> new"),
        ("echo agent > a; rm new; mkdir dir", "echo fourth > dir/mine"),
        ("rm -r dir", "true"),
    ] {
        s.sh(agent).ok();
        operator.automatic_checkpoint();
        s.outside(person).ok();
        std::thread::sleep(std::time::Duration::from_millis(25));
    }
    s.sw(&["restore", "cp-1", "--dry-run"]).ok().says("new was saved from").says("dir/mine was saved from");
    guard.stop();
    s.run(&[], "true").ok();
    assert_ne!(s.sw(&["gc", "--json"]).ok().json()["mergedCheckpoints"], 0);

    s.sw(&["versions", "new"]).ok().says(" new ").says("replaced by rm").never_says(" a ");
    s.sw(&["versions", "a"]).ok().says("replaced by bash").never_says("by rm");
    let listed = s.sw(&["versions", "--json"]).ok().json();
    let restore = |version: &serde_json::Value| {
        s.sw(&["restore", version["id"].as_str().unwrap()]).ok().says("to version v-");
        s.read(version["path"].as_str().unwrap())
    };
    let versions: Vec<_> = listed["versions"].as_array().unwrap().iter().map(restore).collect();
    assert_eq!(versions, ["fourth\n", "agent\nthird\n", "second\n", "first\n", &numbered(1..=30)]);
    s.sw(&["redo"]).ok();
    assert_eq!(s.read("a"), "first\n");
    for id in ["v-0", "v-99999", "v-", "v-x"] {
        s.sw(&["restore", id]).exits(1).says("there is no version").says("safe-workflow versions");
    }
}

#[test]
fn a_file_that_is_saved_while_a_restore_runs_is_kept() {
    let s = workspace();
    s.outside("mkdir many; for i in $(seq 3000); do echo old > many/$i; done; cd many; cp 1 x; cp 1 y; cp 1 z").ok();
    let mut guard = s.mount(&[]);
    s.sh("cd many; for i in *; do echo agent > $i; done; rm z; echo agent > made").ok();
    checkpoint(&s);
    let mut operator = Operator::of(&s);
    operator.post(&json!({"op": "restore", "checkpointId": "cp-1"}));
    // Removals come first, then new files, then edits in the order of their names.
    while s.read("many/1") != "old\n" {}
    guard.process.signal(rustix::process::Signal::STOP);
    assert_eq!(s.read("many/y"), "agent\n", "the restore was over too soon");
    s.outside("echo mine > many/x; echo mine > tmp; mv tmp many/y").ok();
    guard.process.signal(rustix::process::Signal::CONT);
    let reply = operator.result();
    let kept: Vec<_> = reply["conflicts"].as_array().unwrap().iter().map(|it| (&it["path"], &it["kept"])).collect();
    assert_eq!(json!(kept), json!([["many/x", true], ["many/y", true]]));
    assert_eq!(
        ["x", "y", "z", "999"].map(|name| s.read(format!("many/{name}"))),
        ["mine\n", "mine\n", "old\n", "old\n"]
    );
}

#[test]
fn a_save_of_the_same_size_and_time_is_found_by_its_content() {
    let s = workspace();
    s.run(&[], "sed -i 2s/line/LINE/ a").ok();
    s.outside("sed 9s/line/mine/ a > tmp; touch -r a tmp; mv tmp a").ok();
    s.sw(&["undo"]).ok();
    assert_eq!(s.read("a"), numbered(1..=30).replace("line 9\n", "mine 9\n"));
}

#[test]
fn the_persons_lines_are_found_in_a_copy_of_a_file_that_is_gone() {
    let s = workspace();
    let agent = "cp new copy; rm new; echo agent > unrelated";
    after_turns(&s, &[], &[(AGENT, "seq 9 > new"), (PERSON, "echo mine >> new"), (AGENT, agent)], false, || {
        s.sw(&["undo"]).exits(1).says("1 conflict: copy (holds lines that were saved from outside");
    });
}

#[test]
fn lines_that_the_agent_moved_out_of_a_kept_file_stay_where_they_went() {
    for (makes, person, moved) in [
        ("sed -i 2s/line/agent/ a", "sed -i 2s/agent/mine/ a", "line 30"),
        ("seq 100 130 > a.new; mv a.new new", "echo mine >> new", "mine"),
    ] {
        let (s, file) = (workspace(), person.rsplit(' ').next().unwrap());
        let moves = format!("tail -n 9 {file} > part; head -n -9 {file} > t; mv t {file}; echo line 29 > unrelated");
        after_turns(&s, &[], &[(AGENT, makes), (PERSON, person), (AGENT, &moves)], false, || {
            s.sw(&["undo", "--on-conflict", "keep"]).ok().says("part");
            assert!(s.read("part").contains(moved) && !s.exists("unrelated"));
        });
    }
}

#[test]
fn a_save_by_rename_between_undo_and_redo_is_only_merged() {
    let s = workspace();
    s.run(&[], "sed -i 2s/line/agent/ a").ok();
    s.sw(&["undo"]).ok();
    s.outside("sed -i 10s/line/mine/ a").ok();
    s.sw(&["redo"]).ok();
    s.sw(&["undo"]).ok().never_says("moved");
    assert_eq!(s.read("a"), numbered(1..=30).replace("line 10", "mine 10"));
}

#[test]
fn a_patch_to_a_package_outlasts_the_undo_of_an_install() {
    let install = "rm -rf node_modules; mkdir node_modules; for n in $(seq 200); do seq 9 > node_modules/$n; done";
    let s = workspace();
    s.outside(install).ok();
    s.run(&["--packages", "install"], &format!("sh -c '{install}'; sed -i s/1/agent/ node_modules/1; true")).ok();
    s.outside("sed -i s/9/mine/ node_modules/*").ok();
    s.sw(&["undo"]).ok();
    assert_eq!(s.outside("cat node_modules/* | grep -c mine; grep -r agent node_modules").stdout, "200\n");
}

#[test]
fn a_file_that_an_undo_moved_back_is_the_persons_to_edit() {
    let s = workspace();
    s.run(&[], "mv a b").ok();
    s.sw(&["undo"]).ok();
    s.outside("echo mine > a").ok();
    s.sw(&["restore", "cp-1"]).ok().never_says("conflict");
    assert_eq!(s.read("a"), "mine\n");
}

#[test]
fn a_large_file_that_a_restore_wrote_merges_like_any_other() {
    for agent in ["sed -i s/^2$/agent/ f", "seq 60000 | sed s/^2$/agent/ > f"] {
        for (person, found) in [("sed -i s/^50$/mine/ f", "agent\nmine\n"), ("touch f", "agent\n")] {
            let s = Scratch::of(Who::User);
            s.outside("seq 60000 > f").ok();
            s.run(&[], agent).ok();
            s.sw(&["undo"]).ok();
            s.outside(person).ok();
            s.sw(&["redo"]).ok();
            assert_eq!(s.outside("grep '[a-z]' f").stdout, found);
        }
    }
}

#[test]
fn undoing_a_step_never_takes_the_persons_edit_to_another_name() {
    let after = |agent: &str| {
        let s = Scratch::of(Who::User);
        s.outside("seq 4 > f").ok();
        s.run(&[], agent).ok();
        s.outside("sed -i s/4/mine/ f").ok();
        s
    };
    // The shell becomes its last program, which is still one step.
    let s = after("echo x > g; sed -i s/1/agent/ f");
    s.sw(&["undo", "--step"]).ok().says("Scratch");
    assert_eq!(s.outside("cat f; ls").stdout, "1\n2\n3\nmine\nf\ng\n");

    let s = after("sed s/1/agent/ f > f.tmp; mv f.tmp f; true");
    s.sw(&["undo", "--step"]).fails().says("would leave with it");
    s.sw(&["undo", "--step", "--on-conflict", "keep"]).ok();
    assert_eq!(s.outside("cat f; ls").stdout, "agent\n2\n3\nmine\nf\n");
    s.sw(&["undo", "--run"]).ok();
    assert_eq!(s.read("f"), "1\n2\n3\nmine\n");
}

#[test]
fn a_large_binary_file_that_the_person_has_put_back_is_no_conflict() {
    for agent in ["echo a >> b", "echo a | dd of=b bs=1 seek=300000 conv=notrunc"] {
        for person in ["cp ../b b", "rm b; cp ../b b"] {
            let s = Scratch::of(Who::User);
            s.outside("head -c 500000 /dev/urandom | tee ../b > b").ok();
            s.run(&[], &format!("{agent}; echo n > n")).ok();
            s.outside(&format!("{person}; echo other >> b")).ok();
            s.sw(&["undo"]).fails().says("conflict");
            s.outside(person).ok();
            s.sw(&["undo"]).ok().never_says("conflict");
            s.outside("cmp b ../b && test ! -e n").ok();
        }
    }
}

#[test]
fn an_edit_stays_in_a_file_that_the_person_has_moved_back() {
    for edit in ["sed -i s/2/agent/ a", "seq 5 | sed s/2/agent/ > a", "echo agent >> a"] {
        for (after, person) in [
            ("true", "sed s/4/mine/ a > ../a; cat ../a > a"),
            ("echo more >> e", "sed s/4/mine/ a > ../a; cat ../a > a"),
            ("true", "sed -i s/4/mine/ a"),
        ] {
            let s = Scratch::of(Who::User);
            s.outside("seq 5 > a").ok();
            s.run(&[], &format!("{edit}; mv a e; {after}")).ok();
            s.outside(&format!("mv e a; {person}")).ok();
            let output = s.sw(&["restore", "cp-1", "--on-conflict", "keep"]).ok();
            let text = s.read("a");
            assert!(text.contains("mine"), "{edit}; {after}; {person}");
            assert!(!text.contains("agent") || output.stdout.contains("keep "), "{edit}; {after}; {person}");
        }
    }
}
