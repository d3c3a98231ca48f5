//! Requests that wait for the warden's answer. They hold no thread meanwhile, and whichever comes first of the answer
//! and an interrupt takes the request out of the table and finishes it.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};

use super::replies::Answer;
use super::{RequestId, Server};
use crate::fs::{Asked, Fs};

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
    /// `attempt` is called again, with `true`, if the warden defers and then agrees.
    pub(super) fn ask<T>(
        &self,
        id: RequestId,
        reply: impl Answer<T> + Send + 'static,
        attempt: impl Fn(&Fs, bool) -> Result<Asked<T>> + Send + 'static,
    ) {
        let start = match attempt(&self.fs, false) {
            Ok(Asked::Deferred(start)) => start,
            Ok(Asked::Done(value)) => return reply.answer(Ok(value)),
            Err(errno) => return reply.answer(Err(errno)),
        };
        let fs = Arc::clone(&self.fs);
        let finish = Box::new(move |verdict: Result<()>| {
            reply.answer(verdict.and_then(|()| match attempt(&fs, true)? {
                Asked::Done(value) => Ok(value),
                Asked::Deferred(_) => Err(Errno::PERM),
            }));
        });
        self.deferred.0.lock().insert(id, Question { finish, withdraw: None });
        let verdict = Verdict(Arc::clone(&self.deferred), id);
        let withdraw = start(Box::new(move |granted| verdict.give(granted)));
        let mut questions = self.deferred.0.lock();
        match questions.get_mut(&id) {
            Some(question) => question.withdraw = Some(withdraw),
            None => {
                // Answered or interrupted already. Withdrawing an answered question does nothing.
                drop(questions);
                withdraw();
            }
        }
    }
}
