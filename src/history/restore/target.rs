//! Which checkpoint an id, `undo` or `redo` means.

use safe_workflow_fs::WsPath;

use super::revert::{self, Choice};
use super::scope::Scope;
use crate::api::CheckpointKind::{Auto, Prompt, Run};
use crate::api::{OnConflict, RunId};
use crate::error::{Code, Error, Result};
use crate::history::journal::record::{CheckpointId, Marker, Record, RestoreNote, Seq, StepId};
use crate::history::journal::{Moment, View};
use crate::history::request::{RestoreRequest, Target};
use crate::history::snapshot::Rewinder;
use crate::history::timeline::{StepEntry, Timeline};

/// Where a restore leads, and what that takes.
pub struct Course {
    /// For steps that are taken out, the start of the first.
    pub moment: Moment,
    pub scope: Scope,
    /// The steps that it takes back, unless its checkpoint says so.
    pub steps: Vec<StepId>,
    /// Those that it puts back, likewise.
    pub reinstated: Vec<StepId>,
    /// Whether it takes out only some of what came after `moment`, and if that is all one run's, which.
    pub is_selective: bool,
    pub run: Option<RunId>,
}

impl Course {
    fn back_to(moment: Moment, scope: Scope) -> Self {
        Self { moment, scope, steps: Vec::new(), reinstated: Vec::new(), is_selective: false, run: None }
    }
}

/// Rewinds to the request's target.
pub fn rewind_to(view: &View<'_>, rewinder: &mut Rewinder<'_>, request: &RestoreRequest<'_>) -> Result<Course> {
    let mut course = course_of(view, rewinder, request)?;
    if !request.paths.is_empty() {
        // A step stands while any of its work does.
        let timeline = Timeline::read_whole(view)?;
        let paths = |id: &StepId| timeline.step(*id).into_iter().flat_map(StepEntry::paths);
        let is_chosen = |path: &WsPath| request.paths.iter().any(|top| path.starts_with(top));
        let has_kept = course.scope.conflicts.iter().any(|conflict| conflict.kept);
        course.steps.retain(|id| !has_kept && paths(id).next().is_some() && paths(id).all(is_chosen));
        course.reinstated.retain(|id| paths(id).any(is_chosen));
    }
    Ok(course)
}

/// Its steps are those of a restore of all paths.
fn course_of(view: &View<'_>, rewinder: &mut Rewinder<'_>, request: &RestoreRequest<'_>) -> Result<Course> {
    let of_marker = |(marker, scope)| Course::back_to(Moment::of_marker(Seq(0), &marker), scope);
    let moment = match request.target {
        Target::Undo => return rewind_for_undo(view, rewinder, request).map(of_marker),
        Target::Version(id) => return rewind_to_version(view, rewinder, id).map(of_marker),
        Target::Without(ids, hunks) => {
            return revert::course(view, rewinder, Choice::named(view, ids)?, hunks, request);
        }
        Target::OfRun(run, id) => return revert::course(view, rewinder, Choice::of_run(view, run, id)?, &[], request),
        Target::Redo => {
            let moment = view.moment(&redo_point(view)?.to_string())?;
            match Choice::of_restore(view, &moment)? {
                Some(choice) => return revert::course(view, rewinder, choice, &[], request),
                None => moment,
            }
        }
        Target::Checkpoint(id) => view.moment(id)?,
    };
    rewinder.go_before(moment.seq)?;
    let speaks_for_steps = moment.is_checkpoint && request.paths.is_empty();
    let timeline = (!speaks_for_steps).then(|| Timeline::read(view, None)).transpose()?.unwrap_or_default();
    let then = timeline.taken_back_at(moment.latest);
    let (mut steps, mut reinstated) = (Vec::new(), Vec::new());
    for (id, is_later) in timeline.steps.iter().map(|step| (step.start.id, step.seq >= moment.seq)) {
        let is_gone = timeline.taken_back.contains(&id);
        match is_later || then.contains(&id) {
            true => steps.extend((is_later || !is_gone).then_some(id)),
            false => reinstated.extend(is_gone.then_some(id)),
        }
    }
    let scope = Scope::new(rewinder, Some(moment.at), request.paths, request.on_conflict)?;
    Ok(Course { steps, reinstated, ..Course::back_to(moment, scope) })
}

