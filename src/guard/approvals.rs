//! Runs the queue of questions: its clock, its subscribers and its log.
//!
//! Every question ends in [`Approvals::settle`], which logs the verdict before any waiter hears it. Waiters are
//! callbacks, and are called with no lock held. Request threads come here, so nothing in it waits on a client.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::json;

use super::session::Peer;
use crate::api::{Event, LIMITS, Subscribe};
use crate::audit::Audit;
use crate::settings::Pattern;
use crate::workflow::{Ended, Grants, Question, QuestionId, Queue, Ticket, Topic, Verdict, Viewer};

/// A subscriber that falls this far behind is dropped.
const SUBSCRIBER_BACKLOG: usize = 4096;
/// Longer than the log buffers a line, since whoever is told will read it.
const ACTIVITY_PERIOD: Duration = Duration::from_millis(125);
/// For a subscriber to say that it shows a question, before the terminal is told of it.
const SHOW_GRACE: Duration = Duration::from_millis(500);

/// A verdict, with the paths that it covers for the rest of the task.
pub type Waiter = Box<dyn FnOnce(Verdict, Option<&Pattern>) + Send>;
type Announcer = Box<dyn Fn(&Question) + Send + Sync>;

pub struct Approvals {
    audit: Arc<Audit>,
    state: Mutex<State>,
    clock: Condvar,
    /// Whether a subscriber waits to be told of the next activity.
    wants_activity: AtomicBool,
    announcer: OnceLock<Announcer>,
}

pub struct State {
    pub queue: Queue<Waiter>,
    pub grants: Grants,
    /// The latest question that was approved once, and could have been for the task.
    pub approved_once: Option<Question>,
    subscribers: BTreeMap<Viewer, Subscriber>,
    activity_due: Option<Instant>,
    announcement_due: Option<Instant>,
    announced: BTreeSet<QuestionId>,
    is_closed: bool,
}

struct Subscriber {
    events: Sender<Event>,
    wants_activity: bool,
}

/// How some questions ended.
pub struct Ruling<'a> {
    pub verdict: Verdict,
    pub by: Option<&'a Peer>,
    /// What it covers for the rest of the task.
    pub scope: Option<&'a str>,
    pub pattern: Option<&'a Pattern>,
}

impl From<Verdict> for Ruling<'_> {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, by: None, scope: None, pattern: None }
    }
}

