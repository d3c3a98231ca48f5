//! Moves pre-images from where the writer left them into the packs, and hashes those that stay.
//!
//! It works from the files alone and only on records that are synced, so it needs nothing of the writer's. A blob stays
//! whole while it is the only recent version of its path: it would share no chunk, and a whole blob can be given back
//! on a full disk.

use std::time::Duration;

use parking_lot::RwLockWriteGuard;
use rustc_hash::FxHashMap;
use safe_workflow_fs::WsPath;

use super::disk::{self, Disk, SegmentId};
use super::extents::{ExtentReader, Source};
use super::frame::Scan;
use super::packs::{MAX_PACKED, Writer};
use super::record::{Seq, Storage};
use super::{blobs, rewrite};
use crate::api::CheckpointKind;
use crate::error::{Code, Context, Error, Result};

/// Names the first segment that may have work left, so that a start does not read them all.
const CURSOR: &str = "next";
/// Less than this is not worth a pack and its syncs, unless it lies in so many segments.
const WORTHWHILE: u64 = 1 << 20;
const MANY_SEGMENTS: usize = 64;
/// A pack is finished once it is this large, or once this much has gone into it.
const PACK_BYTES: u64 = 8 << 20;
const BATCH_BYTES: u64 = 64 << 20;
/// A pack's table is in memory until it is finished, so each frame counts as this many bytes.
const FRAME_BYTES: u64 = 4 << 10;
/// A shorter pre-image stays in its frame, since a pack would spend more on naming it.
const MIN_PACKED: u64 = 128;
/// Segments wait for a quiet moment until they hold this much.
const BACKLOG: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// Changes are being made.
    Busy,
    Quiet,
    /// A person waits for the guard to end.
    Exit,
    /// `gc`: everything that can be packed.
    Asked,
}

struct Blob {
    source: Source,
    path: WsPath,
    /// How many runs had begun before it.
    run: u64,
    is_hashed: bool,
}

pub struct Packer<'a> {
    disk: &'a Disk,
    /// Where the survey goes on, and the last record that it saw.
    next: SegmentId,
    seen: Option<Seq>,
    runs: u64,
    cursor: SegmentId,
    blobs: Vec<Blob>,
    /// Sealed segments, and their inline bytes.
    segments: Vec<(SegmentId, u64)>,
}

impl<'a> Packer<'a> {
    /// Goes on from where the last packer stopped.
    pub fn resume(disk: &'a Disk) -> Self {
        let noted = disk.packs.dir().read(CURSOR).ok().flatten().and_then(|bytes| disk::decode_word(&bytes));
        let cursor = SegmentId(noted.unwrap_or(0));
        Self { next: cursor, cursor, ..Self::from_the_start(disk) }
    }

    pub fn from_the_start(disk: &'a Disk) -> Self {
        let (next, cursor) = (SegmentId(0), SegmentId(0));
        Self { disk, next, seen: None, runs: 0, cursor, blobs: Vec::new(), segments: Vec::new() }
    }

    pub fn has_work_for_a_quiet_moment(&self) -> bool {
        self.has_waiting_segments() || !self.due_blobs(Occasion::Quiet).is_empty()
    }

    fn has_waiting_segments(&self) -> bool {
        self.segments.iter().map(|(_, bytes)| bytes).sum::<u64>() >= WORTHWHILE || self.segments.len() >= MANY_SEGMENTS
    }

    /// Fails with [`Code::Cancelled`] soon after `must_stop` says so. What it had finished stays done.
    pub fn work(&mut self, occasion: Occasion, must_stop: &dyn Fn() -> bool) -> Result<()> {
        let go_on = &|| match must_stop() {
            true => Err(Error::new(Code::Cancelled, "packing was stopped", "It goes on with the next guard.")),
            false => Ok(()),
        };
        let _packing = self.disk.packing.lock();
        self.survey(go_on)?;
        let mut due = self.due_blobs(occasion);
        let mut segments = self.due_segments(occasion);
        let bytes: u64 = due.iter().map(|source| source.extent.length).sum();
        if bytes < WORTHWHILE && segments.is_empty() && occasion != Occasion::Asked {
            due.clear();
        }
        let stays = |blob: &Blob| due.binary_search_by_key(&blob.source.seq, |source| source.seq).is_err();
        for blob in self.blobs.iter_mut().filter(|blob| !blob.is_hashed && stays(blob)) {
            unless_damaged(blobs::note_hash(self.disk, &blob.source, go_on))?;
            blob.is_hashed = true;
        }
        self.blobs.retain(|blob| blob.source.extent.length <= BATCH_BYTES);
        while !due.is_empty() || !segments.is_empty() {
            self.pack(&mut due, &mut segments, go_on)?;
            safe_workflow_fuse::release_freed_memory();
        }
        self.note_cursor()
    }

