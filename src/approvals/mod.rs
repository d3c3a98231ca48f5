//! Questions to a person, their answers, and what the answers grant.
//!
//! A workspace has one queue, and each run has its own [`Grants`]. Every question ends in [`Approvals::end`], which logs
//! the decision before it takes effect. The filesystem's request threads come here, so nothing waits for a client.

mod answer;
mod grants;
mod preview;
mod queue;
pub mod wording;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex, MutexGuard};

pub use answer::{Ruling, unknown};
pub use grants::Grants;
pub use preview::Preview;
pub use queue::WaiterId;

use crate::api::{Decision, Event, LogEvent, Question, QuestionId, Show, Subscribe, Topic};
use crate::error::Result;
use crate::events::{Events, SessionId};
use crate::process;
use crate::roster::RunKey;
use queue::{OpenQuestion, QuestionQueue};

/// How long a subscriber has to say that it shows a question, before the terminal is told of it.
const SHOW_GRACE: Duration = Duration::from_millis(500);

/// How often it is checked whether an interrupted process has ended.
const EXIT_POLL: Duration = Duration::from_millis(100);

/// Called exactly once, with no lock held.
pub type OnDecision = Box<dyn FnOnce(Decision) + Send>;

pub struct Approvals {
    events: Arc<Events>,
    state: Mutex<ApprovalState>,
    /// Wakes [`Self::keep_time`].
    clock: Condvar,
}

#[derive(Default)]
struct ApprovalState {
    queue: QuestionQueue,
    /// The latest question that was approved once, and could have been approved for the task.
    approved_once: Option<(Question, Arc<Grants>)>,
    announcers: BTreeMap<RunKey, Sender<Question>>,
    announcement_due: Option<Instant>,
    is_closed: bool,
}

impl Approvals {
    /// The numbers up to `taken` belong to held changes.
    pub fn new(events: Arc<Events>, taken: QuestionId) -> Self {
        let state = ApprovalState { queue: QuestionQueue::after(taken), ..ApprovalState::default() };
        Self { events, state: Mutex::new(state), clock: Condvar::new() }
    }

    /// A number for a question that waits elsewhere.
    pub fn next_id(&self) -> QuestionId {
        self.state.lock().queue.next_id()
    }

