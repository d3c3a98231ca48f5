//! Reading the journal while it grows.
//!
//! Committed records never change, so a reader needs only to know where they ended when it began, and that nothing is
//! reclaimed meanwhile.

use parking_lot::RwLockReadGuard;

use super::disk::{Disk, SegmentId};
use super::extents::Source;
use super::frame::Frame;
use super::record::{Change, CheckpointId, Marker, Record, Seq};
use crate::error::{Code, Error, Result};

/// Where the committed records ended at some moment.
#[derive(Clone, Copy)]
pub struct End {
    pub(super) segment: SegmentId,
    pub(super) offset: u64,
    pub next_seq: Seq,
    /// The newest checkpoint that was ever made.
    pub latest: CheckpointId,
}

/// The journal up to an [`End`]. Reclaiming waits until every view is dropped.
pub struct View<'a> {
    disk: &'a Disk,
    first: RwLockReadGuard<'a, SegmentId>,
    end: End,
}

/// A record, and where its saved bytes are.
pub struct Located {
    pub seq: Seq,
    pub record: Record,
    pub source: Option<Source>,
}

impl Located {
    pub(super) fn new(segment: SegmentId, frame: Frame) -> Self {
        Self { seq: frame.entry.seq, source: Source::of(segment, &frame), record: frame.entry.record }
    }

    pub fn change(&self) -> Option<&Change> {
        match &self.record {
            Record::Change(change) => Some(change),
            _ => None,
        }
    }
}

impl<'a> View<'a> {
    pub fn new(disk: &'a Disk, end: impl FnOnce() -> End) -> Self {
        Self::with(disk, || (end(), ())).0
    }

    /// `end` is called once reclaiming is held off, since that would make its answer wrong.
    pub fn with<T>(disk: &'a Disk, end: impl FnOnce() -> (End, T)) -> (Self, T) {
        // Not a fair read: a short look must not queue behind a `gc` that waits for a long diff.
        let first = disk.retention.read_recursive();
        let (end, other) = end();
        (Self { disk, first, end }, other)
    }

    pub fn disk(&self) -> &'a Disk {
        self.disk
    }

    pub fn end(&self) -> End {
        self.end
    }

    pub(super) fn segments(&self) -> impl DoubleEndedIterator<Item = SegmentId> + use<> {
        (self.first.0..=self.end.segment.0).map(SegmentId)
    }

    /// All of one segment, or an error.
    pub(super) fn read(&self, id: SegmentId) -> Result<Vec<Frame>> {
        let limit = (id == self.end.segment).then_some(self.end.offset);
        let scan = self.disk.scan(id, limit.unwrap_or(u64::MAX))?;
        if !limit.map_or(scan.is_sealed(), |limit| scan.end() == limit) {
            return Err(self.disk.damaged(&format!("journal/{} is unreadable from byte {}", id.name(), scan.end())));
        }
        Ok(scan.frames)
    }

    /// Every record, newest first. One segment is in memory at a time.
    pub fn backward(&self) -> impl Iterator<Item = Result<Located>> {
        self.segments().rev().flat_map(|segment| {
            let (frames, error) = self.read(segment).map_or_else(|error| (Vec::new(), Some(error)), |all| (all, None));
            frames.into_iter().rev().map(move |frame| Ok(Located::new(segment, frame))).chain(error.map(Err))
        })
    }

    /// Newest first.
    pub fn markers(&self) -> impl Iterator<Item = Result<Marker>> {
        self.backward().filter_map(|item| item.map(|located| located.record.marker().cloned()).transpose())
    }

    /// The newest marker that `wanted` accepts.
    pub fn find_marker(&self, wanted: impl Fn(&Marker) -> bool) -> Result<Option<Marker>> {
        self.markers().find(|marker| marker.as_ref().map_or(true, &wanted)).transpose()
    }

    /// Every record, oldest first.
    pub fn forward(&self) -> impl Iterator<Item = Result<Located>> {
        self.segments().flat_map(|segment| {
            let (frames, error) = self.read(segment).map_or_else(|error| (Vec::new(), Some(error)), |all| (all, None));
            frames.into_iter().map(move |frame| Ok(Located::new(segment, frame))).chain(error.map(Err))
        })
    }
}

pub fn unknown_checkpoint(id: &str) -> Error {
    let id: String = id.chars().take(80).collect();
    if id.starts_with("s-") || id.starts_with("r-") {
        let (what, list) = if id.starts_with('s') { ("step", "steps") } else { ("run", "runs") };
        let fix = format!("`safe-workflow {list}` lists them. Old ones go when the store is full, and at `gc`.");
        return Error::new(
            Code::UnknownCheckpoint,
            format!("there is no {what} {id:?}"),
            "Use an id that `steps` gave.",
        )
        .for_operator(fix);
    }
    let hint = "Use an id that `checkpoint` or `status` gave, or `start`.";
    Error::new(Code::UnknownCheckpoint, format!("there is no checkpoint {id:?}"), hint)
        .for_operator("`safe-workflow checkpoints` lists them. Old ones go when the store is full, and at `gc`.")
}
