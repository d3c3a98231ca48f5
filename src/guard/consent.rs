//! Getting a person's consent for a request, and taking a person's answers.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::approvals::{Ruling, Waiter};
use super::session::Wake;
use super::{Guard, Latch, Session};
use crate::api::{Answer, AnswerReply, Done, Event, PendingReply, Show, Subscribe};
use crate::error::{Code, Error, Result};
use crate::settings::{ApprovalMode, Pattern};
use crate::workflow::{Need, Question, QuestionId, Topic, Verdict, Viewer};

const WHERE_TO_ANSWER: &str = "Keep `safe-workflow watch` open in another terminal, or answer in time with \
                               `safe-workflow pending` and `safe-workflow approve ID`.";

impl Guard {
    /// Meets `need` as the mode says, with `question` if it takes one. Returns whether a person said yes.
    pub(super) fn obtain(
        &self,
        session: &Session<'_>,
        need: Need,
        question: impl FnOnce() -> Question,
    ) -> Result<bool> {
        let mode = self.settings().approval_mode;
        let rule = match need {
            Need::Nothing => return Ok(false),
            Need::Approval(_) if mode == ApprovalMode::Allow => return Ok(false),
            Need::Approval(rule) | Need::Person(rule) => rule,
        };
        let question = Question { rule, ..question() };
        if mode == ApprovalMode::Deny {
            return Err(self.refuse_unasked(session, &question));
        }
        self.ask(session, question).map(|_| true)
    }

    pub(super) fn refuse_unasked(&self, session: &Session<'_>, question: &Question) -> Error {
        self.monitor.refuse_request(
            &session.peer,
            &question.op,
            &format!("approvalMode is deny, and it needs approval because {}", question.cause()),
        );
        let message = format!("{} needs approval, because {}; and approvalMode is deny", question.op, question.cause());
        Error::new(Code::NotApproved, message, "Nobody will be asked. Go on without it, or tell the person.")
    }

    /// Waits for a yes. It comes with a pattern if it covers paths for the rest of the task.
    pub(super) fn ask(&self, session: &Session<'_>, question: Question) -> Result<Option<Pattern>> {
        let (pid, process) = (session.peer.pid, session.peer.process.clone());
        let question = Question { pid, process, call_id: session.call_id.clone(), ..question };
        let answer = Arc::new((Latch::new()?, OnceLock::new()));
        let answered = Arc::clone(&answer);
        let waiter: Waiter = Box::new(move |verdict, pattern| {
            answered.1.set((verdict, pattern.cloned())).ok();
            answered.0.set();
        });
        let Some((ticket, question)) = self.monitor.approvals.ask(question, waiter) else {
            let message = "the guard takes no more questions: too many wait, or it is ending";
            return Err(Error::new(Code::LimitExceeded, message, "Try again once a person has answered some."));
        };
        (session.emit)(Event::Waiting { question: Box::new(question.clone()) });
        let (verdict, pattern) = loop {
            if let Some(answer) = answer.1.get() {
                break answer.clone();
            }
            if let Wake::SenderGone = session.wait(&[answer.0.as_fd()], None) {
                self.monitor.approvals.withdraw(ticket);
                break (Verdict::Interrupted, None);
            }
        };
        let (code, outcome, hint) = match verdict {
            Verdict::Approved => return Ok(pattern),
            Verdict::Denied => {
                (Code::NotApproved, "a person said no", "Do not try to get the same effect another way.")
            }
            Verdict::TimedOut => (
                Code::NotApproved,
                "nobody answered in time",
                "Tell the person that the guard's questions go unanswered: while they have its live view open, a \
                 question is shown there and waits. Then try again.",
            ),
            Verdict::Interrupted => (Code::Cancelled, "the caller went away", "Try again."),
            Verdict::GuardExited => (Code::NotApproved, "the guard ended before anyone answered", "Tell the person."),
        };
        let message = format!("{} needs approval, because {}; and {outcome}", question.op, question.cause());
        Err(Error::new(code, message, hint).for_operator(WHERE_TO_ANSWER))
    }

    pub fn pending(&self, session: &Session<'_>) -> Result<PendingReply> {
        session.require_person("list the questions that wait")?;
        Ok(PendingReply { questions: self.monitor.approvals.lock().queue.list(Instant::now()) })
    }

    pub fn answer(&self, session: &Session<'_>, op: &Answer) -> Result<AnswerReply> {
        session.require_person("answer a question")?;
        match op.id {
            Some(id) => self.answer_one(session, id, op),
            None if op.approve && op.for_task => self.approve_latest(session, op),
            None => Err(Error::new(Code::InvalidArgument, "id is required", "Name the question to answer.")),
        }
    }

