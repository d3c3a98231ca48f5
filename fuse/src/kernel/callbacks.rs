//! fuser's callbacks. Each translates its arguments, calls one function of [`crate::fs`] and replies.
//!
//! A request without a callback here is answered with `ENOSYS`, after which the kernel does without it.

use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use fuser::*;
use parking_lot::Mutex;
use rustix::fs::{self as real, OFlags, SeekFrom};
use safe_workflow_fs::Kind;

use super::Server;
use super::replies::{self, Answer};
use crate::Caller;
use crate::descriptors::closing_after;
use crate::fs::attributes::{self, Changes, SetTime};
use crate::fs::data::{self, Write, Written};
use crate::fs::open::{self, OpenRequest, Opened};
use crate::fs::{Fs, NewMode, Operation, lookup, names};
use crate::handles::HandleId;
use crate::locks::{LockKind, LockRange, LockRequest, OwnerId, requests};
use crate::nodes::NodeId;

/// Counts, traces and paces one request. After a panic the dropped reply says `EIO`, and the thread serves on.
macro_rules! serve {
    ($server:ident, $name:literal, $node:expr, $req:ident, $work:expr) => {{
        $server.pacer.begin();
        $server.requests.fetch_add(1, Relaxed);
        let span = tracing::trace_span!($name, node = $node.0);
        closing_after(|| drop(span.in_scope(|| catch_unwind(AssertUnwindSafe(|| $work)))));
        $server.pacer.end($req.pid());
    }};
}

/// Serves a request that makes a claim. It may move to another thread, so `$attempt` owns what it uses.
macro_rules! perform {
    ($server:ident, $name:literal, $node:expr, $req:ident, $reply:ident, $attempt:expr) => {
        serve!(
            $server,
            $name,
            $node,
            $req,
            $server.perform(Operation::new(caller($req)), $attempt, |done| $reply.answer(done))
        )
    };
}

/// Answers the herald's thread, which only acts a change out.
macro_rules! play_along {
    ($server:ident, $req:ident, $reply:ident, |$act:pat_param| $answer:expr) => {
        if let Some(answer) = $server.fs.watcher().herald().act_of(caller($req)).and_then(|$act| $answer) {
            return $reply.answer(answer);
        }
    };
}

fn caller(req: &Request) -> Caller {
    Caller { pid: req.pid(), uid: req.uid().unwrap_or(u32::MAX), gid: req.gid().unwrap_or(u32::MAX) }
}

fn id(req: &Request) -> super::RequestId {
    super::RequestId(req.request_id().0)
}

fn opening(flags: i32, unprivileged: bool) -> OpenRequest {
    OpenRequest { flags: OFlags::from_bits_retain(flags as u32), unprivileged }
}

fn new_mode(mode: u32, umask: u32) -> NewMode {
    NewMode { mode: mode & 0o7777, umask }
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
    (first, last, kind): (u64, u64, i32),
    pid: u32,
) -> rustix::io::Result<LockRequest> {
    let range = LockRange { first, last, kind: LockKind::from_raw(kind)? };
    Ok(LockRequest { handle: HandleId(fh.0), owner: owner.map(|owner| OwnerId(owner.0)), pid, range })
}

