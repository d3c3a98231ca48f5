//! What is known about Gemini CLI.

use super::agent::AgentFacts;
use super::state::Closed::{Directory, File, IfPresent};
use super::state::{StateDir, StateLocation};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["gemini", "gemini-cli"],
    state: &[StateDir {
        location: StateLocation::InHome(".gemini"),
        closed: &[
            File("settings.json", "{}\n"),
            Directory("extensions"),
            Directory("commands"),
            Directory("skills"),
            Directory("policies"),
            IfPresent(".env"),
            IfPresent("GEMINI.md"),
        ],
    }],
    settings: &[],
    keys: &["GEMINI_*", "GOOGLE_API_KEY"],
    prepare: None,
};
