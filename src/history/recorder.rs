//! The write side of history: a record, then the change, then a note of how the change left each file.
//!
//! Those notes are what tells the guard's changes from other people's. They are kept in memory, where each further
//! write renews them, and are settled into the journal in batches.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use safe_workflow_fs::{Stat, WsPath};

use super::api::{Intent, RecordError, Recorded};
use super::capture::{Step, Witness};
use super::coverage::Coverage;
use super::epoch::{Epoch, Presence};
use super::journal::Journal;
use super::record::{FileKey, Marker, Number, Record, RestoreNote, Seq, Stamp, Time};
use super::tree::Tree;
use super::usage::Usage;
use crate::api::{AuditHead, CheckpointKind};
use crate::error::{Code, Error, Result};

/// No write continues a record that is older than this. So a crash leaves only so long in doubt.
pub const MAX_UNSETTLED: Duration = Duration::from_secs(1);
const SETTLE_BATCH: usize = 4096;
/// Forgetting what was saved only costs space, so memory is bounded by forgetting.
pub const MAX_TRACKED: usize = 100_000;
const MAX_LABEL_CHARS: usize = 200;

pub struct Recorder {
    pub tree: Tree,
    pub journal: Journal,
    pub usage: Usage,
    pub(super) tracked: FxHashMap<FileKey, Tracked>,
    unsettled: Vec<FileKey>,
    unsettled_since: Instant,
    epoch: Epoch,
    /// Blobs of the open group, then of all groups that are not yet synced.
    pub(super) group_blobs: Vec<Seq>,
    pub unsynced_blobs: Vec<Seq>,
    /// A failed restore's closing marker, which could not be written then. It goes before any other record.
    pub owed_marker: Option<(RestoreNote, AuditHead)>,
    /// The open contract's start.
    pub pinned: Option<Number>,
    /// Counts changes, for those who wait for quiet.
    pub activity: u64,
}

pub(super) struct Tracked {
    /// As the guard last left it.
    pub stamp: Stamp,
    pub coverage: Coverage,
    /// The record that `stamp` is the outcome of, until the journal has that.
    pub unsettled: Option<Seq>,
}

impl Recorder {
    pub fn new(tree: Tree, journal: Journal, limit: u64) -> Self {
        Self {
            tree,
            usage: Usage::new(journal.disk.clone(), limit),
            journal,
            tracked: FxHashMap::default(),
            unsettled: Vec::new(),
            unsettled_since: Instant::now(),
            epoch: Epoch::default(),
            group_blobs: Vec::new(),
            unsynced_blobs: Vec::new(),
            owed_marker: None,
            pinned: None,
            activity: 0,
        }
    }

