//! What we tell the kernel unasked. A notice fails only if the kernel has nothing to forget, or is gone.

use std::ffi::OsStr;

use fuser::{INodeNo, InitFlags, Notifier};

use crate::nodes::NodeId;

pub(crate) struct Notices {
    notifier: Notifier,
    offered: InitFlags,
}

impl Notices {
    pub(super) fn new(notifier: Notifier, offered: InitFlags) -> Self {
        Self { notifier, offered }
    }

    /// Whether a write past the page cache drops the pages that it overwrites. That came with this flag, in Linux 6.6.
    pub fn direct_writes_invalidate(&self) -> bool {
        self.offered.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP)
    }

    /// Never waits.
    pub fn drop_attributes(&self, node: NodeId) {
        let _ = self.notifier.inval_inode(INodeNo(node.0), -1, 0);
    }

    /// Drops the attributes too. Waits for reads in flight, and for dirty pages to be written back.
    pub fn drop_pages(&self, node: NodeId) {
        let _ = self.notifier.inval_inode(INodeNo(node.0), 0, 0);
    }

    /// As [`Notices::drop_pages`], for some of them.
    pub fn drop_range(&self, node: NodeId, offset: u64, length: usize) {
        let _ = self.notifier.inval_inode(INodeNo(node.0), offset as i64, length as i64);
    }

    /// Has the name looked up again at its next use. Waits for requests that hold the directory.
    pub fn expire(&self, parent: NodeId, name: &OsStr) {
        if self.offered.contains(InitFlags::FUSE_HAS_EXPIRE_ONLY) {
            let _ = self.notifier.expire_entry(INodeNo(parent.0), name);
        } else {
            self.drop_entry(parent, name);
        }
    }

    /// As [`Notices::expire`], but `getcwd` fails inside the entry until it is looked up again.
    pub fn drop_entry(&self, parent: NodeId, name: &OsStr) {
        let _ = self.notifier.inval_entry(INodeNo(parent.0), name);
    }

    /// Does nothing before Linux 6.16.
    pub fn expire_all(&self) {
        let _ = self.notifier.inc_epoch();
    }

    /// Fills the page cache, and lengthens the file as far as that reaches. Waits for pages that a request holds.
    pub fn store(&self, node: NodeId, offset: u64, content: &[u8]) {
        let _ = self.notifier.store(INodeNo(node.0), offset, content);
    }
}
