//! `restore`. The operator's goes anywhere. The agent's goes only to its own task's checkpoints, changes nothing that
//! the rules keep from it, never overwrites a conflict, and does no more than the person was shown.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Caches;

use super::checkpoints::{changes, resolve_id};
use super::consent::obtain;
use super::{AGENT_PATHS, Run, Session, cap, held, legacy, no_history, runs, timeline};
use crate::api::{
    Actor, ChangeKind, Difference, Event, LAST_RUN, LAST_STEP, LogEvent, LoggedRestore, OnConflict, Permission,
    Question, Restore, RestoreReply, Restored, Revert, RunId, RunInfo, Topic, checkpoint_number,
};
use crate::approvals::wording;
use crate::error::{Code, Error, Result};
use crate::gate::Folds;
use crate::history::{RestoreRequest, Target, Timeline};
use crate::rules::RuleKind;
use crate::task::{Consent, Task};
use crate::text::{counted, shorten};

const PROGRESS_PERIOD: Duration = Duration::from_millis(50);

/// A whole run that is the latest is restored, since that also knows git and held changes.
pub fn revert(session: &Session<'_>, op: Revert) -> Result<RestoreReply> {
    let Revert { mut ids, paths, hunks, dry_run, on_conflict } = op;
    if ids.is_empty() && hunks.is_empty() {
        return Err(Error::new(Code::InvalidArgument, "ids is required for revert", "Use ids that `steps` gave."));
    }
    (!hunks.is_empty()).then(|| session.require_operator("drop hunks")).transpose()?;
    if ids.iter().any(|id| id.trim() == LAST_STEP) {
        own_run(session, &|run| format!("`safe-workflow --for {run} undo --step`"))?;
    }
    if ids.iter().any(|id| id.trim() == LAST_RUN) {
        own_run(session, &|run| format!("`safe-workflow undo --run {run}`"))?;
    }
    let timeline = timeline::read(session, None)?;
    let latest_run = timeline.detailed_run().map(|run| run.id.to_string());
    for id in &mut ids {
        let standing =
            || timeline::within_reach(session, &timeline).into_iter().rfind(|step| !timeline.describe(step).taken_back);
        let nothing =
            || Error::new(Code::NothingToRestore, "there is nothing to undo", "The latest run has no step left.");
        *id = match id.trim() {
            LAST_RUN => latest_run.clone().ok_or_else(no_history)?,
            LAST_STEP => standing().ok_or_else(nothing)?.id(),
            id => id.into(),
        };
    }
    if let Some(id) = ids.iter().find(|id| !session.is_operator() && is_anothers(session.run(), &timeline, id)) {
        session.log_denied(None, "restore", &format!("{id} is another run's"));
        let message = format!("{id} is the work of another run, and the agent can take out only its own");
        return Err(Error::new(Code::Denied, message, "Use ids that the action steps gave, or tell the person."));
    }
    let op = Restore { checkpoint_id: ids.join(" "), paths, dry_run, on_conflict };
    let whole_run = op.checkpoint_id.parse().ok().and_then(|id| timeline.run(id)).filter(|_| hunks.is_empty());
    let is_latest = |run: &RunInfo| timeline.runs.last().is_some_and(|last| last.id == run.id);
    let target = match whole_run {
        Some(run) if !run.beside.is_empty() => Target::OfRun(run.id, Some(&ids[0])),
        Some(run) if is_latest(run) && !timeline.is_restored_since_run() => Target::Checkpoint(&run.id.checkpoint()),
        _ => Target::Without(&ids, &hunks),
    };
    go_back(session, op, Some(target))
}

/// Whether `id` is, or lies in, a run that worked beside `run` or began later.
fn is_anothers(run: &Run, timeline: &Timeline, id: &str) -> bool {
    let (Some(own), Some(other)) = (run.id(), timeline.run_of(id)) else { return false };
    other > own || timeline.run(own).is_some_and(|own| own.beside.contains(&other))
}

/// The run whose work alone goes back, where several have worked side by side. The operator has to name it.
fn own_run(session: &Session<'_>, example: &dyn Fn(RunId) -> String) -> Result<Option<RunId>> {
    let whose = session.run().side_by_side()?;
    if let Some(id) = whose.filter(|_| session.meant_run().is_none()) {
        let (runs, _) = timeline::company(session.run(), id)?;
        runs::ambiguous(runs.into_iter().map(|run| (run.id, run.command)), example)?;
    }
    Ok(whose)
}

pub fn restore(session: &Session<'_>, op: Restore) -> Result<RestoreReply> {
    if op.checkpoint_id.trim().is_empty() {
        let hint = "Give a checkpoint's id, or \"start\" for the beginning of the task.";
        return Err(Error::new(Code::InvalidArgument, "checkpointId is required for restore", hint));
    }
    go_back(session, op, None)
}

