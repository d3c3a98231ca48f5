//! Which running check a process belongs to: the one whose child it descends from.

use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::Latch;
use super::process::{self, Recent};
use crate::error::Result;
use crate::workflow::{Question, RunId};

pub struct RunningCheck {
    pub id: RunId,
    pub command: String,
    /// The host's id of the call that runs it.
    pub call_id: Option<String>,
    /// Set while `questions` has any.
    pub has_questions: Latch,
    /// Those that its processes raised, and that its caller has yet to be told of.
    questions: Mutex<Vec<Question>>,
}

impl RunningCheck {
    pub fn new(id: RunId, command: &str, call_id: Option<String>) -> Result<Arc<Self>> {
        let (command, has_questions) = (command.to_owned(), Latch::new()?);
        Ok(Arc::new(Self { id, command, call_id, has_questions, questions: Mutex::default() }))
    }

    pub fn tell(&self, question: Question) {
        let mut questions = self.questions.lock();
        if questions.iter().all(|known| known.id != question.id) {
            questions.push(question);
            self.has_questions.set();
        }
    }

    pub fn take_questions(&self) -> Vec<Question> {
        let mut questions = self.questions.lock();
        self.has_questions.reset();
        std::mem::take(&mut questions)
    }
}

pub struct RunningChecks {
    /// Each with its child's pid, which is not known until the child is already running.
    runs: Mutex<Vec<(Arc<RunningCheck>, Option<u32>)>>,
    has_any: AtomicBool,
    /// One starts at a time, so a child of the guard that is not yet listed can only be that one's.
    starting: Mutex<()>,
    members: Recent<Option<Arc<RunningCheck>>>,
}

impl Default for RunningChecks {
    fn default() -> Self {
        let members = Recent::new(Duration::from_millis(500));
        Self { runs: Mutex::default(), has_any: AtomicBool::new(false), starting: Mutex::default(), members }
    }
}

impl RunningChecks {
    /// [`Self::remove`] must follow, unless this fails.
    pub fn start(&self, check: &Arc<RunningCheck>, spawn: impl FnOnce() -> Result<Child>) -> Result<Child> {
        let _starting = self.starting.lock();
        let mut runs = self.runs.lock();
        runs.push((Arc::clone(check), None));
        self.has_any.store(true, Ordering::SeqCst);
        drop(runs);
        let child = spawn().inspect_err(|_| self.remove(check.id))?;
        self.runs.lock().iter_mut().filter(|(run, _)| run.id == check.id).for_each(|(_, pid)| *pid = Some(child.id()));
        Ok(child)
    }

    pub fn remove(&self, id: RunId) {
        let mut runs = self.runs.lock();
        runs.retain(|(run, _)| run.id != id);
        self.has_any.store(!runs.is_empty(), Ordering::SeqCst);
        drop(runs);
        self.members.forget();
    }

    pub fn run_of(&self, pid: u32) -> Option<Arc<RunningCheck>> {
        if !self.has_any.load(Ordering::SeqCst) {
            return None;
        }
        self.members.get(pid, || {
            let child = process::ancestor_below(std::process::id(), pid)?;
            let runs = self.runs.lock();
            let with_pid = |wanted| runs.iter().find(|(_, pid)| *pid == wanted).map(|(run, _)| Arc::clone(run));
            with_pid(Some(child)).or_else(|| with_pid(None))
        })
    }
}
