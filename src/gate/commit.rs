//! Carries a plan out: the person's yes, then history's record, then the change, then what the gate must remember.

use safe_workflow_fs::{Errno, Kind};
use safe_workflow_fuse::{Caller, Edit, Mutation, Retry};

use super::grants::Asked;
use super::plan::{Judged, Plan, Step, Stop};
use super::{Change, Question};
use crate::history::{Intent, RecordError, Recorded};
use crate::rules::Class;
use crate::settings::ApprovalMode;

type Act<'a> = &'a mut dyn FnMut() -> Result<(), Errno>;

impl Plan<'_> {
    pub fn commit(self, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Judged<()> {
        // The yes that an earlier attempt used up still counts, unless the paths have changed since.
        let asked = self.question(false).map(|question| Asked::from(&question));
        if asked != retry.take() {
            self.clear_question(caller, mutation)?;
        }
        asked.into_iter().for_each(|asked| retry.keep(asked));
        let gate = self.gate;
        let recorded = match self.staged {
            None => self.record(retry, act)?,
            Some(path) => {
                let was_staged = gate.staging.holds(path);
                let expected = gate.staging.expect(path).map_err(|error| Stop::Unrecordable(path.clone(), error));
                let recorded = expected.and_then(|()| self.record(retry, act));
                gate.staging.settle(path, recorded.is_ok() || was_staged);
                recorded?
            }
        };
        self.remember(mutation);

        if let Some(reclaimed) = &recorded.reclaimed {
            gate.observer.reclaimed(reclaimed);
        }
        if let Some(outcome) = &self.outcome {
            let (op, is_news) = (self.op, recorded.is_news);
            let change =
                Change { op, path: &outcome.path, from: outcome.from, is_news, is_staging: outcome.is_staging };
            gate.observer.changed(caller, &change);
        }
        Ok(())
    }

    /// What a person must be asked, if anything.
    pub fn question(&self, is_waiting: bool) -> Option<Question> {
        let (path, basis) = self.asks.first()?;
        Some(Question {
            path: path.clone(),
            to: self.asks.get(1).map(|(to, _)| to.clone()),
            op: self.op,
            rule: self.rules.rule(*basis),
            check: None,
            pattern: basis.pattern.unwrap_or_default().to_owned(),
            is_waiting,
        })
    }

    /// A mutation never waits, as the kernel holds its directory meanwhile. It uses up a yes, or fails and asks for one.
    fn clear_question(&self, caller: Caller, mutation: &Mutation<'_>) -> Judged<()> {
        let Some((path, basis)) = self.asks.first() else { return Ok(()) };
        let grants = &self.gate.grants;
        if let Mutation::Edit { file, edit, .. } = mutation
            && grants.is_open_with_approval(file, *edit == Edit::Truncate(0))
        {
            return Ok(());
        }
        let Some(question) = self.question(false) else { return Ok(()) };
        if grants.take_once(&Asked::from(&question)) {
            if let Mutation::Edit { file, .. } = mutation
                && file.has_writer
            {
                grants.approve_handle(file.stat.id, false);
            }
            return Ok(());
        }
        if self.rules.approval_mode() != ApprovalMode::Deny {
            grants.queue(caller, question);
        }
        Err(self.refuse(path, *basis))
    }

    fn record(&self, retry: &mut Retry, act: Act<'_>) -> Judged<Recorded> {
        let recorded = match &self.steps[..] {
            [] => return act().map(|()| Recorded::default()).map_err(Stop::Failed),
            [step] => self.gate.history.record(&[intent(step)], retry, act),
            steps => self.gate.history.record(&steps.iter().map(intent).collect::<Vec<_>>(), retry, act),
        };
        recorded.map_err(|failure| match failure {
            RecordError::Act(errno) => Stop::Failed(errno),
            RecordError::Store(error) => {
                let path = self.outcome.as_ref().map(|outcome| outcome.path.as_ref().clone());
                Stop::Unrecordable(path.unwrap_or_default(), error)
            }
        })
    }

    fn remember(&self, mutation: &Mutation<'_>) {
        let gate = self.gate;
        if let Some(made) = self.parent.and_then(|dir| gate.survey.stat(dir)) {
            gate.parents.add(made.id);
        }
        match mutation {
            Mutation::Create { path, kind: Kind::File, .. } if !self.asks.is_empty() => {
                if let Some(created) = gate.survey.stat(path) {
                    gate.grants.approve_handle(created.id, false);
                }
            }
            Mutation::Remove { path, file } => {
                gate.staging.release(path);
                gate.unlinked.add(file.stat.id);
            }
            Mutation::Rename { from, to, other, exchange, .. } => {
                if !exchange {
                    gate.staging.release(from);
                    other.iter().for_each(|replaced| gate.unlinked.add(replaced.stat.id));
                }
                gate.survey.note_change(to);
            }
            _ => {}
        }
        // A leftover that is changed once the rules allow it is someone's file, and must not be cleared away.
        if let Some(outcome) = self.outcome.as_ref().filter(|outcome| !outcome.is_staging)
            && gate.staging.holds(&outcome.path)
            && self.rules.judge(&outcome.path, false, &self.facts()).class == Class::Recorded
        {
            gate.staging.release(&outcome.path);
        }
    }
}

fn intent<'s>(step: &'s Step<'_>) -> Intent<'s> {
    match *step {
        Step::Create(ref path) => Intent::Create { path },
        Step::Link { from, to } => Intent::Link { from, to },
        Step::Remove { ref path, lives_on, ref alias } => Intent::Remove { path, lives_on, alias: alias.as_deref() },
        Step::Rename { from, to, exchange } => Intent::Rename { from, to, exchange },
        Step::Edit { ref path, file, edit } => Intent::Edit { path, file: file.file, edit },
    }
}
