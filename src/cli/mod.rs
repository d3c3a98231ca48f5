//! The command line: arguments and presentation. Every decision is the guard's.
//!
//! Nothing here starts a thread before a command is dispatched, since `run` forks and enters new namespaces.

mod global;
mod history;
mod hosts;
mod output;
mod rule_flags;
mod run;
mod why;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use self::global::Global;
use crate::error::Result;

/// Guard a coding agent's workspace: path rules at the system call, exact undo, and checked tasks
#[derive(Debug, Parser)]
#[command(name = "safe-workflow", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Run(run::Command),
    #[command(flatten)]
    History(history::Command),
    #[command(flatten)]
    Why(why::Command),
    #[command(flatten)]
    Hosts(hosts::Command),
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == crate::confine::HELPER_ARG) {
        return crate::confine::helper();
    }
    let Cli { command, global } = Cli::parse();
    output::start_tracing();
    match dispatch(command, &global).and_then(|status| output::finish().map(|()| status)) {
        Ok(status) => status,
        Err(error) => global.fail(&error),
    }
}

fn dispatch(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Run(command) => run::run(command, global),
        Command::History(command) => history::run(command, global),
        Command::Why(command) => why::run(command, global),
        Command::Hosts(command) => hosts::run(command, global),
    }
}
