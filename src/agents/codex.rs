//! What is known about Codex.

use super::agent::AgentFacts;
use super::state::{StateDir, StateLocation};
use crate::sandbox::Care::{Closed, Copied, Free, Private, Records};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["codex"],
    state: &[StateDir {
        location: StateLocation::Variable("CODEX_HOME", ".codex"),
        entries: &[
            (Private, &["*config.toml", "hooks.json"]),
            (Closed, &[".env", "rules", "skills", "plugins", "AGENTS.md"]),
            (Records, &["sessions", "archived_sessions", "history.jsonl", "shell_snapshots"]),
            (Copied, &["*.sqlite", "memories"]),
        ],
        rest: Some(Free),
    }],
    keys: &["OPENAI_*", "AZURE_OPENAI_*", "CODEX_*"],
    prepare: None,
};
