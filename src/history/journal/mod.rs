//! The journal: one sequence of records, in segment files of bounded size.
//!
//! Records are appended in groups, one to a system call. A group is flushed before its change is made, and is then
//! either committed or cut off again, so only the last group can ever describe a change that did not happen.

mod blobs;
mod coverage;
mod disk;
mod extents;
mod frame;
mod fsck;
#[cfg(test)]
mod fuzz;
mod holes;
mod moment;
mod packer;
mod packing;
mod packs;
mod power;
mod reclaim;
pub mod record;
mod recovery;
mod repair;
mod rewrite;
pub mod room;
mod span;
mod sync;
mod touched;
mod usage;
mod view;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use blobs::StagedBlob;
pub use coverage::{Coverage, MAX_TRACKED};
pub use disk::Disk;
use disk::SegmentId;
pub use extents::{ExtentReader, Source};
use frame::Frame;
pub use fsck::check;
pub use holes::{CHUNK, data_in, read_padded};
pub use moment::Moment;
pub use packer::unless_damaged;
pub use packing::Packing;
pub use power::{Outage, wait_for_file_time};
pub use reclaim::Reclaimer;
use record::{CheckpointId, JournalEntry, Record, Seq};
pub use recovery::{Ending, MAX_UNSETTLED, open};
pub use repair::repair;
use rustix::fs::OFlags;
use safe_workflow_fs::Stat;
pub use sync::Head;
pub use touched::Touched;
pub use usage::allocated;
pub use view::{End, Located, View, unknown_checkpoint};

use crate::error::{Code, Context, Error, Result};

/// These bound what start-up reads, and what reclaiming rewrites at a time.
const SEGMENT_BYTES: u64 = 8 << 20;
const SEGMENT_FRAMES: usize = 2048;
/// No marker takes more.
pub const MARKER_BYTES: u64 = 4 << 10;
const FLUSH_AT: usize = 1 << 20;
/// How long the journal counts as present. A change in that time loses no more than one just before it would have.
const SEEN_FOR: Duration = Duration::from_millis(1);

/// The end of the journal, where records are appended.
pub struct Journal {
    disk: Arc<Disk>,
    active: SegmentId,
    file: Arc<File>,
    /// The end of the last committed group.
    committed: Position,
    /// The end of the open group, buffer included.
    position: Position,
    buffer: Vec<u8>,
    /// A write failed, and what it left may still follow `committed`.
    has_stump: bool,
    /// The records that have a blob which is not yet synced, those of the open group last.
    unsynced_blobs: Vec<Seq>,
    /// Earlier segments that have not been synced since they were filled.
    unsynced_segments: Vec<SegmentId>,
    touched: Touched,
    /// When the latest change was made, unless a record that has a time speaks for it.
    changed_at: Option<Instant>,
    /// The last record that is known to be on the disk.
    durable: Seq,
    seen_at: Option<Instant>,
    latest: CheckpointId,
}

#[derive(Clone, Copy)]
struct Position {
    offset: u64,
    frames: usize,
    next_seq: Seq,
}

impl Journal {
    fn create(disk: &Disk) -> Result<()> {
        let (file, _) = begin_segment(disk, SegmentId(1), Seq(0), CheckpointId(0))?;
        disk::sync(&file).cannot(|| "create the journal")?;
        disk.finish_creating()
    }

    /// Continues the segment `active` at `position`.
    fn resume(disk: Arc<Disk>, active: SegmentId, position: Position, latest: CheckpointId) -> Result<Self> {
        Ok(Self {
            file: Arc::new(disk.open_segment(active, OFlags::RDWR)?),
            disk,
            active,
            committed: position,
            position,
            buffer: Vec::new(),
            has_stump: false,
            unsynced_blobs: Vec::new(),
            unsynced_segments: Vec::new(),
            touched: Touched::default(),
            changed_at: None,
            durable: Seq(0),
            seen_at: None,
            latest,
        })
    }

    pub fn disk(&self) -> &Arc<Disk> {
        &self.disk
    }

    pub fn end(&self) -> End {
        let Position { offset, next_seq, .. } = self.committed;
        End { segment: self.active, offset, next_seq, latest: self.latest }
    }

    /// Fails if the store was deleted, since what is written then is lost.
    pub fn check_present(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.seen_at.is_some_and(|seen| now < seen + SEEN_FOR) {
            return Ok(());
        }
        if Stat::of(&self.file).cannot(|| "read the journal")?.nlink > 0 {
            self.seen_at = Some(now);
            return Ok(());
        }
        let message = format!("{} was deleted, so changes cannot be recorded", self.disk.checkpoints.path().display());
        Err(Error::new(Code::StoreDamaged, message, "The person has to restart the guard.")
            .for_operator("Restart the guard: it makes a new store."))
    }

    /// Fails unless a change of `more` bytes fits under the size limit.
    pub fn admit(&self, more: u64) -> Result<()> {
        self.disk.usage.admit(&self.disk, more, self.disk.usage.kept_for_markers())
    }

    /// Fails unless a marker fits under the size limit.
    pub fn admit_marker(&self) -> Result<()> {
        self.disk.usage.admit(&self.disk, MARKER_BYTES, 0)
    }

