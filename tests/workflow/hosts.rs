//! The host's role, and what the guard does around a tool call.

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, before_tool, column, failed, mentions, succeeded};
use crate::support::{Process, Run, Who, eventually};

/// Sends each line of its input on one connection, or runs it as a child if it starts with `$`, and prints one line.
const HOST: &str = r#"
import json, os, socket, subprocess, sys
link = socket.socket(socket.AF_UNIX)
link.connect(os.environ["SAFE_WORKFLOW_SOCKET"])
replies = link.makefile()
for line in sys.stdin:
    if line.startswith("$"):
        child = subprocess.run(line[1:], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        reply = {"status": child.returncode, "output": child.stdout}
    else:
        link.sendall(line.encode())
        reply = next(reply for reply in map(json.loads, replies) if "event" not in reply)
    print(json.dumps(reply), flush=True)
"#;

/// A process of its own, since all that descends from a host is an agent.
struct Host(Process);

impl Host {
    fn beside(p: &Project) -> Self {
        Self(p.command("python3").args(["-c", HOST]).env("SAFE_WORKFLOW_SOCKET", p.socket_path()).start())
    }

    fn under_run(p: &Project, agent: &str) -> Self {
        Self(p.binary(&["run", "--agent", agent, "--", "python3", "-c", HOST]).start())
    }

    fn ask(&mut self, line: impl ToString) -> Value {
        let replies = |host: &Self| {
            host.0
                .stdout()
                .split_inclusive('\n')
                .filter(|line| line.starts_with('{') && line.ends_with('\n'))
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let before = replies(self).len();
        self.0.send_line(&line.to_string());
        eventually("the host has its reply", || replies(self).len() > before);
        serde_json::from_str(&replies(self)[before]).unwrap()
    }
}

fn claim() -> Value {
    json!({"op": "claim-host"})
}

#[test]
fn under_mount_the_host_relays_answers_and_its_children_are_agents() {
    let p = Project::new(&["--approval-timeout", "60"]);
    p.start(json!({}));
    let mut host = Host::beside(&p);
    assert_eq!(host.ask(claim())["role"], "host");
    let mut tool = p.begin(json!({"op": "before-tool", "tool": "bash", "callId": "c1"}));
    assert_eq!(p.questions(1)[0]["callId"], "c1");
    mentions(&host.ask("$ safe-workflow approve 1"), "only the operator");
    failed("denied", host.ask(json!({"op": "close", "force": true})));
    succeeded(host.ask(json!({"op": "show", "id": 1, "shown": true})));
    assert_eq!(p.pending()[0].get("expiresAt"), None);
    succeeded(host.ask(json!({"op": "answer", "id": 1, "approve": true})));
    succeeded(tool.result());

    // The slash command, just after the dialog.
    assert_eq!(host.ask(json!({"op": "answer", "approve": true, "forTask": true}))["pattern"], "bash");
    p.ok(before_tool("bash"));
    assert_eq!(column(&json!(p.logged("answer")), "by"), ["host", "host"]);
}

#[test]
fn under_mount_another_user_is_an_agent_and_cannot_be_the_host() {
    let p = Project::new(&["--allow-other"]);
    let mut command = p.command_as(Who::User, "/usr/bin/python3");
    let mut other = Host(command.args(["-c", HOST]).env("SAFE_WORKFLOW_SOCKET", p.socket_path()).start());
    assert_eq!(other.ask(json!({"op": "hello"}))["role"], "agent");
    for op in ["claim-host", "pending", "subscribe", "stop", "gc", "fsck"] {
        let result = other.ask(json!({"op": op}));
        assert!(!result.to_string().contains("operatorHint"));
        failed("denied", result);
    }
}

#[test]
fn under_run_the_role_is_for_dsh_once_and_before_any_tool() {
    let p = Project::unguarded(Who::Root);
    let mut host = Host::under_run(&p, "claude");
    failed("denied", host.ask(claim()));
    host.0.wait().ok();

    let mut host = Host::under_run(&p, "dsh");
    succeeded(host.ask(before_tool("bash")));
    failed("denied", host.ask(claim()));
    host.0.wait().ok();

    let mut host = Host::under_run(&p, "dsh");
    assert_eq!(host.ask(claim())["role"], "host");
    succeeded(host.ask(json!({"op": "pending"})));
    failed("denied", host.ask(claim()));
    mentions(&host.ask("$ safe-workflow pending"), "only the operator");
}

#[test]
fn the_plugins_settings_only_tighten_and_only_while_it_is_there() {
    let mut p = Project::new(&["--approval-mode", "deny"]);
    p.start(json!({}));
    let loosening =
        json!({"op": "claim-host", "approvalMode": "allow", "autoCheckpoint": false, "stateDirName": "other"});
    let mut host = Host::beside(&p);
    assert_eq!(host.ask(loosening)["ignored"].as_array().unwrap().len(), 3);
    p.refused("not_approved", before_tool("bash"));

    p.restart(ALLOW);
    let mut host = Host::beside(&p);
    succeeded(host.ask(json!({"op": "claim-host", "approvalMode": "deny", "mutatingTools": ["deploy"]})));
    p.refused("not_approved", before_tool("deploy"));
    drop(host);
    eventually("the operator's mode is back", || p.ask(before_tool("bash")).get("error").is_none());
}

#[test]
fn a_file_tools_path_is_checked_where_it_leads() {
    let mut p = Project::unguarded(Who::Root);
    p.outside("ln -s ../README.md src/up; ln -s ../../home src/out; ln -s loop src/loop; ln -s ws ../alias").ok();
    p.restart(&["--allow", "src/**"]);
    let write = |path: &str| json!({"op": "before-tool", "tool": "write", "paths": [path], "cwd": p.ws.join("src")});
    let alias = p.base.join("alias/src/a.txt");
    for path in ["a.txt", "./new/deep.txt", "../src/a.txt", alias.to_str().unwrap(), "loop"] {
        assert!(p.ok(write(path))["checkpointId"].is_string());
    }
    for (path, reason) in [
        ("../README.md", "allowedPaths"),
        ("up", "README.md"),
        ("out/x", "outside the workspace"),
        ("../../x", "outside the workspace"),
        (".env", "forbiddenPaths"),
    ] {
        mentions(&p.refused("denied", write(path)), reason);
    }
    let read = |path: &str| json!({"op": "before-tool", "tool": "read", "paths": [path]});
    p.refused("denied", read(".env"));
    assert_eq!(p.ok(read("../home/notes"))["checkpointId"], json!(null));
}

#[test]
fn a_swallowed_refusal_reaches_the_next_tool_result_once() {
    let p = Project::new(ALLOW);
    p.sh("cat .env").stands_in();
    p.start(json!({"allowedPaths": ["src/**"]}));
    p.ok(before_tool("bash"));
    p.sh("for n in 1 2 3; do tee README.md < /dev/null 2> /dev/null; done; exit 0").ok();
    let after = p.ok(json!({"op": "after-tool"}));
    mentions(&after["text"], "write README.md by tee: outside allowedPaths: src/** (contract)");
    mentions(&after["text"], "amend");
    assert_eq!(column(&after["refusals"], "count"), ["3"], "the harness's own start is not the model's doing");
    assert!(!after.to_string().contains("operatorHint"));
    assert_eq!(p.ok(json!({"op": "after-tool"}))["text"], json!(null));
    mentions(&p.ok(json!({"op": "status"}))["refusals"], "operatorHint");
}

#[test]
fn the_harnesss_own_start_is_not_reported_when_the_first_tool_is_the_guards() {
    let p = Project::new(ALLOW);
    p.sh("cat .env").stands_in();
    p.ok(json!({"op": "call", "callId": "c1", "arguments": {"action": "status"}}));
    assert_eq!(p.ok(json!({"op": "after-tool"}))["text"], json!(null));
}

#[test]
fn a_read_only_harness_cannot_verify_or_restore() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    let call = |arguments| json!({"op": "call", "readOnly": true, "arguments": arguments});
    p.refused("denied", call(json!({"action": "verify", "command": "true"})));
    p.refused("denied", call(json!({"action": "restore", "checkpointId": "start"})));
    p.ok(call(json!({"action": "restore", "checkpointId": "start", "dryRun": true})));
}

#[test]
fn a_change_that_cannot_be_recorded_is_among_the_refusals_with_its_fix() {
    let mut p = Project::unguarded(Who::Root);
    p.outside("head -c 3M /dev/urandom > big").ok();
    p.restart(&["--max-store-size", "1MiB"]);
    p.sh("head -c 3M /dev/zero | dd of=big conv=notrunc").fails();
    mentions(&p.status()["refusals"][0]["rule"], "could not be recorded");
    mentions(&p.ok(json!({"op": "status"}))["refusals"][0]["operatorHint"], "max-store-size");
    mentions(&json!(p.logged("denied")), "max-store-size");
}

#[test]
fn history_that_had_to_go_is_logged_and_shown_with_its_fix() {
    let p = Project::new(&["--max-store-size", "1MiB"]);
    for _ in 0..12 {
        p.ok(before_tool("bash"));
        p.sh("head -c 200K /dev/urandom > churn").ok();
    }
    mentions(&p.logged("reclaim")[0]["fix"], "--max-store-size");
    mentions(&p.ok(json!({"op": "status"}))["warning"], "--max-store-size");
    assert_eq!(p.status().get("warning"), None);
}
