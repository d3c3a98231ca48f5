//! Requests that wait without keeping a request thread: for a claim on a thread of their own, or for the warden's answer
//! in a table. Whichever comes first of the answer and an interrupt takes a request out of the table and finishes it.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};

use super::replies::Answer;
use super::{RequestId, Server};
use crate::fs::open::Asked;
use crate::fs::{Fs, Operation};
use crate::warden::Deferral;
use crate::{Caller, Resume};

struct DeferredRequest {
    /// Repeats the request, or fails it.
    finish: Box<dyn FnOnce(Result<Resume>) + Send>,
    withdraw: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Default)]
pub(super) struct Unanswered(Mutex<FxHashMap<RequestId, DeferredRequest>>);

impl Unanswered {
    fn add(self: Arc<Self>, id: RequestId, start: Deferral, finish: impl FnOnce(Result<Resume>) + Send + 'static) {
        self.0.lock().insert(id, DeferredRequest { finish: Box::new(finish), withdraw: None });
        let answer = PendingAnswer(Arc::clone(&self), id);
        let withdraw = start(Box::new(move |resume| answer.give(resume)));
        let mut table = self.0.lock();
        match table.get_mut(&id) {
            Some(request) => request.withdraw = Some(withdraw),
            None => {
                // It was answered or interrupted already. Withdrawing an answered question does nothing.
                drop(table);
                withdraw();
            }
        }
    }

    pub fn interrupt(&self, id: RequestId) {
        let request = self.0.lock().remove(&id);
        if let Some(request) = request {
            (request.finish)(Err(Errno::INTR));
            request.withdraw.into_iter().for_each(|withdraw| withdraw());
        }
    }
}

/// Says no when dropped, unless it has said yes.
struct PendingAnswer(Arc<Unanswered>, RequestId);

impl PendingAnswer {
    fn give(&self, resume: Resume) {
        let Some(request) = self.0.0.lock().remove(&self.1) else { return };
        if resume != Resume::Refuse {
            // Opening calls the warden, whose locks our caller may hold. If no thread starts, the dropped reply is EIO.
            let _ = super::spawn("fs-approved", move || (request.finish)(Ok(resume)));
        } else {
            (request.finish)(Err(Errno::PERM));
        }
    }
}

impl Drop for PendingAnswer {
    fn drop(&mut self) {
        self.give(Resume::Refuse);
    }
}

impl Server {
    /// Calls `attempt` until it has a result for `finish`. If it has to wait for long, it does so on a thread of its own.
    pub(super) fn perform<T>(
        &self,
        op: Operation,
        attempt: impl Fn(&Fs, &Operation) -> Result<T> + Send + 'static,
        finish: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        match op.run(|op| attempt(&self.fs, op)) {
            _ if op.is_blocked() => self.hand_off(op, move |fs, op| finish(op.run(|op| attempt(fs, op)))),
            result => finish(result),
        }
    }

    /// If no thread starts, the dropped reply says `EIO`.
    pub(super) fn hand_off(&self, op: Operation, go_on: impl FnOnce(&Fs, &Operation) + Send + 'static) {
        let fs = Arc::clone(&self.fs);
        let _ = super::spawn("fs-waiting", move || go_on(&fs, &op.waiting()));
    }

    /// `attempt` is called again, with `true`, if the warden defers and then agrees.
    pub(super) fn ask<T>(
        &self,
        (id, caller): (RequestId, Caller),
        reply: impl Answer<T> + Send + 'static,
        attempt: impl Fn(&Fs, &Operation, bool) -> Result<Asked<T>> + Copy + Send + 'static,
    ) {
        let (fs, unanswered) = (Arc::clone(&self.fs), Arc::clone(&self.deferred));
        let finish = move |asked| match asked {
            Ok(Asked::Done(value)) => reply.answer(Ok(value)),
            Err(errno) => reply.answer(Err(errno)),
            Ok(Asked::Deferred(start)) => unanswered.add(id, start, move |answer| {
                let repeat =
                    |resume| Operation::new(caller).waiting().run(|op| attempt(&fs, op, resume == Resume::Admit));
                reply.answer(answer.and_then(repeat).and_then(|asked| match asked {
                    Asked::Done(value) => Ok(value),
                    Asked::Deferred(_) => Err(Errno::PERM),
                }));
            }),
        };
        self.perform(Operation::new(caller), move |fs, op| attempt(fs, op, false), finish);
    }
}
