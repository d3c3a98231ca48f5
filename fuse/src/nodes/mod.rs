//! The files that the kernel knows: one node for each real inode, with every name it was found under.
//!
//! The kernel's node id is also the `st_ino` that programs see, so it is the real inode number wherever that is
//! unambiguous. A number that the real filesystem reuses gets a new generation. A node holds no descriptor while it has
//! a name, and a name is a hint: whoever follows it checks that it still leads to the same file.

mod cached;
mod table;

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::{Errno, Result};
use safe_workflow_fs::{FileId, Kind, Stat, WsPath};
use smallvec::SmallVec;

pub(crate) use cached::{Cached, fingerprint};

use crate::descriptors::{Budget, CountedFd};
use crate::outside::{WatchId, Watcher};
use table::{Node, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeId(pub u64);

impl NodeId {
    pub const ROOT: Self = Self(1);
}

#[derive(Clone)]
pub(crate) struct Name {
    pub parent: NodeId,
    pub name: Box<OsStr>,
}

/// What a reply to the kernel says of a node, apart from the real file's attributes.
#[derive(Default)]
pub(crate) struct NodeStatus {
    pub generation: u32,
    pub is_deleted: bool,
    pub is_uncached: bool,
    /// Whether we hear of it when the node is changed from outside.
    pub is_watched: bool,
}

/// The ways by which a node's file may be reached.
pub(crate) struct Leads {
    pub file: FileId,
    pub names: SmallVec<[(Name, WsPath); 1]>,
    pub pin: Option<CountedFd>,
}

pub(crate) struct Nodes {
    table: Mutex<Table>,
    watcher: Arc<Watcher>,
    budget: Budget,
}

impl Nodes {
    pub fn new(root: &Stat, watcher: Arc<Watcher>, budget: Budget) -> Self {
        Self { table: Mutex::new(Table::new(root)), watcher, budget }
    }

    /// For a change that may remove nodes or pins: afterwards their watches and descriptors are released.
    fn update<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = self.table.lock();
        let result = change(&mut table);
        let (watches, pins) = table.take_released();
        // Under the lock, or a directory that is looked up again could be given the watch that is being removed.
        watches.into_iter().for_each(|watch| self.watcher.remove(watch));
        drop(table);
        // Freeing an inode takes as long as the rest of an unlink, so that is left to another thread.
        pins.into_iter().filter(|pin| self.budget.can_linger(pin)).for_each(|pin| self.watcher.close_soon(pin));
        result
    }

    /// The node of this very file, if the kernel knows it.
    pub fn find(&self, file: FileId) -> Option<NodeId> {
        self.table.lock().find(file)
    }

    pub fn kind(&self, id: NodeId) -> Option<Kind> {
        self.table.lock().get(id).map(|node| node.kind)
    }

    pub fn status(&self, id: NodeId) -> NodeStatus {
        self.table.lock().status(id)
    }

    /// `None` if the kernel has forgotten the node.
    pub fn with_cached<T>(&self, id: NodeId, update: impl FnOnce(&mut Cached) -> T) -> Option<T> {
        self.table.lock().get_mut(id).map(|node| update(&mut node.cached))
    }

    pub fn paths(&self, id: NodeId) -> SmallVec<[WsPath; 1]> {
        let table = self.table.lock();
        let names = table.get(id).into_iter().flat_map(|node| &node.names);
        names.filter_map(|name| table.path(name.parent, &name.name)).collect()
    }

    pub fn path_of_entry(&self, parent: NodeId, name: &OsStr) -> Option<WsPath> {
        self.table.lock().path(parent, name)
    }

    /// The file and its path, if it has exactly one.
    pub fn only_path(&self, id: NodeId) -> Result<(FileId, WsPath)> {
        let table = self.table.lock();
        let node = table.get(id).ok_or(Errno::STALE)?;
        match &node.names[..] {
            _ if node.is_deleted => Err(Errno::NOENT),
            [only] => Ok((node.file, table.path(only.parent, &only.name).ok_or(Errno::STALE)?)),
            _ => Err(Errno::STALE),
        }
    }

    pub fn leads(&self, id: NodeId) -> Option<Leads> {
        let table = self.table.lock();
        let node = table.get(id)?;
        let names = node.names.iter().filter_map(|name| Some((name.clone(), table.path(name.parent, &name.name)?)));
        Some(Leads { file: node.file, names: names.collect(), pin: table.pinned(id).cloned() })
    }

    /// The node's file, and the first of its names, whether or not that still has a path.
    pub fn identity(&self, id: NodeId) -> Option<(FileId, Option<Name>)> {
        self.table.lock().get(id).map(|node| (node.file, node.names.first().cloned()))
    }

    pub fn symlinks(&self) -> Vec<NodeId> {
        self.table.lock().iter().filter(|(_, node)| node.kind == Kind::Symlink).map(|(id, _)| id).collect()
    }

    /// The files that were seen with several links, and are known by at least so many names.
    pub fn hard_linked(&self, names: usize) -> Vec<NodeId> {
        let table = self.table.lock();
        table.hard_linked().filter(|&id| table.get(id).is_some_and(|node| node.names.len() >= names)).collect()
    }

    /// All directories or only those without a watch, and the known names in them.
    pub fn directories(&self, all: bool) -> (Vec<NodeId>, Vec<Name>) {
        let table = self.table.lock();
        let is_wanted = |directory| all || !table.status(directory).is_watched;
        let directories = table.iter().filter(|(id, node)| node.kind == Kind::Directory && is_wanted(*id));
        let names = table.iter().flat_map(|(_, node)| &node.names).filter(|name| is_wanted(name.parent));
        (directories.map(|(id, _)| id).collect(), names.cloned().collect())
    }

    /// The regular files that are known by a name that `is_wanted` accepts. It takes a pass over all nodes.
    pub fn files_named(&self, is_wanted: impl Fn(&Name) -> bool) -> Vec<(NodeId, FileId, Name)> {
        let table = self.table.lock();
        let files = table.iter().filter(|(_, node)| node.kind == Kind::File);
        let names = files.flat_map(|(id, node)| node.names.iter().map(move |name| (id, node.file, name)));
        names.filter(|(.., name)| is_wanted(name)).map(|(id, file, name)| (id, file, name.clone())).collect()
    }

    /// Counts one more reference of the kernel's to a node of that kind, and returns its generation.
    pub fn remember_again(&self, id: NodeId, kind: Kind) -> Option<u32> {
        self.table.lock().get_mut(id).filter(|node| node.kind == kind).map(Node::add_reference)
    }

    /// Counts one reference of the kernel's to a file that has no name.
    pub fn remember_nameless(&self, stat: &Stat) -> NodeId {
        self.update(|table| table.remember(stat).0)
    }

    /// Counts one reference of the kernel's to the file that `stat` found at `name` in `dir`.
    pub fn remember(&self, (parent, dir): (NodeId, impl AsFd), name: &OsStr, stat: &Stat, uncached: bool) -> NodeId {
        self.update(|table| {
            let (id, node) = table.remember(stat);
            node.is_uncached = uncached;
            // A directory has one name. If it was moved after `stat` was read, the old name must not come back.
            let is_renamed = stat.is_dir() && !node.names.is_empty() && node.position(parent, name).is_none();
            if !is_renamed || Stat::at(dir, name).is_ok_and(|now| now.id == stat.id) {
                table.add_name(id, parent, name);
            }
            id
        })
    }

    /// If what is at `name` in `dir` has a node, adds that name to it and returns its kind.
    pub fn add_name_if_known(&self, (parent, dir): (NodeId, impl AsFd), name: &OsStr) -> Option<Kind> {
        self.update(|table| {
            // Read under the lock, so that a rename through the mount notes its new name after this one.
            let stat = Stat::at(dir, name).ok()?;
            let id = table.find(stat.id).filter(|&id| table.is_node_of(id, &stat))?;
            table.add_name(id, parent, name);
            Some(stat.kind)
        })
    }

    pub fn forget(&self, references: impl IntoIterator<Item = (NodeId, u64)>) {
        self.update(|table| references.into_iter().for_each(|(id, count)| table.forget(id, count)));
    }

    pub fn remove_name(&self, id: NodeId, parent: NodeId, name: &OsStr) {
        self.update(|table| table.remove_name(id, parent, name));
    }

    /// Says whether the node had the old name.
    pub fn note_renamed(&self, id: NodeId, from: (NodeId, &OsStr), to: (NodeId, &OsStr)) -> bool {
        self.update(|table| {
            let had_name = table.get(id).and_then(|node| node.position(from.0, from.1)).is_some();
            table.add_name(id, to.0, to.1);
            table.remove_name(id, from.0, from.1);
            had_name
        })
    }

    /// `before` is the file as it was. `pin` is kept if no name leads to the file any more.
    pub fn note_unlinked(&self, id: NodeId, at: (NodeId, &OsStr), before: &Stat, pin: Option<&CountedFd>) {
        self.update(|table| {
            table.remove_name(id, at.0, at.1);
            let Some(node) = table.get_mut(id) else { return };
            node.is_deleted = before.is_dir() || before.nlink <= 1;
            if let Some(pin) = pin.filter(|_| node.is_deleted || node.names.is_empty()) {
                table.pin(id, pin.clone());
            }
        });
    }

    /// Says whether the directory is now watched.
    pub fn watch(&self, id: NodeId, directory: impl AsFd) -> bool {
        // Under the lock, so that no event of the watch is read before it is known.
        let mut table = self.table.lock();
        self.watcher.add(directory).map(|watch| table.set_watch(id, watch)).is_some()
    }

    /// Whether a directory has been deleted, of which we have yet to hear.
    pub fn has_lost_watch(&self, id: NodeId) -> bool {
        let watch = self.table.lock().get(id).and_then(|node| node.watch);
        watch.is_some_and(|watch| self.watcher.has_ended(watch))
    }

    pub fn watched_by(&self, watch: WatchId) -> Option<NodeId> {
        self.table.lock().watched_by(watch)
    }

    /// The directory was deleted or its filesystem unmounted.
    pub fn note_watch_ended(&self, watch: WatchId) {
        self.table.lock().end_watch(watch);
    }
}