/// With no `target`, the id in `op` says where to.
fn go_back(session: &Session<'_>, op: Restore, target: Option<Target<'_>>) -> Result<RestoreReply> {
    let (run, workspace) = (session.run(), session.workspace());
    let (paths, id) = (&session.paths(&op.paths)?, op.checkpoint_id.trim());
    if op.on_conflict == OnConflict::Overwrite {
        session.require_operator("overwrite what was changed from outside")?;
    }
    let is_legacy = target.is_none() && legacy::is_checkpoint(workspace.store(), id);
    if is_legacy || matches!(id, "undo" | "redo") {
        session.require_operator(if is_legacy { "restore a checkpoint of the old plugin" } else { "undo and redo" })?;
    }
    held::settle(run);
    let whose = match id {
        _ if target.is_some() || is_legacy || id == "redo" || id.starts_with("v-") => None,
        "undo" => own_run(session, &|run| {
            format!("`safe-workflow undo --run {run}`, or `safe-workflow --for {run} undo` for its latest prompt")
        })?,
        "start" => own_run(session, &|run| format!("`safe-workflow --for {run} restore start`"))?,
        _ => session.meant_run().and(run.side_by_side()?),
    };
    let reverted = target.as_ref().map(|_| if id.is_empty() { "hunks" } else { id });
    let (resolved, held_point) = (std::cell::OnceCell::new(), only_about_held(run, id).filter(|_| whose.is_none()));
    let target = match (id, whose) {
        _ if let Some(target) = target => target,
        ("undo", Some(whose)) => Target::OfRun(whose, None),
        (_, Some(whose)) => Target::OfRun(whose, Some(resolve_id(run, id).map(|id| resolved.get_or_init(|| id))?)),
        ("undo", _) => held_point.as_deref().map_or(Target::Undo, Target::Checkpoint),
        ("redo", _) => held_point.as_deref().map_or(Target::Redo, Target::Checkpoint),
        _ if id.starts_with("v-") => session.require_operator("restore a version").map(|()| Target::Version(id))?,
        _ if is_legacy => Target::Checkpoint(id),
        _ => Target::Checkpoint(resolve_id(run, id).map(|id| resolved.get_or_init(|| id))?),
    };
    let last_told = Cell::new(Instant::now());
    let progress = |done, total| {
        if last_told.get().elapsed() >= PROGRESS_PERIOD {
            last_told.set(Instant::now());
            session.emit(Event::Progress { done, total });
        }
    };
    let (history, on_conflict, progress) = (workspace.history(), op.on_conflict, &progress);
    let is_scratch = &|path: &WsPath, is_dir| run.gate().is_scratch(path, is_dir);
    let attempt = |dry_run| {
        workspace.flush_mappings();
        let audit_head = workspace.events().audit().head();
        if is_legacy {
            return legacy::restore(workspace.store(), workspace.root(), history, id, paths, dry_run, audit_head);
        }
        history.restore(&RestoreRequest { target, paths, on_conflict, dry_run, is_scratch, progress, audit_head })
    };
    match target {
        _ if session.is_operator() => {}
        Target::Without(ids, _) => admit_restore(session, ("Take out", ids), &op, &|| attempt(true))?,
        Target::Checkpoint(id) | Target::OfRun(_, Some(id)) => {
            admit_restore(session, ("Restore", &[id.into()]), &op, &|| attempt(true))?
        }
        _ => session.require_operator("go back there")?,
    }
    let restored = attempt(op.dry_run);
    if !op.dry_run {
        after_restore(session, id, reverted, &restored);
    }

    let Restored {
        mut checkpoint,
        undo_checkpoint_id,
        mut changes,
        mut conflicts,
        mut merged,
        mut notes,
        is_selective,
    } = restored?;
    if id == "undo" && !is_selective {
        let latest = workspace
            .history()
            .latest_run()?
            .filter(|start| checkpoint_number(&start.id) > checkpoint_number(&checkpoint.id));
        notes.extend(
            latest
                .map(|start| format!("{} is from before the latest run, which began at {}.", checkpoint.id, start.id)),
        );
    }
    Folds::new(run.gate(), &run.gate().rules()).mark(&mut changes);
    if !is_legacy && !matches!(target, Target::Version(_) | Target::Without(..)) {
        // A `redo` that leaves later work alone leaves all held changes alone, which no run's id matches.
        let whose = if let Target::OfRun(whose, _) = target { Some(whose) } else { is_selective.then(RunId::default) };
        notes.extend(held::follow_restore(run, (&checkpoint, whose), undo_checkpoint_id.as_deref(), paths)?);
    }
    if !is_selective && !changes.is_empty() && paths.is_empty() && id != "redo" && run.side_by_side()?.is_some() {
        notes.push("That covers the work of all runs. With `--for ID` it is only one run's.".into());
    }
    notes.extend(note_on_outside_commits(run, checkpoint.created_at).filter(|_| paths.is_empty()));
    let most = if session.is_operator() { usize::MAX } else { AGENT_PATHS };
    checkpoint.entries_omitted += cap(&mut checkpoint.entries, most);
    let (changes_omitted, conflicts_omitted) = (cap(&mut changes, most), cap(&mut conflicts, most));
    cap(&mut merged, most);
    cap(&mut notes, most);
    if !session.is_operator() {
        conflicts.iter_mut().for_each(|conflict| conflict.sides = None);
    }
    Ok(RestoreReply {
        checkpoint,
        undo_checkpoint_id,
        dry_run: op.dry_run,
        changes,
        changes_omitted,
        conflicts,
        conflicts_omitted,
        merged,
        notes,
        is_selective,
    })
}

