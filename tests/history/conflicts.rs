//! Restore reverses only what went through the guard.

use crate::merges::{AGENT, PERSON};
use crate::operator::checkpoint;
use crate::support::Scratch;

fn workspace() -> Scratch {
    let s = Scratch::new();
    s.write("a", "a\n").write("c", "c\n").write("z", "z\n").write("large", "\0".repeat(400_000));
    s
}

#[test]
fn the_persons_own_files_are_left_alone() {
    let s = workspace();
    let _guard = s.mount(&[]);
    s.sh("echo agent > a; mkdir made; touch made/agents").ok();
    s.outside("echo mine > b; echo mine > c; echo mine > made/mine").ok();
    s.sw(&["diff"]).ok().never_says("mine");
    s.sw(&["restore", "start"]).ok();
    assert_eq!(["a", "b", "c", "made/mine"].map(|path| s.read(path)), ["a\n", "mine\n", "mine\n", "mine\n"]);
    assert!(!s.exists("made/agents"));
}

#[test]
fn what_cannot_be_merged_is_a_conflict_in_any_order() {
    for (path, turns) in [
        ("a", &[(AGENT, "echo agent > a"), (PERSON, "echo mine > a")][..]),
        ("a", &[(AGENT, "echo agent > a"), (PERSON, "echo mine > a"), (AGENT, "echo again >> a")]),
        ("a", &[(AGENT, "echo agent > a"), (PERSON, "sed -i s/agent/mine/ a")]),
        ("a", &[(AGENT, "echo agent > a"), (PERSON, "touch -r a ../time; echo AGENT > a; touch -r ../time a")]),
        ("a", &[(AGENT, "echo agent > a"), (PERSON, "rm a")]),
        ("a", &[(AGENT, "rm a"), (PERSON, "echo mine > a")]),
        ("new", &[(AGENT, "echo agent > new"), (PERSON, "echo mine >> new")]),
        ("new", &[(AGENT, "echo agent > new"), (PERSON, "echo mine >> new"), (AGENT, "sed -i 1d new")]),
        ("a", &[(AGENT, "mv a b"), (PERSON, "echo mine > a")]),
    ] {
        for between_runs in [false, true] {
            println!("{turns:?}, between runs: {between_runs}");
            let s = workspace();
            let guard = (!between_runs).then(|| s.mount(&[]));
            let by_agent = |script| if between_runs { s.run(&[], script) } else { s.sh(script) };
            by_agent("echo agent > z").ok();
            for (is_agent, script) in turns {
                // A file's times can lag the clock by a tick.
                std::thread::sleep(std::time::Duration::from_millis(12));
                if *is_agent { by_agent(script) } else { s.outside(script) }.ok();
            }
            let after = s.tree();
            let refusal = s.sw(&["restore", "cp-1", "--json"]).exits(1).says(&format!(" {path} (")).json();
            assert_eq!(refusal["error"]["code"], "conflict");
            s.tree().assert_same(&after);

            s.sw(&["restore", "cp-1", "--on-conflict", "keep"]).ok();
            assert_eq!(s.tree().differences(&after), [std::path::Path::new("z")]);
            s.sw(&["restore", "cp-1", "--on-conflict", "overwrite"]).ok();
            assert!(s.read("a").starts_with("a\n") && !s.exists("b") && !s.exists("new"));
            s.sw(&["redo"]).ok();
            s.tree().without("z").assert_same(&after.without("z"));
            drop(guard);
        }
    }
}

#[test]
fn a_name_that_the_agent_used_and_gave_up_is_the_persons_to_take() {
    let s = workspace();
    s.run(&[], "mkdir d; echo agent | tee new d/new a; rm -r new d").ok();
    s.outside("mkdir d; echo mine | tee new d/new").ok();
    s.sw(&["undo"]).ok();
    assert_eq!(["a", "new", "d/new"].map(|path| s.read(path)), ["a\n", "mine\n", "mine\n"]);
}

#[test]
fn an_edit_after_a_crash_is_a_conflict() {
    let s = workspace();
    let guard = s.mount(&[]);
    s.sh("echo agent > a").ok();
    checkpoint(&s);
    guard.kill();
    s.outside("echo mine >> a").ok();
    let _guard = s.mount(&[]);
    s.sw(&["restore", "cp-1"]).exits(1).says("a (changed from outside");
}

#[test]
fn a_large_file_of_which_history_has_only_a_part_is_never_patched_together() {
    for (size, is_known) in [("4M", true), ("5M", false)] {
        let s = workspace();
        s.outside(&format!("head -c {size} /dev/urandom | tee ../large > large")).ok();
        s.run(&[], "printf agent | dd of=large conv=notrunc status=none").ok();
        s.outside("echo mine > large").ok();
        let restored = s.sw(&["restore", "start", "--on-conflict", "overwrite"]).ok();
        assert_eq!(restored.stdout.contains("history holds only a part"), !is_known);
        s.outside(if is_known { "cmp large ../large" } else { "echo mine | cmp large" }).ok();
    }
}

#[test]
fn a_restore_does_not_write_through_a_hard_link_that_leads_outside() {
    let s = workspace();
    s.run(&[], "echo agent > a").ok();
    s.sh("ln a ../elsewhere").ok();
    s.sw(&["restore", "start", "--on-conflict", "overwrite"]).ok().says("hard link outside");
    assert_eq!(s.read(s.base.join("elsewhere")), "agent\n");
}

#[test]
fn a_restore_does_not_follow_a_symlink_that_replaced_a_directory() {
    let s = workspace();
    s.write("dir/file", "old\n").write(s.base.join("elsewhere/file"), "not the workspace's\n");
    s.run(&[], "echo agent > dir/file").ok();
    s.outside("rm -r dir; ln -s ../elsewhere dir").ok();
    s.sw(&["restore", "start", "--on-conflict", "overwrite"]).ok();
    assert_eq!([s.read("dir/file"), s.read(s.base.join("elsewhere/file"))], ["old\n", "not the workspace's\n"]);
}

#[test]
fn undo_has_the_same_target_whatever_is_done_with_conflicts() {
    let s = workspace();
    s.run(&[], "echo first > c").ok();
    s.run(&[], "echo second > a").ok();
    s.outside("echo mine > a").ok();
    s.sw(&["undo"]).exits(1).says("a (changed from outside");
    s.sw(&["undo", "--on-conflict", "keep"]).ok().says("Nothing but conflicts").never_says("before the latest run");
    assert_eq!(s.read("c"), "first\n");
    s.sw(&["undo", "--on-conflict", "keep"]).ok().says("cp-1 is from before the latest run");
    assert_eq!([s.read("a"), s.read("c")], ["mine\n", "c\n"]);
}

#[test]
fn a_conflict_names_what_happened_and_offers_only_what_can_work() {
    let s = workspace();
    s.run(&[], "mv a b").ok();
    s.outside("echo mine > a").ok();
    s.sw(&["undo"]).exits(1).says("a (created from outside").says("b (its old name was taken").says("overwrite");

    let s = workspace();
    s.run(&[], "mv a b").ok();
    s.outside("rm b").ok();
    s.sw(&["undo"]).exits(1).says("a (removed from outside the guard, and history holds no").never_says("overwrite");
}

#[test]
fn a_restore_of_one_name_lists_the_other_names_that_change_with_it() {
    let s = workspace();
    s.sh("ln a twin").ok();
    s.run(&[], "echo agent >> a").ok();
    s.sw(&["restore", "start", "a"]).ok().says("Restored 2 paths").says("twin");
    assert_eq!(s.read("twin"), "a\n");
}
