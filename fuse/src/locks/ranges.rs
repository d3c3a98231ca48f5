//! Byte ranges, and which of them an owner has locked.

use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::io::{Errno, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LockKind {
    Shared,
    Exclusive,
    Released,
}

impl LockKind {
    pub fn from_raw(raw: i32) -> Result<Self> {
        [Self::Shared, Self::Exclusive, Self::Released].into_iter().find(|kind| kind.raw() == raw).ok_or(Errno::INVAL)
    }

    pub fn raw(self) -> i32 {
        match self {
            Self::Shared => libc::F_RDLCK,
            Self::Exclusive => libc::F_WRLCK,
            Self::Released => libc::F_UNLCK,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockRange {
    pub first: u64,
    pub last: u64,
    pub kind: LockKind,
}

impl LockRange {
    /// As `last`: however far the file grows.
    const END: u64 = i64::MAX as u64;
    pub const RELEASE_ALL: Self = Self { first: 0, last: Self::END, kind: LockKind::Released };

    fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.overlaps(other) && (self.kind == LockKind::Exclusive || other.kind == LockKind::Exclusive)
    }

    fn to_flock(self) -> libc::flock {
        let length = if self.last >= Self::END { 0 } else { self.last.saturating_sub(self.first) + 1 };
        let (l_type, l_whence) = (self.kind.raw() as _, libc::SEEK_SET as _);
        libc::flock { l_type, l_whence, l_start: self.first as _, l_len: length as _, l_pid: 0 }
    }

    /// Sets this on the open file description, without waiting.
    pub fn set(self, file: impl AsFd) -> Result<()> {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&self.to_flock())) {
            Ok(_) => Ok(()),
            Err(nix::Error::EACCES) => Err(Errno::AGAIN),
            Err(error) => Err(Errno::from_raw_os_error(error as i32)),
        }
    }

    /// Another description's lock that is in the way, with its process if it has one.
    pub fn obstacle(self, file: impl AsFd) -> Result<Option<(Self, u32)>> {
        let mut lock = self.to_flock();
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).map_err(|error| Errno::from_raw_os_error(error as i32))?;
        let last = if lock.l_len == 0 { Self::END } else { (lock.l_start + (lock.l_len - 1)) as u64 };
        let range = Self { first: lock.l_start as u64, last, kind: LockKind::from_raw(lock.l_type.into())? };
        Ok((range.kind != LockKind::Released).then_some((range, lock.l_pid.try_into().unwrap_or(0))))
    }

    /// Updates `held` as the kernel does when this is set.
    pub fn apply_to(self, held: &mut Vec<Self>) {
        for old in std::mem::take(held) {
            if !old.overlaps(&self) {
                held.push(old);
                continue;
            }
            held.extend((old.first < self.first).then(|| Self { last: self.first - 1, ..old }));
            held.extend((old.last > self.last).then(|| Self { first: self.last + 1, ..old }));
        }
        held.extend((self.kind != LockKind::Released).then_some(self));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releasing_the_middle_leaves_both_ends() {
        let range = |first, last, kind| LockRange { first, last, kind };
        let mut held = vec![range(0, 9, LockKind::Exclusive)];
        range(3, 5, LockKind::Released).apply_to(&mut held);
        assert_eq!(held, [range(0, 2, LockKind::Exclusive), range(6, 9, LockKind::Exclusive)]);
        LockRange::RELEASE_ALL.apply_to(&mut held);
        assert_eq!(held, []);
    }
}
