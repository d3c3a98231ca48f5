//! From a node to the real file and its paths. Every name is checked on the way, so a file that was replaced from
//! outside is never mistaken for its successor: the answer is `ESTALE`, on which the kernel looks the path up again.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{FileId, Kind, Stat, WsPath, fd_path};
use smallvec::SmallVec;

use super::{Claimed, Fs, Need, Operation, shadows};
use crate::Subject;
use crate::descriptors::{CountedFd, close_soon};
use crate::handles::{Handle, HandleId};
use crate::nodes::{Leads, Name, NodeId};

/// A real file, with those of its known names that still lead to it.
pub(crate) struct Located {
    pub file: CountedFd,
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
    opened: Option<CountedFd>,
}

impl<'a> Directory<'a> {
    pub fn root(root: &'a impl AsFd) -> Self {
        Self { node: NodeId::ROOT, path: WsPath::root(), root: root.as_fd(), opened: None }
    }

    pub fn enter(&mut self, name: &std::ffi::OsStr, node: NodeId, opened: CountedFd) {
        (self.node, self.path, self.opened) = (node, self.path.join(name), Some(opened));
    }
}

impl Drop for Directory<'_> {
    fn drop(&mut self) {
        self.opened.take().into_iter().for_each(close_soon);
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

/// Opened with `O_PATH`, for the `*at` calls.
pub(crate) fn directory<'a>(fs: &'a Fs, claim: &Claimed, node: NodeId) -> Result<Directory<'a>> {
    open_directory(fs, claim, node, OFlags::PATH)
}

/// As [`directory`], for the filesystem's own work. It may be moved as soon as this returns.
pub(crate) fn current_directory(fs: &Fs, node: NodeId) -> Result<Directory<'_>> {
    directory(fs, &Operation::internal().claim(fs, &[Need::Paths(node)])?, node)
}

pub(crate) fn open_directory<'a>(fs: &'a Fs, _: &Claimed, node: NodeId, access: OFlags) -> Result<Directory<'a>> {
    let root = fs.root().as_fd();
    if node == NodeId::ROOT {
        let opened = (access != OFlags::PATH).then(|| fs.root().open(&WsPath::root(), access)).transpose()?;
        let opened = opened.map(|opened| fs.budget().count(opened));
        return Ok(Directory { node, path: WsPath::root(), root, opened });
    }
    let (file, path) = fs.nodes().only_path(node)?;
    let (opened, _) = open_if_same(fs, &path, access | OFlags::DIRECTORY, file)?.ok_or(Errno::STALE)?;
    Ok(Directory { node, path, root, opened: Some(opened) })
}

fn open_if_same(fs: &Fs, path: &WsPath, flags: OFlags, file: FileId) -> Result<Option<(CountedFd, Stat)>> {
    match shadows::open(fs, path, flags) {
        Ok(opened) => Stat::of(&opened).map(|stat| (stat.id == file).then(|| (fs.budget().count(opened), stat))),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        Err(errno) => Err(errno),
    }
}

/// The node's file, opened for reading if it has a single name that leads there. Any doubt gives `None`.
pub(crate) fn locate_for_reading(fs: &Fs, _: &Claimed, node: NodeId) -> Option<Located> {
    let (file, path) = fs.nodes().only_path(node).ok()?;
    // A FIFO or a terminal may have taken the file's place.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
    let (opened, stat) = open_if_same(fs, &path, flags, file).ok()??;
    let has_writer = fs.handles().any(node, Handle::writes);
    Some(Located { file: opened, stat, names: [path].into(), has_writer })
}

/// The node's file, perhaps only with `O_PATH`. `open` is a descriptor of it that the caller already has.
pub(crate) fn locate(fs: &Fs, claim: &Claimed, node: NodeId, open: Option<CountedFd>) -> Result<Located> {
    let Leads { file, names: candidates, pin } = fs.nodes().leads(node).ok_or(Errno::STALE)?;
    let (mut found, mut names, mut failure) = (None, SmallVec::new(), None);
    if node == NodeId::ROOT {
        found = open_if_same(fs, &WsPath::root(), OFlags::PATH, file)?;
        names.push(WsPath::root());
    }
    for (name, path) in candidates {
        match open_if_same(fs, &path, OFlags::PATH, file) {
            Ok(Some(same)) => {
                found = Some(same);
                names.push(path);
            }
            Ok(None) => {
                drop_stale_name(fs, claim, node, name);
                failure.get_or_insert(Errno::STALE);
            }
            // The name cannot be checked, so the rules for it still apply.
            Err(errno) => {
                failure = Some(errno);
                names.push(path);
            }
        }
    }
    let (file, stat) = match (open, found, failure) {
        (Some(open), Some((by_name, stat)), _) => {
            close_soon(by_name);
            (open, stat)
        }
        (None, Some((opened, stat)), _) => {
            close_soon(opened.clone());
            (opened, stat)
        }
        // The caller may have come by a name that now means another file. If not, its retry gets further.
        (None, None, Some(errno)) => return Err(errno),
        (open, None, _) => {
            let file = open.or(pin).or_else(|| fs.handles().any_file(node)).ok_or(Errno::STALE)?;
            let stat = Stat::of(&file)?;
            (file, stat)
        }
    };
    Ok(Located { file, stat, names, has_writer: fs.handles().any(node, Handle::writes) })
}

/// A name whose directory has moved is not wrong, only out of reach until the move is seen.
fn drop_stale_name(fs: &Fs, claim: &Claimed, node: NodeId, stale: Name) {
    if matches!(directory(fs, claim, stale.parent), Ok(_) | Err(Errno::NOENT)) {
        if fs.nodes().kind(node) == Some(Kind::File) {
            crate::outside::invalidate::tell_replaced(fs, node, &stale);
        }
        fs.nodes().remove_name(node, stale.parent, &stale.name);
        fs.watcher().expire_soon(stale.parent, stale.name);
    }
}

/// The real attributes, by the shortest way.
pub(crate) fn stat(fs: &Fs, op: &Operation, node: NodeId) -> Result<Stat> {
    if node == NodeId::ROOT {
        return Stat::of(fs.root());
    }
    let open = fs.handles().any_file(node);
    match open {
        Some(file) => Stat::of(file),
        None => Ok(locate(fs, &op.claim(fs, &[Need::Paths(node)])?, node, None)?.stat),
    }
}

/// Some descriptor of the node's file, when its names do not matter.
pub(crate) fn any_file(fs: &Fs, op: &Operation, node: NodeId) -> Result<CountedFd> {
    let open = fs.handles().any_file(node);
    open.map_or_else(|| Ok(locate(fs, &op.claim(fs, &[Need::Paths(node)])?, node, None)?.file), Ok)
}

/// The handle's descriptor, or a new one if it is parked. That takes a claim, so the caller must hold none.
pub(crate) fn file_of(fs: &Fs, handle: &Handle) -> Result<CountedFd> {
    match handle.file() {
        Some(file) => Ok(file.clone()),
        None => Ok(fs.budget().count(reopen(any_file(fs, &Operation::internal(), handle.node())?, handle.access())?)),
    }
}

pub(crate) fn file_of_handle(fs: &Fs, id: HandleId) -> Result<CountedFd> {
    file_of(fs, &*fs.handles().get(id)?)
}
