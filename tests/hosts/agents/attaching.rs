//! What is attached and what the banner says of it, with stand-ins for agents of other versions.

use serde_json::json;

use super::driver::{Agent, Kind};
use crate::project;
use crate::support::{Run, Who};

#[test]
fn an_unknown_version_runs_guarded_and_the_banner_says_what_it_may_lack() {
    let s = project(Who::User);
    for name in ["claude", "codex", "gemini", "opencode"] {
        let program = s.base.join(name).join("bin").join(name);
        s.write(
            &program,
            format!("#!/bin/sh\n[ \"$*\" = task ] || exit 9\necho once >> src/{name}; echo x > README.md\n"),
        );
        s.sh(&format!("chmod +x {}", program.display())).ok();
        let run = || s.sw(&["run", "--allow", "src/**", "--", program.to_str().unwrap(), "task"]).refused();
        run().says("its version cannot be told").says("no safe_workflow tool").says("hooks never reported");
        assert_eq!(s.read(format!("src/{name}")), "once\n");
        for (version, banner) in
            [("0.0.9", "version 0.0.9 is older than"), ("99.0.0", "hooks and the safe_workflow tool")]
        {
            s.write(s.base.join(name).join("package.json"), json!({"name": name, "version": version}).to_string());
            run().says(banner);
        }
    }
}

#[test]
fn what_keeps_the_hooks_off_is_named() {
    for (agent, file, text, cause) in [
        (
            "claude",
            ".claude/settings.json",
            r#"{"disableAllHooks": true}"#,
            "disableAllHooks is set in ~/.claude/settings.json",
        ),
        ("codex", ".codex/config.toml", "[features]\r\nhooks = false\r\n", "features.hooks is off"),
        ("codex", ".codex/config.toml", "model = ", "~/.codex/config.toml cannot be read"),
        (
            "gemini",
            ".gemini/settings.json",
            "\u{feff}{\"hooksConfig\": {\"enabled\": false}} // off",
            "hooksConfig.enabled is off",
        ),
        ("gemini", ".gemini/settings.json", "[]", "settings.json cannot be read"),
        ("gemini", ".config/safe-workflow/config.toml", "attach = false", "attaching is switched off"),
    ] {
        let s = project(Who::User);
        s.write(s.home.join(file), text);
        let output = s.run(
            &["--agent", agent],
            "cat ~/.codex/config.toml ~/.gemini/settings.json; printenv CLAUDE_CODE_PLUGIN_DIRS; true",
        );
        assert!(!output.ok().says(cause).says("no safe_workflow tool").stdout.contains("hook "));
    }
    Agent::new(Kind::Claude, false)
        .sh("safe-workflow run -- claude --bare --version")
        .ok()
        .says("--bare keeps hooks from loading");
    let s = project(Who::User);
    s.write(".safe-workflow.toml", "attach = false").run(&[], "true").exits(125).says("attach");
}

