//! A filesystem guard for coding agents.
//!
//! The interface is the `safe-workflow` command and its control socket. `docs/architecture.md` describes the modules.

mod agents;
mod api;
mod audit;
mod cli;
mod control;
mod error;
mod gate;
mod guard;
mod history;
mod rules;
mod sandbox;
mod settings;
mod store;
mod text;
mod workflow;

/// Runs the `safe-workflow` command with this process's arguments. Call it before any thread is started.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
