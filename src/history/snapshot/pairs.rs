//! Two moments side by side, path by path. Only what history touched is visited, and all of a directory that moved.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};

use safe_workflow_fs::WsPath;

use super::past::{ObjectId, Past, ROOT, When};
use crate::api::{ChangeKind, Difference};
use crate::error::Result;

#[derive(Clone, Default)]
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
        Some(Difference::new((&self.path).into(), status, past.kind(id).name()))
    }
}

/// Walks the newer moment beside the older. Each directory comes before its content, in sorted order.
pub struct Pairs {
    /// The directories that are being walked: each one's index and pair, and the names that are left in it.
    open: Vec<(usize, Pair, BTreeSet<OsString>)>,
    count: usize,
}

impl Pairs {
    pub fn new(past: &mut Past<'_>) -> Result<Self> {
        past.load_other_names().map(|()| Self { open: Vec::new(), count: 0 })
    }

    pub fn all(past: &mut Past<'_>) -> Result<Vec<Pair>> {
        let mut pairs = Self::new(past)?;
        std::iter::from_fn(|| pairs.next(past).transpose()).collect()
    }

    pub fn next(&mut self, past: &mut Past<'_>) -> Result<Option<Pair>> {
        let mut found = (self.count == 0).then(|| Pair { new: Some(ROOT), old: Some(ROOT), ..Pair::default() });
        while let (None, Some((index, dir, names))) = (&found, self.open.last_mut()) {
            match names.pop_first() {
                Some(name) => found = below(past, *index, dir, &name)?,
                None => drop(self.open.pop()),
            }
        }
        let Some(pair) = found else { return Ok(None) };
        let [new_dir, old_dir] = directories(past, &pair);
        let mut names = BTreeSet::new();
        for (when, dir) in [(When::Newer, new_dir), (When::Older, old_dir)] {
            let lists_all = new_dir != old_dir && !pair.is_foreign();
            dir.map(|dir| past.collect_names(when, dir, lists_all, &mut names)).transpose()?;
        }
        if !names.is_empty() {
            self.open.push((self.count, pair.clone(), names));
        }
        self.count += 1;
        Ok(Some(pair))
    }
}

fn directories(past: &Past<'_>, pair: &Pair) -> [Option<ObjectId>; 2] {
    [pair.new, pair.old].map(|side| side.filter(|id| past.is_dir(*id)))
}

/// The pair for `name` in `dir`, which is number `parent`. `None` if neither moment has anything there.
fn below(past: &mut Past<'_>, parent: usize, dir: &Pair, name: &OsStr) -> Result<Option<Pair>> {
    let [new_dir, old_dir] = directories(past, dir);
    let mut child = |when, dir: Option<ObjectId>| dir.map_or(Ok(None), |dir| past.child(when, dir, name));
    let (new, old) = (child(When::Newer, new_dir)?, child(When::Older, old_dir)?);
    let was_there = new.is_some() && child(When::Older, new_dir)? == new;
    let is_unrecorded = was_there
        && new.is_some_and(|id| past.is_dir(id) || !past.is_recorded(id))
        && new_dir.is_some_and(|id| dir.is_unrecorded || past.is_unborn(id));
    let [new_is_scratch, old_is_scratch] = [(new_dir, new), (old_dir, old)]
        .map(|(dir, child)| dir.zip(child).is_some_and(|(dir, id)| past.is_mere_scratch(dir, name, id)));
    let pair = Pair {
        path: dir.path.join(name),
        parent,
        new: new.filter(|_| !new_is_scratch),
        old: old.filter(|_| !old_is_scratch),
        is_unrecorded: is_unrecorded && !new_is_scratch,
        scratch: new_is_scratch.then_some(if was_there { Scratch::Harmless } else { Scratch::InTheWay }),
    };
    Ok((pair.new.is_some() || pair.old.is_some() || new_is_scratch).then_some(pair))
}
