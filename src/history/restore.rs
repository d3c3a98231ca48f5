//! A restore from beginning to end: find the checkpoint, plan, check, and make the change between two markers.

use std::fs::File;
use std::os::fd::AsFd;

use safe_workflow_fuse::{Edit, WsPath};

use super::api::*;
use super::apply::Applier;
use super::blobs::read_padded;
use super::content::{Reader, chunks};
use super::epoch::MAX_ENTRIES;
use super::past::Past;
use super::plan::{self, Step};
use super::record::{Kind, Marker, Number, Record, RestoreNote};
use super::recorder::Recorder;
use super::rewind::Rewinder;
use super::scope::Scope;
use super::{tree, unknown_checkpoint};
use crate::error::{Code, Context, Error, Result};
use crate::text;

const CONFLICTS_NAMED: usize = 10;

struct Plan {
    marker: Marker,
    changes: Vec<Difference>,
    conflicts: Vec<Conflict>,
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

    /// Finishes the restore that a crash interrupted, if there is one. What changed from outside since then is kept.
    pub fn resume_restore(&mut self) -> Result<()> {
        let Some(marker) = self.journal.markers().next().transpose()? else { return Ok(()) };
        let Some(RestoreNote::Began { target, paths, on_conflict, undo_point, redo }) = marker.restore else {
            return Ok(());
        };
        let audit_head = AuditHead { length: marker.audit_length, hash: marker.audit_hash };
        let request = RestoreRequest {
            target: Target::Checkpoint(&target.to_string()),
            paths: &paths.into_iter().map(|path| path.0).collect::<Vec<_>>(),
            on_conflict: if on_conflict == OnConflict::Refuse { OnConflict::Keep } else { on_conflict },
            dry_run: false,
            is_scratch: &|_, _| false,
            progress: &|_, _| {},
            audit_head: audit_head.clone(),
        };
        let resumed = self.restore_or_resume(&request, Some(Resumed { undo_point, redo }));
        if resumed.is_err() && self.journal.latest == marker.number {
            self.owed_marker = Some((RestoreNote::Ended { undo_point, same_as: None, redo }, audit_head));
        }
        resumed.map(drop)
    }

    fn restore_or_resume(&mut self, request: &RestoreRequest<'_>, resumed: Option<Resumed>) -> Result<Restored> {
        self.journal.check_present()?;
        self.settle()?;
        let Plan { marker, changes, conflicts, steps, reader } = self.plan(request)?;
        let checkpoint = with_entries(marker.checkpoint(), &changes);
        if request.dry_run {
            return Ok(Restored { checkpoint, undo_checkpoint_id: None, changes, conflicts });
        }
        if request.on_conflict == OnConflict::Refuse && !conflicts.is_empty() {
            return Err(conflict_error(&conflicts));
        }

        let label = format!("before restore to {}", marker.number);
        if steps.is_empty() && resumed.is_none() && request.target != Target::Redo {
            let here = self.mark(CheckpointKind::BeforeRestore, &label, &request.audit_head, None)?;
            return Ok(Restored { checkpoint, undo_checkpoint_id: Some(here.number.to_string()), changes, conflicts });
        }
        self.pay_owed_marker()?;
        let fresh = Resumed { undo_point: self.next_number()?, redo: request.target == Target::Redo };
        let Resumed { undo_point, redo } = resumed.unwrap_or(fresh);
        let paths = request.paths.iter().map(Into::into).collect();
        let began =
            RestoreNote::Began { target: marker.number, paths, on_conflict: request.on_conflict, undo_point, redo };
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
        Ok(Restored { checkpoint, undo_checkpoint_id: Some(undo_point.to_string()), changes, conflicts })
    }

    fn end_restore(&mut self, applied: Result<()>, note: RestoreNote, audit: &AuditHead) -> Result<()> {
        self.owed_marker = Some((note, audit.clone()));
        let marked = self.pay_owed_marker();
        let hint = "The restore stopped partway, and nothing is lost. Remove the cause and restore again.";
        applied.map_err(|error| Error::new(error.code, error.message, hint)).and(marked)
    }

    fn plan(&self, request: &RestoreRequest<'_>) -> Result<Plan> {
        let mut rewinder = Rewinder::new(Past::new(&self.tree, &self.journal.disk)?, request.is_scratch);
        let scope_at = |rewinder: &mut Rewinder<'_>, marker: &Marker| {
            Scope::new(rewinder, marker, request.paths, request.on_conflict)
        };
        let records = &mut self.journal.backward();
        let (marker, scope) = match request.target {
            Target::Undo => {
                let differs = |scope: &Scope| {
                    !scope.changes.is_empty()
                        || (request.on_conflict == OnConflict::Refuse && !scope.conflicts.is_empty())
                };
                // After a restore, the way back goes on from its target.
                let (mut goes_on_from, mut examined) = (None, 0);
                loop {
                    let nothing = || nothing_to("undo", "No checkpoint differs from the files as they are now.");
                    let marker = rewinder.next_marker(records)?.ok_or_else(nothing)?;
                    if goes_on_from.is_some_and(|target| marker.number > target) {
                        continue;
                    }
                    if goes_on_from != Some(marker.number)
                        && std::mem::replace(&mut examined, rewinder.undone) != examined
                    {
                        let scope = scope_at(&mut rewinder, &marker)?;
                        if differs(&scope) {
                            break (marker, scope);
                        }
                    }
                    goes_on_from = match marker.restore {
                        Some(RestoreNote::Ended { same_as, .. }) => same_as,
                        _ => None,
                    };
                }
            }
            Target::Redo | Target::Checkpoint(_) => {
                let number = match request.target {
                    Target::Checkpoint(id) => self.marker(id)?.number,
                    _ => self.redo_point()?,
                };
                let marker = self.rewind_to(&mut rewinder, records, number)?;
                let scope = scope_at(&mut rewinder, &marker)?;
                (marker, scope)
            }
        };
        let steps = plan::steps(&scope, &mut rewinder, self.journal.next_seq())?;
        Ok(Plan { marker, changes: scope.changes, conflicts: scope.conflicts, steps, reader: rewinder.past.reader })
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

