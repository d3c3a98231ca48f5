//! The nodes and their reference counts. A name keeps the node of its directory alive.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, Kind, Stat, WsPath};
use smallvec::SmallVec;

use super::{Cached, Name, NodeId, NodeStatus};
use crate::descriptors::CountedFd;
use crate::outside::WatchId;

/// Set in the ids of files that cannot go by their inode number.
const ASSIGNED: u64 = 1 << 63;

pub(super) struct Node {
    pub file: FileId,
    pub kind: Kind,
    /// A directory has at most one.
    pub names: SmallVec<[Name; 1]>,
    pub cached: Cached,
    pub is_deleted: bool,
    pub is_uncached: bool,
    generation: u32,
    pub watch: Option<WatchId>,
    /// The kernel's references, and one for each name in this directory.
    references: u64,
}

impl Node {
    fn new(stat: &Stat) -> Self {
        let (names, is_deleted, is_uncached, generation, watch, references) = Default::default();
        let (file, kind, cached) = (stat.id, stat.kind, Cached::new(stat));
        Self { file, kind, names, cached, is_deleted, is_uncached, generation, watch, references }
    }

    /// Returns its generation.
    pub fn add_reference(&mut self) -> u32 {
        self.references += 1;
        self.generation
    }

    pub fn position(&self, parent: NodeId, name: &OsStr) -> Option<usize> {
        self.names.iter().position(|known| known.parent == parent && *known.name == *name)
    }
}

pub(super) struct Table {
    root: FileId,
    /// Boxed, since up to half of the slots are empty.
    nodes: FxHashMap<NodeId, Box<Node>>,
    assigned: FxHashMap<(u64, u64), NodeId>,
    /// How nodes without a name are reached. A pin also keeps the inode number from being reused.
    pins: FxHashMap<NodeId, CountedFd>,
    watched: FxHashMap<WatchId, NodeId>,
    /// Files seen with several links. Removing one changes what the others show, and no event says so.
    linked: FxHashSet<NodeId>,
    /// The directory whose path was last asked for, until a directory's name changes.
    latest: RefCell<(NodeId, WsPath)>,
    /// What is no longer needed, until [`Table::take_released`].
    released_watches: Vec<WatchId>,
    released_pins: Vec<CountedFd>,
}

impl Table {
    pub fn new(root: &Stat) -> Self {
        Self {
            root: root.id,
            nodes: [(NodeId::ROOT, Node { references: u64::MAX / 2, ..Node::new(root) }.into())].into_iter().collect(),
            assigned: FxHashMap::default(),
            pins: FxHashMap::default(),
            watched: FxHashMap::default(),
            linked: FxHashSet::default(),
            latest: RefCell::new((NodeId::ROOT, WsPath::root())),
            released_watches: Vec::new(),
            released_pins: Vec::new(),
        }
    }

    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(&id).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Option<&mut Node> {
        self.nodes.get_mut(&id).map(Box::as_mut)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().map(|(id, node)| (*id, &**node))
    }

    /// The node of this very file, if the kernel knows it.
    pub fn find(&self, file: FileId) -> Option<NodeId> {
        let id = self.natural_id(file).or_else(|| self.assigned.get(&(file.dev, file.ino)).copied())?;
        (self.get(id)?.file == file).then_some(id)
    }

    fn natural_id(&self, file: FileId) -> Option<NodeId> {
        (file.dev == self.root.dev && (2..ASSIGNED).contains(&file.ino)).then_some(NodeId(file.ino))
    }

    /// Derived from the device and inode, so that it comes out the same in the next mount.
    fn assign_id(&mut self, file: FileId) -> NodeId {
        *self.assigned.entry((file.dev, file.ino)).or_insert_with_key(|key| {
            let mut id = FxBuildHasher.hash_one(key) | ASSIGNED;
            while self.nodes.contains_key(&NodeId(id)) {
                id = id.wrapping_add(1) | ASSIGNED;
            }
            NodeId(id)
        })
    }

    /// A deleted file that nothing pins may only share its inode number with this one.
    pub fn is_node_of(&self, id: NodeId, stat: &Stat) -> bool {
        let is_alive = |node: &Node| !node.is_deleted || (!stat.is_dir() && self.pins.contains_key(&id));
        // The kernel keeps a symlink's target for as long as the node. With no birth time, only its other times tell a new one.
        let is_renewed =
            |node: &Node| stat.kind == Kind::Symlink && stat.id.birth == 0 && !node.cached.is_current(stat);
        self.get(id)
            .is_some_and(|node| node.file == stat.id && node.kind == stat.kind && is_alive(node) && !is_renewed(node))
    }

    pub fn hard_linked(&self) -> impl Iterator<Item = NodeId> {
        self.linked.iter().copied()
    }

    pub fn take_released(&mut self) -> (Vec<WatchId>, Vec<CountedFd>) {
        (std::mem::take(&mut self.released_watches), std::mem::take(&mut self.released_pins))
    }

