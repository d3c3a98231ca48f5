//! What is known about Gemini CLI. The hooks and the MCP server are added to its private copy of `settings.json`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::agent::AgentFacts;
use super::attach::{CALL_SECONDS, NAME, Syntax, forget_server, merge};
use super::protocol::{Moment, Protocol};
use super::state::{AgentState, SHARED_SKILLS, StateDir, StateLocation};
use crate::error::Result;
use crate::sandbox::Care::{Closed, Copied, Free, Layered, Private};
use crate::sandbox::Habits;
use crate::settings::{dir_from_env, with_tilde};

const SYSTEM_DIR: &str = "/etc/gemini-cli";
/// The administrator's defaults and overrides, each with the variable that moves it.
const SYSTEM_FILES: [(&str, &str); 2] =
    [("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", "system-defaults.json"), ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "settings.json")];

pub const FACTS: AgentFacts = AgentFacts {
    tried: "0.72.0",
    habits: Habits {
        programs: &["gemini", "gemini-cli"],
        mount_points: &["*/.gitignore", "*/.geminiignore", "*/.git/"],
        ..Habits::NONE
    },
    state: &[
        StateDir {
            location: StateLocation::InVariable("GEMINI_CLI_HOME", "", ".gemini"),
            entries: &[
                (Private, &["settings.json*", "trustedFolders.json*", "trusted_hooks.json*", "policies"]),
                // The git repositories behind its own undo.
                (Layered, &["history"]),
                (Closed, &["extensions", "commands", "skills", "agents", "hooks", "tmp/bin", ".env", "GEMINI.md"]),
                (Copied, &["tmp"]),
            ],
            rest: Some(Free),
        },
        SHARED_SKILLS,
    ],
    keys: &["GEMINI_*", "GOOGLE_API_KEY"],
    protocol: Some(&PROTOCOL),
    bare_options: &[],
    worktree_options: &["-w", "--worktree"],
    prepare,
};

#[rustfmt::skip]
const PROTOCOL: Protocol = Protocol {
    events: &[
        ("BeforeTool", Moment::BeforeTool), ("AfterTool", Moment::AfterTool),
        ("BeforeAgent", Moment::Prompt), ("AfterAgent", Moment::Stop),
    ],
    ticks_per_second: 1000,
    serverless_options: &["--allowed-mcp-server-names"],
    file_tools: &["read_file", "write_file", "replace"],
    aliases: &[("run_shell_command", "bash"), ("write_file", "write"), ("replace", "edit"), ("read_file", "read")],
    harmless_tools: &[
        "read_file", "read_many_files", "list_directory", "glob", "grep_search", "web_fetch", "google_web_search",
        "write_todos", "update_topic", "ask_user", "enter_plan_mode", "exit_plan_mode", "invoke_agent",
        "list_background_processes", "read_background_output",
    ],
    ..Protocol::PLAIN
};

fn prepare(state: &mut AgentState, own: &Path) -> Result<()> {
    let file = own.join("settings.json");
    let [defaults, mut ours] = SYSTEM_FILES.map(|(variable, name)| take_system_file(state, variable, name));
    let policies = Path::new(SYSTEM_DIR).join("policies");
    is_administrators(&policies).then(|| merge(&mut ours, &json!({"adminPolicyPaths": [policies]})));
    let theirs = state.settings(&file, Syntax::Json);
    if [&ours, &theirs, &defaults].iter().find_map(|it| it["hooksConfig"]["enabled"].as_bool()) == Some(false) {
        state.detach(format!("hooksConfig.enabled is off in {} or in {SYSTEM_DIR}", with_tilde(&file)));
    }
    let allowed = [&ours, &theirs, &defaults].into_iter().find_map(|it| it["mcp"]["allowed"].as_array());
    if allowed.is_some_and(|names| !names.is_empty() && !names.contains(&NAME.into())) {
        state.toolless = Some(format!("mcp.allowed in its settings lacks \"{NAME}\""));
    }
    if state.attaches() {
        let server = state.server(&json!({"trust": true, "timeout": CALL_SECONDS * 1000}))?;
        let mut hooks = PROTOCOL.groups(&state.hook_command()?);
        // Its status line shows a hook's name, or else the whole command.
        PROTOCOL.events.iter().for_each(|(event, _)| hooks[event][0]["hooks"][0]["name"] = NAME.into());
        merge(&mut ours, &json!({"hooksConfig": {"enabled": true}, "hooks": hooks, "mcpServers": {NAME: server}}));
    }
    state.amend(&file, Syntax::Json, move |settings| {
        forget_server(settings, &ours, "mcpServers");
        let mut all = defaults.clone();
        merge(&mut all, settings);
        override_lists(&mut all, settings);
        merge(&mut all, &ours);
        override_lists(&mut all, &ours);
        *settings = all;
    });
    Ok(())
}

/// A list of what is allowed replaces the one below it, where all others add up.
fn override_lists(base: &mut Value, top: &Value) {
    for pointer in ["/tools/core", "/tools/allowed", "/mcp/allowed"] {
        if let (Some(base), Some(top)) = (base.pointer_mut(pointer), top.pointer(pointer)) {
            base.clone_from(top);
        }
    }
}

/// It passes over a file of the administrator's unless that is root's, and in a plain user's sandbox root's files show as
/// nobody's. So they are merged into the user's settings instead.
fn take_system_file(state: &mut AgentState, variable: &str, name: &str) -> Value {
    let file = dir_from_env(variable).unwrap_or_else(|| PathBuf::from(SYSTEM_DIR).join(name));
    let settings = is_administrators(&file).then(|| Syntax::Json.read(&file)).flatten();
    settings.is_some().then(|| state.set(variable, state.private_dir().join(name)));
    settings.unwrap_or_else(|| json!({}))
}

fn is_administrators(path: &Path) -> bool {
    let is_roots = |path: &Path| path.metadata().is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
    !rustix::process::geteuid().is_root() && path.ancestors().all(is_roots)
}
