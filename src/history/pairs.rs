//! Two moments side by side, path by path. Only what history touched is visited, and all of a directory that moved.

use std::collections::BTreeSet;

use safe_workflow_fuse::WsPath;

use super::api::{Difference, Status};
use super::past::{Moment, ObjectId, Past, ROOT};
use crate::error::Result;

pub struct Pair {
    pub path: WsPath,
    /// The index of the directory's pair. The root's is its own.
    pub parent: usize,
    pub new: Option<ObjectId>,
    pub old: Option<ObjectId>,
    /// `new` came to be in a directory made since `old`, but not through a recorded change.
    pub is_unrecorded: bool,
}

impl Pair {
    /// Someone else's file, which history has no say over.
    pub fn is_foreign(&self) -> bool {
        self.is_unrecorded && self.old.is_none()
    }

    /// How the path changes on the way from `from` to `to`, which are this pair's two sides.
    pub fn difference(&self, past: &Past<'_>, from: Option<ObjectId>, to: Option<ObjectId>) -> Option<Difference> {
        let (status, id) = match (from, to) {
            (None, to) => (Status::Added, to?),
            (Some(from), None) => (Status::Deleted, from),
            (Some(_), Some(to)) => (Status::Modified, to),
        };
        let kind = past.object(id).kind.name().to_owned();
        Some(Difference { path: (&self.path).into(), status, kind, insertions: None, deletions: None, withheld: None })
    }
}

/// Each directory comes before its content, and the names in it are sorted.
pub fn pairs(past: &mut Past<'_>, new: &Moment, old: &Moment) -> Result<Vec<Pair>> {
    let mut pending =
        vec![Pair { path: WsPath::root(), parent: 0, new: Some(ROOT), old: Some(ROOT), is_unrecorded: false }];
    let mut pairs = Vec::new();
    while let Some(pair) = pending.pop() {
        let [new_dir, old_dir] = [pair.new, pair.old].map(|side| side.filter(|id| past.is_dir(*id)));
        let lists_all = new_dir != old_dir && !pair.is_foreign();
        let mut names = BTreeSet::new();
        for (moment, dir) in [(new, new_dir), (old, old_dir)] {
            dir.map(|dir| past.collect_names(moment, dir, lists_all, &mut names)).transpose()?;
        }
        for name in names.iter().rev() {
            let mut child = |moment, dir: Option<ObjectId>| dir.map_or(Ok(None), |dir| past.child(moment, dir, name));
            let (new_child, old_child) = (child(new, new_dir)?, child(old, old_dir)?);
            let is_younger = |dir: &ObjectId| pair.is_unrecorded || old.unborn.contains(dir);
            let is_unrecorded = match new_dir.filter(is_younger) {
                Some(dir) => new_child.is_some() && child(old, Some(dir))? == new_child,
                None => false,
            };
            if new_child.is_some() || old_child.is_some() {
                let path = pair.path.join(name);
                pending.push(Pair { path, parent: pairs.len(), new: new_child, old: old_child, is_unrecorded });
            }
        }
        pairs.push(pair);
    }
    Ok(pairs)
}
