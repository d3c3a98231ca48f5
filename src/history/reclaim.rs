//! Making room: merging checkpoints, and dropping old runs.
//!
//! Merging removes a marker, and with it the need for each later pre-image of bytes that were already saved before it.
//! Segments are rewritten one at a time, oldest first, so the store is valid at every instant. Each run begins a
//! segment, so dropping runs only deletes files, and works on a full disk.

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::OFlags;
use safe_workflow_fs::WsPath;

use super::blobs::{self, read_padded};
use super::coverage::{Coverage, Gain};
use super::disk::{self, SegmentId};
use super::frame::{self, Frame};
use super::record::{Change, Extent, FileKey, Kind, Marker, Number, Record, RestoreNote, Storage};
use super::recorder::{MAX_TRACKED, Recorder};
use crate::api::{CheckpointKind, Reclaimed};
use crate::error::{Code, Context, Result};

/// The checkpoints that never go.
#[derive(Default)]
struct Protected {
    /// The starts of the latest two runs, newest first.
    runs: Vec<Number>,
    /// The markers around the latest restore, and the open contract's start.
    others: Vec<Number>,
}

impl Protected {
    fn all(&self) -> impl Iterator<Item = Number> {
        self.runs.iter().chain(&self.others).copied()
    }
}

impl Recorder {
    /// Called when a change did not fit. `None` if nothing could go.
    pub(super) fn make_room(&mut self) -> Result<Option<Reclaimed>> {
        let wanted = std::mem::take(&mut self.usage.wanted);
        if self.usage.is_exempt || self.usage.is_exhausted || wanted > self.usage.limit {
            return Ok(None);
        }
        // A fifth more than is needed, so that the next change does not start this again. With nothing wanted, it was
        // the disk that filled.
        let room = if wanted == 0 { self.usage.bytes()? } else { self.usage.limit };
        let goal = (room - room / 5).saturating_sub(wanted);
        let reclaimed = self.reclaim(goal, true)?;
        self.usage.is_exhausted = reclaimed.store_bytes > goal;
        Ok((reclaimed.merged_checkpoints + reclaimed.dropped_checkpoints > 0).then_some(reclaimed))
    }

    /// Merges the automatic checkpoints of earlier runs. With `all`, only the protected and the named ones of the
    /// latest two runs remain.
    pub fn collect_garbage(&mut self, all: bool) -> Result<Reclaimed> {
        let mut reclaimed = self.reclaim(0, all)?;
        let mut used = FxHashSet::default();
        for item in self.journal.backward() {
            let entry = item?.0;
            if matches!(&entry.record, Record::Change(change) if change.extent().is_some_and(is_blob)) {
                used.insert(entry.seq);
            }
        }
        blobs::remove_where(&self.journal.disk, |seq| !used.contains(&seq))?;
        let store_bytes = self.usage.measure()?;
        reclaimed.freed_bytes += reclaimed.store_bytes.saturating_sub(store_bytes);
        Ok(Reclaimed { store_bytes, ..reclaimed })
    }

    fn reclaim(&mut self, goal: u64, all: bool) -> Result<Reclaimed> {
        let before = self.usage.measure()?;
        let protected = self.protected()?;
        let (this_run, previous_run) = (protected.runs.first().copied(), protected.runs.last().copied());
        let may_go = |marker: &Marker| !protected.all().any(|number| number == marker.number);
        let is_automatic = |marker: &Marker| {
            matches!(marker.kind, CheckpointKind::Auto | CheckpointKind::BeforeRestore | CheckpointKind::AfterRestore)
                && (all || Some(marker.number) < this_run)
        };
        let merged_checkpoints = self.merge(goal, &|marker| may_go(marker) && is_automatic(marker))?;
        let mut dropped_checkpoints = 0;
        if all {
            dropped_checkpoints += self.drop_runs(goal, protected.all().min())?;
            // Older runs that lie after a protected checkpoint cannot be cut off, but they can be merged into it.
            dropped_checkpoints += self.merge(goal, &|marker| may_go(marker) && Some(marker.number) < previous_run)?;
        }
        let store_bytes = self.usage.measure()?;
        Ok(Reclaimed {
            merged_checkpoints,
            dropped_checkpoints,
            freed_bytes: before.saturating_sub(store_bytes),
            store_bytes,
        })
    }

    fn protected(&self) -> Result<Protected> {
        let mut protected = Protected::default();
        for marker in self.journal.markers() {
            let marker = marker?;
            if marker.kind == CheckpointKind::Run && protected.runs.len() < 2 {
                protected.runs.push(marker.number);
            }
            if let Some(RestoreNote::Ended { undo_point, .. }) = marker.restore.filter(|_| protected.others.is_empty())
            {
                protected.others.extend([undo_point, marker.number]);
            }
        }
        protected.others.extend(self.pinned);
        Ok(protected)
    }

