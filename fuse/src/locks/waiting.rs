//! Answering lock requests, at once or after a wait.
//!
//! All waiters share one thread, which tries again when a lock on the mount is released, and at short intervals for
//! holders outside it. Whoever gets a lock then reads what its last holder wrote, wherever that one was.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::io::{Errno, Result};

use super::{Hold, LockRequest, Locks};
use crate::fs::{Fs, Handle};
use crate::kernel::RequestId;

/// `close` returns before we hear of it. So a conflict with a holder on the mount is believed only after this long.
const CLOSING: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(5);

type Answer = Box<dyn FnOnce(Result<()>) + Send>;

struct Waiter {
    id: RequestId,
    request: LockRequest,
    deadline: Option<Instant>,
    answer: Answer,
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiters: Vec<Waiter>,
    /// Requests that were interrupted, perhaps while the thread had taken them out to try them.
    interrupted: Vec<RequestId>,
    due: bool,
    stopped: bool,
}

impl Queue {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.due = true;
        if !state.waiters.is_empty() || !state.interrupted.is_empty() || state.stopped {
            self.changed.notify_one();
        }
    }

    pub fn retry(&self) {
        self.update(|_| ());
    }
}

impl Locks {
    pub fn interrupt(&self, id: RequestId) {
        self.waiting.update(|state| state.interrupted.push(id));
    }

    pub fn stop(&self) {
        self.waiting.update(|state| state.stopped = true);
    }
}

impl Fs {
    pub fn lock(&self, id: RequestId, request: LockRequest, wait: bool, answer: Answer) {
        let handle = match self.handle(request.handle) {
            Ok(handle) => handle,
            Err(errno) => return answer(Err(errno)),
        };
        match self.try_lock(&handle, request) {
            Err(Errno::AGAIN) if wait || self.holder_may_be_closing(&handle, request) => {
                let deadline = (!wait).then(|| Instant::now() + CLOSING);
                self.locks.waiting.update(|state| state.waiters.push(Waiter { id, request, deadline, answer }));
            }
            outcome => {
                self.answer_lock(&handle, outcome, answer);
                if request.span.hold != Hold::Exclusive {
                    self.locks.waiting.retry();
                }
            }
        }
    }

    fn holder_may_be_closing(&self, handle: &Handle, request: LockRequest) -> bool {
        match request.owner {
            None => self.handles.lock().of(handle.node).iter().any(|other| other.flocked.load(Relaxed)),
            // SQLite probes these all the time, and releases them itself.
            Some(_) if self.locks.claim_on(handle.node).is_some() => false,
            owner => self.locks.rival(handle.node, owner, request.span).is_some(),
        }
    }

    fn answer_lock(&self, handle: &Handle, outcome: Result<bool>, answer: Answer) {
        if outcome != Ok(true) {
            return answer(outcome.map(drop));
        }
        let mut stale = match self.locks.claim_on(handle.node) {
            Some(claim) => claim.take_companions(self),
            None => vec![handle.node],
        };
        stale.retain(|&node| self.begin_dropping_if_suspect(node));
        if stale.is_empty() {
            return answer(Ok(()));
        }
        self.later(move |fs| {
            stale.into_iter().for_each(|node| fs.finish_dropping(node));
            answer(Ok(()));
        });
    }

    pub fn serve_lock_waiters(&self) {
        let queue = &self.locks.waiting;
        let mut state = queue.state.lock();
        while !state.stopped {
            state.due = false;
            let (waiters, interrupted) = (std::mem::take(&mut state.waiters), std::mem::take(&mut state.interrupted));
            drop(state);
            let left: Vec<_> = waiters.into_iter().filter_map(|waiter| self.attend(waiter, &interrupted)).collect();
            state = queue.state.lock();
            state.waiters.splice(..0, left);
            match (state.due, state.waiters.is_empty()) {
                (true, _) => {}
                (false, true) => queue.changed.wait(&mut state),
                (false, false) => drop(queue.changed.wait_for(&mut state, RETRY)),
            }
        }
    }

    /// Gives the waiter back if it has to wait on.
    fn attend(&self, waiter: Waiter, interrupted: &[RequestId]) -> Option<Waiter> {
        let handle = match self.handle(waiter.request.handle) {
            Ok(_) if waiter.deadline.is_none() && interrupted.contains(&waiter.id) => Err(Errno::INTR),
            handle => handle,
        };
        match handle.map(|handle| (self.try_lock(&handle, waiter.request), handle)) {
            Ok((Err(Errno::AGAIN), _)) if waiter.deadline.is_none_or(|end| Instant::now() < end) => {
                return Some(waiter);
            }
            Ok((outcome, handle)) => self.answer_lock(&handle, outcome, waiter.answer),
            Err(errno) => (waiter.answer)(Err(errno)),
        }
        None
    }
}