    /// Saves what is needed to reverse `intents`, and only then calls `act`.
    pub fn record(
        &mut self,
        intents: &[Intent<'_>],
        act: &mut dyn FnMut() -> rustix::io::Result<()>,
    ) -> Result<Recorded, RecordError> {
        self.activity += 1;
        let mut recorded = Recorded::default();
        let steps = match self.save(intents) {
            Err(error) if error.code == Code::StoreFull => {
                recorded.reclaimed = self.make_room().map_err(RecordError::Store)?;
                if recorded.reclaimed.is_some() { self.save(intents) } else { Err(error) }
            }
            saved => saved,
        };
        let steps = steps.map_err(RecordError::Store)?;

        let acted = act();
        // A failed edit may have been made in part. A failed change of names was not made at all.
        if acted.is_err() && !intents.iter().all(|intent| matches!(intent, Intent::Edit { .. })) {
            self.roll_back();
            steps.iter().for_each(|step| self.renew(&step.witness));
        } else {
            self.commit();
            for (index, step) in steps.into_iter().enumerate() {
                recorded.is_news |=
                    step.seq.is_some() && intents.get(index).is_some_and(|intent| self.note_paths(intent));
                self.track(step);
            }
        }
        acted.map(|()| recorded).map_err(RecordError::Act)
    }

    fn save<'a>(&mut self, intents: &[Intent<'a>]) -> Result<Vec<Step<'a>>> {
        self.journal.check_present()?;
        self.pay_owed_marker()?;
        if self.unsettled.len() >= SETTLE_BATCH || self.tracked.len() >= MAX_TRACKED || self.is_overdue() {
            self.settle()?;
        }
        if self.tracked.len() >= MAX_TRACKED {
            self.tracked.clear();
        }
        self.capture(intents).inspect_err(|_| self.roll_back())
    }

    pub(super) fn commit(&mut self) {
        self.journal.commit();
        self.unsynced_blobs.append(&mut self.group_blobs);
    }

    fn roll_back(&mut self) {
        self.usage.release(self.journal.roll_back());
        for seq in std::mem::take(&mut self.group_blobs) {
            self.usage.remove_blob(seq);
        }
    }

    fn observe(&self, witness: &Witness<'_>) -> Option<Stamp> {
        let stat = match witness {
            Witness::Owned(fd) => Stat::of(fd.as_fd()).ok(),
            Witness::Borrowed(fd) => Stat::of(fd).ok(),
            Witness::Created(path) => self.tree.stat(path).ok().flatten(),
            Witness::Gone(_) => None,
        };
        stat.as_ref().map(Stamp::from)
    }

    /// Saving a file can move its ctime, also when the change then fails.
    pub(super) fn renew(&mut self, witness: &Witness<'_>) {
        if let Some(stamp) = self.observe(witness)
            && let Some(tracked) = self.tracked.get_mut(&stamp.file).filter(|tracked| tracked.unsettled.is_some())
        {
            tracked.stamp = stamp;
        }
    }

    pub(super) fn track(&mut self, step: Step<'_>) {
        if let Witness::Gone(file) = step.witness {
            self.tracked.remove(&file);
        }
        let Some(stamp) = self.observe(&step.witness) else { return };
        let new = || Tracked { stamp, coverage: Coverage::default(), unsettled: None };
        let tracked = self.tracked.entry(stamp.file).or_insert_with(new);
        // With other names, it may be an old file that only arrived here.
        if matches!(step.witness, Witness::Created(_)) && !stamp.has_other_names() {
            tracked.coverage = Coverage::born();
        }
        tracked.stamp = stamp;
        tracked.coverage.add(step.gain);
        if let Some(seq) = step.seq
            && tracked.unsettled.replace(seq).is_none()
        {
            if self.unsettled.is_empty() {
                self.unsettled_since = Instant::now();
            }
            self.unsettled.push(stamp.file);
        }
    }

    fn note_paths(&mut self, intent: &Intent<'_>) -> bool {
        let mut note = |path: &WsPath, before, after| self.epoch.note(path, Presence { before, after });
        match *intent {
            Intent::Create { path } | Intent::Link { to: path, .. } => note(path, false, true),
            Intent::Remove { path, .. } => note(path, true, false),
            Intent::Rename { from, to, exchange } => note(from, true, exchange) | note(to, exchange, true),
            Intent::Edit { path, .. } => note(path, true, true),
        }
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    fn is_overdue(&self) -> bool {
        self.has_unsettled() && self.unsettled_since.elapsed() >= MAX_UNSETTLED
    }

    /// Writes down how each changed file was left.
    pub fn settle(&mut self) -> Result<()> {
        while self.has_unsettled() {
            let start = self.unsettled.len().saturating_sub(2 * SETTLE_BATCH);
            let outcome = |file| self.tracked.get(file).and_then(|tracked| Some((tracked.unsettled?, tracked.stamp)));
            let outcomes = self.unsettled[start..].iter().filter_map(outcome).collect();
            self.write(Record::Settled(outcomes))?;
            for file in self.unsettled.drain(start..) {
                self.tracked.entry(file).and_modify(|tracked| tracked.unsettled = None);
            }
        }
        Ok(())
    }

    /// For the small records that keep the journal readable. The limit does not apply to them.
    pub fn write(&mut self, record: Record) -> Result<()> {
        self.journal.write(record).map(|length| self.usage.add(length))
    }

    pub fn mark(
        &mut self,
        kind: CheckpointKind,
        label: &str,
        audit: &AuditHead,
        restore: Option<RestoreNote>,
    ) -> Result<Marker> {
        self.journal.check_present()?;
        self.pay_owed_marker()?;
        self.settle()?;
        let number = self.next_number()?;
        let (entries, entries_omitted) = self.epoch.entries();
        let marker = Marker {
            number,
            kind,
            label: label.chars().take(MAX_LABEL_CHARS).collect(),
            at: Time::now(),
            audit_length: audit.length,
            audit_hash: audit.hash.clone(),
            entries,
            entries_omitted,
            restore,
        };
        self.write(Record::Marker(marker.clone()))?;
        self.journal.latest = number;
        self.tracked = FxHashMap::default();
        self.epoch = Epoch::default();
        self.usage.is_exhausted = false;
        Ok(marker)
    }

    pub fn next_number(&self) -> Result<Number> {
        self.journal
            .latest
            .0
            .checked_add(1)
            .map(Number)
            .ok_or_else(|| self.journal.disk.damaged("its numbers are used up"))
    }

    pub fn pay_owed_marker(&mut self) -> Result<()> {
        let Some((note, audit)) = self.owed_marker.take() else { return Ok(()) };
        let marked = self.mark(CheckpointKind::AfterRestore, "after restore", &audit, Some(note.clone()));
        marked.map(drop).inspect_err(|_: &Error| self.owed_marker = Some((note, audit)))
    }
}
