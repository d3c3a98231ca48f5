//! What the gate reports, turned into log lines, refusals, questions and stale evidence.
//!
//! This runs on the filesystem's request threads. Its locks are leaves: none is held while another is taken, except the
//! log's. With no evidence to keep, an open or a repeated write takes none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use safe_workflow_fs::{Stat, WsPath};
use safe_workflow_fuse::Caller;

use super::approvals::{Approvals, Waiter};
use super::process::{self, Names};
use super::refusals::Refusals;
use super::running_checks::RunningChecks;
use super::session::Peer;
use crate::api::Reclaimed;
use crate::api::Refusal;
use crate::audit::{self, Audit, Denied};
use crate::error::Error;
use crate::gate::{self, Answer, CheckRun, Observer};
use crate::rules::{Rule, RuleKind};
use crate::text::{JsonPath, counted};
use crate::workflow::{Evidence, Question, Topic, Verdict, shorten};

/// A shell's child has the shell's name until it calls `exec`, a moment after it opens its redirections.
const NAME_LIFETIME: Duration = Duration::from_millis(20);

const MORE_ROOM: &str = "A larger --max-store-size keeps more.";

pub struct Monitor {
    pub audit: Arc<Audit>,
    pub approvals: Arc<Approvals>,
    pub refusals: Mutex<Refusals>,
    pub checks: RunningChecks,
    /// What went from history to make room, in all.
    reclaimed: Mutex<Reclaimed>,
    evidence: Mutex<Evidence>,
    /// Follows [`Evidence::is_watching`].
    is_watching: AtomicBool,
    names: Names,
}

impl Monitor {
    pub fn new(audit: Arc<Audit>, approval_timeout: Duration) -> Self {
        Self {
            approvals: Arc::new(Approvals::new(Arc::clone(&audit), approval_timeout)),
            audit,
            refusals: Mutex::default(),
            checks: RunningChecks::default(),
            reclaimed: Mutex::default(),
            evidence: Mutex::default(),
            is_watching: AtomicBool::new(false),
            names: Names::new(NAME_LIFETIME),
        }
    }

    pub fn evidence<T>(&self, visit: impl FnOnce(&mut Evidence) -> T) -> T {
        let mut evidence = self.evidence.lock();
        let result = visit(&mut evidence);
        self.is_watching.store(evidence.is_watching(), Ordering::SeqCst);
        result
    }

    pub fn log(&self, kind: &'static str, fields: impl serde::Serialize) {
        self.audit.append(kind, fields);
        self.approvals.stir();
    }

    /// For the person, if history has had to go.
    pub fn history_warning(&self) -> Option<String> {
        let Reclaimed { merged_checkpoints: merged, dropped_checkpoints: dropped, .. } = *self.reclaimed.lock();
        let lost = format!("{} merged, {dropped} dropped", counted(merged, "checkpoint"));
        (merged + dropped > 0).then(|| format!("History reached its size limit: {lost}. {MORE_ROOM}"))
    }

    /// Logs the refusal of a request on the socket, whose sender is told in its result.
    pub fn refuse_request(&self, peer: &Peer, op: &str, rule: &str) {
        self.log_denied((&WsPath::root()).into(), op, rule, peer.pid, &peer.process);
    }

    pub fn log_denied(&self, path: JsonPath, op: &str, rule: &str, pid: u32, process: &str) {
        self.audit.denied(Denied { path, op: op.into(), rule: rule.into(), pid, process: process.into() });
        self.approvals.stir();
    }

    fn refuse(&self, caller: Caller, path: &WsPath, op: &str, rule: String, hints: (String, Option<String>)) {
        let (pid, process, (hint, operator_hint)) = (caller.pid, process::name(caller.pid), hints);
        self.log_denied(path.into(), op, &rule, pid, &process);
        let (path, op, at) = (path.into(), op.into(), Timestamp::now());
        self.refusals.lock().add(Refusal { path, op, rule, pid, process, count: 1, at, hint, operator_hint });
    }
}

impl Observer for Monitor {
    fn refused(&self, caller: Caller, gate::Refusal { path, op, rule }: &gate::Refusal) {
        self.refuse(caller, path, op.as_str(), rule.to_string(), (rule.reason(), remedy(rule, path)));
    }

