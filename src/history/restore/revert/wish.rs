//! What today's files are to hold, and where they are to be, once some deeds are undone.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, WsPath};

use super::deeds::{Deed, End, Successors, is_backup};
use crate::api::Sides;
use crate::error::Result;
use crate::history::capture::MAX_TEXT;
use crate::history::journal::record::is_git_object;
use crate::history::restore::lines;
use crate::history::snapshot::{ObjectId, Past, Side, Slot, State, When};

pub const SAME_LINES: &str = "changed again since, in the same lines";
const CHANGED: &str = "changed again since";
const MADE_AND_CHANGED: &str = "made then, and changed since";
const MOVED_OVER: &str = "moved over another file, and changed since: those changes would leave with it, unless the step that wrote it goes too";
const UNKNOWN: &str = "changed from outside the guard, and history holds only a part of it";

const MAX_NOTES: usize = 10;

/// One name of one file.
pub struct Name {
    pub id: ObjectId,
    /// Where it is today, and where it is to be.
    pub from: Option<Slot>,
    pub to: Option<Slot>,
    /// The path that `to` had, or else today's.
    pub path: WsPath,
}

pub struct Obstacle {
    pub path: WsPath,
    pub reason: &'static str,
    pub sides: Option<Sides>,
    /// Whether the file is left as it is.
    pub is_kept: bool,
}

pub struct Wish<'w, 'a> {
    pub past: &'w mut Past<'a>,
    written: &'w FxHashSet<ObjectId>,
    pub overwrites: bool,
    successors: Successors,
    /// The file that stands for each, where undoing has settled that.
    pub stand_ins: FxHashMap<ObjectId, ObjectId>,
    pub names: Vec<Name>,
    names_of: FxHashMap<ObjectId, Vec<usize>>,
    pub states: FxHashMap<ObjectId, State>,
    pub obstacles: BTreeMap<ObjectId, Obstacle>,
    /// The files that keep something of later changes.
    pub merged: Vec<WsPath>,
    pub notes: Vec<String>,
    /// The files that are git's own, by their git directory. They go back all together, or not at all.
    pub gits: BTreeMap<WsPath, Vec<ObjectId>>,
    /// Git's objects stay, since a later commit may need them, unless their whole directory goes.
    pub git_objects: Vec<(WsPath, ObjectId)>,
}

impl<'w, 'a> Wish<'w, 'a> {
    pub fn new(
        past: &'w mut Past<'a>,
        successors: Successors,
        written: &'w FxHashSet<ObjectId>,
        overwrites: bool,
    ) -> Self {
        past.return_to_now();
        let (stand_ins, names, names_of, states, obstacles, merged, gits, git_objects) = Default::default();
        Self {
            past,
            written,
            overwrites,
            successors,
            stand_ins,
            names,
            names_of,
            states,
            obstacles,
            merged,
            notes: Vec::new(),
            gits,
            git_objects,
        }
    }

    /// The file that `id`, which was at `path`, has become.
    pub fn holder(&self, id: ObjectId, path: &WsPath) -> Option<ObjectId> {
        let line = std::iter::successors(Some(id), |id| self.successors.get(id).map(|(next, _)| *next))
            .take(self.successors.len() + 1);
        let mut holders =
            line.filter_map(|id| self.stand_ins.get(&id).copied().or(self.past.real_path(id).map(|_| id)));
        let first = holders.next()?;
        let is_put_aside = self.past.real_path(first).is_some_and(|now| is_backup(now, path));
        Some(holders.next().filter(|_| is_put_aside).unwrap_or(first))
    }

    /// `slot` in the directory that its own has become.
    pub fn today(&self, (dir, name): &Slot) -> Slot {
        (self.holder(*dir, &WsPath::root()).filter(|id| self.past.is_dir(*id)).unwrap_or(*dir), name.clone())
    }

    pub fn undo(&mut self, Deed { before, after }: &Deed<'_>, is_wanted: &dyn Fn(&WsPath) -> bool) -> Result<()> {
        let holder = after.and_then(|after| {
            self.holder(after.side.id, &after.stretch.path).filter(|id| self.past.kind(*id) == after.side.state.kind)
        });
        let holder = match after {
            Some(after) if holder != Some(after.side.id) && !self.stand_ins.contains_key(&after.side.id) => {
                self.twin_in_place(*after)?.or(holder)
            }
            _ => holder,
        };
        let paths = || [before, after].into_iter().flatten().map(|end| &end.stretch.path);
        let Some(path) = holder.and_then(|id| self.past.real_path(id)).or(paths().next()).cloned() else {
            return Ok(());
        };
        if !paths().chain([&path]).any(is_wanted) {
            return Ok(());
        }
        let id = match (before, after.zip(holder)) {
            (_, Some((after, id))) => self.undo_in(id, &path, *before, after).map(|()| id)?,
            (Some(before), None) if after.is_none() => self.bring_back(*before),
            _ => {
                let is_told = self.notes.len() < MAX_NOTES && !path.components().any(|name| name == ".git");
                let note =
                    || format!("{path} has been removed since, or moved where it cannot be followed. That stays so.");
                self.notes
                    .extend((is_told && after.is_some_and(|it| it.side.state.kind != Kind::Directory)).then(note));
                return Ok(());
            }
        };
        if let Some(git) = path.ancestors().chain([path.clone()]).find(|dir| dir.name() == ".git") {
            let is_object =
                is_git_object(&path) || (self.past.is_dir(id) && path.components().any(|it| it == "objects"));
            self.git_objects.extend((is_object && before.is_none()).then(|| (git.clone(), id)));
            self.gits.entry(git).or_default().push(id);
        }
        Ok(())
    }

