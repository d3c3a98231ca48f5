//! Advisory locks, taken on the real file so that they also exclude processes outside the mount.
//!
//! `flock` goes on the handle's own descriptor. Record locks belong to an owner, not to a handle, so each owner gets a
//! description of its own for each file, and its locks become that description's.

mod owners;
mod ranges;
pub(crate) mod requests;
pub(crate) mod sqlite;
mod waiting;

use rustix::fs::FlockOperation;

pub(crate) use ranges::{LockKind, LockRange};
pub(crate) use sqlite::SharedMemory;

use crate::handles::{Handle, HandleId};
use crate::nodes::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OwnerId(pub u64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct LockRequest {
    pub handle: HandleId,
    /// `None` for `flock`.
    pub owner: Option<OwnerId>,
    pub pid: u32,
    pub range: LockRange,
}

#[derive(Default)]
pub(crate) struct Locks {
    owners: owners::Owners,
    shared_memory: sqlite::Reservations,
    waiting: waiting::Queue,
}

impl Locks {
    pub fn waiting(&self) -> &waiting::Queue {
        &self.waiting
    }

    pub fn any_on(&self, node: NodeId) -> bool {
        self.owners.any_on(node)
    }

    pub fn owner_closed(&self, node: NodeId, id: OwnerId) {
        if self.owners.remove(node, |owner, _| owner == id) {
            self.waiting.retry();
        }
    }

    pub fn handle_closed(&self, id: HandleId, handle: &Handle) {
        let flocked = handle.file().filter(|_| handle.has_flock());
        let had_flock = flocked.map(|file| rustix::fs::flock(file, FlockOperation::Unlock)).is_some();
        if self.owners.remove(handle.node(), |_, last_handle| last_handle == id) || had_flock {
            self.waiting.retry();
        }
    }
}
