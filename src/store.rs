//! The state directory: finding it, owning it, and opening files in it.
//!
//! A store can arrive inside a cloned repository, so everything here is opened beneath its descriptor, with no link
//! followed. One process at a time holds it, under a `flock` on the directory.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FlockOperation, Gid, Mode, OFlags, Uid};
use safe_workflow_fs::{Errno, Kind, Root, Stat, WsPath};

use crate::error::{Code, Context, Error, Result};

/// The most that [`StoreDir::read`] loads.
const MAX_READ: u64 = 64 << 20;
/// How long to wait for a holder that is just leaving.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);

/// The state directory, or a directory in it.
#[derive(Debug)]
pub struct StoreDir {
    fd: OwnedFd,
    /// For messages only: the mount may cover it.
    path: PathBuf,
    /// Root gives its files to the workspace's owner, who can then use the store once the container is gone.
    owner: Option<(Uid, Gid)>,
}

impl StoreDir {
    /// Opens the workspace's store, making it if need be, and holds it until this is dropped.
    /// Fails with [`Code::AlreadyGuarded`] if another process holds it.
    pub fn acquire(root: &Root, workspace: &Path, name: &str) -> Result<Self> {
        let top = Stat::of(root).cannot(|| format!("read {}", workspace.display()))?;
        let me = rustix::process::geteuid();
        let owner = (me.is_root() && top.uid != 0).then(|| (Uid::from_raw(top.uid), Gid::from_raw(top.gid)));
        let fd = root.open(&WsPath::root(), OFlags::RDONLY | OFlags::DIRECTORY).cannot(|| "open the workspace")?;
        let store = Self { fd, path: workspace.to_owned(), owner }.subdir(name)?;

        let stat = Stat::of(&store.fd).cannot(|| format!("read {}", store.path.display()))?;
        if stat.uid != me.as_raw() && !(me.is_root() && stat.uid == top.uid) {
            return Err(store.foreign("", &format!("belongs to another user (uid {})", stat.uid)));
        }
        store.lock()?;
        if stat.mode != 0o700 {
            // Some shared filesystems have no modes.
            rustix::fs::fchmod(&store.fd, Mode::RWXU).ok();
        }
        if store.open(".gitignore", OFlags::RDONLY)?.is_none() {
            store.replace(".gitignore", b"*\n")?;
        }
        Ok(store)
    }

    fn lock(&self) -> Result<()> {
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
        Error::new(Code::StoreForeign, message, "Move the state directory away, and a new one will be made.")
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
