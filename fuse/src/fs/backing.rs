//! Every system call that changes the real directory. Each needs a [`Permit`].

use std::borrow::Cow;
use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::IoSlice;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::{setfsgid, setfsuid};
use rustix::fs::{self, AtFlags, FallocateFlags, Gid, Mode, OFlags, RenameFlags, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, ReadWriteFlags, Result};
use safe_workflow_fs::{Kind, fd_path};

use super::resolve::{Located, reopen};
use super::route::Permit;
use super::shadows::Backing;

/// The permissions asked for a new file. The real filesystem applies the umask, or a default ACL in its place.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NewMode {
    pub mode: u32,
    pub umask: u32,
}

impl NewMode {
    /// Gives this thread the umask, and returns the mode to create with.
    fn apply(self) -> Mode {
        thread_local! {
            static HAS_OWN_UMASK: bool = nix::sched::unshare(nix::sched::CloneFlags::CLONE_FS).is_ok();
            static UMASK: Cell<Option<u32>> = const { Cell::new(None) };
        }
        if !HAS_OWN_UMASK.with(|own| *own) {
            return Mode::from_raw_mode(self.mode & !self.umask);
        }
        if UMASK.replace(Some(self.umask)) != Some(self.umask) {
            rustix::process::umask(Mode::from_raw_mode(self.umask));
        }
        Mode::from_raw_mode(self.mode)
    }
}

/// While this lives, what the thread creates belongs to someone else. It keeps its capabilities: the kernel has checked
/// the caller's permissions already, with supplementary groups that we are not told.
struct ActingAs(nix::unistd::Uid, nix::unistd::Gid);

impl ActingAs {
    fn new((uid, gid): (u32, u32)) -> Result<Self> {
        let capabilities = rustix::thread::capabilities(None)?;
        let former = Self(setfsuid(uid.into()), setfsgid(gid.into()));
        rustix::thread::set_capabilities(None, capabilities)?;
        Ok(former)
    }
}

impl Drop for ActingAs {
    fn drop(&mut self) {
        setfsuid(self.0);
        setfsgid(self.1);
    }
}

impl Permit {
    fn as_owner<T>(&self, make: impl FnOnce() -> Result<T>) -> Result<T> {
        let _acting = self.owner.map(ActingAs::new).transpose()?;
        make()
    }

    pub fn create(&self, at: &Backing, flags: OFlags, new: NewMode) -> Result<OwnedFd> {
        self.as_owner(|| fs::openat(at.dir, &*at.name, flags | OFlags::CLOEXEC, new.apply()))
    }

    pub fn make_node(&self, at: &Backing, kind: Kind, new: NewMode, device: u64) -> Result<()> {
        self.as_owner(|| match kind {
            Kind::Directory => fs::mkdirat(at.dir, &*at.name, new.apply()),
            _ => fs::mknodat(at.dir, &*at.name, kind.file_type(), new.apply(), device),
        })
    }

    pub fn symlink(&self, at: &Backing, target: &Path) -> Result<()> {
        self.as_owner(|| fs::symlinkat(target, at.dir, &*at.name))
    }

    pub fn link(&self, file: impl AsFd, at: &Backing) -> Result<()> {
        fs::linkat(fs::CWD, fd_path(&file), at.dir, &*at.name, AtFlags::SYMLINK_FOLLOW)
    }

    pub fn remove(&self, at: &Backing, directory: bool) -> Result<()> {
        fs::unlinkat(at.dir, &*at.name, if directory { AtFlags::REMOVEDIR } else { AtFlags::empty() })
    }

    pub fn rename(&self, from: &Backing, to: &Backing, flags: RenameFlags) -> Result<()> {
        fs::renameat_with(from.dir, &*from.name, to.dir, &*to.name, flags)
    }

    /// Puts a copy of a file or a symlink in place of whatever is `at` there, all at once.
    pub fn duplicate(&self, Located { file, stat, .. }: &Located, at: &Backing) -> Result<()> {
        let staged = Backing { dir: at.dir, name: Cow::Owned(format!(".copy-{}", stat.id.ino).into()) };
        let copied = if stat.kind == Kind::File {
            let (source, new) = (reopen(file, OFlags::RDONLY)?, NewMode { mode: stat.mode & 0o777, umask: 0 });
            let copy = self.create(&staged, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, new)?;
            let copied = std::io::copy(&mut File::from(source), &mut File::from(copy));
            copied.map(drop).map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))
        } else {
            let target = fs::readlinkat(file, c"", Vec::new()).map_err(|_| Errno::XDEV)?;
            self.symlink(&staged, OsStr::from_bytes(target.as_bytes()).as_ref())?;
            Ok(())
        };
        let placed = copied.and_then(|()| self.rename(&staged, at, RenameFlags::empty()));
        placed.inspect_err(|_| _ = self.remove(&staged, false))
    }

    /// Appends if there is no offset.
    pub fn write(&self, file: impl AsFd, offset: Option<u64>, data: &[u8]) -> Result<usize> {
        match offset {
            Some(offset) => rustix::io::pwrite(file, data, offset),
            None => rustix::io::pwritev2(file, &[IoSlice::new(data)], 0, ReadWriteFlags::APPEND),
        }
    }

    pub fn copy(&self, mut from: (impl AsFd, u64), mut to: (impl AsFd, u64), length: usize) -> Result<usize> {
        fs::copy_file_range(from.0, Some(&mut from.1), to.0, Some(&mut to.1), length)
    }

    pub fn allocate(&self, file: impl AsFd, mode: FallocateFlags, offset: u64, length: u64) -> Result<()> {
        fs::fallocate(file, mode, offset, length)
    }

    pub fn truncate(&self, file: impl AsFd, length: u64) -> Result<()> {
        match fs::ftruncate(&file, length) {
            Err(Errno::BADF | Errno::INVAL) => fs::ftruncate(reopen(file, OFlags::WRONLY)?, length),
            result => result,
        }
    }

    pub fn set_mode(&self, file: impl AsFd, mode: u32) -> Result<()> {
        match fs::fchmod(&file, Mode::from_raw_mode(mode)) {
            Err(Errno::BADF) => fs::chmod(fd_path(&file), Mode::from_raw_mode(mode)),
            result => result,
        }
    }

    pub fn set_owner(&self, file: impl AsFd, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        let (uid, gid) = (uid.map(Uid::from_raw_unchecked), gid.map(Gid::from_raw_unchecked));
        fs::chownat(file, c"", uid, gid, AtFlags::EMPTY_PATH)
    }

    pub fn set_times(&self, file: impl AsFd, times: &Timestamps) -> Result<()> {
        match fs::utimensat(&file, c"", times, AtFlags::EMPTY_PATH) {
            // Before Linux 5.8.
            Err(Errno::INVAL) => fs::utimensat(fs::CWD, fd_path(&file), times, AtFlags::empty()),
            result => result,
        }
    }

    /// Removes the attribute if there is no value.
    pub fn set_xattr(&self, file: impl AsFd, name: &OsStr, value: Option<(&[u8], XattrFlags)>) -> Result<()> {
        match value {
            Some((value, flags)) => fs::setxattr(fd_path(&file), name, value, flags),
            None => fs::removexattr(fd_path(&file), name),
        }
    }
}
