//! Answering lock requests, at once or after a wait. Whoever gets a lock then reads what its last holder wrote,
//! on whichever side of the mount that was.

use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, OFlags};
use rustix::io::{Errno, Result};

use super::waiting::{LockReply, WaitingLock};
use super::{LockKind, LockRange, LockRequest};
use crate::descriptors::CountedFd;
use crate::fs::{Fs, resolve};
use crate::handles::Handle;
use crate::kernel::RequestId;
use crate::outside::invalidate;

/// `close` returns before we hear of it. So a conflict with a holder on the mount is believed only after this long.
const CLOSING: Duration = Duration::from_millis(10);

/// A lock that is in the way of this one, and its process.
pub(crate) fn test_lock(fs: &Fs, request: LockRequest) -> Result<Option<(LockRange, u32)>> {
    let (handle, owners) = (fs.handles().get(request.handle)?, &fs.locks().owners);
    if let Some(conflict) = owners.conflict(handle.node(), request) {
        return Ok(Some(conflict));
    }
    request.range.obstacle(owners.file_of(handle.node(), request.owner).map_or_else(|| lock_target(fs, &handle), Ok)?)
}

pub(crate) fn lock(fs: &Fs, id: RequestId, request: LockRequest, wait: bool, reply: LockReply) {
    let Ok(handle) = fs.handles().get(request.handle) else { return reply(Err(Errno::BADF)) };
    match try_lock(fs, &handle, request) {
        Err(Errno::AGAIN) if wait || holder_may_be_closing(fs, &handle, request) => {
            let deadline = (!wait).then(|| Instant::now() + CLOSING);
            fs.locks().waiting.push(WaitingLock { id, request, deadline, reply });
        }
        outcome => {
            finish(fs, &handle, outcome, reply);
            if request.range.kind != LockKind::Exclusive {
                fs.locks().waiting.retry();
            }
        }
    }
}

pub(crate) fn serve_waiting(fs: &Fs) {
    fs.locks().waiting.serve(|lock, is_interrupted| {
        match fs.handles().get(lock.request.handle) {
            Err(errno) => (lock.reply)(Err(errno)),
            Ok(_) if is_interrupted && lock.deadline.is_none() => (lock.reply)(Err(Errno::INTR)),
            Ok(handle) => match try_lock(fs, &handle, lock.request) {
                Err(Errno::AGAIN) if lock.deadline.is_none_or(|end| Instant::now() < end) => return Some(lock),
                outcome => finish(fs, &handle, outcome, lock.reply),
            },
        }
        None
    });
}

/// The file on which the handle's record locks are taken.
fn lock_target(fs: &Fs, handle: &Handle) -> Result<CountedFd> {
    let shared = fs.locks().shared_memory.get(handle.node());
    shared.map_or_else(|| resolve::file_of(fs, handle), |shared| Ok(shared.stand_in()))
}

/// Never waits: a conflict is `EAGAIN`. Says whether the owner now has its first lock on the file.
fn try_lock(fs: &Fs, handle: &Handle, request: LockRequest) -> Result<bool> {
    let is_held = request.range.kind != LockKind::Released;
    let Some(owner) = request.owner else {
        let operation = match request.range.kind {
            LockKind::Shared => FlockOperation::NonBlockingLockShared,
            LockKind::Exclusive => FlockOperation::NonBlockingLockExclusive,
            LockKind::Released => FlockOperation::Unlock,
        };
        if handle.file().is_none() && fs.budget().is_spent() {
            return Err(Errno::NOLCK);
        }
        rustix::fs::flock(handle.keep_file(resolve::file_of(fs, handle)?), operation)?;
        handle.set_flock(is_held);
        return Ok(is_held);
    };
    let target = lock_target(fs, handle)?;
    let is_first = fs.locks().owners.set((handle.node(), owner), request, || {
        if fs.budget().is_spent() {
            return Err(Errno::NOLCK);
        }
        // A writer's next lock may be a shared one through another handle.
        let wide = if handle.writes() { OFlags::RDWR } else { OFlags::RDONLY };
        let open = |access| resolve::reopen(&target, access).map(|file| (fs.budget().count(file), access));
        open(wide).or_else(|_| open(handle.access())).map_err(|_| Errno::NOLCK)
    })?;
    Ok(is_first && is_held)
}

fn holder_may_be_closing(fs: &Fs, handle: &Handle, request: LockRequest) -> bool {
    match request.owner {
        None => fs.handles().any(handle.node(), Handle::has_flock),
        // SQLite probes these all the time, and releases them itself.
        Some(_) if fs.locks().shared_memory.get(handle.node()).is_some() => false,
        Some(_) => fs.locks().owners.conflict(handle.node(), request).is_some(),
    }
}

/// The reply to a first lock waits until the kernel has dropped the pages that may be stale.
fn finish(fs: &Fs, handle: &Handle, is_first: Result<bool>, reply: LockReply) {
    if is_first != Ok(true) {
        return reply(is_first.map(drop));
    }
    let mut stale = match fs.locks().shared_memory.get(handle.node()) {
        Some(shared) => shared.take_companions(fs),
        None => vec![handle.node()],
    };
    stale.retain(|&node| invalidate::begin_if_suspect(fs, node));
    if stale.is_empty() {
        return reply(Ok(()));
    }
    fs.later(move |fs| {
        stale.into_iter().for_each(|node| invalidate::finish(fs, node));
        reply(Ok(()));
    });
}
