//! Names that the warden backs with an entry of its own, in place of the real one.
//!
//! Such an entry is a file like any other, with a node of its own. Only the way from its name to it differs.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use safe_workflow_fs::{Stat, WsPath, open_beneath};

use super::Fs;
use super::resolve::Directory;
use crate::Shadow;

/// Where the entry behind a name is, for the `*at` calls.
pub(super) struct Backing<'a> {
    pub dir: BorrowedFd<'a>,
    pub name: Cow<'a, OsStr>,
}

impl<'a> Backing<'a> {
    pub fn new(shadow: Option<Shadow<'a>>, dir: &'a Directory<'_>, name: &'a OsStr) -> Self {
        shadow.map_or(Self { dir: dir.as_fd(), name: name.into() }, Self::from)
    }

    pub fn stat(&self) -> Result<Stat> {
        Stat::at(self.dir, &*self.name)
    }

    pub fn open(&self, flags: OFlags) -> Result<OwnedFd> {
        rustix::fs::openat(self.dir, &*self.name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    }
}

impl<'a> From<Shadow<'a>> for Backing<'a> {
    fn from(shadow: Shadow<'a>) -> Self {
        Self { dir: shadow.dir, name: Cow::Owned(shadow.number.to_string().into()) }
    }
}

/// Opens what the mount shows at `path`.
pub(super) fn open(fs: &Fs, path: &WsPath, flags: OFlags) -> Result<OwnedFd> {
    if let Some((shadow, below)) = fs.warden().shadow_above(path) {
        let top = Backing::from(shadow).open(OFlags::PATH | OFlags::DIRECTORY)?;
        return open_beneath(top.as_fd(), below.as_bytes(), flags);
    }
    fs.warden().shadow(path).map_or_else(|| fs.root().open(path, flags), |shadow| Backing::from(shadow).open(flags))
}