    /// A file that has left two names has a successor at each, and only one is followed. The other may be the file itself, put back.
    fn twin_in_place(&mut self, End { stretch, side }: End<'_>) -> Result<Option<ObjectId>> {
        let (dir, name) = self.today(&stretch.slot);
        let is_free = |id: &ObjectId| self.successors.contains_key(&side.id) && !self.names_of.contains_key(id);
        let Some(id) = self.past.child(When::Now, dir, &name)?.filter(is_free) else { return Ok(None) };
        Ok((!self.past.is_dir(id) && self.is_same((id, &self.state(id)?), side)?).then_some(id))
    }

    fn bring_back(&mut self, End { stretch, side }: End<'_>) -> ObjectId {
        let (from, to, path) = (None, Some(stretch.slot.clone()), stretch.path.clone());
        // A file that has another name still gets this one again.
        if self.past.real_path(side.id).is_none() {
            self.states.insert(side.id, side.state.clone());
            (!side.state.is_exact()).then(|| self.block(side.id, &path, UNKNOWN, None, true));
        }
        self.stand_ins.insert(side.id, side.id);
        self.add_name(Name { id: side.id, from, to, path });
        side.id
    }

    fn undo_in(&mut self, id: ObjectId, path: &WsPath, before: Option<End<'_>>, after: End<'_>) -> Result<()> {
        let (slot, now) = (self.today(&after.stretch.slot), self.state(id)?);
        let Some(before) = before else {
            let is_link = self.past.real_stamp(id).is_some_and(|stamp| stamp.has_other_names());
            if !is_link && !self.is_same((id, &now), after.side)? {
                self.block(id, path, MADE_AND_CHANGED, None, !self.overwrites);
            }
            return self.name(id, &slot).map(|index| index.into_iter().for_each(|index| self.names[index].to = None));
        };
        self.stand_ins.insert(before.side.id, id);
        // If it has been moved again since, it stays there.
        if before.stretch.slot != after.stretch.slot
            && let Some(index) = self.name(id, &slot)?
            && self.names[index].to.as_ref().is_some_and(|to| self.today(to) == slot)
        {
            // To whoever changed it, it was the file of that name, which is about to be another.
            if after.stretch.before.is_some() && !self.is_same((id, &now), after.side)? {
                self.block(id, path, MOVED_OVER, None, !self.overwrites);
            }
            (self.names[index].to, self.names[index].path) =
                (Some(before.stretch.slot.clone()), before.stretch.path.clone());
        }
        let (old, new, mut state) = (&before.side.state, &after.side.state, now.clone());
        if before.side.id != after.side.id || self.written.contains(&after.side.id) {
            self.take_out((id, path, &mut state), before.side, after.side)?;
        }
        state.mode = if now.mode == new.mode { old.mode } else { now.mode };
        if now.attributes.xattrs == new.attributes.xattrs {
            state.attributes.xattrs.clone_from(&old.attributes.xattrs);
        }
        // A symlink cannot be changed in place.
        if state.target != now.target
            && self.obstacles.get(&id).is_none_or(|obstacle| !obstacle.is_kept)
            && let Some(index) = self.name(id, &slot)?
        {
            let (new, to) = (self.past.make_up(state.clone()), self.names[index].to.take());
            self.add_name(Name { id: new, from: None, to, path: self.names[index].path.clone() });
            self.stand_ins.extend([(id, new), (before.side.id, new)]);
            self.states.insert(new, state);
            return Ok(());
        }
        self.states.insert(id, state);
        Ok(())
    }

