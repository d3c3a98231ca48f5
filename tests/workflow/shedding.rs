//! Each way in which an agent might get out from under its contract.

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, failed, mentions, start, succeeded};
use crate::support::Who;

fn narrow() -> Value {
    json!({"allowedPaths": ["src/**"]})
}

#[track_caller]
fn assert_narrow(p: &Project) {
    p.sh("echo x > README.md").refused();
    p.sh("echo x >> src/a.txt").ok();
}

#[test]
fn a_start_over_an_open_contract_needs_a_person_even_in_mode_allow() {
    let p = Project::new(ALLOW);
    let first = p.start(narrow());
    let (question, result) = p.answered(false, start("action", json!({})));
    mentions(&question["details"], "allowedPaths: src/**  ->  everything");
    failed("not_approved", result);
    assert_narrow(&p);

    let second = succeeded(p.answered(true, start("action", json!({}))).1)["contract"].take();
    assert_ne!(second["id"], first["id"]);
    p.sh("echo x > README.md").ok();
    let earlier = p.ok(json!({"op": "report", "contractId": first["id"]}));
    assert_eq!(earlier["contract"]["ended"]["outcome"], "abandoned");
}

#[test]
fn an_amendment_needs_a_person_and_stays_within_the_operators_rules() {
    let p = Project::new(&["--approval-mode", "allow", "--allow", "src/**", "--allow", "docs/**"]);
    p.start(narrow());
    let amend = json!({"action": "amend", "allowedPaths": ["docs/**", "README.md"], "reason": "the guide is wrong"});
    let (question, result) = p.answered(false, amend.clone());
    mentions(&question["details"], "src/**  ->  src/**, docs/**, README.md");
    mentions(&question["details"], "the guide is wrong");
    failed("not_approved", result);
    p.sh("echo x > docs/guide.md").refused();

    mentions(&succeeded(p.answered(true, amend).1)["note"], "operator's allowedPaths still hold");
    p.sh("echo x > docs/guide.md").ok();
    assert_narrow(&p);
    p.sw(&["amend", "--allow", "README.md"]).ok();
    p.sh("echo x > README.md").ok();
}

#[test]
fn widening_a_contract_that_allows_nearly_everything_does_not_narrow_it() {
    for allowed in [json!([]), json!(["!docs/**"])] {
        let p = Project::new(ALLOW);
        p.start(json!({"allowedPaths": allowed}));
        succeeded(p.answered(true, json!({"action": "amend", "allowedPaths": ["docs/guide.md"]})).1);
        p.sh("echo x > README.md && echo x > docs/guide.md").ok();
    }
}

#[test]
fn approved_readable_paths_last_for_the_task_and_are_never_stored() {
    let mut p = Project::new(ALLOW);
    let amend = json!({"action": "amend", "readablePaths": [".env"]});
    p.start(json!({}));
    mentions(&p.answered(true, amend.clone()).0["details"], "may then read: .env");
    p.sh("cat .env").ok();
    p.sh("echo x >> .env").refused();
    p.restart(ALLOW);
    p.sh("cat .env").stands_in();
    p.answered(true, amend);
    p.ok(json!({"action": "close"}));
    p.sh("cat .env").stands_in();
}

#[test]
fn abandoning_the_operators_contract_needs_a_person() {
    let p = Project::new(ALLOW);
    p.operator_start(json!({"checks": ["false"]}));
    let abandon = json!({"action": "close", "abandon": true});
    failed("not_approved", p.answered(false, abandon.clone()).1);
    assert_eq!(p.status()["contract"]["status"], "active");
    assert_eq!(p.answered(true, abandon).1["contract"]["ended"]["outcome"], "abandoned");
}

#[test]
fn a_closed_contracts_rules_hold_until_the_next_start_which_needs_approval() {
    for close in [json!({"action": "close"}), json!({"action": "close", "abandon": true})] {
        let p = Project::new(&["--approval-timeout", "60"]);
        p.start(narrow());
        p.ok(close);
        assert_narrow(&p);
        mentions(&p.status()["refusals"], "closed");
        failed("not_approved", p.answered(false, crate::kit::before_tool("bash")).1);
        failed("not_approved", p.answered(false, start("action", json!({}))).1);
        assert_narrow(&p);
        succeeded(p.answered(true, start("action", json!({}))).1);
        p.sh("echo x > README.md").ok();
    }
}

