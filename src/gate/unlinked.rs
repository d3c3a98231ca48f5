//! The files that lately lost a name through the gate. The rules let that name go, so they would have let it be read.

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use safe_workflow_fs::FileId;

const GENERATION: usize = 16_384;

/// Two generations, so that the oldest can be forgotten all at once.
#[derive(Default)]
pub struct Unlinked(Mutex<[FxHashSet<FileId>; 2]>);

impl Unlinked {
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
