//! A filesystem guard for coding agents.
//!
//! The interface is the `safe-workflow` command and its control socket. `docs/architecture.md` describes the modules.

mod agents;
mod api;
mod approvals;
mod audit;
mod authors;
mod checks;
mod cli;
mod control;
mod error;
mod events;
mod gate;
mod git;
mod guard;
mod held;
mod history;
mod latch;
mod process;
mod roster;
mod rules;
mod sandbox;
mod secrets;
mod settings;
mod shadows;
mod store;
mod task;
mod text;

/// Runs the `safe-workflow` command with this process's arguments. Call it before any thread is started.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
