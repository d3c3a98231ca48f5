//! Each agent in a real terminal, on a home directory that it has never used: its first screens, a key, a task, and its own undo.

use std::time::Duration;

use serde_json::json;

use super::driver::{Agent, Kind};
use crate::dsh::start;
use crate::support::{Terminal, eventually};

pub fn open(agent: &Agent, command: &str) -> Terminal {
    let terminal = Terminal::new(&agent.s, 130, 50);
    terminal.enter(&agent.line(command));
    terminal
}

/// Once `text` shows, presses each key. An agent takes keys that come too fast for a paste, or ignores them.
#[track_caller]
pub fn at(terminal: &Terminal, text: &str, keys: &[&str]) {
    terminal.wait_for(text);
    for key in keys {
        std::thread::sleep(Duration::from_millis(700));
        terminal.press(key);
    }
}

#[track_caller]
fn mend(agent: &mut Agent, terminal: &Terminal) {
    agent.edit("src/a.txt", "old", "new");
    agent.say("mended");
    terminal.wait_for("mended");
    assert_eq!(agent.s.read("src/a.txt"), "new\n");
}

#[track_caller]
fn assert_undone(agent: &Agent) {
    eventually("the agent has undone its edit", || agent.s.outside("cat src/a.txt").stdout == "old\n");
    assert_eq!(agent.s.outside("git status --short").ok().stdout, "?? .env\n");
    agent.s.sw(&["log"]).ok();
    assert_eq!(agent.refusals(), [""; 0]);
}

#[test]
fn claude() {
    let mut agent = Agent::fresh(Kind::Claude);
    let terminal = open(&agent, "safe-workflow run -- claude --permission-mode acceptEdits");
    at(&terminal, "text style", &["Enter"]);
    at(&terminal, "Security notes", &["Enter"]);
    at(&terminal, "Trust this folder", &["Down", "Enter"]);
    at(&terminal, "accept edits on", &["task", "Enter"]);
    agent.listen();
    mend(&mut agent, &terminal);
    at(&terminal, "mended", &["/rewind", "Enter"]);
    at(&terminal, "Restore the code", &["Up", "Enter"]);
    at(&terminal, "Restore code and conversation", &["Enter"]);
    assert_undone(&agent);

    // Its own dialog puts the guard's question.
    at(&terminal, "task", &["Enter"]);
    agent.listen();
    agent.workflow(start(json!({})));
    agent.send_shell("touch src/gated");
    at(&terminal, "safe-workflow asks", &["Enter"]);
    agent.listen();
    assert!(agent.s.exists("src/gated") && !agent.s.exists(agent.s.home.join(".claude.json")));
}

#[test]
fn codex() {
    let mut agent = Agent::fresh(Kind::Codex);
    let provider =
        json!({"name": "scripted", "base_url": format!("{}/v1", agent.model.url), "requires_openai_auth": true});
    agent.configure(true, json!({"model": "scripted", "model_providers": {"scripted": provider}}));
    let settings = agent.s.read(agent.settings_file());
    let terminal =
        open(&agent, "unset OPENAI_API_KEY; safe-workflow run -- codex; safe-workflow run -- codex resume --last");
    at(&terminal, "Sign in another way", &["3", "1"]);
    at(&terminal, "Paste or type", &["sk-scripted", "Enter"]);
    at(&terminal, "Trust this folder", &["Enter"]);
    at(&terminal, "Ask Codex", &["task", "Enter"]);
    agent.listen();
    agent.shell("echo new > src/a.txt");
    agent.say("mended");
    at(&terminal, "mended", &["/quit", "Enter"]);
    // It asks neither again.
    terminal.wait_until("the second run", |screen| {
        screen.contains("mended") && !screen.contains("/quit") && agent.s.audit_of("guard/start").len() == 2
    });
    terminal.wait_for("Ask Codex");
    assert!(agent.s.read(agent.s.home.join(".codex/auth.json")).contains("sk-scripted"));
    assert_eq!((agent.s.read(agent.settings_file()), agent.refusals()), (settings, Vec::new()));
    assert_eq!(agent.s.read("src/a.txt"), "new\n");
}

#[test]
fn gemini() {
    let mut agent = Agent::fresh(Kind::Gemini);
    let settings = r#"{"general": {"checkpointing": {"enabled": true}}} // for /restore"#;
    agent.s.write(agent.settings_file(), settings);
    let terminal = open(&agent, "unset GEMINI_API_KEY; safe-workflow run -- gemini -m gemini-2.5-pro");
    at(&terminal, "Do you trust", &["Enter"]);
    at(&terminal, "Use Gemini API Key", &["2"]);
    at(&terminal, "Paste your API key", &["scripted", "Enter"]);
    at(&terminal, "Type your message", &["task", "Enter"]);
    agent.listen();
    agent.send_edit("src/a.txt", "old", "new");
    at(&terminal, "Allow once", &["Enter"]);
    agent.listen();
    agent.say("mended");
    terminal.wait_for("mended");
    assert_eq!(agent.s.read("src/a.txt"), "new\n");
    let checkpoint = agent.s.sh("ls ~/.gemini/tmp/ws/checkpoints").ok().stdout;
    at(&terminal, "Type your message", &[&format!("/restore {}", checkpoint.trim()), "Enter"]);
    terminal.wait_for("Restored project");
    assert_undone(&agent);
    assert_eq!(agent.s.read(agent.settings_file()), settings);
}

#[test]
fn opencode() {
    let mut agent = Agent::fresh(Kind::Opencode);
    agent.s.write("notes.txt", "forbidden, and not ignored by git");
    let terminal = open(
        &agent,
        "unset ANTHROPIC_AUTH_TOKEN; ANTHROPIC_BASE_URL=$ANTHROPIC_BASE_URL/v1 safe-workflow run --forbid notes.txt -- opencode",
    );
    at(&terminal, "Ask anything", &["/connect", "Enter"]);
    at(&terminal, "Connect a provider", &["anthropic", "Enter"]);
    at(&terminal, "submit", &["sk-scripted", "Enter"]);
    at(&terminal, "Claude Haiku", &["Enter"]);
    at(&terminal, "Select variant", &["Enter"]);
    at(&terminal, "Ask anything", &["task", "Enter"]);
    agent.listen();
    mend(&mut agent, &terminal);
    terminal.wait_until("the turn's end", |screen| !screen.contains("interrupt"));
    at(&terminal, "mended", &["/undo", "Enter"]);
    eventually("it has undone its edit", || agent.s.outside("cat src/a.txt").stdout == "old\n");
    assert!(agent.s.read(agent.s.home.join(".local/share/opencode/auth.json")).contains("sk-scripted"));
    assert_eq!(agent.s.sh("ls -A ~/.config/opencode; ls .git/opencode").stdout, "");
}

#[test]
fn aider() {
    let mut agent = Agent::fresh(Kind::Aider);
    let terminal = open(&agent, "safe-workflow run --git commit -- aider --model openai/gpt-4o src/a.txt");
    at(&terminal, "Added src/a.txt", &["task", "Enter"]);
    agent.listen();
    agent.send_edit("src/a.txt", "old", "new");
    terminal.wait_until("its commit", |screen| (agent.answer_asides(), screen.contains("You can use /undo")).1);
    assert_eq!(agent.s.outside("git show HEAD:src/a.txt").ok().stdout, "new\n");
    at(&terminal, "You can use /undo", &["/undo", "Enter"]);
    terminal.wait_for("Now at:");
    assert_undone(&agent);
}
