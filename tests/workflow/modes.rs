//! Which calls are gated, and what each approval mode makes of them.

use serde_json::json;

use crate::kit::{ALLOW, Project, before_tool, column, failed, mentions, start, succeeded};
use crate::support::Who;

const DENY: &[&str] = &["--approval-mode", "deny"];

#[test]
fn ask_asks_allow_passes_and_deny_refuses_unasked() {
    let gated = [
        before_tool("bash"),
        json!({"action": "verify", "command": "true"}),
        json!({"action": "restore", "checkpointId": "start"}),
    ];
    for mode in ["ask", "allow", "deny"] {
        let p = Project::new(&["--approval-mode", mode]);
        p.start(json!({"allowedPaths": ["src/**"]}));
        p.sh("echo b > src/a.txt").ok();
        for line in gated.clone() {
            match mode {
                "ask" => {
                    failed("not_approved", p.answered(false, line.clone()).1);
                    succeeded(p.answered(true, line).1);
                }
                "allow" => drop(p.ok(line)),
                _ => mentions(&p.refused("not_approved", line), "approvalMode is deny"),
            }
        }
        assert_eq!(p.logged("question").len(), if mode == "ask" { 6 } else { 0 });
        assert_eq!(p.read("src/a.txt"), if mode == "deny" { "b\n" } else { "a\n" });
        p.ok(before_tool("read"));
        p.sh("echo x > README.md").refused();
        p.refused("denied", json!({"op": "before-tool", "tool": "write", "paths": ["README.md"]}));
    }
}

#[test]
fn mode_deny_asks_nobody_even_where_a_person_is_needed() {
    let p = Project::new(&["--approval-mode", "deny", "--ask", "docs/**"]);
    p.start(json!({}));
    p.refused("not_approved", json!({"action": "amend", "checks": ["true"]}));
    p.refused("not_approved", start("action", json!({})));
    p.sh("echo x > docs/guide.md").refused();
    assert!(p.logged("question").is_empty());
}

#[test]
fn with_no_contract_only_the_operators_tools_are_gated() {
    let mut p = Project::unguarded(Who::Root);
    p.write(".safe-workflow.toml", "requireApprovalFor = [\"web_fetch\"]\nmutatingTools = [\"deploy\"]\n");
    p.restart(DENY);
    p.ok(before_tool("bash"));
    p.ok(before_tool("deploy"));
    p.refused("not_approved", before_tool("Web_Fetch"));
    p.start(json!({}));
    for tool in ["BASH", "pwsh", "write", "str_replace_editor", "deploy", "web_fetch"] {
        p.refused("not_approved", before_tool(tool));
    }
    p.ok(json!({"op": "before-tool", "tool": "str_replace_editor", "mutating": false}));
    p.operator_start(json!({"requireApprovalFor": ["edit"]}));
    p.ok(before_tool("bash"));
    p.refused("not_approved", before_tool("edit"));
    p.refused("not_approved", before_tool("web_fetch"));
}

#[test]
fn a_contract_that_ungates_a_main_tool_is_one_question() {
    let p = Project::new(&[]);
    let line = start("action", json!({"allowedPaths": ["src/**"], "requireApprovalFor": ["bash"], "checks": ["true"]}));
    let (question, result) = p.answered(false, line.clone());
    mentions(&question["rule"], "write, edit");
    failed("not_approved", result);
    assert_eq!(p.status()["contract"], json!(null));

    let (question, result) = p.answered(true, line);
    mentions(&question["details"], "`true` (runs unasked)");
    assert_eq!(result["contract"]["author"], "agent-approved");
    p.ok(before_tool("write"));
    p.ok(json!({"action": "verify"}));
    failed("not_approved", p.answered(false, json!({"action": "verify", "command": "true; true"})).1);
}

#[test]
fn a_short_list_that_nobody_approved_does_not_carry_into_mode_ask() {
    let mut p = Project::new(ALLOW);
    p.start(json!({"requireApprovalFor": ["nothing"], "checks": ["true"]}));
    p.restart(&[]);
    failed("not_approved", p.answered(false, before_tool("write")).1);
    failed("not_approved", p.answered(false, json!({"action": "verify"})).1);
}

#[test]
fn a_check_that_a_person_wrote_or_approved_runs_unasked() {
    let flags = ["--check", "echo operator"];
    let mut p = Project::new(&flags);
    p.start(json!({"checks": ["echo agent", "echo other"]}));
    p.verify("echo operator");
    succeeded(p.answered(true, json!({"action": "verify", "command": "echo agent"})).1);

    let mut all = p.begin(json!({"action": "verify"}));
    let question = p.questions(1).remove(0);
    assert_eq!(question["command"], "echo agent\necho other", "a yes for once is for once");
    p.ok(json!({"op": "answer", "id": question["id"], "approve": true, "forTask": true}));
    succeeded(all.result());
    p.restart(&[&flags[..], DENY].concat());
    p.ok(json!({"action": "verify"}));
    assert_eq!(column(&p.status()["checks"], "author"), ["operator", "agent-approved", "agent-approved"]);
}

#[test]
fn an_amendment_approves_only_the_checks_that_it_names_and_shows_which() {
    let p = Project::new(&[]);
    p.start(json!({"checks": ["echo one", "echo two"]}));
    let (question, _) = p.answered(true, json!({"action": "amend", "checks": ["echo two"]}));
    mentions(&question["details"], "`echo one`, `echo two`  ->  `echo one`, `echo two` (runs unasked)");
    p.verify("echo two");
    assert_eq!(p.answered(false, json!({"action": "verify"})).0["command"], "echo one");
}

#[test]
fn the_operator_can_change_the_mode_and_the_rules_of_a_running_guard() {
    let p = Project::new(DENY);
    p.start(json!({}));
    p.refused("not_approved", before_tool("bash"));
    p.sw(&["amend", "--approval-mode", "allow", "--forbid", "docs/**"]).ok();
    p.ok(before_tool("bash"));
    p.sh("cat docs/guide.md").refused();
    p.refused("invalid_pattern", json!({"op": "amend", "rules": {"approvalMode": "deny", "askPaths": ["../x"]}}));
    p.ok(before_tool("bash"));
}
