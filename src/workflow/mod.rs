//! Contract, evidence and approvals, as a state machine. It does no I/O: the guard tells it what happened, and acts on
//! what it decides.

mod contract;
mod evidence;
mod grants;
mod question;
mod queue;
mod task;

use std::borrow::Cow;

pub use contract::{Author, CheckState, Contract, ContractStatus, Ending, Outcome, Role, Standing, Verification};
pub use evidence::{Evidence, Fingerprint, RunId, Staleness};
pub use grants::Grants;
pub use question::{Question, QuestionId, Topic, Verdict};
pub use queue::{Ended, Queue, Ticket, Viewer};
pub use task::{Need, Task, is_mutating};

/// The first `characters` of a text, and a mark if it had more.
pub fn shorten(text: &str, characters: usize) -> Cow<'_, str> {
    text.char_indices().nth(characters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}
