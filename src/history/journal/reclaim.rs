//! Making room: merging checkpoints, and dropping old runs.
//!
//! Merging removes a marker, and with it the need for each later pre-image of bytes that were already saved before it.
//! Segments are rewritten one at a time, oldest first, so the store is valid at every instant. Each run begins a
//! segment, so dropping runs only deletes files, and works on a full disk.
//!
//! Writers go on meanwhile, since only sealed segments are touched. Readers are held off only while a file is replaced
//! or removed.

use rustc_hash::FxHashSet;
use rustix::fs::OFlags;

use super::blobs::{self, read_padded};
use super::disk::{self, Disk, SegmentId};
use super::frame::{self, Frame};
use super::record::{CheckpointId, Extent, Marker, Record, RestoreNote, Storage};
use super::span::Span;
use super::view::{End, View};
use crate::api::{CheckpointKind, Reclaimed};
use crate::error::{Code, Context, Result};

/// The checkpoints that never go.
#[derive(Default)]
struct Protected {
    /// The starts of the latest two runs, newest first.
    runs: Vec<CheckpointId>,
    /// The markers around the latest restore, and the open contract's start.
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
    /// The open contract's start.
    pinned: Option<CheckpointId>,
}

impl<'a> Reclaimer<'a> {
    pub fn new(disk: &'a Disk, end: End, seal: &'a dyn Fn() -> Result<End>, pinned: Option<CheckpointId>) -> Self {
        Self { disk, end, seal, pinned }
    }

    /// Makes room for `wanted` bytes, or on a full disk for none in particular. Also says whether it got that far.
    pub fn make_room(&mut self, wanted: u64) -> Result<(Reclaimed, bool)> {
        let limit = self.disk.usage.limit();
        if wanted > limit {
            return Ok((Reclaimed::default(), true));
        }
        // A fifth more than is needed, so that the next change does not start this again.
        let room = if wanted == 0 { self.bytes()? } else { limit };
        let goal = (room - room / 5).saturating_sub(wanted);
        self.reclaim(goal, true).map(|reclaimed| (reclaimed.clone(), reclaimed.store_bytes <= goal))
    }

    /// Merges the automatic checkpoints of earlier runs. With `all`, only the protected and the named ones of the
    /// latest two runs remain.
    pub fn collect_garbage(&mut self, all: bool) -> Result<Reclaimed> {
        let mut reclaimed = self.reclaim(0, all)?;
        let mut used = FxHashSet::default();
        for located in self.view().backward() {
            let located = located?;
            used.extend(located.record.extent().filter(|extent| is_blob(extent)).map(|_| located.seq));
        }
        blobs::remove_where(self.disk, |seq| seq < self.end.next_seq && !used.contains(&seq))?;
        let store_bytes = self.disk.usage.measure(self.disk)?;
        reclaimed.freed_bytes += reclaimed.store_bytes.saturating_sub(store_bytes);
        Ok(Reclaimed { store_bytes, ..reclaimed })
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
        let is_automatic = |marker: &Marker| {
            matches!(marker.kind, CheckpointKind::Auto | CheckpointKind::BeforeRestore | CheckpointKind::AfterRestore)
                && (all || Some(marker.id) < this_run)
        };
        let merged_checkpoints = self.merge(goal, &|marker| may_go(marker) && is_automatic(marker))?;
        let mut dropped_checkpoints = 0;
        if all {
            dropped_checkpoints += self.drop_runs(goal, protected.all().min())?;
            // Older runs that lie after a protected checkpoint cannot be cut off, but they can be merged into it.
            dropped_checkpoints += self.merge(goal, &|marker| may_go(marker) && Some(marker.id) < previous_run)?;
        }
        let store_bytes = self.disk.usage.measure(self.disk)?;
        Ok(Reclaimed {
            merged_checkpoints,
            dropped_checkpoints,
            freed_bytes: before.saturating_sub(store_bytes),
            store_bytes,
        })
    }

    fn protected(&self) -> Result<Protected> {
        let mut protected = Protected::default();
        for marker in self.view().markers() {
            let marker = marker?;
            if marker.kind == CheckpointKind::Run && protected.runs.len() < 2 {
                protected.runs.push(marker.id);
            }
            if let Some(RestoreNote::Ended { undo_point, .. }) = marker.restore.filter(|_| protected.others.is_empty())
            {
                protected.others.extend([undo_point, marker.id]);
            }
        }
        protected.others.extend(self.pinned);
        Ok(protected)
    }

