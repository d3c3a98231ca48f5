//! What a restore does with each path: leave it, change it in place, or put another file there.

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{Kind, Time, WsPath};

use super::git::Repositories;
use super::merge::{CREATED, LAST_COPY, Merge, REMOVED};
use crate::api::{Conflict, Difference, OnConflict};
use crate::error::Result;
use crate::history::capture::SMALL_FILE;
use crate::history::journal::unless_damaged;
use crate::history::snapshot::{ObjectId, POWER_FAILED, Pair, Pairs, Past, RECORDS_LOST, Rewinder};
use crate::text::JsonPath;

/// A file waits under such a name while a restore moves it. If the restore is cut short, the next one moves it on.
pub const PARKED: &str = ".safe-workflow-moving-";

const INEXACT: &str = "changed from outside the guard, and history holds only a part of it";
const GONE: &str = "removed from outside the guard, and history holds no whole copy";
const SHARED: &str = "has a hard link outside the workspace";
pub const DAMAGED: &str = "its saved copy is damaged or lost";
const HOLDS_OTHERS: &str = "holds files that are kept";
const KEPT_ALONG: &str = "comes from a file that cannot go back";
/// Conflicts that even `overwrite` keeps.
pub const OBSTACLES: [&str; 5] = [INEXACT, GONE, SHARED, DAMAGED, LAST_COPY];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stay,
    Amend,
    Replace,
}

/// All vectors are parallel to `pairs`, in which `new` is now and `old` is the checkpoint.
pub struct Scope {
    pub pairs: Vec<Pair>,
    pub fates: Vec<Fate>,
    /// Something at or below the path has to stay where it is.
    pub is_pinned: Vec<bool>,
    /// Directories that go back by one rename.
    pub carried: FxHashSet<ObjectId>,
    pub now_at: FxHashMap<ObjectId, Vec<usize>>,
    pub then_at: FxHashMap<ObjectId, Vec<usize>>,
    pub changes: Vec<Difference>,
    pub conflicts: Vec<Conflict>,
    /// The changed paths that keep something from outside.
    pub merged: Vec<JsonPath>,
    pub notes: Vec<String>,
    merge: Merge,
    is_chosen: Vec<bool>,
    is_kept: Vec<bool>,
}

impl Scope {
    /// What was done from outside the guard after the time `since` is kept. With `None`, nothing is.
    pub fn new(
        rewinder: &mut Rewinder<'_>,
        since: Option<Time>,
        paths: &[WsPath],
        on_conflict: OnConflict,
    ) -> Result<Self> {
        let mut pairs = Pairs::all(rewinder.past())?;
        let protect = |since| Repositories::protect(rewinder.past_and_outside(), &pairs, (paths, on_conflict), since);
        let repositories = since.map(protect).transpose()?.unwrap_or_default();
        if !repositories.is_empty() {
            pairs = Pairs::all(rewinder.past())?;
        }
        let places = |side: fn(&Pair) -> Option<ObjectId>| {
            let mut places = FxHashMap::<_, Vec<_>>::default();
            for (index, pair) in pairs.iter().enumerate() {
                side(pair).inspect(|id| places.entry(*id).or_default().push(index));
            }
            places
        };
        let is_parked = |pair: &Pair| {
            pair.new.is_some()
                && pair.path.components().any(|name| name.as_encoded_bytes().starts_with(PARKED.as_bytes()))
        };
        let is_chosen = |path: &WsPath| paths.is_empty() || paths.iter().any(|top| path.starts_with(top));
        let mut scope = Self {
            fates: Vec::new(),
            is_pinned: Vec::new(),
            carried: FxHashSet::default(),
            now_at: places(|pair| pair.new),
            then_at: places(|pair| pair.old),
            changes: Vec::new(),
            conflicts: Vec::new(),
            merged: Vec::new(),
            notes: Vec::new(),
            merge: Merge::default(),
            is_chosen: pairs.iter().map(|pair| is_chosen(&pair.path) || is_parked(pair)).collect(),
            is_kept: vec![false; pairs.len()],
            pairs,
        };
        if let Some(since) = since {
            let (existed, is_exempt) =
                (&|id| scope.then_at.contains_key(&id), &|path: &WsPath| repositories.covers(path));
            scope.merge = Merge::new(rewinder.past_and_outside(), existed, is_exempt, since)?;
        }
        scope.fates =
            (0..scope.pairs.len()).map(|index| scope.first_fate(rewinder.past(), index)).collect::<Result<_>>()?;
        scope.make_way();
        // Without a time there is nothing to keep, so nothing is in the way.
        scope.pairs.iter_mut().for_each(|pair| pair.is_unrecorded &= since.is_some() || pair.old.is_none());
        scope.find_conflicts(rewinder.past(), on_conflict)?;
        scope.name_doubts(rewinder.doubts(), paths);
        let named: FxHashSet<_> = scope.conflicts.iter().filter_map(|conflict| conflict.path.to_path()).collect();
        let notes = scope.merge.notes(&|path| is_chosen(path) && !named.contains(path));
        scope.notes = [notes, repositories.into_notes()].concat();
        scope.list_changes(rewinder.past());
        scope.carry_directories(rewinder.past());
        Ok(scope)
    }

