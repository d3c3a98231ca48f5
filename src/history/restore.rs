//! A restore from beginning to end: find the checkpoint, plan, check, and make the change between two markers.

use safe_workflow_fs::WsPath;

use super::api::*;
use super::apply::Applier;
use super::content::Reader;
use super::epoch::MAX_ENTRIES;
use super::past::Past;
use super::plan::{self, Step};
use super::record::{Marker, Number, RestoreNote};
use super::recorder::Recorder;
use super::rewind::Rewinder;
use super::scope::{OBSTACLES, Scope};
use crate::api::*;
use crate::error::{Code, Error, Result};
use crate::text;

const CONFLICTS_NAMED: usize = 10;

struct Plan {
    marker: Marker,
    scope: Scope,
    steps: Vec<Step>,
    reader: Reader,
}

/// What a restore that was cut short had set out from.
#[derive(Clone, Copy)]
struct Resumed {
    undo_point: Number,
    redo: bool,
}

impl Recorder {
    pub fn restore(&mut self, request: &RestoreRequest<'_>) -> Result<Restored> {
        self.restore_or_resume(request, None)
    }

    /// Nobody is there to decide a conflict, and files may have been edited since the crash, so conflicts are kept.
    pub fn resume_restore(&mut self, is_scratch: &dyn Fn(&WsPath, bool) -> bool) -> Result<Option<Restored>> {
        let Some(marker) = self.journal.find_marker(|_| true)? else { return Ok(None) };
        let Some(RestoreNote::Began { target, paths, undo_point, redo }) = marker.restore else { return Ok(None) };
        let audit_head = AuditHead { length: marker.audit_length, hash: marker.audit_hash };
        let request = RestoreRequest {
            target: Target::Checkpoint(&target.to_string()),
            paths: &paths.into_iter().map(|path| path.0).collect::<Vec<_>>(),
            on_conflict: OnConflict::Keep,
            dry_run: false,
            is_scratch,
            progress: &|_, _| {},
            audit_head: audit_head.clone(),
        };
        let resumed = self.restore_or_resume(&request, Some(Resumed { undo_point, redo }));
        if resumed.is_err() && self.journal.latest == marker.number {
            self.owed_marker = Some((RestoreNote::Ended { undo_point, same_as: None, redo }, audit_head));
        }
        resumed.map(Some)
    }

    fn restore_or_resume(&mut self, request: &RestoreRequest<'_>, resumed: Option<Resumed>) -> Result<Restored> {
        self.journal.check_present()?;
        self.settle()?;
        let Plan { marker, scope, steps, reader } = self.plan(request)?;
        let restored = outcome(&marker, scope);
        if request.dry_run {
            return Ok(restored);
        }
        if request.on_conflict == OnConflict::Refuse && !restored.conflicts.is_empty() {
            return Err(conflict_error(&restored.conflicts));
        }

        let label = format!("before restore to {}", marker.number);
        // An `undo` or `redo` with no steps is still recorded, so that the next one goes further.
        if steps.is_empty() && resumed.is_none() && matches!(request.target, Target::Checkpoint(_)) {
            let here = self.mark(CheckpointKind::BeforeRestore, &label, &request.audit_head, None)?;
            return Ok(Restored { undo_checkpoint_id: Some(here.number.to_string()), ..restored });
        }
        self.pay_owed_marker()?;
        let fresh = Resumed { undo_point: self.next_number()?, redo: request.target == Target::Redo };
        let Resumed { undo_point, redo } = resumed.unwrap_or(fresh);
        let paths = request.paths.iter().map(Into::into).collect();
        let began = RestoreNote::Began { target: marker.number, paths, undo_point, redo };
        self.mark(CheckpointKind::BeforeRestore, &label, &request.audit_head, Some(began))?;

        let mut applier = Applier { tree: self.tree.clone(), recorder: self, reader, is_scratch: request.is_scratch };
        let applied = applier.unlimited(|applier| {
            steps.iter().enumerate().try_for_each(|(done, step)| {
                (request.progress)(done, steps.len());
                applier.take(step)
            })
        });
        (request.progress)(steps.len(), steps.len());
        let same_as = (applied.is_ok() && request.paths.is_empty()).then_some(marker.number);
        self.end_restore(applied, RestoreNote::Ended { undo_point, same_as, redo }, &request.audit_head)?;
        Ok(Restored { undo_checkpoint_id: Some(undo_point.to_string()), ..restored })
    }

    pub(super) fn end_restore(&mut self, applied: Result<()>, note: RestoreNote, audit: &AuditHead) -> Result<()> {
        self.owed_marker = Some((note, audit.clone()));
        let marked = self.pay_owed_marker();
        let hint = "The restore stopped partway, and nothing is lost. Remove the cause and restore again.";
        applied.map_err(|error| Error::new(error.code, error.message, hint)).and(marked)
    }

    fn plan(&self, request: &RestoreRequest<'_>) -> Result<Plan> {
        let mut rewinder = Rewinder::new(Past::new(&self.tree, &self.journal.disk)?, request.is_scratch);
        let (marker, scope) = self.reach_target(&mut rewinder, request)?;
        let steps = plan::steps(&scope, &mut rewinder, self.journal.next_seq())?;
        Ok(Plan { marker, scope, steps, reader: rewinder.past.reader })
    }
}

fn outcome(marker: &Marker, Scope { changes, conflicts, spared, .. }: Scope) -> Restored {
    let note = |dir| format!("The objects added to {dir} stay: a branch or index that is not restored may need them.");
    let (checkpoint, notes) = (with_entries(marker.checkpoint(), &changes), spared.iter().map(note).collect());
    Restored { checkpoint, undo_checkpoint_id: None, changes, conflicts, notes }
}

pub fn with_entries(checkpoint: Checkpoint, changes: &[Difference]) -> Checkpoint {
    let entry =
        |change: &Difference| ChangedPath { path: change.path.clone(), exists: change.status != ChangeKind::Deleted };
    let entries: Vec<_> = changes.iter().take(MAX_ENTRIES).map(entry).collect();
    Checkpoint { entries_omitted: changes.len() - entries.len(), entries, ..checkpoint }
}

fn conflict_error(conflicts: &[Conflict]) -> Error {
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
    } else if conflicts.iter().all(|conflict| conflict.path.path.ends_with(".git/index")) {
        "Any `git status`, an editor's too, rewrites the index. Unless you staged something yourself, add \
         `--on-conflict overwrite`."
    } else {
        "Add `--on-conflict keep` to restore all but these, or `--on-conflict overwrite` to restore them too \
         (`redo` brings them back)."
    };
    Error::new(Code::Conflict, message, "Restore the other files with `paths`, or ask the person.").for_operator(fix)
}
