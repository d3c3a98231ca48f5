//! The actions of the `safe_workflow` tool, for people.

mod status;
mod verify;

use std::process::ExitCode;

use super::output::{self, say};
use super::{Global, words};
use crate::control::protocol::{Amend, Close, ContractReply, Start, Status, TakeCheckpoint};
use crate::error::{Code, Error, Result};
use crate::settings::Overrides;
use crate::text::{self, counted, quoted};

#[derive(Debug, clap::Subcommand)]
pub enum TaskCommand {
    /// Open a task: what it is for, what it may change, and what must pass
    ///
    /// The task's contract narrows the guard's rules and never widens them. It begins with a checkpoint, which `start`
    /// names wherever an ID is asked for, and it stays open across restarts of the guard. With no guard running, it
    /// takes effect when one starts. A task that is open ends as abandoned.
    #[command(after_long_help = "Examples:
  safe-workflow start 'Fix the date parser' --allow 'src/**' --check 'cargo test'")]
    Start(StartArgs),
    /// Show the task, its checks, what has changed and what was refused
    Status,
    /// Mark the present state, to compare with or go back to
    ///
    /// Nothing is copied, so this is quick in a tree of any size.
    Checkpoint {
        /// A few words to know it by
        label: Option<String>,
    },
    /// Run the task's checks, or one command, and record the result
    ///
    /// The guard runs the command in a shell, through the mount, and passes its output on as text. A pass counts while
    /// the files are as the check found them. Ctrl-C ends the command. The exit status is 1 unless everything passed.
    #[command(after_long_help = "Examples:
  safe-workflow verify
  safe-workflow verify 'cargo test parser' --timeout 600")]
    Verify(verify::VerifyArgs),
    /// End the task, if every check has passed on the files as they are now
    ///
    /// The files stay as they are, whichever way the task ends. It prints the `restore` command that puts them back.
    Close {
        /// Give the task up
        #[arg(long, conflicts_with = "force")]
        abandon: bool,
        /// Close it without that evidence, and record that it was forced
        #[arg(long)]
        force: bool,
    },
    /// Add to the open task and to the rules of the run
    ///
    /// Lists are added to, and other settings are replaced. The rules stay changed until the run ends.
    #[command(
        arg_required_else_help = true,
        after_long_help = "Examples:
  safe-workflow amend --allow 'docs/**' --reason 'The fix changes an example'
  safe-workflow amend --git commit"
    )]
    Amend {
        /// Why, for the audit log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        rules: Box<Overrides>,
    },
}

#[derive(Debug, clap::Args)]
pub struct StartArgs {
    /// The task in a few words
    title: String,
    /// What is to be achieved [default: the title]
    #[arg(long, value_name = "TEXT")]
    goal: Option<String>,
    /// Let only these paths change
    #[arg(long, value_name = "PATTERN")]
    allow: Vec<String>,
    /// Close these paths to reading and changing
    #[arg(long, value_name = "PATTERN")]
    forbid: Vec<String>,
    /// A command that must pass before the task can close
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// A criterion in prose. It is shown, and never run
    #[arg(long, value_name = "TEXT")]
    acceptance: Vec<String>,
    /// Ask before each call of this tool only [default: of every tool that changes things]
    #[arg(long, value_name = "TOOL")]
    require_approval_for: Vec<String>,
}

/// The guard's own hint names the tool's action, which is no help in a shell.
const HOW_TO_START: &str = "Begin one with `safe-workflow start`.";

pub fn run(command: TaskCommand, global: &Global) -> Result<ExitCode> {
    act(command, global).map_err(|error| match error.code {
        Code::NoContract => Error { hint: HOW_TO_START.into(), ..error },
        _ => error,
    })
}

fn act(command: TaskCommand, global: &Global) -> Result<ExitCode> {
    match command {
        TaskCommand::Start(args) => start(args, global)?,
        TaskCommand::Status => {
            let workspace = global.workspace()?;
            global.show(&global.send(&Status {})?, |status| status::print(status, &workspace));
        }
        TaskCommand::Checkpoint { label } => global.show(&global.send(&TakeCheckpoint { label })?, |reply| {
            let checkpoint = &reply.checkpoint;
            let changed = counted(checkpoint.entries.len() + checkpoint.entries_omitted, "path");
            say!("Took checkpoint {}: {}", checkpoint.id, text::line(&checkpoint.label));
            say!("{changed} changed since the one before.");
        }),
        TaskCommand::Verify(args) => return verify::run(args, global),
        TaskCommand::Close { abandon, force } => global.show(&global.send(&Close { abandon, force })?, |reply| {
            if let Some(contract) = &reply.contract {
                let (state, tone) = words::contract_state(contract);
                say!("Task {} is {}: {}", text::line(&contract.id), tone.paint(state), text::line(&contract.title));
            }
            print_note(reply);
            print_undo(reply, global);
        }),
        TaskCommand::Amend { reason, rules } => {
            let amend = Amend { reason, rules: Some(*rules), ..Amend::default() };
            global.show(&global.send(&amend)?, |reply| print_contract("Amended.", reply));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn start(args: StartArgs, global: &Global) -> Result<()> {
    let start = Start {
        goal: args.goal.unwrap_or_else(|| args.title.clone()),
        title: args.title,
        acceptance: args.acceptance,
        checks: args.check,
        allowed_paths: args.allow,
        forbidden_paths: (!args.forbid.is_empty()).then_some(args.forbid),
        require_approval_for: args.require_approval_for,
    };
    global.show(&global.send(&start)?, |reply| {
        let checkpoint = reply.contract.as_ref().and_then(|contract| contract.start_checkpoint());
        print_contract(&format!("Started at checkpoint {}.", checkpoint.unwrap_or_default()), reply);
    });
    Ok(())
}

fn print_contract(headline: &str, reply: &ContractReply) {
    say!("{headline}");
    if let Some(contract) = &reply.contract {
        status::print_contract(contract);
        status::print_section("Checks", contract.checks.iter().map(|check| text::line(check)));
    }
    print_note(reply);
}

fn print_note(reply: &ContractReply) {
    if let Some(note) = &reply.note {
        say!("{}", text::line(note));
    }
}

/// Once the task is closed, `start` names the beginning of the guard's run instead.
fn print_undo(reply: &ContractReply, global: &Global) {
    let start = reply.contract.as_ref().and_then(|contract| contract.start_checkpoint());
    if let Some(start) = start.filter(|_| !output::is_inside_run()) {
        let place = global.directory.as_ref().map(|directory| format!(" -C {}", quoted(directory))).unwrap_or_default();
        say!("{}", text::line(&format!("To undo it: safe-workflow{place} restore {start}")));
    }
}
