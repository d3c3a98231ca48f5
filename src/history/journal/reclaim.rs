//! Making room: merging checkpoints, and dropping old runs.
//!
//! Merging removes a marker or a step's start, and with it the need for each later pre-image of bytes that were already saved before it.
//! Segments are rewritten one at a time, oldest first, so the store is valid at every instant. Each run begins a
//! segment, so dropping runs only deletes files, and works on a full disk.
//!
//! Writers go on meanwhile, since only sealed segments are touched. Readers are held off only while a file is replaced
//! or removed.

use rustc_hash::FxHashSet;

use super::disk::Disk;
use super::frame::Frame;
use super::packer::{Occasion, Packer};
use super::packs::Key;
use super::record::{CheckpointId, Extent, Marker, Record, RestoreNote, Seq, Storage};
use super::span::Span;
use super::view::{End, View};
use super::{blobs, repair, rewrite, room};
use crate::api::{CheckpointKind, Reclaimed};
use crate::error::{Code, Result};

/// Only sealed segments are packed.
const WORTH_SEALING: u64 = 256 << 10;

/// The checkpoints that never go.
#[derive(Default)]
struct Protected {
    /// The starts of the latest two runs, newest first. Runs that worked side by side count as one.
    runs: Vec<CheckpointId>,
    /// The markers around the latest restore, and the starts of the open contracts.
    others: Vec<CheckpointId>,
}

impl Protected {
    fn all(&self) -> impl Iterator<Item = CheckpointId> {
        self.runs.iter().chain(&self.others).copied()
    }
}

/// Only one may exist at a time, and no checkpoint may be made meanwhile.
pub struct Reclaimer<'a> {
    disk: &'a Disk,
    end: End,
    /// Seals the active segment, and syncs the journal.
    seal: &'a dyn Fn() -> Result<End>,
    /// The starts of the open contracts.
    pinned: Vec<CheckpointId>,
}

impl<'a> Reclaimer<'a> {
    pub fn new(disk: &'a Disk, end: End, seal: &'a dyn Fn() -> Result<End>, pinned: Vec<CheckpointId>) -> Self {
        Self { disk, end, seal, pinned }
    }

    /// Makes room for `wanted` bytes, or on a full disk for none in particular. Also says whether it got that far.
    pub fn make_room(&mut self, wanted: u64) -> Result<(Reclaimed, bool)> {
        let limit = self.disk.usage.room();
        if wanted > limit {
            return Ok((Reclaimed::default(), true));
        }
        // A fifth more than is needed, so that the next change does not start this again.
        let room = if wanted == 0 { self.bytes()? } else { limit };
        let goal = (room - room / 5).saturating_sub(wanted);
        let _upkeep = self.disk.upkeep.lock();
        self.reclaim(goal, true).map(|reclaimed| (reclaimed.clone(), reclaimed.store_bytes <= goal))
    }

    /// Merges the steps and automatic checkpoints of earlier runs. With `all`, only the protected and the named ones of the
    /// latest two runs remain, and on a disk that is short of room, what was kept for `redo` goes. The rest is packed.
    pub fn collect_garbage(&mut self, all: bool) -> Result<Reclaimed> {
        let (disk, before) = (self.disk, self.disk.usage.measure(self.disk)?);
        room::release_reserve(disk);
        let upkeep = disk.upkeep.lock();
        let mut notes = Vec::new();
        if all {
            repair::remove_what_was_set_aside(disk)?;
            let kept = room::kept_for_redo(&self.view())?.filter(|kept| room::is_pressing(disk, kept));
            for kept in kept.unwrap_or_default() {
                let _no_readers = disk.retention.write();
                notes.push(kept.give_up(disk)?);
            }
        }
        let reclaimed = self.reclaim(0, all)?;
        self.sweep(true)?;
        drop(upkeep);
        if self.end.offset > WORTH_SEALING {
            unless_full((self.seal)().map(drop))?;
        }
        unless_full(Packer::from_the_start(disk).work(Occasion::Asked, &|| false))?;
        room::take_reserve(disk);
        let store_bytes = disk.usage.measure(disk)?;
        Ok(Reclaimed { store_bytes, freed_bytes: before.saturating_sub(store_bytes), notes, ..reclaimed })
    }

