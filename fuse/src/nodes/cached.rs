//! Whether what the kernel has cached of a file still agrees with the real file.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use safe_workflow_fs::Stat;

/// Differs whenever a file's content or attributes do.
pub(crate) fn fingerprint(stat: &Stat) -> u64 {
    FxBuildHasher.hash_one((stat.size, stat.mtime, stat.ctime))
}

pub(crate) struct Cached {
    /// The state of the file that the kernel's caches agree with, once no invalidation is under way.
    fingerprint: u64,
    invalidations: u32,
    /// Whether that state was made through the mount, so that an inotify event for it is no news.
    is_own_change: bool,
    may_have_pages: bool,
}

impl Cached {
    pub(super) fn new(stat: &Stat) -> Self {
        Self { fingerprint: fingerprint(stat), invalidations: 0, is_own_change: false, may_have_pages: false }
    }

    /// For a node that passes to another file. The invalidations that are under way will still end.
    pub(super) fn renewed(&self, stat: &Stat) -> Self {
        Self { invalidations: self.invalidations, ..Self::new(stat) }
    }

    pub fn is_current(&self, stat: &Stat) -> bool {
        !self.is_being_invalidated() && self.fingerprint == fingerprint(stat)
    }

    pub fn is_being_invalidated(&self) -> bool {
        self.invalidations > 0
    }

    pub fn is_own_change(&self, stat: &Stat) -> bool {
        self.is_own_change && self.fingerprint == fingerprint(stat)
    }

    pub fn may_have_pages(&self) -> bool {
        self.may_have_pages
    }

    pub fn note_created(&mut self) {
        self.is_own_change = true;
    }

    pub fn note_opened(&mut self, stat: &Stat, writes: bool, may_have_pages: bool) {
        (self.fingerprint, self.may_have_pages) = (fingerprint(stat), may_have_pages);
        self.is_own_change |= writes;
    }

    /// The kernel follows the changes that it asked for, so its caches stay current if they were so before. If they
    /// were not, this begins an invalidation and returns `true`.
    pub fn note_own_change(&mut self, before: &Stat, after: &Stat) -> bool {
        let was_stale = self.fingerprint != fingerprint(before) && !after.is_dir();
        self.invalidations += u32::from(was_stale);
        (self.fingerprint, self.is_own_change) = (fingerprint(after), true);
        was_stale
    }

    /// Begins an invalidation if the file has changed, or `is_suspect` all the same, and says whether it did.
    pub fn begin_invalidation(&mut self, stat: &Stat, is_open: bool, is_suspect: bool) -> bool {
        let begins = is_suspect || self.fingerprint != fingerprint(stat);
        if begins {
            *self = Self { invalidations: self.invalidations + 1, may_have_pages: is_open, ..Self::new(stat) };
        }
        begins
    }

    pub fn end_invalidation(&mut self) {
        self.invalidations = self.invalidations.saturating_sub(1);
    }
}
