//! What the filesystem's threads tell one check while it runs.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use safe_workflow_fs::WsPath;

use crate::api::Question;
use crate::error::Result;
use crate::latch::Latch;

/// How many changes by others are remembered: enough to reach past the temporary files of any editor's save.
const KEPT_CHANGES: usize = 8;

pub struct RunningCheck {
    command: String,
    /// The host's id of the call that runs it.
    call_id: Option<String>,
    notes: Mutex<CheckNotes>,
    /// Set when a question of its own begins or ends.
    has_news: Latch,
}

#[derive(Default)]
struct CheckNotes {
    /// The questions that its processes raised, and that its caller has yet to be told of.
    untold: Vec<Question>,
    /// The forbidden files that it asked for in vain. It does not ask twice.
    refused: FxHashSet<WsPath>,
    has_task_ended: bool,
    /// The values in the secret files that it was given. The longest first.
    secrets: Vec<String>,
    /// How many of its processes wait for an answer, and since when any has.
    waiting: Option<(usize, Instant)>,
    waited: Duration,
    changed: ChangedMeanwhile,
}

/// The recorded paths that changed while a check ran.
#[derive(Default)]
pub struct ChangedMeanwhile {
    pub by_itself: FxHashSet<WsPath>,
    /// The first few.
    pub by_others: Vec<WsPath>,
    /// The first few names that came or went from outside. Some of the check's own may be among them.
    pub from_outside: Vec<WsPath>,
}

impl RunningCheck {
    pub(super) fn new(command: &str, call_id: Option<String>) -> Result<Self> {
        Ok(Self { command: command.to_owned(), call_id, notes: Mutex::default(), has_news: Latch::new()? })
    }

    pub fn command(&self) -> &str {
        &self.command
    }

    pub fn call_id(&self) -> Option<String> {
        self.call_id.clone()
    }

    pub fn note_refused(&self, path: WsPath) {
        self.notes.lock().refused.insert(path);
    }

    /// Whether it may still ask to read `path`.
    pub fn may_ask(&self, path: &WsPath) -> bool {
        let notes = self.notes.lock();
        !notes.has_task_ended && !notes.refused.contains(path)
    }

    pub fn keep_out_of_output(&self, values: Vec<String>) {
        let secrets = &mut self.notes.lock().secrets;
        secrets.extend(values);
        secrets.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        secrets.dedup();
    }

    pub(super) fn secrets(&self) -> Vec<String> {
        self.notes.lock().secrets.clone()
    }

    pub(super) fn note_task_ended(&self) {
        self.notes.lock().has_task_ended = true;
    }

    pub(super) fn note_change(&self, path: &WsPath, is_its_own: bool) {
        let ChangedMeanwhile { by_itself, by_others, .. } = &mut self.notes.lock().changed;
        if is_its_own && !by_itself.contains(path) {
            by_itself.insert(path.clone());
        } else if !is_its_own && by_others.len() < KEPT_CHANGES && !by_others.contains(path) {
            by_others.push(path.clone());
        }
    }

    pub(super) fn note_outside_change(&self, path: &WsPath) {
        let ChangedMeanwhile { by_itself, from_outside, .. } = &mut self.notes.lock().changed;
        from_outside.retain(|other| other != path && !by_itself.contains(other));
        from_outside.extend((from_outside.len() < KEPT_CHANGES).then(|| path.clone()));
    }

    pub fn forget_outside_changes(&self) {
        self.notes.lock().changed.from_outside.clear();
    }

    pub fn take_changes(&self) -> ChangedMeanwhile {
        std::mem::take(&mut self.notes.lock().changed)
    }

    pub fn tell(&self, question: Question) {
        let untold = &mut self.notes.lock().untold;
        if untold.iter().all(|known| known.id != question.id) {
            untold.push(question);
            self.has_news.set();
        }
    }

    /// One of its processes begins to wait for a person. [`Self::resume_clock`] must follow.
    pub fn pause_clock(&self) {
        self.notes.lock().waiting.get_or_insert((0, Instant::now())).0 += 1;
    }

    pub fn resume_clock(&self) {
        let notes = &mut *self.notes.lock();
        match notes.waiting.take() {
            Some((count @ 2.., since)) => notes.waiting = Some((count - 1, since)),
            last => notes.waited += last.map_or(Duration::ZERO, |(_, since)| since.elapsed()),
        }
        self.has_news.set();
    }

    /// `unpaused` put off by the time that it has waited for a person, or `None` while it waits.
    pub(super) fn deadline(&self, unpaused: Instant) -> Option<Instant> {
        let notes = self.notes.lock();
        notes.waiting.is_none().then(|| unpaused + notes.waited)
    }

    /// Readable when [`Self::take_questions`] or [`Self::deadline`] may have something new.
    pub(super) fn news(&self) -> BorrowedFd<'_> {
        self.has_news.as_fd()
    }

    pub(super) fn take_questions(&self) -> Vec<Question> {
        let mut notes = self.notes.lock();
        self.has_news.reset();
        std::mem::take(&mut notes.untold)
    }
}