    fn view(&self) -> View<'a> {
        View::new(self.disk, || self.end)
    }

    fn bytes(&self) -> Result<u64> {
        self.disk.usage.bytes(self.disk)
    }

    fn reclaim(&mut self, goal: u64, all: bool) -> Result<Reclaimed> {
        let before = self.disk.usage.measure(self.disk)?;
        let protected = self.protected()?;
        let (this_run, previous_run) = (protected.runs.first().copied(), protected.runs.last().copied());
        let may_go = |marker: &Marker| !protected.all().any(|id| id == marker.id);
        let edges = self.edges_of_runs()?;
        let is_automatic = |marker: &Marker| {
            let is_of_restore = matches!(marker.kind, CheckpointKind::BeforeRestore | CheckpointKind::AfterRestore);
            (marker.kind == CheckpointKind::Auto || (is_of_restore && !edges.contains(&marker.id)))
                && (all || Some(marker.id) < this_run)
        };
        let steps_from = this_run.filter(|_| !all).unwrap_or(CheckpointId(u64::MAX));
        let merged_checkpoints = self.merge(goal, &|marker| may_go(marker) && is_automatic(marker), steps_from)?;
        let mut dropped_checkpoints = 0;
        if all {
            dropped_checkpoints += self.drop_runs(goal, protected.all().min())?;
            // Older runs that lie after a protected checkpoint cannot be cut off, but they can be merged into it.
            dropped_checkpoints +=
                self.merge(goal, &|marker| may_go(marker) && Some(marker.id) < previous_run, steps_from)?;
        }
        let store_bytes = self.disk.usage.measure(self.disk)?;
        Ok(Reclaimed {
            merged_checkpoints,
            dropped_checkpoints,
            freed_bytes: before.saturating_sub(store_bytes),
            store_bytes,
            notes: Vec::new(),
        })
    }

    fn protected(&self) -> Result<Protected> {
        let mut protected = Protected::default();
        for located in self.view().backward() {
            let marker = match located?.record {
                Record::Marker(marker) => marker,
                Record::Joining { run, .. } => {
                    protected.runs.pop_if(|start| *start == run);
                    continue;
                }
                _ => continue,
            };
            if marker.kind == CheckpointKind::Run {
                protected.runs.push(marker.id);
            }
            if let Some(RestoreNote::Ended { undo_point, .. }) = marker.restore.filter(|_| protected.others.is_empty())
            {
                protected.others.extend([undo_point, marker.id]);
            }
        }
        protected.runs.truncate(2);
        protected.others.extend(&self.pinned);
        Ok(protected)
    }

    /// The first and the last marker between a run's end and the next run. Without them, the restores that came then
    /// would pass for that run's work.
    fn edges_of_runs(&self) -> Result<FxHashSet<CheckpointId>> {
        let (mut edges, mut between) = (FxHashSet::default(), None);
        for located in self.view().backward() {
            match located?.record {
                Record::Marker(marker) if marker.kind == CheckpointKind::Run => between = None,
                Record::Marker(Marker { id, .. }) => between.get_or_insert([id; 2])[0] = id,
                Record::RunEnded { .. } | Record::Crashed { .. } => edges.extend(between.take().into_iter().flatten()),
                _ => {}
            }
        }
        Ok(edges)
    }

    fn drop_runs(&mut self, goal: u64, oldest_protected: Option<CheckpointId>) -> Result<usize> {
        let (mut dropped, mut passed_markers) = (0, 0);
        // What the packs will give up in the sweep that follows.
        let (mut unswept, mut passed_cost) = (0, 0);
        let segments = self.view().segments();
        for id in segments {
            let frames = self.view().read(id)?;
            let first = frames.iter().find_map(marker_of);
            if self.bytes()?.saturating_sub(unswept) <= goal
                || first.is_some_and(|marker| Some(marker.id) > oldest_protected)
            {
                break;
            }
            if let [header, start, ..] = &frames[..]
                && marker_of(start).is_some_and(|marker| marker.kind == CheckpointKind::Run)
            {
                let mut oldest = self.disk.retention.write();
                while *oldest < id {
                    self.disk.journal.remove(&oldest.name())?;
                    *oldest = oldest.next();
                }
                drop(oldest);
                self.disk.journal.sync()?;
                blobs::remove_where(self.disk, |seq| seq < header.entry.seq)?;
                self.disk.usage.measure(self.disk)?;
                unswept += std::mem::take(&mut passed_cost);
                dropped += std::mem::take(&mut passed_markers);
            }
            passed_markers += frames.iter().filter_map(marker_of).count();
            let cost = |frame: &Frame| self.packed_cost(frame.entry.seq, frame.entry.record.extent()?);
            passed_cost += frames.iter().filter_map(cost).sum::<u64>();
        }
        if unswept > 0 {
            self.sweep(false)?;
        }
        Ok(dropped)
    }

    /// Returns how many markers went. The steps after the checkpoint `steps_from` stay. A full disk ends it early.
    fn merge(&mut self, goal: u64, may_go: &dyn Fn(&Marker) -> bool, steps_from: CheckpointId) -> Result<usize> {
        let may_go = |record: &Record| match record {
            Record::Step(step) => step.after < steps_from,
            record => record.marker().is_some_and(may_go),
        };
        if self.bytes()? <= goal
            || !self.view().backward().any(|it| it.is_err() || it.is_ok_and(|it| may_go(&it.record)))
        {
            return Ok(0);
        }
        let mut merged = 0;
        unless_full(self.merge_counting(goal, &may_go, &mut merged))?;
        self.sweep(false).map(|()| merged)
    }

    fn merge_counting(&mut self, goal: u64, may_go: &dyn Fn(&Record) -> bool, merged: &mut usize) -> Result<()> {
        // Only sealed segments are rewritten, and what is dropped must not be all that was durable.
        self.end = (self.seal)()?;
        // What the packs will give up in the sweep that follows.
        let (mut span, mut unswept, mut has_steps) = (Span::default(), 0, false);
        // Among runs side by side: whose changes these are, and whether they are a restore's.
        let mut turn = None;
        let segments = self.view().segments();
        for id in segments.take_while(|id| *id < self.end.segment) {
            let mut frames = self.view().read(id)?;
            let (count, mut size, mut unused) = (frames.len(), self.bytes()?.saturating_sub(unswept), Vec::new());
            let (mut is_done, markers) = (false, frames.iter().filter_map(marker_of).count());
            frames.retain_mut(|frame| match &mut frame.entry.record {
                record @ (Record::Marker(_) | Record::Step(_)) if size <= goal || !may_go(record) => {
                    (span, is_done) = (Span::default(), size <= goal);
                    has_steps |= record.marker().is_none();
                    true
                }
                // Steps can overlap, and each needs the files as it found them.
                Record::Origin { .. } if has_steps => {
                    span = Span::default();
                    true
                }
                Record::Joining { run, .. } => {
                    (turn, frame.entry.more) = (Some((Some(*run), false)), false);
                    true
                }
                // Its marker may go.
                Record::MarkedFor { .. } => (frame.entry.more = false, true).1,
                // So does each of those runs.
                Record::Origin { run, step, .. } if turn.is_some_and(|turn| turn != (*run, step.is_none())) => {
                    (span, turn) = (Span::default(), Some((*run, step.is_none())));
                    true
                }
                record => {
                    turn.take_if(|_| matches!(record, Record::Closed | Record::Crashed { .. }));
                    if let Some(extent) = span.absorb(frame.entry.seq, record) {
                        size = size.saturating_sub(self.packed_cost(frame.entry.seq, &extent).unwrap_or(extent.length));
                        unused.push((frame.entry.seq, extent));
                    }
                    !matches!(record, Record::Marker(_) | Record::Step(_))
                }
            });
            if frames.len() < count || !unused.is_empty() {
                rewrite::stage(self.disk, id, &frames)?.replace(self.disk.retention.write())?;
                *merged += markers - frames.iter().filter_map(marker_of).count();
                for (seq, _) in unused.iter().filter(|(_, extent)| extent.storage.is_blob()) {
                    blobs::remove_with_notes(self.disk, *seq);
                }
                unswept += unused.iter().filter_map(|(seq, extent)| self.packed_cost(*seq, extent)).sum::<u64>();
            }
            if is_done {
                break;
            }
        }
        Ok(())
    }

    /// Takes out of the packs, and out of the blobs, what no record needs.
    fn sweep(&self, is_thorough: bool) -> Result<()> {
        let (mut blobs, mut keys) = (FxHashSet::default(), FxHashSet::default());
        for located in self.view().backward() {
            let Some(source) = located?.source else { continue };
            blobs.insert(source.seq);
            keys.extend((source.extent.storage != Storage::Inline).then(|| source.key()));
        }
        blobs::remove_where(self.disk, |seq| seq < self.end.next_seq && !blobs.contains(&seq))?;
        let is_needed = |key: Key| keys.contains(&key) || key.0 >= self.end.next_seq.0;
        unless_full(self.disk.packs.sweep(&is_needed, is_thorough))?;
        self.disk.usage.measure(self.disk).map(drop)
    }

    /// About what the packs shrink by when this pre-image goes, if it is in them.
    fn packed_cost(&self, seq: Seq, extent: &Extent) -> Option<u64> {
        (extent.storage != Storage::Inline).then(|| self.disk.packs.cost(Key(seq.0, extent.hash)).ok()?)?
    }
}

/// A full disk ends the work early.
fn unless_full(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.code == Code::StoreFull { Ok(()) } else { Err(error) })
}

fn marker_of(frame: &Frame) -> Option<&Marker> {
    frame.entry.record.marker()
}