    /// Counts `bytes` that are kept elsewhere in the store against the limit, in place of those counted before.
    pub fn count_elsewhere(&self, bytes: u64) {
        self.disk.usage.set_elsewhere(bytes);
    }

    /// Adds a record to the open group, or opens one. `more` says that the group goes on.
    pub fn append(&mut self, record: Record, saved: Saved, more: bool) -> Result<Located> {
        if !self.has_open_group() {
            self.cut_stump()?;
            if self.committed.offset >= SEGMENT_BYTES || self.committed.frames >= SEGMENT_FRAMES {
                self.roll()?;
            }
        }
        self.append_here(record, saved, more)
    }

    fn append_here(&mut self, record: Record, saved: Saved, more: bool) -> Result<Located> {
        if self.buffer.len() >= FLUSH_AT {
            self.flush()?;
        }
        let Position { offset, frames, next_seq: seq } = self.position;
        let inline = match saved {
            Saved::Nothing => Vec::new(),
            Saved::Inline(bytes) => bytes,
            Saved::Blob(blob) => {
                blob.adopt(seq)?;
                self.unsynced_blobs.push(seq);
                Vec::new()
            }
        };
        match &record {
            Record::Change(change) => {
                self.touched.note(change);
                self.changed_at = Some(Instant::now());
            }
            Record::Marker(_) | Record::Closed => self.changed_at = None,
            _ => {}
        }
        let (entry, before) = (JournalEntry { seq, more, record }, self.buffer.len());
        frame::encode(&entry, &inline, &mut self.buffer).cannot(|| "record the change")?;
        let end = offset + (self.buffer.len() - before) as u64;
        self.disk.usage.add(end - offset);
        self.position = Position { offset: end, frames: frames + 1, next_seq: seq.next() };
        Ok(Located::new(self.active, Frame { entry, data_start: end - inline.len() as u64, end }))
    }

    /// After this, the group outlives the process.
    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let written = disk::write_at(&self.file, &self.buffer, self.position.offset - self.buffer.len() as u64);
        self.buffer.clear();
        self.buffer.shrink_to(2 * FLUSH_AT);
        written.cannot(|| format!("write to the journal in {}", self.disk.checkpoints.path().display()))
    }

    pub fn commit(&mut self) {
        self.committed = self.position;
    }

    /// Takes the open group back, with its blobs.
    pub fn roll_back(&mut self) {
        let length = self.position.offset - self.committed.offset;
        self.disk.usage.release(length);
        self.position = self.committed;
        self.buffer.clear();
        while let Some(seq) = self.unsynced_blobs.pop_if(|seq| *seq >= self.committed.next_seq) {
            blobs::remove_with_notes(&self.disk, seq);
        }
        self.has_stump |= length > 0;
        // If this fails, so does every `append` until it works.
        self.cut_stump().ok();
    }

    pub fn has_open_group(&self) -> bool {
        self.position.offset > self.committed.offset
    }

    /// Appends one of the small records that keep the journal readable, as a group of its own.
    pub fn write(&mut self, record: Record) -> Result<()> {
        let marker = record.marker().map(|marker| marker.id);
        let appended = self.append(record, Saved::Nothing, false);
        self.end_group(appended).inspect(|_| self.latest = marker.unwrap_or(self.latest))
    }

    fn end_group(&mut self, appended: Result<Located>) -> Result<()> {
        let written = appended.and_then(|_| self.flush());
        written.inspect(|_| self.commit()).inspect_err(|_| self.roll_back())
    }

    fn cut_stump(&mut self) -> Result<()> {
        if self.has_stump {
            self.file.set_len(self.committed.offset).cannot(|| "cut a failed record off the journal")?;
            self.has_stump = false;
        }
        Ok(())
    }

    /// Seals the active segment. Its successor is made first, so that a sealed segment always has one.
    pub fn roll(&mut self) -> Result<()> {
        self.cut_stump()?;
        let (next, header_seq) = (self.active.next(), self.committed.next_seq.next());
        let begun = begin_segment(&self.disk, next, header_seq, self.latest).and_then(|begun| {
            let appended = self.append_here(Record::End, Saved::Nothing, false);
            self.end_group(appended).map(|_| begun)
        });
        let (file, offset) = begun.inspect_err(|_| drop(self.disk.journal.remove(&next.name())))?;
        self.unsynced_segments.push(self.active);
        (self.active, self.file) = (next, Arc::new(file));
        self.position = Position { offset, frames: 1, next_seq: header_seq.next() };
        self.commit();
        Ok(())
    }
}

/// Where the bytes of a record's extent are, before the record is appended.
pub enum Saved {
    Nothing,
    Inline(Vec<u8>),
    Blob(StagedBlob),
}

fn begin_segment(disk: &Disk, id: SegmentId, seq: Seq, latest: CheckpointId) -> Result<(File, u64)> {
    let doing = || format!("write to the journal in {}", disk.checkpoints.path().display());
    let mut header = Vec::new();
    frame::encode(&JournalEntry { seq, more: false, record: Record::Header { latest } }, &[], &mut header)
        .cannot(doing)?;
    let file = disk.journal.create(&id.name())?;
    disk::write_at(&file, &header, 0).cannot(doing)?;
    Ok((file, header.len() as u64))
}