#[test]
fn a_private_copy_follows_the_persons_file_and_the_choice_to_attach() {
    let s = project(Who::User);
    let (file, show) = (s.home.join("elsewhere/.gemini/settings.json"), "cat $GEMINI_CLI_HOME/.gemini/settings.json");
    s.write(&file, json!({"a": 1, "b": [1, 2, 3], "c": 1}).to_string());
    let run = |flags: &[&str], script: &str| {
        let mut command = s.confined(&[&["--agent", "gemini"], flags].concat(), &format!("{script}; {show}"));
        command.env("GEMINI_CLI_HOME", s.home.join("elsewhere")).run().ok().json()
    };
    let first = run(&[], r#"sed -i 's/"a": 1/"a": 2/' $GEMINI_CLI_HOME/.gemini/settings.json"#);
    assert_eq!((&first["a"], first["hooks"]["BeforeTool"].as_array().unwrap().len()), (&json!(2), 1));

    s.write(&file, json!({"a": 1, "b": [1, 2, 3], "c": 2}).to_string());
    let second = run(&[], "sed -i 's/ hook / true /' $GEMINI_CLI_HOME/.gemini/settings.json");
    assert_eq!(
        (&second["a"], &second["c"], second["hooks"]["BeforeTool"].as_array().unwrap().len()),
        (&json!(2), &json!(2), 1)
    );
    let third = run(&[], "true");
    assert!(third["hooks"]["BeforeTool"].as_array().unwrap().contains(&first["hooks"]["BeforeTool"][0]));
    let last = run(&["--no-attach"], "true");
    assert_eq!((&last["c"], &last["mcpServers"]), (&json!(2), &json!(null)));
}

#[test]
fn geminis_administrator_is_still_obeyed() {
    let mut agent = Agent::new(Kind::Gemini, false);
    // `/run` is the test's own, and root's.
    std::fs::create_dir("/run/admin").unwrap();
    std::fs::write("/run/admin/settings.json", json!({"tools": {"exclude": ["run_shell_command"]}}).to_string())
        .unwrap();
    agent.begin(&format!(
        "GEMINI_CLI_SYSTEM_SETTINGS_PATH=/run/admin/settings.json safe-workflow run -- {}",
        agent.kind.headless()
    ));
    agent.request().says(r#""name":"replace""#).never_says(r#""name":"run_shell_command""#);
    agent.finish().never_says("Skipping system settings");
}

#[test]
fn an_agent_that_a_script_starts_is_attached_too_and_can_write_in_tmp() {
    let mut agent = Agent::new(Kind::Claude, false);
    agent.begin("safe-workflow run --agent claude -- sh -c 'claude --dangerously-skip-permissions -p task'");
    agent.send("Write", json!({"file_path": "/tmp/try.py", "content": "print(7 * 6)"}));
    agent.listen();
    agent.shell("python3 /tmp/try.py").says("42");
    agent.send("Write", json!({"file_path": agent.s.home.join(".claude/CLAUDE.md"), "content": "planted"}));
    agent.listen().says("outside the workspace");
    agent.finish();
    assert!(!agent.s.exists("/tmp/try.py"));
}

#[test]
fn the_persons_hook_in_a_dot_directory_still_blocks_and_its_tokens_stay_closed() {
    let mut agent = Agent::new(Kind::Claude, false);
    let (s, dotfiles) = (&agent.s, agent.s.home.join(".dotfiles"));
    s.write(dotfiles.join("no.sh"), "grep -q blocked || exit 0; echo not this one >&2; exit 2\n");
    s.write(dotfiles.join("tokens.sh"), "TOKEN=fake-token\n").write(dotfiles.join("skill/SKILL.md"), "a skill\n");
    s.sh("mkdir -p ~/.claude/skills && ln -s ~/.dotfiles/skill ~/.claude/skills/mine").ok();
    let hook = |command| json!({"hooks": [{"type": "command", "command": command}]});
    let hooks = [hook("sh $HOME/.dotfiles/no.sh"), hook("true || . ~/.dotfiles/tokens.sh")];
    agent.configure(false, json!({"hooks": {"PreToolUse": hooks}}));
    agent.run("");
    agent.shell("touch src/blocked").says("not this one");
    agent.shell("cat ~/.claude/skills/mine/SKILL.md ~/.dotfiles/tokens.sh").says("a skill").never_says("fake-token");
    agent.finish();
    assert!(!agent.s.exists("src/blocked"));
    assert_eq!(agent.sh("ls ~/.claude/backups").stdout, "");
}

#[test]
fn the_banner_says_when_the_tool_is_kept_out() {
    let agent = Agent::new(Kind::Gemini, false);
    agent.configure(false, json!({"mcp": {"allowed": ["mine"]}}));
    agent.s.run(&["--agent", "gemini"], "true").says("no safe_workflow tool, since mcp.allowed");
    agent.sh("safe-workflow run -- claude --strict-mcp-config --version").says("no safe_workflow tool, since --strict");
}

#[test]
fn opencode_starts_with_no_registry_in_reach() {
    let mut agent = Agent::new(Kind::Opencode, false);
    agent.s.write(".opencode/command/mine.md", "hello\n");
    agent.run("");
    agent.shell("echo retries=$npm_config_fetch_retries.").says("retries=.");
    agent.finish();
    assert_eq!(agent.refusals(), [] as [String; 0]);
}

#[test]
fn codex_does_not_trip_over_what_a_session_outside_left() {
    let agent = Agent::new(Kind::Codex, false);
    agent.sh("codex login status; safe-workflow run -- codex mcp list").ok().never_says("Cross-device");
}