impl Approvals {
    pub fn new(audit: Arc<Audit>, timeout: Duration) -> Self {
        let state = State {
            queue: Queue::new(timeout, LIMITS.questions),
            grants: Grants::default(),
            approved_once: None,
            subscribers: BTreeMap::new(),
            activity_due: None,
            announcement_due: None,
            announced: BTreeSet::new(),
            is_closed: false,
        };
        let wants_activity = AtomicBool::new(false);
        Self { audit, state: Mutex::new(state), clock: Condvar::new(), wants_activity, announcer: OnceLock::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// `announce` is told of each question that nobody is being shown. It must not wait.
    pub fn on_unseen(&self, announce: Announcer) {
        self.announcer.set(announce).ok();
        self.wind(&mut self.lock());
    }

    /// `None`, and the waiter is dropped, if the queue is full or the guard is ending.
    pub fn ask(&self, question: Question, waiter: Waiter) -> Option<(Ticket, Question)> {
        let now = Instant::now();
        let mut state = self.lock();
        let asked = if state.is_closed { Err(waiter) } else { state.queue.ask(question, waiter, now) };
        let (ticket, is_new) = match asked {
            Ok(asked) => asked,
            Err(waiter) => {
                drop(state);
                drop(waiter);
                return None;
            }
        };
        let question = state.queue.get(ticket.question, now)?;
        if is_new {
            self.audit.append("question", &question);
            state.publish(&offer(&question), |_| true);
            self.wind(&mut state);
        }
        Some((ticket, question))
    }

    pub fn withdraw(&self, ticket: Ticket) {
        let (waiter, ended) = self.lock().queue.withdraw(ticket);
        self.settle(ended.into_iter().collect(), &Verdict::Interrupted.into());
        drop(waiter);
    }

    pub fn settle(&self, ended: Vec<Ended<Waiter>>, ruling: &Ruling<'_>) {
        for Ended { question, waiters } in ended {
            self.log(&question, ruling);
            self.lock().publish(&Event::Answered { id: question.id, verdict: ruling.verdict }, |_| true);
            waiters.into_iter().for_each(|waiter| waiter(ruling.verdict, ruling.pattern));
            self.stir();
        }
    }

    pub fn log(&self, question: &Question, ruling: &Ruling<'_>) {
        let mut line = json!({
            "id": question.id,
            "topic": question.topic,
            "summary": question.summary,
            "approved": ruling.verdict == Verdict::Approved,
            "verdict": ruling.verdict,
            "scope": if ruling.scope.is_some() || question.topic == Topic::Read { "task" } else { "once" },
            "by": ruling.by.map_or(json!("nobody"), |peer| json!(peer.role)),
        });
        if let Some(scope) = ruling.scope {
            line["pattern"] = json!(scope);
        }
        if let Some(Peer { uid, pid, process, .. }) = ruling.by {
            (line["uid"], line["pid"], line["process"]) = (json!(uid), json!(pid), json!(process));
        }
        self.audit.append("answer", line);
    }

    /// `None` if it was subscribed already.
    pub fn subscribe(&self, viewer: Viewer, op: &Subscribe) -> Option<Receiver<Event>> {
        let mut state = self.lock();
        let mut receiver = None;
        if !state.subscribers.contains_key(&viewer) {
            let (events, received) = crossbeam_channel::bounded(SUBSCRIBER_BACKLOG);
            state.queue.list(Instant::now()).iter().for_each(|question| drop(events.try_send(offer(question))));
            state.subscribers.insert(viewer, Subscriber { events, wants_activity: false });
            receiver = Some(received);
        }
        let subscriber = state.subscribers.get_mut(&viewer)?;
        subscriber.wants_activity |= op.activity;
        if op.shows_questions {
            state.queue.show_all(viewer);
        }
        self.wants_activity.fetch_or(op.activity, Ordering::Relaxed);
        receiver
    }

    pub fn unsubscribe(&self, viewer: Viewer) {
        let mut state = self.lock();
        state.subscribers.remove(&viewer);
        state.queue.leave(viewer, Instant::now());
        self.wind(&mut state);
    }

    /// `false` if there is no such question.
    pub fn show(&self, viewer: Viewer, id: QuestionId, shown: bool) -> bool {
        let mut state = self.lock();
        let exists = state.queue.show(viewer, id, shown, Instant::now());
        self.wind(&mut state);
        exists
    }

    /// Something happened that a live view would show.
    pub fn stir(&self) {
        if self.wants_activity.load(Ordering::Relaxed) && self.wants_activity.swap(false, Ordering::Relaxed) {
            self.lock().activity_due = Some(Instant::now() + ACTIVITY_PERIOD);
            self.clock.notify_one();
        }
    }

    /// The clock's thread. It sleeps until a deadline, and returns after [`Self::close`].
    pub fn keep_time(&self) {
        let mut state = self.lock();
        while !state.is_closed {
            let now = Instant::now();
            if state.activity_due.take_if(|due| *due <= now).is_some() {
                let is_wanted = state.subscribers.values().any(|subscriber| subscriber.wants_activity);
                self.wants_activity.store(is_wanted, Ordering::Relaxed);
                state.publish(&Event::Activity, |subscriber| subscriber.wants_activity);
                continue;
            }
            if state.announcement_due.take_if(|due| *due <= now).is_some() {
                self.announce(&mut state);
            }
            let expired = state.queue.take_expired(now);
            if !expired.is_empty() {
                MutexGuard::unlocked(&mut state, || self.settle(expired, &Verdict::TimedOut.into()));
                continue;
            }
            match state.queue.next_deadline().into_iter().chain(state.activity_due).chain(state.announcement_due).min()
            {
                Some(deadline) => drop(self.clock.wait_until(&mut state, deadline)),
                None => self.clock.wait(&mut state),
            }
        }
    }

    /// Every question that waits, and every later one, is a no.
    pub fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        let ended = state.queue.take_all(|_| true);
        drop(state);
        self.clock.notify_one();
        self.settle(ended, &Verdict::GuardExited.into());
    }

    /// Some question's clock may have started.
    fn wind(&self, state: &mut State) {
        let grace = if state.subscribers.is_empty() { Duration::ZERO } else { SHOW_GRACE };
        state.announcement_due.get_or_insert(Instant::now() + grace);
        self.clock.notify_one();
    }

    /// Announces, once each, the questions whose clock runs: those that nobody is shown.
    fn announce(&self, state: &mut State) {
        let Some(announce) = self.announcer.get() else { return };
        let waiting = state.queue.list(Instant::now());
        state.announced.retain(|id| waiting.iter().any(|question| question.id == *id));
        for question in waiting.iter().filter(|question| question.expires_at.is_some()) {
            if state.announced.insert(question.id) {
                announce(question);
            }
        }
    }
}

impl State {
    fn publish(&mut self, event: &Event, wanted_by: impl Fn(&Subscriber) -> bool) {
        self.subscribers
            .retain(|_, subscriber| !wanted_by(subscriber) || subscriber.events.try_send(event.clone()).is_ok());
    }
}

fn offer(question: &Question) -> Event {
    Event::Question { text: question.text(), question: Box::new(question.clone()) }
}
