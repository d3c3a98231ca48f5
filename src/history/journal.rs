//! The journal: one sequence of records, in segment files of bounded size.
//!
//! Records are appended in groups, one to a system call. A group is flushed before its change is made, and is then
//! either committed or cut off again, so only the last group can ever describe a change that did not happen.

use std::fs::File;
use std::sync::Arc;

use rustix::fs::OFlags;
use safe_workflow_fs::Stat;

use super::disk::{self, Disk, SegmentId};
use super::frame::{self, Frame};
use super::record::{Entry, Marker, Number, Record, Seq};
use crate::error::{Code, Context, Error, Result};

/// These bound what start-up reads, and what reclaiming rewrites at a time.
const SEGMENT_BYTES: u64 = 8 << 20;
const SEGMENT_FRAMES: usize = 2048;
const FLUSH_AT: usize = 1 << 20;

pub struct Journal {
    pub disk: Arc<Disk>,
    first: SegmentId,
    active: SegmentId,
    file: Arc<File>,
    /// The end of the last committed group.
    committed: Position,
    /// The end of the open group, buffer included.
    position: Position,
    buffer: Vec<u8>,
    /// A write failed, and what it left may still follow `committed`.
    has_stump: bool,
    /// Earlier segments that have not been synced since they were filled.
    filled: Vec<SegmentId>,
    pub latest: Number,
}

#[derive(Clone, Copy)]
pub struct Position {
    pub offset: u64,
    pub frames: usize,
    pub next_seq: Seq,
}

/// Where a record's inline bytes are.
#[derive(Clone, Copy, Debug)]
pub struct Location {
    pub segment: SegmentId,
    pub offset: u64,
}

impl Journal {
    pub fn create(disk: &Disk) -> Result<()> {
        let (file, _) = begin_segment(disk, SegmentId(1), Seq(0), Number(0))?;
        disk::sync(&file).cannot(|| "create the journal")?;
        disk.finish_creating()
    }

    /// Continues the segment `active` at `position`.
    pub fn resume(
        disk: Arc<Disk>,
        first: SegmentId,
        active: SegmentId,
        position: Position,
        latest: Number,
    ) -> Result<Self> {
        let file = Arc::new(disk.open_segment(active, OFlags::RDWR)?);
        let (buffer, filled) = (Vec::new(), Vec::new());
        Ok(Self { disk, first, active, file, committed: position, position, buffer, has_stump: false, filled, latest })
    }

    /// Starts a group.
    pub fn begin(&mut self) -> Result<()> {
        self.cut_stump()?;
        if self.committed.offset >= SEGMENT_BYTES || self.committed.frames >= SEGMENT_FRAMES {
            self.roll()?;
        }
        Ok(())
    }

    /// Fails if the store was deleted, since what is written then is lost.
    pub fn check_present(&self) -> Result<()> {
        if Stat::of(&self.file).cannot(|| "read the journal")?.nlink > 0 {
            return Ok(());
        }
        let message = format!("{} was deleted, so changes cannot be recorded", self.disk.checkpoints.path().display());
        Err(Error::new(Code::StoreDamaged, message, "The person has to restart the guard.")
            .for_operator("Restart the guard: it makes a new store."))
    }

    pub fn next_seq(&self) -> Seq {
        self.position.next_seq
    }

    /// Returns the bytes that the record takes.
    pub fn append(&mut self, record: Record, data: &[u8], more: bool) -> Result<u64> {
        if self.buffer.len() >= FLUSH_AT {
            self.flush()?;
        }
        let before = self.buffer.len();
        let entry = Entry { seq: self.position.next_seq, more, record };
        frame::encode(&entry, data, &mut self.buffer).cannot(|| "record the change")?;
        let length = (self.buffer.len() - before) as u64;
        let Position { offset, frames, next_seq } = self.position;
        self.position = Position { offset: offset + length, frames: frames + 1, next_seq: next_seq.next() };
        Ok(length)
    }

    /// After this, the group outlives the process.
    pub fn flush(&mut self) -> Result<()> {
        let written = disk::write_at(&self.file, &self.buffer, self.position.offset - self.buffer.len() as u64);
        self.buffer.clear();
        self.buffer.shrink_to(2 * FLUSH_AT);
        written.cannot(|| format!("write to the journal in {}", self.disk.checkpoints.path().display()))
    }

    pub fn commit(&mut self) {
        self.committed = self.position;
    }

    /// Takes the open group back, and returns the bytes that it took.
    pub fn roll_back(&mut self) -> u64 {
        let length = self.position.offset - self.committed.offset;
        self.position = self.committed;
        self.buffer.clear();
        self.has_stump |= length > 0;
        // If this fails, so does every `begin` until it works.
        self.cut_stump().ok();
        length
    }

