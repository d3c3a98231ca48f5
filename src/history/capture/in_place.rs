//! Which changes have to wait until their record is on the disk.
//!
//! Any other change shows after a power failure, in a name or a ctime, even if its record is lost. Bytes that are
//! written over can reach the disk with no such trace. So a small file's pre-image is synced first. Of a large file only
//! the first one is, and until its outcome is settled, that record puts the file in doubt.

use safe_workflow_fuse::Edit;

use super::save::SMALL_FILE;
use crate::history::journal::Located;
use crate::history::journal::record::{Change, Seq};

/// Of one file, since its coverage began.
pub struct Exposure {
    /// Its least size. The bytes beyond are new, and are not seen without a new ctime.
    old_bytes: u64,
    /// The record that has all of it.
    whole: Option<Seq>,
    /// The first record since it was last settled that has a part of it.
    part: Option<Seq>,
}

impl Exposure {
    pub fn new(size: u64) -> Self {
        Self { old_bytes: size, whole: None, part: None }
    }

    /// A change has left the file with `size` bytes.
    pub fn note(&mut self, size: u64, record: Option<&Located>) {
        self.old_bytes = self.old_bytes.min(size);
        match record.and_then(|record| Some((record.seq, size_when_saved(record.change()?)?))) {
            Some((seq, ..=SMALL_FILE)) => self.whole = Some(seq),
            Some((seq, _)) => self.part = self.part.or(Some(seq)),
            None => {}
        }
    }

    pub fn settle(&mut self) {
        self.part = None;
    }

    /// `change` is the record that `edit` has just been given, and `durable` the last one that is on the disk.
    pub fn must_wait(&self, edit: &Edit, change: Option<&Change>, durable: Seq) -> bool {
        let is_in_place = match edit {
            Edit::Write(range) => !range.is_empty() && range.start < self.old_bytes,
            // The rest of the last block is zeroed.
            Edit::Truncate(length) => (1..self.old_bytes).contains(length),
            Edit::Attributes => false,
        };
        is_in_place
            && match change.and_then(size_when_saved) {
                Some(..=SMALL_FILE) => true,
                Some(_) => self.part.is_none_or(|seq| seq > durable),
                None => self.whole.is_some_and(|seq| seq > durable),
            }
    }
}

/// Whether further bytes of the file can be written over, unrecorded on the disk, until this change is settled.
pub fn is_open_ended(change: &Change) -> bool {
    size_when_saved(change).is_some_and(|size| size > SMALL_FILE)
}

fn size_when_saved(change: &Change) -> Option<u64> {
    if let Change::Edit { before, saved: Some(_), .. } = change { Some(before.size) } else { None }
}
