//! The command line: arguments and presentation. Every decision is the guard's.
//!
//! Nothing here starts a thread before a command is dispatched, since `run` forks and enters new namespaces.

mod allow;
mod call;
mod global;
mod history;
mod hosts;
mod log;
mod manual;
mod output;
mod questions;
mod report;
mod review;
mod run;
mod screen;
mod task;
mod timeline;
mod watch;
mod why;
mod words;

use std::process::ExitCode;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::error::{ContextKind, ErrorKind};
use clap::{FromArgMatches, Parser, Subcommand};

pub use self::global::Global;
use crate::api::Sign;
use crate::error::{Code, Error, Result};
use crate::git::signing;

/// Guard a coding agent's workspace: path rules at the system call, exact undo, and checked tasks
#[derive(Debug, Parser)]
#[command(name = "safe-workflow", version, max_term_width = 100)]
#[command(after_help = "To begin, in a project's directory:
  safe-workflow run --allow 'src/**' -- AGENT    let the agent change src/ and nothing else
  safe-workflow restore start                    take back all that it did

`safe-workflow help COMMAND` has the details.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    #[command(flatten)]
    Run(run::RunCommand),
    #[command(flatten)]
    History(history::HistoryCommand),
    #[command(flatten)]
    Timeline(timeline::TimelineCommand),
    /// Go through a run by file and hunk, and drop what you do not want
    ///
    /// Each hunk is shown with the steps behind it. Held changes can be accepted here too. Nothing changes until you
    /// press Enter, and `redo` brings back what you dropped.
    Review {
        /// The run [default: the latest]
        id: Option<String>,
    },
    #[command(flatten)]
    Why(why::WhyCommand),
    #[command(flatten)]
    Allow(allow::AllowCommand),
    #[command(flatten)]
    Hosts(hosts::HostsCommand),
    #[command(flatten)]
    Task(task::TaskCommand),
    #[command(flatten)]
    Questions(questions::QuestionsCommand),
    #[command(flatten)]
    Manual(manual::ManualCommand),
    /// Make one call of the `safe_workflow` tool, as the agent
    ///
    /// The result is one line of JSON. A refused call prints `{"error": …}` and exits 1. A check that fails is a result
    /// like any other.
    #[command(after_long_help = r#"Examples:
  safe-workflow call '{"action": "status"}'
  safe-workflow call - < start.json"#)]
    Call(call::CallArgs),
    /// Follow the guard live, answer its questions, and restore
    ///
    /// Run it in a second terminal. It shows the task and its checks, changes and refusals as they happen, and the
    /// checkpoints with their diffs. No question times out while it is open. `?` lists the keys.
    Watch,
    /// Show, follow or verify the audit log
    ///
    /// Lines are shown oldest first, in local time. With --json each is printed whole, one object a line.
    #[command(after_long_help = "Examples:
  safe-workflow log --kind denied --since 1h
  safe-workflow log --path src/parser.rs
  safe-workflow log -n 10 --follow
  safe-workflow log --verify")]
    Log(log::LogArgs),
    /// Write up a task's evidence, or a run, as Markdown for a pull request
    ///
    /// The report has the goal, each check with its result and its author, the changed files with the test and build
    /// files among them, refusals, approvals, and the audit log's head. Only the JSON form has the checks' output.
    #[command(after_long_help = "Examples:
  safe-workflow report > report.md")]
    Report(report::ReportArgs),
}

pub fn main() -> ExitCode {
    safe_workflow_fuse::tune_allocator();
    if std::env::args_os().nth(1).is_some_and(|first| first == crate::sandbox::HELPER_ARG) {
        return crate::sandbox::helper();
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == crate::agents::dsh::FIND_MOUNT_ARG) {
        return crate::agents::dsh::find_mount(std::env::args_os().nth(2).unwrap_or_default().as_ref());
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == signing::SIGN_ARG) {
        return sign_for_git();
    }
    let Cli { command, global } = match manual::command().try_get_matches().and_then(|it| Cli::from_arg_matches(&it)) {
        Ok(cli) => cli,
        Err(fault) => return explain_usage(&fault),
    };
    output::start_tracing();
    match dispatch(command, &global).and_then(|status| output::finish().map(|()| status)) {
        Ok(status) => status,
        Err(error) => global.fail(&error),
    }
}

fn sign_for_git() -> ExitCode {
    let global = Global::default();
    let sign = |object: Vec<u8>, key| Ok(global.send(&Sign { object: BASE64_STANDARD.encode(object), key })?.signature);
    let signed = signing::stand_in(&Vec::from_iter(std::env::args_os().skip(2)), sign);
    signed.map_or_else(|error| global.fail(&error), |()| ExitCode::SUCCESS)
}

fn dispatch(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Run(command) => run::run(command, global),
        Command::History(command) => history::run(command, global),
        Command::Timeline(command) => timeline::run(command, global),
        Command::Review { id } => review::run(id, global),
        Command::Why(command) => why::run(command, global),
        Command::Allow(command) => allow::run(command, global),
        Command::Hosts(command) => hosts::run(command, global),
        Command::Task(command) => task::run(command, global),
        Command::Questions(command) => questions::run(command, global),
        Command::Manual(command) => manual::run(command),
        Command::Call(args) => call::run(args, global),
        Command::Watch => watch::run(global),
        Command::Log(args) => log::run(args, global),
        Command::Report(args) => report::run(args, global),
    }
}

/// Prints the help or the version that was asked for, or what is wrong with the command line.
fn explain_usage(fault: &clap::Error) -> ExitCode {
    let wants_json = std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json");
    if wants_json && fault.use_stderr() {
        let said = fault.to_string();
        let message = said.strip_prefix("error: ").and_then(|said| said.split("\n\n").next());
        let message = message.unwrap_or("arguments are missing").split_whitespace().collect::<Vec<_>>().join(" ");
        return Global { json: true, ..Global::default() }.fail(&Error::new(Code::Usage, message, "See --help."));
    }
    fault.print().ok();
    let is_stray_word = fault.kind() == ErrorKind::UnknownArgument
        && fault.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'));
    if is_stray_word && std::env::args_os().any(|arg| ["run", "mount", "amend"].iter().any(|name| arg == *name)) {
        output::hint("Quote each pattern, and put `--` before a command: safe-workflow run --allow 'src/**' -- CMD");
    }
    ExitCode::from(if fault.use_stderr() { 2 } else { 0 })
}