    /// Queues a question, and returns it with its number. With no `waiter`, a yes is kept for a retry. `None` if the
    /// waiter has been told already: a grant came meanwhile, the queue is full, or the guard is ending.
    pub fn ask(
        &self,
        question: Question,
        grants: &Arc<Grants>,
        waiter: Option<OnDecision>,
    ) -> Option<(WaiterId, Question)> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let (pid, is_open) = (question.pid, waiter.is_some() && question.is_about_files());
        let is_granted =
            is_open && (grants.answers(&question) || (question.topic == Topic::Path && grants.take_once(&question)));
        let added = if is_granted || grants.is_closed() { None } else { state.queue.add(question, grants, now) };
        let Some((id, is_new)) = added else {
            drop(state);
            waiter?(if is_granted { Decision::Approved } else { Decision::Denied });
            return None;
        };
        let waiter_id = state.queue.join(id, pid, waiter);
        let (question, _) = state.queue.get(id, now)?;
        if is_new {
            self.events.log(LogEvent::Question(Box::new(question.clone().without_preview())));
            self.events.publish(grants.run(), &offer(&question));
            self.restart_clock(&mut state);
        }
        Some((waiter_id, question))
    }

    /// A waiter stops waiting. The question ends if nobody else has a use for the answer. But any signal interrupts an
    /// `open`, and most programs then repeat it: for a waiter that `may_return`, the question stays while its process does.
    pub fn withdraw(&self, id: WaiterId, may_return: bool) {
        let mut state = self.state.lock();
        let waiter = state.queue.withdraw(id, may_return);
        let abandoned = state.queue.take(OpenQuestion::is_abandoned);
        self.clock.notify_one();
        self.end(state, abandoned, &Decision::Interrupted.into());
        waiter.into_iter().for_each(|waiter| waiter(Decision::Interrupted));
    }

    /// Ends one run's questions, and forgets the answers that it was given.
    pub fn end_task(&self, grants: &Arc<Grants>) {
        let mut state = self.state.lock();
        state.approved_once.take_if(|(_, theirs)| Arc::ptr_eq(theirs, grants));
        grants.clear();
        let ended = state.queue.take(|asked| Arc::ptr_eq(&asked.grants, grants));
        self.end(state, ended, &Decision::TaskEnded.into());
    }

    /// Every question of one run that waits, and every later one, is a no.
    pub fn end_run(&self, grants: &Arc<Grants>) {
        let mut state = self.state.lock();
        grants.close();
        state.announcers.remove(&grants.run());
        state.approved_once.take_if(|(_, theirs)| Arc::ptr_eq(theirs, grants));
        let ended = state.queue.take(|asked| Arc::ptr_eq(&asked.grants, grants));
        self.end(state, ended, &Decision::GuardExited.into());
    }

    /// Ends [`Self::keep_time`].
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.clock.notify_one();
    }

    /// Those of `only` one run, or else all. Oldest first.
    pub fn pending(&self, only: Option<RunKey>) -> Vec<Question> {
        self.state.lock().queue.list(only, Instant::now())
    }

    /// The events begin with the questions that wait. `None` if the session was subscribed already.
    pub fn subscribe(&self, session: SessionId, only: Option<RunKey>, op: &Subscribe) -> Option<Receiver<Event>> {
        let queue = &mut self.state.lock().queue;
        let first = queue.list(only, Instant::now()).iter().map(offer).collect();
        let events = self.events.subscribe(session, only, op.activity, first);
        if op.shows_questions {
            queue.show_all(session, only);
        }
        events
    }

    pub fn unsubscribe(&self, session: SessionId) {
        let mut state = self.state.lock();
        self.events.unsubscribe(session);
        state.queue.leave(session, Instant::now());
        self.restart_clock(&mut state);
    }

    pub fn show(&self, session: SessionId, only: Option<RunKey>, op: &Show) -> Result<()> {
        let mut state = self.state.lock();
        let is_known = state.queue.get(op.id, Instant::now()).is_some_and(|(_, grants)| grants.is_among(only));
        is_known.then_some(()).ok_or_else(|| answer::unknown(op.id))?;
        self.restart_clock(&mut state);
        state.queue.show(session, op.id, op.shown, Instant::now()).ok_or_else(|| answer::unknown(op.id))
    }

    /// Gives each question of `run` that no session shows, once, for a terminal to announce.
    pub fn unseen_questions(&self, run: RunKey) -> Receiver<Question> {
        let (mut state, (announcer, unseen)) = (self.state.lock(), crossbeam_channel::bounded(256));
        state.announcers.insert(run, announcer);
        self.restart_clock(&mut state);
        unseen
    }

    /// The clock's thread, which times questions out and announces them. It returns after [`Self::close`].
    pub fn keep_time(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            let now = Instant::now();
            let ApprovalState { queue, announcers, announcement_due, .. } = &mut *state;
            if announcement_due.take_if(|due| *due <= now).is_some() {
                for (run, question) in queue.take_unannounced() {
                    announcers.get(&run).map(|announcer| announcer.try_send(question).ok());
                }
            }
            let next_poll = queue.forget_ended(process::is_running).then(|| now + EXIT_POLL);
            let (ended, decision) = match queue.take(OpenQuestion::is_abandoned) {
                abandoned if !abandoned.is_empty() => (abandoned, Decision::Interrupted),
                _ => (queue.take_expired(now), Decision::TimedOut),
            };
            match queue.next_deadline().into_iter().chain(*announcement_due).chain(next_poll).min() {
                _ if !ended.is_empty() => {
                    self.end(state, ended, &decision.into());
                    state = self.state.lock();
                }
                Some(deadline) => drop(self.clock.wait_until(&mut state, deadline)),
                None => self.clock.wait(&mut state),
            }
        }
    }

    /// Call this when a question may be left with no session that shows it, so that it is timed and announced.
    fn restart_clock(&self, state: &mut ApprovalState) {
        let grace = if self.events.has_subscribers() { SHOW_GRACE } else { Duration::ZERO };
        state.announcement_due.get_or_insert(Instant::now() + grace);
        self.clock.notify_one();
    }

    /// Grants are made under the lock, so that nobody asks again what has just been allowed.
    fn end(&self, state: MutexGuard<'_, ApprovalState>, ended: Vec<OpenQuestion>, ruling: &Ruling<'_>) {
        for asked @ OpenQuestion { question, grants, .. } in &ended {
            self.events.log(ruling.log_event(question));
            self.events.publish(grants.run(), &Event::Answered { id: question.id, verdict: ruling.decision });
            if ruling.decision == Decision::Approved && question.is_about_files() {
                grants.allow_file(question, ruling.pattern, asked.awaits_retry());
            }
        }
        drop(state);
        ended.into_iter().flat_map(OpenQuestion::into_waiters).for_each(|waiter| waiter(ruling.decision));
    }
}

fn offer(question: &Question) -> Event {
    Event::Question { text: question.text(), question: Box::new(question.clone()) }
}
