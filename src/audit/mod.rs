//! The audit log: `audit.jsonl`, one JSON object a line, only ever appended to.
//!
//! Every line has `at`, `kind` and `prev`, the hash of all that precedes it ([`chain`]). [`Audit`] writes the log for
//! whoever holds the store, and keeps a [`copy`] of it in the state directory. [`LogReader`] reads either, with no lock.
//! Only the size limit and a repair ever [`rewrite`] the file.

mod backlog;
mod chain;
mod copy;
mod inbox;
mod line;
mod reader;
mod repeats;
mod rewrite;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

pub use line::{LogLine, parse_line};
pub use reader::LogReader;
pub use rewrite::repair;
pub use verify::{Integrity, verify, verify_with_copy};
pub use writer::Audit;
