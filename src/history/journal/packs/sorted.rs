//! A map that grows in batches, and takes no more memory than its entries do. A hash table would take twice that.

#[derive(Debug)]
pub struct SortedMap<K, V>(Vec<(K, V)>);

impl<K, V> Default for SortedMap<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord, V> SortedMap<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.0.binary_search_by(|(other, _)| other.cmp(key)).ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.0.iter()
    }

    /// Of two entries with one key, the later stays. It takes as long as the map is large, however few they are.
    pub fn extend(&mut self, entries: Vec<(K, V)>) {
        self.0.reserve_exact(entries.len());
        self.0.extend(entries);
        self.0.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.0.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            is_same.then(|| std::mem::swap(later, earlier));
            is_same
        });
    }

    pub fn retain(&mut self, keeps: impl Fn(&K, &V) -> bool) {
        self.0.retain(|(key, value)| keeps(key, value));
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_entry_of_a_key_counts() {
        let mut map = SortedMap::default();
        map.extend(vec![(2, 'a'), (1, 'b'), (2, 'c')]);
        map.extend(vec![(0, 'd'), (1, 'e'), (1, 'f')]);
        assert_eq!([0, 1, 2, 3].map(|key| map.get(&key).copied()), [Some('d'), Some('f'), Some('c'), None]);
    }
}
