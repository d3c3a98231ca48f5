//! Requests that wait for the warden's answer. They hold no thread meanwhile, and whichever comes first of the answer
//! and an interrupt takes the request out of the table and finishes it.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};

use super::replies::Answer;
use super::{RequestId, Server};
use crate::fs::{Asked, Fs, Operation};

struct Question {
    /// Repeats the request as approved, or fails it.
    finish: Box<dyn FnOnce(Result<()>) + Send>,
    withdraw: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Default)]
pub(super) struct Questions(Mutex<FxHashMap<RequestId, Question>>);

impl Questions {
    pub fn interrupt(&self, id: RequestId) {
        let question = self.0.lock().remove(&id);
        if let Some(question) = question {
            (question.finish)(Err(Errno::INTR));
            question.withdraw.into_iter().for_each(|withdraw| withdraw());
        }
    }
}

/// Says no when dropped, unless it has said yes.
struct Verdict(Arc<Questions>, RequestId);

impl Verdict {
    fn give(&self, granted: bool) {
        let Some(question) = self.0.0.lock().remove(&self.1) else { return };
        if granted {
            // Opening calls the warden, whose locks our caller may hold. If no thread starts, the dropped reply is EIO.
            let _ = super::spawn("fs-approved", move || (question.finish)(Ok(())));
        } else {
            (question.finish)(Err(Errno::PERM));
        }
    }
}

impl Drop for Verdict {
    fn drop(&mut self) {
        self.give(false);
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
        (id, caller): (RequestId, crate::Caller),
        reply: impl Answer<T> + Send + 'static,
        attempt: impl Fn(&Fs, &Operation, bool) -> Result<Asked<T>> + Copy + Send + 'static,
    ) {
        let (fs, questions) = (Arc::clone(&self.fs), Arc::clone(&self.deferred));
        self.perform(
            Operation::new(caller),
            move |fs, op| attempt(fs, op, false),
            move |asked| {
                let start = match asked {
                    Ok(Asked::Deferred(start)) => start,
                    Ok(Asked::Done(value)) => return reply.answer(Ok(value)),
                    Err(errno) => return reply.answer(Err(errno)),
                };
                let finish = Box::new(move |verdict: Result<()>| {
                    reply.answer(verdict.and_then(|()| {
                        match Operation::new(caller).waiting().run(|op| attempt(&fs, op, true))? {
                            Asked::Done(value) => Ok(value),
                            Asked::Deferred(_) => Err(Errno::PERM),
                        }
                    }));
                });
                questions.0.lock().insert(id, Question { finish, withdraw: None });
                let verdict = Verdict(Arc::clone(&questions), id);
                let withdraw = start(Box::new(move |granted| verdict.give(granted)));
                let mut questions = questions.0.lock();
                match questions.get_mut(&id) {
                    Some(question) => question.withdraw = Some(withdraw),
                    None => {
                        // Answered or interrupted already. Withdrawing an answered question does nothing.
                        drop(questions);
                        withdraw();
                    }
                }
            },
        );
    }
}
