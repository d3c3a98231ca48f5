//! Judges an `open`. It is the one operation that can wait for a person, as it holds no lock in the kernel.

use std::sync::Arc;

use safe_workflow_fs::{Errno, Kind, WsPath};
use safe_workflow_fuse::{Access, Admission, Caller, Resume, Subject};

use super::Gate;
use super::plan::Plan;
use super::rejection::{FileOp, Judged, Rejection};
use crate::api::{Decision, Question};
use crate::approvals::OnDecision;
use crate::git::caller::{GitCommand, is_git};
use crate::rules::{Basis, Reading, RuleKind, Rules};
use crate::secrets;
use crate::settings::ApprovalMode;
use crate::shadows::Content;

const HOLDS_A_TOKEN: &str = "it has a token, and git would store it without";

impl Gate {
    pub(super) fn admit(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Judged<Admission> {
        // A file that lost its names from outside may have been forbidden. On ESTALE the kernel looks the path up again.
        if file.names.is_empty() && !file.has_writer && !self.unlinked.holds(file.stat.id) {
            return Err(Rejection::Failed(Errno::STALE));
        }
        let rules = &self.rules();
        // Git may write what it has checked out, but the person may have put a secret there since.
        let is_suspect = access.write && access.read && self.survey.is_checked_out(&file.stat);
        if let Some(path) = file.names.iter().find(|name| is_suspect && !self.may_read(name)) {
            let rule = rules.rule(self.survey.facts(rules).judge(path, false).basis);
            return Err(Rejection::Refused { path: path.clone(), op: FileOp::Read, rule });
        }
        if access.write { self.admit_writer(caller, file, rules) } else { self.admit_reader(caller, file, rules) }
    }

    /// What may be changed may be read.
    fn admit_writer(&self, caller: Caller, file: &Subject<'_>, rules: &Rules) -> Judged<Admission> {
        let plan = Plan::of_open(self, rules, caller, file)?;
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
        let reporter = Arc::clone(&self.reporter);
        Ok(self.defer(caller, question, move |decision| match decision {
            Decision::Approved => {
                grants.approve_handle(file, true);
                Resume::Admit
            }
            Decision::Interrupted => Resume::Refuse,
            _ => {
                reporter.rejected(caller, rejection, None);
                Resume::Refuse
            }
        }))
    }

    fn admit_reader(&self, caller: Caller, file: &Subject<'_>, rules: &Rules) -> Judged<Admission> {
        let (root, top) = (self.survey.root(), &rules.settings().workspace);
        let in_git = file.names.iter().find(|name| rules.in_git_dir(name).is_some() || rules.is_git_index(name));
        if let Some(admission) = in_git.and_then(|name| self.foresee(caller, file, (root, top, name), rules)) {
            return Ok(admission);
        }
        let facts = self.survey.facts(rules);
        let readings = file.names.iter().map(|name| (name, facts.reading(name, Some(&file.stat))));
        let is_named = |name: &WsPath| secrets::secret_file(name.name().as_encoded_bytes()).is_some();
        match readings.max_by_key(|(name, reading)| (reading.strictness(), is_named(name))) {
            None | Some((_, Reading::Plain)) => Ok(Admission::Granted),
            Some((path, Reading::Masked)) if self.shadows.get(path).is_some() => Ok(Admission::Granted),
            Some((path, Reading::Masked)) => match masked(file) {
                Admission::Substituted(_) if rules.in_git_dir(path).is_none() && would_store(caller) => {
                    let rule = Basis::built_in(RuleKind::Forbidden, Some(HOLDS_A_TOKEN)).into();
                    Err(Rejection::Refused { path: path.clone(), op: FileOp::Read, rule })
                }
                admission => Ok(admission),
            },
            Some((path, Reading::Refused(basis))) => {
                let admission = self.admit_check(caller, (path, file), basis, rules);
                admission.map_or_else(|| self.stand_in(caller, (path, file), basis, rules), Ok)
            }
        }
    }

    /// A check may ask to read a forbidden file. `None` for any other reader, and after a no.
    fn admit_check(
        &self,
        caller: Caller,
        (path, file): (&WsPath, &Subject<'_>),
        basis: Basis<'_>,
        rules: &Rules,
    ) -> Option<Admission> {
        let may_ask = basis.kind == RuleKind::Forbidden && rules.approval_mode() == ApprovalMode::Ask;
        let is_mere_link = file.stat.kind == Kind::Symlink
            && basis.is_for_secrets()
            && self.survey.aliases().leads_inside(rules, path);
        let check = (may_ask && !is_mere_link).then(|| self.reporter.checks().of_process(caller.pid))??;
        let (question, path) = (Question::about_read(check.command(), path, &rules.rule(basis)), path.clone());
        if self.grants.answers(&question) {
            let secret = basis.is_for_secrets().then(|| Content::of(file.file).ok()).flatten();
            check.keep_out_of_output(secret.map(|it| secrets::values_in(&it.bytes)).unwrap_or_default());
            return Some(Admission::Granted);
        }
        // Git has no use for the values, and would store them.
        (check.may_ask(&path) && !is_git(caller.pid)).then(|| {
            self.defer(caller, question, move |decision| {
                if !matches!(decision, Decision::Approved | Decision::Interrupted) {
                    check.note_refused(path);
                }
                if decision == Decision::Interrupted { Resume::Refuse } else { Resume::AskAgain }
            })
        })
    }

    /// Refuses a reader. A loader would crash at that, so where the file has a stand-in it gets that.
    fn stand_in(
        &self,
        caller: Caller,
        (path, file): (&WsPath, &Subject<'_>),
        basis: Basis<'_>,
        rules: &Rules,
    ) -> Judged<Admission> {
        let rejection = Rejection::Refused { path: path.clone(), op: FileOp::Read, rule: rules.rule(basis) };
        if !basis.is_for_secrets() || !basis.pattern.is_some_and(secrets::has_stand_in) {
            return Err(rejection);
        }
        let shown = match file.stat.kind {
            Kind::Symlink if self.survey.aliases().leads_inside(rules, path) => return Ok(Admission::Granted),
            // Git looks again at what it has just written, before its index has it.
            _ if self.survey.is_checked_out(&file.stat) && would_store(caller) => {
                return Err(Rejection::Failed(Errno::PERM));
            }
            _ if would_store(caller) => return Err(rejection),
            Kind::Symlink => b"/dev/null".into(),
            _ => match Content::of(file.file) {
                Ok(content) => secrets::stand_in(&content.bytes),
                Err(_) => return Err(rejection),
            },
        };
        self.report(caller, rejection);
        Ok(Admission::Substituted(shown))
    }

    /// Makes the `open` wait for the answer to `question`. `then` says from the decision how it goes on.
    fn defer(
        &self,
        caller: Caller,
        question: Question,
        then: impl FnOnce(Decision) -> Resume + Send + 'static,
    ) -> Admission {
        let reporter = Arc::clone(&self.reporter);
        Admission::Deferred(Box::new(move |resume| {
            let waiter: OnDecision = Box::new(move |decision| resume(then(decision)));
            let waiter_id = reporter.ask(caller, question, Some(waiter));
            Box::new(move || waiter_id.into_iter().for_each(|waiter_id| reporter.withdraw(waiter_id)))
        }))
    }
}

/// Whether it is a git that would put what it is shown into an index or a commit.
fn would_store(caller: Caller) -> bool {
    GitCommand::of(caller.pid).is_some_and(|command| !command.only_compares())
}

/// Admits a reader to a file of settings, less its tokens.
pub(super) fn masked(file: &Subject<'_>) -> Admission {
    match (file.stat.kind == Kind::File).then(|| secrets::masked_file(file.file, file.stat.size)).transpose() {
        Ok(masked) => masked.flatten().map_or(Admission::Granted, Admission::Substituted),
        Err(cause) => Admission::Refused(Errno::from_io_error(&cause).unwrap_or(Errno::FBIG)),
    }
}
