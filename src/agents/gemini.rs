//! What is known about Gemini CLI.

use super::agent::AgentFacts;
use super::state::{StateDir, StateLocation};
use crate::sandbox::Care::{Closed, Copied, Free, Private};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["gemini", "gemini-cli"],
    state: &[StateDir {
        location: StateLocation::InHome(".gemini"),
        entries: &[
            (Private, &["settings.json", "trustedFolders.json"]),
            (Closed, &["extensions", "commands", "skills", "policies", "hooks", ".env", "GEMINI.md"]),
            (Copied, &["tmp", "history"]),
        ],
        rest: Some(Free),
    }],
    keys: &["GEMINI_*", "GOOGLE_API_KEY"],
    prepare: None,
};