    fn drop_runs(&mut self, goal: u64, oldest_protected: Option<Number>) -> Result<usize> {
        let (mut dropped, mut passed_markers, mut passed_segments) = (0, 0, 0);
        for id in self.journal.segments() {
            let frames = self.journal.read(id)?;
            let first = frames.iter().find_map(marker_of);
            if self.usage.bytes()? <= goal || first.is_some_and(|marker| Some(marker.number) > oldest_protected) {
                break;
            }
            if let [header, start, ..] = &frames[..]
                && marker_of(start).is_some_and(|marker| marker.kind == CheckpointKind::Run)
            {
                (0..std::mem::take(&mut passed_segments)).try_for_each(|_| self.journal.remove_oldest())?;
                self.journal.disk.journal.sync()?;
                blobs::remove_where(&self.journal.disk, |seq| seq < header.entry.seq)?;
                self.usage.measure()?;
                dropped += std::mem::take(&mut passed_markers);
            }
            passed_markers += frames.iter().filter_map(marker_of).count();
            passed_segments += 1;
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
        if self.usage.bytes()? <= goal || self.journal.find_marker(may_go)?.is_none() {
            return Ok(());
        }
        // Only sealed segments are rewritten, and what is dropped must not be all that was durable.
        self.journal.roll()?;
        self.unsynced().write(&self.journal.disk)?;
        let mut span = Span::default();
        for id in self.journal.segments().rev().skip(1).collect::<Vec<_>>().into_iter().rev() {
            let mut frames = self.journal.read(id)?;
            let (count, mut size, mut unused) = (frames.len(), self.usage.bytes()?, Vec::new());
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
                unused.iter().filter(|(_, extent)| is_blob(extent)).for_each(|(seq, _)| self.usage.remove_blob(*seq));
            }
            if is_done {
                break;
            }
        }
        Ok(())
    }

    fn rewrite(&mut self, id: SegmentId, frames: &[Frame]) -> Result<()> {
        let disk = self.journal.disk.clone();
        let doing = || format!("rewrite {}", disk.journal.path().join(id.name()).display());
        let (old, staged) = (disk.open_segment(id, OFlags::RDONLY)?, "rewritten");
        let new = disk.journal.create(staged)?;
        let (mut length, mut bytes) = (0, Vec::new());
        let copied = frames.iter().enumerate().try_for_each(|(index, frame)| {
            let is_stripped = matches!(&frame.entry.record, Record::Change(change) if change.extent().is_none());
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
        disk.journal.rename(staged, &id.name())?;
        self.usage.release(old.metadata().cannot(doing)?.len().saturating_sub(length));
        disk.journal.sync()
    }
}

fn marker_of(frame: &Frame) -> Option<&Marker> {
    match &frame.entry.record {
        Record::Marker(marker) => Some(marker),
        _ => None,
    }
}

fn is_blob(extent: &Extent) -> bool {
    extent.storage != Storage::Inline
}

/// What the records since the last remaining marker have saved.
#[derive(Default)]
struct Span {
    files: FxHashMap<FileKey, Coverage>,
    /// A creation's record does not say which file it made. The next record at that path does.
    created: FxHashSet<WsPath>,
}

impl Span {
    /// Takes the change's extent out if it is not needed.
    fn absorb(&mut self, change: &mut Change) -> Option<Extent> {
        if self.files.len() + self.created.len() >= MAX_TRACKED {
            *self = Self::default();
        }
        let Some(before) = change.before().copied() else {
            self.created.insert(change.path().clone());
            return None;
        };
        if self.created.remove(change.path()) && !before.has_other_names() && !matches!(change, Change::Link { .. }) {
            self.files.insert(before.file, Coverage::born());
        }
        match change {
            Change::Rename { .. } if before.kind == Kind::Directory => self.created.clear(),
            Change::Rename { exchanged: Some(_), .. } => self.created.clear(),
            Change::Rename { to, .. } => drop(self.created.remove(to)),
            _ => {}
        }
        let coverage = self.files.entry(before.file).or_default();
        let is_needless = change.extent().is_some_and(|extent| coverage.needs(extent.range(), before.size).is_none());
        let taken = is_needless.then(|| change.take_extent()).flatten();
        coverage.add(Gain::of(change));
        if matches!(change, Change::Remove { .. }) && !before.has_other_names() {
            self.files.remove(&before.file);
        }
        taken
    }
}