    pub fn rewind_to(
        &self,
        rewinder: &mut Rewinder<'_>,
        records: &mut impl Iterator<Item = Result<(super::record::Entry, super::journal::Location)>>,
        number: Number,
    ) -> Result<Marker> {
        loop {
            match rewinder.next_marker(records)? {
                Some(marker) if marker.number > number => {}
                found => {
                    return found
                        .filter(|marker| marker.number == number)
                        .ok_or_else(|| unknown_checkpoint(&number.to_string()));
                }
            }
        }
    }

    /// Puts files from elsewhere in place, as a restore that `redo` takes back.
    pub fn import(
        &mut self,
        label: &str,
        files: &[Imported],
        open: &dyn Fn(&WsPath) -> Result<(File, u32)>,
        audit: &AuditHead,
    ) -> Result<Restored> {
        let before = self.mark(CheckpointKind::BeforeRestore, &format!("before restore to {label}"), audit, None)?;
        let mut changes = Vec::new();
        let applied = Applier::plain(self).unlimited(|applier| {
            files.iter().try_for_each(|Imported { path, exists }| {
                let source = exists.then(|| open(path)).transpose()?;
                let status = match (applier.tree.stat(path)?, exists) {
                    (None, false) => return Ok(()),
                    (None, true) => Status::Added,
                    (Some(_), true) => Status::Modified,
                    (Some(_), false) => Status::Deleted,
                };
                let kind = Kind::File.name().to_owned();
                changes.push(Difference {
                    path: path.into(),
                    status,
                    kind,
                    insertions: None,
                    deletions: None,
                    withheld: None,
                });
                applier.remove_tree(path)?;
                source.map_or(Ok(()), |(file, mode)| applier.copy_in(path, &file, mode))
            })
        });
        self.end_restore(applied, RestoreNote::Ended { undo_point: before.number, same_as: None, redo: false }, audit)?;
        let checkpoint = with_entries(before.checkpoint(), &changes);
        Ok(Restored { checkpoint, undo_checkpoint_id: Some(before.number.to_string()), changes, conflicts: Vec::new() })
    }
}

impl<'a> Applier<'a> {
    pub fn plain(recorder: &'a mut Recorder) -> Self {
        Self { tree: recorder.tree.clone(), recorder, reader: Reader::default(), is_scratch: &|_, _| false }
    }

    /// A full store must not stand in the way of going back, and reclaiming would pull the plan's pieces away.
    pub fn unlimited(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.recorder.usage.is_exempt = true;
        let result = work(self);
        self.recorder.usage.is_exempt = false;
        result
    }

    fn copy_in(&mut self, path: &WsPath, source: &File, mode: u32) -> Result<()> {
        let mut missing = Vec::new();
        for dir in path.ancestors() {
            if self.tree.stat(&dir)?.is_some_and(|stat| stat.is_dir()) {
                break;
            }
            missing.push(dir);
        }
        for dir in missing.iter().rev() {
            self.remove(dir)?;
            self.make(dir, Kind::Directory, 0o755)?;
        }
        let made = self.make(path, Kind::File, mode & 0o777)?;
        let file = self.open_for_writing(path, made.as_fd())?;
        let doing = || format!("read the copy of {path}");
        for chunk in chunks(0..source.metadata().cannot(doing)?.len()) {
            let mut bytes = vec![0; (chunk.end - chunk.start) as usize];
            read_padded(source, &mut bytes, chunk.start).cannot(doing)?;
            self.write(path, &file, chunk.start, &bytes)?;
        }
        Ok(())
    }

    fn make(&mut self, path: &WsPath, kind: Kind, mode: u32) -> Result<std::os::fd::OwnedFd> {
        self.create(path, kind, &[], 0)?;
        let file = self.tree.get(path)?.fd;
        self.edit(path, file.as_fd(), Edit::Attributes, |tree| {
            let owner =
                tree.untrusted_owner.map(|(uid, gid)| (rustix::fs::Uid::from_raw(uid), rustix::fs::Gid::from_raw(gid)));
            owner.map_or(Ok(()), |(uid, gid)| {
                rustix::fs::chown(safe_workflow_fuse::fd_path(&file), Some(uid), Some(gid))
            })?;
            tree::chmod(&file, mode)
        })?;
        Ok(file)
    }
}

fn with_entries(checkpoint: Checkpoint, changes: &[Difference]) -> Checkpoint {
    let entry =
        |change: &Difference| ChangedPath { path: change.path.clone(), exists: change.status != Status::Deleted };
    let entries: Vec<_> = changes.iter().take(MAX_ENTRIES).map(entry).collect();
    Checkpoint { entries_omitted: changes.len() - entries.len(), entries, ..checkpoint }
}

fn nothing_to(verb: &str, why: &str) -> Error {
    Error::new(Code::NothingToRestore, format!("there is nothing to {verb}"), why)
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
    Error::new(Code::Conflict, message, "Restore the other files with `paths`, or ask the person.").for_operator(
        "Add `--on-conflict keep` to restore all but these, or `--on-conflict overwrite` to restore them too \
         (`redo` brings them back).",
    )
}
