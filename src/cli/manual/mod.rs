//! Help, completions, man pages and `docs/reference.md`. All come from the definitions that parse the command line.

mod reference;

use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use super::{Cli, output};
use crate::error::{Context, Result};

/// Every visible command, under the heading and in the order in which it is listed.
const GROUPS: &[(&str, &[&str])] = &[
    ("Guard a workspace", &["run", "mount", "unmount"]),
    ("See what happens", &["status", "watch", "diff", "log", "why", "report"]),
    ("Follow the steps", &["review", "runs", "steps", "show", "blame", "at", "bisect"]),
    ("Go back", &["undo", "redo", "revert", "restore", "checkpoint", "checkpoints", "versions"]),
    ("Work on a task", &["start", "verify", "amend", "close"]),
    ("Decide", &["pending", "approve", "deny", "allow", "trust"]),
    ("Connect an agent", &["setup", "mcp", "hook", "call"]),
    ("Look after it", &["doctor", "gc", "fsck", "stores", "completions"]),
];

#[derive(Debug, clap::Subcommand)]
pub enum ManualCommand {
    /// Print a shell's completion script
    #[command(after_long_help = "Examples:
  safe-workflow completions bash > ~/.local/share/bash-completion/completions/safe-workflow
  safe-workflow completions fish > ~/.config/fish/completions/safe-workflow.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print docs/reference.md, or write the man pages
    #[command(hide = true)]
    Manual {
        /// Write the man pages into this directory
        #[arg(long, value_name = "DIR")]
        man: Option<PathBuf>,
    },
}

/// The whole command line, with a top-level help that lists the commands by purpose.
pub fn command() -> clap::Command {
    let command = Cli::command();
    let (heading, literal) = (command.get_styles().get_header(), command.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, commands) in groups(&command) {
        writeln!(template, "\n{heading}{title}:{heading:#}").ok();
        for command in commands {
            let about = command.get_about().unwrap_or_default();
            writeln!(template, "  {literal}{:<12}{literal:#} {about}", command.get_name()).ok();
        }
    }
    write!(template, "\n{heading}Options:{heading:#}\n{{options}}{{after-help}}").ok();
    command.help_template(template)
}

fn groups(command: &clap::Command) -> impl Iterator<Item = (&'static str, Vec<&clap::Command>)> {
    GROUPS
        .iter()
        .map(|(title, names)| (*title, names.iter().filter_map(|name| command.find_subcommand(name)).collect()))
}

pub fn run(command: ManualCommand) -> Result<ExitCode> {
    match command {
        ManualCommand::Completions { shell } => {
            // The generator panics if its writer fails, and offers hidden commands.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut visible(), "safe-workflow", &mut script);
            // For bash it spells a name with a hyphen in two ways, and then completes nothing after a command.
            output::bytes(
                String::from_utf8_lossy(&script).replace("safe__subcmd__workflow", "safe__workflow").as_bytes(),
            );
        }
        ManualCommand::Manual { man: None } => output::bytes(reference::page(&Cli::command()).as_bytes()),
        ManualCommand::Manual { man: Some(directory) } => {
            let written =
                std::fs::create_dir_all(&directory).and_then(|()| clap_mangen::generate_to(visible(), &directory));
            written.cannot(|| format!("write the man pages into {}", directory.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn visible() -> clap::Command {
    let all = Cli::command();
    let commands = groups(&all).flat_map(|(_, commands)| commands).enumerate();
    clap::Command::new("safe-workflow")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .args(all.get_arguments())
        .subcommand_required(true)
        .subcommands(commands.map(|(position, command)| command.clone().display_order(position)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_groups_hold_exactly_the_visible_commands() {
        let all = Cli::command();
        let visible: BTreeSet<_> =
            all.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name()).collect();
        assert_eq!(GROUPS.iter().flat_map(|(_, names)| *names).copied().collect::<BTreeSet<_>>(), visible);
    }

    #[test]
    fn the_definitions_are_consistent_and_everything_has_help() {
        command().debug_assert();
        for command in visible().get_subcommands() {
            let about = command.get_about().unwrap_or_default().to_string();
            assert!((1..=85).contains(&about.len()), "{command}: its line in the list has {} characters", about.len());
            for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
                assert!(arg.get_help().is_some(), "{command}: {} has no help", arg.get_id());
            }
        }
    }
}
