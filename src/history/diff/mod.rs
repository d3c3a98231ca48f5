//! What changed between two moments.

mod patch;

use patch::Side;
use safe_workflow_fs::{Kind, WsPath};

use super::journal::unless_damaged;
use super::request::DiffRequest;
use super::snapshot::{ObjectId, Pairs, Past, Snapshot, When};
use crate::api::Difference;
use crate::error::Result;

/// A patch is made in memory, a file at a time.
const MAX_COMPARED: u64 = 16 << 20;

pub fn diff(snapshot: &Snapshot<'_>, request: &DiffRequest<'_>) -> Result<Vec<Difference>> {
    let from = snapshot.view().marker(request.from)?.id;
    let to = request.to.map(|id| snapshot.view().marker(id)).transpose()?.map(|marker| marker.id);
    let (older, newer) = to.map_or((from, None), |to| (from.min(to), Some(from.max(to))));
    let mut rewinder = snapshot.rewinder(request.is_scratch)?;
    newer.map(|newer| rewinder.go_to(newer)).transpose()?;
    rewinder.past().keep_as_newer();
    if newer != Some(older) {
        rewinder.go_to(older)?;
    }

    let past = &mut rewinder.into_past();
    let (mut pairs, mut changes) = (Pairs::new(past)?, Vec::new());
    let is_chosen = |path: &WsPath| request.paths.is_empty() || request.paths.iter().any(|top| path.starts_with(top));
    while let Some(pair) = pairs.next(past)? {
        if pair.is_foreign() || !is_chosen(&pair.path) {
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
        if let Some(on_patch) = request.on_patch {
            match load(past, request, &pair.path, sides)? {
                Err(why) => change.withheld = Some(why.to_owned()),
                Ok([None, None]) => {}
                Ok(_) if is_lost(past) => change.withheld = Some("changed while it was read".to_owned()),
                Ok([before, after]) => {
                    let file = patch::file(&pair.path, before.as_ref(), after.as_ref(), request.binary);
                    (change.insertions, change.deletions) = file.lines.unzip();
                    on_patch(file.text);
                }
            }
        }
        changes.push(change);
    }
    Ok(changes)
}

/// The two sides as git sees them, which is only files and symlinks; or why they are left out.
fn load(
    past: &mut Past<'_>,
    request: &DiffRequest<'_>,
    path: &WsPath,
    sides: [(When, Option<ObjectId>); 2],
) -> Result<Result<[Option<Side>; 2], &'static str>> {
    let mut loaded = [None, None];
    for (slot, (when, id)) in loaded.iter_mut().zip(sides) {
        let Some(id) = id.filter(|id| matches!(past.kind(*id), Kind::File | Kind::Symlink)) else { continue };
        let state = past.state(when, id)?.into_owned();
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