    /// Appends one record as a group of its own, and returns the bytes that it takes.
    pub fn write(&mut self, record: Record) -> Result<u64> {
        self.begin()?;
        self.write_here(record)
    }

    fn write_here(&mut self, record: Record) -> Result<u64> {
        let written = self.append(record, &[], false).and_then(|length| self.flush().map(|()| length));
        match written {
            Ok(_) => self.commit(),
            Err(_) => drop(self.roll_back()),
        }
        written
    }

    fn cut_stump(&mut self) -> Result<()> {
        if self.has_stump {
            self.file.set_len(self.committed.offset).cannot(|| "cut a failed record off the journal")?;
            self.has_stump = false;
        }
        Ok(())
    }

    /// Ends the active segment. Its successor is made first, so that a sealed segment always has one.
    pub fn roll(&mut self) -> Result<()> {
        self.cut_stump()?;
        let (next, header_seq) = (self.active.next(), self.committed.next_seq.next());
        let begun = begin_segment(&self.disk, next, header_seq, self.latest);
        let (file, offset) = begun.and_then(|begun| self.write_here(Record::End).map(|_| begun)).inspect_err(|_| {
            self.disk.journal.remove(&next.name()).ok();
        })?;
        self.filled.push(self.active);
        (self.active, self.file) = (next, Arc::new(file));
        self.position = Position { offset, frames: 1, next_seq: header_seq.next() };
        self.commit();
        Ok(())
    }

    /// The filled segments and the active one, which have to be synced for the record named to be durable.
    pub fn unsynced(&self) -> (Vec<SegmentId>, Arc<File>, Seq) {
        (self.filled.clone(), self.file.clone(), Seq(self.committed.next_seq.0.saturating_sub(1)))
    }

    pub fn note_synced(&mut self, segments: &[SegmentId]) {
        self.filled.retain(|id| !segments.contains(id));
    }

    pub fn segments(&self) -> impl DoubleEndedIterator<Item = SegmentId> + use<> {
        (self.first.0..=self.active.0).map(SegmentId)
    }

    pub fn remove_oldest(&mut self) -> Result<()> {
        self.disk.journal.remove(&self.first.name())?;
        self.first = self.first.next();
        Ok(())
    }

    /// All of one segment, or an error.
    pub fn read(&self, id: SegmentId) -> Result<Vec<Frame>> {
        let mut scan = self.disk.scan(id)?;
        let is_whole = if id == self.active {
            scan.frames.retain(|frame| frame.end <= self.committed.offset);
            scan.end() == self.committed.offset
        } else {
            scan.fault.is_none() && scan.frames.last().is_some_and(|frame| frame.entry.record == Record::End)
        };
        if !is_whole {
            return Err(self.disk.damaged(&format!("journal/{} is unreadable from byte {}", id.name(), scan.end())));
        }
        Ok(scan.frames)
    }

    /// Every record, newest first. One segment is in memory at a time.
    pub fn backward(&self) -> impl Iterator<Item = Result<(Entry, Location)>> {
        self.segments().rev().flat_map(|segment| {
            let (frames, error) = self.read(segment).map_or_else(|error| (Vec::new(), Some(error)), |all| (all, None));
            let located = move |frame: Frame| Ok((frame.entry, Location { segment, offset: frame.data_start }));
            frames.into_iter().rev().map(located).chain(error.map(Err))
        })
    }

    /// Newest first.
    pub fn markers(&self) -> impl Iterator<Item = Result<Marker>> {
        self.backward().filter_map(|item| match item {
            Ok((Entry { record: Record::Marker(marker), .. }, _)) => Some(Ok(marker)),
            Ok(_) => None,
            Err(error) => Some(Err(error)),
        })
    }

    /// The newest marker that `wanted` accepts.
    pub fn find_marker(&self, wanted: impl Fn(&Marker) -> bool) -> Result<Option<Marker>> {
        self.markers().find(|marker| marker.as_ref().map_or(true, &wanted)).transpose()
    }
}

fn begin_segment(disk: &Disk, id: SegmentId, seq: Seq, latest: Number) -> Result<(File, u64)> {
    let doing = || format!("write to the journal in {}", disk.checkpoints.path().display());
    let mut header = Vec::new();
    frame::encode(&Entry { seq, more: false, record: Record::Header { latest } }, &[], &mut header).cannot(doing)?;
    let file = disk.journal.create(&id.name())?;
    disk::write_at(&file, &header, 0).cannot(doing)?;
    Ok((file, header.len() as u64))
}
