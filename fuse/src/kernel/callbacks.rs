//! fuser's callbacks. Each translates its arguments, calls one method of [`Fs`](crate::fs::Fs) and replies.
//!
//! A request without a callback here is answered with `ENOSYS`, after which the kernel does without it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use fuser::*;
use rustix::fs::{self as real, OFlags, SeekFrom};
use safe_workflow_fs::Kind;

use super::Server;
use super::replies::{self, Answer};
use crate::Caller;
use crate::fs::{Changes, HandleId, Listed, NodeId, OpenRequest, SetTime, Template, Write};
use crate::locks::{Hold, LockRequest, OwnerId, Span};

/// Counts, traces and paces one request. After a panic the dropped reply says `EIO`, and the thread serves on.
macro_rules! serve {
    ($server:ident, $name:literal, $node:expr, $work:expr) => {{
        $server.pacer.begin();
        $server.requests.fetch_add(1, Relaxed);
        let _ = tracing::trace_span!($name, node = $node.0).in_scope(|| catch_unwind(AssertUnwindSafe(|| $work)));
        $server.pacer.end();
    }};
}

fn caller(req: &Request) -> Caller {
    Caller { pid: req.pid(), uid: req.uid().unwrap_or(u32::MAX), gid: req.gid().unwrap_or(u32::MAX) }
}

fn id(req: &Request) -> super::RequestId {
    super::RequestId(req.request_id().0)
}

fn opening(req: &Request, flags: i32, unprivileged: bool) -> OpenRequest {
    OpenRequest { caller: caller(req), flags: OFlags::from_bits_retain(flags as u32), unprivileged }
}

fn template(mode: u32, umask: u32) -> Template {
    Template { mode: mode & 0o7777, umask }
}

fn set_time(time: Option<TimeOrNow>) -> SetTime {
    match time {
        None => SetTime::Keep,
        Some(TimeOrNow::Now) => SetTime::Now,
        Some(TimeOrNow::SpecificTime(time)) => SetTime::To(replies::time(time)),
    }
}

fn locking(
    fh: FileHandle,
    owner: Option<LockOwner>,
    (first, last, hold): (u64, u64, i32),
    pid: u32,
) -> rustix::io::Result<LockRequest> {
    let span = Span { first, last, hold: Hold::from_raw(hold)? };
    Ok(LockRequest { handle: HandleId(fh.0), owner: owner.map(|owner| OwnerId(owner.0)), pid, span })
}

impl Server {
    fn lock(&self, req: &Request, request: rustix::io::Result<LockRequest>, wait: bool, reply: ReplyEmpty) {
        match request {
            Ok(request) => self.fs.lock(id(req), request, wait, Box::new(|result| reply.answer(result))),
            Err(errno) => reply.answer(Err(errno)),
        }
    }
}

