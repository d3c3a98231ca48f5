//! History's access to the real workspace.
//!
//! A guard without privileges can be shut out of its user's own files by their modes. Then the missing permission is
//! lent for the one call and taken back.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};
use safe_workflow_fs::{Entry, Errno, Kind, Links, Root, Stat, WsPath, fd_path};

use super::journal::record::Attributes;
use crate::error::{Context, Result};

pub const READ: u32 = 0o400;
pub const WRITE: u32 = 0o200;
/// What the kernel shows for an id that the user namespace does not map.
const OVERFLOW_ID: u32 = 65534;
/// The most that Linux allows for a list of attribute names, and for one value.
const XATTR_MAX: usize = 64 * 1024;

#[derive(Clone)]
pub struct Tree {
    root: Arc<Root>,
    links: Arc<Links>,
    maps_every_id: bool,
    may_lend: bool,
    /// The store's user and group, when root works from another user's store. That user could have written anything
    /// into it, so no privilege is restored from it.
    untrusted_owner: Option<(u32, u32)>,
}

/// A file that is held open by `O_PATH`.
pub struct Found {
    pub fd: OwnedFd,
    pub stat: Stat,
}

impl Tree {
    pub fn new(root: Arc<Root>, store: &Stat, store_name: &OsStr) -> Self {
        let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let untrusted_owner = (store.uid != rustix::process::geteuid().as_raw()).then_some((store.uid, store.gid));
        let maps_every_id = map.split_whitespace().nth(2).is_none_or(|count| count != "1");
        let links = Arc::new(Links::new(root.clone()).skipping(WsPath::root().join(store_name)));
        Self { root, links, maps_every_id, may_lend: true, untrusted_owner }
    }

    /// For use outside the recorder's lock, where a lent permission could be recorded as the file's own.
    pub fn without_lending(&self) -> Self {
        Self { may_lend: false, ..self.clone() }
    }

    pub fn untrusted_owner(&self) -> Option<(u32, u32)> {
        self.untrusted_owner
    }

    /// Where the workspace is now. Empty if that cannot be told.
    pub fn path(&self) -> std::path::PathBuf {
        fd_path(&*self.root).read_link().unwrap_or_default()
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    /// `mode`, less the set-id bits that the store's owner could not have set on a file of `uid`.
    pub fn safe_mode(&self, is_dir: bool, mode: u32, uid: Option<u32>) -> u32 {
        match self.untrusted_owner.filter(|_| !is_dir) {
            Some((owner, _)) if uid == Some(owner) => mode & !0o2000,
            Some(_) => mode & !0o6000,
            None => mode,
        }
    }

    pub fn find(&self, path: &WsPath) -> Result<Option<Found>> {
        match self.lending(&[path], 0, || self.root.open(path, OFlags::PATH)) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
            opened => {
                let found = opened.and_then(|fd| Ok(Found { stat: Stat::of(&fd)?, fd }));
                found.map(Some).cannot(|| format!("read {path}"))
            }
        }
    }

    pub fn get(&self, path: &WsPath) -> Result<Found> {
        self.find(path)?.ok_or(Errno::NOENT).cannot(|| format!("read {path}"))
    }

    pub fn stat(&self, path: &WsPath) -> Result<Option<Stat>> {
        Ok(self.find(path)?.map(|found| found.stat))
    }

    pub fn list(&self, path: &WsPath) -> Result<Vec<Entry>> {
        self.lending(&[path], 0, || self.root.list(path)).cannot(|| format!("list {path}"))
    }

    /// Opens the regular file that `file` refers to, for reading.
    pub fn reader(&self, path: &WsPath, file: BorrowedFd<'_>) -> Result<File> {
        self.lending(&[path], READ, || reopen(file, OFlags::RDONLY)).cannot(|| format!("read {path}"))
    }

    /// As [`Self::reader`], by a way that is quicker than `/proc` and leaves the access time alone.
    pub fn reader_of(&self, path: &WsPath, found: &Found) -> Result<File> {
        // A FIFO or a terminal may have taken the file's place.
        let opened = self.root.open(path, OFlags::RDONLY | OFlags::NOATIME | OFlags::NONBLOCK | OFlags::NOCTTY).ok();
        let same = opened.filter(|file| Stat::of(file).is_ok_and(|stat| stat.id == found.stat.id));
        same.map_or_else(|| self.reader(path, found.fd.as_fd()), |file| Ok(file.into()))
    }

    pub fn open_regular(&self, path: &WsPath) -> Result<File> {
        let found = self.get(path)?;
        let is_file = if found.stat.kind == Kind::File { Ok(()) } else { Err(Errno::STALE) };
        is_file.cannot(|| format!("read {path}")).and_then(|()| self.reader_of(path, &found))
    }

