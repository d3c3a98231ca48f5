//! Writes out how the workspace differed at a moment, as a layer to lie over it. The cost follows the change.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use safe_workflow_fs::{Kind, WsPath};

use super::journal::{Moment, unless_damaged};
use super::request::{ExportRequest, Exported};
use super::snapshot::{ObjectId, OutsideKind, Pairs, Past, Rewinder, Snapshot, State, When, chunks};
use crate::api::CheckpointKind;
use crate::error::{Context, Result};

pub fn export(snapshot: &Snapshot<'_>, request: &ExportRequest<'_>) -> Result<Exported> {
    let mut rewinder = snapshot.rewinder(request.is_scratch)?.noting_outside();
    go_to(&mut rewinder, &snapshot.view().moment(request.id)?)?;
    let (past, mut exported) = (&mut rewinder.into_past(), Exported::default());
    // The latest path that was no directory then, so that nothing below it counts.
    let (mut pairs, mut covered) = (Pairs::new(past)?, None::<WsPath>);
    while let Some(pair) = pairs.next(past)? {
        if pair.path.is_root() || covered.as_ref().is_some_and(|top| pair.path.starts_with(top)) {
            continue;
        }
        covered = (!pair.old.is_some_and(|id| past.is_dir(id))).then(|| pair.path.clone());
        let Some(id) = pair.old else {
            exported.gone.extend(pair.new.map(|_| pair.path));
            continue;
        };
        if !past.is_dir(id) {
            let is_same = pair.new.map(|new| past.delta(new, id)).transpose()?.is_some_and(|delta| !delta.any());
            let is_closed = || ![&pair.path].into_iter().chain(past.real_path(id)).all(request.may_read);
            if is_same || is_closed() {
                continue;
            }
        }
        let state = past.state(When::Older, id)?.into_owned();
        if state.kind != Kind::Directory && (!state.is_exact() || unless_damaged(past.check(&state))?.is_none()) {
            exported.unknown.push(pair.path);
            continue;
        }
        write(past, id, &state, &request.into.join(pair.path.as_path()))?;
    }
    Ok(exported)
}

/// An edit from outside that came after the moment shows only at the file's last record before it. So the rest of that run
/// is looked through for those.
fn go_to(rewinder: &mut Rewinder<'_>, moment: &Moment) -> Result<()> {
    rewinder.go_before(moment.seq)?;
    if moment.shown.kind == CheckpointKind::Run {
        return Ok(());
    }
    rewinder.past().keep_as_newer();
    while rewinder.next_marker()?.is_some_and(|marker| marker.kind != CheckpointKind::Run) {}
    let (past, outside) = rewinder.past_and_outside();
    past.return_to_newer();
    for change in outside.changes().into_iter().filter(|change| change.after < moment.seq) {
        if let OutsideKind::Edited(edit) = &change.kind
            && edit.found.mtime > moment.at
        {
            let mut left = edit.left.clone().unwrap_or_else(|| edit.found.clone());
            edit.left.is_none().then(|| left.doubt());
            past.want_state(change.object, left);
        }
    }
    Ok(())
}

/// A file gets the present time, or a build would take today's outputs for its own.
fn write(past: &mut Past<'_>, id: ObjectId, state: &State, to: &Path) -> Result<()> {
    let done = |outcome: io::Result<()>| outcome.cannot(|| format!("write {}", to.display()));
    let mode = match state.kind {
        Kind::Directory => done(fs::create_dir(to)).map(|()| state.mode | 0o700)?,
        Kind::Symlink => return done(symlink(std::ffi::OsStr::from_bytes(&state.target), to)),
        Kind::File => {
            let file = File::create_new(to).cannot(|| format!("create {}", to.display()))?;
            done(file.set_len(state.content.len()))?;
            for chunk in chunks(0..state.content.len()) {
                let bytes = past.read(id, state, chunk.clone())?;
                bytes
                    .iter()
                    .any(|byte| *byte != 0)
                    .then(|| done(file.write_all_at(&bytes, chunk.start)))
                    .transpose()?;
            }
            state.mode
        }
        _ => return Ok(()),
    };
    // Only root can, and only root has to.
    lchown(to, state.attributes.uid, state.attributes.gid).ok();
    done(fs::set_permissions(to, Permissions::from_mode(mode & 0o777)))
}
