//! Finds the other names of a hard-linked file. This is the guard's only scan of the tree.
//!
//! One scan notes every file with several names, so it serves all of them. Its names are checked at each use, and it is
//! repeated only when they do not add up and something has happened that could explain it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, Kind, Root, Stat, Time, WsPath};
use safe_workflow_fuse::{Subject, Visibility};

use crate::rules::Rules;

/// File times come from a clock that lags by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(10);
/// A directory may have been renamed from outside. At worst, scans then take one part in this many of the time.
const REST_FACTOR: u32 = 20;
const MIN_REST: Duration = Duration::from_secs(2);
const UNLINKED_KEPT: usize = 16_384;

#[derive(Default)]
pub struct Links {
    latest: Mutex<Option<Scan>>,
    tree_moves: AtomicU64,
    /// Files unlinked through the gate: lately, and before that.
    unlinked: Mutex<[FxHashSet<FileId>; 2]>,
}

struct Scan {
    by_inode: FxHashMap<u64, Vec<WsPath>>,
    began: Time,
    tree_moves: u64,
    expires: Instant,
}

impl Links {
    /// The file's names in the workspace, the known ones first. Fewer than its link count if it has some elsewhere.
    pub fn names_of(&self, file: &Subject<'_>, root: &Root, rules: &Rules) -> Vec<WsPath> {
        let tree_moves = self.tree_moves.load(Ordering::Relaxed);
        // Held throughout, so that parallel writers share one scan.
        let mut latest = self.latest.lock();
        if let Some(scan) = &*latest {
            let names = scan.names_of(file, root);
            let is_in_doubt = file.stat.ctime >= scan.began
                || scan.tree_moves != tree_moves
                || scan.expires < Instant::now()
                || (file.names.is_empty() && !scan.by_inode.contains_key(&file.stat.id.ino));
            if names.len() >= file.stat.nlink as usize || !is_in_doubt {
                return names;
            }
        }
        let earlier = latest.take().map(|scan| scan.by_inode).unwrap_or_default();
        let sought = |inode: &u64| *inode == file.stat.id.ino || earlier.contains_key(inode);
        let scan = latest.insert(Scan::of(root, rules, tree_moves, sought));
        scan.by_inode.entry(file.stat.id.ino).or_default();
        scan.names_of(file, root)
    }

    /// As [`Links::names_of`], with no new scan. Empty if the known names are all.
    pub fn found_earlier(&self, file: &Subject<'_>, root: &Root) -> Vec<WsPath> {
        if file.stat.is_dir() || file.names.len() >= file.stat.nlink as usize {
            return Vec::new();
        }
        self.latest.lock().as_ref().map(|scan| scan.names_of(file, root)).unwrap_or_default()
    }

    pub fn note_tree_moved(&self) {
        self.tree_moves.fetch_add(1, Ordering::Relaxed);
    }

    pub fn note_unlinked(&self, stat: &Stat) {
        let [lately, before] = &mut *self.unlinked.lock();
        if lately.len() >= UNLINKED_KEPT {
            *before = std::mem::take(lately);
        }
        lately.insert(stat.id);
    }

    /// Whether the rules let a name of this file go, and so would have let it be read.
    pub fn was_unlinked(&self, file: FileId) -> bool {
        self.unlinked.lock().iter().any(|files| files.contains(&file))
    }
}

impl Scan {
    /// Keeps the inodes that have several names, and those that are sought.
    fn of(root: &Root, rules: &Rules, tree_moves: u64, is_sought: impl Fn(&u64) -> bool) -> Self {
        let started = Instant::now();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(CLOCK_LAG);
        let mut by_inode = FxHashMap::<u64, Vec<WsPath>>::default();
        let mut pending = vec![WsPath::root()];
        while let Some(dir) = pending.pop() {
            // A name in a directory that cannot be listed stays unfound, so its file is refused.
            for entry in root.list(&dir).unwrap_or_default() {
                let path = dir.join(&entry.name);
                match entry.kind {
                    Kind::Directory if rules.visibility(&path) == Visibility::Listed => pending.push(path),
                    Kind::Directory => {}
                    _ => by_inode.entry(entry.ino).or_default().push(path),
                }
            }
        }
        by_inode.retain(|inode, names| names.len() > 1 || is_sought(inode));
        by_inode.shrink_to_fit();
        tracing::debug!(took = ?started.elapsed(), "looked for hard links");
        Self {
            by_inode,
            began: Time { secs: now.as_secs().cast_signed(), nanos: now.subsec_nanos() },
            tree_moves,
            expires: Instant::now() + MIN_REST.max(started.elapsed() * REST_FACTOR),
        }
    }

    fn names_of(&self, file: &Subject<'_>, root: &Root) -> Vec<WsPath> {
        let is_still_so = |name: &&WsPath| root.stat(name).ok().flatten().is_some_and(|stat| stat.id == file.stat.id);
        let found = self.by_inode.get(&file.stat.id.ino).into_iter().flatten();
        file.names.iter().chain(found.filter(|name| !file.names.contains(name)).filter(is_still_so)).cloned().collect()
    }
}
