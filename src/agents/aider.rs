//! What is known about Aider.

use super::agent::AgentFacts;
use super::state::{Location, StateDir};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["aider", "aider-chat"],
    state: &[StateDir { location: Location::InHome(".aider"), closed: &[] }],
    prepare: None,
};
