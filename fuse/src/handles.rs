//! Open files. A handle has a real descriptor of its own, unless descriptors were short when it was opened: then it is
//! parked, and the file is opened again for each request.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use smallvec::SmallVec;

use crate::descriptors::CountedFd;
use crate::locks::SharedMemory;
use crate::nodes::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HandleId(pub u64);

pub(crate) struct Handle {
    node: NodeId,
    access: OFlags,
    is_direct: bool,
    was_truncated: bool,
    file: OnceLock<CountedFd>,
    /// What is read through it in place of the file's content.
    substitute: Option<Vec<u8>>,
    /// The copy that took the file's place when it was renamed onto a shadow. It gets each write too.
    successor: OnceLock<CountedFd>,
    has_flock: AtomicBool,
    /// Keeps SQLite on the other side of the mount away while this is open.
    _shared_memory: Option<Arc<SharedMemory>>,
}

impl Handle {
    /// The handle is parked until [`Handle::keep_file`].
    pub fn new(node: NodeId, access: OFlags, is_direct: bool, shared_memory: Option<Arc<SharedMemory>>) -> Self {
        let (was_truncated, file, substitute, successor, has_flock) = Default::default();
        Self {
            node,
            access,
            is_direct,
            was_truncated,
            file,
            substitute,
            successor,
            has_flock,
            _shared_memory: shared_memory,
        }
    }

    pub fn truncated(self, was_truncated: bool) -> Self {
        Self { was_truncated, ..self }
    }

    /// When it was opened.
    pub fn was_truncated(&self) -> bool {
        self.was_truncated
    }

    /// It reads past the page cache, which is for the real content.
    pub fn substituting(node: NodeId, bytes: Vec<u8>) -> Self {
        Self { substitute: Some(bytes), ..Self::new(node, OFlags::RDONLY, true, None) }
    }

    pub fn substitute(&self) -> Option<&[u8]> {
        self.substitute.as_deref()
    }

    pub fn successor(&self) -> Option<&CountedFd> {
        self.successor.get()
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    /// `O_RDONLY`, `O_WRONLY` or `O_RDWR`.
    pub fn access(&self) -> OFlags {
        self.access
    }

    pub fn writes(&self) -> bool {
        self.access != OFlags::RDONLY
    }

    /// Whether its I/O goes past the kernel's page cache.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub fn file(&self) -> Option<&CountedFd> {
        self.file.get()
    }

    pub fn keep_file(&self, file: CountedFd) -> &CountedFd {
        self.file.get_or_init(|| file)
    }

    pub fn has_flock(&self) -> bool {
        self.has_flock.load(Relaxed)
    }

    pub fn set_flock(&self, is_held: bool) {
        self.has_flock.store(is_held, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Handles(Mutex<Table>);

#[derive(Default)]
struct Table {
    last: u64,
    by_id: FxHashMap<HandleId, Arc<Handle>>,
    by_node: FxHashMap<NodeId, SmallVec<[Arc<Handle>; 2]>>,
}

impl Handles {
    pub fn insert(&self, handle: Handle) -> HandleId {
        let (table, handle) = (&mut *self.0.lock(), Arc::new(handle));
        table.last += 1;
        table.by_node.entry(handle.node).or_default().push(Arc::clone(&handle));
        table.by_id.insert(HandleId(table.last), handle);
        HandleId(table.last)
    }

    pub fn get(&self, id: HandleId) -> Result<Arc<Handle>> {
        self.0.lock().by_id.get(&id).cloned().ok_or(Errno::BADF)
    }

    pub fn remove(&self, id: HandleId) -> Option<Arc<Handle>> {
        let mut table = self.0.lock();
        let handle = table.by_id.remove(&id)?;
        let siblings = table.by_node.get_mut(&handle.node)?;
        siblings.retain(|sibling| !Arc::ptr_eq(sibling, &handle));
        if siblings.is_empty() {
            table.by_node.remove(&handle.node);
        }
        Some(handle)
    }

    pub fn is_open(&self, node: NodeId) -> bool {
        self.any(node, |_| true)
    }

    pub fn any(&self, node: NodeId, matches: impl Fn(&Handle) -> bool) -> bool {
        self.0.lock().by_node.get(&node).is_some_and(|handles| handles.iter().any(|handle| matches(handle)))
    }

    /// From now on, what is written through the node's handles goes to `successor` too.
    pub fn write_through(&self, node: NodeId, successor: &CountedFd) {
        for handle in self.0.lock().by_node.get(&node).into_iter().flatten() {
            handle.successor.get_or_init(|| successor.clone());
        }
    }

    pub fn any_file(&self, node: NodeId) -> Option<CountedFd> {
        self.0.lock().by_node.get(&node)?.iter().find_map(|handle| handle.file().cloned())
    }

    /// The nodes that have a matching handle.
    pub fn nodes(&self, matches: impl Fn(&Handle) -> bool) -> Vec<NodeId> {
        let table = self.0.lock();
        let matching = table.by_node.iter().filter(|(_, handles)| handles.iter().any(|handle| matches(handle)));
        matching.map(|(node, _)| *node).collect()
    }
}
