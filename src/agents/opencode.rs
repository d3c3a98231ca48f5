//! What is known about opencode. Its configuration and plugins are under the XDG config directory, which stays closed.

use super::agent::AgentFacts;
use super::state::Closed::Directory;
use super::state::{Location, StateDir};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["opencode", "opencode-ai"],
    state: &[
        StateDir { location: Location::InVariable("XDG_STATE_HOME", ".local/state", "opencode"), closed: &[] },
        StateDir {
            location: Location::InVariable("XDG_DATA_HOME", ".local/share", "opencode"),
            closed: &[Directory("bin")],
        },
    ],
    prepare: None,
};