    fn first_fate(&self, past: &mut Past<'_>, index: usize) -> Result<Fate> {
        let pair = &self.pairs[index];
        if !self.is_chosen[index] || pair.is_foreign() || pair.new.or(pair.old).is_none() {
            return Ok(Fate::Stay);
        }
        let Some((x, y)) = pair.new.zip(pair.old) else { return Ok(Fate::Replace) };
        // The file that is there can become the old one, if it has no other use and both have the same names.
        let links = past.real_stamp(x).map_or(0, |stamp| stamp.links as usize);
        let is_twin = past.real_stamp(y).is_none()
            && !self.then_at.contains_key(&x)
            && self.now_at[&x] == self.then_at[&y]
            && self.now_at[&x].len() == links;
        if x != y && !is_twin && !(past.is_dir(x) && past.is_dir(y)) {
            return Ok(Fate::Replace);
        }
        let delta = past.delta(x, y)?;
        // Removing a large file is cheaper than saving what would be written over.
        let is_small = past.real_stamp(x).is_some_and(|stamp| stamp.size <= SMALL_FILE);
        let are_files = past.kind(x) == Kind::File && past.kind(y) == Kind::File;
        Ok(match delta.any() {
            false => Fate::Stay,
            true if x == y || !delta.body || (are_files && is_small) => Fate::Amend,
            true => Fate::Replace,
        })
    }

    /// A chosen path that comes back needs its directories, chosen or not.
    fn make_way(&mut self) {
        for index in (1..self.pairs.len()).rev() {
            let (pair, parent) = (&self.pairs[index], self.pairs[index].parent);
            if self.fates[index] == Fate::Replace && pair.old.is_some() && !self.is_chosen[parent] {
                self.fates[parent] = Fate::Replace;
            }
        }
    }

    fn find_conflicts(&mut self, past: &mut Past<'_>, on_conflict: OnConflict) -> Result<()> {
        let mut reasons = FxHashMap::default();
        let mut to_keep = Vec::new();
        for index in 0..self.pairs.len() {
            let pair = &self.pairs[index];
            if !self.is_chosen[index] && pair.new.is_some_and(|id| past.is_dir(id)) {
                self.fates[index] = Fate::Stay;
            }
            if self.fates[index] == Fate::Stay {
                continue;
            }
            let obstacle = pair.old.map(|id| self.obstacle(past, id)).transpose()?.flatten();
            let (outside, sides) =
                [pair.new, pair.old].into_iter().flatten().find_map(|id| self.merge.conflict(id)).cloned().unzip();
            let obstacle = obstacle.map(|reason| match outside {
                Some(REMOVED) => GONE,
                Some(doubt @ (POWER_FAILED | RECORDS_LOST)) => doubt,
                _ => reason,
            });
            if let Some(reason) = obstacle.or(outside).or(pair.is_unrecorded.then_some(CREATED)) {
                reasons.insert(index, (reason, sides.flatten()));
                to_keep.extend(
                    (obstacle.is_some() || reason == LAST_COPY || on_conflict != OnConflict::Overwrite)
                        .then_some(index),
                );
            }
        }
        loop {
            for index in self.keep_with_copies(past, to_keep)? {
                reasons.entry(index).or_insert((KEPT_ALONG, None));
            }
            self.pin();
            let is_stuck = |index: &usize| {
                self.fates[*index] == Fate::Replace
                    && self.is_pinned[*index]
                    && self.pairs[*index].old.is_some_and(|id| !past.is_dir(id))
            };
            to_keep = (0..self.pairs.len()).filter(is_stuck).collect();
            if to_keep.is_empty() {
                break;
            }
            reasons.extend(to_keep.iter().map(|index| (*index, (HOLDS_OTHERS, None))));
        }
        let conflict = |(index, pair): (usize, &Pair)| {
            let (reason, sides) = reasons.remove(&index)?;
            Some(Conflict { path: (&pair.path).into(), reason: reason.to_owned(), kept: self.is_kept[index], sides })
        };
        self.conflicts = self.pairs.iter().enumerate().filter_map(conflict).collect();
        Ok(())
    }

    /// What history may have missed is a conflict too, though there is nothing to restore there.
    fn name_doubts(&mut self, doubts: &[(WsPath, &str)], chosen: &[WsPath]) {
        let mut named: FxHashSet<_> = self.conflicts.iter().filter_map(|conflict| conflict.path.to_path()).collect();
        for (path, reason) in doubts {
            let is_chosen =
                chosen.is_empty() || chosen.iter().any(|top| path.starts_with(top) || top.starts_with(path));
            if is_chosen && named.insert(path.clone()) {
                self.conflicts.push(Conflict {
                    path: path.into(),
                    reason: (*reason).to_owned(),
                    kept: true,
                    sides: None,
                });
            }
        }
    }

