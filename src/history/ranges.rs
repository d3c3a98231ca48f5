//! A set of byte ranges.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges that do not touch, by their start.
#[derive(Clone, Debug, Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        if start >= end {
            return;
        }
        while let Some((&other_start, &other_end)) = self.0.range(..=end).next_back().filter(|(_, e)| **e >= start) {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    /// The shortest range that holds all of `range` that is not in the set.
    pub fn missing(&self, range: Range<u64>) -> Option<Range<u64>> {
        let holding = |at: u64| self.0.range(..=at).next_back().filter(|(_, end)| **end > at);
        let start = holding(range.start).map_or(range.start, |(_, end)| *end);
        let end = holding(range.end.checked_sub(1)?).map_or(range.end, |(start, _)| *start);
        (start < end).then_some(start..end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_bitmap(inserts in prop::collection::vec((0..40u64, 0..40u64), 0..8), start in 0..40u64, end in 0..40u64) {
            let mut ranges = Ranges::default();
            inserts.iter().for_each(|&(start, end)| ranges.insert(start..end));
            let absent: Vec<_> = (start..end).filter(|at| !inserts.iter().any(|&(s, e)| (s..e).contains(at))).collect();
            let hull = absent.first().zip(absent.last()).map(|(first, last)| *first..last + 1);
            prop_assert_eq!(ranges.missing(start..end), hull);
        }
    }
}
