//! The operations of a restore, in an order in which each can be taken.
//!
//! First what is in the way goes, deepest first, and what has to move is parked. Then directories come back, shallowest
//! first, and then the files. Directories get their modes last, since a mode can shut the rest out.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, WsPath};

use super::scope::{Fate, PARKED, Scope};
use crate::error::Result;
use crate::history::journal::record::Seq;
use crate::history::snapshot::{ObjectId, Past, Scratch, State, When};

#[derive(Debug)]
pub enum Operation {
    /// Removes scratch, unrecorded.
    Purge(WsPath),
    /// `alias` is another name that the file has by then.
    Remove {
        path: WsPath,
        alias: Option<WsPath>,
    },
    Rename {
        from: WsPath,
        to: WsPath,
    },
    Link {
        from: WsPath,
        to: WsPath,
    },
    /// Empty and private, until it is amended.
    Create(WsPath, Box<State>),
    /// Gives what is at the path this state. Its content differs in `ranges` at most.
    Amend {
        path: WsPath,
        state: Box<State>,
        ranges: Vec<Range<u64>>,
        /// The file that has the bytes which history lacks.
        base: Option<WsPath>,
        keeps_mtime: bool,
    },
    /// Gives a file that moved back a fresh mtime, or a build would take its outputs for current.
    Touch(WsPath),
}

impl Operation {
    pub fn is_amendment(&self) -> bool {
        matches!(self, Self::Amend { .. })
    }

    /// The paths that it changes or reads.
    pub fn paths(&self) -> impl Iterator<Item = &WsPath> {
        let (first, second) = match self {
            Self::Purge(path) | Self::Create(path, _) | Self::Touch(path) => (path, None),
            Self::Remove { path, alias: other } | Self::Amend { path, base: other, .. } => (path, other.as_ref()),
            Self::Rename { from, to } | Self::Link { from, to } => (from, Some(to)),
        };
        std::iter::once(first).chain(second)
    }
}

/// `tag` makes the parking names unique.
pub fn operations(scope: &Scope, past: &mut Past<'_>, tag: Seq) -> Result<Vec<Operation>> {
    let mut planner = Planner {
        scope,
        past,
        tag,
        operations: Vec::new(),
        last: Vec::new(),
        parked: FxHashMap::default(),
        placed: FxHashMap::default(),
        amended: FxHashSet::default(),
    };
    let indices = 0..scope.pairs.len();
    let replaced = || indices.clone().filter(|index| scope.fates[*index] == Fate::Replace);
    indices.clone().for_each(|index| planner.purge(index));
    indices.clone().try_for_each(|index| planner.anchor(index))?;
    replaced().rev().for_each(|index| planner.clear(index));
    replaced().try_for_each(|index| planner.bring(index, true))?;
    replaced().try_for_each(|index| planner.bring(index, false))?;
    for (index, pair) in scope.pairs.iter().enumerate().filter(|(index, _)| scope.fates[*index] == Fate::Amend) {
        pair.old
            .map(|id| planner.amend(index, id, if pair.new == pair.old { Onto::Itself } else { Onto::Another }))
            .transpose()?;
    }
    planner.last.sort_by_key(|(index, _)| std::cmp::Reverse(*index));
    Ok(planner.operations.into_iter().chain(planner.last.into_iter().map(|(_, operation)| operation)).collect())
}

/// The file that is given an object's old state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Onto {
    Itself,
    Another,
    Empty,
}

struct Planner<'p, 'a> {
    scope: &'p Scope,
    past: &'p mut Past<'a>,
    tag: Seq,
    operations: Vec<Operation>,
    /// Directories' attributes, by pair.
    last: Vec<(usize, Operation)>,
    parked: FxHashMap<ObjectId, WsPath>,
    /// A final name of each file that has one, to link further names to.
    placed: FxHashMap<ObjectId, WsPath>,
    amended: FxHashSet<ObjectId>,
}

impl Planner<'_, '_> {
    /// Scratch moves with its directory or goes. It is never recorded, since its later changes would not be.
    fn purge(&mut self, index: usize) {
        let (scope, pair) = (self.scope, &self.scope.pairs[index]);
        let Some(scratch) = pair.scratch else { return };
        let is_carried = scope.pairs[pair.parent].new.is_some_and(|dir| scope.carried.contains(&dir));
        let goes = match scope.fates[pair.parent] {
            Fate::Replace => scratch == Scratch::InTheWay || !is_carried,
            _ => scope.fates[index] == Fate::Replace,
        };
        if goes {
            self.operations.push(Operation::Purge(pair.path.clone()));
        }
    }

    /// Whether a file has the same name in the same directory at both moments, and that directory moves.
    fn rides(&self, now: usize, then: usize) -> bool {
        let [now, then] = [now, then].map(|index| &self.scope.pairs[index]);
        let dir = self.scope.pairs[now.parent].new;
        now.path.name() == then.path.name()
            && dir == self.scope.pairs[then.parent].old
            && dir.is_some_and(|dir| self.scope.carried.contains(&dir))
    }

    fn rides_in(&self, index: usize, id: ObjectId) -> bool {
        self.scope.now_at.get(&id).is_some_and(|places| places.iter().any(|now| self.rides(*now, index)))
    }

    fn rides_out(&self, index: usize, id: ObjectId) -> bool {
        self.scope.then_at.get(&id).is_some_and(|places| places.iter().any(|then| self.rides(index, *then)))
    }

