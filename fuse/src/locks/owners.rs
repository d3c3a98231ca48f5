//! Who on the mount holds which record locks.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::io::Result;

use super::{LockKind, LockRange, LockRequest, OwnerId};
use crate::descriptors::CountedFd;
use crate::handles::HandleId;
use crate::nodes::NodeId;

struct Owner {
    id: OwnerId,
    pid: u32,
    /// The handle that it last locked through. Its locks end with that, if no `close` was reported before.
    handle: HandleId,
    file: CountedFd,
    access: OFlags,
    ranges: Vec<LockRange>,
}

impl Drop for Owner {
    /// Closing would not be enough while a child between `fork` and `exec` has a copy.
    fn drop(&mut self) {
        let _ = LockRange::RELEASE_ALL.set(&self.file);
    }
}

#[derive(Default)]
pub(super) struct Owners(Mutex<FxHashMap<NodeId, Vec<Owner>>>);

impl Owners {
    pub fn any_on(&self, node: NodeId) -> bool {
        self.0.lock().contains_key(&node)
    }

    /// Says whether the file had any owner.
    pub fn remove(&self, node: NodeId, is_gone: impl Fn(OwnerId, HandleId) -> bool) -> bool {
        let mut table = self.0.lock();
        let Some(owners) = table.get_mut(&node) else { return false };
        owners.retain(|owner| !is_gone(owner.id, owner.handle));
        if owners.is_empty() {
            table.remove(&node);
        }
        true
    }

    pub fn file_of(&self, node: NodeId, id: Option<OwnerId>) -> Option<CountedFd> {
        self.0.lock().get(&node)?.iter().find(|owner| Some(owner.id) == id).map(|owner| owner.file.clone())
    }

    /// Another owner's lock that is in the way, and its process.
    pub fn conflict(&self, node: NodeId, request: LockRequest) -> Option<(LockRange, u32)> {
        let table = self.0.lock();
        let mut others = table.get(&node)?.iter().filter(|owner| Some(owner.id) != request.owner);
        others.find_map(|owner| Some((*owner.ranges.iter().find(|own| own.conflicts_with(&request.range))?, owner.pid)))
    }

    /// Says whether the owner held nothing on the file before. `open` makes a new description, and gives its access.
    pub fn set(
        &self,
        (node, id): (NodeId, OwnerId),
        LockRequest { handle, pid, range, .. }: LockRequest,
        open: impl Fn() -> Result<(CountedFd, OFlags)>,
    ) -> Result<bool> {
        let new_owner = || open().map(|(file, access)| Owner { id, pid, handle, file, access, ranges: Vec::new() });
        let mut table = self.0.lock();
        let owner = match table.get(&node).and_then(|owners| owners.iter().position(|owner| owner.id == id)) {
            Some(index) => &mut table.entry(node).or_default()[index],
            None if range.kind == LockKind::Released => return Ok(false),
            None => new_owner().map(|owner| table.entry(node).or_default().push_mut(owner))?,
        };
        if owner.access == OFlags::RDONLY && range.kind == LockKind::Exclusive {
            // All that it holds is shared, so the new description can take it before the old one lets go.
            let mut wider = new_owner()?;
            owner.ranges.iter().try_for_each(|range| range.set(&wider.file))?;
            wider.ranges = std::mem::take(&mut owner.ranges);
            *owner = wider;
        }
        range.set(&owner.file)?;
        let is_first = owner.ranges.is_empty();
        range.apply_to(&mut owner.ranges);
        // A release names no process.
        if range.kind != LockKind::Released {
            (owner.pid, owner.handle) = (pid, handle);
        }
        Ok(is_first)
    }
}
