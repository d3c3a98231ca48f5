//! From the filesystem's results to fuser's replies.

use std::ffi::OsStr;
use std::time::{Duration, SystemTime};

use fuser::{
    FileAttr, FileHandle, FileType, FopenFlags, Generation, INodeNo, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyWrite, ReplyXattr,
};
use rustix::fs::StatVfs;
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Time};

use crate::fs::lookup::{Attributes, Found, Listed};
use crate::fs::open::Opened;
use crate::locks::{LockKind, LockRange};

pub(super) trait Answer<T> {
    fn answer(self, result: Result<T>);
}

/// The one place where an error leaves for the kernel.
fn errno(errno: Errno) -> fuser::Errno {
    tracing::trace!(%errno);
    // The kernel would take `ENOSYS` to mean that it need never ask again, and for some requests as success.
    fuser::Errno::from_i32(if errno == Errno::NOSYS { Errno::OPNOTSUPP } else { errno }.raw_os_error())
}

macro_rules! answers {
    ($($type:ty: $result:ty => |$reply:ident, $value:pat_param| $send:expr;)*) => {$(
        impl Answer<$result> for $type {
            fn answer(self, result: Result<$result>) {
                let $reply = self;
                match result {
                    Ok($value) => $send,
                    Err(error) => $reply.error(errno(error)),
                }
            }
        }
    )*};
}

answers! {
    ReplyEmpty: () => |reply, ()| reply.ok();
    ReplyDirectoryPlus: () => |reply, ()| reply.ok();
    ReplyData: Vec<u8> => |reply, data| reply.data(&data);
    ReplyData: &[u8] => |reply, data| reply.data(data);
    ReplyWrite: usize => |reply, length| reply.written(length as u32);
    ReplyLseek: u64 => |reply, offset| reply.offset(offset as i64);
    ReplyAttr: Attributes => |reply, shown| reply.attr(&shown.lifetime, &attr(&shown));
    ReplyOpen: Opened => |reply, opened| reply.opened(FileHandle(opened.handle.0), open_flags(&opened));
    ReplyEntry: Found => |reply, found| {
        reply.entry_with_ttls(&found.attributes.lifetime, &found.lifetime, &attr(&found.attributes), generation(&found))
    };
    ReplyEntry: std::result::Result<Found, Duration> => |reply, entry| match entry {
        Ok(found) => reply.answer(Ok(found)),
        Err(lifetime) => reply.entry(&lifetime, &bare(0, Kind::File), Generation(0)),
    };
    ReplyCreate: (Found, Opened) => |reply, (found, opened)| {
        let (shown, handle, flags) = (&found.attributes, FileHandle(opened.handle.0), open_flags(&opened));
        reply.created_with_ttls(&shown.lifetime, &found.lifetime, &attr(shown), generation(&found), handle, flags)
    };
    ReplyStatfs: StatVfs => |reply, s| {
        let (block, name, fragment) = (s.f_bsize as u32, s.f_namemax as u32, s.f_frsize as u32);
        reply.statfs(s.f_blocks, s.f_bfree, s.f_bavail, s.f_files, s.f_ffree, block, name, fragment)
    };
    // With the room that the caller has. None means that it asks for the size.
    ReplyXattr: (Vec<u8>, u32) => |reply, (data, room)| match room as usize {
        0 => reply.size(data.len() as u32),
        room if room < data.len() => reply.error(fuser::Errno::ERANGE),
        _ => reply.data(&data),
    };
    ReplyLock: Option<(LockRange, u32)> => |reply, obstacle| match obstacle {
        Some((range, pid)) => reply.locked(range.first, range.last, range.kind.raw(), pid),
        None => reply.locked(0, 0, LockKind::Released.raw(), 0),
    };
}

/// Says whether the entry fitted. `next` is the cookie after it.
pub(super) fn add_entry(reply: &mut ReplyDirectoryPlus, name: &OsStr, next: u64, entry: &Listed) -> bool {
    let (attr, lifetimes, generation) = match entry {
        Listed::Bare { ino, kind } => (bare(*ino, *kind), [Duration::ZERO; 2], Generation(0)),
        Listed::Found(found) => {
            (attr(&found.attributes), [found.attributes.lifetime, found.lifetime], generation(found))
        }
    };
    !reply.add_with_ttls(attr.ino, next, name, &lifetimes[0], &lifetimes[1], &attr, generation)
}

fn open_flags(opened: &Opened) -> FopenFlags {
    let mut flags = FopenFlags::empty();
    flags.set(FopenFlags::FOPEN_KEEP_CACHE, opened.keep_cache);
    flags.set(FopenFlags::FOPEN_DIRECT_IO, opened.direct);
    flags.set(FopenFlags::FOPEN_NOFLUSH, !opened.flush);
    flags
}

fn generation(found: &Found) -> Generation {
    Generation(found.generation.into())
}

fn attr(&Attributes { ino, ref stat, .. }: &Attributes) -> FileAttr {
    FileAttr {
        size: stat.size,
        blocks: stat.blocks,
        atime: system_time(stat.atime),
        mtime: system_time(stat.mtime),
        ctime: system_time(stat.ctime),
        perm: stat.mode as u16,
        nlink: stat.nlink,
        uid: stat.uid,
        gid: stat.gid,
        // The kernel's 32-bit encoding is the low half of the 64-bit one.
        rdev: stat.rdev as u32,
        blksize: stat.block_size,
        ..bare(ino, stat.kind)
    }
}

fn bare(ino: u64, kind: Kind) -> FileAttr {
    let kind = match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    };
    let never = SystemTime::UNIX_EPOCH;
    FileAttr {
        ino: INodeNo(ino),
        size: 0,
        blocks: 0,
        atime: never,
        mtime: never,
        ctime: never,
        crtime: never,
        kind,
        perm: 0,
        nlink: 0,
        uid: 0,
        gid: 0,
        rdev: 0,
        blksize: 0,
        flags: 0,
    }
}

fn system_time(time: Time) -> SystemTime {
    let (epoch, seconds) = (SystemTime::UNIX_EPOCH, Duration::from_secs(time.secs.unsigned_abs()));
    let whole = if time.secs < 0 { epoch.checked_sub(seconds) } else { epoch.checked_add(seconds) };
    whole.and_then(|whole| whole.checked_add(Duration::from_nanos(time.nanos.into()))).unwrap_or(epoch)
}

pub(super) fn time(time: SystemTime) -> Time {
    let nanos = match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    Time { secs: nanos.div_euclid(1_000_000_000) as i64, nanos: nanos.rem_euclid(1_000_000_000) as u32 }
}