/// Where `undo` or `redo` leads, if all that it has to take back are held changes, which history knows nothing of.
fn only_about_held(run: &Run, id: &str) -> Option<String> {
    let (history, shadows) = (run.workspace().history(), run.workspace().held().shadows());
    let point = match id {
        "undo" => history.latest_run().ok()?.filter(|start| !held::begun_after(run, start, &[]).is_empty()),
        "redo" => {
            history.checkpoints(1).ok()?.pop().filter(|it| shadows.set_aside_at(&it.id).is_ok_and(|it| !it.is_empty()))
        }
        _ => None,
    };
    point.map(|point| point.id).filter(|id| changes(run, None, id, None, false).is_ok_and(|changes| changes.is_empty()))
}

/// Says so if `HEAD` has moved since then, in a git directory that history does not cover.
fn note_on_outside_commits(run: &Run, since: Timestamp) -> Option<String> {
    let git_dir = run.state().settings.repository.as_ref()?.git_dir.clone();
    let is_outside = !git_dir.starts_with(run.workspace().path());
    let log = is_outside.then(|| git_dir.join("logs/HEAD"))?.metadata().ok()?;
    (Timestamp::new(log.mtime(), log.mtime_nsec() as i32).ok()? > since)
        .then(|| format!("Commits made since then stay, because {} is outside the workspace.", git_dir.display()))
}

fn after_restore(session: &Session<'_>, asked_for: &str, reverted: Option<&str>, restored: &Result<Restored>) {
    let workspace = session.workspace();
    // These are refused before anything is touched. Any other failure may have come half way.
    let is_untouched =
        |error: &Error| matches!(error.code, Code::Conflict | Code::NothingToRestore | Code::UnknownCheckpoint);
    if !restored.as_ref().is_err_and(is_untouched) {
        let changed: Vec<_> = restored
            .iter()
            .flat_map(|done| &done.changes)
            .take(AGENT_PATHS)
            .filter_map(|it| it.path.to_path())
            .collect();
        workspace.runs().all().iter().for_each(|run| run.reporter().checks().note_change(0, changed.iter()));
        workspace.caches().map(Caches::refresh);
        workspace.events().log(log_event(Some(asked_for), reverted, session.actor().into(), restored));
    }
}

/// Returns a note for the banner. A failure is no reason to refuse the store: the files are as the crash left them, and
/// can be restored again.
pub(super) fn finish_interrupted(run: &Run) -> Option<String> {
    let restored =
        run.workspace().history().finish_restore(&|path, is_dir| run.gate().is_scratch(path, is_dir)).transpose()?;
    run.workspace().events().log(log_event(None, None, Actor::Recovery, &restored));
    Some(match restored {
        Ok(Restored { checkpoint, conflicts, .. }) => {
            let kept = (!conflicts.is_empty()).then(|| format!(" but for {}", counted(conflicts.len(), "conflict")));
            format!(
                "The restore to {} was interrupted, and has now been finished{}.",
                checkpoint.id,
                kept.unwrap_or_default()
            )
        }
        Err(error) => format!("A restore was interrupted, and could not be finished: {error}."),
    })
}

