//! What counts as a step, and who wrote each line.

use serde_json::json;

use crate::support::{Run, Scratch};
use crate::{agent, project, steps, texts};

#[test]
fn each_command_of_a_script_is_a_step_with_its_redirections() {
    for shell in ["sh", "bash"] {
        let s = project();
        let script = "sed -i s/1/one/ a.txt; sort a.txt > sorted; ls; mv dir moved; echo x > x; echo y > y; sh -c 'touch p; touch q'; exit 3";
        s.sw(&["run", "--", shell, "-c", script]).exits(3);
        let steps = steps(&s, &[]);
        let paths = [r#"["a.txt"]"#, r#"["sorted"]"#, r#"["dir","moved"]"#, r#"["x"]"#, r#"["y"]"#, r#"["p","q"]"#];
        assert_eq!(texts(&steps, "paths"), paths, "{shell}");
        let commands = texts(&steps, "command");
        assert_eq!(commands[..3], ["sed -i s/1/one/ a.txt", "sort a.txt", "mv dir moved"], "{shell}");
        s.sw(&["runs"]).ok().says("6 steps, 8 paths, exit 3");
    }
}

#[test]
fn a_server_in_the_background_is_one_step_and_blurs_no_other() {
    let s = project();
    let server = "(while :; do echo tick >> server.log; sleep 0.01; done) >/dev/null 2>&1 &
        until [ -s server.log ]; do sleep 0.01; done";
    agent(&s, &[], &[server, "echo a > one; sleep 0.2; echo b > two", "sleep 0.1; echo c >> one"]);
    let all = steps(&s, &[]);
    assert_eq!(texts(&steps(&s, &["one"]), "paths"), [r#"["one","two"]"#, r#"["one"]"#]);
    assert!(all.len() <= 4, "{all:?}");
    let (log, ids) = (s.read("server.log"), texts(&steps(&s, &["one"]), "id"));
    s.sw(&["show", &ids[0]]).ok().says("+a\n").says("+b\n").never_says("tick").never_says("+c");
    s.sw(&["revert", &ids[0], &ids[1]]).ok();
    assert_eq!((s.exists("one"), s.exists("two"), s.read("server.log")), (false, false, log));
}

#[test]
fn under_mount_steps_have_the_hooks_labels_and_no_secret() {
    let s = Scratch::new();
    let _guard = s.mount(&[]);
    let hook = |event: serde_json::Value| s.binary(&["hook"]).run_with_input(event.to_string()).ok();
    s.sh("API_TOKEN=hunter2hunter2 touch first; touch second").ok();
    hook(json!({"hook_event_name": "UserPromptSubmit", "prompt": "mend \u{1b}[2J it"}));
    hook(json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "touch third"}}));
    s.sh("touch third; cat .env; mkdir .git").fails();
    let all = steps(&s, &[]);
    assert_eq!((texts(&all, "tool"), &all[1]["command"]), (vec!["null".into(), "Bash".into()], &json!("touch third")));
    s.sw(&["steps"]).ok().says("> mend").says("Bash: touch third").never_says("hunter2").never_says("\u{1b}");
    s.sw(&["show", "s-2"]).ok().says("refused meanwhile: mkdir .git");
    s.sw(&["show", "s-1"]).ok().never_says("refused");
    s.sw(&["runs"]).ok().says("running");
}

