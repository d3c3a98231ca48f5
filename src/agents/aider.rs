//! What is known about Aider. It has neither hooks nor tools, and takes each of its options from a variable too.

use std::path::Path;

use super::agent::{AgentFacts, PROVIDER_KEYS};
use super::state::{AgentState, StateDir, StateLocation};
use crate::error::Result;
use crate::sandbox::Care::{Closed, Free, Private};
use crate::sandbox::Habits;
use crate::settings::dir_from_env;
use crate::text::json;

const SYSTEM_SETTINGS: &str = "GIT_CONFIG_SYSTEM";

pub const FACTS: AgentFacts = AgentFacts {
    tried: "0.86.2",
    habits: Habits {
        programs: &["aider", "aider-chat"],
        logs: &[".aider.chat.history.md", ".aider.input.history", ".aider.llm.history", ".aider.tags.cache.v*"],
        ..Habits::NONE
    },
    state: &[
        // Each start loads the variables in that file.
        StateDir {
            location: StateLocation::InHome(".aider"),
            entries: &[(Private, &["oauth-keys.env"])],
            rest: Some(Free),
        },
        StateDir {
            location: StateLocation::InHome(""),
            entries: &[(Closed, &[".aider.*.yml", ".aider.*.json"])],
            rest: None,
        },
    ],
    keys: PROVIDER_KEYS,
    protocol: None,
    bare_options: &[],
    worktree_options: &[],
    prepare,
};

fn prepare(state: &mut AgentState, _: &Path) -> Result<()> {
    state.detach("Aider takes none");
    // It would offer to add its logs to `.gitignore`, though git cannot see them.
    state.set("AIDER_GITIGNORE", "false");
    // It stops if git knows no name and it cannot write its own made-up one. All of the person's settings override these.
    let system = dir_from_env(SYSTEM_SETTINGS).unwrap_or_else(|| "/etc/gitconfig".into());
    let settings = format!("[user]\nname = Your Name\nemail = you@example.com\n[include]\npath = {}\n", json(&system));
    let settings = state.provide("gitconfig", &settings)?;
    state.set(SYSTEM_SETTINGS, settings);
    if !state.may_commit() {
        ["AIDER_AUTO_COMMITS", "AIDER_DIRTY_COMMITS"].into_iter().for_each(|name| state.set(name, "false"));
        state.notes.push("Aider makes no commits, and so has no /undo (to let it: --git commit)".into());
    }
    Ok(())
}
