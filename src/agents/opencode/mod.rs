//! What is known about opencode. A variable names the MCP server, and `plugin.mjs`, which passes its events to the hook.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::agent::{AgentFacts, PROVIDER_KEYS};
use super::attach::{CALL_SECONDS, NAME, Syntax, forget_server, merge};
use super::protocol::{Moment, Protocol};
use super::state::{AgentState, SHARED_SKILLS, StateDir, StateLocation, make_directory};
use crate::error::Result;
use crate::sandbox::Care::{Closed, Copied, Free, Layered, Shared};
use crate::sandbox::Habits;
use crate::settings::dir_from_env;

const SETTINGS_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const RETRIES_VARIABLE: &str = "npm_config_fetch_retries";
/// Where it finds settings and plugins. They are mounted read-only, on which it installs no packages there.
const CONFIG_DIRS: [StateLocation; 3] = [
    StateLocation::InVariable("XDG_CONFIG_HOME", ".config", "opencode"),
    StateLocation::InHome(".opencode"),
    StateLocation::Variable("OPENCODE_CONFIG_DIR", ".opencode"),
];

pub const FACTS: AgentFacts = AgentFacts {
    tried: "1.19.5",
    habits: Habits {
        programs: &["opencode", "opencode-ai"],
        logs: &[".git/opencode"],
        by_products: &[
            ".opencode/.gitignore",
            ".opencode/node_modules",
            ".opencode/package*.json",
            ".opencode/bun.lock",
        ],
        dispensable: &["*/opentui", "*/.bun"],
        ..Habits::NONE
    },
    state: &[
        StateDir { location: CONFIG_DIRS[0], entries: &[], rest: Some(Closed) },
        StateDir { location: CONFIG_DIRS[1], entries: &[], rest: Some(Closed) },
        StateDir { location: CONFIG_DIRS[2], entries: &[], rest: Some(Closed) },
        StateDir {
            location: StateLocation::InVariable("XDG_STATE_HOME", ".local/state", "opencode"),
            entries: &[],
            rest: Some(Free),
        },
        StateDir {
            location: StateLocation::InVariable("XDG_DATA_HOME", ".local/share", "opencode"),
            // The first two hold git repositories.
            entries: &[
                (Layered, &["snapshot", "repos"]),
                (Closed, &["bin", "worktree"]),
                (Copied, &["storage"]),
                (Shared, &["*.db", "*.db-wal"]),
            ],
            rest: Some(Free),
        },
        StateDir {
            location: StateLocation::InHome(".claude"),
            entries: &[(Closed, &["CLAUDE.md", "skills"])],
            rest: None,
        },
        SHARED_SKILLS,
    ],
    keys: PROVIDER_KEYS,
    protocol: Some(&PROTOCOL),
    bare_options: &["--pure"],
    worktree_options: &[],
    prepare,
};

#[rustfmt::skip]
const PROTOCOL: Protocol = Protocol {
    events: &[
        ("tool.execute.before", Moment::BeforeTool), ("tool.execute.after", Moment::AfterTool),
        ("chat.message", Moment::Prompt), ("step-finish", Moment::Stop),
    ],
    file_tools: &["read", "write", "edit", "multiedit"],
    patch_tools: &["apply_patch", "patch"],
    aliases: &[("patch", "apply_patch")],
    harmless_tools: &["read", "glob", "grep", "list", "webfetch", "websearch", "todowrite", "question", "skill", "task"],
    ..Protocol::PLAIN
};

fn prepare(state: &mut AgentState, config: &Path) -> Result<()> {
    make_directory(config)?;
    // It stops if one of them has no `.gitignore`, and it cannot make one.
    for dir in CONFIG_DIRS.map(|dir| state.locate(&dir)).into_iter().filter(|dir| dir.is_dir()) {
        state.amend_text(&dir.join(".gitignore"), |text| Some(if text.is_empty() { "\n" } else { text }.into()));
    }
    let files = ["config.json", "opencode.json", "opencode.jsonc"].map(|name| config.join(name));
    state.keys.extend(files.into_iter().chain(dir_from_env("OPENCODE_CONFIG")).flat_map(provider_keys));

    let theirs = Syntax::Json.parse(&std::env::var(SETTINGS_VARIABLE).unwrap_or_default());
    theirs.is_none().then(|| state.detach(format!("{SETTINGS_VARIABLE} cannot be read as settings")));
    let Some(mut settings) = theirs.filter(|_| state.attaches()) else { return Ok(()) };
    let plugin = state.provide("plugin.mjs", include_str!("plugin.mjs"))?;
    state.provide("hook.json", &json!(state.own_command("hook")?).to_string())?;
    let server = json!({"type": "local", "command": state.own_command("mcp")?, "timeout": CALL_SECONDS * 1000});
    let ours = json!({"plugin": [plugin], "mcp": {NAME: server}});
    forget_server(&mut settings, &ours, "mcp");
    merge(&mut settings, &ours);
    state.set(SETTINGS_VARIABLE, settings.to_string());
    // Before it loads any plugin it installs packages in the project's `.opencode/`, and with no registry in reach npm
    // would try for over a minute. The plugin takes this away again.
    std::env::var_os(RETRIES_VARIABLE).is_none().then(|| state.set(RETRIES_VARIABLE, "00"));
    Ok(())
}

/// The variables that the providers in the person's own settings name, as `{env:NAME}`.
fn provider_keys(file: PathBuf) -> Vec<String> {
    let providers = Syntax::Json.read(&file).map(|settings| settings["provider"].to_string()).unwrap_or_default();
    providers.split("{env:").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned())).collect()
}
