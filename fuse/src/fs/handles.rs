//! Open files. A handle has a real descriptor of its own, unless descriptors were short when it was opened: then it is
//! parked, and the file is opened again for each request.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use smallvec::SmallVec;

use super::resolve::reopen;
use super::{Fs, NodeId, Operation};
use crate::descriptors::Held;
use crate::locks::SharedMemory;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HandleId(pub u64);

pub(crate) struct Handle {
    pub node: NodeId,
    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub access: OFlags,
    /// Its I/O goes past the kernel's page cache.
    pub direct: bool,
    /// Empty while parked.
    pub file: OnceLock<Held>,
    pub flocked: AtomicBool,
    /// Keeps SQLite on the other side of the mount away while this is open.
    pub _claim: Option<Arc<SharedMemory>>,
}

impl Handle {
    pub fn writes(&self) -> bool {
        self.access != OFlags::RDONLY
    }
}

#[derive(Default)]
pub(crate) struct Handles {
    last: u64,
    by_id: FxHashMap<HandleId, Arc<Handle>>,
    by_node: FxHashMap<NodeId, SmallVec<[Arc<Handle>; 2]>>,
}

impl Handles {
    pub fn insert(&mut self, handle: Handle) -> HandleId {
        self.last += 1;
        let handle = Arc::new(handle);
        self.by_node.entry(handle.node).or_default().push(Arc::clone(&handle));
        self.by_id.insert(HandleId(self.last), handle);
        HandleId(self.last)
    }

    pub fn remove(&mut self, id: HandleId) -> Option<Arc<Handle>> {
        let handle = self.by_id.remove(&id)?;
        let siblings = self.by_node.get_mut(&handle.node)?;
        siblings.retain(|sibling| !Arc::ptr_eq(sibling, &handle));
        if siblings.is_empty() {
            self.by_node.remove(&handle.node);
        }
        Some(handle)
    }

    pub fn of(&self, node: NodeId) -> &[Arc<Handle>] {
        self.by_node.get(&node).map_or(&[], |handles| handles)
    }

    pub fn has_writer(&self, node: NodeId) -> bool {
        self.of(node).iter().any(|handle| handle.writes())
    }

    pub fn any_file(&self, node: NodeId) -> Option<Held> {
        self.of(node).iter().find_map(|handle| handle.file.get().cloned())
    }

    /// The nodes with a handle of this sort.
    pub fn nodes(&self, sort: impl Fn(&Handle) -> bool) -> Vec<NodeId> {
        let matching = self.by_node.iter().filter(|(_, handles)| handles.iter().any(|handle| sort(handle)));
        matching.map(|(node, _)| *node).collect()
    }
}

impl Fs {
    pub fn handle(&self, id: HandleId) -> Result<Arc<Handle>> {
        self.handles.lock().by_id.get(&id).cloned().ok_or(Errno::BADF)
    }

    /// Makes a claim if the handle is parked.
    pub fn file_of(&self, handle: &Handle) -> Result<Held> {
        match handle.file.get() {
            Some(file) => Ok(file.clone()),
            None => Ok(self.budget.hold(reopen(self.any_file(&Operation::internal(), handle.node)?, handle.access)?)),
        }
    }

    /// Gives the handle a descriptor for good.
    pub fn unpark<'a>(&self, handle: &'a Handle) -> Result<&'a Held> {
        if handle.file.get().is_none() && self.budget.is_spent() {
            return Err(Errno::NOLCK);
        }
        let file = self.file_of(handle)?;
        Ok(handle.file.get_or_init(|| file))
    }
}