impl Server {
    fn lock(&self, req: &Request, request: rustix::io::Result<LockRequest>, wait: bool, reply: ReplyEmpty) {
        match request {
            Ok(request) => requests::lock(&self.fs, id(req), request, wait, Box::new(|result| reply.answer(result))),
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
        self.fs.locks().waiting().interrupt(super::RequestId(target.0));
        Ok(())
    }

    fn lookup(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        play_along!(self, req, reply, |act| act.lookup(&self.fs, NodeId(parent.0)));
        let name = name.to_owned();
        perform!(self, "lookup", parent, req, reply, move |fs, op| lookup::lookup(fs, op, NodeId(parent.0), &name))
    }

    fn forget(&self, req: &Request, ino: INodeNo, count: u64) {
        serve!(self, "forget", ino, req, self.fs.nodes().forget([(NodeId(ino.0), count)]))
    }

    fn batch_forget(&self, req: &Request, nodes: &[Forget]) {
        let references = nodes.iter().map(|node| (NodeId(node.ino().0), node.nlookup()));
        serve!(self, "forget", INodeNo(0), req, self.fs.nodes().forget(references))
    }

    fn getattr(&self, req: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        play_along!(self, req, reply, |act| Some(act.attributes(&self.fs, NodeId(ino.0))));
        perform!(self, "getattr", ino, req, reply, move |fs, op| attributes::attributes(fs, op, NodeId(ino.0)))
    }

    fn setattr(
        &self, req: &Request, ino: INodeNo, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>, size: Option<u64>,
        atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>, _: Option<SystemTime>, fh: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>,
        unprivileged: bool, reply: ReplyAttr,
    ) {
        play_along!(self, req, reply, |act| Some(act.touch(&self.fs, NodeId(ino.0))));
        let changes = Changes { mode, uid, gid, size, atime: set_time(atime), mtime: set_time(mtime), unprivileged };
        let handle = fh.map(|fh| HandleId(fh.0));
        perform!(self, "setattr", ino, req, reply, move |fs, op| attributes::set_attributes(fs, op, NodeId(ino.0), handle, &changes))
    }

    fn readlink(&self, req: &Request, ino: INodeNo, reply: ReplyData) {
        let (asker, node) = ((id(req), caller(req)), NodeId(ino.0));
        serve!(self, "readlink", ino, req, self.ask(asker, reply, move |fs, op, yes| open::read_link(fs, op, node, yes)))
    }

    fn mknod(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, rdev: u32, _: Owner,
        reply: ReplyEntry,
    ) {
        play_along!(self, req, reply, |act| Some(act.phantom(&self.fs)));
        let kind = Kind::from_file_type(real::FileType::from_raw_mode(mode)).unwrap_or(Kind::File);
        let new = new_mode(mode, umask);
        let name = name.to_owned();
        perform!(self, "mknod", parent, req, reply, move |fs, op| {
            names::make_node(fs, op, (NodeId(parent.0), &name), kind, new, rdev.into())
        })
    }

    fn mkdir(&self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, _: Owner, reply: ReplyEntry) {
        play_along!(self, req, reply, |act| Some(act.phantom(&self.fs)));
        let new = new_mode(mode, umask);
        let name = name.to_owned();
        perform!(self, "mkdir", parent, req, reply, move |fs, op| {
            names::make_node(fs, op, (NodeId(parent.0), &name), Kind::Directory, new, 0)
        })
    }

    fn symlink(&self, req: &Request, parent: INodeNo, name: &OsStr, target: &Path, _: Owner, reply: ReplyEntry) {
        let (name, target) = (name.to_owned(), target.to_owned());
        perform!(self, "symlink", parent, req, reply, move |fs, op| names::symlink(fs, op, (NodeId(parent.0), &name), &target))
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_owned();
        perform!(self, "link", ino, req, reply, move |fs, op| names::link(fs, op, NodeId(ino.0), NodeId(parent.0), &name))
    }

    fn unlink(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        play_along!(self, req, reply, |act| Some(act.remove(&self.fs)));
        let name = name.to_owned();
        perform!(self, "unlink", parent, req, reply, move |fs, op| names::remove(fs, op, NodeId(parent.0), &name, false))
    }

    fn rmdir(&self, req: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        play_along!(self, req, reply, |act| Some(act.remove(&self.fs)));
        let name = name.to_owned();
        perform!(self, "rmdir", parent, req, reply, move |fs, op| names::remove(fs, op, NodeId(parent.0), &name, true))
    }

    fn rename(
        &self, req: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr, flags: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let flags = real::RenameFlags::from_bits_retain(flags.bits());
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        perform!(self, "rename", parent, req, reply, move |fs, op| {
            names::rename(fs, op, (NodeId(parent.0), &name), (NodeId(new_parent.0), &new_name), flags)
        })
    }

    fn open(&self, req: &Request, ino: INodeNo, flags: OpenFlags, unprivileged: bool, reply: ReplyOpen) {
        play_along!(self, req, reply, |_| Some(Ok(Opened { handle: HandleId(0), keep_cache: true, direct: false, flush: false })));
        let (asker, node, request) = ((id(req), caller(req)), NodeId(ino.0), opening(flags.0, unprivileged));
        serve!(self, "open", ino, req, self.ask(asker, reply, move |fs, op, yes| open::open(fs, op, node, request, yes)))
    }

    fn create(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: u32, umask: u32, flags: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let (new, request) = (new_mode(mode, umask), opening(flags, false));
        let name = name.to_owned();
        perform!(self, "create", parent, req, reply, move |fs, op| names::create(fs, op, NodeId(parent.0), &name, new, request))
    }

    fn tmpfile(
        &self, req: &Request, parent: INodeNo, mode: u32, umask: u32, flags: i32, _: bool, _: Owner, reply: ReplyCreate,
    ) {
        let (new, request) = (new_mode(mode, umask), opening(flags, false));
        perform!(self, "tmpfile", parent, req, reply, move |fs, op| {
            names::create_nameless(fs, op, NodeId(parent.0), new, request)
        })
    }

    fn read(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // The threads take turns, so a buffer for each would mostly lie idle.
        static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
        serve!(self, "read", ino, req, {
            let mut buffer = SPARE.lock().pop().unwrap_or_default();
            buffer.resize(buffer.len().max(size as usize), 0);
            let filled = data::read(&self.fs, HandleId(fh.0), offset, &mut buffer[..size as usize]);
            reply.answer(filled.map(|filled| &buffer[..filled]));
            SPARE.lock().push(buffer);
        })
    }

    fn write(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, offset: u64, data: &[u8], how: WriteFlags, flags: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let (append, mapped) = (flags.0 & libc::O_APPEND != 0, how.contains(WriteFlags::FUSE_WRITE_CACHE));
        let unprivileged = how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let write = move |fs: &Fs, op: &Operation, data: &[u8]| {
            data::write(fs, op, HandleId(fh.0), &Write { offset, data, append, mapped, unprivileged })
        };
        let finish = move |fs: &Fs, written: rustix::io::Result<Written>| match written {
            Ok(written) if written.leaves_stale_pages => fs.later(move |fs| {
                fs.notices().drop_range(NodeId(ino.0), offset, written.length);
                reply.answer(Ok(written.length));
            }),
            written => reply.answer(written.map(|written| written.length)),
        };
        let op = Operation::new(caller(req));
        // The data is copied only if the write has to wait.
        serve!(self, "write", ino, req, match write(&self.fs, &op, data) {
            _ if op.is_blocked() => {
                let data = data.to_owned();
                self.hand_off(op, move |fs, op| finish(fs, write(fs, op, &data)));
            }
            written => finish(&self.fs, written),
        })
    }

    fn fallocate(&self, req: &Request, ino: INodeNo, fh: FileHandle, at: u64, len: u64, mode: i32, reply: ReplyEmpty) {
        let mode = real::FallocateFlags::from_bits_retain(mode as u32);
        perform!(self, "fallocate", ino, req, reply, move |fs, op| data::allocate(fs, op, HandleId(fh.0), mode, (at, len)))
    }

    fn copy_file_range(
        &self, req: &Request, _: INodeNo, from: FileHandle, from_offset: u64, ino: INodeNo, to: FileHandle,
        to_offset: u64, length: u64, _: CopyFileRangeFlags, reply: ReplyWrite,
    ) {
        let (from, to) = ((HandleId(from.0), from_offset), (HandleId(to.0), to_offset));
        perform!(self, "copy_file_range", ino, req, reply, move |fs, op| data::copy(fs, op, from, to, length))
    }

    fn lseek(&self, req: &Request, ino: INodeNo, fh: FileHandle, offset: i64, whence: i32, reply: ReplyLseek) {
        let to = if whence == libc::SEEK_HOLE { SeekFrom::Hole(offset as u64) } else { SeekFrom::Data(offset as u64) };
        serve!(self, "lseek", ino, req, reply.answer(data::seek(&self.fs, HandleId(fh.0), to)))
    }

    fn fsync(&self, req: &Request, ino: INodeNo, fh: FileHandle, data_only: bool, reply: ReplyEmpty) {
        serve!(self, "fsync", ino, req, reply.answer(data::sync(&self.fs, HandleId(fh.0), data_only)))
    }

    fn flush(&self, req: &Request, ino: INodeNo, _: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        serve!(self, "flush", ino, req, {
            self.fs.locks().owner_closed(NodeId(ino.0), OwnerId(owner.0));
            reply.ok();
        })
    }

    fn release(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, _: OpenFlags, _: Option<LockOwner>, _: bool,
        reply: ReplyEmpty,
    ) {
        serve!(self, "release", ino, req, {
            open::release(&self.fs, HandleId(fh.0));
            reply.ok();
        })
    }

    /// Tells the kernel to open directories without asking, and to cache their listings.
    fn opendir(&self, req: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        serve!(self, "opendir", ino, req, reply.error(Errno::ENOSYS))
    }

    fn readdirplus(&self, req: &Request, ino: INodeNo, _: FileHandle, cookie: u64, mut reply: ReplyDirectoryPlus) {
        let list = move |fs: &Fs, op: &Operation, reply: &mut ReplyDirectoryPlus| {
            lookup::list(fs, op, NodeId(ino.0), cookie, reply.remaining_capacity(), |name, next, entry| {
                replies::add_entry(reply, name, next, entry)
            })
        };
        let op = Operation::new(caller(req));
        serve!(self, "readdirplus", ino, req, match list(&self.fs, &op, &mut reply) {
            _ if op.is_blocked() => self.hand_off(op, move |fs, op| {
                let listed = list(fs, op, &mut reply);
                reply.answer(listed);
            }),
            listed => reply.answer(listed),
        })
    }

    fn fsyncdir(&self, req: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        perform!(self, "fsyncdir", ino, req, reply, move |fs, op| data::sync_directory(fs, op, NodeId(ino.0)))
    }

    fn statfs(&self, req: &Request, ino: INodeNo, reply: ReplyStatfs) {
        play_along!(self, req, reply, |act| Some(act.space(&self.fs)));
        perform!(self, "statfs", ino, req, reply, move |fs, op| attributes::space(fs, op, NodeId(ino.0)))
    }

    /// None is passed on, since any could change the file. `isatty` asks, so this is as common as `open` for some.
    fn ioctl(
        &self, req: &Request, ino: INodeNo, _: FileHandle, _: IoctlFlags, _: u32, _: &[u8], _: u32, reply: ReplyIoctl,
    ) {
        serve!(self, "ioctl", ino, req, reply.error(Errno::ENOTTY))
    }

    fn getxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let name = name.to_owned();
        perform!(self, "getxattr", ino, req, reply, move |fs, op| {
            attributes::xattr(fs, op, NodeId(ino.0), &name).map(|value| (value, room))
        })
    }