// One line for each parameter would bury the few that matter.
#[rustfmt::skip]
impl Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        self.negotiate(config);
        Ok(())
    }

    /// Not paced: fuser may call this on a thread of its own. It calls again if the handler was still running.
    fn interrupt(&self, _: &Request, target: RequestId) -> Result<(), Errno> {
        self.deferred.interrupt(super::RequestId(target.0));
        self.fs.locks.interrupt(super::RequestId(target.0));
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        serve!(self, "lookup", parent, reply.answer(self.fs.lookup(NodeId(parent.0), name)))
    }

    fn forget(&self, _: &Request, ino: INodeNo, count: u64) {
        serve!(self, "forget", ino, self.fs.forget([(NodeId(ino.0), count)]))
    }

    fn batch_forget(&self, _: &Request, nodes: &[Forget]) {
        let references = nodes.iter().map(|node| (NodeId(node.ino().0), node.nlookup()));
        serve!(self, "forget", INodeNo(0), self.fs.forget(references))
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        serve!(self, "getattr", ino, reply.answer(self.fs.attributes(NodeId(ino.0))))
    }

    fn setattr(
        &self, req: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>, size: Option<u64>,
        atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, _: Option<SystemTime>, fh: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>,
        unprivileged: bool, reply: ReplyAttr,
    ) {
        let changes = Changes { mode, uid, gid, size, atime: set_time(atime), mtime: set_time(mtime), unprivileged };
        let handle = fh.map(|fh| HandleId(fh.0));
        serve!(self, "setattr", ino, reply.answer(self.fs.set_attributes(caller(req), NodeId(ino.0), handle, &changes)))
    }

    fn readlink(&self, req: &Request, ino: INodeNo, reply: ReplyData) {
        let (caller, node) = (caller(req), NodeId(ino.0));
        serve!(self, "readlink", ino, self.ask(id(req), reply, move |fs, yes| fs.read_link(caller, node, yes)))
    }

    fn mknod(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        let kind = Kind::from_file_type(real::FileType::from_raw_mode(mode)).unwrap_or(Kind::File);
        let (at, new) = ((NodeId(parent.0), name), template(mode, umask));
        serve!(self, "mknod", parent, reply.answer(self.fs.make_node(caller(req), at, kind, new, rdev.into())))
    }

    fn mkdir(&self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, _: Owner, reply: ReplyEntry) {
        let (at, new) = ((NodeId(parent.0), name), template(mode, umask));
        serve!(self, "mkdir", parent, reply.answer(self.fs.make_node(caller(req), at, Kind::Directory, new, 0)))
    }

    fn symlink(&self, req: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: Owner, reply: ReplyEntry) {
        serve!(self, "symlink", parent, reply.answer(self.fs.symlink(caller(req), (NodeId(parent.0), name), target)))
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        serve!(self, "link", ino, reply.answer(self.fs.link(caller(req), NodeId(ino.0), NodeId(parent.0), name)))
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        serve!(self, "unlink", parent, reply.answer(self.fs.remove(caller(req), NodeId(parent.0), name, false)))
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        serve!(self, "rmdir", parent, reply.answer(self.fs.remove(caller(req), NodeId(parent.0), name, true)))
    }

    fn rename(
        &self, req: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr, flags: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let (from, to) = ((NodeId(parent.0), name), (NodeId(new_parent.0), new_name));
        let flags = real::RenameFlags::from_bits_retain(flags.bits());
        serve!(self, "rename", parent, reply.answer(self.fs.rename(caller(req), from, to, flags)))
    }

    fn open(&self, req: &Request, ino: INodeNo, flags: OpenFlags, unprivileged: bool, reply: ReplyOpen) {
        let (node, request) = (NodeId(ino.0), opening(req, flags.0, unprivileged));
        serve!(self, "open", ino, self.ask(id(req), reply, move |fs, yes| fs.open(node, request, yes)))
    }

    fn create(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let (new, request) = (template(mode, umask), opening(req, flags, false));
        serve!(self, "create", parent, reply.answer(self.fs.create(NodeId(parent.0), name, new, request)))
    }

    fn tmpfile(
        &self, req: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, _: Owner, reply: ReplyCreate,
    ) {
        let (new, request) = (template(mode, umask), opening(req, flags, false));
        serve!(self, "tmpfile", parent, reply.answer(self.fs.create_nameless(NodeId(parent.0), new, request)))
    }

    fn read(
        &self, _: &Request, ino: INodeNo, fh: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        serve!(self, "read", ino, BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let filled = self.fs.read(HandleId(fh.0), offset, &mut buffer[..size as usize]);
            reply.answer(filled.map(|filled| &buffer[..filled]));
        }))
    }

    fn write(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, offset: u64, data: &[u8], how: WriteFlags, flags: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let (append, mapped) = (flags.0 & libc::O_APPEND != 0, how.contains(WriteFlags::FUSE_WRITE_CACHE));
        let unprivileged = how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let write = Write { offset, data, append, mapped, unprivileged };
        serve!(self, "write", ino, match self.fs.write(caller(req), HandleId(fh.0), &write) {
            Ok(written) if written.overtaken => self.fs.later(move |fs| {
                fs.notices().drop_range(NodeId(ino.0), offset, written.length);
                reply.answer(Ok(written.length));
            }),
            written => reply.answer(written.map(|written| written.length)),
        })
    }

    fn fallocate(&self, req: &Request, ino: INodeNo, fh: FileHandle, at: u64, len: u64, mode: i32, reply: ReplyEmpty) {
        let mode = real::FallocateFlags::from_bits_retain(mode as u32);
        serve!(self, "fallocate", ino, reply.answer(self.fs.allocate(caller(req), HandleId(fh.0), mode, (at, len))))
    }

    fn copy_file_range(
        &self, req: &Request, _: INodeNo, from: FileHandle, from_offset: u64, ino: INodeNo, to: FileHandle,
        to_offset: u64, length: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        let (from, to) = ((HandleId(from.0), from_offset), (HandleId(to.0), to_offset));
        serve!(self, "copy_file_range", ino, reply.answer(self.fs.copy(caller(req), from, to, length)))
    }

    fn lseek(&self, _: &Request, ino: INodeNo, fh: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let to = if whence == libc::SEEK_HOLE { SeekFrom::Hole(offset as u64) } else { SeekFrom::Data(offset as u64) };
        serve!(self, "lseek", ino, reply.answer(self.fs.seek(HandleId(fh.0), to)))
    }

    fn fsync(&self, _: &Request, ino: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty) {
        serve!(self, "fsync", ino, reply.answer(self.fs.sync(HandleId(fh.0), data_only)))
    }

    fn flush(&self, _: &Request, ino: INodeNo, _: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        serve!(self, "flush", ino, {
            self.fs.locks.owner_closed(NodeId(ino.0), OwnerId(owner.0));
            reply.ok();
        })
    }

    fn release(
        &self, _: &Request, ino: INodeNo, fh: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        serve!(self, "release", ino, {
            self.fs.release(HandleId(fh.0));
            reply.ok();
        })
    }

    /// Tells the kernel to open directories without asking, and to cache their listings.
    fn opendir(&self, _: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        serve!(self, "opendir", ino, reply.error(Errno::ENOSYS))
    }

    fn readdirplus(&self, _: &Request, ino: INodeNo, _: FileHandle, cookie: u64, mut reply: ReplyDirectoryPlus) {
        serve!(self, "readdirplus", ino, {
            let listed = self.fs.list(NodeId(ino.0), cookie, reply.remaining_capacity(), |name, next, entry| {
                let (attr, lifetimes, generation) = match entry {
                    Listed::Bare { ino, kind } => (replies::bare(*ino, *kind), [Duration::ZERO; 2], Generation(0)),
                    Listed::Found(found) => {
                        let shown = &found.attributes;
                        (replies::attr(shown), [shown.lifetime, found.lifetime], replies::generation(found))
                    }
                };
                !reply.add_with_ttls(attr.ino, next, name, &lifetimes[0], &lifetimes[1], &attr, generation)
            });
            match listed {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(replies::errno(errno)),
            }
        })
    }

    fn fsyncdir(&self, _: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        serve!(self, "fsyncdir", ino, reply.answer(self.fs.sync_directory(NodeId(ino.0))))
    }

    fn statfs(&self, _: &Request, ino: INodeNo, reply: ReplyStatfs) {
        serve!(self, "statfs", ino, reply.answer(self.fs.space(NodeId(ino.0))))
    }

    /// None is passed on, since any could change the file. `isatty` asks, so this is as common as `open` for some.
    fn ioctl(
        &self, _: &Request, ino: INodeNo, _: FileHandle, _: IoctlFlags, _: u32, _: &[u8], _: u32, reply: ReplyIoctl,
    ) {
        serve!(self, "ioctl", ino, reply.error(Errno::ENOTTY))
    }

    fn getxattr(&self, _: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        serve!(self, "getxattr", ino, reply.answer(self.fs.xattr(NodeId(ino.0), name).map(|value| (value, room))))
    }

    fn listxattr(&self, req: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let node = NodeId(ino.0);
        serve!(self, "listxattr", ino, reply.answer(self.fs.xattr_names(caller(req), node).map(|names| (names, room))))
    }

    fn setxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty) {
        let value = Some((value, real::XattrFlags::from_bits_retain(flags as u32)));
        serve!(self, "setxattr", ino, reply.answer(self.fs.set_xattr(caller(req), NodeId(ino.0), name, value)))
    }

    fn removexattr(&self, req: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        serve!(self, "removexattr", ino, reply.answer(self.fs.set_xattr(caller(req), NodeId(ino.0), name, None)))
    }

    fn getlk(
        &self, _: &Request, ino: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64, hold: i32, pid: u32,
        reply: ReplyLock,
    ) {
        let request = locking(fh, Some(owner), (first, last, hold), pid);
        serve!(self, "getlk", ino, reply.answer(request.and_then(|request| self.fs.test_lock(request))))
    }

    fn setlk(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64, hold: i32,
        pid: u32, wait: bool, reply: ReplyEmpty,
    ) {
        serve!(self, "setlk", ino, self.lock(req, locking(fh, Some(owner), (first, last, hold), pid), wait, reply))
    }

    fn flock(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, _: LockOwner, hold: i32, pid: u32, wait: bool,
        reply: ReplyEmpty,
    ) {
        serve!(self, "flock", ino, self.lock(req, locking(fh, None, (0, 0, hold), pid), wait, reply))
    }
}