    pub fn attributes(&self, path: &WsPath, file: BorrowedFd<'_>, stat: &Stat) -> Result<Attributes> {
        let xattrs = self.lending(&[path], READ, || read_xattrs(file));
        let known = |id: u32| (self.maps_every_id || id != OVERFLOW_ID).then_some(id);
        Ok(Attributes {
            uid: known(stat.uid),
            gid: known(stat.gid),
            atime: stat.atime,
            xattrs: xattrs.cannot(|| format!("read the attributes of {path}"))?,
        })
    }

    /// Empty unless the file is a symlink.
    pub fn target(&self, path: &WsPath, found: &Found) -> Result<Vec<u8>> {
        if found.stat.kind != Kind::Symlink {
            return Ok(Vec::new());
        }
        Ok(rustix::fs::readlinkat(&found.fd, c"", Vec::new()).cannot(|| format!("read {path}"))?.into_bytes())
    }

    /// Calls `call` with the directory that holds `path`, and its name there.
    pub fn in_parent<T>(
        &self,
        path: &WsPath,
        call: impl Fn(BorrowedFd<'_>, &OsStr) -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        self.lending(&[path], 0, || call(self.root.parent_of(path)?.as_fd(), path.name()))
    }

    /// Calls `call` with the directories that hold `from` and `to`.
    pub fn between(
        &self,
        from: &WsPath,
        to: &WsPath,
        call: impl Fn(BorrowedFd<'_>, BorrowedFd<'_>) -> rustix::io::Result<()>,
    ) -> rustix::io::Result<()> {
        self.lending(&[from, to], 0, || call(self.root.parent_of(from)?.as_fd(), self.root.parent_of(to)?.as_fd()))
    }

    /// Runs `call`. If it is denied, runs it again with every directory on the way to `paths` open to its owner, and
    /// with the `rights` on a file at the end.
    pub fn lending<T>(
        &self,
        paths: &[&WsPath],
        rights: u32,
        mut call: impl FnMut() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        match call() {
            Err(Errno::ACCESS) if self.may_lend => {}
            other => return other,
        }
        let mut loans = Vec::new();
        for path in paths {
            let mut way: Vec<_> = std::iter::once((*path).clone()).chain(path.ancestors()).collect();
            while let Some(step) = way.pop() {
                let opened = match step.is_root() {
                    true => rustix::io::fcntl_dupfd_cloexec(&*self.root, 0),
                    false => self.root.open(&step, OFlags::PATH),
                };
                let Ok((stat, fd)) = opened.and_then(|fd| Ok((Stat::of(&fd)?, fd))) else { break };
                let wanted = stat.mode | if stat.is_dir() { 0o700 } else { rights };
                if wanted != stat.mode && chmod(&fd, wanted).is_ok() {
                    loans.push((fd, stat.mode));
                }
            }
        }
        let result = call();
        for (fd, mode) in loans {
            chmod(fd, mode).ok();
        }
        result
    }
}

pub fn chmod(file: impl AsFd, mode: u32) -> rustix::io::Result<()> {
    rustix::fs::chmod(fd_path(&file), Mode::from_raw_mode(mode & 0o7777))
}

pub fn reopen(file: BorrowedFd<'_>, access: OFlags) -> rustix::io::Result<File> {
    rustix::fs::open(fd_path(&file), access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).map(File::from)
}

/// SELinux labels are left out: the system gives them, and a restore could not.
pub fn read_xattrs(file: BorrowedFd<'_>) -> rustix::io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    // Most files have none, which is found out without a large buffer.
    let mut probe = [0; 1];
    let listed = match rustix::fs::flistxattr(file, &mut probe) {
        Err(Errno::BADF) => rustix::fs::listxattr(fd_path(&file), &mut probe),
        other => other,
    };
    if matches!(listed, Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(Vec::new());
    }
    let path = fd_path(&file);
    let (mut names, mut value) = (vec![0; XATTR_MAX], vec![0; XATTR_MAX]);
    let length = rustix::fs::listxattr(&path, &mut names[..])?;
    let mut xattrs = Vec::new();
    for name in names[..length].split(|&b| b == 0).filter(|name| !matches!(*name, b"" | b"security.selinux")) {
        match rustix::fs::getxattr(&path, name, &mut value[..]) {
            Err(Errno::NODATA) => {}
            length => xattrs.push((name.to_vec(), value[..length?].to_vec())),
        }
    }
    xattrs.sort();
    Ok(xattrs)
}