    fn drop_runs(&mut self, goal: u64, oldest_protected: Option<CheckpointId>) -> Result<usize> {
        let (mut dropped, mut passed_markers) = (0, 0);
        let segments = self.view().segments();
        for id in segments {
            let frames = self.view().read(id)?;
            let first = frames.iter().find_map(marker_of);
            if self.bytes()? <= goal || first.is_some_and(|marker| Some(marker.id) > oldest_protected) {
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
                dropped += std::mem::take(&mut passed_markers);
            }
            passed_markers += frames.iter().filter_map(marker_of).count();
        }
        Ok(dropped)
    }

    /// Returns how many markers went. A full disk ends it early.
    fn merge(&mut self, goal: u64, may_go: &dyn Fn(&Marker) -> bool) -> Result<usize> {
        let mut merged = 0;
        match self.merge_counting(goal, may_go, &mut merged) {
            Err(error) if error.code != Code::StoreFull => Err(error),
            _ => Ok(merged),
        }
    }

    fn merge_counting(&mut self, goal: u64, may_go: &dyn Fn(&Marker) -> bool, merged: &mut usize) -> Result<()> {
        if self.bytes()? <= goal || self.view().find_marker(may_go)?.is_none() {
            return Ok(());
        }
        // Only sealed segments are rewritten, and what is dropped must not be all that was durable.
        self.end = (self.seal)()?;
        let mut span = Span::default();
        let segments = self.view().segments();
        for id in segments.take_while(|id| *id < self.end.segment) {
            let mut frames = self.view().read(id)?;
            let (count, mut size, mut unused) = (frames.len(), self.bytes()?, Vec::new());
            let mut is_done = false;
            frames.retain_mut(|frame| match &mut frame.entry.record {
                Record::Marker(marker) if size > goal && may_go(marker) => false,
                Record::Marker(_) => {
                    (span, is_done) = (Span::default(), size <= goal);
                    true
                }
                Record::Change(change) => {
                    if let Some(extent) = span.absorb(change) {
                        size = size.saturating_sub(extent.length);
                        unused.push((frame.entry.seq, extent));
                    }
                    true
                }
                _ => true,
            });
            if frames.len() < count || !unused.is_empty() {
                self.rewrite(id, &frames)?;
                *merged += count - frames.len();
                for (seq, _) in unused.iter().filter(|(_, extent)| is_blob(extent)) {
                    blobs::remove(self.disk, &blobs::name(*seq));
                }
            }
            if is_done {
                break;
            }
        }
        Ok(())
    }

    fn rewrite(&self, id: SegmentId, frames: &[Frame]) -> Result<()> {
        let disk = self.disk;
        let doing = || format!("rewrite {}", disk.journal.path().join(id.name()).display());
        let (old, staged) = (disk.open_segment(id, OFlags::RDONLY)?, "rewritten");
        let new = disk.journal.create(staged)?;
        let (mut length, mut bytes) = (0, Vec::new());
        let copied = frames.iter().enumerate().try_for_each(|(index, frame)| {
            let is_stripped = frame.entry.record.extent().is_none();
            let mut data = vec![0; if is_stripped { 0 } else { (frame.end - frame.data_start) as usize }];
            read_padded(&old, &mut data, frame.data_start)?;
            frame::encode(&frame.entry, &data, &mut bytes)?;
            if bytes.len() as u64 >= blobs::CHUNK || index + 1 == frames.len() {
                disk::write_at(&new, &bytes, length)?;
                length += std::mem::take(&mut bytes).len() as u64;
            }
            Ok(())
        });
        copied.and_then(|()| disk::sync(&new)).cannot(doing).inspect_err(|_| drop(disk.journal.remove(staged)))?;
        let no_readers = disk.retention.write();
        disk.journal.rename(staged, &id.name())?;
        drop(no_readers);
        disk.usage.release(old.metadata().cannot(doing)?.len().saturating_sub(length));
        disk.journal.sync()
    }
}

fn marker_of(frame: &Frame) -> Option<&Marker> {
    frame.entry.record.marker()
}

fn is_blob(extent: &Extent) -> bool {
    extent.storage != Storage::Inline
}
