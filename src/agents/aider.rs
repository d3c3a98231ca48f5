//! What is known about Aider.

use super::agent::AgentFacts;
use super::state::{StateDir, StateLocation};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["aider", "aider-chat"],
    state: &[StateDir { location: StateLocation::InHome(".aider"), closed: &[] }],
    prepare: None,
};
