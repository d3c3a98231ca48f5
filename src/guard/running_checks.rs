//! Which running check a process belongs to: the one whose child it descends from.

use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::process::{self, Recent};
use crate::error::Result;
use crate::workflow::RunId;

/// A run and its command.
type Run = (RunId, Arc<str>);

pub struct RunningChecks {
    /// Each with its child's pid, which is not known until the child is already running.
    runs: Mutex<Vec<(Run, Option<u32>)>>,
    has_any: AtomicBool,
    /// One starts at a time, so a child of the guard that is not yet listed can only be that one's.
    starting: Mutex<()>,
    members: Recent<Option<Run>>,
}

impl Default for RunningChecks {
    fn default() -> Self {
        let members = Recent::new(Duration::from_millis(500));
        Self { runs: Mutex::default(), has_any: AtomicBool::new(false), starting: Mutex::default(), members }
    }
}

impl RunningChecks {
    /// [`Self::remove`] must follow, unless this fails.
    pub fn start(&self, id: RunId, command: &str, spawn: impl FnOnce() -> Result<Child>) -> Result<Child> {
        let _starting = self.starting.lock();
        let mut runs = self.runs.lock();
        runs.push(((id, command.into()), None));
        self.has_any.store(true, Ordering::SeqCst);
        drop(runs);
        let child = spawn().inspect_err(|_| self.remove(id))?;
        self.runs.lock().iter_mut().filter(|(run, _)| run.0 == id).for_each(|(_, pid)| *pid = Some(child.id()));
        Ok(child)
    }

    pub fn remove(&self, id: RunId) {
        let mut runs = self.runs.lock();
        runs.retain(|(run, _)| run.0 != id);
        self.has_any.store(!runs.is_empty(), Ordering::SeqCst);
        drop(runs);
        self.members.forget();
    }

    pub fn run_of(&self, pid: u32) -> Option<Run> {
        if !self.has_any.load(Ordering::SeqCst) {
            return None;
        }
        self.members.get(pid, || {
            let lineage: Vec<_> = process::lineage(pid).map(|process| process.pid).collect();
            let child = lineage.windows(2).find(|pair| pair[1] == std::process::id())?[0];
            let runs = self.runs.lock();
            let with_pid = |wanted| runs.iter().find(|(_, pid)| *pid == wanted).map(|(run, _)| run.clone());
            with_pid(Some(child)).or_else(|| with_pid(None))
        })
    }
}
