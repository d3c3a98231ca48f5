//! A filesystem guard for coding agents.
//!
//! The interface is the `safe-workflow` command and its control socket. `docs/architecture.md` describes the modules.

mod audit;
mod cli;
mod confine;
mod control;
mod error;
mod guard;
mod history;
mod hosts;
mod rules;
mod settings;
mod store;
mod text;
mod workflow;

/// Runs the `safe-workflow` command with this process's arguments. Call it before any thread is started.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
