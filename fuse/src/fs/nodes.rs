//! The files that the kernel knows: one node for each real inode, with every name it was found under.
//!
//! The kernel's node id is also the `st_ino` that programs see, so it is the real inode number wherever that is
//! unambiguous. A number that the real filesystem reuses gets a new generation. A node holds no descriptor while it has
//! a name, and a name is a hint: whoever follows it checks that it still leads to the same file.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, Kind, Stat, WsPath};
use smallvec::SmallVec;

use crate::descriptors::Held;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    pub const ROOT: Self = Self(1);
    /// Set in the ids of files that cannot go by their inode number.
    const ASSIGNED: u64 = 1 << 63;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WatchId(pub i32);

/// Differs whenever a file's content or attributes do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self(FxBuildHasher.hash_one((stat.size, stat.mtime, stat.ctime)))
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Name {
    pub parent: NodeId,
    pub name: Box<OsStr>,
}

impl Name {
    pub fn is(&self, parent: NodeId, name: &OsStr) -> bool {
        self.parent == parent && *self.name == *name
    }
}

pub(crate) struct Node {
    pub file: FileId,
    pub kind: Kind,
    pub generation: u32,
    /// A directory has at most one.
    pub names: SmallVec<[Name; 1]>,
    /// The state of the file that the kernel's caches agree with, once `dropping` is 0.
    pub stamp: Stamp,
    /// How many invalidations are under way.
    pub dropping: u32,
    /// Whether `stamp` comes from a change of our own, whose echo is to be expected.
    pub own_change: bool,
    /// Whether the kernel may hold some of its pages.
    pub paged: bool,
    /// It lost its last link.
    pub dead: bool,
    pub unlisted: bool,
    pub watch: Option<WatchId>,
    /// The kernel's references, and one for each name in this directory.
    references: u64,
}

impl Node {
    fn new(stat: &Stat) -> Self {
        Self {
            file: stat.id,
            kind: stat.kind,
            generation: 0,
            names: SmallVec::new(),
            stamp: Stamp::of(stat),
            dropping: 0,
            own_change: false,
            paged: false,
            dead: false,
            unlisted: false,
            watch: None,
            references: 0,
        }
    }

    pub fn is_current(&self, stat: &Stat) -> bool {
        self.dropping == 0 && self.stamp == Stamp::of(stat)
    }
}

/// What removed nodes leave, to be let go once the table is unlocked: closing a deleted file frees its blocks.
#[derive(Default)]
pub(crate) struct Remains {
    pub pins: Vec<Held>,
    pub watches: Vec<WatchId>,
}

pub(crate) struct Nodes {
    root: FileId,
    /// Boxed, since up to half of the slots are empty.
    nodes: FxHashMap<NodeId, Box<Node>>,
    assigned: FxHashMap<(u64, u64), NodeId>,
    /// How nodes without a name are reached. A pin also keeps the inode number from being reused.
    pins: FxHashMap<NodeId, Held>,
    watched: FxHashMap<WatchId, NodeId>,
    /// Files seen with several links. Removing one changes what the others show, and no event says so.
    pub linked: FxHashSet<NodeId>,
    pub remains: Remains,
}