    /// Counts one reference of the kernel's to the file.
    pub fn remember(&mut self, stat: &Stat) -> (NodeId, &mut Node) {
        let id = self.natural_id(stat.id).unwrap_or_else(|| self.assign_id(stat.id));
        if self.get(id).is_some() && !self.is_node_of(id, stat) {
            self.detach(id);
            if let Some(old) = self.get_mut(id) {
                let (generation, references) = (old.generation.wrapping_add(1), old.references);
                *old = Node { generation, references, cached: old.cached.renewed(stat), ..Node::new(stat) };
            }
        }
        if stat.nlink > 1 && !stat.is_dir() {
            self.linked.insert(id);
        }
        let node = self.nodes.entry(id).or_insert_with(|| Node::new(stat).into());
        node.references += 1;
        (id, node)
    }

    pub fn forget(&mut self, id: NodeId, count: u64) {
        let mut pending: SmallVec<[_; 2]> = smallvec::smallvec![(id, count)];
        while let Some((id, count)) = pending.pop() {
            let Some(node) = self.get_mut(id) else { continue };
            node.references = node.references.saturating_sub(count);
            if node.references == 0 {
                let key = (node.file.dev, node.file.ino);
                pending.extend(std::mem::take(&mut node.names).into_iter().map(|name| (name.parent, 1)));
                self.detach(id);
                self.nodes.remove(&id);
                self.assigned.remove(&key);
            }
        }
    }

    /// Takes from a node all that belongs to the file it stood for.
    fn detach(&mut self, id: NodeId) {
        self.note_renaming(id);
        self.released_pins.extend(self.pins.remove(&id));
        self.linked.remove(&id);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        if let Some(watch) = node.watch.take() {
            self.watched.remove(&watch);
            self.released_watches.push(watch);
        }
        for name in std::mem::take(&mut node.names) {
            self.forget(name.parent, 1);
        }
    }

    pub fn add_name(&mut self, id: NodeId, parent: NodeId, name: &OsStr) {
        let is_known = |node: &Node| node.position(parent, name).is_some();
        if id == parent || self.get(id).is_none_or(is_known) {
            return;
        }
        self.note_renaming(id);
        let [Some(node), Some(directory)] = self.nodes.get_disjoint_mut([&id, &parent]) else { return };
        directory.references += 1;
        let former = if node.kind == Kind::Directory { node.names.pop() } else { None };
        node.names.push(Name { parent, name: name.into() });
        node.is_deleted = false;
        self.released_pins.extend(self.pins.remove(&id));
        if let Some(former) = former {
            self.forget(former.parent, 1);
        }
    }

    pub fn remove_name(&mut self, id: NodeId, parent: NodeId, name: &OsStr) {
        self.note_renaming(id);
        let Some(node) = self.get_mut(id) else { return };
        if let Some(index) = node.position(parent, name) {
            node.names.swap_remove(index);
            self.forget(parent, 1);
        }
    }

    fn note_renaming(&mut self, id: NodeId) {
        if self.latest.borrow().0 == id || self.get(id).is_some_and(|node| node.kind == Kind::Directory) {
            self.latest.replace((NodeId::ROOT, WsPath::root()));
        }
    }

    pub fn pin(&mut self, id: NodeId, file: CountedFd) {
        self.released_pins.extend(self.pins.insert(id, file));
    }

    pub fn pinned(&self, id: NodeId) -> Option<&CountedFd> {
        self.pins.get(&id)
    }

    /// `None` if a directory on the way has lost its name.
    pub fn path(&self, directory: NodeId, name: &OsStr) -> Option<WsPath> {
        let mut latest = self.latest.borrow_mut();
        if latest.0 != directory {
            *latest = (directory, self.path_of_directory(directory)?);
        }
        Some(latest.1.join(name))
    }

    fn path_of_directory(&self, mut directory: NodeId) -> Option<WsPath> {
        let mut names: SmallVec<[&[u8]; 16]> = SmallVec::new();
        while directory != NodeId::ROOT {
            let above = self.get(directory)?.names.first()?;
            // Renames from outside, seen out of order, can tie the names into a ring.
            if names.len() > self.nodes.len() {
                return None;
            }
            names.push(above.name.as_bytes());
            directory = above.parent;
        }
        names.reverse();
        WsPath::new(names.join(&b'/'))
    }

    pub fn set_watch(&mut self, id: NodeId, watch: WatchId) {
        if let Some(node) = self.get_mut(id) {
            node.watch = Some(watch);
            self.watched.insert(watch, id);
        }
    }

    pub fn watched_by(&self, watch: WatchId) -> Option<NodeId> {
        self.watched.get(&watch).copied()
    }

    pub fn end_watch(&mut self, watch: WatchId) {
        if let Some(node) = self.watched.remove(&watch).and_then(|id| self.nodes.get_mut(&id)) {
            (node.watch, node.is_deleted) = (None, true);
        }
    }

    pub fn status(&self, id: NodeId) -> NodeStatus {
        let Some(node @ &Node { generation, is_deleted, is_uncached, .. }) = self.get(id) else {
            return NodeStatus::default();
        };
        let has_watch = |id| self.get(id).is_some_and(|directory| directory.watch.is_some());
        let is_watched = match node.kind {
            Kind::Directory => node.watch.is_some(),
            _ => !is_uncached && node.names.iter().all(|name| has_watch(name.parent)),
        };
        NodeStatus { generation, is_deleted, is_uncached, is_watched }
    }
}
