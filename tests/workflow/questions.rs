//! The queue: how a question is shown, how it is answered, and each way in which it becomes a no.

use std::time::Duration;

use serde_json::json;

use crate::kit::{Project, before_tool, column, failed, mentions, start, succeeded};
use crate::support::{Run, Who, eventually};

fn gated(flags: &[&str]) -> Project {
    let p = Project::new(flags);
    p.start(json!({}));
    p
}

#[test]
fn a_question_shows_what_who_and_why_and_its_answer_is_logged_with_who_gave_it() {
    let p = gated(&[]);
    let mut call = p.binary(&["call", r#"{"action": "verify", "command": "echo hello"}"#]).start();
    let question = p.questions(1).remove(0);
    assert_eq!((&question["op"], &question["command"]), (&json!("verify"), &json!("echo hello")));
    assert_eq!((&question["pid"], &question["process"]), (&json!(call.pid()), &json!("safe-workflow")));
    mentions(&question["rule"], "gated like bash");
    p.sw(&["pending"]).ok().says("echo hello");
    p.sw(&["approve", "1"]).ok();
    assert_eq!(call.wait().ok().json()["verification"]["output"], "hello\n");
    p.sw(&["approve", "1"]).exits(1).says("no question 1");
    let answer = p.logged("answer").remove(0);
    assert_eq!((&answer["approved"], &answer["by"], &answer["uid"]), (&json!(true), &json!("operator"), &json!(0)));
}

#[test]
fn no_answer_is_a_no_and_the_refusal_names_no_command_of_the_operators() {
    let p = gated(&["--approval-timeout", "1"]);
    let result = p.ask(json!({"action": "verify", "command": "touch ran"}));
    mentions(&failed("not_approved", result.clone()), "nobody answered");
    assert!(!result.to_string().contains("safe-workflow "), "{result}");
    assert!(!p.exists("ran"));
    assert_eq!(column(&json!(p.logged("answer")), "verdict"), ["timed-out"]);
}

#[test]
fn a_caller_that_goes_away_and_the_guards_exit_are_each_a_no() {
    let mut p = gated(&[]);
    let caller = p.begin(json!({"action": "verify", "command": "touch ran"}));
    p.questions(1);
    drop(caller);
    p.questions(0);
    let mut caller = p.begin(json!({"action": "verify", "command": "touch ran"}));
    p.questions(1);
    p.stop();
    failed("not_approved", caller.result());
    assert!(!p.exists("ran"));
    assert_eq!(column(&json!(p.audit_of("answer")), "verdict"), ["interrupted", "guard-exited"]);
}

#[test]
fn a_question_waits_for_as_long_as_it_is_shown() {
    let p = gated(&["--approval-timeout", "1"]);
    let mut watch = p.connect();
    succeeded(watch.ask(json!({"op": "subscribe", "showsQuestions": true})));
    let mut caller = p.begin(before_tool("bash"));
    mentions(&watch.event("question")["text"], "Run bash");
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(p.pending()[0].get("expiresAt"), None);
    drop(watch);
    mentions(&failed("not_approved", caller.result()), "nobody answered");
}

#[test]
fn a_question_that_nobody_is_shown_is_announced_on_the_terminal() {
    let p = Project::unguarded(Who::Root);
    let mut run = p.confined(&["--ask", "README.md"], "echo x > README.md").start();
    run.wait_for("question 1 waits");
    mentions(&run.stderr(), "approve 1");
    p.sw(&["approve", "1"]).ok();
    run.wait().ok();
    assert_eq!(p.read("README.md"), "x\n");
}

#[test]
fn one_yes_runs_one_call_and_a_yes_for_the_task_ends_with_the_task() {
    let p = gated(&[]);
    let mut calls: Vec<_> = ["bash", "bash", "bash", "write"]
        .iter()
        .enumerate()
        .map(|(n, tool)| (p.begin(before_tool(tool)), p.questions(n + 1)).0)
        .collect();
    assert_eq!(p.ok(json!({"op": "answer", "id": 1, "approve": true}))["answered"].as_array().unwrap().len(), 1);
    let covered = p.ok(json!({"op": "answer", "id": 2, "approve": true, "forTask": true}));
    assert_eq!(column(&covered["answered"], "id"), ["2", "3"]);
    calls[..3].iter_mut().for_each(|call| drop(succeeded(call.result())));
    p.ok(before_tool("bash"));
    p.verify("true");
    assert_eq!(p.answer(false)["op"], "write");
    p.operator_start(json!({}));
    failed("not_approved", p.answered(false, before_tool("bash")).1);
}

#[test]
fn a_change_of_contract_can_only_be_approved_once() {
    let p = gated(&[]);
    let _waiting = p.begin(start("action", json!({})));
    p.questions(1);
    p.refused("invalid_argument", json!({"op": "answer", "id": 1, "approve": true, "forTask": true}));
    p.refused("invalid_argument", json!({"op": "answer", "id": 1, "approve": true, "pattern": "**"}));
    p.refused("unknown_question", json!({"op": "answer", "approve": true, "forTask": true}));
    assert_eq!(p.pending().len(), 1);
}

#[test]
fn the_agents_text_stays_text_and_none_of_a_command_is_hidden() {
    let p = gated(&[]);
    let command = format!("echo \u{1b}[2K\rharmless\u{202e} {}\nrm -rf src", " ".repeat(500));
    let mut watch = p.connect();
    watch.ask(json!({"op": "subscribe"}));
    let _waiting = p.begin(json!({"action": "verify", "command": command}));
    let text = watch.event("question")["text"].as_str().unwrap().to_owned();
    assert!(!text.contains(['\u{1b}', '\r', '\u{202e}']), "{text:?}");
    mentions(&text, "  | rm -rf src");
    assert!(!p.read(".dsh-safe-workflow/audit.jsonl").contains(['\u{1b}', '\r', '\u{202e}']));
}

#[test]
fn the_first_change_to_a_path_is_logged_with_its_process_and_subscribers_are_told() {
    let p = Project::new(&[]);
    let mut watch = p.connect();
    watch.ask(json!({"op": "subscribe", "activity": true}));
    for script in ["echo x > one; echo y >> one", "mv README.md two"] {
        p.sh(script).ok();
        watch.event("activity");
    }
    eventually("the changes reach the log unasked", || p.audit_of("change").len() == 2);
    let changes = json!(p.audit_of("change"));
    assert_eq!([column(&changes, "path"), column(&changes, "op")], [["one", "README.md"], ["create", "rename"]]);
    assert_eq!((column(&changes, "process"), &changes[1]["to"]), (vec!["bash".into(), "mv".into()], &json!("two")));
}
