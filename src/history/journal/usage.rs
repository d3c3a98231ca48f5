//! How much the store holds, against `maxStoreSize`.

use std::sync::atomic::{AtomicU64, Ordering};

use bytesize::ByteSize;
use parking_lot::Mutex;
use safe_workflow_fs::Stat;

use super::disk::Disk;
use crate::error::{Code, Error, Result};
use crate::store::StoreDir;

pub struct Usage {
    limit: u64,
    /// Measured when first needed, and kept up from then on. No other lock is taken under this one.
    bytes: Mutex<Option<u64>>,
    /// What the log takes.
    elsewhere: AtomicU64,
}

impl Usage {
    pub fn new(limit: u64) -> Self {
        Self { limit, bytes: Mutex::new(None), elsewhere: AtomicU64::new(0) }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn set_elsewhere(&self, bytes: u64) {
        self.elsewhere.store(bytes, Ordering::Relaxed);
    }

    /// Changes stop this far short of the limit, so that a full store still takes checkpoints.
    pub fn kept_for_markers(&self) -> u64 {
        (self.limit / 32).min(1 << 20)
    }

    /// What history may take, beside the log.
    pub fn room(&self) -> u64 {
        self.limit.saturating_sub(self.elsewhere.load(Ordering::Relaxed))
    }

    pub fn bytes(&self, disk: &Disk) -> Result<u64> {
        let known = *self.bytes.lock();
        known.map_or_else(|| self.measure(disk), Ok)
    }

    pub fn measure(&self, disk: &Disk) -> Result<u64> {
        let total =
            |dir: &StoreDir| -> Result<u64> { Ok(dir.list()?.iter().map(|name| size_of_file(dir, name)).sum()) };
        let bytes = total(&disk.journal)? + total(&disk.blobs)? + total(disk.packs.dir())?;
        Ok(*self.bytes.lock().insert(bytes))
    }

    /// Fails unless `more` bytes fit, and leave `spare`.
    pub fn admit(&self, disk: &Disk, more: u64, spare: u64) -> Result<()> {
        let bytes = self.bytes(disk)?.saturating_add(self.elsewhere.load(Ordering::Relaxed));
        if bytes.saturating_add(more).saturating_add(spare) <= self.limit {
            return Ok(());
        }
        let [bytes, more, limit] = [bytes, more, self.limit].map(ByteSize);
        let message = format!(
            "the undo history is full: it holds {bytes}, this change needs {more} more, and maxStoreSize is {limit}"
        );
        let hint = "Changes that cannot be undone are refused. Ask the person for more room.";
        Err(Error::new(Code::StoreFull, message, hint)
            .for_operator("Start the guard with a larger --max-store-size, or make this change outside the guard."))
    }

    pub fn add(&self, bytes: u64) {
        self.bytes.lock().iter_mut().for_each(|total| *total = total.saturating_add(bytes));
    }

    pub fn release(&self, bytes: u64) {
        self.bytes.lock().iter_mut().for_each(|total| *total = total.saturating_sub(bytes));
    }
}

pub fn size_of_file(dir: &StoreDir, name: &str) -> u64 {
    Stat::at(dir, name).map_or(0, |stat| allocated(&stat))
}

/// Holes take no room.
pub fn allocated(stat: &Stat) -> u64 {
    stat.size.min(stat.blocks.saturating_mul(512))
}