    fn answer_one(&self, session: &Session<'_>, id: QuestionId, op: &Answer) -> Result<AnswerReply> {
        let approvals = &self.monitor.approvals;
        let mut state = approvals.lock();
        let question = state.queue.get(id, Instant::now()).ok_or_else(|| unknown(id))?;
        let (scope, pattern) = self.scope_of(&question, op)?;
        let mut ended = Vec::from_iter(state.queue.take(id));
        if let (false, Some(scope)) = (op.approve, &scope) {
            // A no is not remembered, but it does reach all that wait.
            let covered = pattern.as_ref().map(Pattern::matcher);
            ended.extend(state.queue.take_all(|other| match &covered {
                Some(covered) => is_covered(other, &question, covered),
                None => other.topic == question.topic && other.task_pattern.as_ref() == Some(scope),
            }));
        } else if let Some(covered) = pattern.as_ref().map(Pattern::matcher) {
            ended.extend(state.queue.take_all(|other| is_covered(other, &question, &covered)));
        } else if scope.is_some() {
            grant(&mut state.grants, &question);
            let grants = state.grants.clone();
            ended.extend(state.queue.take_all(|other| grants.cover(other)));
        }
        if op.approve {
            let can_be_extended = scope.is_none() && matches!(question.topic, Topic::Tool | Topic::Verify);
            state.approved_once = can_be_extended.then_some(question);
        }
        drop(state);

        let answered = ended.iter().map(|ended| ended.question.clone()).collect();
        let verdict = if op.approve { Verdict::Approved } else { Verdict::Denied };
        let scope = scope.filter(|_| op.approve);
        let ruling = Ruling { verdict, by: Some(&session.peer), scope: scope.as_deref(), pattern: pattern.as_ref() };
        approvals.settle(ended, &ruling);
        Ok(AnswerReply { answered, pattern: scope })
    }

    /// What the answer covers beyond this question.
    fn scope_of(&self, question: &Question, op: &Answer) -> Result<(Option<String>, Option<Pattern>)> {
        let invalid = |message: String, hint| Err(Error::new(Code::InvalidArgument, message, hint));
        if !op.for_task && op.pattern.is_none() {
            return Ok((None, None));
        }
        let Some(path) = question.path.as_ref().and_then(|path| path.to_path()).filter(|_| is_about_files(question))
        else {
            return match (&op.pattern, &question.task_pattern) {
                (Some(_), _) => {
                    invalid(format!("question {} is not about a path", question.id), "Answer it with no pattern.")
                }
                (None, None) => {
                    invalid(format!("question {} can only be answered once", question.id), "Answer it plainly.")
                }
                (None, scope) => Ok((scope.clone(), None)),
            };
        };
        let text =
            op.pattern.clone().or_else(|| question.task_pattern.clone()).unwrap_or_else(|| Pattern::spell(&path));
        let pattern = Pattern::parse(&text, &self.workspace)?;
        if pattern.is_taken_back() || !pattern.covers(&path) {
            return invalid(format!("the pattern {text:?} does not cover {path}"), "Give one that does.");
        }
        Ok((Some(text), Some(pattern)))
    }

    fn approve_latest(&self, session: &Session<'_>, op: &Answer) -> Result<AnswerReply> {
        let waiting = self.pending(session)?.questions.into_iter().filter(|question| question.task_pattern.is_some());
        // One answer may cover the next question too.
        let replies = waiting.filter_map(|question| self.answer_one(session, question.id, op).ok());
        let merged =
            replies.reduce(|first, next| AnswerReply { answered: [first.answered, next.answered].concat(), ..first });
        if let Some(reply) = merged {
            return Ok(reply);
        }
        let mut state = self.monitor.approvals.lock();
        let question = state.approved_once.take().ok_or_else(|| {
            let message = "no question waits, and no tool call was just approved";
            Error::new(Code::UnknownQuestion, message, "Try again when there is one.")
        })?;
        grant(&mut state.grants, &question);
        drop(state);
        let pattern = question.task_pattern.clone();
        let ruling = Ruling { by: Some(&session.peer), scope: pattern.as_deref(), ..Verdict::Approved.into() };
        self.monitor.approvals.log(&question, &ruling);
        Ok(AnswerReply { answered: vec![question], pattern })
    }

    /// `None` if the connection was subscribed already.
    pub fn subscribe(&self, viewer: Viewer, op: &Subscribe) -> Option<Receiver<Event>> {
        self.monitor.approvals.subscribe(viewer, op)
    }

    pub fn show(&self, viewer: Viewer, op: &Show) -> Result<Done> {
        self.monitor.approvals.show(viewer, op.id, op.shown).then_some(Done {}).ok_or_else(|| unknown(op.id))
    }

    pub fn unsubscribe(&self, viewer: Viewer) {
        self.monitor.approvals.unsubscribe(viewer);
        self.release_host(viewer);
    }

    /// `announce` is told of each question that nobody is being shown. It must not wait.
    pub fn on_unseen_question(&self, announce: impl Fn(&Question) + Send + Sync + 'static) {
        self.monitor.approvals.on_unseen(Box::new(announce));
    }
}

fn grant(grants: &mut crate::workflow::Grants, question: &Question) {
    match question.topic {
        Topic::Verify => grants.add_commands(&question.commands),
        _ => grants.add_tool(&question.op),
    }
}

fn is_about_files(question: &Question) -> bool {
    matches!(question.topic, Topic::Path | Topic::Read)
}

/// A yes to one check's read says nothing about another check.
fn is_covered(other: &Question, answered: &Question, covered: &globset::GlobSet) -> bool {
    let mut paths = other.path.iter().chain(&other.to).map(|path| path.to_path());
    other.topic == answered.topic
        && other.command == answered.command
        && paths.all(|path| path.is_some_and(|path| covered.is_match(path.as_path())))
}

fn unknown(id: QuestionId) -> Error {
    Error::new(Code::UnknownQuestion, format!("no question {id} is waiting"), "It was answered, or it timed out.")
        .for_operator("It was answered, or it timed out. `safe-workflow pending` lists those that wait.")
}
