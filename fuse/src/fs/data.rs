//! The content of open files. Nothing is buffered: a write has reached the real file when it is answered.

use rustix::fs::{FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, Result};
use safe_workflow_fs::Stat;

use super::resolve::{self, Located};
use super::route::{self, Permit};
use super::{Fs, Need, Operation, attributes};
use crate::Edit;
use crate::handles::{Handle, HandleId};
use crate::nodes::NodeId;

/// The most that one request copies. The caller asks again for the rest.
const COPY_LIMIT: u64 = 64 << 20;

pub(crate) struct Write<'a> {
    pub offset: u64,
    pub data: &'a [u8],
    pub append: bool,
    /// The kernel is writing back a shared mapping.
    pub mapped: bool,
    /// The write clears the set-id bits.
    pub unprivileged: bool,
}

pub(crate) struct Written {
    pub length: usize,
    /// Another handle may have cached the old bytes meanwhile. They must be dropped before the writer is answered.
    pub leaves_stale_pages: bool,
}

/// Fills `buffer` unless the file ends first: the kernel takes a short read for the end.
pub(crate) fn read(fs: &Fs, handle: HandleId, offset: u64, buffer: &mut [u8]) -> Result<usize> {
    let handle = fs.handles().get(handle)?;
    if let Some(bytes) = handle.substitute() {
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        return Ok(count);
    }
    let (file, mut filled) = (resolve::file_of(fs, &handle)?, 0);
    while filled < buffer.len() {
        match rustix::io::pread(&file, &mut buffer[filled..], offset + filled as u64)? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}

/// `range` says from the file's present state what `act` will overwrite.
fn overwrite<T>(
    fs: &Fs,
    op: &Operation,
    handle: &Handle,
    unprivileged: bool,
    data: Option<&[u8]>,
    range: impl FnOnce(&Stat) -> (u64, u64),
    act: impl FnOnce(&Permit, &Located) -> Result<T>,
) -> Result<T> {
    let open = resolve::file_of(fs, handle)?;
    let claim = op.claim(fs, &[Need::Paths(handle.node()), Need::Content(handle.node())])?;
    let mut file = resolve::locate(fs, &claim, handle.node(), Some(open))?;
    attributes::clear_set_id(fs, &claim, handle.node(), &mut file, unprivileged)?;
    let (offset, length) = range(&file.stat);
    let end = offset.checked_add(length).ok_or(Errno::FBIG)?;
    route::edit(fs, &claim, handle.node(), &mut file, Edit::Write(offset..end), data, act)
}

pub(crate) fn write(fs: &Fs, op: &Operation, handle: HandleId, write: &Write) -> Result<Written> {
    let handle = fs.handles().get(handle)?;
    let (node, append) = (handle.node(), write.append && !write.mapped);
    let mut landed = write.offset;
    let mut range = |stat: &Stat| {
        landed = if append { stat.size } else { write.offset };
        (landed, write.data.len() as u64)
    };
    let written = op.run(|op| {
        overwrite(fs, op, &handle, write.unprivileged, Some(write.data), &mut range, |permit, file| {
            let offset = (!append).then_some(write.offset);
            if let Some(successor) = handle.successor() {
                permit.write(successor, offset, write.data)?;
                fs.nodes().find(Stat::of(successor)?.id).inspect(|node| fs.notices().drop_attributes(*node));
            }
            permit.write(&file.file, offset, write.data)
        })
    });
    // Either way the kernel's pages hold bytes that the file does not have there.
    if (written.is_err() && !op.is_blocked()) || landed != write.offset {
        fs.later(move |fs| fs.notices().drop_pages(node));
    }
    let leaves_stale_pages = handle.is_direct() && fs.handles().any(node, |other| !other.is_direct());
    Ok(Written { length: written?, leaves_stale_pages })
}

pub(crate) fn allocate(
    fs: &Fs,
    op: &Operation,
    handle: HandleId,
    mode: FallocateFlags,
    range: (u64, u64),
) -> Result<()> {
    // The other modes move bytes outside the range.
    if !(FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE).contains(mode) {
        return Err(Errno::OPNOTSUPP);
    }
    let act = |permit: &Permit, file: &Located| permit.allocate(&file.file, mode, range.0, range.1);
    overwrite(fs, op, &*fs.handles().get(handle)?, op.caller().uid != 0, None, |_| range, act)
}

pub(crate) fn copy(fs: &Fs, op: &Operation, from: (HandleId, u64), to: (HandleId, u64), length: u64) -> Result<usize> {
    // On this the kernel reads and writes instead.
    if fs.handles().get(from.0)?.substitute().is_some() {
        return Err(Errno::OPNOTSUPP);
    }
    let source = resolve::file_of_handle(fs, from.0)?;
    let length = length.min(COPY_LIMIT).min(Stat::of(&source)?.size.saturating_sub(from.1));
    if length == 0 {
        return Ok(0);
    }
    let act = |permit: &Permit, file: &Located| permit.copy((&source, from.1), (&file.file, to.1), length as usize);
    overwrite(fs, op, &*fs.handles().get(to.0)?, op.caller().uid != 0, None, |_| (to.1, length), act)
}

/// Only for holes and data: the kernel keeps the position.
pub(crate) fn seek(fs: &Fs, handle: HandleId, to: SeekFrom) -> Result<u64> {
    rustix::fs::seek(resolve::file_of_handle(fs, handle)?, to)
}

pub(crate) fn sync(fs: &Fs, handle: HandleId, data_only: bool) -> Result<()> {
    let file = resolve::file_of_handle(fs, handle)?;
    fs.warden().sync()?;
    if data_only { rustix::fs::fdatasync(file) } else { rustix::fs::fsync(file) }
}

pub(crate) fn sync_directory(fs: &Fs, op: &Operation, node: NodeId) -> Result<()> {
    let dir = resolve::open_directory(fs, &op.claim(fs, &[Need::Paths(node)])?, node, OFlags::RDONLY);
    fs.warden().sync()?;
    match dir {
        Err(Errno::NOENT) => Ok(()),
        dir => rustix::fs::fsync(dir?),
    }
}
