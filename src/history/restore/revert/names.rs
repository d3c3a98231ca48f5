//! Lays a [`Wish`] over the workspace. A file that cannot have its name stays as it is, and may then be in another's way,
//! so the names are laid again until all fit.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, WsPath};

use super::wish::Wish;
use crate::api::Conflict;
use crate::error::Result;
use crate::history::snapshot::When::Older;
use crate::history::snapshot::{ObjectId, ROOT, Side, Slot, State};
use crate::text::JsonPath;

const NAME_TAKEN: &str = "its old name has been taken since";
const NO_PLACE: &str = "the directory that it was in cannot go back";

/// What one laying of the names came to.
#[derive(Default)]
struct Laid {
    /// The directory that each moved or new file is in.
    parents: FxHashMap<ObjectId, ObjectId>,
    /// Directories that were to go, and hold something.
    filled: Vec<ObjectId>,
    is_to_repeat: bool,
}

impl Wish<'_, '_> {
    /// Tells `past` what is wanted. Returns the conflicts, the paths that keep later edits, and notes.
    pub fn settle(mut self) -> Result<(Vec<Conflict>, FxHashSet<JsonPath>, Vec<String>)> {
        let goes = |git: &WsPath| self.names.iter().any(|name| name.path == *git && name.to.is_none());
        let whole: BTreeSet<_> = self.gits.keys().filter(|git| goes(git)).cloned().collect();
        let mut staying: FxHashSet<_> =
            self.git_objects.iter().filter(|(git, _)| !whole.contains(git)).map(|(_, id)| *id).collect();
        let (mut notes, mut filled) = (std::mem::take(&mut self.notes), Vec::new());
        loop {
            for (git, files) in std::mem::take(&mut self.gits) {
                let is_blocked = |id| self.obstacles.contains_key(id) || (whole.contains(&git) && filled.contains(id));
                if files.iter().any(is_blocked) {
                    notes.push(format!("{git} is left as it is, with its commits, since it has changed again."));
                    files.iter().for_each(|id| drop(self.obstacles.remove(id)));
                    staying.extend(files);
                } else {
                    self.gits.insert(git, files);
                }
            }
            staying.extend(self.obstacles.iter().filter(|(_, it)| it.is_kept).map(|(id, _)| *id));
            let laid = self.lay(&mut staying)?;
            let is_gits =
                |id: &ObjectId| self.gits.iter().any(|(git, files)| whole.contains(git) && files.contains(id));
            if !laid.is_to_repeat && !laid.filled.iter().any(is_gits) {
                break;
            }
            filled = laid.filled;
        }
        let mut conflicts: Vec<_> = std::mem::take(&mut self.obstacles).into_values().collect();
        conflicts.sort_by(|a, b| (&a.path, b.is_kept).cmp(&(&b.path, a.is_kept)));
        conflicts.dedup_by(|a, b| a.path == b.path);
        let conflicts = conflicts.into_iter().map(|it| Conflict {
            path: (&it.path).into(),
            reason: it.reason.into(),
            kept: it.is_kept,
            sides: it.sides,
        });
        Ok((conflicts.collect(), self.merged.iter().map(Into::into).collect(), notes))
    }

