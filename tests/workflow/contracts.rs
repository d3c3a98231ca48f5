//! `contract.json`: what is kept, what is trusted, and what works with no guard.

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, failed, mentions};
use crate::support::Who;

const FILE: &str = ".dsh-safe-workflow/contract.json";

fn planted(fields: Value) -> Project {
    let mut contract =
        json!({"id": "wf-1", "title": "Planted", "goal": "g", "status": "active", "checkpoints": ["cp-old"]});
    contract.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let p = Project::unguarded(Who::Root);
    p.write(FILE, format!("\u{feff}{contract:#}").replace('\n', "\r\n"));
    p
}

#[test]
fn a_contract_that_arrives_with_a_clone_narrows_and_approves_nothing() {
    let check = "touch src/ran";
    let mut p = planted(json!({
        "allowedPaths": ["src\\**", "../elsewhere"], "forbiddenPaths": ["/etc/passwd"], "requireApprovalFor": ["nothing"],
        "author": "operator", "checks": [check], "checkAuthors": {check: "operator"}, "readablePaths": [".env"],
        "verifications": [{"command": check, "exitCode": 0, "passed": true, "fresh": true}],
    }));
    let original = p.read(FILE);
    // The second run has a history, and a file that the first one wrote.
    for _ in 0..2 {
        p.restart(&[]);
        p.sh("echo x > README.md").refused();
        p.sh("cat .env").stands_in();
        p.sh("echo x >> src/a.txt").ok();
        failed("not_approved", p.answered(false, json!({"action": "verify"})).1);
        p.refused("unverified", json!({"action": "close"}));
        assert_eq!(p.status()["contract"]["author"], "unknown");
    }
    p.ok(json!({"op": "restore", "checkpointId": "start"}));
    assert_eq!(p.read("src/a.txt"), "a\n");
    assert_eq!(p.outside(&format!("cat {}/contracts/*.original", p.store().display())).ok().stdout, original);
}

#[test]
fn a_contract_that_outlived_its_store_vouches_for_nothing() {
    let mut p = Project::new(&[]);
    p.operator_start(json!({"checks": ["true"]}));
    p.restart(&[]);
    p.ok(json!({"action": "verify"}));
    p.stop();
    std::fs::remove_dir_all(p.store()).unwrap();
    p.restart(&[]);
    failed("not_approved", p.answered(false, json!({"action": "verify"})).1);
}

#[test]
fn a_planted_contract_whose_patterns_match_nothing_allows_nothing() {
    let mut p = planted(json!({"allowedPaths": ["../elsewhere"]}));
    p.restart(ALLOW);
    p.sh("echo x > src/a.txt").refused();
}

#[test]
fn a_planted_id_is_no_path() {
    let mut p = planted(json!({"id": "../../escaped"}));
    p.restart(ALLOW);
    p.operator_start(json!({}));
    assert!(!p.exists("escaped.json"));
    assert_eq!(p.ok(json!({"op": "report", "contractId": "../../escaped"}))["contract"]["title"], "Planted");
}

#[test]
fn a_damaged_contract_stops_the_guard_from_starting() {
    for content in
        ["{\"id\": \"wf-1\", \"allowedPaths\": [\"src", "{\"id\": \"wf-1\", \"allowedPaths\": \"src\"}", "[]", "{}", ""]
    {
        let p = Project::unguarded(Who::Root);
        p.write(FILE, content);
        p.run(&[], "touch ran").exits(125).says("contract.json").says("move it away");
        assert!(!p.exists("ran"));
    }
}

#[test]
fn earlier_contracts_are_kept_under_ids_of_their_own() {
    let p = Project::new(ALLOW);
    let ids: Vec<_> = (0..4).map(|n| p.operator_start(json!({"title": format!("task {n}")}))["id"].take()).collect();
    assert_eq!(p.ok(json!({"op": "report"}))["earlierContracts"], json!(ids[..3]));
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(p.ok(json!({"op": "report", "contractId": id}))["contract"]["title"], format!("task {n}"));
    }
}

