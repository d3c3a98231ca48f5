//! Finding out where files and directories were moved from outside.

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use safe_workflow_fs::{Kind, Stat, WsPath};

use super::batch::{Batch, Names};
use crate::Visibility;
use crate::fs::{Fs, NodeId};

/// How many entries are read in search of a directory. It may have left the workspace.
const SEARCH_LIMIT: usize = 20_000;

impl Fs {
    /// Gives known nodes their new names, so that open files and working directories follow a move. Returns where
    /// the directories among them are now.
    pub(super) fn follow_moves(&self, changed: &Names) -> Vec<WsPath> {
        let mut moved = Vec::new();
        let mut pending: Vec<_> = changed.iter().collect();
        // A directory may itself have moved, and is out of reach until that is seen.
        while !pending.is_empty() {
            let before = pending.len();
            pending.retain(|&(&parent, names)| {
                let Ok(dir) = self.current_directory(parent) else { return true };
                for name in names {
                    // Read under the lock, so that a rename through the mount notes its new name after this one.
                    let mut nodes = self.nodes.lock();
                    let Ok(stat) = Stat::at(&dir, &**name) else { continue };
                    let known = nodes.find(stat.id);
                    // A dead node that nothing pins may only share its number with this file.
                    let alive = |&id: &NodeId| nodes.get(id).is_some_and(|node| !node.dead);
                    if let Some(id) = known.filter(|id| alive(id) || (!stat.is_dir() && nodes.pinned(*id).is_some())) {
                        nodes.add_name(id, parent, name);
                        moved.extend(stat.is_dir().then(|| dir.path.join(name)));
                    }
                    self.tidy(nodes);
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
    pub(super) fn find_strays(&self, batch: &Batch) -> Vec<WsPath> {
        let mut lost = FxHashMap::default();
        for &id in &batch.displaced {
            if matches!(self.current_directory(id), Err(Errno::STALE)) {
                lost.extend(self.nodes.lock().get(id).map(|node| (node.file.ino, node.names.first().cloned())));
            }
        }
        if lost.is_empty() {
            return Vec::new();
        }
        let mut tops = Vec::new();
        for (&parent, names) in &batch.changed {
            if let Ok(dir) = self.current_directory(parent) {
                tops.extend(names.iter().map(|name| dir.path.join(name)));
            }
        }
        let (mut found, mut read) = (Vec::new(), 0);
        for top in tops.iter().chain([&WsPath::root()]) {
            if lost.is_empty() || read >= SEARCH_LIMIT {
                break;
            }
            // Most are no directory.
            let _ = self.root.walk(top, |path, entry| {
                read += 1;
                let is_dir = entry.kind == Kind::Directory && self.warden.visibility(path) == Visibility::Listed;
                if is_dir && lost.remove(&entry.ino).is_some() {
                    found.push(path.clone());
                }
                is_dir && !lost.is_empty() && read < SEARCH_LIMIT
            });
        }
        // Unless someone is inside, the kernel then forgets them, and has nothing to move when they turn up.
        lost.into_values().flatten().for_each(|name| self.notices().drop_entry(name.parent, &name.name));
        found
    }
}
