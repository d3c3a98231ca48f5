//! A set of files that forgets the oldest, so that it stays small.

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use safe_workflow_fs::FileId;

const GENERATION: usize = 50_000;

/// Two generations, so that the oldest can be forgotten all at once.
#[derive(Default)]
pub struct RecentFiles(Mutex<[FxHashSet<FileId>; 2]>);

impl RecentFiles {
    pub fn add(&self, file: FileId) {
        let [newer, older] = &mut *self.0.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert(file);
    }

    pub fn holds(&self, file: FileId) -> bool {
        self.0.lock().iter().any(|files| files.contains(&file))
    }
}
