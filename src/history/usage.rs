//! How much the store holds, against `maxStoreSize`.

use std::sync::Arc;

use bytesize::ByteSize;
use safe_workflow_fs::Stat;

use super::blobs;
use super::disk::Disk;
use super::record::Seq;
use crate::error::{Code, Error, Result};
use crate::store::StoreDir;

pub struct Usage {
    disk: Arc<Disk>,
    pub limit: u64,
    /// Measured when first needed, and kept up from then on.
    bytes: Option<u64>,
    /// A restore must work in a full store.
    pub is_exempt: bool,
    /// What the last refused change would have added.
    pub wanted: u64,
    /// Nothing more can be reclaimed until there is another checkpoint.
    pub is_exhausted: bool,
}

impl Usage {
    pub fn new(disk: Arc<Disk>, limit: u64) -> Self {
        Self { disk, limit, bytes: None, is_exempt: false, wanted: 0, is_exhausted: false }
    }

    pub fn bytes(&mut self) -> Result<u64> {
        match self.bytes {
            Some(bytes) => Ok(bytes),
            None => self.measure(),
        }
    }

    pub fn measure(&mut self) -> Result<u64> {
        let total =
            |dir: &StoreDir| -> Result<u64> { Ok(dir.list()?.iter().map(|name| size_of_file(dir, name)).sum()) };
        Ok(*self.bytes.insert(total(&self.disk.journal)? + total(&self.disk.blobs)?))
    }

    /// Fails unless `more` bytes fit.
    pub fn admit(&mut self, more: u64) -> Result<()> {
        let bytes = self.bytes()?;
        if self.is_exempt || bytes.saturating_add(more) <= self.limit {
            return Ok(());
        }
        self.wanted = more;
        let message = format!(
            "the undo history is full: it holds {}, this change needs {} more, and maxStoreSize is {}",
            ByteSize(bytes),
            ByteSize(more),
            ByteSize(self.limit)
        );
        Err(Error::new(
            Code::StoreFull,
            message,
            "Changes that cannot be undone are refused. Ask the person for more room.",
        )
        .for_operator("Start the guard with a larger --max-store-size, or make this change outside the guard."))
    }

    pub fn add(&mut self, bytes: u64) {
        self.bytes = self.bytes.map(|total| total.saturating_add(bytes));
    }

    pub fn release(&mut self, bytes: u64) {
        self.bytes = self.bytes.map(|total| total.saturating_sub(bytes));
    }

    pub fn add_blob(&mut self, seq: Seq) {
        self.add(self.blob_size(seq));
    }

    pub fn blob_size(&self, seq: Seq) -> u64 {
        size_of_file(&self.disk.blobs, &blobs::name(seq))
    }

    /// A blob that will not go is an orphan, which the next `gc` removes.
    pub fn remove_blob(&mut self, seq: Seq) {
        let size = self.blob_size(seq);
        if self.disk.blobs.remove(&blobs::name(seq)).is_ok() {
            self.release(size);
        }
    }
}

fn size_of_file(dir: &StoreDir, name: &str) -> u64 {
    Stat::at(dir, name).map_or(0, |stat| allocated(&stat))
}

/// Holes take no room.
pub fn allocated(stat: &Stat) -> u64 {
    stat.size.min(stat.blocks.saturating_mul(512))
}
