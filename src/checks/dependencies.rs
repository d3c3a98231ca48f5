//! What each run of a check depended on, and the first change that made it stale.
//!
//! None of this is stored, so after a restart every pass is stale.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, Root, Stat, Time, WsPath};

use crate::api::{Contract, LIMITS};

/// Enough to reach past the temporary files of any editor's save.
const KEPT_CHANGES: usize = 8;

/// One run of one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId(u64);

/// Something that keeps a check's result from describing the files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Staleness {
    OwnWrite(WsPath),
    During(WsPath),
    After(WsPath),
    Other(String),
}

impl Staleness {
    fn path(&self) -> Option<&WsPath> {
        match self {
            Self::OwnWrite(path) | Self::During(path) | Self::After(path) => Some(path),
            Self::Other(_) => None,
        }
    }
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnWrite(path) => write!(f, "the command itself changed {path}"),
            Self::During(path) => write!(f, "{path} changed while it ran"),
            Self::After(path) => write!(f, "{path} changed after it ran"),
            Self::Other(reason) => f.write_str(reason),
        }
    }
}

#[derive(Default)]
pub struct Dependencies {
    checks: Mutex<BTreeMap<CheckId, Watched>>,
    /// Whether a change could make any difference, so that most writes need no lock.
    is_watching: AtomicBool,
    begun: AtomicU64,
}

#[derive(Default)]
struct Watched {
    command: String,
    has_ended: bool,
    /// Empty while it is fresh. No two have the same path.
    stale: Vec<Staleness>,
    /// The files that it opened, each as it was the first time.
    opened: Arc<FxHashMap<WsPath, (FileId, u64, Time, Time)>>,
}

impl Dependencies {
    fn edit<T>(&self, edit: impl FnOnce(&mut BTreeMap<CheckId, Watched>) -> T) -> T {
        let mut checks = self.checks.lock();
        let result = edit(&mut checks);
        self.is_watching.store(checks.values().any(|check| check.stale.len() < KEPT_CHANGES), Ordering::SeqCst);
        result
    }

    /// `None` if too many are running. [`Self::end`] must follow.
    pub fn begin(&self, command: &str) -> Option<CheckId> {
        let id = CheckId(self.begun.fetch_add(1, Ordering::Relaxed));
        self.edit(|checks| {
            let has_room = checks.values().filter(|check| !check.has_ended).count() < LIMITS.verifications;
            has_room.then(|| checks.insert(id, Watched { command: command.into(), ..Watched::default() })).map(|_| id)
        })
    }

    /// With the contract that its verification has joined, the check is kept, and those that are no longer cited go.
    pub fn end(&self, id: CheckId, joined: Option<&Contract>) {
        self.edit(|checks| {
            let (Some(check), Some(contract)) = (checks.remove(&id), joined) else { return };
            let is_cited = |old: &Watched| contract.verifications.iter().any(|v| v.command == old.command);
            checks.retain(|_, old| !old.has_ended || (old.command != check.command && is_cited(old)));
            checks.insert(id, Watched { has_ended: true, ..check });
        });
    }

    pub fn end_task(&self) {
        self.edit(|checks| checks.retain(|_, check| !check.has_ended));
    }

    pub(super) fn note_open(&self, id: CheckId, path: &WsPath, stat: &Stat) {
        let mut checks = self.checks.lock();
        if let Some(check) =
            checks.get_mut(&id).filter(|check| check.stale.is_empty() && !check.opened.contains_key(path))
        {
            Arc::make_mut(&mut check.opened).insert(path.clone(), stamp(stat));
        }
    }

    /// `author` gives the check that made the change, if one did.
    pub(super) fn note_change(&self, path: &WsPath, author: impl FnOnce() -> Option<CheckId>) {
        let Some(author) = self.is_watching.load(Ordering::SeqCst).then(author) else { return };
        self.edit(|checks| {
            for (id, check) in checks {
                check.make_stale(match (author == Some(*id), check.has_ended) {
                    (true, _) => Staleness::OwnWrite(path.clone()),
                    (false, false) => Staleness::During(path.clone()),
                    (false, true) => Staleness::After(path.clone()),
                });
            }
        });
    }

    /// `only` one check, or all.
    pub fn make_stale(&self, only: Option<CheckId>, reason: &str) {
        self.edit(|checks| {
            let chosen = checks.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == **id));
            chosen.for_each(|(_, check)| check.make_stale(Staleness::Other(reason.to_owned())));
        });
    }

    /// Finds outside changes to the opened files that `count`: of `only` one check, or of all that have ended.
    pub fn compare_with_disk(&self, only: Option<CheckId>, root: &Root, counts: impl Fn(&WsPath) -> bool) {
        let stat = |path: &WsPath| root.stat(path).ok().flatten();
        let mut opened = Vec::new();
        self.edit(|checks| {
            for (id, check) in checks {
                // A save begins with a temporary file, so the change to name is the first whose path still exists.
                let first = check.stale.iter().position(|stale| stale.path().is_none_or(|path| stat(path).is_some()));
                check.stale.drain(..first.unwrap_or(0));
                opened.extend(only.map_or(check.has_ended, |only| only == *id).then(|| (*id, check.opened.clone())));
            }
        });
        for (id, files) in opened {
            let changed = files.iter().filter(|(path, then)| stat(path).as_ref().map(stamp) != Some(**then));
            if let Some(path) = changed.map(|(path, _)| path).filter(|path| counts(path)).min() {
                self.make_stale(Some(id), &format!("{path}, which it opened, was changed from outside the guard"));
            }
        }
    }

    pub fn is_running(&self, command: &str) -> bool {
        self.checks.lock().values().any(|check| check.command == command && !check.has_ended)
    }

    pub fn staleness(&self, id: CheckId) -> Option<Staleness> {
        self.checks.lock().get(&id)?.stale.first().cloned()
    }

    /// Why the latest result of `command` is stale, if it is.
    pub fn staleness_of_latest(&self, command: &str) -> Option<String> {
        match self.checks.lock().values().find(|check| check.command == command && check.has_ended) {
            Some(check) => check.stale.first().map(ToString::to_string),
            None => Some("the guard has restarted since it ran".into()),
        }
    }
}

impl Watched {
    fn make_stale(&mut self, staleness: Staleness) {
        if self.stale.len() < KEPT_CHANGES && self.stale.iter().all(|known| known.path() != staleness.path()) {
            self.stale.push(staleness);
        }
        self.opened = Arc::default();
    }
}

fn stamp(stat: &Stat) -> (FileId, u64, Time, Time) {
    (stat.id, stat.size, stat.mtime, stat.ctime)
}