    fn listxattr(&self, req: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let node = NodeId(ino.0);
        perform!(self, "listxattr", ino, req, reply, move |fs, op| attributes::xattr_names(fs, op, node).map(|names| (names, room)))
    }

    fn setxattr(&self, req: &Request, ino: INodeNo, name: &OsStr, value: &[u8], flags: i32, _: u32, reply: ReplyEmpty) {
        let flags = real::XattrFlags::from_bits_retain(flags as u32);
        let (name, value) = (name.to_owned(), value.to_owned());
        perform!(self, "setxattr", ino, req, reply, move |fs, op| {
            attributes::set_xattr(fs, op, NodeId(ino.0), &name, Some((&value, flags)))
        })
    }

    fn removexattr(&self, req: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        perform!(self, "removexattr", ino, req, reply, move |fs, op| attributes::set_xattr(fs, op, NodeId(ino.0), &name, None))
    }

    fn getlk(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64, kind: i32, pid: u32,
        reply: ReplyLock,
    ) {
        let request = locking(fh, Some(owner), (first, last, kind), pid);
        serve!(self, "getlk", ino, req, reply.answer(request.and_then(|request| requests::test_lock(&self.fs, request))))
    }

    fn setlk(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, owner: LockOwner, first: u64, last: u64, kind: i32,
        pid: u32, wait: bool, reply: ReplyEmpty,
    ) {
        serve!(self, "setlk", ino, req, self.lock(req, locking(fh, Some(owner), (first, last, kind), pid), wait, reply))
    }

    fn flock(
        &self, req: &Request, ino: INodeNo, fh: FileHandle, _: LockOwner, kind: i32, pid: u32, wait: bool,
        reply: ReplyEmpty,
    ) {
        serve!(self, "flock", ino, req, self.lock(req, locking(fh, None, (0, 0, kind), pid), wait, reply))
    }
}
