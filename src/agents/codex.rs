//! What is known about Codex.

use super::agent::AgentFacts;
use super::state::Closed::{Directory, File, IfPresent};
use super::state::{StateDir, StateLocation};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["codex"],
    state: &[StateDir {
        location: StateLocation::Variable("CODEX_HOME", ".codex"),
        closed: &[
            File("config.toml", ""),
            File("hooks.json", "{}\n"),
            File(".env", ""),
            Directory("rules"),
            Directory("skills"),
            Directory("plugins"),
            IfPresent("AGENTS.md"),
        ],
    }],
    settings: &[],
    keys: &["OPENAI_*", "AZURE_OPENAI_*", "CODEX_*"],
    prepare: None,
};
