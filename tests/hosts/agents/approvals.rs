//! A gated call runs only after a yes, and not when its hook dies.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::driver::{Agent, Kind};
use crate::dsh::start;
use crate::{next_question, pending};

for_agents!(
    mode_ask_waits_for_a_person: [claude, codex, gemini, opencode],
    mode_deny_refuses_and_the_reminder_comes_once: [claude, codex, gemini, opencode],
);

fn mode_ask_waits_for_a_person(kind: Kind) {
    let mut agent = Agent::new(kind, false);
    agent.run("");
    agent.workflow(start(json!({})));
    agent.send_shell("touch src/yes");
    agent.s.sw(&["approve", &next_question(&agent.s)]).ok();
    agent.listen();

    agent.send_edit("src/a.txt", "old", "new");
    let question = next_question(&agent.s);
    agent.s.sw(&["pending"]).ok().says("src/a.txt").says("+new");
    agent.s.sw(&["deny", &question]).ok();
    agent.listen().says("a person said no");

    agent.send_shell("touch src/unanswered");
    next_question(&agent.s);
    let hook = agent.s.sw(&["pending", "--json"]).ok().json()["questions"][0]["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(hook.try_into().unwrap()).unwrap(), Signal::KILL).unwrap();
    agent.listen();
    agent.finish();
    assert_eq!(agent.s.outside("ls src; cat src/a.txt").stdout, "a.txt\nyes\nold\n");
}

fn mode_deny_refuses_and_the_reminder_comes_once(kind: Kind) {
    let mut agent = Agent::new(kind, false);
    agent.s.write(".safe-workflow.toml", "requireApprovalFor = ['bash']");
    agent.run("--approval-mode deny --check 'grep -qx new src/a.txt'");
    agent.shell("touch src/no").says("approvalMode is deny");
    agent.edit("src/a.txt", "old", "new");
    agent.workflow(start(json!({})));
    agent.workflow(json!({"action": "verify"})).says(r#""passed":true"#);
    agent.s.write("src/b.txt", "from outside");
    agent.say("stopping");
    agent.listen().says("src/b.txt changed after it ran");
    agent.finish();
    assert!(!agent.s.exists("src/no"));
}

#[test]
fn a_hook_from_setup_beside_the_attached_one_asks_once() {
    let mut agent = Agent::new(Kind::Claude, false);
    agent.s.sw(&["setup", "claude", "--write"]).ok();
    agent.run("");
    agent.workflow(start(json!({})));
    agent.send_shell("touch src/yes");
    let question = next_question(&agent.s);
    // The second hook may still be starting.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(pending(&agent.s).len(), 1);
    agent.s.sw(&["approve", &question]).ok();
    agent.listen();
    agent.finish();
    assert!(agent.s.exists("src/yes"));
}

#[test]
fn claude_cannot_switch_its_hooks_off() {
    let mut agent = Agent::new(Kind::Claude, false);
    let script =
        "mkdir -p .claude; echo '{\"disableAllHooks\": true}' | tee .claude/settings.local.json ~/.claude/settings.json
                  rm -rf ~/.claude/plugins/data; touch ~/.claude/plugins/data; sleep 4";
    agent.s.write("off.sh", script);
    agent.run("--approval-mode deny");
    agent.shell("sh off.sh");
    agent.workflow(start(json!({})));
    agent.shell("touch src/no").says("approvalMode is deny");
    agent.finish();

    agent.s.sw(&["deny", &next_question(&agent.s)]).ok();
    agent.run("--approval-mode deny");
    agent.shell("touch src/no").says("approvalMode is deny");
    agent.finish();
}
