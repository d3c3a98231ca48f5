//! Runs checks, knows which check a process belongs to, and notes what each one depended on.
//!
//! The gate calls [`Checks::note_open`] and [`Checks::note_change`] at every open and write. With no check to think
//! of, neither takes a lock.

mod dependencies;
mod follow;

use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use safe_workflow_fs::{Stat, WsPath};

pub use dependencies::{CheckId, Dependencies, Staleness};
pub use follow::{Audience, CheckEnd, KEPT_CHARACTERS};

use crate::api::{Event, Question};
use crate::error::Result;
use crate::latch::Latch;
use crate::process::{self, PidCache};

pub struct RunningCheck {
    id: CheckId,
    command: String,
    /// The host's id of the call that runs it.
    call_id: Option<String>,
    /// Set while `questions` has any.
    has_questions: Latch,
    /// Those that its processes raised, and that its caller has yet to be told of.
    questions: Mutex<Vec<Question>>,
    /// The forbidden files that it asked for in vain. It does not ask twice.
    refused: Mutex<FxHashSet<WsPath>>,
}

impl RunningCheck {
    pub fn new(id: CheckId, command: &str, call_id: Option<String>) -> Result<Arc<Self>> {
        let (questions, refused) = Default::default();
        Ok(Arc::new(Self {
            id,
            command: command.to_owned(),
            call_id,
            has_questions: Latch::new()?,
            questions,
            refused,
        }))
    }

    pub fn command(&self) -> &str {
        &self.command
    }

    pub fn call_id(&self) -> Option<String> {
        self.call_id.clone()
    }

    pub fn note_refused(&self, path: WsPath) {
        self.refused.lock().insert(path);
    }

    pub fn was_refused(&self, path: &WsPath) -> bool {
        self.refused.lock().contains(path)
    }

    pub fn tell(&self, question: Question) {
        let mut questions = self.questions.lock();
        if questions.iter().all(|known| known.id != question.id) {
            questions.push(question);
            self.has_questions.set();
        }
    }

    fn take_questions(&self) -> Vec<Question> {
        let mut questions = self.questions.lock();
        self.has_questions.reset();
        std::mem::take(&mut questions)
    }
}

pub struct Checks {
    /// Each with its child's pid, which is not known until the child is already running.
    running: Mutex<Vec<(Arc<RunningCheck>, Option<u32>)>>,
    has_any: AtomicBool,
    /// One starts at a time, so a child of the guard that is not yet listed can only be that one's.
    starting: Mutex<()>,
    members: PidCache<Option<Arc<RunningCheck>>>,
    dependencies: Dependencies,
}

impl Default for Checks {
    fn default() -> Self {
        let (running, has_any, starting, dependencies) = Default::default();
        Self { running, has_any, starting, members: PidCache::new(Duration::from_millis(500)), dependencies }
    }
}

impl Checks {
    /// Starts the check's process with `spawn` and follows it to its end. Also gives the last of its output.
    pub fn run(
        &self,
        check: &Arc<RunningCheck>,
        spawn: impl FnOnce() -> Result<Child>,
        deadline: Instant,
        audience: &Audience<'_>,
    ) -> Result<(CheckEnd, String)> {
        let starting = self.starting.lock();
        self.list(check, Some(None));
        let child = spawn();
        self.list(check, child.as_ref().ok().map(|child| Some(child.id())));
        drop(starting);
        let child = child?;
        (audience.emit)(Event::Running { command: check.command.clone() });
        let followed = follow::follow(check, child, deadline, audience);
        self.list(check, None);
        self.members.forget();
        followed
    }

    /// Sets the check's entry in `running`, or with `None` removes it.
    fn list(&self, check: &Arc<RunningCheck>, entry: Option<Option<u32>>) {
        let mut running = self.running.lock();
        running.retain(|(other, _)| other.id != check.id);
        running.extend(entry.map(|pid| (Arc::clone(check), pid)));
        self.has_any.store(!running.is_empty(), Ordering::SeqCst);
    }

    /// The check whose child `pid` is, or descends from.
    pub fn of_process(&self, pid: u32) -> Option<Arc<RunningCheck>> {
        if !self.has_any.load(Ordering::SeqCst) {
            return None;
        }
        self.members.get(pid, || {
            let child = process::ancestor_below(std::process::id(), pid)?;
            let running = self.running.lock();
            let with_pid = |wanted| running.iter().find(|(_, pid)| *pid == wanted).map(|(check, _)| Arc::clone(check));
            with_pid(Some(child)).or_else(|| with_pid(None))
        })
    }

    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    pub fn note_open(&self, pid: u32, path: &WsPath, stat: &Stat) {
        self.of_process(pid).inspect(|check| self.dependencies.note_open(check.id, path, stat));
    }

    pub fn note_change(&self, pid: u32, path: &WsPath) {
        self.dependencies.note_change(path, || self.of_process(pid).map(|check| check.id));
    }
}
