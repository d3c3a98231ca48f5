//! Advisory locks, taken on the real file so that they also exclude processes outside the mount.
//!
//! `flock` goes on the handle's own descriptor. Record locks belong to an owner, not to a handle, so each owner gets a
//! description of its own for each file, and its locks become that description's.

mod ranges;
mod sqlite;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{FlockOperation, OFlags};
use rustix::io::{Errno, Result};

pub(crate) use ranges::{Hold, Span};
pub(crate) use sqlite::SharedMemory;

use crate::descriptors::Held;
use crate::fs::{Fs, Handle, HandleId, NodeId, reopen};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OwnerId(pub u64);

#[derive(Clone, Copy, Debug)]
pub(crate) struct LockRequest {
    pub handle: HandleId,
    /// `None` for `flock`.
    pub owner: Option<OwnerId>,
    pub pid: u32,
    pub span: Span,
}

struct Owner {
    id: OwnerId,
    pid: u32,
    /// The handle that it last locked through. Its locks end with that, if no `close` was reported before.
    handle: HandleId,
    file: Held,
    access: OFlags,
    spans: Vec<Span>,
}

impl Drop for Owner {
    /// Closing would not be enough while a child between `fork` and `exec` has a copy.
    fn drop(&mut self) {
        let _ = Span::RELEASE_ALL.set(&self.file);
    }
}

#[derive(Default)]
pub(crate) struct Locks {
    owners: Mutex<FxHashMap<NodeId, Vec<Owner>>>,
    claims: Mutex<FxHashMap<NodeId, sqlite::Claim>>,
    waiting: waiting::Queue,
}

impl Locks {
    pub fn any_on(&self, node: NodeId) -> bool {
        self.owners.lock().contains_key(&node)
    }

    pub fn owner_closed(&self, node: NodeId, id: OwnerId) {
        self.remove_owners(node, |owner| owner.id == id);
    }

    pub fn handle_closed(&self, id: HandleId, handle: &Handle) {
        self.remove_owners(handle.node, |owner| owner.handle == id);
        if let Some(file) = handle.file.get().filter(|_| handle.flocked.load(Relaxed)) {
            let _ = rustix::fs::flock(file, FlockOperation::Unlock);
            self.waiting.retry();
        }
    }

    fn remove_owners(&self, node: NodeId, gone: impl Fn(&Owner) -> bool) {
        let mut table = self.owners.lock();
        let Some(owners) = table.get_mut(&node) else { return };
        owners.retain(|owner| !gone(owner));
        if owners.is_empty() {
            table.remove(&node);
        }
        drop(table);
        self.waiting.retry();
    }

    fn claim_on(&self, node: NodeId) -> Option<Arc<SharedMemory>> {
        self.claims.lock().get(&node)?.shared.upgrade()
    }

    /// Another owner on the mount whose lock is in the way.
    fn rival(&self, node: NodeId, id: Option<OwnerId>, span: Span) -> Option<(Span, u32)> {
        let table = self.owners.lock();
        let mut others = table.get(&node)?.iter().filter(|owner| Some(owner.id) != id);
        others.find_map(|owner| Some((*owner.spans.iter().find(|held| held.conflicts_with(&span))?, owner.pid)))
    }
}

impl Fs {
    /// The file on which the handle's record locks are taken.
    fn lock_target(&self, handle: &Handle) -> Result<Held> {
        self.locks.claim_on(handle.node).map_or_else(|| self.file_of(handle), |claim| Ok(claim.stand_in.clone()))
    }

    /// A lock that is in the way of this one, and its process.
    pub fn test_lock(&self, request: LockRequest) -> Result<Option<(Span, u32)>> {
        let handle = self.handle(request.handle)?;
        if let Some(rival) = self.locks.rival(handle.node, request.owner, request.span) {
            return Ok(Some(rival));
        }
        let own = self.locks.owners.lock().get(&handle.node).and_then(|owners| {
            owners.iter().find(|owner| Some(owner.id) == request.owner).map(|owner| owner.file.clone())
        });
        request.span.obstacle(own.map_or_else(|| self.lock_target(&handle), Ok)?)
    }

    /// Never waits: a conflict is `EAGAIN`. Says whether the owner held nothing on the file before.
    fn try_lock(&self, handle: &Handle, request: LockRequest) -> Result<bool> {
        let first = match request.owner {
            Some(owner) => self.try_record_lock(handle, owner, request)?,
            None => {
                let operation = match request.span.hold {
                    Hold::Shared => FlockOperation::NonBlockingLockShared,
                    Hold::Exclusive => FlockOperation::NonBlockingLockExclusive,
                    Hold::Released => FlockOperation::Unlock,
                };
                rustix::fs::flock(self.unpark(handle)?, operation)?;
                handle.flocked.store(request.span.hold != Hold::Released, Relaxed);
                true
            }
        };
        Ok(first && request.span.hold != Hold::Released)
    }

    fn try_record_lock(&self, handle: &Handle, id: OwnerId, request: LockRequest) -> Result<bool> {
        let target = self.lock_target(handle)?;
        let describe = || {
            if self.budget.is_spent() {
                return Err(Errno::NOLCK);
            }
            // A writer's next lock may be a shared one through another handle.
            let wide = if handle.writes() { OFlags::RDWR } else { OFlags::RDONLY };
            let open = |access| reopen(&target, access).map(|file| (self.budget.hold(file), access));
            let (file, access) = open(wide).or_else(|_| open(handle.access)).map_err(|_| Errno::NOLCK)?;
            Ok(Owner { id, pid: request.pid, handle: request.handle, file, access, spans: Vec::new() })
        };
        let mut table = self.locks.owners.lock();
        let known = table.get(&handle.node).and_then(|owners| owners.iter().position(|owner| owner.id == id));
        let owner = match known {
            Some(index) => &mut table.entry(handle.node).or_default()[index],
            None if request.span.hold == Hold::Released => return Ok(false),
            None => {
                let owner = describe()?;
                table.entry(handle.node).or_default().push_mut(owner)
            }
        };
        if owner.access == OFlags::RDONLY && request.span.hold == Hold::Exclusive {
            // All that it holds is shared, so the new description can take it before the old one lets go.
            let mut wider = describe()?;
            owner.spans.iter().try_for_each(|span| span.set(&wider.file))?;
            wider.spans = std::mem::take(&mut owner.spans);
            *owner = wider;
        }
        request.span.set(&owner.file)?;
        let first = owner.spans.is_empty();
        request.span.apply_to(&mut owner.spans);
        // A release names no process.
        if request.span.hold != Hold::Released {
            (owner.pid, owner.handle) = (request.pid, request.handle);
        }
        Ok(first)
    }
}
