//! A restore from beginning to end.
//!
//! It is planned on a snapshot, while the mount goes on: [`target`] finds the checkpoint, [`git`] and [`merge`] work in
//! what was done from outside, [`scope`] decides each path, and [`plan`] puts the operations in order. Then the mount is kept away from the plan's paths. If one of them has
//! changed since the snapshot, the plan is made again. Otherwise [`apply`] carries it out, between two markers.
//!
//! The caller holds the writer's turn throughout.

mod apply;
mod git;
mod import;
mod lines;
mod merge;
mod orphans;
mod plan;
mod revert;
mod room;
mod scope;
mod target;
mod watch;

pub use apply::Applier;
pub use import::import;
pub use lines::merge as merge_lines;
use rustc_hash::FxHashSet;
use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Exclusion;
use scope::{DAMAGED, Fate, OBSTACLES, Scope};

use super::capture::{MAX_ENTRIES, Writer};
use super::journal::record::{CheckpointId, Record, RestoreNote};
use super::request::{IsScratch, RestoreRequest, Target};
use crate::api::*;
use crate::error::{Code, Error, Result};
use crate::text;

const CONFLICTS_NAMED: usize = 10;
const SAVED_MEANWHILE: &str = "changed from outside the guard while the restore ran";
/// If the mount outdates this many plans, all of it is held up for the next.
const MAX_PLANS: usize = 3;

/// Finishes the restore that a crash interrupted, if there is one. Nobody is there to decide a conflict, and files may
/// have been edited since the crash, so conflicts are kept.
pub fn resume(writer: &Writer, is_scratch: IsScratch<'_>) -> Result<Option<Restored>> {
    let Some(marker) = writer.view().find_marker(|_| true)? else { return Ok(None) };
    let Some(RestoreNote::Began { target, paths, undo_point, redo }) = marker.restore else { return Ok(None) };
    let request = RestoreRequest {
        target: Target::Checkpoint(&target.to_string()),
        paths: &paths,
        on_conflict: OnConflict::Keep,
        dry_run: false,
        is_scratch,
        progress: &|_, _| {},
        audit_head: marker.audit,
    };
    let resumed = restore(writer, &Exclusion::default(), &request, Some((undo_point, redo)));
    if resumed.is_err() && writer.view().end().latest == marker.id {
        writer.mark_restored(RestoreNote::Ended { undo_point, same_as: None, redo }, &request.audit_head).ok();
    }
    resumed.map(Some)
}

/// `resumed` is the undo point of an interrupted restore, and whether that was a redo.
pub fn restore(
    writer: &Writer,
    exclusion: &Exclusion,
    request: &RestoreRequest<'_>,
    resumed: Option<(CheckpointId, bool)>,
) -> Result<Restored> {
    let mut plans = 0;
    if !request.dry_run {
        writer.release_reserve();
    }
    let (view, course, operations, planned_for, mut restored) = loop {
        writer.store_drafts(true);
        let (snapshot, settled) = writer.snapshot();
        settled?;
        let mut rewinder = snapshot.rewinder(request.is_scratch)?.noting_outside();
        let course = target::rewind_to(snapshot.view(), &mut rewinder, request)?;
        let scope = &course.scope;
        let past = &mut rewinder.into_past();
        let planned_for = scope.now_at.keys().filter_map(|id| Some(past.real_stamp(*id)?.content_id())).collect();
        let operations = plan::operations(scope, past, snapshot.view().end().next_seq)?;
        let restored = Restored { is_selective: course.is_selective, ..outcome(course.moment.shown.clone(), scope) };
        if request.dry_run {
            return Ok(restored);
        }
        if request.on_conflict == OnConflict::Refuse && restored.conflicts.iter().any(|it| it.reason != DAMAGED) {
            return Err(conflict_error(&restored));
        }
        let changed = scope.pairs.iter().zip(&scope.fates).filter(|(_, fate)| **fate != Fate::Stay);
        let paths = || changed.clone().map(|(pair, _)| &pair.path).chain(operations.iter().flat_map(|it| it.paths()));
        exclusion.extend(paths().cloned());
        if !snapshot.is_outdated_at(paths()) {
            break (snapshot.into_view(), course, operations, planned_for, restored);
        }
        plans += 1;
        exclusion.extend((plans >= MAX_PLANS).then(WsPath::root));
    };
    let target::Course { moment: target, scope, steps, reinstated, is_selective, run } = course;
    drop(scope);

    let version = if let Target::Version(id) = request.target { Some(id) } else { None };
    let label = match request.target {
        Target::Without([], _) => "before dropping hunks".into(),
        Target::Without(ids, _) => format!("before revert of {}", ids.join(" ")),
        Target::OfRun(run, _) => format!("before restore of {run} to {}", target.shown.id),
        _ => format!("before restore to {}", version.unwrap_or(&target.shown.id)),
    };
    let checkpoint = Some(target.latest).filter(|_| target.is_checkpoint && !is_selective);
    let some = |steps: Vec<_>| Some(steps).filter(|steps| !steps.is_empty());
    let notes = [some(steps).map(Record::Reverted), some(reinstated).map(Record::Reinstated)];
    let audit = &request.audit_head;
    // An `undo` or `redo` with nothing to do is still recorded, so that the next one goes further.
    if operations.is_empty()
        && resumed.is_none()
        && notes.iter().all(Option::is_none)
        && !matches!(request.target, Target::Undo | Target::Redo)
    {
        let here = writer.mark(run, CheckpointKind::BeforeRestore, &label, audit, |_| None)?;
        return unless_incomplete(request, Restored { undo_checkpoint_id: Some(here.id.to_string()), ..restored });
    }
    let origin = |here| resumed.unwrap_or((here, matches!(request.target, Target::Redo)));
    let began = writer.mark(run, CheckpointKind::BeforeRestore, &label, audit, |here| {
        let (undo_point, redo) = origin(here);
        // What leads to no checkpoint cannot be finished after a crash, and is taken back.
        let (target, paths) = checkpoint.map_or((here, Vec::new()), |target| (target, request.paths.to_vec()));
        version.is_none().then_some(RestoreNote::Began { target, paths, undo_point, redo })
    })?;
    let (undo_point, redo) = origin(began.id);

    let theirs = restored.conflicts.iter().map(|conflict| &conflict.path).chain(&restored.merged);
    let theirs: FxHashSet<_> = theirs.filter_map(text::JsonPath::to_path).collect();
    let is_expendable = |path: &WsPath| version.is_none() && !theirs.contains(path);
    let mut applier =
        Applier::new(writer, exclusion, &view).expending(&is_expendable).changing_only(planned_for).for_run(run);
    let progress = |done| (request.progress)(done, operations.len());
    // With its marker on the disk, a restore that a power failure cuts short is finished at the next start.
    let applied = writer.sync().and_then(|()| applier.apply_all(&operations, request.is_scratch, progress));
    progress(operations.len());
    let applied = applied.and_then(|()| notes.into_iter().flatten().try_for_each(|note| writer.note(note)));
    let same_as = checkpoint.filter(|_| applied.is_ok() && request.paths.is_empty() && version.is_none());
    end(writer, applied, RestoreNote::Ended { undo_point, same_as, redo }, audit)?;
    for path in applier.left_alone().iter().map(text::JsonPath::from) {
        restored.changes.retain(|change| change.path != path);
        restored.merged.retain(|merged| *merged != path);
        restored.conflicts.retain(|conflict| conflict.path != path);
        restored.conflicts.push(Conflict { path, reason: SAVED_MEANWHILE.to_owned(), kept: true, sides: None });
    }
    let notes = [restored.notes.clone(), applier.into_notes()].concat();
    unless_incomplete(request, Restored { undo_checkpoint_id: Some(undo_point.to_string()), notes, ..restored })
}

