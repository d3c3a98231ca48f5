//! What the guard remembers of each file that it has changed since the latest checkpoint.
//!
//! How a change left a file is its *outcome*. Comparing that with how the file is next found is what tells the guard's
//! changes from other people's. Each further write renews the outcome, so outcomes wait here and are *settled* into the
//! journal in batches.

use std::time::Instant;

use rustc_hash::FxHashMap;
use safe_workflow_fs::FileId;

use super::in_place::Exposure;
use super::origins::Turn;
use crate::error::Result;
use crate::history::journal::record::{Record, Seq, Stamp};
use crate::history::journal::{Coverage, Journal, Located, MAX_TRACKED, MAX_UNSETTLED};

const SETTLE_BATCH: usize = 4096;

#[derive(Default)]
pub struct TrackedFiles {
    files: FxHashMap<FileId, TrackedFile>,
    unsettled: Vec<FileId>,
    unsettled_since: Option<Instant>,
    turn: Turn,
}

struct TrackedFile {
    /// As the guard last left it.
    stamp: Stamp,
    coverage: Coverage,
    exposure: Exposure,
    /// The one that `coverage` and `exposure` serve for.
    turn: Turn,
    /// The record that `stamp` is the outcome of, until the journal has that.
    unsettled: Option<Seq>,
    /// A change is being made to it without the recorder's lock, so its stamp says nothing.
    is_in_flux: bool,
}

impl TrackedFiles {
    pub fn coverage(&self, file: FileId) -> Option<&Coverage> {
        self.files.get(&file).map(|tracked| &tracked.coverage)
    }

    pub fn exposure(&self, file: FileId) -> Option<&Exposure> {
        self.files.get(&file).map(|tracked| &tracked.exposure)
    }

    pub fn set_turn(&mut self, turn: Turn) {
        self.turn = turn;
    }

    /// Has the file saved anew if it was last changed in another turn. So history knows it as each step found it.
    pub fn hand_over(&mut self, file: FileId) {
        if let Some(tracked) = self.files.get_mut(&file).filter(|tracked| tracked.turn != self.turn) {
            (tracked.coverage, tracked.turn) = (tracked.coverage.renewed(), self.turn);
            tracked.exposure = Exposure::new(tracked.stamp.size);
        }
    }

    /// Whether a further change can count as a part of the file's latest record.
    pub fn can_continue(&self, file: FileId) -> bool {
        self.files.get(&file).is_some_and(|tracked| tracked.unsettled.is_some())
    }

    /// If something else has changed the file since the guard did, what is saved of it no longer serves. Then it is
    /// forgotten, and its outcome is returned if the journal lacks that.
    pub fn forget_if_changed(&mut self, found: &Stamp) -> Option<(Seq, Stamp)> {
        self.files.get(&found.file).filter(|tracked| !tracked.is_in_flux && !tracked.stamp.continues(found))?;
        self.files.remove(&found.file).and_then(|tracked| Some((tracked.unsettled?, tracked.stamp)))
    }

    pub fn forget(&mut self, file: FileId) {
        self.files.remove(&file);
    }

    /// Notes how a change left a file. `record` is `None` if it continued the one before.
    pub fn note(&mut self, stamp: Stamp, record: Option<&Located>, is_new: bool) {
        let tracked = self.note_outcome(stamp, record.map(|record| record.seq));
        // With other names, it may be an old file that only arrived here.
        if is_new && !stamp.has_other_names() {
            tracked.coverage = Coverage::born();
        }
        record.and_then(Located::change).inspect(|change| tracked.coverage.add(change));
        tracked.exposure.note(stamp.size, record);
    }

    fn note_outcome(&mut self, stamp: Stamp, seq: Option<Seq>) -> &mut TrackedFile {
        let turn = self.turn;
        let (coverage, exposure) = (Coverage::default(), Exposure::new(stamp.size));
        let new = || TrackedFile { stamp, coverage, exposure, turn, unsettled: None, is_in_flux: false };
        let tracked = self.files.entry(stamp.file).or_insert_with(new);
        tracked.stamp = stamp;
        if seq.is_some_and(|seq| tracked.unsettled.replace(seq).is_none()) {
            self.unsettled_since.get_or_insert_with(Instant::now);
            self.unsettled.push(stamp.file);
        }
        tracked
    }

    /// Saving a file can move its ctime, also when the change is then not made.
    pub fn renew(&mut self, stamp: Stamp) {
        if self.can_continue(stamp.file) {
            self.note_outcome(stamp, None);
        }
    }

    /// Holds the file's outcome back until [`TrackedFiles::end_flux`], which is given what this returns.
    pub fn begin_flux(&mut self, file: FileId) -> Option<Seq> {
        let tracked = self.files.get_mut(&file)?;
        tracked.is_in_flux = true;
        if let Some(index) = self.unsettled.iter().rposition(|other| *other == file) {
            self.unsettled.swap_remove(index);
        }
        tracked.unsettled.take()
    }

    pub fn end_flux(&mut self, stamp: Stamp, seq: Option<Seq>) {
        let seq = seq.filter(|_| !self.can_continue(stamp.file));
        let tracked = self.note_outcome(stamp, seq);
        tracked.is_in_flux = false;
        tracked.exposure.note(stamp.size, None);
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// Keeps both memory and the time that a crash leaves in doubt within bounds.
    pub fn settle_if_due(&mut self, journal: &mut Journal) -> Result<()> {
        let is_full = self.files.len() >= MAX_TRACKED;
        let is_overdue = self.unsettled_since.is_some_and(|since| since.elapsed() >= MAX_UNSETTLED);
        if is_full || is_overdue || self.unsettled.len() >= SETTLE_BATCH {
            self.settle(journal)?;
        }
        if is_full {
            self.files.retain(|_, tracked| tracked.is_in_flux);
        }
        Ok(())
    }

    pub fn settle(&mut self, journal: &mut Journal) -> Result<()> {
        while self.has_unsettled() {
            let start = self.unsettled.len().saturating_sub(2 * SETTLE_BATCH);
            let outcome = |file| self.files.get(file).and_then(|tracked| Some((tracked.unsettled?, tracked.stamp)));
            journal.write(Record::Settled(self.unsettled[start..].iter().filter_map(outcome).collect()))?;
            for file in self.unsettled.drain(start..) {
                self.files.entry(file).and_modify(|tracked| {
                    tracked.unsettled = None;
                    tracked.exposure.settle();
                });
            }
        }
        self.unsettled_since = None;
        Ok(())
    }
}
