//! What callers say to [`History`](super::History), and what it answers.

use std::os::fd::BorrowedFd;

use jiff::Timestamp;
use safe_workflow_fuse::{Edit, Errno, WsPath};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::text::JsonPath;

/// One step of a change that is about to be made. Steps are listed in the order in which they would happen one by one:
/// a rename over a file is `Remove` and then `Rename`, and a directory's content is removed before it, created after it.
#[derive(Debug)]
pub enum Intent<'a> {
    /// Something comes to be at `path`: it is new, or it arrives from where nothing is recorded.
    Create { path: &'a WsPath },
    /// The recorded file at `from` gets another name.
    Link { from: &'a WsPath, to: &'a WsPath },
    /// `path` goes. `lives_on` if the file can still be written afterwards: it is open for writing, or is only moving
    /// to where nothing is recorded. `alias` is another recorded name of it, if one is known.
    Remove { path: &'a WsPath, lives_on: bool, alias: Option<&'a WsPath> },
    /// Both ends are recorded. Without `exchange`, nothing is at `to` by now.
    Rename { from: &'a WsPath, to: &'a WsPath, exchange: bool },
    /// A change in place. Use [`Edit::Attributes`] too when only the file's ctime will move, as when a name of it
    /// that is not recorded comes or goes.
    Edit { path: &'a WsPath, file: BorrowedFd<'a>, edit: &'a Edit },
}

#[derive(Debug)]
pub enum RecordError {
    /// The change itself failed.
    Act(Errno),
    /// It could not be recorded, so it was not made.
    Store(Error),
}

/// What recording a change brought about, for the log.
#[derive(Debug, Default)]
pub struct Recorded {
    /// Whether one of its paths had not yet changed since the latest checkpoint.
    pub is_news: bool,
    /// History that had to go to make room.
    pub reclaimed: Option<Reclaimed>,
}

/// The journal stores this by position: add variants at the end only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CheckpointKind {
    /// A guard started.
    Run,
    /// A contract started.
    Contract,
    /// Someone asked for it.
    Manual,
    /// Taken before a tool call. These are the first to be merged away.
    Auto,
    BeforeRestore,
    AfterRestore,
}

/// The end of the audit log at some moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditHead {
    /// The log's length in bytes.
    pub length: u64,
    /// In hexadecimal.
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub id: String,
    pub label: String,
    pub created_at: Timestamp,
    pub kind: CheckpointKind,
    /// What changed since the checkpoint before it; in a restore's result, what the restore changed. Capped.
    pub entries: Vec<ChangedPath>,
    /// How many more there are.
    pub entries_omitted: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedPath {
    #[serde(flatten)]
    pub path: JsonPath,
    pub exists: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Modified,
    Deleted,
}

/// How one path differs between two moments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    #[serde(flatten)]
    pub path: JsonPath,
    pub status: Status,
    /// `file`, `directory`, `symlink`, `fifo`, `socket` or `device`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Line counts, for text whose content was compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub insertions: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletions: Option<usize>,
    /// Why the patch lacks this path's content, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<String>,
}

pub struct DiffRequest<'a> {
    pub from: &'a str,
    /// `None` is now.
    pub to: Option<&'a str>,
    /// Empty is everything.
    pub paths: &'a [WsPath],
    /// With `None`, paths are listed and no lines are counted. Otherwise the patch stops growing at this many bytes.
    pub patch_limit: Option<usize>,
    /// Whether binary files are in the patch, as `git apply` takes them, or only named.
    pub binary: bool,
    /// Whether the reader may see this file's content.
    pub may_read: &'a dyn Fn(&WsPath) -> bool,
    /// As in [`RestoreRequest`]. Scratch that moved with its directory is left out.
    pub is_scratch: &'a dyn Fn(&WsPath, bool) -> bool,
}

#[derive(Debug, Default)]
pub struct Diff {
    /// All of them, sorted by path.
    pub changes: Vec<Difference>,
    pub patch: Vec<u8>,
    pub patch_truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    Checkpoint(&'a str),
    /// The latest checkpoint that differs from now, and further back each time.
    Undo,
    /// Just before the latest restore that has not been taken back.
    Redo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum OnConflict {
    /// Change nothing at all
    #[default]
    Refuse,
    /// Restore the other paths
    Keep,
    /// Restore them too; `redo` brings them back
    Overwrite,
}

pub struct RestoreRequest<'a> {
    pub target: Target<'a>,
    /// Empty is everything.
    pub paths: &'a [WsPath],
    pub on_conflict: OnConflict,
    /// A dry run reports conflicts and does not fail on them.
    pub dry_run: bool,
    /// Whether a path is scratch. Scratch goes with a directory that the restore removes.
    pub is_scratch: &'a dyn Fn(&WsPath, bool) -> bool,
    /// Told the steps done and their total.
    pub progress: &'a dyn Fn(usize, usize),
    pub audit_head: AuditHead,
}

/// A path that was also changed from outside the guard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    #[serde(flatten)]
    pub path: JsonPath,
    pub reason: String,
    /// Whether it was left as it is.
    pub kept: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restored {
    pub checkpoint: Checkpoint,
    /// Restoring this takes the restore back. `None` after a dry run.
    pub undo_checkpoint_id: Option<String>,
    /// From now to the checkpoint: `added` is what comes back. All of them, sorted by path.
    pub changes: Vec<Difference>,
    pub conflicts: Vec<Conflict>,
    /// What it leaves in place, though that is no conflict.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reclaimed {
    pub merged_checkpoints: usize,
    pub dropped_checkpoints: usize,
    pub freed_bytes: u64,
    pub store_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    pub checkpoints: usize,
    pub records: usize,
    pub store_bytes: u64,
    /// Empty if the store is whole.
    pub problems: Vec<String>,
}

/// One path of a checkpoint that was kept elsewhere.
#[derive(Clone, Debug)]
pub struct Imported {
    pub path: WsPath,
    pub exists: bool,
}
