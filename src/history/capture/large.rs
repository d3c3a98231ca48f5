//! The hashes of the files that the guard has changed, but that are too large for a [draft](super::drafts). They are read
//! once nothing else goes on. With the hash, a save of the same bytes from outside is known to be no edit.

use std::io::Read;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, Stat, WsPath};
use xxhash_rust::xxh3::Xxh3Default;

use super::drafts::MAX_TEXT;
use crate::history::journal::record::{Stamp, is_git_object};
use crate::history::tree::Tree;

/// No larger file is read, and no more than this in all while a person waits for the guard to end.
pub const MAX_READ: u64 = 256 << 20;

#[derive(Default)]
pub struct LargeFiles(FxHashMap<FileId, Unhashed>);

#[derive(Clone)]
pub struct Unhashed {
    path: WsPath,
    pub stamp: Stamp,
}

impl LargeFiles {
    /// The guard has left the file so, and has no draft of it.
    pub fn note(&mut self, path: &WsPath, stamp: Stamp) {
        if (MAX_TEXT + 1..=MAX_READ).contains(&stamp.size) && !is_git_object(path) {
            self.0.insert(stamp.file, Unhashed { path: path.clone(), stamp });
        }
    }

    pub fn smallest(&self) -> Option<Unhashed> {
        self.0.values().min_by_key(|file| file.stamp.size).cloned()
    }

    /// It stays if the guard has changed it again.
    pub fn forget(&mut self, done: &Stamp) {
        self.0.retain(|_, file| file.stamp != *done);
    }
}

impl Unhashed {
    /// `None` unless the file stays as the guard left it, and `go_on` agrees throughout.
    pub fn hash(&self, tree: &Tree, go_on: &dyn Fn() -> bool) -> Option<u128> {
        let (mut file, mut hasher) = (tree.open_regular(&self.path).ok()?, Xxh3Default::new());
        let mut buffer = vec![0; 256 << 10];
        loop {
            let length = file.read(&mut buffer).ok()?;
            Stat::of(&file).ok().filter(|stat| Stamp::from(stat) == self.stamp && go_on())?;
            if length == 0 {
                return Some(hasher.digest128());
            }
            hasher.update(&buffer[..length]);
        }
    }
}
