//! Reading saved bytes back, from a record's frame or from its blob.

use std::fs::File;
use std::ops::Range;

use rustc_hash::FxHashSet;
use rustix::fs::OFlags;
use xxhash_rust::xxh3::xxh3_64;

use super::blobs::{self, read_padded};
use super::disk::{Disk, SegmentId};
use super::frame::Frame;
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

    /// Which of the file's bytes it holds.
    pub fn range(&self) -> Range<u64> {
        self.extent.range()
    }
}

/// Checks each extent against its hash the first time that it is read.
pub struct ExtentReader<'a> {
    disk: &'a Disk,
    checked: FxHashSet<Seq>,
    segment: Option<(SegmentId, File)>,
}

impl<'a> ExtentReader<'a> {
    pub fn new(disk: &'a Disk) -> Self {
        Self { disk, checked: FxHashSet::default(), segment: None }
    }

    /// Fills `buffer` with the file's bytes from `offset` on, all of which `source` holds.
    pub fn read(&mut self, source: &Source, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.check(source)?;
        let offset = offset - source.extent.offset;
        let read = match self.blob(source)? {
            Some(blob) => read_padded(&blob, buffer, offset),
            None => read_padded(self.segment(source.segment)?, buffer, source.data_start + offset),
        };
        read.cannot(|| "read a pre-image")
    }

    /// The file that holds exactly these bytes, if there is one.
    pub fn blob(&self, source: &Source) -> Result<Option<File>> {
        (source.extent.storage != Storage::Inline).then(|| blobs::open(self.disk, source.seq)).transpose()
    }

    pub fn check(&mut self, source: &Source) -> Result<()> {
        let Source { seq, segment, data_start, extent } = *source;
        if self.checked.contains(&seq) {
            return Ok(());
        }
        if extent.storage == Storage::Inline {
            let mut bytes = vec![0; extent.length as usize];
            read_padded(self.segment(segment)?, &mut bytes, data_start).cannot(|| "read a pre-image")?;
            if xxh3_64(&bytes) != extent.hash {
                let fault = format!("the pre-image at byte {data_start} of journal/{} is altered", segment.name());
                return Err(self.disk.damaged(&fault));
            }
        } else {
            blobs::open_checked(self.disk, seq, &extent)?;
        }
        self.checked.insert(seq);
        Ok(())
    }

    fn segment(&mut self, id: SegmentId) -> Result<&File> {
        let open = match self.segment.take().filter(|(open, _)| *open == id) {
            Some(open) => open,
            None => (id, self.disk.open_segment(id, OFlags::RDONLY)?),
        };
        Ok(&self.segment.insert(open).1)
    }
}
