//! Gets a person's consent for a request.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use super::Session;
use crate::api::{Decision, Event, Question};
use crate::approvals::OnDecision;
use crate::error::{Code, Error, Result};
use crate::latch::{self, Latch};
use crate::settings::ApprovalMode;
use crate::task::Consent;

const WHERE_TO_ANSWER: &str = "Keep `safe-workflow watch` open in another terminal, or answer in time with \
                               `safe-workflow pending` and `safe-workflow approve ID`.";

/// Meets `need` as the approval mode says, with `question` if it takes one. Returns whether a person said yes.
pub fn obtain(session: &Session<'_>, need: Consent, question: impl FnOnce() -> Question) -> Result<bool> {
    let mode = session.run().state().settings.approval_mode;
    let question = match need {
        Consent::Nothing => return Ok(false),
        Consent::Approval(_) if mode == ApprovalMode::Allow => return Ok(false),
        Consent::Approval(rule) | Consent::Person(rule) => Question { rule, ..question() },
    };
    let (op, cause) = (question.op.clone(), question.cause());
    let refusal =
        |code, outcome, hint| Error::new(code, format!("{op} needs approval, because {cause}; and {outcome}"), hint);
    if mode == ApprovalMode::Deny {
        session.log_denied(None, &op, &format!("approvalMode is deny, and it needs approval because {cause}"));
        let hint = "Nobody will be asked. Go on without it, or tell the person.";
        return Err(refusal(Code::NotApproved, "approvalMode is deny", hint));
    }
    let error = match wait_for_decision(session, question)? {
        Decision::Approved => return Ok(true),
        Decision::Denied => {
            refusal(Code::NotApproved, "a person said no", "Do not try to get the same effect another way.")
        }
        Decision::TimedOut => refusal(
            Code::NotApproved,
            "nobody answered in time",
            "Tell the person that the guard's questions go unanswered: while they have its live view open, a question \
             is shown there and waits. Then try again.",
        ),
        Decision::Interrupted => refusal(Code::Cancelled, "the caller went away", "Try again."),
        Decision::TaskEnded => {
            let hint = "Look at the task with the action status, then try again.";
            return Err(refusal(Code::Conflict, "the task was closed or replaced before anyone answered", hint));
        }
        Decision::GuardExited => {
            refusal(Code::NotApproved, "the guard ended before anyone answered", "Tell the person.")
        }
    };
    Err(error.for_operator(WHERE_TO_ANSWER))
}

fn wait_for_decision(session: &Session<'_>, question: Question) -> Result<Decision> {
    let (approvals, peer) = (session.workspace().approvals(), session.peer());
    let question = Question { pid: peer.pid, process: peer.process.clone(), call_id: session.call_id(), ..question };
    let shared = Arc::new((OnceLock::new(), Latch::new()?));
    let ((decision, is_decided), told) = (&*shared, Arc::clone(&shared));
    let waiter: OnDecision = Box::new(move |decision| {
        told.0.set(decision).ok();
        told.1.set();
    });
    let Some((waiter_id, question)) = approvals.ask(question, session.run().grants(), Some(waiter)) else {
        let message = "the guard takes no more questions: too many wait, or it is ending";
        return Err(Error::new(Code::LimitExceeded, message, "Try again once a person has answered some."));
    };
    session.emit(Event::Waiting { question: Box::new(question) });
    while !is_decided.is_set() {
        if latch::wait(&[is_decided.as_fd()], session.audience().socket, None).is_none() {
            approvals.withdraw(waiter_id, false);
            return Ok(Decision::Interrupted);
        }
    }
    Ok(*decision.wait())
}
