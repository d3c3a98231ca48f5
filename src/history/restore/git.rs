//! git's objects, which a restore must not take from under a ref that it leaves alone.
//!
//! A branch, commit or index that the person made outside the guard can need objects that the agent added. No path is
//! then in conflict, yet removing those objects would break the repository. Objects that nothing needs are harmless.

use rustc_hash::FxHashMap;
use safe_workflow_fs::{Kind, Time, WsPath};

use crate::error::Result;
use crate::history::snapshot::Pair;
use crate::history::tree::Tree;

/// The git directory among whose objects `path` lies, going by names alone.
pub fn home_of(path: &WsPath) -> Option<WsPath> {
    // Only the nearest: a repository can lie below any directory of that name.
    let depth = path.components().enumerate().filter(|(_, name)| *name == "objects").last()?.0;
    let top = path.components().take(depth).fold(WsPath::root(), |dir, name| dir.join(name));
    if top.name() == "lfs" { top.parent() } else { Some(top) }
}

/// Whether `dir` is a git directory that holds something newer than `since`, which the restore does not take back.
///
/// `is_left` answers for a path that history has touched.
pub fn is_used_by_others(
    tree: &Tree,
    dir: &WsPath,
    since: Time,
    pairs: &[Pair],
    is_left: &mut dyn FnMut(usize) -> Result<bool>,
) -> Result<bool> {
    if tree.stat(&dir.join("HEAD"))?.is_none() || tree.stat(&dir.join("refs"))?.is_none() {
        return Ok(false);
    }
    let inside = pairs.iter().enumerate().filter(|(_, pair)| pair.path.starts_with(dir));
    let touched: FxHashMap<_, _> = inside.map(|(index, pair)| (&pair.path, index)).collect();
    let mut pending = vec![dir.clone()];
    while let Some(dir) = pending.pop() {
        // git may be at work, and remove a directory meanwhile.
        for entry in tree.list(&dir).unwrap_or_default() {
            let path = dir.join(entry.name);
            if entry.kind == Kind::Directory {
                pending.push(path);
            } else if match touched.get(&path) {
                Some(index) => is_left(*index)?,
                None => tree.stat(&path)?.is_some_and(|stat| stat.mtime > since),
            } {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
