//! What a restore does when the disk is full. In this order: it hands a large file back instead of copying it, uses the
//! store's reserve, and gives up what it keeps for `redo` of the agent's large files.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};

use bytesize::ByteSize;
use rustix::fs::{AtFlags, StatxFlags, Timespec};
use safe_workflow_fs::{Stat, WsPath};
use safe_workflow_fuse::Edit;

use super::apply::{Applier, set_times};
use crate::error::{Context, Result};
use crate::history::capture::Writer;
use crate::history::journal::record::Record;
use crate::history::journal::room::{self, KeptForRedo};
use crate::history::journal::{CHUNK, Disk, Source, allocated};
use crate::history::request::Intent;

pub struct Room<'a> {
    writer: &'a Writer,
    disk: &'a Disk,
    /// Whether all that a path holds is the agent's work.
    is_expendable: &'a dyn Fn(&WsPath) -> bool,
    notes: RefCell<Vec<String>>,
}

impl<'a> Room<'a> {
    pub fn new(writer: &'a Writer, disk: &'a Disk, is_expendable: &'a dyn Fn(&WsPath) -> bool) -> Self {
        Self { writer, disk, is_expendable, notes: RefCell::default() }
    }

    /// Says whether it freed anything in the store, or with `for_workspace` on the workspace's disk.
    pub fn make(&self, for_workspace: bool) -> Result<bool> {
        if for_workspace && !room::shares_a_disk(self.disk, &self.writer.tree().get(&WsPath::root())?.stat) {
            return Ok(false);
        }
        if room::release_reserve(self.disk) {
            return Ok(true);
        }
        let Some(largest) = self.expendable()?.and_then(|mut kept| kept.pop()) else { return Ok(false) };
        self.notes.borrow_mut().push(largest.give_up(self.disk)?);
        Ok(true)
    }

    /// Whether the end of `path` may be cut off unsaved. If so, the person is told.
    pub fn may_forgo(&self, path: &WsPath) -> Result<bool> {
        let may = (self.is_expendable)(path) && self.expendable()?.is_some();
        self.notes.borrow_mut().extend(may.then(|| room::given_up(path)));
        Ok(may)
    }

    fn expendable(&self) -> Result<Option<Vec<KeptForRedo>>> {
        let kept = room::kept_for_redo(&self.writer.view())?;
        Ok(kept.map(|kept| kept.into_iter().filter(|kept| (self.is_expendable)(&kept.path)).collect()))
    }

    /// What to tell the person once the restore is over.
    pub fn into_notes(self) -> Vec<String> {
        let may_press = room::may_be_pressing(self.disk);
        let kept = may_press.then(|| room::kept_for_redo(&self.writer.view()).ok()?).flatten().unwrap_or_default();
        let mut notes = self.notes.into_inner();
        if room::is_pressing(self.disk, &kept) {
            let bytes = ByteSize(kept.iter().map(|kept| kept.bytes).sum());
            notes.push(format!(
                "The disk is short of room. `safe-workflow gc --all` frees the {bytes} kept for `redo`."
            ));
        }
        notes
    }
}

impl Applier<'_> {
    /// Puts the blob itself in place of the file at `path`, if there is no room for a copy. Says whether it did.
    pub(super) fn hand_back(&self, path: &WsPath, file: &Stat, source: &Source, blob: &std::fs::File) -> Result<bool> {
        let (writer, disk) = (self.writer(), self.disk());
        let stat = Stat::of(blob).cannot(|| format!("restore {path}"))?;
        let needed = allocated(&stat).saturating_sub(allocated(file)) + CHUNK;
        let is_short = room::free_bytes(blob) < needed;
        let is_same_mount = |dir: BorrowedFd<'_>, _: &OsStr| Ok(mount_of(dir)? == mount_of(blob.as_fd())?);
        if !is_short
            || (stat.nlink, file.nlink) != (1, 1)
            || !self.tree().in_parent(path, is_same_mount).unwrap_or(false)
        {
            return Ok(false);
        }
        self.remove(path, None)?;
        self.change(path, Intent::Create { path }, |tree| {
            tree.in_parent(path, |dir, name| room::link_blob(disk, source, dir, name))
        })?;
        writer.note(Record::Returned { blob: source.seq(), path: path.clone() })?;
        writer.sync()?;
        let (mut forgotten, now) = (Ok(()), Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW });
        self.edit(path, blob.as_fd(), Edit::Attributes, |_| {
            forgotten = room::forget_returned(disk, source);
            set_times(blob.as_fd(), now, now)
        })?;
        forgotten.map(|()| true)
    }
}

/// No hard link leads from one mount to another.
fn mount_of(file: BorrowedFd<'_>) -> rustix::io::Result<(u64, u32, u32)> {
    let stat = rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?;
    Ok((stat.stx_mnt_id, stat.stx_dev_major, stat.stx_dev_minor))
}
