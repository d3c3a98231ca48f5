//! What the owner of a mount can ask of the kernel's caches.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rustix::fs::OFlags;
use safe_workflow_fs::WsPath;

use crate::Exclusion;
use crate::fs::Fs;
use crate::nodes::NodeId;

/// These calls wait for requests to be served, so make them with no lock held that the warden takes, and never from the
/// warden. They do nothing once the mount has ended, and do not keep the warden alive.
#[derive(Clone)]
pub struct Caches {
    fs: Weak<Fs>,
    requests: Arc<AtomicU64>,
}

impl Caches {
    pub(crate) fn new(fs: Weak<Fs>, requests: Arc<AtomicU64>) -> Self {
        Self { fs, requests }
    }

    /// Returns once all that was stored to shared mappings so far has passed the warden.
    pub fn flush_mappings(&self) {
        let Some(fs) = self.fs.upgrade() else { return };
        let mappable = fs.handles().nodes(|handle| handle.access() == OFlags::RDWR);
        mappable.into_iter().for_each(|node| fs.notices().drop_pages(node));
    }

    /// Returns once the kernel sees all that was changed beneath the mount so far.
    pub fn refresh(&self) {
        if let Some(fs) = self.fs.upgrade() {
            crate::outside::refresh(&fs);
        }
    }

    /// Has the next [`Caches::refresh`] make the kernel look `path` up again, since its shadow has come or gone.
    pub fn shadow_changed(&self, path: &WsPath) {
        let (Some(fs), Some(dir)) = (self.fs.upgrade(), path.parent()) else { return };
        let node = || fs.nodes().find(fs.root().stat(&dir).ok()??.id);
        if let Some(parent) = if dir.is_root() { Some(NodeId::ROOT) } else { node() } {
            fs.watcher().expire_soon(parent, path.name().into());
        }
    }

    /// Begins an exclusion that holds no path yet.
    pub fn exclude(&self) -> Exclusion {
        Exclusion::new(&self.fs)
    }

    /// Makes the kernel forget the targets of symlinks, which are the only content that it hands out without an `open`.
    pub fn rules_changed(&self) {
        let Some(fs) = self.fs.upgrade() else { return };
        fs.nodes().symlinks().into_iter().for_each(|link| fs.notices().drop_pages(link));
    }

    /// How many requests the kernel has sent.
    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }
}
