//! A daemon that the person started outside takes no work from an agent under the guard.

use serde_json::json;

use super::driver::{Agent, Kind};
use super::terminal::{at, open};
use crate::support::{Process, Run, eventually};

/// Runs `command` in a pid namespace of its own, so that all that it leaves running ends with the returned process.
fn outside(agent: &Agent, command: &str) -> Process {
    let (id, script) =
        (agent.s.who.id().to_string(), agent.line(&format!("{command} </dev/null && echo started && cat")));
    let mut command = agent.s.command_as(crate::support::Who::Root, "unshare");
    command.args([
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "setpriv",
        "--clear-groups",
        "--reuid",
        &id,
        "--regid",
        &id,
    ]);
    let mut process = command.args(["bash", "-c", &script]).start();
    process.wait_for("started\n");
    process
}

#[test]
fn codex_works_by_itself_beside_its_daemon() {
    let mut agent = Agent::fresh(Kind::Codex);
    let trusted = json!({agent.s.ws.to_str().unwrap(): {"trust_level": "trusted"}});
    agent.configure(false, json!({"model": "scripted", "projects": trusted}));
    let _daemon = outside(&agent, "codex app-server daemon start");
    eventually("the daemon listens", || {
        agent.s.home.join(".codex/app-server-control/app-server-control.sock").exists()
    });

    let terminal = open(&agent, "safe-workflow run --allow 'src/**' -- codex");
    at(&terminal, "Ask Codex", &["task", "Enter"]);
    agent.listen();
    agent.shell("echo x > README.md; touch src/made").says("outside allowedPaths");
    agent.shell("touch ~/.codex/queue_1.sqlite ~/.codex/app-server-daemon/x").says("kept from the agent");
    assert_eq!((agent.s.read("README.md").as_str(), agent.s.exists("src/made")), ("readme\n", true));
}

#[test]
fn claude_hands_nothing_to_its_daemon() {
    let mut agent = Agent::new(Kind::Claude, false);
    let trusted = json!({agent.s.ws.to_str().unwrap(): {"hasTrustDialogAccepted": true}});
    agent.s.write(
        agent.s.home.join(".claude.json"),
        json!({"hasCompletedOnboarding": true, "projects": trusted}).to_string(),
    );
    let _daemon = outside(&agent, "claude --bg 'a task from outside'");
    agent.listen().says("a task from outside");

    agent.sh("safe-workflow run -- claude --bg 'a guarded task' </dev/null").fails().says("'--bg' is disabled");
    let script = "unset CLAUDE_CODE_DISABLE_AGENT_VIEW; timeout 10 claude --bg 'a guarded task'; true";
    agent.sh(&format!("safe-workflow run --agent claude -- sh -c \"{script}\" </dev/null")).ok();
    // Whatever that started has ended with the run, so only the daemon outside could take an answer now.
    std::thread::sleep(std::time::Duration::from_secs(2));
    let asked: Vec<_> =
        agent.model.requests.try_iter().filter(|request| request.news().contains("a guarded task")).collect();
    asked.into_iter().for_each(|request| request.call_tool("call", "Bash", &json!({"command": "ls"})));
    while let Ok(request) = agent.model.requests.recv_timeout(std::time::Duration::from_secs(2)) {
        assert!(!request.body.to_string().contains("a guarded task"), "the task has outlived its run");
    }
}
