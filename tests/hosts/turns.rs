//! Prompts and the end of a turn, in DSH and in each hook protocol.

use serde_json::{Value, json};

use crate::dsh::{Dsh, NEW};
use crate::project;
use crate::support::{Output, Run, Scratch, Who};

on_both_versions!(dsh_labels_checkpoints_and_is_reminded_once);

fn dsh_labels_checkpoints_and_is_reminded_once(version: &str) {
    let s = project(Who::User);
    let before = s.tree();
    let mut dsh = Dsh::new(&s, version).under_run(&["--approval-mode", "allow"]);
    dsh.start(json!({"checks": ["test -e src/missing"]}));
    dsh.bash("touch src/one");
    dsh.delegate(|helper| drop(helper.write("src/two", "")));
    dsh.workflow(json!({"action": "verify"}));
    dsh.stop().says("`test -e src/missing` failed");
    dsh.finish();
    let listed = s
        .sw(&["checkpoints"])
        .ok()
        .says("prompt: the task")
        .says("before bash: touch src/one")
        .says("before write: src/two");
    assert_eq!(listed.stdout.matches("prompt:").count(), 1, "{listed}");
    s.sw(&["undo"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn dsh_resumes_a_guarded_session_and_its_steps_have_their_calls() {
    let s = project(Who::User);
    let mut first = Dsh::new(&s, NEW).under_run(&[]);
    first.bash("touch src/earlier");
    first.finish();
    let id = s.sh("find ~/.dsh/sessions -name 'session-*' -printf '%f\\n' | head -n1").ok().stdout;
    let mut second = Dsh::new(&s, NEW).resuming(id.trim()).under_run(&[]);
    assert!(second.request().body.to_string().contains("touch src/earlier"));
    second.write("src/later", "");
    second.finish().says("Changed 1 path");
    s.sw(&["steps"]).ok().says("1 step").says("write: src/later");
    s.sw(&["steps", "--run", "r-1"]).ok().says("> the task").says("bash: touch src/earlier");
}

#[test]
fn dshs_own_snapshots_are_no_refusals() {
    let s = project(Who::User);
    s.write("notes.txt", "forbidden")
        .sh("git init -q && git add src README.md && git commit -qm first && cp README.md same.md")
        .ok();
    let trace = s.mkdir(s.base.join("trace"));
    s.write(s.home.join(".gitconfig"), format!("[trace2]\nnormalTarget = {}/git\n", trace.display()));
    let row = json!({"insert": [{"id": "changes", "name": "@deepseek-ai/dsh-workspace-changes"}]});
    let mut dsh =
        Dsh::new(&s, NEW).patch(row).under_run(&["--forbid", "notes.txt", "--writable", trace.to_str().unwrap()]);
    dsh.bash("cp src/a.txt src/b.txt").never_says("refused");
    dsh.finish();
    assert!(s.read(trace.join("git")).contains("add --all"));
    let by_git: Vec<_> = s.audit_of("denied").into_iter().filter(|line| line["process"] == "git").collect();
    assert_eq!(by_git, [] as [Value; 0]);
}

fn hook(s: &Scratch, event: Value) -> Output {
    s.binary(&["hook"]).run_with_input(event.to_string())
}

#[test]
fn undo_takes_back_a_prompt_at_a_time_and_no_label_has_a_secret() {
    let s = project(Who::Root);
    let _guard = s.mount(&[]);
    for (prompt, files) in [("first", "a b"), ("use\nAPI_TOKEN=hunter2hunter2\n\u{1b}[2J", "c d"), ("a question", "")] {
        hook(&s, json!({"hook_event_name": "BeforeAgent", "prompt": prompt})).ok();
        for file in files.split_whitespace() {
            let command = format!("touch src/{file}");
            hook(&s, json!({"hook_event_name": "BeforeTool", "tool_name": "run_shell_command", "tool_input": {"command": command}})).ok();
            s.sh(&command).ok();
            hook(&s, json!({"hook_event_name": "UserPromptSubmit", "prompt": "<task-notification>\n<task-id>"})).ok();
        }
    }
    s.sw(&["checkpoints"]).ok().says("prompt: use API_TOKEN=").never_says("hunter2").never_says("\u{1b}");
    for (way, left) in [("undo", "a a.txt b"), ("undo", "a.txt"), ("redo", "a a.txt b"), ("redo", "a a.txt b c d")] {
        s.sw(&[way]).ok();
        assert_eq!(s.sh("echo $(ls src)").stdout.trim(), left);
    }
}

#[test]
fn the_hook_knows_codex_and_gemini_by_their_events() {
    let s = project(Who::Root);
    let codex = |tool: &str, command: &str| json!({"hook_event_name": "PreToolUse", "turn_id": "t", "permission_mode": "default", "tool_name": tool, "tool_input": {"command": command}});
    let gemini = |tool: &str| json!({"hook_event_name": "BeforeTool", "tool_name": tool, "tool_input": {"file_path": "README.md"}});
    hook(&s, gemini("write_file")).exits(2).says("no guard is running");
    hook(&s, gemini("read_file")).ok();
    hook(&s, json!({"hook_event_name": "BeforeAgent", "prompt": "hello"})).ok();

    let _guard = s.mount(&["--allow", "src/**", "--approval-timeout", "0"]);
    hook(&s, gemini("replace")).exits(2).says("allowedPaths");
    let patch = "*** Begin Patch\r\n*** Update File: src/a.txt\r\n*** Move to: moved.txt\r\n*** End Patch";
    hook(&s, codex("apply_patch", patch)).exits(2).says("moved.txt");
    for (gated, event) in [("exec_command", codex("Bash", "make")), ("run_shell_command", gemini("run_shell_command"))]
    {
        s.sw(&["start", "task", "--require-approval-for", gated]).ok();
        assert_eq!(hook(&s, event).exits(2).says("nobody answered").stdout, "");
    }
}
