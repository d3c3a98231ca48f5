//! Taking steps out of the middle, and keeping all that came after.
//!
//! Their [stretches](Stretches) are paired into [`deeds`]: a file was made, removed, or changed and perhaps moved. Each deed
//! is undone, newest first, in the file that descends from it today. [`wish`] gathers that, and [`names`] lays it over the
//! workspace. From there on it is a restore like any other.

mod choice;
mod deeds;
mod hunks;
mod names;
mod wish;

use safe_workflow_fs::WsPath;

pub use self::choice::Choice;
use self::wish::Wish;
use super::git::Links;
use super::scope::Scope;
use super::target::Course;
use crate::api::{Hunk, OnConflict};
use crate::error::Result;
use crate::history::journal::View;
use crate::history::journal::record::Seq;
use crate::history::request::RestoreRequest;
use crate::history::snapshot::{Rewinder, Stretch, Stretches};

pub fn course(
    view: &View<'_>,
    rewinder: &mut Rewinder<'_>,
    choice: Choice,
    hunks: &[Hunk],
    request: &RestoreRequest<'_>,
) -> Result<Course> {
    let Choice { first, is_chosen, mut steps, reinstated, has_skipped, run } = choice;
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
    let is_missed = !has_skipped && !request.paths.is_empty() && !stretches.all.iter().any(is_named);
    hunks.iter().try_for_each(|hunk| hunks::drop(&mut wish, hunk))?;
    let (conflicts, merged, mut notes) = wish.settle()?;
    let changed = deeds.iter().filter_map(|deed| deed.before).map(|end| (&end.stretch.path, end.side));
    let (past, outside) = rewinder.past_and_outside();
    notes.extend(Links { past, outside, on_conflict: request.on_conflict }.mend_after_steps(changed)?);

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
    scope.notes.extend((has_skipped && is_idle).then(|| "It was taken back before.".into()));
    let moment = first.map_or_else(|| view.moment(&view.end().latest.to_string()), Ok)?;
    Ok(Course { moment, scope, steps, reinstated, is_selective: true, run })
}
