//! What is known about opencode. Its configuration and plugins are under the XDG config directory, which stays read-only.

use super::agent::{AgentFacts, PROVIDER_KEYS};
use super::state::Closed::Directory;
use super::state::{StateDir, StateLocation};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["opencode", "opencode-ai"],
    state: &[
        StateDir { location: StateLocation::InVariable("XDG_STATE_HOME", ".local/state", "opencode"), closed: &[] },
        StateDir {
            location: StateLocation::InVariable("XDG_DATA_HOME", ".local/share", "opencode"),
            closed: &[Directory("bin")],
        },
    ],
    settings: &[StateLocation::InVariable("XDG_CONFIG_HOME", ".config", "opencode")],
    keys: PROVIDER_KEYS,
    prepare: None,
};
