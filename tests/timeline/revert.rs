//! Taking steps and runs out of the middle.

use serde_json::json;

use crate::{agent, project};

#[test]
fn a_step_is_taken_out_across_later_renames_and_edits_and_redo_puts_it_back() {
    let s = project();
    agent(
        &s,
        &[],
        &["sed -i s/2/two/ a.txt; rm dir/b.txt; echo n > new; chmod +x a.txt", "mv a.txt dir/c.txt; mv new newer"],
    );
    agent(&s, &[], &["mv dir d", "sed -i s/8/eight/ d/c.txt"]);
    s.sh("sed -i s/5/mine/ d/c.txt").ok();
    let before = s.tree();
    s.sw(&["revert", "s-1", "--dry-run"]).ok().says("Would take s-1 out of 3 paths");
    s.tree().assert_same(&before);
    assert_eq!(s.sw(&["revert", "s-1", "--json"]).ok().json()["merged"], json!([{"path": "d/c.txt"}]));
    assert_eq!(s.sh("cat d/*; ls; test ! -x d/c.txt").ok().stdout, "b\n1\n2\n3\n4\nmine\n6\n7\neight\n9\nd\n");
    s.sw(&["redo"]).ok();
    s.tree().assert_same(&before);
    s.sw(&["revert", "s-2", "--", "newer"]).ok();
    assert!(s.exists("new") && s.exists("d/c.txt"));
    s.sw(&["log"]).ok().says("without s-2 by the operator").never_says("to s-2");
}