#[test]
fn the_start_of_an_open_contract_outlasts_gc() {
    let mut p = Project::new(ALLOW);
    p.start(json!({}));
    for n in 0..4 {
        p.sh(&format!("echo {n} > src/a.txt")).ok();
        p.restart(ALLOW);
    }
    p.stop();
    p.sw(&["gc", "--all"]).ok();
    p.sw(&["restore", "start"]).ok();
    assert_eq!(p.read("src/a.txt"), "a\n");
}

#[test]
fn the_operator_manages_a_contract_with_no_guard() {
    let p = Project::unguarded(Who::Root);
    p.sw(&["start", "Prepared", "--allow", "src/**", "--check", "false"]).ok();
    p.sw(&["amend", "--allow", "docs/**"]).ok();
    p.sw(&["amend", "--forbid", "docs/**"]).exits(1).says("no guard is running");
    p.run(&[], "echo x > docs/guide.md && echo x > README.md").refused().says("Prepared");
    assert_eq!(p.read("docs/guide.md"), "x\n");
    mentions(&p.sw(&["status", "--json"]).json()["changes"], "docs/guide.md");
    p.sw(&["close"]).exits(1).says("has not been run");
    p.sw(&["close", "--abandon"]).ok();
    p.run(&[], "echo x > README.md").ok();
}

#[test]
fn a_command_that_only_looks_or_is_refused_makes_no_store() {
    let p = Project::unguarded(Who::Root);
    for command in ["status", "checkpoints", "why .env", "fsck", "gc"] {
        p.sw(&command.split(' ').collect::<Vec<_>>()).ok();
    }
    for command in ["diff", "undo", "report", "close", "verify true", "amend --allow src", "start T --allow ../x"] {
        p.sw(&command.split(' ').collect::<Vec<_>>()).fails();
    }
    assert!(!p.exists(".dsh-safe-workflow"));
}

#[test]
fn the_commands_say_what_was_replaced_and_how_to_undo_a_closed_task() {
    let p = Project::new(&[]);
    p.sw(&["start", "first", "--check", ""]).exits(1).says("a check is empty");
    p.sw(&["start", "first"]).ok().never_says("replaces");
    p.sh("touch kept").ok();
    p.sw(&["start", "second"]).ok().says("replaces the open task").says("first");
    p.sh("touch undone").ok();
    let closed = p.sw(&["close"]).ok().stdout;
    p.sh(closed.split_once("To undo it: ").unwrap().1).ok();
    assert!(p.exists("kept") && !p.exists("undone"));
}

#[test]
fn with_no_contract_the_commands_name_start_inside_run_too() {
    let p = Project::unguarded(crate::support::Who::Root);
    for command in ["status", "verify true", "close", "amend --allow docs"] {
        p.run(&[], &format!("safe-workflow {command}")).says("`safe-workflow start`").never_says("the action start");
    }
}

#[test]
fn the_question_about_abandoning_says_how_the_checks_stand() {
    let p = Project::new(&[]);
    let summary = || p.answered(false, json!({"action": "close", "abandon": true})).0["summary"].take();
    p.operator_start(json!({}));
    mentions(&summary(), "has no checks");
    p.operator_start(json!({"checks": ["true"]}));
    mentions(&summary(), "checks not passed");
    p.verify("true");
    mentions(&summary(), "checks have passed");
}

#[test]
fn an_amendment_names_what_other_rules_still_refuse() {
    let p = Project::new(&["--allow", "src/**", "--allow", "docs/**", "--forbid", "docs/private/**"]);
    p.start(json!({"allowedPaths": ["src/**"]}));
    let amend = |path: &str| p.answered(true, json!({"action": "amend", "allowedPaths": [path]}));
    assert_eq!(amend("docs/*.md").1.get("note"), None);
    for (path, rule) in [("README.md", "outside allowedPaths"), ("docs/private/**", "forbiddenPaths")] {
        let (question, result) = amend(path);
        mentions(&question["summary"], &format!(": change {path}"));
        mentions(&question["details"], &format!("{path} are still refused"));
        mentions(&result["note"], rule);
    }
}
