//! Tells others what the gate did: the log, the list of refusals, the running checks, and the person who must answer.
//!
//! This runs on the filesystem's request threads, so it never waits and never touches the mount.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use safe_workflow_fs::{Errno, WsPath};
use safe_workflow_fuse::Caller;

use super::refusals::Refusals;
use super::rejection::{FileOp, Rejection};
use crate::api::{Denied, Lift, LogEvent, LoggedChange, Question, Reclaimed, Refusal};
use crate::approvals::{Approvals, Grants, OnDecision, WaiterId};
use crate::authors::{Author, Authors};
use crate::checks::Checks;
use crate::error::Code;
use crate::events::Events;
use crate::process;
use crate::rules::{RuleKind, remedy_outside};
use crate::text::{JsonPath, counted};

const MAX_NEWLY_HELD: usize = 100;

const MORE_ROOM: &str = "A larger --max-store-size keeps more.";
const WHERE_TO_ANSWER: &str = "`safe-workflow watch` shows such questions, and they wait while it is open.";
const UNRECORDABLE: &str =
    "The guard makes no change that it cannot undo, and its history cannot take this one. Tell the person.";

pub struct Reporter {
    events: Arc<Events>,
    approvals: Arc<Approvals>,
    grants: Arc<Grants>,
    checks: Checks,
    refusals: Refusals,
    /// How many checkpoints were merged, and how many dropped, to make room.
    reclaimed: Mutex<(usize, usize)>,
    authors: Authors,
    /// The held paths of which the model has not been told.
    newly_held: Mutex<Vec<WsPath>>,
}

impl Reporter {
    pub fn new(events: Arc<Events>, approvals: Arc<Approvals>, grants: Arc<Grants>) -> Self {
        let (checks, refusals, reclaimed, newly_held) = Default::default();
        Self { events, approvals, grants, checks, refusals, reclaimed, newly_held, authors: Authors::default() }
    }

    pub fn author(&self, caller: Caller) -> Arc<Author> {
        self.authors.of(caller.pid)
    }

    pub fn authors(&self) -> &Authors {
        &self.authors
    }

    pub fn checks(&self) -> &Checks {
        &self.checks
    }

    pub fn refusals(&self) -> &Refusals {
        &self.refusals
    }

    /// For the person, if history has had to go.
    pub fn history_warning(&self) -> Option<String> {
        let (merged, dropped) = *self.reclaimed.lock();
        let lost = format!("{} merged, {dropped} dropped", counted(merged, "checkpoint"));
        (merged + dropped > 0).then(|| format!("History reached its size limit: {lost}. {MORE_ROOM}"))
    }

    /// Returns the errno for the caller.
    pub(super) fn rejected(&self, caller: Caller, rejection: Rejection, lift: Option<Lift>) -> Errno {
        let mut logged_fix = String::new();
        let (errno, path, op, rule, hint, operator_hint) = match rejection {
            Rejection::Failed(errno) => return errno,
            Rejection::Refused { path, op, rule } => {
                let fix = if rule.kind == RuleKind::Ask { Some(WHERE_TO_ANSWER.into()) } else { rule.remedy(&path) };
                (Errno::PERM, JsonPath::from(&path), op.name(), rule.to_string(), rule.reason(), fix)
            }
            Rejection::RefusedOutside { path, op, rule } => {
                let fix = lift.as_ref().map(remedy_outside);
                (Errno::PERM, path.as_path().into(), op.name(), rule.to_string(), rule.reason(), fix)
            }
            Rejection::Unrecordable(path, error) => {
                let errno = if error.code == Code::StoreFull { Errno::NOSPC } else { Errno::IO };
                let (rule, fix) =
                    (format!("it could not be recorded: {error}"), error.operator_hint.unwrap_or(error.hint));
                // The log is the person's, so its line has the fix that the agent's copy lacks.
                logged_fix = format!(". {fix}");
                (errno, (&path).into(), "change".into(), rule, UNRECORDABLE.into(), Some(fix))
            }
        };
        let (pid, process, at) = (caller.pid, process::name(caller.pid), Timestamp::now());
        let logged_rule = format!("{rule}{logged_fix}");
        self.events.log(Denied {
            path: path.clone(),
            op: op.clone(),
            rule: logged_rule,
            pid,
            process: process.clone(),
            lift: lift.clone(),
            run: self.grants.named_run(),
        });
        self.refusals.add(Refusal { path, op, rule, pid, process, count: 1, at, hint, operator_hint, lift }, false);
        errno
    }

    /// Called for every write to a recorded path. Only the first since a checkpoint, which `is_news`, is logged.
    pub(super) fn changed(&self, caller: Caller, op: FileOp, path: &WsPath, from: Option<&WsPath>, is_news: bool) {
        if !is_news {
            return self.events.note_activity();
        }
        self.events.log(LogEvent::Change(LoggedChange {
            path: from.unwrap_or(path).into(),
            op: op.name(),
            to: from.map(|_| path.to_string()),
            pid: caller.pid,
            process: self.author(caller).name.clone(),
            run: self.grants.named_run(),
        }));
    }

    /// `path` has got its shadow.
    pub(super) fn held(&self, caller: Caller, op: FileOp, path: &WsPath) {
        let (op, process, run) = (op.name(), self.author(caller).name.clone(), self.grants.named_run());
        self.events.log(LogEvent::Held(LoggedChange {
            path: path.into(),
            op,
            to: None,
            pid: caller.pid,
            process,
            run,
        }));
        let mut newly_held = self.newly_held.lock();
        newly_held.truncate(MAX_NEWLY_HELD);
        newly_held.push(path.clone());
    }

    pub fn take_newly_held(&self) -> Vec<WsPath> {
        std::mem::take(&mut self.newly_held.lock())
    }

    pub(super) fn note_activity(&self) {
        self.events.note_activity();
    }

    pub(super) fn reclaimed(&self, reclaimed: Reclaimed) {
        let mut total = self.reclaimed.lock();
        *total = (total.0 + reclaimed.merged_checkpoints, total.1 + reclaimed.dropped_checkpoints);
        drop(total);
        self.events.log(LogEvent::Reclaim { reclaimed, fix: MORE_ROOM.into() });
    }

    /// If a check's process asks, whoever started the check is told of the question too, and its clock stops while it waits.
    pub(super) fn ask(&self, caller: Caller, question: Question, waiter: Option<OnDecision>) -> Option<WaiterId> {
        let check = self.checks.of_process(caller.pid);
        let call_id = check.as_ref().and_then(|check| check.call_id());
        let question = Question { pid: caller.pid, process: process::name(caller.pid), call_id, ..question };
        let waiter = waiter.map(|waiter| -> OnDecision {
            let Some(check) = check.clone() else { return waiter };
            check.pause_clock();
            Box::new(move |decision| {
                check.resume_clock();
                waiter(decision);
            })
        });
        let (waiter_id, question) = self.approvals.ask(question, &self.grants, waiter)?;
        check.inspect(|check| check.tell(question));
        Some(waiter_id)
    }

    pub(super) fn withdraw(&self, waiter_id: WaiterId) {
        self.approvals.withdraw(waiter_id, true);
    }
}
