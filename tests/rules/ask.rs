//! What a person's answer lets through on an ask path. The queue itself is tested in `tests/workflow/`.

use serde_json::{Value, json};

use crate::observe::{all_refused, changes, text};
use crate::support::{Process, Run, Scratch, eventually};

const ASK: &[&str] = &["--ask", "db/**"];

fn pending(s: &Scratch) -> Vec<Value> {
    s.sw(&["pending", "--json"]).ok().json()["questions"].as_array().unwrap().clone()
}

/// Answers the one question that waits, which must be `expected`.
#[track_caller]
fn answer(s: &Scratch, expected: &str, how: &[&str]) {
    eventually("a question waits", || !pending(s).is_empty());
    let questions = pending(s);
    let asked: Vec<_> =
        questions.iter().map(|question| format!("{} {}", text(&question["op"]), text(&question["path"]))).collect();
    assert_eq!(asked, [expected]);
    s.sw(&[how, &[&questions[0]["id"].to_string()]].concat()).ok();
}

fn start(s: &Scratch, script: &str) -> Process {
    s.command("bash").args(["-c", script]).start()
}

#[test]
fn a_yes_for_once_covers_one_open_and_all_that_is_done_through_it() {
    let s = Scratch::new();
    s.write("db/a", "old old old\n");
    let _guard = s.mount(ASK);
    let script = "import os; f = open('db/a', 'w', 1); f.write('one\\n'); f.write('two\\n'); f.truncate(7); os.fchmod(f.fileno(), 0o640)";
    let mut writer = s.command("python3").args(["-c", script]).start();
    answer(&s, "write db/a", &["approve"]);
    writer.wait().ok();
    assert_eq!((s.read("db/a"), changes(&s)), ("one\ntwo".into(), vec!["modified db/a".into()]));

    let mut again = start(&s, "echo three >> db/a");
    answer(&s, "write db/a", &["deny"]);
    again.wait().refused();
    s.sh("python3 -c 'import os; os.truncate(\"db/a\", 0)'").refused();
    s.sh("cat db/a").ok().says("one\ntwo");
}

#[test]
fn a_directory_operation_fails_at_once_and_passes_once_after_a_yes() {
    let s = Scratch::new();
    s.write("db/a", "old").write("db/b", "").write("db/dir/c", "").write("db/dir/d", "").write("free", "");
    let _guard = s.mount(ASK);
    for (script, question) in [
        ("echo new > db/v1.2", "create db/v1.2"),
        ("mkdir db/sub", "mkdir db/sub"),
        ("ln free db/link", "link db/link"),
        ("chmod 600 db/b", "setattr db/b"),
        ("rm db/b", "unlink db/b"),
        ("mv db/dir moved", "rename db/dir"),
        ("sed -i s/old/new/ db/a", "rename db/a"),
    ] {
        all_refused(&s, &[script, script]);
        answer(&s, question, &["approve"]);
        s.sh(script).ok();
    }
    assert_eq!(s.read("db/v1.2") + &s.read("db/a"), "new\nnew");
    s.sh("sed -i s/new/newer/ db/a").refused();
    answer(&s, "rename db/a", &["approve"]);
    s.sh("rm db/a").refused();
}

#[test]
fn one_answer_covers_200_files_until_the_task_ends() {
    let s = Scratch::new();
    s.sh("mkdir db && touch db/{1..200} other").ok();
    let _guard = s.mount(&[ASK, &["--ask", "other", "--approval-mode", "allow"]].concat());
    s.call(json!({"action": "start", "title": "t", "goal": "g"}));
    let mut rewriter = start(&s, "for n in {1..200}; do echo x > db/$n || exit; done; sed -i s/x/y/ db/*");
    answer(&s, "write db/1", &["approve", "--task"]);
    rewriter.wait().ok();
    assert_eq!(changes(&s).len(), 200);
    s.sh("rm other").refused();
    s.sw(&["close"]).ok();
    s.sh("rm db/1").refused();
}

#[test]
fn mode_deny_refuses_without_asking() {
    let s = Scratch::new();
    s.write("db/a", "");
    let _guard = s.mount(&[ASK, &["--approval-mode", "deny"]].concat());
    all_refused(&s, &["echo x > db/a", "rm db/a", "touch db/b"]);
    assert_eq!(pending(&s), Vec::<Value>::new());
}

#[test]
fn a_checks_processes_share_one_question_and_its_answer_is_theirs_alone() {
    let s = Scratch::new();
    s.write(".env", "hunter2\n");
    let check = "cat .env & cat .env & wait; cat .env";
    let _guard = s.mount(&["--check", check]);
    s.sw(&["start", "task"]).ok();
    let mut refused = s.binary(&["verify", check]).start();
    answer(&s, "read .env", &["deny"]);
    refused.wait().stands_in().never_says("hunter2");

    let mut allowed = s.binary(&["verify", check]).start();
    answer(&s, "read .env", &["approve"]);
    allowed.wait().ok().says("***\n***\n***\n");
    s.sw(&["verify", check]).ok();
    s.sh("cat .env").stands_in();
}
