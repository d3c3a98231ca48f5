//! Carries a plan out: the person's yes, then history's record, then the change, then what the gate must remember.

use std::os::fd::AsFd;

use safe_workflow_fs::Kind;
use safe_workflow_fuse::{Act, Caller, Edit, Mutation, Retry};

use super::{OwnedIntent, Plan};
use crate::approvals::Preview;
use crate::gate::rejection::{Judged, Rejection};
use crate::history::{Intent, RecordError, Recorded};
use crate::rules::Class;
use crate::settings::ApprovalMode;

pub fn commit(plan: &Plan<'_>, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Judged<()> {
    if plan.divert(caller, |diversion| diversion.mutation(mutation))? {
        return Err(Rejection::Failed(retry.after(|| ())));
    }
    use_consent(plan, caller, mutation, retry)?;
    let gate = plan.gate;
    let recorded = match plan.judge.staged() {
        None => record(plan, caller, retry, act)?,
        Some(path) => {
            let was_staged = gate.staging.holds(path);
            let expected = gate.staging.expect(path).map_err(|error| Rejection::Unrecordable(path.clone(), error));
            let recorded = expected.and_then(|()| record(plan, caller, retry, act));
            gate.staging.settle(path, recorded.is_ok() || was_staged);
            recorded?
        }
    };
    remember(plan, mutation);
    if let held @ [first, ..] = plan.judge.held() {
        gate.shadows.note_made(mutation).map_err(|error| Rejection::Unrecordable(first.clone(), error))?;
        gate.reporter.checks().note_change(caller.pid, held.iter().filter(|path| !plan.judge.is_scratch(path)));
        gate.reporter.note_activity();
    }

    if let Some(reclaimed) = recorded.reclaimed {
        gate.reporter.reclaimed(reclaimed);
    }
    if let Some(effect) = plan.effect.as_ref().filter(|effect| !effect.is_staging) {
        let paths = effect.from.into_iter().chain([&*effect.path]).filter(|path| !plan.rules.is_bookkeeping(path));
        gate.reporter.checks().note_change(caller.pid, paths);
        gate.reporter.changed(caller, plan.op, &effect.path, effect.from, recorded.is_news);
    }
    Ok(())
}

/// A mutation never waits, as the kernel holds its directory meanwhile. It uses up a yes, or fails and asks for one.
fn use_consent(plan: &Plan<'_>, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry) -> Judged<()> {
    let Some((question, rejection)) = plan.judge.question() else { return Ok(()) };
    let (grants, paths) = (&plan.gate.grants, (question.path.clone(), question.to.clone()));
    let edited = if let Mutation::Edit { file, edit, .. } = mutation { Some((file, edit)) } else { None };
    // The yes that an earlier attempt used up still counts, unless the paths have changed since.
    let has_consent = retry.take().as_ref() == Some(&paths)
        || edited.is_some_and(|(file, edit)| grants.is_open_with_approval(file, *edit == Edit::Truncate(0)));
    let question = if has_consent { question } else { question.for_retry().showing(preview(plan, mutation)) };
    if !has_consent && !grants.take_once(&question) {
        if plan.rules.approval_mode() != ApprovalMode::Deny {
            plan.gate.reporter.ask(caller, question, None);
        }
        return Err(rejection);
    }
    if let Some((file, _)) = edited.filter(|(file, _)| file.has_writer && !has_consent) {
        grants.approve_handle(file.stat.id, false);
    }
    retry.keep(paths);
    Ok(())
}

/// What the mutation does to a file's content, where that is known before it is made.
fn preview(plan: &Plan<'_>, mutation: &Mutation<'_>) -> Option<Preview> {
    match mutation {
        // A file that only moves away from an ask path keeps its content.
        Mutation::Rename { from, other: None, .. } if plan.judge.asks_about(from) => None,
        Mutation::Rename { file, other, .. } => Preview::of_files(other.as_ref(), Some(file)),
        Mutation::Link { file, .. } => Preview::of_files(None, Some(file)),
        Mutation::Remove { file, .. } => Preview::of_files(Some(file), None),
        Mutation::Edit { file, edit: Edit::Truncate(size), .. } => Some(Preview::of_sizes(file.stat.size, *size)),
        _ => None,
    }
}

fn record(plan: &Plan<'_>, caller: Caller, retry: &mut Retry, act: Act<'_>) -> Judged<Recorded> {
    let author = || plan.gate.reporter.author(caller);
    let recorded = match &plan.steps[..] {
        [] => return act().map(|_| Recorded::default()).map_err(Rejection::Failed),
        [step] => plan.gate.history.record(&author(), &[intent(step)], retry, act),
        steps => plan.gate.history.record(&author(), &steps.iter().map(intent).collect::<Vec<_>>(), retry, act),
    };
    recorded.map_err(|failure| match failure {
        RecordError::Act(errno) => Rejection::Failed(errno),
        RecordError::Store(error) => {
            let path = plan.effect.as_ref().map(|effect| effect.path.as_ref().clone());
            Rejection::Unrecordable(path.unwrap_or_default(), error)
        }
    })
}

fn remember(plan: &Plan<'_>, mutation: &Mutation<'_>) {
    let gate = plan.gate;
    if let Some(made) = plan.judge.parent().and_then(|dir| gate.survey.stat(dir)) {
        gate.parents.add(made.id);
    }
    if let Mutation::Create { path, .. } = mutation {
        gate.survey.note_created(path);
    }
    match mutation {
        Mutation::Create { path, kind: Kind::File, .. } if plan.judge.needs_answer() => {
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
    if let Some(effect) = plan.effect.as_ref().filter(|effect| !effect.is_staging)
        && gate.staging.holds(&effect.path)
        && plan.rules.judge(&effect.path, false, &plan.judge.facts()).class == Class::Recorded
    {
        gate.staging.release(&effect.path);
    }
}

fn intent<'s>(step: &'s OwnedIntent<'_>) -> Intent<'s> {
    match *step {
        OwnedIntent::Create(ref path) => Intent::Create { path },
        OwnedIntent::Link { from, to } => Intent::Link { from, to },
        OwnedIntent::Remove { ref path, lives_on, ref alias } => {
            Intent::Remove { path, lives_on, alias: alias.as_deref() }
        }
        OwnedIntent::Rename { from, to, exchange } => Intent::Rename { from, to, exchange },
        OwnedIntent::Edit { ref path, file, edit, data } => Intent::Edit { path, file: file.file, edit, data },
        OwnedIntent::Save { ref path, ref file } => {
            Intent::Edit { path, file: file.as_fd(), edit: &Edit::Write(0..1), data: None }
        }
    }
}
