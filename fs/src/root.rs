//! The real directory beneath the mount, and the one door from a [`WsPath`] to a descriptor in it.
//!
//! Every path is resolved afresh from the root's descriptor, with no symlink followed. So the path that was judged is
//! the path that is acted on, and no directory is held open.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, RawDir, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::{Kind, Stat, WsPath};

/// The longest path that one system call takes. A tree can be deeper than that.
const PATH_MAX: usize = 4095;

#[derive(Debug)]
pub struct Root(OwnedFd);

/// One name in a directory.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: OsString,
    pub kind: Kind,
    pub ino: u64,
}

impl Root {
    /// Call this before mounting over `directory`.
    pub fn new(directory: &Path) -> Result<Self> {
        rustix::fs::open(directory, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map(Self)
    }

    /// Opens what exists. With `O_PATH`, a symlink is opened as itself.
    pub fn open(&self, path: &WsPath, flags: OFlags) -> Result<OwnedFd> {
        open_beneath(self.0.as_fd(), if path.is_root() { b"." } else { path.as_bytes() }, flags)
    }

    /// The directory that holds `path`, for the `*at` calls with [`WsPath::name`].
    pub fn parent_of(&self, path: &WsPath) -> Result<OwnedFd> {
        self.open(&path.parent().ok_or(Errno::INVAL)?, OFlags::PATH | OFlags::DIRECTORY)
    }

    /// `None` if nothing is there, or if the way there is not all directories.
    pub fn stat(&self, path: &WsPath) -> Result<Option<Stat>> {
        match self.open(path, OFlags::PATH) {
            Ok(file) => Stat::of(file).map(Some),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// The directory's entries, without `.` and `..`, in no order.
    pub fn list(&self, path: &WsPath) -> Result<Vec<Entry>> {
        let dir = self.open(path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut buffer = Vec::with_capacity(32 * 1024);
        let mut listing = RawDir::new(&dir, buffer.spare_capacity_mut());
        let mut entries = Vec::new();
        while let Some(entry) = listing.next().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let kind = match Kind::from_file_type(entry.file_type()) {
                Some(kind) => kind,
                None => Stat::at(&dir, name)?.kind,
            };
            entries.push(Entry { name: name.to_owned(), kind, ino: entry.ino() });
        }
        Ok(entries)
    }

    /// Visits all that is below `top`, each directory before its content. `visit` says whether to enter a directory.
    pub fn walk(&self, top: &WsPath, mut visit: impl FnMut(&WsPath, &Entry) -> bool) -> Result<()> {
        let mut pending = vec![top.clone()];
        while let Some(dir) = pending.pop() {
            let entries = match self.list(&dir) {
                Err(Errno::NOENT) => continue,
                other => other?,
            };
            for entry in entries {
                let path = dir.join(&entry.name);
                if visit(&path, &entry) && entry.kind == Kind::Directory {
                    pending.push(path);
                }
            }
        }
        Ok(())
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Opens a relative `path` through no symlink.
pub fn open_beneath(dir: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
    if path.len() > PATH_MAX {
        let cut = path[..PATH_MAX].iter().rposition(|&b| b == b'/').ok_or(Errno::NAMETOOLONG)?;
        let step = open_beneath(dir, &path[..cut], OFlags::PATH | OFlags::DIRECTORY)?;
        return open_beneath(step.as_fd(), &path[cut + 1..], flags);
    }
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(dir, path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, Mode::empty(), resolve)
}

/// A path to exactly the file that `file` refers to, for the calls that take no `O_PATH` descriptor.
pub fn fd_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
