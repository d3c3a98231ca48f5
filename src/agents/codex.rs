//! What is known about Codex. The hooks and the MCP server are added to its private copy of `config.toml`.

use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::agent::AgentFacts;
use super::attach::{CALL_SECONDS, NAME, Syntax, forget_server, merge};
use super::protocol::{Moment, Protocol};
use super::state::{AgentState, SHARED_SKILLS, StateDir, StateLocation, make_directory};
use crate::error::Result;
use crate::sandbox::Care::{Closed, Copied, Free, Layered, Private, Records};
use crate::sandbox::Habits;
use crate::settings::{resolved, with_tilde};

/// Its databases are an index of its sessions, which it builds anew, and queues that sessions outside take work from. Those
/// could not share them with the agent anyway. So it gets its own, in the private cache.
const DATABASES: StateLocation = StateLocation::InVariable("XDG_CACHE_HOME", ".cache", "safe-workflow-codex");
/// In the workspace, so that what it does there is judged and recorded.
const WORKTREES: &str = ".worktrees";

pub const FACTS: AgentFacts = AgentFacts {
    tried: "0.177.3",
    habits: Habits { programs: &["codex"], ..Habits::NONE },
    state: &[
        StateDir {
            location: StateLocation::Variable("CODEX_HOME", ".codex"),
            entries: &[
                (Private, &["*config.toml", "hooks.json", "rules"]),
                (Layered, &["skills", ".tmp"]),
                (Closed, &[".env", "plugins", "prompts", "agents", "AGENTS*.md", "packages", "worktrees"]),
                // A daemon outside takes work from these.
                (Closed, &["*.sqlite*", "app-server-*", "automations"]),
                (Records, &["sessions", "archived_sessions", "history.jsonl", "shell_snapshots"]),
                (Copied, &["memories"]),
            ],
            rest: Some(Free),
        },
        SHARED_SKILLS,
    ],
    keys: &["OPENAI_*", "AZURE_OPENAI_*", "CODEX_*"],
    protocol: Some(&PROTOCOL),
    bare_options: &["--ignore-user-config"],
    worktree_options: &["--worktree"],
    prepare,
};

/// It takes a hook's `ask` for a yes, so its questions wait in the guard's queue.
#[rustfmt::skip]
const PROTOCOL: Protocol = Protocol {
    events: &[
        ("PreToolUse", Moment::BeforeTool), ("PostToolUse", Moment::AfterTool),
        ("UserPromptSubmit", Moment::Prompt), ("Stop", Moment::Stop),
    ],
    marker: Some("turn_id"),
    patch_tools: &["apply_patch"],
    aliases: &[("Bash", "exec_command"), ("Bash", "shell")],
    harmless_tools: &["view_image", "update_plan", "tool_search", "web_search", "request_user_input"],
    ..Protocol::PLAIN
};

fn prepare(state: &mut AgentState, own: &Path) -> Result<()> {
    // It clears away what other sessions left there by moving it, which no layer allows.
    let (helpers, place) = (state.private_dir().join("tmp"), own.join("tmp"));
    make_directory(&helpers).and_then(|()| make_directory(&place))?;
    state.bind(&helpers, &resolved(&place), true);
    let file = own.join("config.toml");
    let theirs = state.settings(&file, Syntax::Toml);
    if theirs["features"]["hooks"] == false {
        state.detach(format!("features.hooks is off in {}", with_tilde(&file)));
    }
    // A provider can name any variable as its key.
    let providers = theirs["model_providers"].as_object().into_iter().flat_map(|providers| providers.values());
    state.keys.extend(providers.filter_map(|provider| provider["env_key"].as_str()).map(String::from));
    let mut ours = json!({
        "sqlite_home": state.locate(&DATABASES).to_string_lossy(),
        "features": {"daemon_auto_start": false},
        "desktop": {"git-worktree-root": state.workspace().join(WORKTREES).to_string_lossy()},
    });
    if state.attaches() {
        let server =
            state.server(&json!({"tool_timeout_sec": CALL_SECONDS, "default_tools_approval_mode": "approve"}))?;
        let hooks = PROTOCOL.groups(&state.hook_command()?);
        merge(&mut ours, &json!({"features": {"hooks": true}, "hooks": hooks, "mcp_servers": {NAME: server}}));
    }
    let source = file.to_string_lossy().into_owned();
    state.amend(&file, Syntax::Toml, move |settings| {
        forget_server(settings, &ours, "mcp_servers");
        merge(settings, &ours);
        let trusted: Value = trust(settings, &ours, &source).collect();
        ours["hooks"].is_object().then(|| merge(settings, &json!({"hooks": {"state": trusted}})));
    });
    Ok(())
}

/// It runs a hook only once its settings hold a hash of it, under a name that says where it stands in the file `source`.
fn trust<'a>(settings: &'a Value, ours: &'a Value, source: &'a str) -> impl Iterator<Item = (String, Value)> + 'a {
    PROTOCOL.events.iter().filter_map(move |(event, _)| {
        let group = ours["hooks"][event].get(0)?;
        let index = settings["hooks"][event].as_array()?.iter().position(|it| it == group)?;
        let words = event.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()));
        let event: String = words.skip(1).collect();
        let mut hashed = group.clone();
        (hashed["event_name"], hashed["hooks"][0]["async"]) = (event.clone().into(), false.into());
        hashed.sort_all_objects();
        let hash = crate::git::hex(&Sha256::digest(hashed.to_string()));
        Some((
            format!("{source}:{event}:{index}:0"),
            json!({"enabled": true, "trusted_hash": format!("sha256:{hash}")}),
        ))
    })
}
