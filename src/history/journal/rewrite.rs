//! Replacing a segment with one that holds other frames, all at once.

use std::fs::File;

use parking_lot::RwLockWriteGuard;
use rustix::fs::OFlags;

use super::disk::{self, Disk, SegmentId};
use super::frame::{self, Frame};
use super::holes::{CHUNK, read_padded};
use super::record::Storage;
use super::usage::size_of_file;
use crate::error::{Context, Result};

const STAGED: &str = "rewritten";

/// A new segment that is on the disk, but not yet in its place. It is removed if it is dropped.
pub struct Staged<'a> {
    disk: &'a Disk,
    id: SegmentId,
}

/// The inline bytes of the frames that still have any come from the segment as it is now. Call it under `upkeep`.
pub fn stage<'a>(disk: &'a Disk, id: SegmentId, frames: &[Frame]) -> Result<Staged<'a>> {
    let old = disk.journal.open(&id.name(), OFlags::RDONLY)?;
    let (new, staged) = (disk.journal.create(STAGED)?, Staged { disk, id });
    write(frames, old.as_ref(), &new)
        .cannot(|| format!("rewrite {}", disk.journal.path().join(id.name()).display()))?;
    Ok(staged)
}

fn write(frames: &[Frame], old: Option<&File>, new: &File) -> std::io::Result<()> {
    let (mut length, mut bytes) = (0, Vec::new());
    for (index, frame) in frames.iter().enumerate() {
        let inline = frame.entry.record.extent().filter(|extent| extent.storage == Storage::Inline);
        let mut data = vec![0; inline.map_or(0, |extent| extent.length as usize)];
        old.map(|old| read_padded(old, &mut data, frame.data_start)).transpose()?;
        frame::encode(&frame.entry, &data, &mut bytes)?;
        if bytes.len() as u64 >= CHUNK || index + 1 == frames.len() {
            disk::write_at(new, &bytes, length)?;
            length += std::mem::take(&mut bytes).len() as u64;
        }
    }
    disk::sync(new)
}

impl Staged<'_> {
    pub fn replace(self, no_readers: RwLockWriteGuard<'_, SegmentId>) -> Result<()> {
        let (journal, name) = (&self.disk.journal, self.id.name());
        let (old, new) = (size_of_file(journal, &name), size_of_file(journal, STAGED));
        journal.rename(STAGED, &name)?;
        drop(no_readers);
        self.disk.usage.release(old.saturating_sub(new));
        journal.sync()
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        self.disk.journal.remove(STAGED).ok();
    }
}
