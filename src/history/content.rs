//! A file's content at some moment: saved pieces, laid over the real file or over zeros.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;

use rustc_hash::FxHashSet;
use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, Kind, WsPath};
use xxhash_rust::xxh3::xxh3_64;

use super::blobs::{self, CHUNK, read_padded};
use super::disk::{Disk, SegmentId};
use super::journal::Location;
use super::record::{Extent, Seq, Storage};
use super::tree::Tree;
use crate::error::{Context, Result};

/// An extent, and the record that saved it.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub seq: Seq,
    pub location: Location,
    pub extent: Extent,
}

#[derive(Clone, Debug, Default)]
pub struct Content {
    pub length: u64,
    /// The real file that has the bytes that no piece has.
    base: Option<WsPath>,
    /// By start: the end, and where the bytes are. They do not overlap.
    pieces: BTreeMap<u64, (u64, Source)>,
}

impl Content {
    pub fn new(length: u64, base: Option<WsPath>) -> Self {
        Self { length, base, pieces: BTreeMap::new() }
    }

    pub fn has_base(&self) -> bool {
        self.base.is_some()
    }

    pub fn overlay(&mut self, source: Source) {
        let Range { start, end } = source.extent.range();
        let covered: Vec<_> = self.overlapping(start..end).collect();
        for (range, old) in covered {
            self.pieces.remove(&range.start);
            if range.start < start {
                self.pieces.insert(range.start, (start, old));
            }
            if range.end > end {
                self.pieces.insert(end, (range.end, old));
            }
        }
        self.pieces.insert(start, (end, source));
    }

    /// The pieces that reach into `range`, whole, last first.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Source)> {
        let reaching = self.pieces.range(..range.end).rev().take_while(move |(_, (end, _))| *end > range.start);
        reaching.map(|(start, (end, source))| (*start..*end, *source))
    }

    /// Where this may differ from its base.
    pub fn saved_ranges(&self) -> Vec<Range<u64>> {
        self.pieces.range(..self.length).map(|(start, (end, _))| *start..self.length.min(*end)).collect()
    }

    /// The record whose blob is exactly this content, if there is one.
    pub fn whole_blob(&self) -> Option<Seq> {
        let (end, source) = self.pieces.get(&0)?;
        let is_whole = *end == self.length && source.extent.range() == (0..self.length);
        (is_whole && source.extent.storage != Storage::Inline).then_some(source.seq)
    }
}

/// `range` in pieces that are cheap to hold in memory.
pub fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(CHUNK as usize).map(move |start| start..range.end.min(start.saturating_add(CHUNK)))
}

/// Reads content, checking each extent against its hash the first time.
#[derive(Default)]
pub struct Reader {
    checked: FxHashSet<Seq>,
    segment: Option<(SegmentId, File)>,
}

impl Reader {
    pub fn read(&mut self, disk: &Disk, tree: &Tree, content: &Content, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let clip = |piece: Range<u64>| piece.start.max(range.start)..piece.end.min(range.end);
        let pieces: Vec<_> = content.overlapping(range.clone()).map(|(piece, source)| (clip(piece), source)).collect();
        let saved: u64 = pieces.iter().map(|(piece, _)| piece.end - piece.start).sum();
        if let Some(path) = content.base.as_ref().filter(|_| saved < bytes.len() as u64) {
            let found = tree.get(path)?;
            let is_file = if found.stat.kind == Kind::File { Ok(()) } else { Err(Errno::STALE) };
            is_file.cannot(|| format!("read {path}"))?;
            read_padded(&tree.reader(path, found.fd.as_fd())?, &mut bytes, range.start)
                .cannot(|| format!("read {path}"))?;
        }
        for (piece, source) in pieces {
            self.check_source(disk, &source)?;
            let part = &mut bytes[(piece.start - range.start) as usize..(piece.end - range.start) as usize];
            let offset = piece.start - source.extent.offset;
            let read = match source.extent.storage {
                Storage::Inline => {
                    read_padded(self.segment(disk, source.location)?, part, source.location.offset + offset)
                }
                _ => read_padded(&blobs::open(disk, source.seq)?, part, offset),
            };
            read.cannot(|| "read a pre-image")?;
        }
        Ok(bytes)
    }

    pub fn check(&mut self, disk: &Disk, content: &Content) -> Result<()> {
        content.overlapping(0..content.length).try_for_each(|(_, source)| self.check_source(disk, &source))
    }

    pub fn check_source(&mut self, disk: &Disk, source: &Source) -> Result<()> {
        if self.checked.contains(&source.seq) {
            return Ok(());
        }
        let Source { seq, location, extent } = *source;
        if extent.storage == Storage::Inline {
            let mut bytes = vec![0; extent.length as usize];
            read_padded(self.segment(disk, location)?, &mut bytes, location.offset).cannot(|| "read a pre-image")?;
            if xxh3_64(&bytes) != extent.hash {
                let fault = format!(
                    "the pre-image at byte {} of journal/{} is altered",
                    location.offset,
                    location.segment.name()
                );
                return Err(disk.damaged(&fault));
            }
        } else {
            blobs::open_checked(disk, seq, &extent)?;
        }
        self.checked.insert(seq);
        Ok(())
    }

    fn segment(&mut self, disk: &Disk, location: Location) -> Result<&File> {
        let open = match self.segment.take().filter(|(id, _)| *id == location.segment) {
            Some(open) => open,
            None => (location.segment, disk.open_segment(location.segment, OFlags::RDONLY)?),
        };
        Ok(&self.segment.insert(open).1)
    }
}