    fn survey(&mut self, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
        let durable = self.disk.read_head()?;
        self.next = self.next.max(*self.disk.retention.read_recursive());
        while self.disk.has_segment(self.next) {
            go_on()?;
            let scan = unless_damaged(self.disk.scan(self.next, u64::MAX))?.unwrap_or_default();
            let mut inline = 0;
            for frame in scan.frames.iter().take_while(|frame| frame.entry.seq <= durable) {
                inline += Some(frame.end - frame.data_start).filter(|length| *length >= MIN_PACKED).unwrap_or(0);
                if Some(frame.entry.seq) <= self.seen {
                    continue;
                }
                self.seen = Some(frame.entry.seq);
                let record = &frame.entry.record;
                self.runs += u64::from(record.marker().is_some_and(|marker| marker.kind == CheckpointKind::Run));
                let source = Source::of(self.next, frame).filter(|source| blobs::exists(self.disk, source));
                let blob = source.zip(record.path().cloned());
                self.blobs.extend(blob.map(|(source, path)| Blob { source, path, run: self.runs, is_hashed: false }));
            }
            // A segment is complete once its successor is synced. One that is not sealed by then is damaged.
            let later = unless_damaged(self.disk.scan(self.next.next(), 64))?.unwrap_or_default();
            if later.frames.first().is_none_or(|header| header.entry.seq > durable) {
                break;
            }
            self.segments.extend((inline > 0 && scan.is_sealed()).then_some((self.next, inline)));
            self.next = self.next.next();
        }
        Ok(())
    }

    /// Oldest first.
    fn due_blobs(&self, occasion: Occasion) -> Vec<Source> {
        let mut versions = FxHashMap::<_, usize>::default();
        self.blobs.iter().for_each(|blob| *versions.entry(&blob.path).or_default() += 1);
        let is_due = |blob: &&Blob| match occasion {
            Occasion::Asked => blob.source.extent.length <= MAX_PACKED,
            _ if blob.source.extent.length > BATCH_BYTES => false,
            Occasion::Quiet if blob.run + 2 <= self.runs => true,
            _ => versions[&blob.path] > 1,
        };
        self.blobs.iter().filter(is_due).map(|blob| blob.source).collect()
    }

    fn due_segments(&self, occasion: Occasion) -> Vec<SegmentId> {
        let waiting: u64 = self.segments.iter().map(|(_, bytes)| bytes).sum();
        let mut allowance = match occasion {
            Occasion::Asked => u64::MAX,
            _ if !self.has_waiting_segments() => 0,
            Occasion::Busy if waiting < BACKLOG.min(self.disk.usage.limit() / 4) => 0,
            // Enough that a row of short runs keeps up, and too little to be felt.
            Occasion::Exit => 4 * WORTHWHILE,
            _ => u64::MAX,
        };
        let is_allowed = |(_, bytes): &&(SegmentId, u64)| {
            let left = allowance.saturating_sub(*bytes);
            std::mem::replace(&mut allowance, left) > 0
        };
        self.segments.iter().take_while(is_allowed).map(|(id, _)| *id).collect()
    }

