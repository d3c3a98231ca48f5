//! The commands that read history or move through it. They work with or without a running guard.

mod checkpoints;
mod diff;
mod restore;
mod upkeep;
mod versions;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub use self::diff::show_patch;
pub use self::restore::take_out;
use super::Global;
use crate::control::protocol::PathArgument;
use crate::error::{Code, Error, Result};

#[derive(Debug, clap::Subcommand)]
pub enum HistoryCommand {
    /// Put the files back as they were at a checkpoint
    ///
    /// Only what went through the guard is reversed, and edits from outside are kept. Where both changed the same
    /// lines there is a conflict, and by default nothing is restored then. The restore is recorded, so `redo` takes it back.
    #[command(
        after_long_help = "Examples:\n  safe-workflow restore start\n  safe-workflow restore cp-12 src/main.rs\n  \
                                 safe-workflow restore start --dry-run"
    )]
    Restore(restore::RestoreArgs),
    /// Go back to the latest checkpoint that differs from now
    ///
    /// Each further `undo` goes one checkpoint further, or one prompt of an agent's. If the latest run changed nothing, it stops there and says how
    /// to go on.
    Undo(restore::UndoArgs),
    /// Take steps or runs out, and keep all that came after
    ///
    /// It follows later renames, and merges with later edits. Where those changed the same lines there is a conflict, and
    /// by default nothing is changed then. `redo` takes it back.
    #[command(after_long_help = "Examples:\n  safe-workflow revert s-7\n  safe-workflow revert r-3 -- src/")]
    Revert(restore::RevertArgs),
    /// Take the latest restore or undo back
    Redo(restore::RestoreOptions),
    /// List the checkpoints, newest first
    Checkpoints(checkpoints::CheckpointsArgs),
    /// List what you had saved in files before the agent replaced or removed it
    ///
    /// `restore` with a version's id puts that one file back.
    Versions(versions::VersionsArgs),
    /// Show what changed, as a patch that `git apply` accepts
    #[command(after_long_help = "Examples:\n  safe-workflow diff\n  safe-workflow diff cp-3 cp-7 --stat\n  \
                                 safe-workflow diff -- src/")]
    Diff(diff::DiffArgs),
    /// Reclaim space in the store
    ///
    /// Merges the steps and automatic checkpoints of earlier runs. The start of the open contract, the starts of the latest two
    /// runs and the latest restore's undo point always stay.
    Gc(upkeep::GcArgs),
    /// Check the whole store against its checksums, or repair it
    Fsck {
        /// Set damaged parts aside, say what they held, and leave a store that works. No guard may be running
        #[arg(long)]
        repair: bool,
    },
    /// List the stores of all your workspaces, or remove those whose workspace is gone
    ///
    /// A workspace also counts as gone while its disk is not mounted, and from when it is moved until a command runs in it.
    Stores {
        /// Remove the stores that are listed as gone, with all their history
        #[arg(long)]
        prune: bool,
    },
}

pub fn run(command: HistoryCommand, global: &Global) -> Result<ExitCode> {
    match command {
        HistoryCommand::Restore(args) => restore::run(&args.id, &args.paths, &args.options, global),
        HistoryCommand::Undo(args) => restore::undo(&args, global),
        HistoryCommand::Revert(args) => restore::revert(args, global),
        HistoryCommand::Redo(options) => restore::run("redo", &[], &options, global),
        HistoryCommand::Checkpoints(args) => checkpoints::run(&args, global),
        HistoryCommand::Versions(args) => versions::run(&args, global),
        HistoryCommand::Diff(args) => diff::run(args, global),
        HistoryCommand::Gc(args) => upkeep::gc(&args, global),
        HistoryCommand::Fsck { repair } => upkeep::fsck(repair, global),
        HistoryCommand::Stores { prune } => upkeep::stores(prune, global),
    }
}

/// Explains an unknown checkpoint whose `id` is the name of a file. `meant` is the command for that file.
fn mistaken_path(error: Error, id: &str, meant: &str) -> Error {
    if error.code != Code::UnknownCheckpoint || !(id.contains(['/', '.']) || Path::new(id).exists()) {
        return error;
    }
    let hint = format!("That looks like a path. For a path, write: safe-workflow {meant}");
    Error::new(error.code, error.message, hint)
}

pub fn path_arguments(typed: &[PathBuf], workspace: &Path, global: &Global) -> Result<Vec<PathArgument>> {
    typed.iter().map(|path| Ok((&global.path(workspace, path)?).into())).collect()
}
