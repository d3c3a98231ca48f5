//! Keeping the mount's operations away from the paths that a restore changes.

use std::sync::{Arc, Weak};

use safe_workflow_fs::WsPath;

use crate::claims::Ticket;
use crate::fs::{Fs, lookup};

/// The operations that it holds up go on when it is dropped. The default belongs to no mount, and does nothing.
///
/// The kernel keeps locks for an operation that waits. So while this lives, its owner must not touch the mount, nor call
/// anything else of [`Caches`](crate::Caches).
#[derive(Default)]
pub struct Exclusion(Option<(Arc<Fs>, Ticket)>);

impl Exclusion {
    pub(crate) fn new(fs: &Weak<Fs>) -> Self {
        Self(fs.upgrade().map(|fs| (Arc::clone(&fs), fs.claims().begin_exclusion())))
    }

    /// Returns once no operation is in flight on these paths or below them, nor one that moves or removes a directory
    /// above them. Such operations may be inside the warden, so hold no lock that it takes.
    pub fn extend(&self, paths: impl IntoIterator<Item = WsPath>) {
        if let Some((fs, ticket)) = &self.0 {
            fs.claims().exclude(*ticket, paths);
            fs.claims().wait_until_excluded(*ticket);
        }
    }

    /// Call this just after renaming or linking something to `path`. Open handles and the kernel's cached entries then
    /// lead to it under that name. This never waits.
    pub fn moved(&self, path: &WsPath) {
        if let Some((fs, ticket)) = &self.0 {
            fs.claims().exclude(*ticket, [path.clone()]);
            if let Err(errno) = lookup::rebind(fs, path) {
                // The old name fails its check, so the warden is shown a file without a name.
                tracing::debug!(%errno, %path, "a moved file could not be given its new name");
            }
        }
    }
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        if let Some((fs, ticket)) = &self.0 {
            fs.claims().end_exclusion(*ticket);
        }
    }
}