    fn changed(&self, caller: Caller, change: &gate::Change<'_>) {
        if change.is_staging {
            return;
        }
        if self.is_watching.load(Ordering::SeqCst) {
            let by = self.checks.run_of(caller.pid).map(|run| run.id);
            self.evidence(|evidence| evidence.changed(change.path, by));
        }
        if change.is_news {
            self.audit.change(&audit::Change {
                path: change.from.unwrap_or(change.path).into(),
                op: change.op.to_string(),
                to: change.from.map(|_| change.path.to_string()),
                pid: caller.pid,
                process: self.names.get(caller.pid, || process::name(caller.pid).into()).to_string(),
            });
        }
        self.approvals.stir();
    }

    fn opened(&self, caller: Caller, path: &WsPath, stat: &Stat) {
        if let Some(run) = self.checks.run_of(caller.pid) {
            self.evidence.lock().opened(run.id, path, stat);
        }
    }

    fn check_of(&self, caller: Caller) -> Option<CheckRun> {
        self.checks.run_of(caller.pid).map(|run| CheckRun { id: run.id.0, command: run.command.clone() })
    }

    fn ask(&self, caller: Caller, question: gate::Question, reply: gate::Reply) -> gate::Withdraw {
        let check = self.checks.run_of(caller.pid);
        let call_id = check.as_ref().and_then(|check| check.call_id.clone());
        let question =
            Question { pid: caller.pid, process: process::name(caller.pid), call_id, ..file_question(&question) };
        let waiter: Waiter = Box::new(move |verdict, pattern| {
            reply(match verdict {
                Verdict::Approved => pattern.cloned().map_or(Answer::Once, Answer::Task),
                _ => Answer::No,
            });
        });
        let (ticket, question) = self.approvals.ask(question, waiter).unzip();
        if let (Some(check), Some(question)) = (check, question) {
            check.tell(question);
        }
        let approvals = Arc::clone(&self.approvals);
        Box::new(move || ticket.into_iter().for_each(|ticket| approvals.withdraw(ticket)))
    }

    fn store_failed(&self, caller: Caller, path: &WsPath, error: &Error) {
        let fix = error.operator_hint.clone().unwrap_or_else(|| error.hint.clone());
        // The log is the person's, so its line has the fix that the agent's copy lacks.
        let (rule, process) = (format!("it could not be recorded: {}", error.message), process::name(caller.pid));
        self.log_denied(path.into(), "change", &format!("{rule}. {fix}"), caller.pid, &process);
        self.refusals.lock().add(Refusal {
            path: path.into(),
            op: "change".into(),
            rule,
            pid: caller.pid,
            process,
            count: 1,
            at: Timestamp::now(),
            hint:
                "The guard makes no change that it cannot undo, and its history cannot take this one. Tell the person."
                    .into(),
            operator_hint: Some(fix),
        });
    }

    fn reclaimed(&self, reclaimed: &Reclaimed) {
        let mut line = serde_json::json!(reclaimed);
        line["fix"] = MORE_ROOM.into();
        self.log("reclaim", line);
        let mut total = self.reclaimed.lock();
        total.merged_checkpoints += reclaimed.merged_checkpoints;
        total.dropped_checkpoints += reclaimed.dropped_checkpoints;
    }
}

fn remedy(rule: &Rule, path: &WsPath) -> Option<String> {
    match rule.kind {
        RuleKind::Ask => Some("`safe-workflow watch` shows such questions, and they wait while it is open.".into()),
        _ => rule.remedy(path),
    }
}

pub fn file_question(gate::Question { path, to, op, rule, check, pattern, is_waiting }: &gate::Question) -> Question {
    let question = match (check, to) {
        (Some(check), _) => {
            let summary = format!("Let the check `{}` read {path}? Its output goes to the model.", shorten(check, 120));
            Question::new(Topic::Read, op.as_str(), &summary, rule.to_string())
                .with_details(["A yes lasts for the task, and covers only this check's processes."])
                .with_details(super::wording::command_lines(check))
        }
        (None, to) => {
            let summary = to.as_ref().map_or_else(|| format!("{op} {path}"), |to| format!("{op} {path} to {to}"));
            Question::new(Topic::Path, op.as_str(), &format!("Allow: {summary}"), rule.to_string())
                .with_details((!is_waiting).then_some("It has been refused for now. After a yes, a retry passes."))
        }
    };
    Question {
        path: Some(path.into()),
        to: to.as_ref().map(Into::into),
        command: check.clone(),
        task_pattern: Some(pattern.clone()),
        retry: !is_waiting,
        ..question
    }
}
