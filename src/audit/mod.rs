//! The audit log: `audit.jsonl`, one JSON object a line, only ever appended to.
//!
//! Every line has `at`, `kind` and `prev`, the hash of all that precedes it ([`chain`]). [`Audit`] writes the log for
//! whoever holds the store; [`Reader`] and [`verify`] need no lock.

mod chain;
mod fold;
mod line;
mod writer;

pub use line::{Change, Denied, inert_json};
pub use writer::Audit;

/// The log's name in the store.
pub const FILE_NAME: &str = "audit.jsonl";