/// The marker is the last one before the version.
fn rewind_to_version(view: &View<'_>, rewinder: &mut Rewinder<'_>, id: &str) -> Result<(Marker, Scope)> {
    let unknown = || {
        let message = format!("there is no version {:?}", crate::text::shorten(id, 80));
        Error::new(Code::UnknownCheckpoint, message, "`safe-workflow versions` lists them.")
    };
    let seq = id.strip_prefix("v-").and_then(|seq| seq.parse().ok()).map(Seq).ok_or_else(unknown)?;
    let mut earlier = view.backward().skip_while(|located| located.as_ref().is_ok_and(|located| located.seq > seq));
    let located = earlier.next().transpose()?.filter(|located| located.seq == seq).ok_or_else(unknown)?;
    let path = located.change().ok_or_else(unknown)?.path().clone();
    let marker = earlier.find_map(|it| it.map(|located| located.record.marker().cloned()).transpose());
    rewinder.go_before(seq)?;
    Ok((marker.ok_or_else(unknown)??, Scope::new(rewinder, None, &[path], OnConflict::Overwrite)?))
}

fn rewind_for_undo(
    view: &View<'_>,
    rewinder: &mut Rewinder<'_>,
    request: &RestoreRequest<'_>,
) -> Result<(Marker, Scope)> {
    // After a restore, the way back goes on from its target.
    let (mut goes_on_from, mut examined) = (None, 0);
    // Undo goes beyond the latest run only for a person who has begun to take that run back.
    let (mut is_in_latest_run, mut has_gone_back, mut passed_run) = (true, false, None);
    // All that one prompt led to goes together. This is the latest prompt or run that began before the marker at hand.
    let mut beginnings = view.markers().filter(|it| !it.as_ref().is_ok_and(|it| !matches!(it.kind, Prompt | Run)));
    let mut beginning: Option<Marker> = None;
    while let Some(marker) = rewinder.next_marker()? {
        if marker.kind == Auto && goes_on_from != Some(marker.id) {
            if beginning.as_ref().is_none_or(|it| it.id > marker.id) {
                beginning = beginnings.find(|it| !it.as_ref().is_ok_and(|it| it.id > marker.id)).transpose()?;
            }
            if beginning.as_ref().is_some_and(|it| it.kind == Prompt) {
                continue;
            }
        }
        let passed_before = passed_run;
        if marker.kind == Run && std::mem::take(&mut is_in_latest_run) {
            passed_run = (!has_gone_back || rewinder.undone() == 0).then_some(marker.id);
        }
        if goes_on_from.is_some_and(|target| marker.id > target) {
            continue;
        }
        let is_different = std::mem::replace(&mut examined, rewinder.undone()) < rewinder.undone();
        if is_different && goes_on_from != Some(marker.id) {
            let scope = Scope::new(rewinder, Some(marker.at), request.paths, request.on_conflict)?;
            if !scope.changes.is_empty() || !scope.conflicts.is_empty() {
                return passed_before.map_or(Ok((marker.clone(), scope)), |run| Err(run_changed_nothing(run, &marker)));
            }
        }
        goes_on_from = match marker.restore {
            Some(RestoreNote::Ended { same_as, .. }) => same_as,
            _ => None,
        };
        has_gone_back |= goes_on_from.is_some();
    }
    Err(nothing_to("undo", "No earlier checkpoint differs from the files as they are now."))
}

/// Each redo takes one restore back. Restores that are further back count only if nothing came between.
fn redo_point(view: &View<'_>) -> Result<CheckpointId> {
    let (mut redone, mut is_in_restore) = (0, None);
    for located in view.backward() {
        match located?.record {
            Record::Marker(Marker { restore: Some(RestoreNote::Ended { undo_point, redo, .. }), .. }) => {
                match (redo, redone) {
                    (true, _) => redone += 1,
                    (false, 0) => return Ok(undo_point),
                    (false, _) => redone -= 1,
                }
                is_in_restore = Some(undo_point);
            }
            Record::Marker(marker) if is_in_restore == Some(marker.id) => is_in_restore = None,
            Record::Change(_) if redone > 0 && is_in_restore.is_none() => break,
            _ => {}
        }
    }
    Err(nothing_to("redo", "`redo` takes back a restore or an `undo`, and none is left."))
}

fn run_changed_nothing(run: CheckpointId, earlier: &Marker) -> Error {
    let message =
        format!("there is nothing to undo: the latest run, which began at {run}, changed nothing that still differs");
    let id = earlier.id;
    let hint =
        format!("To go further back: `safe-workflow restore {id}`. Add --dry-run to see first what that takes back.");
    Error::new(Code::NothingToRestore, message, hint)
}

pub fn nothing_to(verb: &str, why: &str) -> Error {
    Error::new(Code::NothingToRestore, format!("there is nothing to {verb}"), why)
}
