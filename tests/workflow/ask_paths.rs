//! Paths that change only when a person says so.

use rustix::process::Signal;
use serde_json::json;

use crate::kit::{Project, column, failed, mentions, succeeded};
use crate::support::{Process, Run, Who};

const ASK: &[&str] = &["--ask", "docs/**", "--approval-mode", "allow"];

fn spawn(p: &Project, script: &str) -> Process {
    p.command("bash").args(["-c", script]).start()
}

#[test]
fn an_approved_write_goes_through_once_and_is_undoable() {
    let p = Project::new(ASK);
    let before = p.tree();
    let mut writer = spawn(&p, "echo new > docs/guide.md");
    let question = p.answer(true);
    assert_eq!(
        (&question["path"], &question["op"], &question["process"]),
        (&json!("docs/guide.md"), &json!("write"), &json!("bash"))
    );
    mentions(&question["rule"], "askPaths: docs/**");
    writer.wait().ok();
    assert_eq!(p.read("docs/guide.md"), "new\n");

    let mut writer = spawn(&p, "echo again > docs/guide.md");
    p.answer(false);
    writer.wait().refused();
    p.sw(&["undo"]).ok();
    p.tree().assert_same(&before);
}

#[test]
fn an_unanswered_write_fails_while_all_other_work_goes_on() {
    let p = Project::new(&["--ask", "docs/**", "--approval-timeout", "1"]);
    let mut watch = p.connect();
    watch.ask(json!({"op": "subscribe", "showsQuestions": true}));
    // More than the filesystem has threads.
    let mut writers: Vec<_> = (0..24).map(|_| spawn(&p, "echo x >> docs/guide.md")).collect();
    p.questions(1);
    p.sh("ls docs && cat docs/guide.md && echo b > src/a.txt && mkdir src/d && mv src/a.txt src/d/").ok();
    p.ok(json!({"action": "checkpoint"}));
    assert!(writers.iter_mut().all(Process::is_running));
    drop(watch);
    writers.iter_mut().for_each(|writer| drop(writer.wait().refused()));
    assert_eq!(p.read("docs/guide.md"), "guide\n");
    assert_eq!(p.status()["refusals"][0]["path"], "docs/guide.md");
}

#[test]
fn ctrl_c_ends_the_wait_and_takes_the_question_back() {
    let p = Project::new(ASK);
    let mut writer = p.command("tee").arg("docs/guide.md").start();
    p.questions(1);
    writer.signal(Signal::INT);
    writer.wait().exits(-2);
    p.questions(0);
    assert_eq!(column(&json!(p.logged("answer")), "verdict"), ["interrupted"]);
    assert_eq!(p.read("docs/guide.md"), "guide\n");
}

#[test]
fn the_guards_exit_fails_a_waiting_open() {
    let mut p = Project::new(ASK);
    let mut writer = spawn(&p, "echo x > docs/guide.md");
    p.questions(1);
    p.stop();
    writer.wait().fails();
    assert_eq!(p.read("docs/guide.md"), "guide\n");
}

#[test]
fn one_answer_covers_two_hundred_files_until_the_task_ends() {
    let mut p = Project::unguarded(Who::Root);
    for n in 0..200 {
        p.write(format!("docs/pages/{n}.md"), "old\n");
    }
    p.restart(ASK);
    p.start(json!({}));
    let mut writer =
        spawn(&p, "set -e; for f in docs/pages/*.md; do echo new > $f; done; sed -i s/new/newer/ docs/pages/*.md");
    p.questions(1);
    p.sw(&["approve", "1", "--pattern", "src/**"]).exits(1).says("does not cover");
    p.sw(&["approve", "1", "--pattern", "docs/pages/**"]).ok();
    writer.wait().ok();
    assert_eq!((p.read("docs/pages/199.md").as_str(), p.logged("question").len()), ("newer\n", 1));

    p.sh("touch docs/beside.md").refused();
    p.ok(json!({"op": "close"}));
    p.sh("rm docs/pages/0.md").refused();
}

#[test]
fn a_directory_operation_fails_at_once_and_its_retry_passes_after_a_yes() {
    let p = Project::new(ASK);
    for script in [
        "echo x > docs/new.md",
        "mkdir docs/d",
        "mv docs/new.md docs/d/moved.md",
        "ln src/a.txt docs/linked",
        "rm docs/guide.md",
    ] {
        p.sh(script).refused();
        p.sh(script).refused();
        assert_eq!(p.answer(true)["retry"], true);
        p.sh(script).ok();
    }
    assert_eq!(p.read("docs/d/moved.md"), "x\n");
}

#[test]
fn a_pattern_answers_the_waiting_questions_that_it_covers() {
    let p = Project::new(&["--ask", "docs/**", "--ask", "src/**"]);
    p.sh("touch docs/1 docs/2 src/3; mv docs/guide.md src/").refused();
    let answer = p.ok(json!({"op": "answer", "id": p.questions(4)[0]["id"], "approve": true, "forTask": true}));
    assert_eq!(
        (column(&answer["answered"], "path"), &answer["pattern"]),
        (vec!["docs/1".into(), "docs/2".into()], &json!("docs/**"))
    );
    p.sh("touch docs/1 docs/2 docs/3").ok();
    p.sh("mv docs/guide.md src/").refused();
}

#[test]
fn a_flood_of_questions_is_bounded_and_crowds_out_no_other() {
    let p = Project::new(ASK);
    p.start(json!({}));
    let most = p.ok(json!({"op": "hello"}))["limits"]["questions"].as_u64().unwrap() as usize;
    p.sh(&format!("touch docs/{{1..{}}}", most + 50)).refused();
    assert_eq!(p.pending().len(), most);
    let _amend = p.begin(json!({"action": "amend", "checks": ["true"]}));
    assert_eq!(p.questions(most + 1)[most]["topic"], "amend");
}

#[test]
fn a_file_tool_is_asked_about_before_it_saves_by_renaming() {
    let p = Project::new(ASK);
    let tool = json!({"op": "before-tool", "tool": "edit", "paths": ["docs/guide.md"]});
    let save = "mkdir docs/.guide.md.1.x.tmpdir && cd docs/.guide.md.1.x.tmpdir && echo new > guide.md.tmp \
                && mv guide.md.tmp ../guide.md && cd .. && rmdir .guide.md.1.x.tmpdir";
    failed("not_approved", p.answered(false, tool.clone()).1);
    succeeded(p.answered(true, tool).1);
    p.sh(save).ok();
    assert_eq!(p.read("docs/guide.md"), "new\n");
    p.sh(save).refused();
}