#[test]
fn a_script_that_is_older_than_the_mount_is_no_step() {
    let s = Scratch::new();
    // bash becomes the last program of its script, which then has only the outer script above it.
    s.sh("sleep 0.05; safe-workflow mount; cd \"$PWD\"; bash -c 'touch a; touch b'; bash -c 'touch c'; cd /; true")
        .ok();
    let all = steps(&s, &[]);
    assert_eq!(texts(&all, "paths"), [r#"["a","b"]"#, r#"["c"]"#]);
    assert_eq!(texts(&all, "command"), ["touch a; touch b", "touch c"]);
}

#[test]
fn ids_go_on_across_runs_and_name_moments() {
    let s = project();
    agent(&s, &[], &["echo 1 > n", "echo 2 > n"]);
    s.run(&[], "true").ok();
    agent(&s, &[], &["echo 3 > n", "echo 4 > n"]);
    assert_eq!(texts(&steps(&s, &[]), "id"), ["s-3", "s-4"]);
    assert_eq!(texts(&steps(&s, &["--run", "r-1"]), "id"), ["s-1", "s-2"]);
    s.sw(&["diff", "s-2", "s-4"]).ok().says("-1\n+3\n");
    s.sw(&["show", "r-1"]).ok().says("+2\n").never_says("+4\n");
    s.sw(&["restore", "s-4"]).ok();
    assert_eq!(s.read("n"), "3\n");
    s.sw(&["steps"]).says("[taken back]");
    for (id, cause) in [("s-9", "no step"), ("r-4", "no run"), ("cp-1", "neither a step nor a run")] {
        s.sw(&["revert", id]).exits(1).says(cause);
    }
}

#[test]
fn gc_keeps_the_latest_runs_steps_whole_and_merges_the_earlier_ones() {
    let s = project();
    agent(&s, &[], &["echo 1 > n", "echo 2 > n"]);
    agent(&s, &[], &["echo 3 > m", "echo 4 > m", "echo 5 > m"]);
    s.sw(&["gc"]).ok();
    s.sw(&["show", "s-4"]).ok().says("-3\n+4\n");
    s.sw(&["steps", "--run", "r-1"]).ok().says("merged");
    s.sw(&["blame", "n"]).ok().says("r-1 1 2");
    s.sw(&["revert", "r-1"]).ok();
    assert_eq!((s.exists("n"), s.read("m")), (false, "5\n".into()));
}

#[test]
fn blame_follows_renames_and_tells_the_person_from_the_steps() {
    let s = project();
    let blame =
        |path| texts(s.sw(&["blame", path, "--json"]).ok().json()["lines"].as_array().unwrap(), "step").join(" ");
    agent(&s, &[], &["sed -i s/2/two/ a.txt", "echo ten >> a.txt", "printf 'x\\ny\\n' > new"]);
    s.sh("sed -i s/4/mine/ a.txt; echo mine >> new").ok();
    agent(&s, &[], &["mv a.txt dir/c.txt", "mv dir d", "cp d/c.txt t; sed -i s/6/six/ t; cat t > d/c.txt; rm t"]);
    assert_eq!(blame("d/c.txt"), "before s-1 before outside before s-6 before before before s-2");
    assert_eq!(blame("new"), "s-3 s-3 outside");
    s.sw(&["revert", "s-1"]).ok();
    assert!(blame("d/c.txt").starts_with("before before before outside before s-6"));
    s.sw(&["redo"]).ok();
    assert!(blame("d/c.txt").starts_with("before s-1 before outside"));
    s.sw(&["blame", "d"]).exits(1).says("no text file");
    s.run(&[], "safe-workflow blame .env").exits(1).says("only the operator");
}

#[test]
fn blame_sees_a_write_through_another_hard_link() {
    let s = project();
    s.sh("seq 3 > a; ln a b").ok();
    agent(&s, &[], &["printf X | dd of=b conv=notrunc", "mv b c", "echo 4 >> c"]);
    s.sh("echo mine >> c").ok();
    for path in ["a", "c"] {
        let blamed = s.sw(&["blame", path, "--json"]).ok().json();
        assert_eq!(texts(blamed["lines"].as_array().unwrap(), "step").join(" "), "s-1 before before s-3 outside");
    }
    agent(&s, &[], &["echo 5 >> c", "sed -i s/2/two/ c", "echo 6 >> a"]);
    for (path, expected) in [("a", "s-1 before before s-3 outside s-4 s-6"), ("c", "s-1 s-5 before s-3 outside s-4")] {
        let blamed = s.sw(&["blame", path, "--json"]).ok().json();
        assert_eq!(texts(blamed["lines"].as_array().unwrap(), "step").join(" "), expected);
    }
}

#[test]
fn a_merged_run_with_a_restore_in_it_is_reverted_whole() {
    let s = project();
    let before = s.tree();
    let restore = r#"safe-workflow call '{"action": "restore", "checkpointId": "start"}'"#;
    agent(&s, &["--approval-mode", "allow"], &["echo first > a.txt", restore, "seq 101 120 > a.txt"]);
    agent(&s, &[], &["touch later"]);
    s.sw(&["restore", "start"]).ok();
    s.sw(&["gc"]).ok();
    s.sw(&["revert", "r-1"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn the_steps_of_roots_script_are_told_apart_too() {
    let s = Scratch::new();
    s.run(&[], "touch one; touch two; true").ok();
    assert_eq!(texts(&steps(&s, &[]), "command"), ["touch one", "touch two"]);
}

#[test]
fn a_step_that_only_renamed_a_file_wrote_none_of_its_lines() {
    let s = project();
    agent(&s, &[], &["sed -i s/2/two/ a.txt"]);
    s.sh("sed -i s/8/mine/ a.txt").ok();
    agent(&s, &[], &["mv a.txt g"]);
    s.sh("sed -i s/6/mine/ g").ok();
    for round in
        ["true", "safe-workflow revert s-1; safe-workflow redo", "safe-workflow revert s-2; safe-workflow redo"]
    {
        s.sh(round).ok();
        s.sw(&["blame", "g"]).ok().says("s-1     2 two").says("outside 6 mine").says("outside 8 mine");
    }
}

#[test]
fn steps_are_told_apart_where_the_session_began_outside_the_pid_namespace() {
    let s = Scratch::new();
    let mut command = s.command("unshare");
    command.args(["-pf", "--mount-proc", "safe-workflow", "run", "--", "sh", "-c", "touch a; touch b; true"]);
    command.run().ok().never_says("panicked");
    assert_eq!(texts(&steps(&s, &[]), "command"), ["touch a", "touch b"]);
}
