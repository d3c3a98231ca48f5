//! The content of open files. Nothing is buffered: a write has reached the real file when it is answered.

use rustix::fs::{FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, Result};
use safe_workflow_fs::Stat;

use super::resolve::Located;
use super::route::Permit;
use super::{Fs, Handle, HandleId, Need, NodeId, Operation};
use crate::Edit;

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
    pub overtaken: bool,
}

impl Fs {
    /// Fills `buffer` unless the file ends first: the kernel takes a short read for the end.
    pub fn read(&self, handle: HandleId, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let file = self.file_of(&*self.handle(handle)?)?;
        let mut filled = 0;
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
        &self,
        op: &Operation,
        handle: &Handle,
        unprivileged: bool,
        data: Option<&[u8]>,
        range: impl FnOnce(&Stat) -> (u64, u64),
        act: impl FnOnce(&Permit, &Located) -> Result<T>,
    ) -> Result<T> {
        let open = self.file_of(handle)?;
        let held = self.claim(op, &[Need::Paths(handle.node), Need::Content(handle.node)])?;
        let mut file = self.locate(&held, handle.node, Some(open))?;
        self.clear_set_id(&held, handle.node, &mut file, unprivileged)?;
        let (offset, length) = range(&file.stat);
        let end = offset.checked_add(length).ok_or(Errno::FBIG)?;
        self.edit(&held, handle.node, &mut file, Edit::Write(offset..end), data, act)
    }

    pub fn write(&self, op: &Operation, handle: HandleId, write: &Write) -> Result<Written> {
        let handle = self.handle(handle)?;
        let (node, append) = (handle.node, write.append && !write.mapped);
        let mut landed = write.offset;
        let mut range = |stat: &Stat| {
            landed = if append { stat.size } else { write.offset };
            (landed, write.data.len() as u64)
        };
        let written = op.run(|op| {
            self.overwrite(op, &handle, write.unprivileged, Some(write.data), &mut range, |permit, file| {
                permit.write(&file.file, (!append).then_some(write.offset), write.data)
            })
        });
        // Either way the kernel's pages hold bytes that the file does not have there.
        if (written.is_err() && !op.is_blocked()) || landed != write.offset {
            self.later(move |fs| fs.notices().drop_pages(node));
        }
        let overtaken = handle.direct && self.handles.lock().of(node).iter().any(|other| !other.direct);
        Ok(Written { length: written?, overtaken })
    }

    pub fn allocate(&self, op: &Operation, handle: HandleId, mode: FallocateFlags, range: (u64, u64)) -> Result<()> {
        // The other modes move bytes outside the range.
        if !(FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE).contains(mode) {
            return Err(Errno::OPNOTSUPP);
        }
        let act = |permit: &Permit, file: &Located| permit.allocate(&file.file, mode, range.0, range.1);
        self.overwrite(op, &*self.handle(handle)?, op.caller().uid != 0, None, |_| range, act)
    }

    pub fn copy(&self, op: &Operation, from: (HandleId, u64), to: (HandleId, u64), length: u64) -> Result<usize> {
        let source = self.file_of(&*self.handle(from.0)?)?;
        let length = length.min(COPY_LIMIT).min(Stat::of(&source)?.size.saturating_sub(from.1));
        if length == 0 {
            return Ok(0);
        }
        let act = |permit: &Permit, file: &Located| permit.copy((&source, from.1), (&file.file, to.1), length as usize);
        self.overwrite(op, &*self.handle(to.0)?, op.caller().uid != 0, None, |_| (to.1, length), act)
    }

    /// Only for holes and data: the kernel keeps the position.
    pub fn seek(&self, handle: HandleId, to: SeekFrom) -> Result<u64> {
        rustix::fs::seek(self.file_of(&*self.handle(handle)?)?, to)
    }

    pub fn sync(&self, handle: HandleId, data_only: bool) -> Result<()> {
        let file = self.file_of(&*self.handle(handle)?)?;
        self.warden.sync()?;
        if data_only { rustix::fs::fdatasync(file) } else { rustix::fs::fsync(file) }
    }

    pub fn sync_directory(&self, op: &Operation, node: NodeId) -> Result<()> {
        let dir = self.open_directory(&self.claim(op, &[Need::Paths(node)])?, node, OFlags::RDONLY);
        self.warden.sync()?;
        match dir {
            Err(Errno::NOENT) => Ok(()),
            dir => rustix::fs::fsync(dir?),
        }
    }
}
