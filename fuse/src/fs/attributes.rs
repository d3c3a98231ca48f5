//! Modes, owners, times, lengths and extended attributes.

use std::ffi::OsStr;

use rustix::fs::{StatVfs, Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, Time, fd_path};

use super::lookup::{self, Attributes};
use super::resolve::{self, Located};
use super::route::{self, Permit};
use super::{Claimed, Fs, Need, Operation};
use crate::Edit;
use crate::handles::HandleId;
use crate::nodes::NodeId;

/// The most that Linux allows for a value, and for a list of names.
const XATTR_LIMIT: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SetTime {
    Keep,
    Now,
    To(Time),
}

impl From<SetTime> for Timespec {
    fn from(time: SetTime) -> Self {
        match time {
            SetTime::Keep => Self { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT },
            SetTime::Now => Self { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW },
            SetTime::To(time) => Self { tv_sec: time.secs, tv_nsec: time.nanos.into() },
        }
    }
}

#[derive(Debug)]
pub(crate) struct Changes {
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: SetTime,
    pub mtime: SetTime,
    /// A truncation clears the set-id bits.
    pub unprivileged: bool,
}

impl Changes {
    fn sets_owner(&self) -> bool {
        self.uid.is_some() || self.gid.is_some()
    }

    fn sets_times(&self) -> bool {
        (self.atime, self.mtime) != (SetTime::Keep, SetTime::Keep)
    }

    /// In this order, since a new owner clears mode bits and a new length sets a time.
    fn apply(&self, permit: &Permit, Located { file, .. }: &Located) -> Result<()> {
        if self.sets_owner() {
            permit.set_owner(file, self.uid, self.gid)?;
        }
        if let Some(mode) = self.mode {
            permit.set_mode(file, mode & 0o7777)?;
        }
        if let Some(size) = self.size {
            permit.truncate(file, size)?;
        }
        if self.sets_times() {
            permit.set_times(
                file,
                &Timestamps { last_access: self.atime.into(), last_modification: self.mtime.into() },
            )?;
        }
        Ok(())
    }
}

/// Set-group-id without group execution grants nothing, and stays.
fn set_id_bits(stat: &Stat) -> u32 {
    let bits = if stat.mode & 0o010 == 0 { 0o4000 } else { 0o6000 };
    if stat.kind == Kind::File { stat.mode & bits } else { 0 }
}

pub(crate) fn attributes(fs: &Fs, op: &Operation, node: NodeId) -> Result<Attributes> {
    Ok(lookup::shown_attributes(fs, node, resolve::stat(fs, op, node)?))
}

pub(crate) fn set_attributes(
    fs: &Fs,
    op: &Operation,
    node: NodeId,
    handle: Option<HandleId>,
    changes: &Changes,
) -> Result<Attributes> {
    let open = handle.map(|handle| resolve::file_of_handle(fs, handle)).transpose()?;
    let claim = op.claim(fs, &[Need::Paths(node), Need::Content(node)])?;
    let mut file = resolve::locate(fs, &claim, node, open)?;
    let edit = match changes.size {
        Some(size) => {
            clear_set_id(fs, &claim, node, &mut file, changes.unprivileged)?;
            Edit::Truncate(size)
        }
        None if changes.mode.is_some() || changes.sets_owner() || changes.sets_times() => Edit::Attributes,
        None => return Ok(lookup::shown_attributes(fs, node, file.stat)),
    };
    route::edit(fs, &claim, node, &mut file, edit, None, |permit, file| changes.apply(permit, file))?;
    Ok(lookup::shown_attributes(fs, node, file.stat))
}

/// What the real filesystem would do before this caller's write, but would not do for us if we are root. It is an
/// edit of its own so that the warden learns of it.
pub(super) fn clear_set_id(
    fs: &Fs,
    claim: &Claimed,
    node: NodeId,
    file: &mut Located,
    unprivileged: bool,
) -> Result<()> {
    if !unprivileged || set_id_bits(&file.stat) == 0 {
        return Ok(());
    }
    route::edit(fs, claim, node, file, Edit::Attributes, None, |permit, file| {
        match permit.set_mode(&file.file, file.stat.mode & !set_id_bits(&file.stat)) {
            // Then we are not privileged either, and the write itself clears them.
            Err(Errno::PERM) => Ok(()),
            result => result,
        }
    })?;
    fs.notices().drop_attributes(node);
    Ok(())
}

pub(crate) fn xattr(fs: &Fs, op: &Operation, node: NodeId, name: &OsStr) -> Result<Vec<u8>> {
    let file = resolve::any_file(fs, op, node)?;
    let mut value = Vec::with_capacity(XATTR_LIMIT);
    match rustix::fs::fgetxattr(&file, name, rustix::buffer::spare_capacity(&mut value)) {
        Err(Errno::BADF) => rustix::fs::getxattr(fd_path(&file), name, rustix::buffer::spare_capacity(&mut value)),
        result => result,
    }?;
    Ok(value)
}

/// Each name ends with a NUL.
pub(crate) fn xattr_names(fs: &Fs, op: &Operation, node: NodeId) -> Result<Vec<u8>> {
    let file = resolve::any_file(fs, op, node)?;
    let mut names = Vec::with_capacity(XATTR_LIMIT);
    rustix::fs::listxattr(fd_path(&file), rustix::buffer::spare_capacity(&mut names))?;
    let shown =
        names.split_inclusive(|&b| b == 0).filter(|name| op.caller().uid == 0 || !name.starts_with(b"trusted."));
    Ok(shown.flatten().copied().collect())
}

/// Removes the attribute if there is no value.
pub(crate) fn set_xattr(
    fs: &Fs,
    op: &Operation,
    node: NodeId,
    name: &OsStr,
    value: Option<(&[u8], XattrFlags)>,
) -> Result<()> {
    let claim = op.claim(fs, &[Need::Paths(node), Need::Content(node)])?;
    let mut file = resolve::locate(fs, &claim, node, None)?;
    let act = |permit: &Permit, file: &Located| permit.set_xattr(&file.file, name, value);
    route::edit(fs, &claim, node, &mut file, Edit::Attributes, None, act)
}

pub(crate) fn space(fs: &Fs, op: &Operation, node: NodeId) -> Result<StatVfs> {
    resolve::any_file(fs, op, node).map_or_else(|_| rustix::fs::fstatvfs(fs.root()), rustix::fs::fstatvfs)
}
