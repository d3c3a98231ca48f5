//! What is known about opencode.

use super::agent::{AgentFacts, PROVIDER_KEYS};
use super::state::{StateDir, StateLocation};
use crate::sandbox::Care::{Closed, Copied, Free};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["opencode", "opencode-ai"],
    state: &[
        StateDir {
            location: StateLocation::InVariable("XDG_STATE_HOME", ".local/state", "opencode"),
            entries: &[],
            rest: Some(Free),
        },
        StateDir {
            location: StateLocation::InVariable("XDG_DATA_HOME", ".local/share", "opencode"),
            entries: &[(Closed, &["bin"]), (Copied, &["*.db", "storage", "snapshot"])],
            rest: Some(Free),
        },
        StateDir {
            location: StateLocation::InVariable("XDG_CONFIG_HOME", ".config", "opencode"),
            entries: &[],
            rest: Some(Closed),
        },
    ],
    keys: PROVIDER_KEYS,
    prepare: None,
};
