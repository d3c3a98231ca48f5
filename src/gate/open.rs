//! Judges an `open`. It is the one operation that can wait for a person, as it holds no lock in the kernel.

use std::sync::Arc;

use safe_workflow_fs::{Errno, WsPath};
use safe_workflow_fuse::{Access, Admission, Caller, Subject};

use super::plan::{Judged, Plan, Stop};
use super::{Gate, Op, Question, Refusal};
use crate::rules::{Basis, RuleKind, Rules};
use crate::settings::{ApprovalMode, Pattern};

impl Gate {
    pub(super) fn admit(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Judged<Admission> {
        let rules = self.rules();
        // A file that lost its names from outside may have been forbidden. On ESTALE the kernel looks the path up again.
        if file.names.is_empty() && !file.has_writer && !self.unlinked.holds(file.stat.id) {
            return Err(Stop::Failed(Errno::STALE));
        }
        let deferred = match access.write {
            true => self.admit_writer(caller, file, &rules)?,
            false => self.admit_reader(caller, file, &rules)?,
        };
        if let Some(path) = file.names.first() {
            self.observer.opened(caller, path, &file.stat);
        }
        Ok(deferred.unwrap_or(Admission::Granted))
    }

    /// What may be changed may be read.
    fn admit_writer(&self, caller: Caller, file: &Subject<'_>, rules: &Rules) -> Judged<Option<Admission>> {
        let mut plan = Plan::new(self, rules, Op::Write);
        plan.strictest_of_all(file)?;
        let Some(question) = plan.question(true) else { return Ok(None) };
        if self.grants.take_once(&(&question).into()) {
            self.grants.approve_handle(file.stat.id, true);
            return Ok(None);
        }
        if rules.approval_mode() == ApprovalMode::Deny {
            return Err(Stop::Refused(Refusal { path: question.path, op: question.op, rule: question.rule }));
        }
        let (grants, file) = (Arc::clone(&self.grants), file.stat.id);
        Ok(Some(Admission::Deferred(Box::new(move |waiter| grants.ask_to_write(caller, question, file, waiter)))))
    }

    fn admit_reader(&self, caller: Caller, file: &Subject<'_>, rules: &Rules) -> Judged<Option<Admission>> {
        let facts = self.survey.facts(rules);
        let refusals = file.names.iter().filter_map(|name| Some((name, rules.read_refusal(name, &facts)?)));
        let Some((path, basis)) = refusals.max_by_key(|(_, basis)| basis.kind == RuleKind::Store) else {
            return Ok(None);
        };
        self.admit_check(caller, path, basis, rules)
    }

    /// Test runners load `.env`, and some will not start if it is there and unreadable.
    fn admit_check(&self, caller: Caller, path: &WsPath, basis: Basis<'_>, rules: &Rules) -> Judged<Option<Admission>> {
        let rule = rules.rule(basis);
        let refused = |rule| Err(Stop::Refused(Refusal { path: path.clone(), op: Op::Read, rule }));
        let may_ask = basis.kind == RuleKind::Forbidden && rules.approval_mode() == ApprovalMode::Ask;
        let Some(check) = may_ask.then(|| self.observer.check_of(caller)).flatten() else { return refused(rule) };
        match self.grants.may_check_read(&check, path) {
            Some(true) => Ok(None),
            Some(false) => refused(rule),
            None => {
                let question = Question {
                    path: path.clone(),
                    to: None,
                    op: Op::Read,
                    rule,
                    check: Some(check.command.clone()),
                    pattern: Pattern::spell(path),
                    is_waiting: true,
                };
                let grants = Arc::clone(&self.grants);
                Ok(Some(Admission::Deferred(Box::new(move |waiter| {
                    grants.ask_to_read(caller, check, question, waiter)
                }))))
            }
        }
    }
}