    fn lay(&mut self, staying: &mut FxHashSet<ObjectId>) -> Result<Laid> {
        self.past.forget_wanted();
        for (id, state) in &self.states {
            if !staying.contains(id) || self.past.real_path(*id).is_none() {
                self.past.want_state(*id, state.clone());
            }
        }
        let moves = |index: &usize| {
            let name = &self.names[*index];
            !staying.contains(&name.id) && name.from != name.to.as_ref().map(|to| self.today(to))
        };
        let is_emptied = |index: &usize| self.names[*index].to.is_none() && self.past.is_dir(self.names[*index].id);
        let (mut emptied, mut moving): (Vec<_>, Vec<_>) = (0..self.names.len()).filter(moves).partition(is_emptied);
        moving
            .iter()
            .filter_map(|index| self.names[*index].from.as_ref())
            .for_each(|(dir, name)| self.past.want_child(*dir, name, None));
        moving.retain(|index| self.names[*index].to.is_some());
        moving.sort_by_key(|index| self.names[*index].path.as_bytes().len());
        emptied.sort_by_key(|index| std::cmp::Reverse(self.names[*index].path.as_bytes().len()));

        let (mut laid, mut waiting) = (Laid::default(), Vec::new());
        for &index in &moving {
            waiting.extend(self.place(index, &mut laid)?.map(|_| index));
        }
        for index in emptied {
            self.remove_if_empty(index, &mut laid)?;
        }
        for index in waiting {
            let Some((slot, occupant)) = self.place(index, &mut laid)? else { continue };
            let (id, path) = (self.names[index].id, self.names[index].path.clone());
            let there = Side { id: occupant, state: self.past.state(Older, occupant)?.into_owned() };
            if self.past.real_path(id).is_none() && self.is_same((id, &self.state(id)?), &there)? {
                // It has been made again.
                self.stand_ins.insert(id, occupant);
            } else if self.overwrites && !self.past.is_dir(occupant) && !laid.parents.contains_key(&occupant) {
                self.block(id, &path, NAME_TAKEN, None, false);
                self.past.want_child(slot.0, &slot.1, Some(id));
                laid.parents.insert(id, slot.0);
                continue;
            } else {
                self.block(id, &path, NAME_TAKEN, None, true);
            }
            staying.insert(id);
            laid.is_to_repeat = true;
        }
        if laid.is_to_repeat {
            return Ok(laid);
        }
        for index in moving {
            let (id, path) = (self.names[index].id, self.names[index].path.clone());
            if !self.is_reachable(id, &laid)? {
                self.block(id, &path, NO_PLACE, None, true);
                laid.is_to_repeat = true;
            }
        }
        Ok(laid)
    }

    /// Returns what is in the way, if anything is.
    fn place(&mut self, index: usize, laid: &mut Laid) -> Result<Option<(Slot, ObjectId)>> {
        let Some((mut dir, name)) = self.names[index].to.as_ref().map(|to| self.today(to)) else { return Ok(None) };
        if self.past.real_path(dir).is_none() && !self.states.contains_key(&dir) {
            dir = self.make_way(&self.names[index].path.parent().unwrap_or_default(), laid)?.unwrap_or(dir);
        }
        let occupant = self.past.child(Older, dir, &name)?.filter(|id| !self.past.is_mere_scratch(dir, &name, *id));
        if occupant.is_none() {
            self.past.want_child(dir, &name, Some(self.names[index].id));
            laid.parents.insert(self.names[index].id, dir);
        }
        Ok(occupant.map(|occupant| ((dir, name), occupant)))
    }

    /// The directory at `path`, made anew as far as it is gone.
    fn make_way(&mut self, path: &WsPath, laid: &mut Laid) -> Result<Option<ObjectId>> {
        let mut dir = ROOT;
        for name in path.components() {
            dir = match self.past.child(Older, dir, name)? {
                Some(child) if self.past.is_dir(child) => child,
                Some(_) => return Ok(None),
                None => {
                    let made = self.past.make_up(State::of_kind(Kind::Directory, 0o755));
                    self.past.want_child(dir, name, Some(made));
                    laid.parents.insert(made, dir);
                    made
                }
            };
        }
        Ok(Some(dir))
    }

    fn remove_if_empty(&mut self, index: usize, laid: &mut Laid) -> Result<()> {
        let (id, mut names) = (self.names[index].id, BTreeSet::new());
        self.past.collect_names(Older, id, true, &mut names)?;
        for name in names {
            if self.past.child(Older, id, &name)?.is_some_and(|child| !self.past.is_mere_scratch(id, &name, child)) {
                laid.filled.push(id);
                return Ok(());
            }
        }
        self.names[index].from.iter().for_each(|(dir, name)| self.past.want_child(*dir, name, None));
        Ok(())
    }

    /// Not if a directory above it is left out, or has been put into itself.
    fn is_reachable(&mut self, mut id: ObjectId, laid: &Laid) -> Result<bool> {
        let mut passed = FxHashSet::default();
        while id != ROOT && passed.insert(id) {
            id = match (laid.parents.get(&id), self.real_slot(id)?) {
                (Some(dir), _) => *dir,
                (None, Some((dir, name))) if self.past.child(Older, dir, &name)? == Some(id) => dir,
                _ => return Ok(false),
            };
        }
        Ok(id == ROOT)
    }
}
