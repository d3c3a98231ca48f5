//! A file's content at some moment: saved pieces, laid over a real file or over zeros.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;
use crate::history::journal::{CHUNK, ExtentReader, Source};
use crate::history::ranges::Ranges;

/// Up to this length, looking for holes costs more than reading them.
const SMALL: u64 = 256 << 10;

/// Some of the bytes that a source holds.
type Piece = (Range<u64>, Source);

#[derive(Clone, Debug, Default)]
pub struct Content {
    length: u64,
    /// Whether the bytes that no piece has are those of the object's real file. Otherwise they are zeros.
    has_base: bool,
    /// A piece that begins at the first byte, and lies under the others. Most files have no other.
    first: Option<Source>,
    /// By start: the end, and where the bytes are. They do not overlap.
    others: BTreeMap<u64, (u64, Source)>,
    /// All the bytes, if a merge made them. Then there is neither a base nor a piece.
    merged: Option<Arc<Vec<u8>>>,
}

impl Content {
    pub fn of(bytes: Vec<u8>) -> Self {
        Self { length: bytes.len() as u64, merged: Some(bytes.into()), ..Self::default() }
    }

    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn set_len(&mut self, length: u64) {
        self.length = length;
    }

    pub fn has_base(&self) -> bool {
        self.has_base
    }

    pub fn set_base(&mut self) {
        self.has_base = true;
    }

    pub fn overlay(&mut self, source: Source) {
        let Range { start, end } = source.range();
        for (range, old) in self.others_in(start..end).collect::<Vec<_>>() {
            self.others.remove(&range.start);
            let remains = [range.start..start, end..range.end].into_iter().filter(|rest| !rest.is_empty());
            self.others.extend(remains.map(|rest| (rest.start, (rest.end, old))));
        }
        if start == 0 && self.first.is_none_or(|first| first.range().end <= end) {
            self.first = Some(source);
        } else {
            self.others.insert(start, (end, source));
        }
    }

    fn others_in(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        let reaching = self.others.range(..range.end).rev().take_while(move |(_, (end, _))| *end > range.start);
        reaching.map(|(start, (end, source))| (*start..*end, *source))
    }

    /// The pieces that may reach into `range`, the uppermost first.
    fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece> {
        let ascending = self.others_in(range).collect::<Vec<_>>().into_iter().rev();
        ascending.chain(self.first.map(|first| (first.range(), first)))
    }

    /// Where this may differ from its base.
    pub fn saved_ranges(&self) -> Vec<Range<u64>> {
        let mut ranges = Ranges::default();
        self.pieces(0..self.length).for_each(|(range, _)| ranges.insert(range.start..range.end.min(self.length)));
        ranges.insert(0..self.merged.as_ref().map_or(0, |_| self.length));
        ranges.into_vec()
    }

    /// The piece that is exactly this content, if there is one.
    pub fn whole(&self) -> Option<&Source> {
        self.first.as_ref().filter(|first| self.others.is_empty() && first.range() == (0..self.length))
    }

    pub fn check(&self, reader: &mut ExtentReader<'_>) -> Result<()> {
        visible(self.pieces(0..self.length), 0..self.length).0.iter().try_for_each(|(_, source)| reader.check(source))
    }

    /// Where this may be other than zeros. `base_data` says that of the real file.
    pub fn data(
        &self,
        reader: &mut ExtentReader<'_>,
        base_data: impl FnOnce() -> Result<Vec<Range<u64>>>,
    ) -> Result<Ranges> {
        let mut data = Ranges::default();
        if self.length <= SMALL || self.merged.is_some() {
            data.insert(0..self.length);
            return Ok(data);
        }
        let (parts, is_whole) = visible(self.pieces(0..self.length), 0..self.length);
        let mut sources: Vec<_> = parts.into_iter().map(|(_, source)| source).collect();
        sources.sort_by_key(Source::seq);
        sources.dedup();
        for source in sources {
            reader.data(&source)?.into_iter().for_each(|part| data.insert(part));
        }
        if self.has_base && !is_whole {
            base_data()?.into_iter().for_each(|part| data.insert(part));
        }
        Ok(data)
    }

    /// `read_base` fills the buffer from the real file, and returns further pieces, of which the first holds.
    pub fn read(
        &self,
        reader: &mut ExtentReader<'_>,
        range: Range<u64>,
        read_base: impl FnOnce(&mut [u8]) -> Result<Vec<Source>>,
    ) -> Result<Vec<u8>> {
        if let Some(merged) = &self.merged {
            return Ok(merged[range.start as usize..range.end as usize].to_vec());
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let (mut parts, is_whole) = visible(self.pieces(range.clone()), range.clone());
        if self.has_base && !is_whole {
            let further = read_base(&mut bytes)?.into_iter().map(|source| (source.range(), source));
            parts = visible(self.pieces(range.clone()).chain(further), range.clone()).0;
        }
        for (part, source) in parts {
            let buffer = &mut bytes[(part.start - range.start) as usize..(part.end - range.start) as usize];
            reader.read(&source, part.start, buffer)?;
        }
        Ok(bytes)
    }
}

/// The parts of `range` that each piece supplies, where the first holds; and whether they make up all of it.
fn visible(pieces: impl Iterator<Item = Piece>, range: Range<u64>) -> (Vec<Piece>, bool) {
    let (mut parts, mut supplied) = (Vec::new(), Ranges::default());
    for (piece, source) in pieces {
        let clipped = piece.start.max(range.start)..piece.end.min(range.end);
        if !clipped.is_empty() {
            parts.extend(supplied.gaps(clipped.clone()).map(|part| (part, source)));
            supplied.insert(clipped);
        }
    }
    (parts, supplied.missing(range).is_none())
}

/// `range` in pieces that are cheap to hold in memory.
pub fn chunks(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range.clone().step_by(CHUNK as usize).map(move |start| start..range.end.min(start.saturating_add(CHUNK)))
}