    /// Makes one pack from the fronts of the two lists, and then takes the other copies away.
    fn pack(
        &mut self,
        due: &mut Vec<Source>,
        segments: &mut Vec<SegmentId>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let disk = self.disk;
        let _upkeep = disk.upkeep.lock();
        let mut batch = Batch { writer: Writer::new(&disk.packs)?, reader: ExtentReader::new(disk), bytes: 0, go_on };
        let (mut tried, mut packed_blobs, mut packed_segments) = (Vec::new(), Vec::new(), Vec::new());
        while !batch.is_full() && !due.is_empty() {
            let source = due.remove(0);
            tried.push(source.seq);
            if blobs::exists(disk, &source) && batch.add(&source)? {
                packed_blobs.push(source.seq);
            }
        }
        while !batch.is_full() && !segments.is_empty() {
            let id = segments.remove(0);
            // Reclaiming may have rewritten or removed it since the survey.
            let Some(scan) = self.scan_sealed(id)? else {
                self.segments.retain(|(waiting, _)| *waiting != id);
                continue;
            };
            let mut packed = Vec::new();
            for frame in &scan.frames {
                batch.bytes += FRAME_BYTES;
                let is_due =
                    |Source { extent, .. }: &Source| extent.storage == Storage::Inline && extent.length >= MIN_PACKED;
                let source = Source::of(id, frame).filter(is_due);
                if source.map(|source| batch.add(&source)).transpose()? == Some(true) {
                    packed.push(frame.entry.seq);
                }
            }
            packed_segments.push((id, packed));
        }
        disk.usage.add(batch.writer.finish()?);

        let no_readers = wait_for_readers(disk, go_on)?;
        packed_blobs.iter().for_each(|seq| blobs::remove_with_notes(disk, *seq));
        drop(no_readers);
        self.blobs.retain(|blob| tried.binary_search(&blob.source.seq).is_err());
        for (id, packed) in packed_segments {
            if let Some(Scan { mut frames, .. }) = self.scan_sealed(id)? {
                let packed = frames.iter_mut().filter(|frame| packed.binary_search(&frame.entry.seq).is_ok());
                packed.filter_map(|frame| frame.entry.record.extent_mut()).for_each(|it| it.storage = Storage::Packed);
                rewrite::stage(disk, id, &frames)?.replace(wait_for_readers(disk, go_on)?)?;
            }
            self.segments.retain(|(waiting, _)| *waiting != id);
        }
        if disk.packs.join_small()? {
            disk.usage.measure(disk)?;
        }
        Ok(())
    }

    fn scan_sealed(&self, id: SegmentId) -> Result<Option<Scan>> {
        Ok(unless_damaged(self.disk.scan(id, u64::MAX))?.filter(Scan::is_sealed))
    }

    fn note_cursor(&mut self) -> Result<()> {
        let waiting = self.blobs.iter().map(|blob| blob.source.segment).chain(self.segments.iter().map(|(id, _)| *id));
        let cursor = waiting.fold(self.next, SegmentId::min);
        if cursor > self.cursor.next() {
            let file = self.disk.packs.dir().create(CURSOR)?;
            disk::write_at(&file, &disk::encode_word(cursor.0), 0).cannot(|| "note how far packing has come")?;
            self.cursor = cursor;
        }
        Ok(())
    }
}

struct Batch<'a> {
    writer: Writer<'a>,
    reader: ExtentReader<'a>,
    bytes: u64,
    go_on: &'a dyn Fn() -> Result<()>,
}

impl Batch<'_> {
    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES || self.writer.size() >= PACK_BYTES
    }

    /// A damaged pre-image is left where it is, for `fsck` to find.
    fn add(&mut self, source: &Source) -> Result<bool> {
        let Some(data) = unless_damaged(self.reader.data(source))? else { return Ok(false) };
        let start = source.extent.offset;
        let data: Vec<_> = data.into_iter().map(|range| range.start - start..range.end - start).collect();
        self.bytes += data.iter().map(|range| range.end - range.start).sum::<u64>();
        self.writer.add(source.key(), &data, &mut |buffer, offset| {
            (self.go_on)()?;
            self.reader.read(source, start + offset, buffer)
        })?;
        Ok(true)
    }
}

fn wait_for_readers<'a>(disk: &'a Disk, go_on: &dyn Fn() -> Result<()>) -> Result<RwLockWriteGuard<'a, SegmentId>> {
    loop {
        match disk.retention.try_write_for(Duration::from_millis(20)) {
            Some(no_readers) => return Ok(no_readers),
            None => go_on()?,
        }
    }
}

pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code == Code::StoreDamaged => Ok(None),
        other => other.map(Some),
    }
}
