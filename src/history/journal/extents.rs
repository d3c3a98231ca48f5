//! Reading saved bytes back: from a record's frame, from its blob, or from the packs.

use std::fs::File;
use std::ops::Range;

use rustc_hash::FxHashSet;
use rustix::fs::OFlags;
use xxhash_rust::xxh3::xxh3_64;

use super::blobs;
use super::disk::{Disk, SegmentId};
use super::frame::Frame;
use super::holes::{self, read_padded};
use super::packs::{Key, Recipe};
use super::record::{Extent, Seq, Storage};
use crate::error::{Context, Result};

/// An extent, and where the record that saved it lies. It holds while the [`View`](super::View) that gave it lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Source {
    pub(super) seq: Seq,
    pub(super) segment: SegmentId,
    pub(super) data_start: u64,
    pub(super) extent: Extent,
}

impl Source {
    pub(super) fn of(segment: SegmentId, frame: &Frame) -> Option<Self> {
        let extent = *frame.entry.record.extent()?;
        Some(Self { seq: frame.entry.seq, segment, data_start: frame.data_start, extent })
    }

    /// The record that saved it.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// Which of the file's bytes it holds.
    pub fn range(&self) -> Range<u64> {
        self.extent.range()
    }

    pub(super) fn key(&self) -> Key {
        Key(self.seq.0, self.extent.hash)
    }
}

/// Where an extent's bytes are now.
enum Place {
    Frame,
    Blob(File),
    Packs(Recipe),
}

/// Checks each extent against its hash the first time that it is read.
pub struct ExtentReader<'a> {
    disk: &'a Disk,
    checked: FxHashSet<Seq>,
    segment: Option<(SegmentId, File)>,
    /// The extent that was last asked for.
    last: Option<(Seq, Place)>,
}

impl<'a> ExtentReader<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self { disk, checked: FxHashSet::default(), segment: None, last: None }
    }

    /// Fills `buffer` with the file's bytes from `offset` on, all of which `source` holds.
    pub fn read(&mut self, source: &Source, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let (disk, offset) = (self.disk, offset - source.extent.offset);
        // The packs check each chunk as they read it.
        if let Place::Packs(recipe) = self.place(source)? {
            return disk.packs.read(recipe, buffer, offset);
        }
        self.check(source)?;
        let read = match self.place(source)? {
            Place::Blob(blob) => read_padded(blob, buffer, offset),
            _ => read_padded(self.segment(source.segment)?, buffer, source.data_start + offset),
        };
        read.cannot(|| "read a pre-image")
    }

    /// The parts of the source's range outside which it is all zeros, in order. It is checked first.
    pub fn data(&mut self, source: &Source) -> Result<Vec<Range<u64>>> {
        self.check(source)?;
        let Extent { offset, length, .. } = source.extent;
        let data = match self.place(source)? {
            Place::Frame => return Ok(vec![source.range()]),
            Place::Blob(blob) => holes::data_in(blob, 0..length).cannot(|| "read a pre-image")?,
            Place::Packs(recipe) => recipe.data().collect(),
        };
        Ok(data.into_iter().map(|part| offset + part.start.min(length)..offset + part.end.min(length)).collect())
    }

    /// The file that holds exactly these bytes, if there is one.
    pub fn blob(&mut self, source: &Source) -> Result<Option<File>> {
        match self.place(source)? {
            Place::Blob(blob) => blob.try_clone().map(Some).cannot(|| "read a pre-image"),
            _ => Ok(None),
        }
    }

    pub fn check(&mut self, source: &Source) -> Result<()> {
        let (disk, Source { seq, segment, data_start, extent }) = (self.disk, *source);
        if self.checked.contains(&seq) {
            return Ok(());
        }
        match self.place(source)? {
            Place::Packs(recipe) => disk.packs.check(recipe)?,
            Place::Blob(blob) => blobs::check(disk, source, blob)?,
            Place::Frame => {
                let mut bytes = vec![0; extent.length as usize];
                read_padded(self.segment(segment)?, &mut bytes, data_start).cannot(|| "read a pre-image")?;
                if xxh3_64(&bytes) != extent.hash {
                    let fault = format!("the pre-image at byte {data_start} of journal/{} is altered", segment.name());
                    return Err(disk.damaged(&fault));
                }
            }
        }
        self.checked.insert(seq);
        Ok(())
    }

    fn place(&mut self, source: &Source) -> Result<&Place> {
        let found = match self.last.take().filter(|(seq, _)| *seq == source.seq) {
            Some(last) => last,
            None => (source.seq, self.find(source)?),
        };
        Ok(&self.last.insert(found).1)
    }

    /// Packing a blob leaves its record as it is.
    fn find(&self, source: &Source) -> Result<Place> {
        let (disk, name) = (self.disk, blobs::name(source.seq));
        if source.extent.storage == Storage::Inline {
            return Ok(Place::Frame);
        }
        if source.extent.storage.is_blob()
            && let Some(blob) = disk.blobs.open(&name, OFlags::RDONLY)?
        {
            return Ok(Place::Blob(blob));
        }
        let missing = || disk.damaged(&format!("the pre-image {name} is in neither blobs/ nor packs/"));
        disk.packs.recipe(source.key())?.map(Place::Packs).ok_or_else(missing)
    }

    fn segment(&mut self, id: SegmentId) -> Result<&File> {
        let open = match self.segment.take().filter(|(open, _)| *open == id) {
            Some(open) => open,
            None => (id, self.disk.open_segment(id, OFlags::RDONLY)?),
        };
        Ok(&self.segment.insert(open).1)
    }
}
