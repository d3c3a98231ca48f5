//! A directory of the guard's own files.
//!
//! The state directory can arrive inside a cloned repository, so everything here is opened beneath a descriptor, with
//! no link followed.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FlockOperation, Gid, Mode, OFlags, Uid};
use safe_workflow_fs::{Errno, Kind, Root, Stat, WsPath, fd_path};

use crate::error::{Code, Context, Error, Result};

/// The most that [`StoreDir::read`] loads.
const MAX_READ: u64 = 64 << 20;
/// How long to wait for a holder that is just leaving.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
const CLOSED: &str = "has permissions that shut this user out";

/// The store, the state directory, or a directory in either.
#[derive(Debug)]
pub struct StoreDir {
    fd: OwnedFd,
    /// For messages only: the mount may cover it.
    path: PathBuf,
    /// Root gives what it makes to the directory's owner, who can then go on without root.
    owner: Option<(Uid, Gid)>,
}

impl StoreDir {
    fn new(fd: OwnedFd, path: PathBuf) -> Result<Self> {
        let stat = Stat::of(&fd).cannot(|| format!("read {}", path.display()))?;
        let is_anothers = rustix::process::geteuid().is_root() && stat.uid != 0;
        Ok(Self { fd, path, owner: is_anothers.then(|| (Uid::from_raw(stat.uid), Gid::from_raw(stat.gid))) })
    }

    /// The workspace's real root, even once it is mounted over.
    pub(super) fn of_workspace(root: &Root, path: &Path) -> Result<Self> {
        let fd = root.open(&WsPath::root(), OFlags::RDONLY | OFlags::DIRECTORY).cannot(|| "open the workspace")?;
        Self::new(fd, path.to_owned())
    }

    /// A directory that the person or the guard named, so links on the way to it are followed.
    pub(super) fn at(path: &Path) -> Result<Self> {
        let opened = path
            .canonicalize()
            .and_then(|real| Ok((rustix::fs::open(&real, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?, real)));
        let (fd, real) = opened.cannot(|| format!("open {}", path.display()))?;
        Self::new(fd, real)
    }

    /// As [`Self::at`], and makes what is missing of `path`.
    pub(super) fn make_at(path: &Path) -> Result<Self> {
        match (path.parent(), path.file_name().and_then(|name| name.to_str())) {
            (Some(parent), Some(name)) if !path.exists() => Self::make_at(parent)?.subdir(name),
            _ => Self::at(path),
        }
    }

    pub(super) fn stat(&self) -> Result<Stat> {
        Stat::of(&self.fd).cannot(|| format!("read {}", self.path.display()))
    }

    /// Refuses a directory that is not this user's. Root may also use one of the workspace's owner.
    pub(super) fn check_owner(&self, workspace: &Stat) -> Result<()> {
        let (uid, me) = (self.stat()?.uid, rustix::process::geteuid());
        if uid == me.as_raw() || (me.is_root() && uid == workspace.uid) {
            return Ok(());
        }
        Err(self.foreign("", &format!("belongs to another user (uid {uid})")))
    }

    /// If root made this directory, gives it to the owner of `other`.
    pub(super) fn owned_like(self, other: &Self) -> Result<Self> {
        if rustix::process::geteuid().is_root() {
            let (uid, gid) = other.owner.unwrap_or((Uid::ROOT, Gid::ROOT));
            rustix::fs::fchown(&self.fd, Some(uid), Some(gid)).ok();
        }
        Self::new(self.fd, self.path)
    }

    pub(super) fn make_private(&self) {
        // Some shared filesystems have no modes.
        if self.stat().is_ok_and(|stat| stat.mode != 0o700) {
            rustix::fs::fchmod(&self.fd, Mode::RWXU).ok();
        }
    }

    /// Holds the directory until this is dropped. Fails with [`Code::AlreadyGuarded`] if another process holds it.
    pub(super) fn lock(&self) -> Result<()> {
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            match rustix::fs::flock(&self.fd, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(10)),
                Err(Errno::WOULDBLOCK) => {
                    let message = format!("another guard or command is using {}", self.path.display());
                    return Err(Error::new(Code::AlreadyGuarded, message, "Wait for it to end."));
                }
                other => return other.cannot(|| format!("lock {}", self.path.display())),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a directory in this one, making it if need be.
    pub fn subdir(&self, name: &str) -> Result<Self> {
        if let Some(existing) = self.existing_subdir(name)? {
            return Ok(existing);
        }
        let path = self.path.join(name);
        match rustix::fs::mkdirat(&self.fd, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno).cannot(|| format!("create {}", path.display())),
        }
        let made = self.existing_subdir(name)?.ok_or(Errno::NOENT).cannot(|| format!("open {}", path.display()))?;
        self.give_away(&made.fd);
        self.sync()?;
        Ok(made)
    }

    pub fn existing_subdir(&self, name: &str) -> Result<Option<Self>> {
        let path = self.path.join(name);
        match self.open_entry(name, OFlags::RDONLY | OFlags::DIRECTORY) {
            Ok(fd) => Ok(Some(Self { fd, path, owner: self.owner })),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::LOOP | Errno::NOTDIR) => Err(self.foreign(name, "is not a directory")),
            Err(Errno::ACCESS) if self.has(name) => Err(self.foreign(name, CLOSED)),
            Err(errno) => Err(errno).cannot(|| format!("open {}", path.display())),
        }
    }

