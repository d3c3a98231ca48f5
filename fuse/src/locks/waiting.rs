//! The lock requests that wait. They share one thread, which tries them again when a lock on the mount is released, and
//! at short intervals for the sake of holders outside it.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::io::Result;

use super::LockRequest;
use crate::kernel::RequestId;

const RETRY: Duration = Duration::from_millis(5);

pub(super) type LockReply = Box<dyn FnOnce(Result<()>) + Send>;

pub(super) struct WaitingLock {
    pub id: RequestId,
    pub request: LockRequest,
    pub deadline: Option<Instant>,
    pub reply: LockReply,
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<WaitingLock>,
    /// Requests that were interrupted, perhaps while the thread had taken them out to try them.
    interrupted: Vec<RequestId>,
    has_changed: bool,
    is_stopped: bool,
}

impl Queue {
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.has_changed = true;
        if !state.waiting.is_empty() || !state.interrupted.is_empty() || state.is_stopped {
            self.changed.notify_one();
        }
    }

    pub(super) fn push(&self, lock: WaitingLock) {
        self.update(|state| state.waiting.push(lock));
    }

    pub(super) fn retry(&self) {
        self.update(|_| ());
    }

    pub fn interrupt(&self, id: RequestId) {
        self.update(|state| state.interrupted.push(id));
    }

    pub fn stop(&self) {
        self.update(|state| state.is_stopped = true);
    }

    /// Runs until stopped. `attempt` is told whether the request was interrupted, and returns it if it has to wait on.
    pub(super) fn serve(&self, attempt: impl Fn(WaitingLock, bool) -> Option<WaitingLock>) {
        let mut state = self.state.lock();
        while !state.is_stopped {
            state.has_changed = false;
            let (waiting, interrupted) = (std::mem::take(&mut state.waiting), std::mem::take(&mut state.interrupted));
            drop(state);
            let waiting = waiting.into_iter().map(|lock| (interrupted.contains(&lock.id), lock));
            let left: Vec<_> = waiting.filter_map(|(is_interrupted, lock)| attempt(lock, is_interrupted)).collect();
            state = self.state.lock();
            state.waiting.splice(..0, left);
            match (state.has_changed, state.waiting.is_empty()) {
                (true, _) => {}
                (false, true) => self.changed.wait(&mut state),
                (false, false) => drop(self.changed.wait_for(&mut state, RETRY)),
            }
        }
    }
}
