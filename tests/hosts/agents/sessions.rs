//! Resuming, and each agent's option for a git worktree.

use serde_json::json;

use super::driver::{Agent, Kind};
use crate::dsh::start;
use crate::support::{Run, Tree};

for_agents!(
    a_session_is_resumed_on_either_side_of_the_guard: [claude, codex, gemini, opencode],
    its_worktree_is_guarded_and_can_be_undone: [claude, codex, gemini],
);

fn a_session_is_resumed_on_either_side_of_the_guard(kind: Kind) {
    let mut agent = Agent::new(kind, false);
    let resume = match kind {
        Kind::Claude => "claude --continue -p again",
        Kind::Codex => "codex exec resume --last again",
        Kind::Gemini => "gemini --skip-trust -m gemini-2.5-pro --resume latest -p again",
        _ => "opencode run --continue again",
    };
    agent.begin(kind.headless());
    agent.say("first answer");
    agent.wait();
    agent.begin(&format!("safe-workflow run -- {resume}"));
    agent.request().says("first answer");
    agent.say("second answer");
    agent.wait();
    agent.begin(resume);
    agent.request().says("second answer");
    agent.finish();
    assert_eq!(agent.refusals(), [""; 0]);
}

fn its_worktree_is_guarded_and_can_be_undone(kind: Kind) {
    let mut agent = Agent::new(kind, true);
    let before = agent.s.tree();
    agent.begin(&format!("safe-workflow run --approval-mode allow -- {} --worktree", kind.headless()));
    agent.workflow(start(json!({"checks": ["test -e src/where"]})));
    agent.shell("pwd > src/where; (echo x > .env.local) 2>/dev/null; true").says("forbiddenPaths");
    agent.workflow(json!({"action": "verify"})).says(r#""passed":true"#);
    agent.finish().says("implies --git commit");
    let trees = agent.s.sh("git worktree list --porcelain | sed -n 's/^worktree //p'").ok().stdout;
    let tree = trees.lines().nth(1).unwrap();
    assert!(tree.starts_with(agent.s.ws.to_str().unwrap()), "{trees}");
    assert_eq!(agent.s.read(format!("{tree}/src/where")).trim(), tree);
    agent.s.sw(&["restore", "cp-1"]).ok();
    agent.s.tree().without(".git").assert_same(&before.without(".git"));
    assert_eq!(agent.s.sh("git fsck && git worktree list").ok().stdout.lines().count(), 1);

    agent
        .sh(&format!("safe-workflow run --git read-only -- {} --worktree </dev/null", kind.headless()))
        .never_says("implies");
    assert_eq!(agent.s.sh("git worktree list").ok().stdout.lines().count(), 1);
}

#[test]
fn claudes_sandbox_starts_in_a_linked_worktree() {
    let mut agent = Agent::new(Kind::Claude, true);
    agent.s.sh("git clone -q . ../main && git -C ../main worktree add -q ../linked").ok();
    let before = Tree::of(&agent.s.base.join("main"));
    agent.begin(&format!("cd ../linked; safe-workflow run -- {}", agent.kind.headless()));
    agent.shell("touch src/new && git status --short").says("?? src/new").never_says("refused");
    agent.finish().never_says("Refused");
    Tree::of(&agent.s.base.join("main")).assert_same(&before);
}

#[test]
fn opencode_shares_its_database_with_a_session_outside() {
    let mut agent = Agent::new(Kind::Opencode, false);
    let mut outside =
        agent.s.command("bash").args(["-c", &agent.line("cd; exec opencode run other </dev/null")]).start();
    let waiting = agent.model.requests.iter().find(|request| request.body["tools"].is_array()).unwrap();
    agent.run("");
    agent.workflow(json!({"action": "status"})).never_says("error");
    agent.finish();
    waiting.say("all done");
    outside.wait().ok();
    assert_eq!(agent.sh("opencode db 'select count(*) as n from session' --format json").ok().json()[0]["n"], 2);
}
