//! From a node to the real file and its paths. Every name is checked on the way, so a file that was replaced from
//! outside is never mistaken for its successor: the answer is `ESTALE`, on which the kernel looks the path up again.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{FileId, Stat, WsPath, fd_path};
use smallvec::SmallVec;

use super::nodes::Name;
use super::{Claimed, Fs, Need, NodeId, Operation};
use crate::Subject;
use crate::descriptors::Held;

/// A real file, with those of its known names that still lead to it.
pub(crate) struct Located {
    pub file: Held,
    pub stat: Stat,
    pub names: SmallVec<[WsPath; 1]>,
    pub has_writer: bool,
}

impl Located {
    pub fn subject(&self) -> Subject<'_> {
        Subject { names: &self.names, stat: self.stat, file: self.file.as_fd(), has_writer: self.has_writer }
    }
}

pub(crate) struct Directory<'a> {
    pub node: NodeId,
    pub path: WsPath,
    root: BorrowedFd<'a>,
    opened: Option<OwnedFd>,
}

impl<'a> Directory<'a> {
    pub fn root(root: &'a impl AsFd) -> Self {
        Self { node: NodeId::ROOT, path: WsPath::root(), root: root.as_fd(), opened: None }
    }

    pub fn enter(&mut self, name: &std::ffi::OsStr, node: NodeId, opened: OwnedFd) {
        (self.node, self.path, self.opened) = (node, self.path.join(name), Some(opened));
    }
}

impl AsFd for Directory<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.opened.as_ref().map_or(self.root, AsFd::as_fd)
    }
}

/// Another description of the same file, whether or not it has a name.
pub(crate) fn reopen(file: impl AsFd, access: OFlags) -> Result<OwnedFd> {
    rustix::fs::open(fd_path(&file), access | OFlags::CLOEXEC, Mode::empty())
}

impl Fs {
    /// Opened with `O_PATH`, for the `*at` calls.
    pub fn directory(&self, held: &Claimed, node: NodeId) -> Result<Directory<'_>> {
        self.open_directory(held, node, OFlags::PATH)
    }

    /// As [`Fs::directory`], for the filesystem's own work. It may be moved as soon as this returns.
    pub fn current_directory(&self, node: NodeId) -> Result<Directory<'_>> {
        self.directory(&self.claim(&Operation::internal(), &[Need::Paths(node)])?, node)
    }

    pub fn open_directory(&self, _: &Claimed, node: NodeId, access: OFlags) -> Result<Directory<'_>> {
        let root = self.root.as_fd();
        if node == NodeId::ROOT {
            let opened = (access != OFlags::PATH).then(|| self.root.open(&WsPath::root(), access)).transpose()?;
            return Ok(Directory { node, path: WsPath::root(), root, opened });
        }
        let (file, path) = {
            let nodes = self.nodes.lock();
            let known = nodes.get(node).ok_or(Errno::STALE)?;
            if known.dead {
                return Err(Errno::NOENT);
            }
            (known.file, known.names.first().and_then(|name| nodes.path(name)).ok_or(Errno::STALE)?)
        };
        let (opened, _) = self.open_if_same(&path, access | OFlags::DIRECTORY, file)?.ok_or(Errno::STALE)?;
        Ok(Directory { node, path, root, opened: Some(opened) })
    }

    fn open_if_same(&self, path: &WsPath, flags: OFlags, file: FileId) -> Result<Option<(OwnedFd, Stat)>> {
        match self.root.open(path, flags) {
            Ok(opened) => Stat::of(&opened).map(|stat| (stat.id == file).then_some((opened, stat))),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// The node's file, opened for reading if it has a single name that leads there. Any doubt gives `None`.
    pub fn locate_for_reading(&self, _: &Claimed, node: NodeId) -> Option<Located> {
        let (file, path) = {
            let nodes = self.nodes.lock();
            let known = nodes.get(node)?;
            let [name] = &known.names[..] else { return None };
            (known.file, nodes.path(name)?)
        };
        // A FIFO or a terminal may have taken the file's place.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let (opened, stat) = self.open_if_same(&path, flags, file).ok()??;
        let has_writer = self.handles.lock().has_writer(node);
        Some(Located { file: self.budget.hold(opened), stat, names: [path].into(), has_writer })
    }

    /// The node's file, perhaps only with `O_PATH`. `open` is a descriptor of it that the caller already has.
    pub fn locate(&self, held: &Claimed, node: NodeId, open: Option<Held>) -> Result<Located> {
        let (file, candidates, pin) = {
            let nodes = self.nodes.lock();
            let known = nodes.get(node).ok_or(Errno::STALE)?;
            let paths = known.names.iter().filter_map(|name| Some((name.clone(), nodes.path(name)?)));
            (known.file, paths.collect::<SmallVec<[_; 1]>>(), nodes.pinned(node))
        };
        let (mut found, mut names, mut failure) = (None, SmallVec::new(), None);
        if node == NodeId::ROOT {
            found = self.open_if_same(&WsPath::root(), OFlags::PATH, file)?;
            names.push(WsPath::root());
        }
        for (name, path) in candidates {
            match self.open_if_same(&path, OFlags::PATH, file) {
                Ok(Some(same)) => {
                    found = Some(same);
                    names.push(path);
                }
                Ok(None) => {
                    self.drop_stale_name(held, node, name);
                    failure.get_or_insert(Errno::STALE);
                }
                // The name cannot be checked, so the rules for it still apply.
                Err(errno) => {
                    failure = Some(errno);
                    names.push(path);
                }
            }
        }
        let (has_writer, any_open) = {
            let handles = self.handles.lock();
            (handles.has_writer(node), handles.any_file(node))
        };
        let (file, stat) = match (open, found, failure) {
            (Some(open), Some((_, stat)), _) => (open, stat),
            (None, Some((opened, stat)), _) => (self.budget.hold(opened), stat),
            // The caller may have come by a name that now means another file. If not, its retry gets further.
            (None, None, Some(errno)) => return Err(errno),
            (open, None, _) => {
                let file = open.or(pin).or(any_open).ok_or(Errno::STALE)?;
                let stat = Stat::of(&file)?;
                (file, stat)
            }
        };
        Ok(Located { file, stat, names, has_writer })
    }

    /// A name whose directory has moved is not wrong, only out of reach until the move is seen.
    fn drop_stale_name(&self, held: &Claimed, node: NodeId, Name { parent, name }: Name) {
        if matches!(self.directory(held, parent), Ok(_) | Err(Errno::NOENT)) {
            let mut nodes = self.nodes.lock();
            nodes.remove_name(node, parent, &name);
            self.tidy(nodes);
            self.watcher.expire_soon(parent, name);
        }
    }

    /// The real attributes, by the shortest way.
    pub fn stat(&self, op: &Operation, node: NodeId) -> Result<Stat> {
        if node == NodeId::ROOT {
            return Stat::of(&*self.root);
        }
        let open = self.handles.lock().any_file(node);
        match open {
            Some(file) => Stat::of(file),
            None => Ok(self.locate(&self.claim(op, &[Need::Paths(node)])?, node, None)?.stat),
        }
    }

    /// Some descriptor of the node's file, when its names do not matter.
    pub fn any_file(&self, op: &Operation, node: NodeId) -> Result<Held> {
        let open = self.handles.lock().any_file(node);
        open.map_or_else(|| Ok(self.locate(&self.claim(op, &[Need::Paths(node)])?, node, None)?.file), Ok)
    }
}