#[test]
fn a_conflict_changes_nothing_and_no_line_of_the_persons_is_lost() {
    for later in ["sed -i s/two/mine/ a.txt", "echo mine >> new", "echo mine > dir/b.txt"] {
        let s = project();
        agent(&s, &[], &["sed -i s/2/two/ a.txt; echo n > new; rm dir/b.txt; touch free"]);
        s.sh(later).ok();
        let before = s.tree();
        s.sw(&["revert", "s-1"]).exits(1).says("1 conflict");
        s.tree().assert_same(&before);
        s.sw(&["revert", "s-1", "--on-conflict", "keep"]).ok();
        s.sh("test ! -e free && grep -rq mine a.txt new dir").ok();
        s.sw(&["redo"]).ok();
        s.sw(&["revert", "s-1", "--on-conflict", "overwrite"]).ok();
        s.tree().assert_same(&project().tree());
        s.sw(&["redo"]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn an_edit_between_two_saves_of_one_step_stays() {
    let s = project();
    let step = "sed -i s/2/two/ a.txt; echo waiting; read line; sed -i s/8/eight/ a.txt";
    let mut run = crate::support::Run::start(&mut s.confined(&[], &format!("sh -c '{step}'; true")));
    run.wait_for("waiting");
    s.sh("sed -i s/5/mine/ a.txt").ok();
    run.send_line("");
    run.wait().ok();
    s.sw(&["revert", "s-1"]).ok();
    assert_eq!(s.read("a.txt"), "1\n2\n3\n4\nmine\n6\n7\n8\n9\n");
}

#[test]
fn the_persons_own_renames_and_files_are_respected() {
    let s = project();
    agent(&s, &[], &["echo ten >> a.txt; mkdir made; touch made/theirs", "true"]);
    s.sh("mv a.txt dir/mine.txt; touch made/mine").ok();
    s.sw(&["revert", "s-1"]).ok();
    assert_eq!(s.sh("tail -n1 dir/mine.txt; ls made; ls").stdout, "9\nmine\ndir\nmade\n");
}

#[test]
fn undo_goes_by_step_or_by_run() {
    let s = project();
    agent(&s, &[], &["echo first > other"]);
    agent(&s, &[], &["echo 1 > n", "echo 2 > n", "echo 3 > n"]);
    for (arguments, left) in [("undo --step", "2\n"), ("undo --step", "1\n"), ("redo", "2\n"), ("undo --step", "1\n")] {
        s.sw(&Vec::from_iter(arguments.split(' '))).ok();
        assert_eq!(s.read("n"), left, "{arguments}");
    }
    s.sw(&["undo", "--run", "r-1"]).ok();
    assert!(!s.exists("other") && s.exists("n"));
    s.sw(&["undo", "--run"]).ok();
    assert!(!s.exists("n") && !s.exists("other"));
    s.sw(&["undo", "--step"]).exits(1).says("no step left");
}

#[test]
fn undo_goes_step_by_step_through_a_save_that_set_the_old_file_aside() {
    for steps in [
        &["mv a.txt a.txt~", "sed s/2/two/ a.txt~ > a.txt", "rm a.txt~"][..],
        &["sed s/2/two/ a.txt > new", "mv a.txt old", "mv new a.txt", "rm old"],
    ] {
        let s = project();
        let before = s.tree();
        agent(&s, &[], steps);
        steps.iter().for_each(|_| _ = s.sw(&["undo", "--step"]).ok().says("Took"));
        s.tree().assert_same(&before);
    }
}

#[test]
fn steps_stand_again_once_a_restore_goes_to_a_moment_when_they_did() {
    for (away, back, standing) in [
        (&["restore", "r-1"][..], "r-1:end", 2),
        (&["undo", "--step"], "r-1:end", 2),
        (&["revert", "s-1"], "s-2", 1),
        (&["undo"], "s-2", 1),
    ] {
        let s = project();
        let before = s.tree();
        agent(&s, &[], &["sed -i s/2/two/ a.txt", "echo new > new"]);
        s.sw(away).ok();
        s.sw(&["restore", back]).ok();
        let listed = s.sw(&["steps"]).ok().stdout;
        assert_eq!(listed.matches("[taken back]").count(), 2 - standing, "{listed}");
        s.sw(&["revert", "r-1"]).ok().says("Took");
        s.tree().assert_same(&before);
        s.sw(&["revert", "r-1"]).ok().says("taken back before");
    }
}

#[test]
fn a_step_stands_while_any_of_its_paths_does() {
    let s = project();
    let before = s.tree();
    let taken_back = || s.sw(&["steps"]).ok().stdout.matches("[taken back]").count();
    agent(&s, &[], &["sed -i s/2/two/ a.txt dir/b.txt", "echo new > new"]);
    s.sw(&["restore", "r-1", "a.txt", "new"]).ok();
    assert_eq!(taken_back(), 1);
    s.sw(&["restore", "r-1"]).ok();
    s.sw(&["revert", "r-1", "--", "a.txt"]).ok().says("taken back before").never_says("not changed");
    agent(&s, &[], &["true"]);
    s.sw(&["restore", "r-1:end", "a.txt"]).ok();
    s.sw(&["revert", "r-1"]).ok().says("Took");
    s.tree().assert_same(&before);
}

#[test]
fn gc_does_not_take_later_restores_for_a_runs_work() {
    for gc in [&["gc"][..], &["gc", "--all"]] {
        let s = project();
        let before = s.tree();
        agent(&s, &[], &["sed -i s/2/two/ a.txt"]);
        let end = s.tree();
        for way in ["undo", "redo", "undo"] {
            s.sw(&[way]).ok();
        }
        agent(&s, &[], &["touch later"]);
        s.sw(&["redo"]).ok();
        s.sw(gc).ok();
        s.sw(&["blame", "a.txt"]).ok().says("r-1");
        s.sw(&["revert", "r-1"]).ok().says("Took");
        s.tree().assert_same(&before);
        s.sw(&["restore", "r-1:end"]).ok();
        s.tree().assert_same(&end);
    }
}

#[test]
fn a_step_is_taken_back_again_by_a_restore_to_a_moment_when_it_was() {
    let s = project();
    agent(&s, &[], &["echo one > one"]);
    s.sw(&["revert", "s-1"]).ok();
    agent(&s, &[], &["echo two > two"]);
    s.sw(&["restore", "r-1:end"]).ok();
    s.sw(&["restore", "s-2"]).ok();
    s.sw(&["steps", "--run", "r-1"]).ok().says("[taken back]");
    assert!(!s.exists("one"));
}

#[test]
fn large_files_links_and_directories_that_were_made_again() {
    let s = project();
    s.sh("head -c 6000000 /dev/urandom > big; cp big gone; ln a.txt hard; ln -s a.txt soft").ok();
    let before = s.tree();
    let step = "printf x | dd of=big seek=3000000 bs=1 conv=notrunc; rm gone hard; ln -sf dir soft; rm -r dir; mkdir dir; echo c > dir/b.txt";
    agent(&s, &[], &[step, "touch later"]);
    s.sw(&["revert", "s-1"]).ok();
    s.tree().without("later").assert_same(&before);
    s.sh("test a.txt -ef hard").ok();
}

#[test]
fn git_stays_whole() {
    let commit = "sed -i s/2/two/ a.txt && git commit -qam agent";
    for (later, log) in
        [("git status", "first\n"), ("echo x > x; git add x; git commit -qm mine", "mine\nagent\nfirst\n")]
    {
        let s = project();
        s.sh("git init -q && git add a.txt && git commit -qm first").ok();
        agent(&s, &["--git", "commit"], &[commit]);
        s.sh(later).ok();
        s.sw(&["revert", "s-1"]).ok();
        assert_eq!(s.sh("git fsck >&2 && git log --format=%s").ok().stdout, log);
        assert!(!s.read("a.txt").contains("two"));
    }
    let s = project();
    agent(&s, &["--git", "commit"], &["git init -q"]);
    s.sh("git add a.txt && git commit -qm mine").ok();
    s.sw(&["revert", "s-1"]).ok().says(".git is left as it is");
    s.sh("git fsck && git log").ok().says("mine");
}

#[test]
fn the_agent_finds_and_takes_back_its_own_mistake_and_no_one_elses() {
    let s = project();
    agent(&s, &[], &["touch earlier"]);
    let call = |request: serde_json::Value| format!("safe-workflow call '{request}'; ");
    let script = [
        "touch one; sed -i s/2/oops/ a.txt; touch two; ".to_owned(),
        call(json!({"action": "steps"})),
        call(json!({"action": "bisect", "command": "! grep oops a.txt"})),
        call(json!({"action": "revert", "ids": ["s-3"]})),
        call(json!({"action": "revert", "ids": ["s-1"]})),
    ];
    let output = s.run(&["--approval-mode", "allow"], &script.concat());
    let replies: Vec<serde_json::Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(crate::texts(replies[0]["steps"].as_array().unwrap(), "id"), ["s-2", "s-3", "s-4"]);
    assert_eq!(
        (&replies[1]["step"]["id"], &replies[3]["error"]["code"]),
        (&json!("s-3"), &json!("denied")),
        "{output}"
    );
    assert!(!s.read("a.txt").contains("oops") && s.exists("two") && s.exists("earlier"));
}

#[test]
fn a_directory_that_the_person_has_renamed_is_followed() {
    for step in ["sed -i s/b/c/ dir/b.txt", "echo c >> dir/b.txt", "rm dir/b.txt; echo c > dir/new"] {
        let s = project();
        agent(&s, &[], &[step]);
        s.sh("mv dir mine").ok();
        s.sw(&["revert", "s-1"]).ok();
        assert_eq!(s.sh("ls . mine; cat mine/*").stdout, ".:\na.txt\nmine\n\nmine:\nb.txt\nb\n", "{step}");
    }
}

#[test]
fn what_is_not_taken_out_is_said_and_can_be_tried_again() {
    let s = project();
    agent(&s, &[], &["sed -i s/2/two/ a.txt", "echo c >> dir/b.txt"]);
    s.sh("sed -i s/two/mine/ a.txt; sed -i s/c/d/ dir/b.txt; mv dir/b.txt moved").ok();
    s.sw(&["revert", "s-1", "--on-conflict", "keep"]).ok();
    s.sh("sed -i s/mine/two/ a.txt").ok();
    s.sw(&["revert", "s-1", "--", "nope"]).ok().says("were not changed then");
    s.sw(&["revert", "s-1"]).ok();
    assert!(s.read("a.txt").starts_with("1\n2\n"));
    s.sw(&["revert", "s-2"]).ok().says("dir/b.txt has been removed since, or moved");
}
