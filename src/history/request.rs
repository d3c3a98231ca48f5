//! What callers say to [`History`](super::History), and what it answers.

use std::os::fd::BorrowedFd;

use safe_workflow_fs::{Errno, WsPath};
use safe_workflow_fuse::Edit;

use crate::api::{AuditHead, Hunk, OnConflict, Reclaimed, RunId};
use crate::error::Error;
use crate::shadows::Content;

/// Says whether a path is scratch, given whether it is a directory.
pub type IsScratch<'a> = &'a dyn Fn(&WsPath, bool) -> bool;

/// Puts a content, or nothing, in place of what is at a path.
pub type Put<'a> = &'a dyn Fn(&WsPath, Option<&Content>) -> Result<(), Error>;

/// One part of a change that is about to be made. Parts are listed in the order in which they would happen one by one:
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
    /// that is not recorded comes or goes. `data` is what a plain write writes.
    Edit { path: &'a WsPath, file: BorrowedFd<'a>, edit: &'a Edit, data: Option<&'a [u8]> },
}

impl Intent<'_> {
    /// The name that it makes, removes or changes.
    pub fn path(&self) -> &WsPath {
        match self {
            Self::Create { path } | Self::Remove { path, .. } | Self::Edit { path, .. } => path,
            Self::Link { to, .. } | Self::Rename { to, .. } => to,
        }
    }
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

pub struct DiffRequest<'a> {
    pub from: &'a str,
    /// `None` is now.
    pub to: Option<&'a str>,
    /// `from` is a step, and only what it changed itself is compared.
    pub only_step: bool,
    /// Says whether a path is wanted, given whether it is a directory.
    pub is_chosen: &'a dyn Fn(&WsPath, bool) -> bool,
    /// Is given each file's patch. With `None`, paths are listed and no lines are counted.
    pub on_patch: Option<&'a dyn Fn(Vec<u8>)>,
    /// How many digits git's ids have, if binary files are to be in the patch as `git apply` takes them.
    pub binary: Option<usize>,
    /// Whether the reader may see this file's content.
    pub may_read: &'a dyn Fn(&WsPath) -> bool,
    /// Whether this content of the file is to be left out for the secrets in it.
    pub is_secret: &'a dyn Fn(&WsPath, &[u8]) -> bool,
    /// As in [`RestoreRequest`]. Scratch that moved with its directory is left out.
    pub is_scratch: IsScratch<'a>,
}

pub struct ExportRequest<'a> {
    pub id: &'a str,
    /// An empty directory.
    pub into: &'a std::path::Path,
    /// What may not be read is left as it is now.
    pub may_read: &'a dyn Fn(&WsPath) -> bool,
    pub is_scratch: IsScratch<'a>,
}

#[derive(Default)]
pub struct Exported {
    /// What is there now, and was not then. Nothing below one of these is listed.
    pub gone: Vec<WsPath>,
    /// What was different then, in a way that history does not know.
    pub unknown: Vec<WsPath>,
}

#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// Any id that names a moment.
    Checkpoint(&'a str),
    /// As it is now, without what these steps and runs did, and without these hunks.
    Without(&'a [String], &'a [Hunk]),
    /// As it is now, without what this run did after the moment with this id. With none, after its latest stop.
    OfRun(RunId, Option<&'a str>),
    /// One file, as someone else had saved it before the guard replaced it.
    Version(&'a str),
    /// The latest checkpoint that differs from now, and further back each time.
    Undo,
    /// Just before the latest restore that has not been taken back.
    Redo,
}

pub struct RestoreRequest<'a> {
    pub target: Target<'a>,
    /// Empty is everything.
    pub paths: &'a [WsPath],
    pub on_conflict: OnConflict,
    /// A dry run reports conflicts and does not fail on them.
    pub dry_run: bool,
    /// Scratch goes with a directory that the restore removes.
    pub is_scratch: IsScratch<'a>,
    /// Told the steps done and their total.
    pub progress: &'a dyn Fn(usize, usize),
    pub audit_head: AuditHead,
}

/// One path of a checkpoint that was kept elsewhere.
#[derive(Clone, Debug)]
pub struct Imported {
    pub path: WsPath,
    pub exists: bool,
}
