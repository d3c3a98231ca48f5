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
fn an_agent_that_has_left_the_workspace_can_come_back() {
    for who in [Who::Root, Who::User] {
        let s = project(who);
        let mut back = event(&s, "PreToolUse", "Bash", json!({"command": "cd -"}));
        back["cwd"] = json!("/tmp");
        let from_outside = |prefix: &str| {
            let script = format!("cd /tmp; {prefix} {}", command(&s));
            s.confined(&["--agent", "claude"], &script).run_with_input(back.to_string())
        };
        from_outside("").ok();
        from_outside("SAFE_WORKFLOW_SOCKET= CLAUDE_PROJECT_DIR=$OLDPWD").ok();
        for prefix in ["SAFE_WORKFLOW_SOCKET=", "SAFE_WORKFLOW_SOCKET=missing.sock", "CLAUDE_PROJECT_DIR=/tmp"] {
            from_outside(prefix).exits(2).says("no guard is running");
        }
    }
}

#[test]
fn bash_write_and_edit_stand_for_the_tools_that_do_their_work() {
    let s = project(Who::Root);
    let _guard = s.mount(&[]);
    let (shells, editors) = (["PowerShell", "Monitor"], ["MultiEdit", "NotebookEdit"]);
    for (named, gated, free) in [("bash", shells, editors), ("Edit", editors, shells), ("write", editors, shells)] {
        s.sw(&["start", "task", "--require-approval-for", named]).ok();
        for tool in gated {
            let output = before(&s, tool, json!({})).ok().says(&format!("names {}", named.to_lowercase())).json();
            assert_eq!(output["hookSpecificOutput"]["permissionDecision"], "ask");
        }
        free.into_iter().for_each(|tool| assert_silent(before(&s, tool, json!({}))));
    }
}

#[test]
fn the_scratchpad_is_open_and_is_no_way_to_anything_else() {
    let s = project(Who::Root);
    let _guard = s.mount(&[]);
    let session = s.base.join("claude-0/project/session");
    s.mkdir(session.join("scratchpad"));
    std::os::unix::fs::symlink(&s.home, session.join("scratchpad/link")).unwrap();
    let write = |path: &str| {
        let event = event(&s, "PreToolUse", "Write", json!({"file_path": session.join(path)}));
        s.binary(&["hook"]).env("CLAUDE_CODE_TMPDIR", &s.base).run_with_input(event.to_string())
    };
    assert_silent(write("scratchpad/new/try.py"));
    for path in ["other.py", "scratchpad/../other.py", "scratchpad/link/other.py"] {
        write(path).exits(2).says("outside the workspace");
    }
}

#[test]
fn the_summary_has_what_was_refused_before_a_tool_ran_and_the_model_is_told_once() {
    let s = project(Who::Root);
    s.sw(&["start", "task"]).ok();
    let events = [
        event(&s, "PreToolUse", "Read", json!({"file_path": ".env"})),
        event(&s, "PreToolUse", "Write", json!({"file_path": "/elsewhere"})),
        event(&s, "PreToolUse", "Bash", json!({"command": "make"})),
        event(&s, "PostToolUse", "Glob", json!({})),
    ];
    let script = events.map(|event| format!("echo '{event}' | safe-workflow hook 2> /dev/null")).join("; ");
    let output = s.run(&["--approval-mode", "deny"], &script).ok().says("Refused 3 operations");
    assert_eq!(output.says("read .env").says("write /elsewhere").says("approvalMode is deny").stdout, "");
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
    hook.current_dir(&s.base).run_with_input(valid.to_string()).exits(2).says(" mount`").says("same flags");
}
