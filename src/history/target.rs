//! Which checkpoint an id, `undo` or `redo` means.

use super::api::{RestoreRequest, Target};
use super::record::{Marker, Number, Record, RestoreNote};
use super::recorder::Recorder;
use super::rewind::Rewinder;
use super::scope::Scope;
use crate::error::{Code, Error, Result};

impl Recorder {
    /// Rewinds to the request's target, and says what restoring it takes.
    pub(super) fn reach_target(
        &self,
        rewinder: &mut Rewinder<'_>,
        request: &RestoreRequest<'_>,
    ) -> Result<(Marker, Scope)> {
        let number = match request.target {
            Target::Undo => return self.reach_undo_point(rewinder, request),
            Target::Redo => self.redo_point()?,
            Target::Checkpoint(id) => self.marker(id)?.number,
        };
        let marker = rewinder.go_to(&mut self.journal.backward(), number)?;
        let scope = Scope::new(rewinder, &marker, request.paths, request.on_conflict)?;
        Ok((marker, scope))
    }

    fn reach_undo_point(&self, rewinder: &mut Rewinder<'_>, request: &RestoreRequest<'_>) -> Result<(Marker, Scope)> {
        let records = &mut self.journal.backward();
        // After a restore, the way back goes on from its target.
        let (mut goes_on_from, mut examined) = (None, 0);
        while let Some(marker) = rewinder.next_marker(records)? {
            if goes_on_from.is_some_and(|target| marker.number > target) {
                continue;
            }
            let is_different = std::mem::replace(&mut examined, rewinder.undone) < rewinder.undone;
            if is_different && goes_on_from != Some(marker.number) {
                let scope = Scope::new(rewinder, &marker, request.paths, request.on_conflict)?;
                if !scope.changes.is_empty() || !scope.conflicts.is_empty() {
                    return Ok((marker, scope));
                }
            }
            goes_on_from = match marker.restore {
                Some(RestoreNote::Ended { same_as, .. }) => same_as,
                _ => None,
            };
        }
        Err(nothing_to("undo", "No earlier checkpoint differs from the files as they are now."))
    }

    /// Each redo takes one restore back. Restores that are further back count only if nothing came between.
    fn redo_point(&self) -> Result<Number> {
        let (mut redone, mut is_in_restore) = (0, None);
        for item in self.journal.backward() {
            match item?.0.record {
                Record::Marker(Marker { restore: Some(RestoreNote::Ended { undo_point, redo, .. }), .. }) => {
                    match (redo, redone) {
                        (true, _) => redone += 1,
                        (false, 0) => return Ok(undo_point),
                        (false, _) => redone -= 1,
                    }
                    is_in_restore = Some(undo_point);
                }
                Record::Marker(marker) if is_in_restore == Some(marker.number) => is_in_restore = None,
                Record::Change(_) if redone > 0 && is_in_restore.is_none() => break,
                _ => {}
            }
        }
        Err(nothing_to("redo", "`redo` takes back a restore or an `undo`, and none is left."))
    }

    pub fn marker(&self, id: &str) -> Result<Marker> {
        let number =
            Number::parse(id).filter(|number| *number <= self.journal.latest).ok_or_else(|| unknown_checkpoint(id))?;
        let marker = self.journal.find_marker(|marker| marker.number <= number)?;
        marker.filter(|marker| marker.number == number).ok_or_else(|| unknown_checkpoint(id))
    }
}

fn nothing_to(verb: &str, why: &str) -> Error {
    Error::new(Code::NothingToRestore, format!("there is nothing to {verb}"), why)
}

pub fn unknown_checkpoint(id: &str) -> Error {
    let id: String = id.chars().take(80).collect();
    let hint = "Use an id that `checkpoint` or `status` gave, or `start`.";
    Error::new(Code::UnknownCheckpoint, format!("there is no checkpoint {id:?}"), hint)
        .for_operator("`safe-workflow checkpoints` lists them. Old ones go when the store is full, and at `gc`.")
}
