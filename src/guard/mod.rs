//! The guard: joins rules, history, the task and the audit log. Every decision about a request is made here.
//!
//! A [`Workspace`] is what all its runs share. A [`Run`] has rules and a task of its own. A [`Session`] is one connection
//! to a run, and each request has a handler, which is a plain function of the session. None of them needs a mount, so a
//! command that finds no guard running uses the same code in its own process.

pub mod allow;
pub mod amend;
pub mod checkpoints;
mod consent;
pub mod contract;
pub mod freshness;
pub mod fsck;
pub mod held;
pub mod hosts;
mod legacy;
pub mod lifecycle;
mod outside;
pub mod past;
pub mod restore;
mod run;
pub mod runs;
mod session;
pub mod sign;
pub mod timeline;
pub mod tools;
pub mod turns;
pub mod verify;
pub mod views;
mod workspace;

use std::path::Path;

pub use run::{Run, RunStart};
pub use session::Session;
pub use workspace::Workspace;

use crate::error::{Code, Error};

/// How many paths of a list a model is given.
const AGENT_PATHS: usize = 100;

/// Cuts a list that goes into a model's context, and says how many were left out.
fn cap<T>(list: &mut Vec<T>, limit: usize) -> usize {
    let omitted = list.len().saturating_sub(limit);
    list.truncate(limit);
    omitted
}

pub fn no_contract() -> Error {
    Error::new(Code::NoContract, "no contract is open", "Begin one with the action start.")
        .for_operator("Begin one with `safe-workflow start`.")
}

pub fn no_guard(workspace: &Path) -> Error {
    let message = format!("no guard is running for {}", workspace.display());
    Error::new(Code::NoGuard, message, "Ask the person to start the guard for this workspace.")
        .for_operator("Start one: `safe-workflow run -- COMMAND`, or `safe-workflow mount`.")
}

pub fn no_history() -> Error {
    let hint = "History begins when a guard first runs here.";
    Error::new(Code::UnknownCheckpoint, "this workspace has no history yet", hint)
        .for_operator("History begins with `safe-workflow run` or `safe-workflow mount`.")
}