#[test]
fn mode_allow_gives_the_next_start_unless_the_operator_wrote_the_contract() {
    let p = Project::new(ALLOW);
    p.start(narrow());
    p.ok(json!({"action": "close"}));
    p.start(json!({}));
    p.operator_start(narrow());
    p.ok(json!({"action": "close"}));
    let (question, result) = p.answered(false, start("action", json!({})));
    mentions(&question["rule"], "operator's contract");
    failed("not_approved", result);
    assert_narrow(&p);
}

#[test]
fn the_operators_close_and_the_guards_exit_lift_the_rules() {
    let mut p = Project::new(ALLOW);
    p.start(narrow());
    p.sw(&["close"]).ok();
    p.sh("echo 1 > README.md").ok();
    p.start(narrow());
    p.ok(json!({"action": "close"}));
    assert_narrow(&p);
    p.sw(&["close"]).ok();
    p.sh("echo 2 > README.md").ok();
    p.start(narrow());
    p.ok(json!({"action": "close"}));
    p.restart(ALLOW);
    p.sh("echo 3 > README.md").ok();
}

#[test]
fn a_closed_contract_stays_closed() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    let closed = p.ok(json!({"action": "close"}))["contract"].take();
    p.refused("no_contract", json!({"action": "verify", "command": "true"}));
    p.refused("no_contract", json!({"action": "amend", "checks": ["true"]}));
    p.refused("no_contract", json!({"action": "close", "abandon": true}));
    p.ok(json!({"action": "checkpoint"}));
    p.ok(json!({"op": "restore", "checkpointId": closed["checkpoints"][0]}));
    assert_eq!(p.status()["contract"], closed);
}

#[test]
fn an_open_contract_survives_a_kill_and_its_file_cannot_be_changed() {
    let mut p = Project::new(ALLOW);
    let contract = p.operator_start(narrow());
    for script in [
        "rm .dsh-safe-workflow/contract.json",
        "echo {} > .dsh-safe-workflow/contract.json",
        "mv .dsh-safe-workflow gone",
    ] {
        p.sh(script).refused();
    }
    p.guard.take().unwrap().kill();
    p.restart(ALLOW);
    assert_narrow(&p);
    assert_eq!(p.status()["contract"], contract);
}

#[test]
fn a_contract_cannot_widen_the_operators_rules() {
    let p = Project::new(&["--approval-mode", "allow", "--allow", "src/**"]);
    p.start(json!({"allowedPaths": ["**"], "forbiddenPaths": ["!.env"], "readablePaths": [".env"]}));
    assert_narrow(&p);
    p.sh("cat .env").stands_in();
}

#[test]
fn a_handle_that_was_open_before_the_start_loses_its_right() {
    let p = Project::new(ALLOW);
    let start = start("action", narrow());
    p.sh(&format!("exec 3>> README.md; safe-workflow call '{start}' > /dev/null && echo x >&3")).refused();
    assert_eq!(p.read("README.md"), "read me\n");
}

#[test]
fn a_yes_to_a_question_about_a_contract_that_is_gone_does_nothing() {
    let p = Project::new(ALLOW);
    p.start(narrow());
    let mut waiting = p.begin(json!({"action": "amend", "allowedPaths": ["**"]}));
    let id = p.questions(1)[0]["id"].clone();
    p.operator_start(narrow());
    p.refused("unknown_question", json!({"op": "answer", "id": id, "approve": true}));
    failed("conflict", waiting.result());
    assert_narrow(&p);
}

fn inside_run_the_operators_commands_are_the_agents(who: Who) {
    let p = Project::unguarded(who);
    p.sw(&["start", "Narrow", "--allow", "src/**", "--check", "false"]).ok();
    let commands = [
        "close --force",
        "close --abandon",
        "close",
        "start Wide",
        "amend --allow **",
        "amend --git commit",
        "pending",
        "approve 1",
        "undo",
        "restore start --on-conflict overwrite",
        "gc",
        "unmount",
    ];
    let script = commands.map(|command| format!("safe-workflow {command} && echo 'ACCEPTED: {command}'\n")).concat();
    let output =
        p.run(&["--approval-mode", "allow", "--approval-timeout", "0"], &format!("set -f\n{script}echo x > README.md"));
    output.refused().never_says("ACCEPTED");
    assert_eq!(p.sw(&["status", "--json"]).json()["contract"]["title"], "Narrow");
}

crate::as_root_and_user!(inside_run_the_operators_commands_are_the_agents);
