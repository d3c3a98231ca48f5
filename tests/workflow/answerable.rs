//! A question is one that a person can answer: it stays put, belongs to its task, and shows what it is about.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, SECRET, before_tool, column, failed, mentions, start, succeeded};
use crate::support::{Run, Who};

const ASK: &[&str] = &["--ask", "docs/**"];

fn approve(id: &Value) -> Value {
    json!({"op": "answer", "id": id, "approve": true})
}

#[test]
fn every_question_ends_with_its_task() {
    for ending in [json!({"op": "close", "force": true}), start("op", json!({}))] {
        let p = Project::new(ASK);
        p.operator_start(json!({"checks": ["cat .env; echo more; cat .env"]}));
        let mut tool = p.begin(before_tool("bash"));
        let mut check = p.begin(json!({"op": "verify"}));
        let mut writer = p.command("sh").args(["-c", "echo x > docs/guide.md"]).start();
        p.sh("rm docs/guide.md").refused();
        let questions = p.questions(4);

        p.ok(ending);
        questions.iter().for_each(|question| drop(p.refused("unknown_question", approve(&question["id"]))));
        mentions(&failed("conflict", tool.result()), "closed or replaced");
        writer.wait().refused();
        assert!(!check.result().to_string().contains(SECRET));
        assert_eq!(column(&json!(p.logged("answer")), "verdict"), ["task-ended"; 4]);
        assert_eq!((p.pending().len(), p.read("docs/guide.md").as_str()), (0, "guide\n"));
    }
}

#[test]
fn a_question_keeps_its_number_through_signals() {
    let p = Project::new(ASK);
    let script = "import os, signal\n\
                  signal.signal(signal.SIGCHLD, lambda *_: os.write(1, input().encode() + b'\\n'))\n\
                  open('docs/guide.md', 'w').write('new')";
    let mut writer = p.command("python3").args(["-c", script]).start();
    let id = p.questions(1)[0]["id"].clone();
    for round in ["first", "second", "third"] {
        writer.signal(Signal::CHILD);
        // The handler holds the process, so for this long nobody waits for the answer.
        std::thread::sleep(Duration::from_millis(250));
        assert_eq!(column(&json!(p.pending()), "id"), [id.to_string()]);
        if round == "third" {
            p.ok(approve(&id));
        }
        writer.send_line(round);
        writer.wait_for(round);
        std::thread::sleep(Duration::from_millis(100));
    }
    writer.wait().ok();
    assert_eq!((p.read("docs/guide.md").as_str(), p.logged("question").len()), ("new", 1));
    // The yes was for that one `open`.
    let _again = p.command("sh").args(["-c", "echo x > docs/guide.md"]).start();
    p.questions(1);
}

#[test]
fn a_checks_time_limit_stops_while_its_question_waits() {
    let p = Project::new(&[]);
    p.operator_start(json!({}));
    for (command, times_out) in [("cat .env", false), ("cat .env; sleep 30", true)] {
        let mut check = p.begin(json!({"op": "verify", "command": command, "timeoutMs": 2000}));
        let id = p.questions(1)[0]["id"].clone();
        std::thread::sleep(Duration::from_millis(2300));
        p.ok(approve(&id));
        let verification = check.result()["verification"].take();
        mentions(&verification["output"], "PASSPHRASE=***");
        assert_eq!([&verification["timedOut"], &verification["passed"]], [times_out, !times_out]);
    }
}

fn repository(flags: &[&str]) -> Project {
    let mut p = Project::unguarded(Who::User);
    p.sh("rm .env; git init -q -b main && git config user.name n && git config user.email e && git add . && git commit -qm one").ok();
    p.sh("echo b > src/a.txt").ok();
    p.restart(&[&["--git", "commit"], flags].concat());
    p
}

#[test]
fn git_is_asked_only_about_the_work_tree() {
    let p = repository(&["--ask", "**"]);
    p.sh("git status && git commit -qam two && git branch b && git tag t && git gc -q && git fsck").ok();
    assert_eq!(p.logged("question"), Vec::<Value>::new());
    p.sh("git checkout HEAD~ -- src/a.txt").fails();
    assert_eq!(column(&json!(p.pending()), "path"), ["src/a.txt"]);
}

#[test]
fn a_pattern_that_names_gits_directory_asks_about_the_ref_and_not_its_lock() {
    let p = repository(&["--ask", ".git/refs/**"]);
    p.sh("git branch b").fails();
    assert_eq!(p.answer(true)["path"], ".git/refs/heads/b");
    p.sh("git branch b").ok();
}

#[test]
fn a_question_shows_the_change_and_its_yes_covers_no_other() {
    let p = Project::new(ASK);
    p.sh("sed -i s/guide/manual/ docs/guide.md").refused();
    p.sw(&["pending"]).ok().says("-guide\n").says("+manual\n");
    p.answer(true);
    p.sh("sed -i 's/guide/\\x1b[2Jevil/' docs/guide.md").refused();
    p.sw(&["pending"]).ok().says("[2Jevil").never_says("\x1b");
    p.answer(false);
    p.sh("sed -i s/guide/manual/ docs/guide.md").ok();

    for (script, shown) in [
        ("rm docs/guide.md", "-manual"),
        ("ln README.md docs/linked", "+read me"),
        ("printf '\\0\\1' > blob; mv blob docs/guide.md", "from 7 bytes to 2"),
        ("seq 1000 > long; mv long docs/long", "and 941 more lines"),
        ("python3 -c 'import os; os.truncate(\"docs/guide.md\", 3)'", "from 7 bytes to 3"),
    ] {
        p.sh(script).refused();
        mentions(&p.answer(false)["details"], shown);
    }
    assert!(!json!(p.logged("question")).to_string().contains("manual"), "content is in the log");
}

#[test]
fn a_file_tools_question_shows_its_edit() {
    let p = Project::new(ASK);
    let path = p.ws.join("docs/guide.md");
    for (tool, input) in [
        ("Edit", json!({"file_path": path, "old_string": "guide", "new_string": "manual"})),
        ("Write", json!({"file_path": path, "content": "manual\n"})),
    ] {
        let event = json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input, "cwd": p.ws});
        let mut hook =
            p.command("sh").args(["-c", "printf %s \"$0\" | safe-workflow hook", &event.to_string()]).start();
        let details = p.answer(false)["details"].take();
        assert_eq!(details.as_array().unwrap()[1..], ["  -guide", "  +manual"], "{tool}");
        hook.wait().exits(2);
    }
}

#[test]
fn start_says_what_it_begins_to_gate() {
    let mut p = Project::new(&[]);
    p.sw(&["start", "all"]).ok().says("any tool that changes things").says("waits for a person");
    p.sw(&["start", "some", "--require-approval-for", "bash"]).ok().says("each call of bash that");
    succeeded(p.ask(before_tool("write")));
    p.restart(&["--approval-mode", "deny"]);
    p.sw(&["start", "denied"]).ok().says("is refused");
    p.restart(ALLOW);
    p.sw(&["start", "none"]).ok().never_says("each call");
}
