//! What is at a name that can have a shadow, read whole.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, Gid, Mode, OFlags, Uid};
use safe_workflow_fs::{Errno, Kind, Root, Stat, WsPath, fd_path};

/// No shadow is larger.
pub const MAX_SIZE: u64 = 8 << 20;

#[derive(Clone, Debug)]
pub struct Content {
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    /// A file's bytes, or a symlink's target.
    pub bytes: Vec<u8>,
}

/// Of the permissions only the owner's right to execute counts, as in git.
impl PartialEq for Content {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, self.is_program(), &self.bytes) == (other.kind, other.is_program(), &other.bytes)
    }
}

impl Content {
    /// `file` may be only `O_PATH`.
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let (stat, mut bytes) = (Stat::of(&file)?, Vec::new());
        match stat.kind {
            Kind::File if stat.size > MAX_SIZE => return Err(Errno::FBIG.into()),
            Kind::File => _ = File::open(fd_path(&file))?.take(MAX_SIZE).read_to_end(&mut bytes)?,
            Kind::Symlink => bytes = rustix::fs::readlinkat(&file, c"", Vec::new())?.into_bytes(),
            _ => {}
        }
        Ok(Self { kind: stat.kind, mode: stat.mode & 0o777, owner: (stat.uid, stat.gid), bytes })
    }

    /// `None` if nothing is there.
    pub fn real(root: &Root, path: &WsPath) -> io::Result<Option<Self>> {
        Self::if_found(root.open(path, OFlags::PATH))
    }

    pub(super) fn read(dir: impl AsFd, name: &str) -> io::Result<Option<Self>> {
        Self::if_found(rustix::fs::openat(dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()))
    }

    fn if_found(opened: Result<OwnedFd, Errno>) -> io::Result<Option<Self>> {
        match opened {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            file => Self::of(file?).map(Some),
        }
    }

    /// Nothing may be at `name`.
    pub(super) fn write(&self, dir: impl AsFd, name: &str) -> io::Result<()> {
        match self.kind {
            Kind::Directory => rustix::fs::mkdirat(&dir, name, Mode::RWXU)?,
            Kind::Symlink => rustix::fs::symlinkat(&self.bytes[..], &dir, name)?,
            _ => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(rustix::fs::openat(&dir, name, flags, Mode::RUSR)?);
                file.write_all(&self.bytes)?;
                rustix::fs::fchmod(&file, Mode::from_raw_mode(self.mode))?;
                file.sync_data()?;
            }
        }
        // Only root can, and only root needs to.
        let (uid, gid) = (Uid::from_raw(self.owner.0), Gid::from_raw(self.owner.1));
        rustix::fs::chownat(dir, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW).ok();
        Ok(())
    }

    pub fn is_program(&self) -> bool {
        self.kind == Kind::File && self.mode & 0o100 != 0
    }

    /// The same exactly for equal contents.
    pub fn hash(content: Option<&Self>) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        content.inspect(|it| _ = hasher.update(&[it.kind as u8, it.is_program().into()]).update(&it.bytes));
        hasher.finalize()
    }
}
