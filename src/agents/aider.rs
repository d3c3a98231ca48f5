//! What is known about Aider.

use super::agent::{AgentFacts, PROVIDER_KEYS};
use super::state::{StateDir, StateLocation};

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["aider", "aider-chat"],
    state: &[StateDir { location: StateLocation::InHome(".aider"), closed: &[] }],
    settings: &[StateLocation::InHome(".aider.conf.yml")],
    keys: PROVIDER_KEYS,
    prepare: None,
};
