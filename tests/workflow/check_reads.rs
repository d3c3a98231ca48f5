//! A check's read of a forbidden file.

use serde_json::json;

use crate::kit::{ALLOW, Project, SECRET, mentions};
use crate::support::{Run, Who, tools};

#[test]
fn a_yes_covers_that_checks_processes_only_and_only_for_the_task() {
    let p = Project::new(&[]);
    let check = "sh -c 'cat .env' && echo ready && until test -e go; do sleep 0.02; done";
    p.operator_start(json!({"checks": [check, "cat .env"]}));
    let mut running = p.begin(json!({"op": "verify", "command": check}));
    let question = p.answer(true);
    assert_eq!(
        (&question["topic"], &question["path"], &question["process"]),
        (&json!("read"), &json!(".env"), &json!("cat"))
    );
    mentions(&question["summary"], "Its output goes to the model");
    mentions(&running.event("output"), "PASSPHRASE=***");
    p.sh("cat .env").stands_in();
    p.outside("touch go").ok();
    assert_eq!(running.result()["verification"]["passed"], true);

    mentions(&p.verify(check)["output"], "PASSPHRASE=***");
    let (_, other) = p.answered(false, json!({"action": "verify", "command": "cat .env"}));
    mentions(&other["verification"]["output"], "stand-in only names its keys");
    p.operator_start(json!({"checks": [check]}));
    mentions(&p.answered(false, json!({"action": "verify"})).1["verification"]["output"], "stand-in");
}

#[test]
fn vitest_passes_beside_an_env_file_after_one_yes_while_cat_gets_the_stand_in() {
    let p = Project::unguarded(Who::Root);
    p.write("package.json", r#"{"type": "module", "scripts": {"test": "vitest run"}}"#);
    p.write("src/sum.test.js", "import { expect, test } from 'vitest'\ntest('adds', () => expect(1 + 1).toBe(2))\n");
    p.outside(&format!("cp -a {}/js-project/node_modules .", tools().display())).ok();
    let script = r#"safe-workflow call '{"action": "start", "title": "t", "goal": "g", "allowedPaths": ["src/**"]}' &&
        safe-workflow call '{"action": "verify"}' && cat .env && safe-workflow call '{"action": "verify"}' &&
        safe-workflow call '{"action": "close"}'"#;
    let mut agent = p.confined(&["--check", "npm test"], script).start();
    agent.wait_for("question 1 waits");
    p.sw(&["pending"]).ok().says("read .env").says("npm test");
    p.sw(&["approve", "1"]).ok();
    agent.wait().ok().says("1 passed").stands_in().says("verified").never_says(SECRET);
    assert_eq!(p.audit_of("question").len(), 1);
}

#[test]
fn a_yes_to_reading_is_none_to_writing() {
    let p = Project::new(&[]);
    p.operator_start(json!({"checks": ["cat .env && echo x >> .env"]}));
    let result = p.answered(true, json!({"action": "verify"})).1;
    mentions(&result["verification"]["output"], "Operation not permitted");
    assert_eq!(p.read(".env").lines().count(), 1);
}

#[test]
fn the_caller_is_told_of_its_checks_question_which_goes_when_the_check_does() {
    let p = Project::new(&[]);
    p.operator_start(json!({"checks": ["cat .env"]}));
    let mut caller = p.begin(json!({"op": "call", "callId": "c1", "arguments": {"action": "verify"}}));
    let question = caller.event("waiting")["question"].take();
    assert_eq!((&question["path"], &question["callId"]), (&json!(".env"), &json!("c1")));
    drop(caller);
    p.questions(0);
}

#[test]
fn mode_allow_does_not_open_the_file() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    let verification = p.verify("cat .env");
    mentions(&verification["output"], "stand-in");
    mentions(&verification["hint"], "read .env by cat");
    assert!(p.logged("question").is_empty());
}

#[test]
fn the_question_has_the_bare_rule_and_approve_says_how_long_a_yes_holds() {
    let p = Project::new(&[]);
    p.operator_start(json!({"checks": ["cat .env"]}));
    let _caller = p.begin(json!({"action": "verify"}));
    assert_eq!(p.questions(1)[0]["rule"], "forbiddenPaths: .env (default)");
    p.sw(&["pending"]).ok().says("because of forbiddenPaths");
    p.sw(&["approve", "1"]).ok().says("until the task ends").never_says("once");
}