fn log_event(asked_for: Option<&str>, reverted: Option<&str>, by: Actor, restored: &Result<Restored>) -> LogEvent {
    let reverted = reverted.map(|ids| shorten(ids, 200).into());
    LogEvent::Restore(match restored {
        Ok(Restored { checkpoint, undo_checkpoint_id, changes, .. }) => LoggedRestore {
            id: Some(checkpoint.id.clone()),
            reverted,
            undo_checkpoint_id: undo_checkpoint_id.clone(),
            by,
            changed: Some(changes.len()),
            paths: Some(changes.iter().take(AGENT_PATHS).map(|change| change.path.path.clone()).collect()),
            error: None,
        },
        Err(error) => LoggedRestore {
            id: asked_for.map(Into::into),
            reverted,
            by,
            error: Some(error.message.clone()),
            ..Default::default()
        },
    })
}

fn admit_restore(
    session: &Session<'_>,
    (verb, ids): (&str, &[String]),
    op: &Restore,
    plan: &dyn Fn() -> Result<Restored>,
) -> Result<()> {
    let run = session.run();
    let task = &run.state().task;
    for id in ids {
        if Some(run.workspace().history().checkpoint_at(id)?) >= earliest_allowed(run, task) {
            continue;
        }
        session.log_denied(None, "restore", &format!("{id} is older than the agent's task"));
        let message = format!("{id} is from before this task, and the agent can restore only its own checkpoints");
        return Err(Error::new(Code::Denied, message, "Use a checkpoint of this task, or tell the person."));
    }
    if op.dry_run {
        return Ok(());
    }
    let Restored { checkpoint, changes, conflicts, .. } = plan()?;
    if let (Some(first), OnConflict::Refuse) = (conflicts.first(), op.on_conflict) {
        let (count, path) = (counted(conflicts.len(), "path"), &first.path);
        let when = if verb == "Restore" { "from outside the guard too" } else { "again since" };
        let message = format!("{count} changed {when}, so nothing was restored: {path}, {}", first.reason);
        let hint = "Restore the other paths by naming them in paths, or tell the person.";
        return Err(Error::new(Code::Conflict, message, hint));
    }
    let need = if changes.is_empty() { Consent::Nothing } else { need_to_restore(session, &changes)? };
    let summary = format!(
        "{verb} {} ({}), which changes {}",
        ids.join(" "),
        shorten(&checkpoint.label, 80),
        counted(changes.len(), "path")
    );
    let question =
        || Question::new(Topic::Restore, "restore", &summary, "").with_details(wording::restore_lines(&changes));
    if obtain(session, need, question)? {
        let shown: BTreeSet<_> = changes.iter().map(|change| change.path.to_path()).collect();
        if let Some(new) = plan()?.changes.iter().find(|change| !shown.contains(&change.path.to_path())) {
            let message = format!("{} changed while the question waited, so nothing was restored", new.path);
            return Err(Error::new(Code::Conflict, message, "Ask again."));
        }
    }
    run.update(Some(task), |_| Ok(Vec::new())).map(drop)
}

/// The start of the contract that binds it; with none, whatever is later: this run's start or the last task's end.
pub(super) fn earliest_allowed(run: &Run, task: &Task) -> Option<u64> {
    let run_start = run.id().map(|id| id.0);
    if let Some(contract) = task.binding() {
        return contract.start_checkpoint().and_then(checkpoint_number).or(run_start);
    }
    let last_end = task.contract.as_ref().and_then(|contract| contract.ended.as_ref());
    run_start
        .max(last_end.and_then(|end| checkpoint_number(&run.workspace().history().find(&end.checkpoint_id).ok()?.id)))
}

/// A task's history can hold what its agent could not have done: the operator's restores, and changes under rules
/// that have since been tightened.
fn need_to_restore(session: &Session<'_>, changes: &[Difference]) -> Result<Consent> {
    let run = session.run();
    let mut need = Consent::Approval("the agent's restore takes changes back".into());
    let staging = run.gate().live_staging();
    for change in changes {
        let (Some(path), is_dir) = (change.path.to_path(), change.kind == "directory") else { continue };
        let verdict = run.gate().explain(&path, is_dir);
        // The parents of allowed paths, and staging files, come and go outside the allowed paths.
        let is_incidental = verdict.rule.kind == RuleKind::Outside
            && (is_dir
                || (change.status == ChangeKind::Deleted && staging.iter().any(|staged| path.starts_with(staged))));
        match verdict.change {
            Permission::Refused if !is_incidental => {
                session.log_denied(Some(change.path.clone()), "restore", &verdict.rule.to_string());
                let message =
                    format!("the restore would change {}, which the rules refuse: {}", change.path, verdict.rule);
                return Err(Error::new(Code::Denied, message, "Restore the other paths by naming them in paths."));
            }
            Permission::Ask | Permission::Held => {
                need = Consent::Person(format!("it changes {path}, under {}", verdict.rule))
            }
            _ => {}
        }
    }
    Ok(need)
}
