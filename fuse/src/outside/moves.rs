//! Finding out where files and directories were moved from outside.

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use safe_workflow_fs::{Kind, WsPath};

use super::batch::{Batch, Names};
use crate::Visibility;
use crate::fs::{Fs, resolve};

/// How many entries are read in search of a directory. It may have left the workspace.
const SEARCH_LIMIT: usize = 20_000;

/// Gives known nodes their new names, so that open files and working directories follow a move. Returns where
/// the directories among them are now.
pub(super) fn follow_moves(fs: &Fs, changed: &Names) -> Vec<WsPath> {
    let mut moved = Vec::new();
    let mut pending: Vec<_> = changed.iter().collect();
    // A directory may itself have moved, and is out of reach until that is seen.
    while !pending.is_empty() {
        let before = pending.len();
        pending.retain(|&(&parent, names)| {
            let Ok(dir) = resolve::current_directory(fs, parent) else { return true };
            for name in names {
                if fs.nodes().add_name_if_known((parent, &dir), name) == Some(Kind::Directory) {
                    moved.push(dir.path.join(name));
                }
            }
            false
        });
        if pending.len() == before {
            break;
        }
    }
    moved
}

/// Looks for the directories that went where we have no watch, first below the names that have just appeared.
pub(super) fn find_lost_directories(fs: &Fs, batch: &Batch) -> Vec<WsPath> {
    let mut lost = FxHashMap::default();
    for &id in &batch.moved {
        if matches!(resolve::current_directory(fs, id), Err(Errno::STALE)) {
            lost.extend(fs.nodes().identity(id).map(|(file, name)| (file.ino, name)));
        }
    }
    if lost.is_empty() {
        return Vec::new();
    }
    let mut tops = Vec::new();
    for (&parent, names) in &batch.changed {
        if let Ok(dir) = resolve::current_directory(fs, parent) {
            tops.extend(names.iter().map(|name| dir.path.join(name)));
        }
    }
    let (mut found, mut read) = (Vec::new(), 0);
    for top in tops.iter().chain([&WsPath::root()]) {
        if lost.is_empty() || read >= SEARCH_LIMIT {
            break;
        }
        // This fails for those that are not directories.
        let _ = fs.root().walk(top, |path, entry| {
            read += 1;
            let is_dir = entry.kind == Kind::Directory && fs.warden().visibility(path) == Visibility::Listed;
            if is_dir && lost.remove(&entry.ino).is_some() {
                found.push(path.clone());
            }
            is_dir && !lost.is_empty() && read < SEARCH_LIMIT
        });
    }
    // Unless someone is inside, the kernel then forgets them, and has nothing to move when they turn up.
    lost.into_values().flatten().for_each(|name| fs.notices().drop_entry(name.parent, &name.name));
    found
}