/// A damaged pre-image is no reason to withhold the rest, but it must not pass for success unasked.
fn unless_incomplete(request: &RestoreRequest<'_>, restored: Restored) -> Result<Restored> {
    let damaged: Vec<_> = restored.conflicts.iter().filter(|it| it.reason == DAMAGED).map(|it| &it.path).collect();
    if damaged.is_empty() || request.on_conflict == OnConflict::Keep {
        return Ok(restored);
    }
    let named: Vec<_> = damaged.iter().take(CONFLICTS_NAMED).map(ToString::to_string).collect();
    let (count, named) = (text::counted(damaged.len(), "file"), named.join(", "));
    let message = format!("all was restored but {count}, whose saved copy is damaged or lost: {named}");
    Err(Error::new(Code::StoreDamaged, message, "Those were left as they are. Tell the person.")
        .for_operator("Those were left as they are. `safe-workflow fsck` lists the damage."))
}

fn end(writer: &Writer, applied: Result<()>, note: RestoreNote, audit: &AuditHead) -> Result<()> {
    let marked = writer.mark_restored(note, audit);
    let hint = "The restore stopped partway, and nothing is lost. Remove the cause and restore again.";
    applied.map_err(|error| Error::new(error.code, error.message, hint)).and(marked)
}

fn outcome(checkpoint: Checkpoint, scope: &Scope) -> Restored {
    Restored {
        checkpoint: with_entries(checkpoint, &scope.changes),
        undo_checkpoint_id: None,
        changes: scope.changes.clone(),
        conflicts: scope.conflicts.clone(),
        merged: scope.merged.clone(),
        notes: scope.notes.clone(),
        is_selective: false,
    }
}

fn with_entries(checkpoint: Checkpoint, changes: &[Difference]) -> Checkpoint {
    let entry =
        |change: &Difference| ChangedPath { path: change.path.clone(), exists: change.status != ChangeKind::Deleted };
    let entries: Vec<_> = changes.iter().take(MAX_ENTRIES).map(entry).collect();
    Checkpoint { entries_omitted: changes.len() - entries.len(), entries, ..checkpoint }
}

fn conflict_error(Restored { conflicts, is_selective, .. }: &Restored) -> Error {
    let mut named: Vec<_> =
        conflicts.iter().take(CONFLICTS_NAMED).map(|it| format!("{} ({})", it.path, it.reason)).collect();
    named.extend(
        conflicts.get(CONFLICTS_NAMED..).filter(|rest| !rest.is_empty()).map(|rest| format!("and {} more", rest.len())),
    );
    let message = format!(
        "nothing was restored, because of {}: {}",
        text::counted(conflicts.len(), "conflict"),
        named.join(", ")
    );
    let fix = if conflicts.iter().all(|conflict| OBSTACLES.contains(&conflict.reason.as_str())) {
        "Add `--on-conflict keep` to restore all but these."
    } else {
        "Add `--on-conflict keep` to restore all but these, or `--on-conflict overwrite` to restore them too \
         (which can be taken back)."
    };
    let shown = |it: &Conflict| {
        Some(format!("\n  {}\n    {}", it.path, it.sides.as_ref()?.lines(*is_selective).join("\n    ")))
    };
    let sides: String = conflicts.iter().take(CONFLICTS_NAMED).filter_map(shown).collect();
    Error::new(Code::Conflict, message, "Restore the other files with `paths`, or ask the person.")
        .for_operator(format!("{fix}{sides}"))
}
