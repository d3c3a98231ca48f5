//! A set of byte ranges.

use std::ops::Range;

/// Sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub struct Ranges(Vec<Range<u64>>);

impl Ranges {
    pub fn insert(&mut self, new: Range<u64>) {
        if new.is_empty() {
            return;
        }
        let first = self.0.partition_point(|range| range.end < new.start);
        let end = self.0.partition_point(|range| range.start <= new.end);
        let joined = self.0[first..end].iter().fold(new, |all, one| all.start.min(one.start)..all.end.max(one.end));
        // Most files have one range, and there can be very many files.
        self.0.reserve_exact(usize::from(self.0.is_empty()));
        self.0.splice(first..end, [joined]);
    }

    /// The parts of `range` that are not in the set, in order.
    pub fn gaps(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let from = self.0.partition_point(|held| held.end <= range.start);
        let held = self.0[from..].iter().take_while(move |held| held.start < range.end).cloned();
        let gaps = held.chain(std::iter::once(range.end..range.end));
        gaps.scan(range.start, |at, held| Some(std::mem::replace(at, held.end)..held.start))
            .filter(|gap| !gap.is_empty())
    }

    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let from = self.0.partition_point(|held| held.end <= range.start);
        let held = self.0[from..].iter().take_while(move |held| held.start < range.end);
        held.map(move |held| held.start.max(range.start)..held.end.min(range.end))
    }

    /// The shortest range that holds all of `range` that is not in the set.
    pub fn missing(&self, range: Range<u64>) -> Option<Range<u64>> {
        self.gaps(range).reduce(|first, last| first.start..last.end)
    }

    pub fn into_vec(self) -> Vec<Range<u64>> {
        self.0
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
            prop_assert_eq!(ranges.gaps(start..end).flatten().collect::<Vec<_>>(), absent);
            prop_assert_eq!(ranges.missing(start..end), hull);
        }
    }
}
