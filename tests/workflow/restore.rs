//! What the agent's `restore` and `diff` can reach.

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, SECRET, column, failed, mentions, succeeded};
use crate::support::{Run, Who};

fn restore(id: &Value) -> Value {
    json!({"action": "restore", "checkpointId": id})
}

#[test]
fn it_reaches_only_its_own_tasks_checkpoints() {
    let p = Project::new(ALLOW);
    let earlier = p.ok(json!({"action": "checkpoint"}))["checkpoint"]["id"].take();
    p.sh("echo the-persons-work > README.md").ok();
    p.start(json!({}));
    p.sh("echo b > src/a.txt").ok();
    p.refused("denied", restore(&earlier));
    p.refused("denied", restore(&json!("undo")));
    let restored = p.ok(restore(&json!("start")));
    assert_eq!((p.read("src/a.txt").as_str(), p.read("README.md").as_str()), ("a\n", "the-persons-work\n"));
    p.ok(restore(&restored["undoCheckpointId"]));
    p.sh("grep b src/a.txt").ok();

    p.ok(json!({"op": "close"}));
    p.refused("denied", restore(&restored["checkpoint"]["id"]));
}

#[test]
fn with_no_contract_it_reaches_this_run_only() {
    let mut p = Project::new(ALLOW);
    let earlier = p.status()["since"].take();
    p.sh("echo first > src/a.txt").ok();
    p.restart(ALLOW);
    p.sh("echo second > src/a.txt").ok();
    p.refused("denied", restore(&earlier));
    p.ok(restore(&json!("start")));
    assert_eq!(p.read("src/a.txt"), "first\n");
}

#[test]
fn it_never_overwrites_a_conflict() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    p.sh("echo agent > src/a.txt; echo agent > README.md").ok();
    p.outside("sleep 0.02; echo person > src/a.txt").ok();
    mentions(&p.refused("conflict", json!({"action": "restore", "checkpointId": "start"})), "src/a.txt");
    p.refused("invalid_argument", json!({"action": "restore", "checkpointId": "start", "onConflict": "overwrite"}));
    assert_eq!(p.read("README.md"), "agent\n");
    p.ok(json!({"action": "restore", "checkpointId": "start", "paths": ["./README.md"]}));
    assert_eq!((p.read("src/a.txt").as_str(), p.read("README.md").as_str()), ("person\n", "read me\n"));
}

#[test]
fn the_question_lists_the_files_and_a_yes_covers_no_others() {
    let p = Project::new(&[]);
    p.start(json!({}));
    p.sh("echo b > src/a.txt; touch new.txt").ok();
    let mut waiting = p.begin(restore(&json!("start")));
    assert_eq!(p.questions(1)[0]["details"], json!(["  remove new.txt", "  revert src/a.txt"]));
    p.sh("echo the-persons-edit > README.md").ok();
    p.answer(true);
    mentions(&failed("conflict", waiting.result()), "README.md");
    assert_eq!(p.read("README.md"), "the-persons-edit\n");
}

#[test]
fn it_changes_nothing_that_the_rules_keep_from_the_agent() {
    let p = Project::new(ALLOW);
    p.start(json!({"allowedPaths": ["README.md", "docs/**", "lib/deep/x.txt"]}));
    p.sh("echo x > README.md; echo x > docs/guide.md; mkdir -p lib/deep; echo x > lib/deep/x.txt").ok();
    p.sw(&["amend", "--forbid", "README.md", "--ask", "docs/**"]).ok();
    mentions(&p.refused("denied", restore(&json!("start"))), "README.md");
    p.ok(json!({"action": "restore", "checkpointId": "start", "paths": ["lib"]}));
    assert!(!p.exists("lib"));
    let docs = json!({"action": "restore", "checkpointId": "start", "paths": ["docs"]});
    failed("not_approved", p.answered(false, docs.clone()).1);
    succeeded(p.answered(true, docs).1);
}

#[test]
fn a_diff_gives_the_agent_no_forbidden_content() {
    let mut p = Project::new(&["--no-default-rules"]);
    let first = p.status()["since"].take();
    p.sh("echo more >> .env; echo b > src/a.txt").ok();
    p.restart(&[]);
    let diff = p.ok(json!({"action": "diff", "checkpointId": first}));
    assert_eq!(column(&diff["changes"], "path"), [".env", "src/a.txt"]);
    mentions(&diff["patch"], "+b");
    assert!(!diff.to_string().contains(SECRET));
    mentions(&p.ok(json!({"op": "diff", "checkpointId": first, "paths": [".env"]}))["patch"], SECRET);
}

#[test]
fn a_diff_gives_another_user_nothing_that_they_could_not_read() {
    let p = Project::new(&["--allow-other"]);
    p.sh("umask 077; echo root-only > private.txt; mkdir closed; umask 022; echo root-only > closed/in.txt; echo public > src/a.txt").ok();
    let diff = p.command_as(Who::User, "safe-workflow").args(["call", r#"{"action": "diff"}"#]).run();
    diff.ok().says("+public").never_says("root-only");
}

#[test]
fn every_list_for_a_model_is_capped_and_says_how_many_were_left_out() {
    let p = Project::new(ALLOW);
    p.start(json!({"allowedPaths": ["src/**"]}));
    p.sh("for n in {1..300}; do seq 100 > src/$n.txt; touch refused-$n 2> /dev/null; done; true").ok();
    let total = |result: &Value, list: &str| {
        let shown = result[list].as_array().unwrap().len() as u64;
        assert!(shown <= 100, "{list} has {shown}");
        shown + result[format!("{list}Omitted")].as_u64().unwrap()
    };
    let status = p.status();
    assert_eq!((total(&status, "changes"), total(&status, "refusals")), (300, 300));
    assert_eq!(total(&p.ok(json!({"op": "after-tool"})), "refusals"), 300);
    let diff = p.ok(json!({"action": "diff"}));
    assert_eq!((total(&diff, "changes"), &diff["patchTruncated"]), (300, &json!(true)));
    assert!(diff["patch"].as_str().unwrap().len() <= 40_000);
    assert_eq!(p.ok(json!({"op": "diff"}))["changes"].as_array().unwrap().len(), 300);
    assert_eq!(total(&p.ok(json!({"action": "checkpoint"}))["checkpoint"], "entries"), 300);
    let restored = p.ok(restore(&json!("start")));
    assert_eq!((total(&restored, "changes"), total(&restored["checkpoint"], "entries")), (300, 300));
}