    /// Opens a regular file; `None` if it is missing. With `O_CREAT` it is made private.
    pub fn open(&self, name: &str, flags: OFlags) -> Result<Option<File>> {
        let doing = || format!("open {}", self.path.join(name).display());
        let file = match self.open_entry(name, flags) {
            Ok(fd) => File::from(fd),
            Err(Errno::NOENT) if !flags.contains(OFlags::CREATE) => return Ok(None),
            Err(Errno::LOOP | Errno::NXIO | Errno::ISDIR) => return Err(self.foreign(name, "is not a regular file")),
            Err(Errno::ACCESS) if self.has(name) => return Err(self.foreign(name, CLOSED)),
            Err(errno) => return Err(errno).cannot(doing),
        };
        let stat = Stat::of(&file).cannot(doing)?;
        if stat.kind != Kind::File {
            return Err(self.foreign(name, "is not a regular file"));
        }
        if stat.nlink > 1 && flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            return Err(self.foreign(name, "is a hard link to a file elsewhere"));
        }
        if flags.contains(OFlags::CREATE) {
            self.give_away(&file);
        }
        Ok(Some(file))
    }

    /// Makes a new, empty file in place of any other by that name.
    pub fn create(&self, name: &str) -> Result<File> {
        self.remove(name)?;
        let file = self.open(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        file.ok_or(Errno::NOENT).cannot(|| format!("create {}", self.path.join(name).display()))
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.open(name, OFlags::RDONLY)? else { return Ok(None) };
        let mut bytes = Vec::new();
        file.take(MAX_READ + 1)
            .read_to_end(&mut bytes)
            .cannot(|| format!("read {}", self.path.join(name).display()))?;
        if bytes.len() as u64 > MAX_READ {
            return Err(self.foreign(name, &format!("is larger than {} MiB", MAX_READ >> 20)));
        }
        Ok(Some(bytes))
    }

    /// Gives a file new content, durably and all at once.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<()> {
        let staged = format!("{name}.new");
        let mut file = self.create(&staged)?;
        let written = file.write_all(content).and_then(|()| file.sync_data());
        written.cannot(|| format!("write {}", self.path.join(name).display()))?;
        self.rename(&staged, name)?;
        self.sync()
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        rustix::fs::renameat(&self.fd, from, &self.fd, to).cannot(|| format!("write {}", self.path.join(to).display()))
    }

    /// A missing file is no error.
    pub fn remove(&self, name: &str) -> Result<()> {
        match rustix::fs::unlinkat(&self.fd, name, AtFlags::empty()) {
            Err(Errno::NOENT) => Ok(()),
            other => other.cannot(|| format!("remove {}", self.path.join(name).display())),
        }
    }

    /// Removes an entry of any kind, with all that is below it.
    pub fn remove_tree(&self, name: &str) -> Result<()> {
        if !Stat::at(&self.fd, name).is_ok_and(|stat| stat.is_dir()) {
            return self.remove(name);
        }
        let removed = super::layers::remove_tree(&fd_path(&self.fd).join(name));
        removed.map(drop).cannot(|| format!("remove {}", self.path.join(name).display()))
    }

    pub fn has(&self, name: &str) -> bool {
        Stat::at(&self.fd, name).is_ok()
    }

    /// The bytes that an entry takes on the disk, with all that is below it. What cannot be read counts as nothing.
    pub fn size_of(&self, name: &str) -> u64 {
        match (Stat::at(&self.fd, name), self.existing_subdir(name)) {
            (_, Ok(Some(dir))) => dir.list().unwrap_or_default().iter().map(|name| dir.size_of(name)).sum(),
            (stat, _) => stat.map_or(0, |stat| stat.size.min(stat.blocks.saturating_mul(512))),
        }
    }

    /// Removes the entries that were written longest ago until the rest fit in `limit` bytes. The newest always stays.
    pub fn keep_within(&self, limit: u64) -> Result<()> {
        let mut names = self.list()?;
        names.sort_by_cached_key(|name| Stat::at(&self.fd, name.as_str()).map(|stat| stat.mtime).ok());
        let mut total = names.pop().map_or(0, |newest| self.size_of(&newest));
        for name in names.iter().rev() {
            total += self.size_of(name);
            if total > limit {
                self.remove_tree(name)?;
            }
        }
        Ok(())
    }

    /// The names that are UTF-8, sorted.
    pub fn list(&self) -> Result<Vec<String>> {
        let doing = || format!("list {}", self.path.display());
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::read_from(&self.fd).cannot(doing)? {
            let entry = entry.cannot(doing)?;
            names.extend(entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | "..")).map(String::from));
        }
        names.sort();
        Ok(names)
    }

    pub fn sync(&self) -> Result<()> {
        rustix::fs::fsync(&self.fd).cannot(|| format!("sync {}", self.path.display()))
    }

    /// The error for something in the store that no guard put there.
    pub fn foreign(&self, name: &str, fault: &str) -> Error {
        let path = if name.is_empty() { self.path.clone() } else { self.path.join(name) };
        let message = format!("{} {fault}, so this is not a store that the guard can use", path.display());
        Error::new(Code::StoreForeign, message, "Move it away, and a new one will be made.").for_operator(
            "Move it away, and a new one will be made. Within a store, `safe-workflow fsck --repair` does that.",
        )
    }

    fn open_entry(&self, name: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        if name.contains('/') || name == ".." {
            return Err(Errno::INVAL);
        }
        // A planted FIFO must not hang the open.
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        rustix::fs::openat(&self.fd, name, flags, Mode::RUSR | Mode::WUSR)
    }

    fn give_away(&self, file: impl AsFd) {
        if let Some((uid, gid)) = self.owner {
            // Where root cannot, as on NFS, the file stays root's and still serves.
            rustix::fs::fchown(file, Some(uid), Some(gid)).ok();
        }
    }
}

impl AsFd for StoreDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
