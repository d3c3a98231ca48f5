//! Takes a person's answer, and finds the other questions that it covers.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use globset::GlobSet;

use super::Approvals;
use crate::api::{
    Answer, AnswerReply, AnswerScope, Answerer, Decision, LogEvent, LoggedAnswer, Question, QuestionId, Topic,
};
use crate::error::{Code, Error, Result};
use crate::process::Peer;
use crate::roster::RunKey;
use crate::settings::Pattern;

/// How some questions ended.
pub struct Ruling<'a> {
    pub decision: Decision,
    by: Option<&'a Peer>,
    /// What a yes covers for the rest of the task: a tool, commands, or the text of `pattern`.
    scope: Option<&'a str>,
    pub pattern: Option<&'a Pattern>,
}

impl From<Decision> for Ruling<'_> {
    fn from(decision: Decision) -> Self {
        Self { decision, by: None, scope: None, pattern: None }
    }
}

impl<'a> Ruling<'a> {
    pub fn once(decision: Decision, by: &'a Peer) -> Self {
        Self { by: Some(by), ..decision.into() }
    }

    pub fn log_event(&self, question: &Question) -> LogEvent {
        let lasts = self.scope.is_some() || question.topic == Topic::Read;
        LogEvent::Answer(LoggedAnswer {
            id: question.id,
            topic: question.topic,
            summary: question.summary.clone(),
            approved: self.decision == Decision::Approved,
            verdict: self.decision,
            scope: if lasts { AnswerScope::Task } else { AnswerScope::Once },
            by: self.by.map(|peer| peer.role.into()).unwrap_or_default(),
            pattern: self.scope.map(String::from),
            answerer: self.by.map(|peer| Answerer { uid: peer.uid, pid: peer.pid, process: peer.process.clone() }),
        })
    }
}

impl Approvals {
    /// `by` is who answers, and the one run whose questions they may answer, if it is not all.
    pub fn answer(&self, op: &Answer, by: (&Peer, Option<RunKey>), workspace: &Path) -> Result<AnswerReply> {
        match op.id {
            Some(id) => self.answer_one(id, op, by, workspace),
            None if op.approve && op.for_task => self.approve_latest(op, by, workspace),
            None => Err(Error::new(Code::InvalidArgument, "id is required", "Name the question to answer.")),
        }
    }

    fn answer_one(
        &self,
        id: QuestionId,
        op: &Answer,
        (by, only): (&Peer, Option<RunKey>),
        workspace: &Path,
    ) -> Result<AnswerReply> {
        let mut state = self.state.lock();
        let found = state.queue.get(id, Instant::now()).filter(|(_, grants)| grants.is_among(only));
        let (question, grants) = found.ok_or_else(|| unknown(id))?;
        let grants = Arc::clone(grants);
        let (scope, pattern) = scope_of(&question, op, workspace)?;
        if op.approve && scope.is_some() && pattern.is_none() {
            grants.allow_for_task(&question);
        }
        let matcher = pattern.as_ref().map(Pattern::matcher);
        // A no is not remembered, but it does reach all the questions that wait.
        let covers = |other: &Question| match &matcher {
            Some(matcher) => is_covered(other, &question, matcher),
            None if op.approve => grants.answers(other),
            None => other.topic == question.topic && other.task_pattern == scope,
        };
        let mut ended = state.queue.take(|asked| asked.question.id == id);
        ended.extend(
            state.queue.take(|other| scope.is_some() && Arc::ptr_eq(&other.grants, &grants) && covers(&other.question)),
        );
        if op.approve {
            let can_be_extended = scope.is_none() && matches!(question.topic, Topic::Tool | Topic::Verify);
            state.approved_once = can_be_extended.then_some((question, grants));
        }

        let answered = ended.iter().map(|asked| asked.question.clone()).collect();
        let decision = if op.approve { Decision::Approved } else { Decision::Denied };
        let scope = scope.filter(|_| op.approve);
        self.end(state, ended, &Ruling { decision, by: Some(by), scope: scope.as_deref(), pattern: pattern.as_ref() });
        Ok(AnswerReply { answered, pattern: scope })
    }

    /// Approves for the task every question that waits and can be so approved, else the latest that was approved once.
    fn approve_latest(
        &self,
        op: &Answer,
        (by, only): (&Peer, Option<RunKey>),
        workspace: &Path,
    ) -> Result<AnswerReply> {
        let waiting = self.pending(only).into_iter().filter(|question| question.task_pattern.is_some());
        // An answer fails if the one before it covered its question too.
        let replies = waiting.filter_map(|question| self.answer_one(question.id, op, (by, only), workspace).ok());
        let merge = |all: AnswerReply, next: AnswerReply| AnswerReply {
            answered: [all.answered, next.answered].concat(),
            ..all
        };
        if let Some(reply) = replies.reduce(merge) {
            return Ok(reply);
        }
        let mut state = self.state.lock();
        let (question, grants) = state.approved_once.take_if(|(_, grants)| grants.is_among(only)).ok_or_else(|| {
            let message = "no question waits, and no tool call was just approved";
            Error::new(Code::UnknownQuestion, message, "Try again when there is one.")
        })?;
        let pattern = question.task_pattern.clone();
        let ruling = Ruling { by: Some(by), scope: pattern.as_deref(), ..Decision::Approved.into() };
        self.events.log(ruling.log_event(&question));
        grants.allow_for_task(&question);
        Ok(AnswerReply { answered: vec![question], pattern })
    }
}

/// What the answer covers beyond this question: as text, and as a pattern too if that is a set of paths.
fn scope_of(question: &Question, op: &Answer, workspace: &Path) -> Result<(Option<String>, Option<Pattern>)> {
    let invalid = |message: String, hint| Err(Error::new(Code::InvalidArgument, message, hint));
    let path = question.file().filter(|_| question.is_about_files());
    match (path, op.pattern.as_ref().or(question.task_pattern.as_ref())) {
        _ if !op.for_task && op.pattern.is_none() => Ok((None, None)),
        (None, _) if op.pattern.is_some() => {
            invalid(format!("question {} is not about a path", question.id), "Answer it with no pattern.")
        }
        (_, None) => invalid(format!("question {} can only be answered once", question.id), "Answer it plainly."),
        (None, scope) => Ok((scope.cloned(), None)),
        (Some(path), Some(text)) => {
            let pattern = Pattern::parse(text, workspace)?;
            if pattern.is_taken_back() || !pattern.covers(&path) {
                return invalid(format!("the pattern {text:?} does not cover {path}"), "Give one that does.");
            }
            Ok((Some(text.clone()), Some(pattern)))
        }
    }
}

/// A yes to one check's read says nothing about another check.
fn is_covered(other: &Question, answered: &Question, matcher: &GlobSet) -> bool {
    let mut paths = other.path.iter().chain(&other.to).map(|path| path.to_path());
    other.topic == answered.topic
        && other.command == answered.command
        && paths.all(|path| path.is_some_and(|path| matcher.is_match(path.as_path())))
}

pub fn unknown(id: QuestionId) -> Error {
    Error::new(Code::UnknownQuestion, format!("no question {id} is waiting"), "It was answered, or it timed out.")
        .for_operator(
            "If it was asked, it has been answered, has timed out, or was about a file that has changed again. `safe-workflow pending` lists those that wait.",
        )
}
