//! The audit log: `audit.jsonl`, one JSON object a line, only ever appended to.
//!
//! Every line has `at`, `kind` and `prev`, the hash of all that precedes it ([`chain`]). [`Audit`] writes the log for
//! whoever holds the store. [`LogReader`] takes no lock, and works through the mount as well as beneath it.

mod backlog;
mod chain;
mod line;
mod reader;
mod repeats;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

pub use line::{LogLine, parse_line};
pub use reader::LogReader;
pub use verify::{Integrity, verify};
pub use writer::Audit;

/// The log's name in the store.
pub const FILE_NAME: &str = "audit.jsonl";
