//! Judges an `open`. It is the one operation that can wait for a person, as it holds no lock in the kernel.

use std::sync::Arc;

use safe_workflow_fs::{Errno, Kind};
use safe_workflow_fuse::{Access, Admission, Caller, Subject};

use super::Gate;
use super::plan::Plan;
use super::rejection::{FileOp, Judged, Rejection};
use crate::api::{Decision, Question};
use crate::approvals::OnDecision;
use crate::rules::{Reading, RuleKind, Rules};
use crate::secrets;
use crate::settings::ApprovalMode;

impl Gate {
    pub(super) fn admit(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Judged<Admission> {
        // A file that lost its names from outside may have been forbidden. On ESTALE the kernel looks the path up again.
        if file.names.is_empty() && !file.has_writer && !self.unlinked.holds(file.stat.id) {
            return Err(Rejection::Failed(Errno::STALE));
        }
        let rules = &self.rules();
        if access.write { self.admit_writer(caller, file, rules) } else { self.admit_reader(caller, file, rules) }
    }

    /// What may be changed may be read.
    fn admit_writer(&self, caller: Caller, file: &Subject<'_>, rules: &Rules) -> Judged<Admission> {
        let plan = Plan::of_open(self, rules, file)?;
        plan.divert(caller, |diversion| diversion.file_changes(file, 0))?;
        let Some((question, rejection)) = plan.question() else { return Ok(Admission::Granted) };
        let (grants, file) = (Arc::clone(&self.grants), file.stat.id);
        if grants.take_once(&question) {
            grants.approve_handle(file, true);
            return Ok(Admission::Granted);
        }
        if rules.approval_mode() == ApprovalMode::Deny {
            return Err(rejection);
        }
        Ok(self.defer(caller, question, rejection, move |decision| {
            if decision == Decision::Approved {
                grants.approve_handle(file, true);
            }
        }))
    }

    /// A check may ask to read a forbidden file, since some test runners will not start beside an unreadable `.env`.
    fn admit_reader(&self, caller: Caller, file: &Subject<'_>, rules: &Rules) -> Judged<Admission> {
        let facts = self.survey.facts(rules);
        let readings = file.names.iter().map(|name| (name, facts.reading(name, Some(&file.stat))));
        let (path, basis) = match readings.max_by_key(|(_, reading)| reading.strictness()) {
            None | Some((_, Reading::Plain)) => return Ok(Admission::Granted),
            Some((path, Reading::Masked)) if self.shadows.get(path).is_some() => return Ok(Admission::Granted),
            Some((_, Reading::Masked)) => return Ok(masked(file)),
            Some((path, Reading::Refused(basis))) => (path, basis),
        };
        let rejection = Rejection::Refused { path: path.clone(), op: FileOp::Read, rule: rules.rule(basis) };
        let may_ask = basis.kind == RuleKind::Forbidden && rules.approval_mode() == ApprovalMode::Ask;
        let Some(check) = may_ask.then(|| self.reporter.checks().of_process(caller.pid)).flatten() else {
            return Err(rejection);
        };
        let (question, path) = (Question::about_read(check.command(), path, &rules.rule(basis)), path.clone());
        if self.grants.answers(&question) {
            return Ok(Admission::Granted);
        }
        if !check.may_ask(&path) {
            return Err(rejection);
        }
        Ok(self.defer(caller, question, rejection, move |decision| {
            if !matches!(decision, Decision::Approved | Decision::Interrupted) {
                check.note_refused(path);
            }
        }))
    }

    /// Makes the `open` wait for the answer to `question`. `note` learns the decision first.
    fn defer(
        &self,
        caller: Caller,
        question: Question,
        rejection: Rejection,
        note: impl FnOnce(Decision) + Send + 'static,
    ) -> Admission {
        let (reporter, grants) = (Arc::clone(&self.reporter), Arc::clone(&self.grants));
        Admission::Deferred(Box::new(move |finish_open| {
            let told = Arc::clone(&reporter);
            let waiter: OnDecision = Box::new(move |decision| {
                note(decision);
                if !matches!(decision, Decision::Approved | Decision::Interrupted) {
                    told.rejected(caller, rejection);
                }
                finish_open(decision == Decision::Approved);
            });
            let waiter_id = reporter.ask(caller, question, &grants, Some(waiter));
            Box::new(move || waiter_id.into_iter().for_each(|waiter_id| reporter.withdraw(waiter_id)))
        }))
    }
}

/// Admits a reader to a file of settings, less its tokens.
pub(super) fn masked(file: &Subject<'_>) -> Admission {
    match (file.stat.kind == Kind::File).then(|| secrets::masked_file(file.file, file.stat.size)).transpose() {
        Ok(masked) => masked.flatten().map_or(Admission::Granted, Admission::Substituted),
        Err(cause) => Admission::Refused(Errno::from_io_error(&cause).unwrap_or(Errno::FBIG)),
    }
}
