//! Taking steps out of the middle, and keeping all that came after.
//!
//! Their [stretches](Stretches) are paired into [`deeds`]: a file was made, removed, or changed and perhaps moved. Each deed
//! is undone, newest first, in the file that descends from it today. [`wish`] gathers that, and [`names`] lays it over the
//! workspace. From there on it is a restore like any other.

mod deeds;
mod hunks;
mod names;
mod wish;

use std::collections::BTreeSet;

use safe_workflow_fs::WsPath;

use self::wish::Wish;
use super::scope::Scope;
use super::target::Course;
use crate::api::{END_OF_RUN, Hunk, OnConflict};
use crate::error::{Code, Error, Result};
use crate::history::journal::record::{CheckpointId, Seq, StepId};
use crate::history::journal::{Moment, View, unknown_checkpoint};
use crate::history::request::RestoreRequest;
use crate::history::snapshot::{Rewinder, Stretch, Stretches};
use crate::history::timeline::{Owner, Timeline};

pub fn course(
    view: &View<'_>,
    rewinder: &mut Rewinder<'_>,
    ids: &[String],
    hunks: &[Hunk],
    request: &RestoreRequest<'_>,
) -> Result<Course> {
    let timeline = Timeline::read(view, None)?;
    let (mut steps, mut merged_runs, mut starts) = (BTreeSet::new(), Vec::new(), Vec::new());
    for id in ids {
        if let Some(step) = StepId::parse(id) {
            let step = timeline.step(step).ok_or_else(|| unknown_checkpoint(id))?;
            starts.push(Moment::of_step(step.seq, &step.start));
            steps.insert(step.start.id);
        } else {
            let run = CheckpointId::of_run(id).ok_or_else(|| neither(id))?;
            starts.push(view.moment(id)?);
            let end = view.moment(&format!("{}{END_OF_RUN}", run.as_run()))?.seq;
            merged_runs.extend(starts.last().filter(|_| timeline.merged.contains(&run)).map(|start| start.seq..end));
            steps.extend(timeline.steps.iter().filter(|step| step.run == run).map(|step| step.start.id));
        }
    }
    let first = starts.into_iter().min_by_key(|moment| moment.seq);
    // What a restore has taken back already would collide with that restore.
    let is_standing = |id: &StepId| steps.contains(id) && !timeline.taken_back.contains(id);
    // Of a run that has been merged, history knows only the two ends, so its restores go with it.
    let is_chosen = |seq: Seq| {
        matches!(timeline.owner(seq), Some(Owner::Step(id)) if is_standing(&id))
            || merged_runs.iter().any(|run| run.contains(&seq))
    };
    let stretches = Stretches::find(rewinder, first.as_ref().map_or(Seq(u64::MAX), |first| first.seq), &is_chosen)?;
    let (past, outside) = rewinder.past_and_outside();
    let successors = outside.successors();
    let deeds = deeds::of(&stretches.all, &successors);
    let mut wish = Wish::new(past, successors, &stretches.written, request.on_conflict == OnConflict::Overwrite);
    let is_wanted = |path: &WsPath| request.paths.is_empty() || request.paths.iter().any(|top| path.starts_with(top));
    for deed in deeds.iter().rev() {
        wish.undo(deed, &is_wanted)?;
    }
    let is_named = |stretch: &Stretch| is_wanted(&stretch.path);
    let is_missed = !request.paths.is_empty() && !stretches.all.iter().any(is_named);
    hunks.iter().try_for_each(|hunk| hunks::drop(&mut wish, hunk))?;
    let (conflicts, merged, notes) = wish.settle()?;

    let mut scope = Scope::new(rewinder, None, &[], request.on_conflict)?;
    scope.merged =
        scope.changes.iter().map(|change| change.path.clone()).filter(|path| merged.contains(path)).collect();
    scope.conflicts.extend(conflicts);
    let is_idle = scope.changes.is_empty();
    // A step that is not all out can be reverted again.
    steps.retain(|_| !scope.conflicts.iter().any(|conflict| conflict.kept));
    scope.notes.extend(notes);
    scope.notes.extend(
        (is_missed && is_idle)
            .then(|| "Those paths were not changed then. `steps PATH` lists who changed them.".into()),
    );
    let moment = first.map_or_else(|| view.moment(&view.end().latest.to_string()), Ok)?;
    Ok(Course { moment, scope, steps: steps.into_iter().filter(|id| !timeline.taken_back.contains(id)).collect() })
}

fn neither(id: &str) -> Error {
    let message = format!("{:?} is neither a step nor a run", crate::text::shorten(id, 80));
    Error::new(Code::UnknownCheckpoint, message, "Use ids that `steps` gave, such as s-7.")
        .for_operator("`safe-workflow steps` and `safe-workflow runs` list them. Paths come after `--`.")
}
