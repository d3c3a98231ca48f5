//! What changed between two moments.

mod patch;

use patch::Side;
use safe_workflow_fs::{Kind, WsPath};

use super::journal::record::{Seq, StepId};
use super::journal::unless_damaged;
use super::request::DiffRequest;
use super::snapshot::{self, ObjectId, Pairs, Past, Snapshot, Stretch, Stretches, When};
use super::timeline::{Owner, Timeline};
use crate::api::{ChangeKind, Difference};
use crate::error::Result;

/// A patch is made in memory, a file at a time.
const MAX_COMPARED: u64 = 16 << 20;

pub fn diff(snapshot: &Snapshot<'_>, request: &DiffRequest<'_>) -> Result<Vec<Difference>> {
    let from = snapshot.view().moment(request.from)?.seq;
    if request.only_step {
        return of_step(snapshot, from, request);
    }
    let to = request.to.map(|id| snapshot.view().moment(id)).transpose()?.map(|moment| moment.seq);
    let (older, newer) = to.map_or((from, None), |to| (from.min(to), Some(from.max(to))));
    let mut rewinder = snapshot.rewinder(request.is_scratch)?;
    newer.map(|newer| rewinder.go_before(newer)).transpose()?;
    rewinder.past().keep_as_newer();
    rewinder.go_before(older)?;

    let past = &mut rewinder.into_past();
    let (mut pairs, mut changes) = (Pairs::new(past)?, Vec::new());
    while let Some(pair) = pairs.next(past)? {
        if pair.is_foreign()
            || !pair.new.or(pair.old).is_some_and(|id| (request.is_chosen)(&pair.path, past.is_dir(id)))
        {
            continue;
        }
        let is_lost = |past: &Past<'_>| to.is_none() && pair.new.is_some_and(|id| past.has_lost_content(id));
        if let Some((new, old)) = pair.new.zip(pair.old)
            && !past.delta(new, old)?.any()
            && !is_lost(past)
        {
            continue;
        }
        let mut sides = [(When::Older, pair.old), (When::Newer, pair.new)];
        if older != from {
            sides.reverse();
        }
        let Some(mut change) = pair.difference(past, sides[0].1, sides[1].1) else { continue };
        if request.on_patch.is_some() {
            let side = |(when, id): (When, Option<ObjectId>)| {
                id.map(|id| past.state(when, id).map(|state| snapshot::Side { id, state: state.into_owned() }))
                    .transpose()
            };
            let sides = [side(sides[0])?, side(sides[1])?];
            add_patch(past, request, (&pair.path, &mut change), sides, &is_lost)?;
        }
        changes.push(change);
    }
    Ok(changes)
}

/// A directory that it moved is one change, not one for each file.
fn of_step(snapshot: &Snapshot<'_>, start: Seq, request: &DiffRequest<'_>) -> Result<Vec<Difference>> {
    let (timeline, step) = (Timeline::read(snapshot.view(), None)?, StepId::parse(request.from).map(Owner::Step));
    let mut rewinder = snapshot.rewinder(request.is_scratch)?.noting_outside();
    let mut stretches = Stretches::find(&mut rewinder, start, &|seq| timeline.owner(seq) == step)?.all;
    stretches.sort_by(|a, b| a.path.cmp(&b.path));
    let (past, mut changes) = (&mut rewinder.into_past(), Vec::new());
    for Stretch { path, before, mut after, .. } in stretches {
        let (status, kind) = match (&before, &after) {
            (Some(before), None) => (ChangeKind::Deleted, before.state.kind),
            (None, Some(after)) => (ChangeKind::Added, after.state.kind),
            (_, after) => (ChangeKind::Modified, after.as_ref().map_or(Kind::File, |it| it.state.kind)),
        };
        if (request.is_chosen)(&path, kind == Kind::Directory) {
            let mut change = Difference::new((&path).into(), status, kind.name());
            after.iter_mut().filter(|after| !after.state.is_certain()).for_each(|after| after.state.doubt());
            add_patch(past, request, (&path, &mut change), [before, after], &|_| false)?;
            changes.push(change);
        }
    }
    Ok(changes)
}

fn add_patch(
    past: &mut Past<'_>,
    request: &DiffRequest<'_>,
    (path, change): (&WsPath, &mut Difference),
    sides: [Option<snapshot::Side>; 2],
    is_lost: &dyn Fn(&Past<'_>) -> bool,
) -> Result<()> {
    match load(past, request, path, sides)? {
        Err(why) => change.withheld = Some(why.to_owned()),
        Ok([None, None]) => {}
        Ok(_) if is_lost(past) => change.withheld = Some("changed while it was read".to_owned()),
        Ok([before, after]) => {
            let file = patch::file(path, before.as_ref(), after.as_ref(), request.binary);
            (change.insertions, change.deletions) = file.lines.unzip();
            request.on_patch.into_iter().zip([file.text]).for_each(|(on_patch, text)| on_patch(text));
        }
    }
    Ok(())
}

/// The two sides as git sees them, which is only files and symlinks; or why they are left out.
fn load(
    past: &mut Past<'_>,
    request: &DiffRequest<'_>,
    path: &WsPath,
    sides: [Option<snapshot::Side>; 2],
) -> Result<Result<[Option<Side>; 2], &'static str>> {
    let mut loaded = [None, None];
    for (slot, side) in loaded.iter_mut().zip(sides) {
        let side = side.filter(|side| matches!(side.state.kind, Kind::File | Kind::Symlink));
        let Some(snapshot::Side { id, state }) = side else { continue };
        if !(request.may_read)(path) || past.real_path(id).is_some_and(|name| !(request.may_read)(name)) {
            return Ok(Err("forbidden"));
        } else if path.components().any(|name| name == ".git") {
            return Ok(Err("inside .git"));
        } else if state.content.len() > MAX_COMPARED {
            return Ok(Err("larger than 16 MiB"));
        } else if !state.is_exact() {
            return Ok(Err("also changed from outside the guard"));
        } else if unless_damaged(past.check(&state))?.is_none() {
            return Ok(Err("its saved copy is damaged or lost"));
        }
        *slot = Some(match state.kind {
            Kind::Symlink => Side::symlink(state.target),
            _ => match past.read(id, &state, 0..state.content.len())? {
                bytes if (request.is_secret)(path, &bytes) => return Ok(Err("holds secrets; name it to see them")),
                bytes => Side::file(state.mode, bytes),
            },
        });
    }
    Ok(Ok(loaded))
}
