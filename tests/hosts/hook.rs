//! `safe-workflow hook`, started as Claude Code starts it: by a shell, with the command that `setup claude` prints.

use serde_json::{Value, json};

use crate::dsh::start;
use crate::support::{Output, Run, Scratch, Who};
use crate::{next_question, pending, project};

fn command(s: &Scratch) -> String {
    let settings = s.sw(&["setup", "claude"]).ok().json();
    settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap().to_owned()
}

fn event(s: &Scratch, name: &str, tool: &str, input: Value) -> Value {
    json!({
        "session_id": "s", "cwd": s.ws, "permission_mode": "default", "hook_event_name": name,
        "tool_name": tool, "tool_input": input, "tool_use_id": "toolu_1",
    })
}

fn hook(s: &Scratch, input: impl AsRef<[u8]>) -> Output {
    s.command("sh").args(["-c", &command(s)]).current_dir(&s.base).run_with_input(input)
}

fn before(s: &Scratch, tool: &str, input: Value) -> Output {
    hook(s, event(s, "PreToolUse", tool, input).to_string())
}

#[track_caller]
fn assert_silent(output: Output) {
    assert_eq!((output.code, output.stdout.as_str(), output.stderr.as_str()), (0, "", ""));
}

#[test]
fn checks_paths_takes_checkpoints_and_explains_refusals() {
    let s = project(Who::Root);
    let _guard = s.mount(&["--allow", "src/**"]);
    let file = |path: &str| json!({"file_path": s.ws.join(path)});
    assert_silent(before(&s, "Write", file("src/new.txt")));
    assert_silent(before(&s, "Read", file("README.md")));
    assert_silent(before(&s, "Write", json!({"file_path": s.home.join(".claude/plans/plan.md")})));
    before(&s, "Edit", file("README.md")).exits(2).says("allowedPaths").never_says("--allow");
    before(&s, "NotebookEdit", json!({"notebook_path": "n.ipynb"})).exits(2).says("n.ipynb");
    before(&s, "Read", file(".env")).exits(2).says("forbidden");
    before(&s, "Write", json!({"file_path": s.home.join(".claude/plans/../CLAUDE.md")}))
        .exits(2)
        .says("outside the workspace");

    for (name, script) in [("PostToolUse", "touch src/one"), ("PostToolUseFailure", "touch src/two")] {
        assert_silent(before(&s, "Bash", json!({"command": script})));
        s.sh(&format!("{script}; echo x > README.md")).refused();
        let after = || hook(&s, event(&s, name, "Bash", json!({"command": script})).to_string());
        let output = after().ok().says("README.md").says("allowedPaths").json();
        assert_eq!(output["hookSpecificOutput"]["hookEventName"], name);
        assert!(output["hookSpecificOutput"]["additionalContext"].is_string());
        assert_silent(after());
    }
    s.sw(&["undo"]).ok();
    assert!(s.exists("src/one") && !s.exists("src/two"));
}

#[test]
fn a_gated_tool_is_asked_about_in_the_harness_or_else_in_the_queue() {
    let s = project(Who::Root);
    let _guard = s.mount(&[]);
    s.call(start(json!({})));
    let output = before(&s, "Bash", json!({"command": "make"})).ok().says("contract").json();
    assert_eq!(output["hookSpecificOutput"]["permissionDecision"], "ask");
    assert!(pending(&s).is_empty());
    assert_silent(before(&s, "mcp__safe-workflow__safe_workflow", json!({"action": "status"})));

    let mut unattended = event(&s, "PreToolUse", "Bash", json!({"command": "make"}));
    unattended["permission_mode"] = json!("bypassPermissions");
    for (answer, status) in [("approve", 0), ("deny", 2)] {
        let mut process = s.binary(&["hook"]).start();
        process.send_line(&unattended.to_string());
        process.stdin = None;
        s.sw(&[answer, &next_question(&s)]).ok();
        process.wait().exits(status);
    }
}

#[test]
fn works_inside_run_from_any_directory() {
    let s = project(Who::User);
    let mut elsewhere = event(&s, "PreToolUse", "Write", json!({"file_path": s.ws.join(".env")}));
    elsewhere["cwd"] = json!("/");
    let script = format!("export CLAUDE_PROJECT_DIR=$PWD/src; cd /; {}", command(&s));
    s.confined(&["--agent", "claude"], &script).run_with_input(elsewhere.to_string()).exits(2).says("forbidden");
}

#[test]
fn fails_closed() {
    let s = project(Who::Root);
    let make = || json!({"command": "make"});
    before(&s, "Bash", make()).exits(2).says("no guard is running").says("run --");
    before(&s, "mcp__files__save", json!({})).exits(2);
    assert_silent(before(&s, "Read", json!({"file_path": "README.md"})));

    let mut elsewhere = s.confined(&[], "echo ready; cat").start();
    elsewhere.wait_for("ready\n");
    before(&s, "Bash", make()).exits(2).says("no guard is running");
    elsewhere.wait().ok();

    let mut early = s.command("sh").args(["-c", "read -r event; echo \"$event\" | safe-workflow hook"]).start();
    let guard = s.mount(&[]);
    early.send_line(&event(&s, "PreToolUse", "Bash", make()).to_string());
    early.wait().exits(2).says("bypasses the guard");

    let valid = event(&s, "PreToolUse", "Bash", make());
    assert_silent(hook(&s, format!("\u{feff}\r\n{valid:#}\r\n")));
    assert_silent(hook(&s, r#"{"hook_event_name": "Stop"}"#));
    for bad in ["", "{", "[]", "{}", r#"{"hook_event_name": "PreToolUse"}"#, &"[".repeat(100_000)] {
        s.binary(&["hook"]).run_with_input(bad).exits(2).says("not valid");
    }
    s.binary(&["hook"]).run_with_input(vec![b' '; 65 << 20]).exits(2).says("64 MiB");
    s.binary(&["hook", "-C", "/missing"]).run_with_input(valid.to_string()).exits(2);
    let line = command(&s);
    s.command("/bin/sh").args(["-c", &line]).env("PATH", "/missing").run_with_input(valid.to_string()).exits(2);

    guard.kill();
    let mut hook = s.binary(&["hook"]);
    hook.current_dir(&s.base).run_with_input(valid.to_string()).exits(2).says(" mount`");
}