    /// Takes out of `state` the edit that turned `before` into `after`.
    fn take_out(
        &mut self,
        (id, path, state): (ObjectId, &WsPath, &mut State),
        before: &Side,
        after: &Side,
    ) -> Result<()> {
        if !matches!(state.kind, Kind::File | Kind::Symlink) || self.is_same((id, state), before)? {
            return Ok(());
        }
        let is_untouched = self.is_same((id, state), after)?;
        let in_git = path.components().any(|name| name == ".git");
        // Git rewrites its index when it only looks.
        if !is_untouched && in_git && path.name() == "index" {
            self.notes.push(format!("{path} has changed since, so what is staged stays staged. See `git status`."));
            return Ok(());
        }
        let mut bytes =
            |id, state: &State| state.is_certain().then(|| self.past.bytes(id, state, MAX_TEXT)).transpose();
        let [old, new, now] =
            [bytes(before.id, &before.state)?, bytes(after.id, &after.state)?, bytes(id, state)?].map(Option::flatten);
        let outcome = match (&old, &new, &now) {
            _ if is_untouched => Ok(None),
            (Some(old), Some(new), _) if old == new => return Ok(()),
            (Some(old), Some(new), Some(now)) if !in_git && state.kind == Kind::File => {
                let reason = if now.contains(&0) { CHANGED } else { SAME_LINES };
                lines::merge(new, old, now).map(Some).map_err(|sides| (reason, Some(sides)))
            }
            _ => Err((CHANGED, None)),
        };
        let merged =
            outcome.unwrap_or_else(|(reason, sides)| (self.block(id, path, reason, sides, !self.overwrites), None).1);
        self.merged.extend(merged.as_ref().map(|_| path.clone()));
        // The old bytes of a large file are pieces over its own present ones, or over none.
        let fits = before.state.is_certain() && (before.id == id || !before.state.content.has_base());
        match merged.or(old) {
            Some(bytes) => state.set_bytes(bytes),
            None if fits && self.covers(before, id) => state.content = before.state.content.clone(),
            None => self.block(id, path, UNKNOWN, None, true),
        }
        state.was_written = true;
        Ok(())
    }

    /// Whether writing the pieces of `before` into the file `id` leaves none of that file's other bytes.
    fn covers(&self, before: &Side, id: ObjectId) -> bool {
        let saved: u64 = before.state.content.saved_ranges().iter().map(|range| range.end - range.start).sum();
        before.id == id || saved == before.state.content.len()
    }

    pub fn state(&self, id: ObjectId) -> Result<State> {
        self.states.get(&id).cloned().map_or_else(|| Ok(self.past.state(When::Now, id)?.into_owned()), Ok)
    }

    pub fn is_same(&mut self, (id, state): (ObjectId, &State), other: &Side) -> Result<bool> {
        if !matches!(state.kind, Kind::File | Kind::Symlink) {
            return Ok(state.kind == other.state.kind);
        }
        if (state.kind, state.content.len()) != (other.state.kind, other.state.content.len())
            || !other.state.is_certain()
        {
            return Ok(false);
        }
        let is_as_now = |state: &State| {
            state.kind == Kind::File && state.content.has_base() && state.content.saved_ranges().is_empty()
        };
        Ok((id == other.id && is_as_now(state) && is_as_now(&other.state))
            || self.past.hash(id, state)?.zip(self.past.hash(other.id, &other.state)?).is_some_and(|(a, b)| a == b))
    }

    pub fn block(&mut self, id: ObjectId, path: &WsPath, reason: &'static str, sides: Option<Sides>, is_kept: bool) {
        self.obstacles.entry(id).or_insert(Obstacle { path: path.clone(), reason, sides, is_kept }).is_kept |= is_kept;
    }

    /// The name that `id` has at `slot`, or else the one that it has moved to.
    fn name(&mut self, id: ObjectId, slot: &Slot) -> Result<Option<usize>> {
        let known = self.names_of.get(&id).cloned().unwrap_or_default();
        let at_slot =
            known.iter().find(|index| self.names[**index].to.as_ref().is_some_and(|to| self.today(to) == *slot));
        let is_new =
            |this: &Self, slot: &Slot| known.iter().all(|index| this.names[*index].from.as_ref() != Some(slot));
        let Some(path) = self.past.real_path(id).cloned().filter(|_| at_slot.is_none()) else {
            return Ok(at_slot.or(known.last()).copied());
        };
        let from = match self.past.child(When::Now, slot.0, &slot.1)? == Some(id) {
            true => Some(slot.clone()),
            false => self.real_slot(id)?,
        };
        Ok(match from.filter(|from| is_new(self, from)) {
            Some(from) => Some(self.add_name(Name { id, from: Some(from.clone()), to: Some(from), path })),
            None => known.last().copied(),
        })
    }

    pub fn real_slot(&mut self, id: ObjectId) -> Result<Option<Slot>> {
        let Some((dir, path)) = self.past.real_path(id).and_then(|path| Some((path.parent()?, path.clone()))) else {
            return Ok(None);
        };
        Ok(self.past.lookup(When::Now, &dir)?.map(|dir| (dir, path.name().to_owned())))
    }

    fn add_name(&mut self, name: Name) -> usize {
        self.names_of.entry(name.id).or_default().push(self.names.len());
        self.names.push(name);
        self.names.len() - 1
    }
}
