//! What is already saved of one file since the latest checkpoint, and so need not be saved again.

use std::ops::Range;

use super::record::Change;
use crate::history::ranges::Ranges;

/// The most files whose coverage is remembered. Forgetting it only costs space, so memory is bounded by forgetting.
pub const MAX_TRACKED: usize = 25_000;

#[derive(Debug, Default)]
pub struct Coverage {
    /// It was made after the checkpoint, so there is nothing to save.
    born: bool,
    attributes: bool,
    /// An earlier step since the checkpoint has made it, or saved what undoing it needs.
    is_renewed: bool,
    /// From its first write on: the size before it, and the bytes saved. Bytes past that size never need saving.
    content: Option<(u64, Ranges)>,
}

impl Coverage {
    pub fn born() -> Self {
        Self { born: true, ..Self::default() }
    }

    /// What the next step begins with.
    pub fn renewed(&self) -> Self {
        let is_saved = self.content.as_ref().is_some_and(|(size, saved)| saved.missing(0..*size).is_none());
        Self { is_renewed: self.is_renewed || self.born || is_saved, ..Self::default() }
    }

    pub fn is_renewed(&self) -> bool {
        self.is_renewed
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

    pub fn add(&mut self, change: &Change) {
        let Change::Edit { before, attributes, wrote, saved, .. } = change else { return };
        self.attributes |= attributes.is_some();
        if *wrote {
            let (_, ranges) = self.content.get_or_insert_with(|| (before.size, Ranges::default()));
            ranges.insert(saved.map_or(0..0, |extent| extent.range()));
        }
    }
}