    /// Why `id` cannot be brought to its old state whatever the person says.
    fn obstacle(&self, past: &mut Past<'_>, id: ObjectId) -> Result<Option<&'static str>> {
        if !past.is_exact(id) {
            return Ok(Some(INEXACT));
        }
        if unless_damaged(past.check_older(id))?.is_none() {
            return Ok(Some(DAMAGED));
        }
        let Some(stamp) = past.real_stamp(id).filter(|stamp| stamp.has_other_names()) else {
            return Ok(None);
        };
        let is_shared = self.now_at.get(&id).map_or(0, Vec::len) < stamp.links as usize
            && past.delta(id, id)?.any()
            && past.real_names(id)?.len() < stamp.links as usize;
        Ok(is_shared.then_some(SHARED))
    }

    /// As [`Self::keep`]. An old file that does not come back may live on only in a copy, so that stays too.
    fn keep_with_copies(&mut self, past: &mut Past<'_>, mut pending: Vec<usize>) -> Result<Vec<usize>> {
        let mut elsewhere = Vec::new();
        while !pending.is_empty() {
            let were_kept = self.is_kept.clone();
            elsewhere.extend(self.keep(past, pending));
            let newly = (0..self.pairs.len()).filter(|index| self.is_kept[*index] && !were_kept[*index]);
            let copies = self.merge.copies_of(past, newly.filter_map(|index| self.pairs[index].old))?;
            let places = copies.iter().filter_map(|id| self.now_at.get(id)).flatten();
            pending = places.copied().filter(|index| self.fates[*index] != Fate::Stay).collect();
            elsewhere.extend(&pending);
        }
        Ok(elsewhere)
    }

    /// Keeping a path also keeps what would have moved there or descends from its old file, and what lies below it if it
    /// is not the same directory. Returns the paths of the first two kinds, which the person could not guess.
    fn keep(&mut self, past: &Past<'_>, mut pending: Vec<usize>) -> Vec<usize> {
        let mut elsewhere = Vec::new();
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut self.is_kept[index], true) {
                continue;
            }
            let pair = &self.pairs[index];
            let was_replaced = std::mem::replace(&mut self.fates[index], Fate::Stay) == Fate::Replace;
            let holders = pair.old.map_or(&[][..], |home| self.merge.holders(home));
            let moved = pair.old.iter().filter(|_| was_replaced);
            let others = holders.iter().chain(moved).filter_map(|id| self.now_at.get(id)).flatten();
            elsewhere.extend(others.clone().filter(|other| self.fates[**other] != Fate::Stay));
            pending.extend(others);
            if was_replaced && pair.old.is_some_and(|id| past.is_dir(id)) {
                pending.extend(
                    (index + 1..self.pairs.len()).take_while(|below| self.pairs[*below].path.starts_with(&pair.path)),
                );
            }
        }
        elsewhere
    }

    fn pin(&mut self) {
        self.is_pinned = vec![false; self.pairs.len()];
        for (index, pair) in self.pairs.iter().enumerate().rev() {
            self.is_pinned[index] |=
                self.is_kept[index] || pair.is_foreign() || (pair.new.is_some() && pair.new == pair.old);
            self.is_pinned[pair.parent] |= self.is_pinned[index];
        }
    }

    fn list_changes(&mut self, past: &Past<'_>) {
        for (index, pair) in self.pairs.iter().enumerate() {
            // A directory that still holds something stays.
            if self.is_pinned[index] && pair.old.is_none() {
                self.fates[index] = Fate::Stay;
            }
            // A file that is amended in place changes under its other names too, chosen or not.
            let is_amended = |other: &usize| self.fates[*other] == Fate::Amend;
            let names = pair.new.and_then(|id| self.now_at.get(&id));
            if self.fates[index] != Fate::Stay {
                self.changes.extend(pair.difference(past, pair.new, pair.old));
                self.merged.extend(pair.old.filter(|id| self.merge.is_merged(*id)).map(|_| (&pair.path).into()));
            } else if !self.is_chosen[index] && names.is_some_and(|names| names.iter().any(is_amended)) {
                self.changes.extend(pair.difference(past, pair.new, pair.new));
            }
        }
    }

    /// Where a directory moves as a whole, nothing at either end can be changed in place.
    fn carry_directories(&mut self, past: &Past<'_>) {
        let is_free =
            |places: &Vec<usize>| places.iter().all(|index| self.is_chosen[*index] && !self.is_pinned[*index]);
        let can_move = |(id, places): &(&ObjectId, &Vec<usize>)| {
            past.is_dir(**id) && is_free(places) && self.now_at.get(*id).is_some_and(is_free)
        };
        self.carried = self.then_at.iter().filter(can_move).map(|(id, _)| *id).collect();
        for (index, pair) in self.pairs.iter().enumerate().skip(1) {
            let moves = [pair.new, pair.old].iter().flatten().any(|id| self.carried.contains(id));
            let parent_goes = self.fates[pair.parent] == Fate::Replace && self.is_chosen[pair.parent];
            if moves || (parent_goes && !self.is_pinned[index] && !pair.is_foreign()) {
                self.fates[index] = Fate::Replace;
            }
        }
    }
}
