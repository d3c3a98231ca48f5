//! What is already saved of one file since the latest checkpoint, and so need not be saved again.

use std::ops::Range;

use super::ranges::Ranges;
use super::record::Change;

#[derive(Debug, Default)]
pub struct Coverage {
    /// It was made after the checkpoint, so there is nothing to save.
    born: bool,
    attributes: bool,
    /// From its first write on: the size before it, and the bytes saved. Bytes past that size never need saving.
    content: Option<(u64, Ranges)>,
}

/// What one record adds to a file's coverage.
#[derive(Debug, Default)]
pub struct Gain {
    attributes: bool,
    wrote_at_size: Option<u64>,
    saved: Option<Range<u64>>,
}

impl Gain {
    pub fn of(change: &Change) -> Self {
        match change {
            Change::Edit { before, attributes, wrote, saved, .. } => Self {
                attributes: attributes.is_some(),
                wrote_at_size: wrote.then_some(before.size),
                saved: saved.map(|extent| extent.range()),
            },
            _ => Self::default(),
        }
    }
}

impl Coverage {
    pub fn born() -> Self {
        Self { born: true, ..Self::default() }
    }

    pub fn is_born(&self) -> bool {
        self.born
    }

    pub fn needs_attributes(&self) -> bool {
        !self.born && !self.attributes
    }

    /// Whether the file's size, and that it was written, have yet to be recorded.
    pub fn needs_size(&self) -> bool {
        !self.born && self.content.is_none()
    }

    /// What must be saved before `range` changes in a file that now has `size` bytes.
    pub fn needs(&self, range: Range<u64>, size: u64) -> Option<Range<u64>> {
        match &self.content {
            _ if self.born => None,
            Some((first_size, saved)) => saved.missing(range.start..range.end.min(size).min(*first_size)),
            None => Some(range.start..range.end.min(size)).filter(|range| !range.is_empty()),
        }
    }

    pub fn add(&mut self, gain: Gain) {
        self.attributes |= gain.attributes;
        if let Some(size) = gain.wrote_at_size {
            let (_, saved) = self.content.get_or_insert_with(|| (size, Ranges::default()));
            saved.insert(gain.saved.unwrap_or_default());
        }
    }
}
