//! Byte ranges, and which of them an owner has locked.

use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::io::{Errno, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    Shared,
    Exclusive,
    Released,
}

impl Hold {
    pub fn from_raw(raw: i32) -> Result<Self> {
        [Self::Shared, Self::Exclusive, Self::Released].into_iter().find(|hold| hold.raw() == raw).ok_or(Errno::INVAL)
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
pub(crate) struct Span {
    pub first: u64,
    pub last: u64,
    pub hold: Hold,
}

impl Span {
    /// As `last`: however far the file grows.
    const END: u64 = i64::MAX as u64;
    pub const RELEASE_ALL: Self = Self { first: 0, last: Self::END, hold: Hold::Released };

    fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.overlaps(other) && (self.hold == Hold::Exclusive || other.hold == Hold::Exclusive)
    }

    fn to_flock(self) -> libc::flock {
        let length = if self.last >= Self::END { 0 } else { self.last.saturating_sub(self.first) + 1 };
        let (l_type, l_whence) = (self.hold.raw() as _, libc::SEEK_SET as _);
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
        let span = Self { first: lock.l_start as u64, last, hold: Hold::from_raw(lock.l_type.into())? };
        Ok((span.hold != Hold::Released).then_some((span, lock.l_pid.try_into().unwrap_or(0))))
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
        held.extend((self.hold != Hold::Released).then_some(self));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releasing_the_middle_leaves_both_ends() {
        let span = |first, last, hold| Span { first, last, hold };
        let mut held = vec![span(0, 9, Hold::Exclusive)];
        span(3, 5, Hold::Released).apply_to(&mut held);
        assert_eq!(held, [span(0, 2, Hold::Exclusive), span(6, 9, Hold::Exclusive)]);
        Span::RELEASE_ALL.apply_to(&mut held);
        assert_eq!(held, []);
    }
}
