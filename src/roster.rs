//! Which run a process belongs to.
//!
//! Each run enters the processes that start its sandboxes. All that is in a sandbox descends from that process for as long
//! as it lives, whatever it does, since orphans stay in their pid namespace.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use crate::process::{self, PidCache};

/// Tells a guard's runs apart, those that history does not list too. None is given twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunKey(pub u64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Belonging {
    Run(RunKey),
    /// It is one of the guard's threads, or a program that the guard asks something.
    Guard,
    /// Its run has ended, or it came in some other way.
    Nowhere,
}

pub struct Roster {
    members: RwLock<FxHashMap<u32, RunKey>>,
    known: PidCache<Belonging>,
    latest_key: AtomicU64,
    is_shared: AtomicBool,
}

impl Default for Roster {
    fn default() -> Self {
        let (members, latest_key, is_shared) = Default::default();
        Self { members, known: PidCache::new(Duration::from_millis(20)), latest_key, is_shared }
    }
}

impl Roster {
    pub fn new_key(&self) -> RunKey {
        RunKey(self.latest_key.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Call it before a second run has a process. Until then, every process counts as the first run's.
    pub fn share(&self) {
        self.is_shared.store(true, Ordering::SeqCst);
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::SeqCst)
    }

    pub fn enter(&self, pid: u32, run: RunKey) {
        self.members.write().insert(pid, run);
        self.known.forget();
    }

    pub fn strike(&self, is_gone: impl Fn(u32, RunKey) -> bool) {
        self.members.write().retain(|pid, run| !is_gone(*pid, *run));
        self.known.forget();
    }

    /// Request threads can call it.
    pub fn of(&self, thread: u32) -> Belonging {
        let entered = |pid| match self.members.read().get(&pid) {
            Some(run) => Some(Belonging::Run(*run)),
            None => (pid == std::process::id()).then_some(Belonging::Guard),
        };
        let find = || process::ancestry(process::of_thread(thread)).find_map(entered).unwrap_or(Belonging::Nowhere);
        self.known.get(thread, find)
    }
}