impl Nodes {
    pub fn new(root: &Stat) -> Self {
        Self {
            root: root.id,
            nodes: [(NodeId::ROOT, Node { references: u64::MAX / 2, ..Node::new(root) }.into())].into_iter().collect(),
            assigned: FxHashMap::default(),
            pins: FxHashMap::default(),
            watched: FxHashMap::default(),
            linked: FxHashSet::default(),
            remains: Remains::default(),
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
        (file.dev == self.root.dev && (2..NodeId::ASSIGNED).contains(&file.ino)).then_some(NodeId(file.ino))
    }

    /// Derived from the device and inode, so that it comes out the same in the next mount.
    fn assign_id(&mut self, file: FileId) -> NodeId {
        *self.assigned.entry((file.dev, file.ino)).or_insert_with_key(|key| {
            let mut id = FxBuildHasher.hash_one(key) | NodeId::ASSIGNED;
            while self.nodes.contains_key(&NodeId(id)) {
                id = id.wrapping_add(1) | NodeId::ASSIGNED;
            }
            NodeId(id)
        })
    }

    /// Counts one reference of the kernel's to the file.
    pub fn remember(&mut self, stat: &Stat) -> (NodeId, &mut Node) {
        let id = self.natural_id(stat.id).unwrap_or_else(|| self.assign_id(stat.id));
        let revivable = !stat.is_dir() && self.pins.contains_key(&id);
        if self.get(id).is_some_and(|old| old.file != stat.id || old.kind != stat.kind || (old.dead && !revivable)) {
            self.strip(id);
            if let Some(old) = self.get_mut(id) {
                let (generation, references, dropping) = (old.generation.wrapping_add(1), old.references, old.dropping);
                *old = Node { generation, references, dropping, ..Node::new(stat) };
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
                self.strip(id);
                self.nodes.remove(&id);
                self.assigned.remove(&key);
            }
        }
    }

    /// Takes from a node all that belongs to the file it stood for.
    fn strip(&mut self, id: NodeId) {
        self.remains.pins.extend(self.pins.remove(&id));
        self.linked.remove(&id);
        let Some(node) = self.nodes.get_mut(&id) else { return };
        if let Some(watch) = node.watch.take() {
            self.watched.remove(&watch);
            self.remains.watches.push(watch);
        }
        for name in std::mem::take(&mut node.names) {
            self.forget(name.parent, 1);
        }
    }

    pub fn add_name(&mut self, id: NodeId, parent: NodeId, name: &OsStr) {
        let is_known = |node: &Node| node.names.iter().any(|known| known.is(parent, name));
        if id == parent || self.get(id).is_none_or(is_known) {
            return;
        }
        let [Some(node), Some(directory)] = self.nodes.get_disjoint_mut([&id, &parent]) else { return };
        directory.references += 1;
        let former = if node.kind == Kind::Directory { node.names.pop() } else { None };
        node.names.push(Name { parent, name: name.into() });
        node.dead = false;
        self.remains.pins.extend(self.pins.remove(&id));
        if let Some(former) = former {
            self.forget(former.parent, 1);
        }
    }

    pub fn remove_name(&mut self, id: NodeId, parent: NodeId, name: &OsStr) {
        let Some(node) = self.get_mut(id) else { return };
        if let Some(index) = node.names.iter().position(|known| known.is(parent, name)) {
            node.names.swap_remove(index);
            self.forget(parent, 1);
        }
    }

    pub fn pin(&mut self, id: NodeId, file: Held) {
        self.remains.pins.extend(self.pins.insert(id, file));
    }

    pub fn pinned(&self, id: NodeId) -> Option<Held> {
        self.pins.get(&id).cloned()
    }

    /// Where the names lead, or `None` if a directory on the way has lost its own.
    pub fn path(&self, name: &Name) -> Option<WsPath> {
        let mut names: SmallVec<[&[u8]; 16]> = smallvec::smallvec![name.name.as_bytes()];
        let mut directory = name.parent;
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

    /// The directory was deleted or its filesystem unmounted.
    pub fn watch_ended(&mut self, watch: WatchId) {
        if let Some(node) = self.watched.remove(&watch).and_then(|id| self.nodes.get_mut(&id)) {
            (node.watch, node.dead) = (None, true);
        }
    }

    /// Whether we hear of it when the node is changed from outside.
    pub fn is_watched(&self, id: NodeId) -> bool {
        let has_watch = |id| self.get(id).is_some_and(|directory| directory.watch.is_some());
        self.get(id).is_some_and(|node| match node.kind {
            Kind::Directory => node.watch.is_some(),
            _ => !node.unlisted && node.names.iter().all(|name| has_watch(name.parent)),
        })
    }
}
