//! Going back on a disk that is full.
//!
//! The store holds a little space in reserve, for a restore's own records. Beyond that, all there is to give is what
//! the restore itself keeps for `redo`.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd};

use rustc_hash::FxHashSet;
use rustix::fs::{AtFlags, FallocateFlags, OFlags};
use safe_workflow_fs::{Stat, WsPath};

use super::blobs;
use super::disk::Disk;
use super::extents::Source;
use super::record::{Change, Record, RestoreNote};
use super::usage::size_of_file;
use super::view::View;
use crate::error::Result;

const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 2 << 20;
/// Taking the reserve leaves this much, for the log's next lines.
const LEFT_FREE: u64 = 256 << 10;

/// What a user without privileges can still write to the filesystem of `file`.
pub fn free_bytes(file: impl AsFd) -> u64 {
    let known = rustix::fs::fstatvfs(file).ok().filter(|space| space.f_blocks > 0);
    known.map_or(u64::MAX, |space| space.f_bavail.saturating_mul(space.f_frsize))
}

/// Whether a small file can be saved out of turn, and still leave room for the operations before it.
pub fn has_room_to_spare(disk: &Disk) -> bool {
    free_bytes(&disk.checkpoints) > 8 * RESERVE_BYTES
}

/// Takes as much of the reserve as there is room for. Where that fails, a full disk stops a restore sooner.
pub fn take_reserve(disk: &Disk) {
    let (wanted, held) = (RESERVE_BYTES.min(disk.usage.limit() / 32), size_of_file(&disk.checkpoints, RESERVE));
    let bytes = wanted.min(held.saturating_add(free_bytes(&disk.checkpoints).saturating_sub(LEFT_FREE)));
    if bytes > held
        && let Ok(Some(file)) = disk.checkpoints.open(RESERVE, OFlags::RDWR | OFlags::CREATE)
    {
        rustix::fs::fallocate(file, FallocateFlags::empty(), 0, bytes).ok();
    }
}

/// Gives it up if the disk is nearly full, and says whether that freed anything.
pub fn release_reserve(disk: &Disk) -> bool {
    if free_bytes(&disk.checkpoints) >= RESERVE_BYTES || size_of_file(&disk.checkpoints, RESERVE) == 0 {
        return false;
    }
    // XFS frees the blocks of a removed file only later, but those of a truncated one at once.
    disk.checkpoints.open(RESERVE, OFlags::WRONLY | OFlags::TRUNC).is_ok()
}

/// A large pre-image that a restore saved, of something that was written after the checkpoint that it went back to.
pub struct KeptForRedo {
    pub path: WsPath,
    pub bytes: u64,
    source: Source,
}

impl KeptForRedo {
    /// Returns what to tell the person.
    pub fn give_up(&self, disk: &Disk) -> Result<String> {
        blobs::give_up(disk, self.source.seq).map(|()| given_up(&self.path))
    }
}

pub fn given_up(path: &WsPath) -> String {
    format!("The disk was full, so `redo` cannot bring back {path} as it was.")
}

/// Gives a blob a name in the workspace. [`forget_returned`] follows, once the journal says so.
pub fn link_blob(disk: &Disk, source: &Source, dir: BorrowedFd<'_>, name: &OsStr) -> rustix::io::Result<()> {
    rustix::fs::linkat(&disk.blobs, blobs::name(source.seq), dir, name, AtFlags::empty())
}

pub fn forget_returned(disk: &Disk, source: &Source) -> Result<()> {
    blobs::give_up(disk, source.seq)
}

/// Those of the latest restore, the largest last. `None` if it may have taken away the only copy of something older.
pub fn kept_for_redo(view: &View<'_>) -> Result<Option<Vec<KeptForRedo>>> {
    let (mut saved, mut target, mut is_after) = (Vec::new(), None, false);
    let mut created = FxHashSet::default();
    for located in view.backward() {
        let located = located?;
        match (located.record, target) {
            (Record::Change(change), None) if !is_after => {
                saved.extend(located.source.filter(|it| it.extent.storage.is_blob()).map(|source| (change, source)));
            }
            (Record::Marker(marker), None) => match marker.restore {
                Some(RestoreNote::Began { redo: true, .. }) => break,
                Some(RestoreNote::Began { target: id, .. }) => target = Some(id),
                note => (saved, is_after) = (Vec::new(), note.is_none()),
            },
            (Record::Change(Change::Create { path }), Some(_)) => drop(created.insert(path)),
            (Record::Returned { .. }, Some(_)) => break,
            (Record::Marker(marker), Some(id)) if marker.id <= id => {
                let is_newer = |change: &Change| match change {
                    // One that was moved here from elsewhere was born earlier, and this may be its only copy.
                    Change::Remove { path, before, .. } => {
                        created.contains(path) && before.file.birth / 1_000_000_000 >= marker.at.secs - 1
                    }
                    _ => true,
                };
                let kept = saved.into_iter().filter(|(change, _)| is_newer(change)).map(|(change, source)| {
                    let bytes = size_of_file(&view.disk().blobs, &blobs::name(source.seq));
                    KeptForRedo { path: change.path().clone(), bytes, source }
                });
                let mut kept: Vec<_> = kept.filter(|kept| kept.bytes > 0).collect();
                kept.sort_by_key(|kept| kept.bytes);
                return Ok(Some(kept).filter(|_| marker.id == id));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Whether what is kept takes more than the disk has left.
pub fn is_pressing(disk: &Disk, kept: &[KeptForRedo]) -> bool {
    kept.iter().map(|kept| kept.bytes).sum::<u64>() > free_bytes(&disk.blobs)
}

/// A quick look that spares reading the journal: false means that nothing is.
pub fn may_be_pressing(disk: &Disk) -> bool {
    disk.usage.bytes(disk).is_ok_and(|bytes| bytes > free_bytes(&disk.blobs))
}

/// Whether giving up a blob makes room for `file`.
pub fn shares_a_disk(disk: &Disk, file: &Stat) -> bool {
    Stat::of(&disk.blobs).is_ok_and(|blobs| blobs.id.dev == file.id.dev)
}
