//! Two moments side by side, path by path. Only what history touched is visited, and all of a directory that moved.

use std::collections::BTreeSet;

use safe_workflow_fs::WsPath;

use super::past::{Moment, ObjectId, Past, ROOT};
use super::rewind::Rewinder;
use crate::api::{ChangeKind, Difference};
use crate::error::Result;

pub struct Pair {
    pub path: WsPath,
    /// The index of the directory's pair. The root's is its own.
    pub parent: usize,
    pub new: Option<ObjectId>,
    pub old: Option<ObjectId>,
    /// `new` came to be in a directory made since `old`, but not through a recorded change.
    pub is_unrecorded: bool,
    /// Scratch is on neither side. This says that the path holds some now.
    pub scratch: Option<Scratch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scratch {
    /// It can stay in its directory, wherever that goes.
    Harmless,
    /// Something else had its name in that directory.
    InTheWay,
}

impl Pair {
    /// Someone else's file, which history has no say over.
    pub fn is_foreign(&self) -> bool {
        self.is_unrecorded && self.old.is_none()
    }

    /// How the path changes on the way from `from` to `to`, which are this pair's two sides.
    pub fn difference(&self, past: &Past<'_>, from: Option<ObjectId>, to: Option<ObjectId>) -> Option<Difference> {
        let (status, id) = match (from, to) {
            (None, to) => (ChangeKind::Added, to?),
            (Some(from), None) => (ChangeKind::Deleted, from),
            (Some(_), Some(to)) => (ChangeKind::Modified, to),
        };
        let kind = past.object(id).kind.name().to_owned();
        Some(Difference { path: (&self.path).into(), status, kind, insertions: None, deletions: None, withheld: None })
    }
}

/// `new` beside the moment that `rewinder` has reached. Each directory comes before its content, in sorted order.
pub fn pairs(rewinder: &mut Rewinder<'_>, new: &Moment) -> Result<Vec<Pair>> {
    rewinder.load_other_names()?;
    let root = Some(ROOT);
    let mut pending =
        vec![Pair { path: WsPath::root(), parent: 0, new: root, old: root, is_unrecorded: false, scratch: None }];
    let mut pairs = Vec::new();
    while let Some(pair) = pending.pop() {
        let [new_dir, old_dir] = [pair.new, pair.old].map(|side| side.filter(|id| rewinder.past.is_dir(*id)));
        let lists_all = new_dir != old_dir && !pair.is_foreign();
        let mut names = BTreeSet::new();
        for (moment, dir) in [(new, new_dir), (&rewinder.then, old_dir)] {
            dir.map(|dir| rewinder.past.collect_names(moment, dir, lists_all, &mut names)).transpose()?;
        }
        for name in names.iter().rev() {
            let Rewinder { past, then: old, .. } = &mut *rewinder;
            let mut child = |moment, dir: Option<ObjectId>| dir.map_or(Ok(None), |dir| past.child(moment, dir, name));
            let (new_child, old_child) = (child(new, new_dir)?, child(old, old_dir)?);
            let was_there = new_child.is_some() && child(old, new_dir)? == new_child;
            let is_unrecorded = was_there && new_dir.is_some_and(|dir| pair.is_unrecorded || old.unborn.contains(&dir));

            let [new_is_scratch, old_is_scratch] = [(new_dir, new_child), (old_dir, old_child)]
                .map(|(dir, child)| dir.zip(child).is_some_and(|(dir, id)| rewinder.is_mere_scratch(dir, name, id)));
            let below = Pair {
                path: pair.path.join(name),
                parent: pairs.len(),
                new: new_child.filter(|_| !new_is_scratch),
                old: old_child.filter(|_| !old_is_scratch),
                is_unrecorded: is_unrecorded && !new_is_scratch,
                scratch: new_is_scratch.then_some(if was_there { Scratch::Harmless } else { Scratch::InTheWay }),
            };
            if below.new.is_some() || below.old.is_some() || new_is_scratch {
                pending.push(below);
            }
        }
        pairs.push(pair);
    }
    Ok(pairs)
}
