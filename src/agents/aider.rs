//! What is known about Aider.

use super::agent::{AgentFacts, PROVIDER_KEYS};
use super::state::{StateDir, StateLocation};
use crate::sandbox::Care::{Closed, Free};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["aider", "aider-chat"],
    state: &[
        StateDir { location: StateLocation::InHome(".aider"), entries: &[], rest: Some(Free) },
        StateDir {
            location: StateLocation::InHome(""),
            entries: &[(Closed, &[".aider.*.yml", ".aider.*.json"])],
            rest: None,
        },
    ],
    keys: PROVIDER_KEYS,
    prepare: None,
};