    /// Notes a name that the file keeps, unless the file is to be left there in another state than its old one.
    fn anchor(&mut self, index: usize) -> Result<()> {
        let pair = &self.scope.pairs[index];
        let Some(id) = pair.old.filter(|id| !self.past.is_dir(*id)) else { return Ok(()) };
        let stays = pair.new == pair.old && (self.scope.fates[index] == Fate::Amend || !self.is_edited(id)?);
        if stays || self.rides_in(index, id) {
            self.placed.insert(id, pair.path.clone());
        }
        Ok(())
    }

    fn is_edited(&mut self, id: ObjectId) -> Result<bool> {
        Ok(self.past.delta(id, id)?.any())
    }

    fn clear(&mut self, index: usize) {
        let (scope, pair) = (self.scope, &self.scope.pairs[index]);
        let Some(id) = pair.new.filter(|id| !self.rides_out(index, *id)) else {
            return;
        };
        let wanted_at = scope.then_at.get(&id).map_or(&[][..], Vec::as_slice);
        let moves = match self.past.is_dir(id) {
            true => scope.carried.contains(&id),
            false => {
                wanted_at.iter().any(|then| scope.fates[*then] == Fate::Replace)
                    && !self.placed.contains_key(&id)
                    && !self.parked.contains_key(&id)
            }
        };
        if !moves {
            return self
                .operations
                .push(Operation::Remove { path: pair.path.clone(), alias: self.other_name(index, id) });
        }
        // The nearest directory that stays is on the same filesystem, which the root need not be.
        let mut home = &scope.pairs[pair.parent];
        while home.new != home.old {
            home = &scope.pairs[home.parent];
        }
        let spot = home.path.join(format!("{PARKED}{}-{index}", self.tag.0));
        self.operations.push(Operation::Rename { from: pair.path.clone(), to: spot.clone() });
        self.parked.insert(id, spot);
    }

    /// Where the file at `index` can still be found once that name is cleared.
    fn other_name(&self, index: usize, id: ObjectId) -> Option<WsPath> {
        let scope = self.scope;

        let remains =
            |other: &&usize| **other < index || scope.fates[**other] != Fate::Replace || self.rides_out(**other, id);
        let Some(other) = scope.now_at.get(&id)?.iter().find(remains) else { return self.parked.get(&id).cloned() };
        let name = &scope.pairs[*other].path;
        let mut above = std::iter::successors(Some(*other), |at| (*at > 0).then(|| scope.pairs[*at].parent)).skip(1);
        let moved = above.find_map(|at| name.rebase(&scope.pairs[at].path, self.parked.get(&scope.pairs[at].new?)?));
        moved.or_else(|| Some(name.clone()))
    }

    fn bring(&mut self, index: usize, directories: bool) -> Result<()> {
        let pair = &self.scope.pairs[index];
        let Some(id) = pair.old.filter(|id| self.past.is_dir(*id) == directories) else { return Ok(()) };
        let path = pair.path.clone();
        if self.rides_in(index, id) {
            return self.finish_move(index, id, pair.new.is_some());
        }
        if let Some(from) = self.parked.remove(&id) {
            self.operations.push(Operation::Rename { from, to: path.clone() });
            self.finish_move(index, id, true)?;
        } else if let Some(from) = self.placed.get(&id).cloned() {
            self.operations.push(Operation::Link { from, to: path.clone() });
            if pair.new.is_some() && self.past.real_path(id).is_some() {
                self.touch(index, id);
            }
        } else {
            self.operations
                .push(Operation::Create(path.clone(), self.past.state(When::Older, id)?.into_owned().into()));
            self.amend(index, id, Onto::Empty)?;
        }
        self.placed.insert(id, path);
        Ok(())
    }

    fn finish_move(&mut self, index: usize, id: ObjectId, is_new_here: bool) -> Result<()> {
        if self.is_edited(id)? {
            self.amend(index, id, Onto::Itself)?;
        }
        if is_new_here {
            self.touch(index, id);
        }
        Ok(())
    }

    /// Not a file that may have names outside the workspace.
    fn touch(&mut self, index: usize, id: ObjectId) {
        let known = self.scope.now_at.get(&id).map_or(0, Vec::len);
        if self.past.real_stamp(id).is_some_and(|stamp| stamp.kind == Kind::File && stamp.links as usize <= known) {
            self.operations.push(Operation::Touch(self.scope.pairs[index].path.clone()));
        }
    }

    fn amend(&mut self, index: usize, id: ObjectId, onto: Onto) -> Result<()> {
        if !self.amended.insert(id) {
            return Ok(());
        }
        let past = &mut *self.past;
        let state = past.state(When::Older, id)?.into_owned();
        past.check(&state)?;
        let is_equal = match self.scope.pairs[index].new.filter(|_| onto == Onto::Another) {
            Some(present) => !past.delta(present, id)?.body,
            None => onto == Onto::Itself && !past.delta(id, id)?.body,
        };
        let ranges = match onto {
            _ if is_equal => Vec::new(),
            Onto::Itself => state.content.saved_ranges(),
            Onto::Empty if !state.content.has_base() => state.content.saved_ranges(),
            _ => std::iter::once(0..state.content.len()).collect(),
        };
        let is_dir = state.kind == Kind::Directory;
        let keeps_mtime = onto != Onto::Itself || state.was_written || is_dir;
        let (path, base) = (self.scope.pairs[index].path.clone(), past.real_path(id).cloned());
        let operation = Operation::Amend { path, state: state.into(), ranges, base, keeps_mtime };
        if is_dir {
            self.last.push((index, operation))
        } else {
            self.operations.push(operation)
        }
        Ok(())
    }
}
