//! A set of paths, in which each directory stands for everything below it.

use std::collections::BTreeSet;

use crate::WsPath;

#[derive(Clone, Debug, Default)]
pub struct PathSet(BTreeSet<Box<[u8]>>);

impl PathSet {
    pub fn insert(&mut self, path: WsPath) {
        self.0.insert(path.as_bytes().into());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `path` or a directory above it is in the set.
    pub fn covers(&self, path: &WsPath) -> bool {
        let bytes = path.as_bytes();
        let ends = (0..=bytes.len()).filter(|&end| end == 0 || bytes.get(end).is_none_or(|&byte| byte == b'/'));
        !self.is_empty() && ends.into_iter().any(|end| self.0.contains(&bytes[..end]))
    }

    /// Whether the set covers `path`, or holds something below it.
    pub fn overlaps(&self, path: &WsPath) -> bool {
        // The search starts after the slash, because `a.b` sorts between `a` and `a/b`.
        let inside = [path.as_bytes(), if path.is_root() { b"" } else { b"/" }].concat();
        let from = (std::ops::Bound::Included(&inside[..]), std::ops::Bound::Unbounded);
        self.covers(path) || self.0.range::<[u8], _>(from).next().is_some_and(|next| next.starts_with(&inside))
    }
}

impl Extend<WsPath> for PathSet {
    fn extend<I: IntoIterator<Item = WsPath>>(&mut self, paths: I) {
        paths.into_iter().for_each(|path| self.insert(path));
    }
}

impl FromIterator<WsPath> for PathSet {
    fn from_iter<I: IntoIterator<Item = WsPath>>(paths: I) -> Self {
        Self(paths.into_iter().map(|path| path.as_bytes().into()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_small_set_agrees_with_comparing_the_paths_one_by_one() {
        let all = ["", "a", "a.b", "a/b", "a/b/c", "a/b.c", "a0", "ab/c"].map(|text| WsPath::new(text).unwrap());
        for bits in 0..1 << all.len() {
            let members = || all.iter().enumerate().filter(|(index, _)| bits >> index & 1 == 1).map(|(_, path)| path);
            let set: PathSet = members().cloned().collect();
            for path in &all {
                let covers = members().any(|member| path.starts_with(member));
                let overlaps = covers || members().any(|member| member.starts_with(path));
                assert_eq!((set.covers(path), set.overlaps(path)), (covers, overlaps), "{path} in {set:?}");
            }
        }
    }
}
