//! A person can save a file while a restore runs, and nothing can hold that up. So each file is looked at again just
//! before each change to it, and is left alone from then on if it is not as the restore last saw it.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;

use rustc_hash::FxHashSet;
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use crate::history::journal::record::{ContentId, Stamp};

/// The default lets every change through.
#[derive(Default)]
pub struct Watch {
    planned_for: Option<FxHashSet<ContentId>>,
    /// The file that is being changed, as it was last seen.
    current: Cell<Option<ContentId>>,
    was_saved: Cell<bool>,
    left_alone: BTreeSet<WsPath>,
}

impl Watch {
    pub fn new(planned_for: FxHashSet<ContentId>) -> Self {
        Self { planned_for: Some(planned_for), ..Self::default() }
    }

    /// An operation on this file begins. Says whether it may. `is_new` if the restore has just made the file.
    pub fn begin(&self, stat: &Stat, is_new: bool) -> bool {
        let Some(planned_for) = self.planned_for.as_ref().filter(|_| !stat.is_dir()) else { return true };
        let is_empty = stat.size == 0 || stat.kind != Kind::File;
        let is_as_planned = (is_new && is_empty) || planned_for.contains(&content_id(stat));
        self.current.set(is_as_planned.then(|| content_id(stat)));
        is_as_planned
    }

    /// Fails if the file has been saved since it was last seen.
    pub fn check(&self, stat: &Stat) -> Result<()> {
        self.was_saved.set(self.current.get().is_some_and(|seen| seen != content_id(stat)));
        if self.was_saved.get() { Err(Errno::STALE) } else { Ok(()) }
    }

    /// Makes one change to the file in place.
    pub fn around(&self, file: BorrowedFd<'_>, act: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check(&Stat::of(file)?)?;
        let acted = act();
        self.current.set(self.current.get().and(Some(content_id(&Stat::of(file)?))));
        acted
    }

    /// The file is gone.
    pub fn forget(&self) {
        self.current.set(None);
    }

    /// The operation on `path` is over. Says whether it ran undisturbed.
    pub fn end(&mut self, path: &WsPath, has_begun: bool) -> bool {
        let is_undisturbed = !self.was_saved.take() && has_begun;
        // A later operation may come to the same file, and finds it as this one left it.
        let left = self.current.take().filter(|_| is_undisturbed);
        self.planned_for.iter_mut().for_each(|planned_for| planned_for.extend(left));
        self.left_alone.extend((!is_undisturbed).then(|| path.clone()));
        is_undisturbed
    }

    pub fn left_alone(&self) -> &BTreeSet<WsPath> {
        &self.left_alone
    }
}

fn content_id(stat: &Stat) -> ContentId {
    Stamp::from(stat).content_id()
}
