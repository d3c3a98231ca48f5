//! What changed between two moments.

use safe_workflow_fs::WsPath;

use super::api::{Diff, DiffRequest};
use super::pairs::{Pair, pairs};
use super::past::{Moment, ObjectId, Past};
use super::patch::{self, Side};
use super::record::Kind;
use super::recorder::Recorder;
use super::rewind::Rewinder;
use crate::error::Result;

/// A patch is made in memory, a file at a time.
const MAX_COMPARED: u64 = 16 << 20;

impl Recorder {
    pub fn diff(&mut self, request: &DiffRequest<'_>) -> Result<Diff> {
        // Unsettled outcomes only make conflicts less exact, and a diff must work on a full disk.
        self.settle().ok();
        let from = self.marker(request.from)?.number;
        let to = request.to.map(|id| self.marker(id)).transpose()?.map(|marker| marker.number);
        let mut rewinder = Rewinder::new(Past::new(&self.tree, &self.journal.disk)?, request.is_scratch);
        let records = &mut self.journal.backward();
        let (older, newer) = to.map_or((from, None), |to| (from.min(to), Some(from.max(to))));
        newer.map(|newer| rewinder.go_to(records, newer)).transpose()?;
        let new = rewinder.then.clone();
        if newer != Some(older) {
            rewinder.go_to(records, older)?;
        }

        let pairs = pairs(&mut rewinder, &new)?;
        let Rewinder { mut past, then: old, .. } = rewinder;
        let mut diff = Diff::default();
        let is_chosen =
            |path: &WsPath| request.paths.is_empty() || request.paths.iter().any(|top| path.starts_with(top));
        for pair in pairs.iter().filter(|pair| !pair.is_foreign() && is_chosen(&pair.path)) {
            if let Some((x, y)) = pair.new.zip(pair.old)
                && !past.delta((&new, x), (&old, y))?.any()
            {
                continue;
            }
            let mut sides = [(&old, pair.old), (&new, pair.new)];
            if older != from {
                sides.reverse();
            }
            add_path(&mut diff, &mut past, request, pair, sides)?;
        }
        Ok(diff)
    }
}

type Sides<'m> = [(&'m Moment, Option<ObjectId>); 2];

fn add_path(
    diff: &mut Diff,
    past: &mut Past<'_>,
    request: &DiffRequest<'_>,
    pair: &Pair,
    sides: Sides<'_>,
) -> Result<()> {
    let Some(mut change) = pair.difference(past, sides[0].1, sides[1].1) else { return Ok(()) };
    if let Some(limit) = request.patch_limit {
        match load(past, request, &pair.path, sides)? {
            Ok([None, None]) => {}
            Ok([before, after]) => {
                let file = patch::file(&pair.path, before.as_ref(), after.as_ref(), request.binary);
                (change.insertions, change.deletions) = file.lines.unzip();
                if diff.patch.len() + file.text.len() <= limit {
                    diff.patch.extend(file.text);
                } else {
                    diff.patch_truncated = true;
                }
            }
            Err(why) => change.withheld = Some(why.to_owned()),
        }
    }
    diff.changes.push(change);
    Ok(())
}

/// The two sides as git sees them, which is only files and symlinks; or why they are left out.
fn load(
    past: &mut Past<'_>,
    request: &DiffRequest<'_>,
    path: &WsPath,
    sides: Sides<'_>,
) -> Result<Result<[Option<Side>; 2], &'static str>> {
    let mut loaded = [None, None];
    for (slot, (moment, id)) in loaded.iter_mut().zip(sides) {
        let Some(id) = id.filter(|id| matches!(past.object(*id).kind, Kind::File | Kind::Symlink)) else { continue };
        let state = past.state(moment, id)?;
        let name_now = past.object(id).real.as_ref().map(|(name, _)| name);
        if !(request.may_read)(path) || name_now.is_some_and(|name| !(request.may_read)(name)) {
            return Ok(Err("forbidden"));
        } else if path.components().any(|name| name == ".git") {
            return Ok(Err("inside .git"));
        } else if state.content.length > MAX_COMPARED {
            return Ok(Err("larger than 16 MiB"));
        } else if !state.is_exact() {
            return Ok(Err("also changed from outside the guard"));
        }
        *slot = Some(match state.kind {
            Kind::Symlink => Side::symlink(state.target),
            _ => Side::file(state.mode, past.read(&state.content, 0..state.content.length)?),
        });
    }
    Ok(Ok(loaded))
}
