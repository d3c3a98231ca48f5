//! Which directories named like `target` are scratch.
//!
//! A marker such as `Cargo.toml` is a file that an agent can write, so each directory is decided once. Scratch stays
//! scratch while the guard runs. A directory that held recorded files is noted in the store, and stays recorded in later runs too.

use std::io::Write;
use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use crate::error::{Context, Result};
use crate::store::StoreDir;

/// Paths, each between two NULs, so that a torn one does not spoil the next.
const FILE: &str = "anchors";

#[derive(Default)]
pub struct ScratchDirs {
    state: Option<Arc<StoreDir>>,
    is_scratch: RwLock<FxHashMap<Vec<u8>, bool>>,
}

impl ScratchDirs {
    /// A planted file can do no harm: an entry only ever keeps more in history.
    pub fn load(state: Arc<StoreDir>) -> Result<Self> {
        let (stored, state) = (state.read(FILE)?.unwrap_or_default(), Some(state));
        let recorded = stored.split(|&byte| byte == 0).filter(|dir| !dir.is_empty());
        Ok(Self { is_scratch: RwLock::new(recorded.map(|dir| (dir.to_vec(), false)).collect()), state })
    }

    pub fn get(&self, dir: &[u8]) -> Option<bool> {
        self.is_scratch.read().get(dir).copied()
    }

    /// False if another thread has meanwhile decided that it is recorded.
    pub fn settle_as_scratch(&self, dir: &[u8]) -> bool {
        *self.is_scratch.write().entry(dir.to_vec()).or_insert(true)
    }

    pub fn keep_recorded(&self, dir: &[u8]) -> Result<()> {
        if self.get(dir) == Some(false) {
            return Ok(());
        }
        if let Some(state) = &self.state
            && let Some(mut file) = state.open(FILE, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)?
        {
            let written = file.write_all(&[b"\0", dir, b"\0"].concat()).and_then(|()| file.sync_data());
            written.cannot(|| format!("write {}", state.path().join(FILE).display()))?;
        }
        self.is_scratch.write().insert(dir.to_vec(), false);
        Ok(())
    }
}
