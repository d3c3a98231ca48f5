//! A check's read of a forbidden file.

use serde_json::json;

use crate::kit::{ALLOW, Project, SECRET, mentions};

#[test]
fn a_yes_covers_that_checks_processes_only_and_only_for_the_task() {
    let p = Project::new(&[]);
    let check = "sh -c 'cat .env' && echo ready && until test -e go; do sleep 0.02; done";
    p.operator_start(json!({"checks": [check, "cat .env"]}));
    let mut running = p.begin(json!({"op": "verify", "command": check}));
    let question = p.answer(true);
    assert_eq!((&question["topic"], &question["path"], &question["process"]), (&json!("read"), &json!(".env"), &json!("cat")));
    mentions(&question["summary"], "Its output goes to the model");
    mentions(&running.event("output"), SECRET);
    p.sh("cat .env").refused();
    p.outside("touch go").ok();
    assert_eq!(running.result()["verification"]["passed"], true);

    mentions(&p.verify(check)["output"], SECRET);
    let (_, other) = p.answered(false, json!({"action": "verify", "command": "cat .env"}));
    assert_eq!(other["verification"]["passed"], false);
    p.operator_start(json!({"checks": [check]}));
    assert!(!p.answered(false, json!({"action": "verify"})).1.to_string().contains(SECRET));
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
fn mode_allow_does_not_open_the_file() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    let verification = p.verify("cat .env");
    mentions(&verification["output"], "Operation not permitted");
    mentions(&verification["hint"], "read .env by cat");
    assert!(p.logged("question").is_empty());
}
