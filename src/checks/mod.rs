//! Runs checks, knows which check a process belongs to, and takes [`Fingerprint`]s of the files that they ran on.
//!
//! The gate calls [`Checks::note_change`] at every write. While no check runs, that takes no lock.

mod fingerprint;
mod follow;
mod running;
mod stored;

use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use safe_workflow_fs::WsPath;

pub use fingerprint::Fingerprint;
pub use follow::{Audience, CheckEnd, KEPT_CHARACTERS};
pub use running::{ChangedMeanwhile, RunningCheck};
pub use stored::{Fingerprints, ScratchSettings};

use crate::api::{Event, LIMITS};
use crate::error::{Code, Error, Result};
use crate::process::{self, PidCache};

pub struct Checks {
    running: Mutex<Vec<(Arc<RunningCheck>, CheckProcess)>>,
    has_any: AtomicBool,
    /// One starts at a time, so a child of the guard that is not yet listed can only be that one's.
    starting: Mutex<()>,
    members: PidCache<Option<Arc<RunningCheck>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CheckProcess {
    /// It has not started yet, or has ended.
    None,
    /// It may be running already, but its pid is not known.
    Starting,
    Pid(u32),
}

impl Default for Checks {
    fn default() -> Self {
        let (running, has_any, starting) = Default::default();
        Self { running, has_any, starting, members: PidCache::new(Duration::from_millis(500)) }
    }
}

impl Checks {
    /// The check counts as running, and is told of every change, until `work` returns.
    pub fn watch<T>(
        &self,
        command: &str,
        call_id: Option<String>,
        work: impl FnOnce(&Arc<RunningCheck>) -> Result<T>,
    ) -> Result<T> {
        let check = Arc::new(RunningCheck::new(command, call_id)?);
        let mut running = self.running.lock();
        if running.len() >= LIMITS.verifications {
            let message = format!("{} verifications are running, which is the limit", LIMITS.verifications);
            return Err(Error::new(Code::LimitExceeded, message, "Wait for one to end."));
        }
        running.push((Arc::clone(&check), CheckProcess::None));
        self.has_any.store(true, Ordering::SeqCst);
        drop(running);
        let result = work(&check);
        let mut running = self.running.lock();
        running.retain(|(other, _)| !Arc::ptr_eq(other, &check));
        self.has_any.store(!running.is_empty(), Ordering::SeqCst);
        result
    }

    /// Starts the check's process with `spawn` and follows it to its end. Also gives the last of its output.
    pub fn run(
        &self,
        check: &Arc<RunningCheck>,
        spawn: impl FnOnce() -> Result<Child>,
        deadline: Instant,
        audience: &Audience<'_>,
    ) -> Result<(CheckEnd, String)> {
        let set = |new| {
            self.running
                .lock()
                .iter_mut()
                .filter(|(other, _)| Arc::ptr_eq(other, check))
                .for_each(|entry| entry.1 = new)
        };
        let starting = self.starting.lock();
        set(CheckProcess::Starting);
        let child = spawn();
        set(child.as_ref().map_or(CheckProcess::None, |child| CheckProcess::Pid(child.id())));
        drop(starting);
        let child = child?;
        (audience.emit)(Event::Running { command: check.command().to_owned() });
        let followed = follow::follow(check, child, deadline, audience);
        set(CheckProcess::None);
        self.members.forget();
        followed
    }

    /// The check whose child `pid` is, or descends from.
    pub fn of_process(&self, pid: u32) -> Option<Arc<RunningCheck>> {
        if !self.has_any.load(Ordering::SeqCst) {
            return None;
        }
        self.members.get(pid, || {
            let child = process::ancestor_below(std::process::id(), pid)?;
            let running = self.running.lock();
            let find =
                |wanted| running.iter().find(|(_, process)| *process == wanted).map(|(check, _)| Arc::clone(check));
            find(CheckProcess::Pid(child)).or_else(|| find(CheckProcess::Starting))
        })
    }

    pub fn is_running(&self, command: &str) -> bool {
        self.running.lock().iter().any(|(check, _)| check.command() == command)
    }

    /// The process `pid`, or with 0 the guard itself, has changed `paths`.
    pub fn note_change<'a>(&self, pid: u32, paths: impl Iterator<Item = &'a WsPath>) {
        if self.has_any.load(Ordering::SeqCst) {
            let author = self.of_process(pid);
            for path in paths {
                for (check, _) in self.running.lock().iter() {
                    check.note_change(path, author.as_ref().is_some_and(|author| Arc::ptr_eq(author, check)));
                }
            }
        }
    }

    /// The name `path` has come or gone from outside. That matters if it `counts`.
    pub fn note_outside_change(&self, path: &WsPath, counts: impl FnOnce() -> bool) {
        if self.has_any.load(Ordering::SeqCst) && counts() {
            self.running.lock().iter().for_each(|(check, _)| check.note_outside_change(path));
        }
    }

    /// Checks that still run can ask nothing in the name of the next task.
    pub fn end_task(&self) {
        self.running.lock().iter().for_each(|(check, _)| check.note_task_ended());
    }
}
