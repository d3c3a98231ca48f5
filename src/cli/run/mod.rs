//! The commands that start and stop a guard, and the one that says whether they can.

mod attend;
mod banner;
mod confined;
mod doctor;
mod insiders;
mod join;
mod mount;
mod past;
mod serve;
mod summary;

use std::process::ExitCode;

use safe_workflow_fs::Root;

use super::Global;
use crate::control;
use crate::error::{Code, Context, Error, Result};
use crate::settings::{Overrides, Settings, home};

#[derive(Debug, clap::Subcommand)]
pub enum RunCommand {
    /// Guard the workspace for one command, then say what it changed
    ///
    /// The command and all that it starts see the workspace through the guard, and everything else read-only, except
    /// for temporary directories, caches and --writable. Your own editor goes on using the real directory. It needs no
    /// root. Several runs can work side by side in one workspace, each with its own rules.
    ///
    /// The exit status is the command's: 128 plus the signal if one ended it, 126 or 127 if it could not be run, and
    /// 125 if the guard could not start. What run itself has to say goes to standard error.
    #[command(after_long_help = "Examples:
  safe-workflow run -- dsh web
  safe-workflow run --allow 'src/**' --check 'cargo test' -- claude
  safe-workflow -C ~/project run --git commit")]
    Run(confined::Args),
    /// Guard the workspace for every process, until unmount
    ///
    /// Returns once the guard serves. Your own edits are then guarded and recorded too, and nothing outside the
    /// workspace is. A process that was in the directory already, such as your shell, bypasses the guard until it
    /// enters the directory again; mount names each.
    #[command(after_long_help = "Examples:
  safe-workflow mount --allow 'src/**' && cd \"$PWD\"
  sudo safe-workflow -C /workspace mount --allow-other --foreground")]
    Mount(mount::MountArgs),
    /// End the guard that mount started, and say what changed
    ///
    /// It succeeds while the workspace is in use, and also clears the mount of a guard that was killed.
    Unmount,
    /// Check that this machine can run the guard, and say how to mend what it lacks
    ///
    /// It tries both run and mount on an empty temporary directory. The exit status is 1 if run does not work.
    Doctor,
    /// Run a command on the workspace as it was
    ///
    /// The command is confined as under run, and finds the workspace at its usual path. Scratch, such as build output, is
    /// as it is now. What the command writes in the workspace is thrown away. The exit status is as for run.
    #[command(after_long_help = "Examples:\n  safe-workflow at s-7 -- npm test")]
    At(past::AtArgs),
    /// Find the first step after which a command fails
    ///
    /// It tries the command in the workspace's root, as `at` would, halving the steps each time.
    #[command(after_long_help = "Examples:\n  safe-workflow bisect -- npm test")]
    Bisect(past::BisectArgs),
}

pub fn run(command: RunCommand, global: &Global) -> Result<ExitCode> {
    match command {
        RunCommand::Run(args) => Ok(confined::run(args, global)),
        RunCommand::Mount(args) => mount::mount(&args, global),
        RunCommand::Unmount => mount::unmount(global),
        RunCommand::At(args) => Ok(past::at(args, global)),
        RunCommand::Bisect(args) => past::bisect(args, global),
        RunCommand::Doctor => doctor::run(global),
    }
}

/// The settings of a workspace that is fit to be guarded, and free. Also what is idle in it.
fn settings(rules: &Overrides, global: &Global, may_join: bool) -> Result<(Settings, banner::Idle)> {
    let workspace = global.workspace()?;
    if workspace.parent().is_none() {
        return Err(Error::new(
            Code::InvalidArgument,
            "/ cannot be a workspace",
            "Go to a project, or name one with -C DIR.",
        ));
    }
    if global.directory.is_none() && home().is_some_and(|home| home == workspace) {
        let message = format!("{} is your home directory, not a project", workspace.display());
        return Err(Error::new(
            Code::InvalidArgument,
            message,
            "Go to the project first. If you do mean it, say -C ~.",
        ));
    }
    control::prepare(&workspace, may_join)?;
    let settings = Settings::load(&workspace, rules)?;
    let root = Root::new(&workspace).cannot(|| format!("open {}", workspace.display()))?;
    settings.check_file_name(&root)?;
    let patterns = settings.idle_patterns(&root, &global.path(&workspace, ".".as_ref())?)?;
    Ok((settings, banner::Idle { patterns, files: Settings::inner_files(&root) }))
}
