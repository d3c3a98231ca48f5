//! The slow work that a change can need: copying a large pre-image, and making room in the store.
//!
//! Neither may hold up other files. So the first attempt at such a change only finds out what is needed, and is
//! *postponed*. The work is done with no lock held, and the change is attempted again from the start.

use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use safe_workflow_fs::{Stat, WsPath};

use crate::api::Reclaimed;
use crate::error::{Code, Error, Result};
use crate::history::journal::record::Stamp;
use crate::history::journal::{Disk, Journal, StagedBlob, allocated};
use crate::history::tree::Tree;

/// What one change carries from attempt to attempt.
#[derive(Default)]
pub struct Preparation {
    /// The size limit does not apply.
    is_exempt: bool,
    /// A large pre-image is recorded as lost.
    is_forgoing: bool,
    wanted_copies: Vec<(WsPath, Stamp, Range<u64>)>,
    wanted_bytes: u64,
    /// `Some` once copying was tried.
    copies: Option<Vec<(Stamp, Result<StagedBlob>)>>,
    /// How much did not fit under the limit. Nothing, if it was the disk that filled.
    refused_bytes: u64,
    wants_room: bool,
    /// `Some` once making room was tried.
    reclaimed: Option<Reclaimed>,
}

impl Preparation {
    /// For a restore: a full store must not stand in the way of going back.
    pub fn exempt() -> Self {
        Self { is_exempt: true, ..Self::default() }
    }

    /// For a restore on a disk that has no room for what it cuts off a file.
    pub fn forgoing() -> Self {
        Self { is_forgoing: true, ..Self::exempt() }
    }

    /// Fails unless `more` bytes fit in the store.
    pub fn admit(&mut self, journal: &Journal, more: u64) -> Result<()> {
        if self.is_exempt { Ok(()) } else { journal.admit(more).inspect_err(|_| self.refused_bytes = more) }
    }

    /// The blob for a range of a file. `None` if the change has to be postponed for it.
    pub fn blob(
        &mut self,
        journal: &Journal,
        (path, file, stat): (&WsPath, &std::fs::File, &Stat),
        range: Range<u64>,
    ) -> Result<Option<StagedBlob>> {
        if self.is_forgoing {
            return StagedBlob::lost(journal.disk(), range).map(Some);
        }
        let (stamp, bytes) = (Stamp::from(stat), (range.end - range.start).min(allocated(stat)));
        let Some(copies) = &mut self.copies else {
            self.wanted_bytes += bytes;
            self.admit(journal, self.wanted_bytes)?;
            self.wanted_copies.push((path.clone(), stamp, range));
            return Ok(None);
        };
        match copies.iter().position(|(copied, _)| *copied == stamp).map(|index| copies.remove(index).1).transpose()? {
            Some(blob) if blob.extent().range() == range => Ok(Some(blob)),
            // The file changed meanwhile. Postponing again might never end.
            _ => {
                self.admit(journal, bytes)?;
                StagedBlob::copy(journal.disk(), file, range, stat.size).map(Some)
            }
        }
    }

    pub fn has_copy_of(&self, stat: &Stat) -> bool {
        self.copies.iter().flatten().any(|(copied, _)| *copied == Stamp::from(stat))
    }

    pub fn wants_copies(&self) -> bool {
        !self.wanted_copies.is_empty()
    }

    /// Whether the change that failed with `error` is worth another attempt, once room is made.
    pub fn ask_for_room(&mut self, error: &Error) -> bool {
        self.wants_room = error.code == Code::StoreFull && !self.is_exempt && self.reclaimed.is_none();
        self.wants_room
    }

    /// Does what the last attempt asked for. `make_room` is told how many bytes were refused.
    pub fn run(&mut self, tree: &Tree, disk: &Arc<Disk>, make_room: impl FnOnce(u64) -> Reclaimed) {
        let wanted = std::mem::take(&mut self.wanted_copies);
        (self.wanted_bytes, self.copies) = (0, None);
        if std::mem::take(&mut self.wants_room) {
            self.reclaimed = Some(make_room(self.refused_bytes));
            return;
        }
        let copy = |(path, stamp, range): (WsPath, Stamp, Range<u64>)| {
            let found = tree.get(&path).ok().filter(|found| Stamp::from(&found.stat) == stamp)?;
            let file = tree.reader(&path, found.fd.as_fd()).ok()?;
            Some((stamp, StagedBlob::copy(disk, &file, range, stamp.size)))
        };
        self.copies = Some(wanted.into_iter().filter_map(copy).collect());
    }

    /// The history that had to go, if any did.
    pub fn reclaimed(&self) -> Option<Reclaimed> {
        self.reclaimed.clone().filter(|reclaimed| reclaimed.merged_checkpoints + reclaimed.dropped_checkpoints > 0)
    }
}
