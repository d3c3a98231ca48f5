//! Going back through the journal, undoing each record in the older moment of a [`Past`] and in nothing real.
//!
//! On the way, each file's state as the guard left it is compared with the state in which it was next found. Where they
//! differ, something [outside](super::outside) the guard changed it.

use std::ffi::OsString;
use std::iter::Peekable;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, Kind, Time, WsPath};

use super::outside::{Outside, OutsideKind};
use super::past::When::{self, Older};
use super::past::{ObjectId, Past, ROOT};
use crate::error::Result;
use crate::history::journal::record::{Change, GapCause, Marker, Record, Seq, Stamp};
use crate::history::journal::{Located, Source};

pub const POWER_FAILED: &str = "changed just before a power failure, which may have taken its record";
pub const RECORDS_LOST: &str = "some records since then were lost to damage";

pub struct Rewinder<'a> {
    past: Past<'a>,
    /// The records that are left, newest first.
    records: Peekable<Box<dyn Iterator<Item = Result<Located>> + 'a>>,
    undone: usize,
    /// Each touched object's stamp at the moment reached, if that is known.
    stamps: FxHashMap<ObjectId, Option<Box<Stamp>>>,
    /// Objects by the identity that they had then, for hard links.
    by_recorded_file: FxHashMap<FileId, ObjectId>,
    outcomes: FxHashMap<Seq, Vec<Stamp>>,
    /// Objects whose size has changed since their last record of a write. A write needs no record of its own once the
    /// file's size is saved, and then counts as a part of the latest one, which may be a rename's.
    resized: FxHashSet<ObjectId>,
    /// Set while among the changes that a crash left unsettled.
    crash_bound: Option<Time>,
    /// Only a restore needs it.
    outside: Option<Outside>,
    /// The record that is being undone.
    seq: Seq,
    /// The files that blobs became, by the records that had saved them.
    returned: FxHashMap<Seq, ObjectId>,
    doubts: Vec<(WsPath, &'static str)>,
    /// By directory and name: what was made from outside where the guard had had something.
    displaced: FxHashMap<(ObjectId, OsString), ObjectId>,
}

impl<'a> Rewinder<'a> {
    pub fn new(past: Past<'a>, records: Box<dyn Iterator<Item = Result<Located>> + 'a>) -> Self {
        let (stamps, by_recorded_file, outcomes, crash_bound, outside, seq, returned, doubts, displaced) =
            Default::default();
        Self {
            past,
            records: records.peekable(),
            undone: 0,
            stamps,
            by_recorded_file,
            outcomes,
            resized: FxHashSet::default(),
            crash_bound,
            outside,
            seq,
            returned,
            doubts,
            displaced,
        }
    }

    /// Also notes what was done from outside the guard.
    pub fn noting_outside(self) -> Self {
        Self { outside: Some(Outside::default()), ..self }
    }

    pub fn past_and_outside(&mut self) -> (&mut Past<'a>, &Outside) {
        (&mut self.past, self.outside.get_or_insert_default())
    }

    pub fn into_outside(self) -> Outside {
        self.outside.unwrap_or_default()
    }

    pub fn past(&mut self) -> &mut Past<'a> {
        &mut self.past
    }

    /// Frees what only further rewinding needs.
    pub fn into_past(self) -> Past<'a> {
        self.past
    }

    /// How many changes have been undone.
    pub fn undone(&self) -> usize {
        self.undone
    }

    /// Undoes the records up to the next marker.
    pub fn next_marker(&mut self) -> Result<Option<Marker>> {
        self.rewind(Seq(0))
    }

    /// Undoes the record `seq` and all after it.
    pub fn go_before(&mut self, seq: Seq) -> Result<()> {
        while self.rewind(seq)?.is_some() {}
        Ok(())
    }

    /// Undoes the records up to the next marker, and none before `last`.
    fn rewind(&mut self, last: Seq) -> Result<Option<Marker>> {
        self.past.forget_wanted();
        let is_due = |next: &Result<Located>| !next.as_ref().is_ok_and(|next| next.seq < last);
        while let Some(located) = self.records.next_if(is_due).transpose()? {
            if let Some(marker) = self.pass_record(located)? {
                return Ok(Some(marker));
            }
        }
        Ok(None)
    }

    /// Goes to just after the next change, unless that is before `last`. Give it to [`Rewinder::pass_record`] next.
    pub fn next_change(&mut self, last: Seq) -> Result<Option<Located>> {
        while let Some(located) = self.records.next().transpose()?.filter(|next| next.seq >= last) {
            if located.change().is_some() {
                self.seq = located.seq;
                return Ok(Some(located));
            }
            self.pass_record(located)?;
        }
        Ok(None)
    }

    pub fn pass_record(&mut self, Located { seq, record, source }: Located) -> Result<Option<Marker>> {
        self.seq = seq;
        match record {
            Record::Closed => self.crash_bound = None,
            Record::Crashed { until } => self.crash_bound = Some(until),
            Record::Settled(outcomes) => {
                outcomes.into_iter().for_each(|(seq, stamp)| self.outcomes.entry(seq).or_default().push(stamp));
            }
            Record::LeftHashes(hashes) => self.outside.iter_mut().for_each(|outside| outside.note_hashes(&hashes)),
            Record::LeftText { of, .. } => {
                self.outside.iter_mut().zip(source).for_each(|(outside, source)| outside.note_text(of, source));
            }
            Record::Gap { cause, paths } => self.pass_gap(cause, paths)?,
            Record::Returned { blob, path } => {
                self.returned.extend(self.past.lookup(Older, &path)?.map(|id| (blob, id)));
            }
            Record::Change(change) => {
                let returned = self.returned.remove(&seq).zip(change.before().copied());
                let returned = returned.filter(|(_, before)| !before.has_other_names());
                let returned = returned.map(|(id, before)| (id, before, change.path().clone()));
                let id = self.undo(&change, source)?;
                if let Some(outside) = &mut self.outside {
                    outside.note_git_object(&self.past, id, &change)?;
                    id.inspect(|id| outside.note_record(*id, seq, &change, self.past.is_exact(*id)));
                }
                returned.map(|(id, before, path)| self.put_in_place(id, &before, &path)).transpose()?;
            }
            Record::Marker(marker) => {
                self.resized.clear();
                self.crash_bound = None;
                return Ok(Some(marker));
            }
            _ => {}
        }
        Ok(None)
    }

    /// Whether something outside the guard has changed `path` since the next change, which is `change`.
    pub fn is_disturbed(&mut self, change: &Change, path: &WsPath) -> Result<bool> {
        let (found, outcomes) = (self.past.lookup(Older, path)?, self.outcomes_at(change, path));
        Ok(found.is_some() != change.presence(path).1
            || found.and_then(|id| self.stamp(id)).is_some_and(|it| !self.is_ours(&outcomes, &it)))
    }

    /// Makes `path` as the next change left it, if that left something there.
    pub fn take_back_outside(&mut self, change: &Change, path: &WsPath) -> Result<()> {
        let outcomes = self.outcomes_at(change, path);
        let Some(left) = outcomes.last().or(change.before()).filter(|_| change.presence(path).1) else { return Ok(()) };
        if self.past.lookup(Older, path)?.is_none()
            && let Some(moved) = self.past.find_real(left.file)?.filter(|id| !self.past.is_recorded(*id))
        {
            // It may have moved with a directory above it.
            let (mut then, mut now) = (path.clone(), self.past.real_path(moved).cloned().unwrap_or_default());
            while let Some((old, new)) =
                then.parent().zip(now.parent()).filter(|(_, new)| then.name() == now.name() && !new.is_root())
                && self.past.lookup(Older, &old)?.is_none()
            {
                (then, now) = (old, new);
            }
            let top = self.past.lookup(When::Now, &now)?.unwrap_or(moved);
            self.attach(&then, top, left)?;
        }
        let id = self.expect(path, left)?;
        self.check(id, path, &outcomes)?;
        if !outcomes.is_empty() {
            self.past.older_state_mut(id)?.mode = left.mode;
            self.set_stamp(id, Some(*left));
        }
        Ok(())
    }

    /// An exchange has an outcome for each of its two files.
    fn outcomes_at(&self, change: &Change, path: &WsPath) -> Vec<Stamp> {
        let is_there = |left: &&Stamp| match change {
            Change::Rename { from, exchanged: Some(other), .. } => (other.file == left.file) == (path == from),
            _ => true,
        };
        self.outcomes.get(&self.seq).into_iter().flatten().filter(is_there).copied().collect()
    }

    /// The paths that the records passed so far may not tell all about, and why.
    pub fn doubts(&self) -> &[(WsPath, &'static str)] {
        &self.doubts
    }

    fn pass_gap(&mut self, cause: GapCause, paths: Vec<WsPath>) -> Result<()> {
        self.undone += usize::from(!paths.is_empty());
        let reason = if cause == GapCause::PowerFailure { POWER_FAILED } else { RECORDS_LOST };
        for path in paths {
            if let Some(id) = self.past.lookup(Older, &path)?.filter(|id| !self.past.is_dir(*id)) {
                self.note(id, &path, OutsideKind::Unknown(reason));
                self.past.older_state_mut(id)?.doubt();
            }
            self.doubts.push((path, reason));
        }
        Ok(())
    }

    /// The file at `path` has just been given a pre-image that is no longer in the store, but is the file `id`.
    fn put_in_place(&mut self, id: ObjectId, before: &Stamp, path: &WsPath) -> Result<()> {
        let Some(old) = self.detach(path)? else { return Ok(()) };
        let state = self.past.state(Older, old)?.into_owned();
        self.past.older_state_mut(id)?.pose_as(&state);
        self.past.set_unborn(old);
        self.past.set_born(id);
        self.set_stamp(id, Some(*before));
        self.by_recorded_file.insert(before.file, id);
        self.attach(path, id, before)
    }

    fn note(&mut self, id: ObjectId, path: &WsPath, kind: OutsideKind) {
        if let Some(outside) = &mut self.outside {
            outside.note(id, self.seq, path, kind);
        }
    }

    /// Returns the object that the change is about.
    fn undo(&mut self, change: &Change, source: Option<Source>) -> Result<Option<ObjectId>> {
        self.undone += 1;
        let outcomes = self.outcomes.remove(&self.seq).unwrap_or_default();
        Ok(Some(match change {
            Change::Create { path } => {
                let id = match (self.detach(path)?, outcomes.first()) {
                    (Some(id), _) => self.check(id, path, &outcomes).map(|()| id)?,
                    (None, Some(left)) => self.stand_in(path, left)?,
                    (None, None) => return Ok(None),
                };
                // A file with other names may be an old one that only arrived here.
                if self.stamp(id).is_some_and(|stamp| !stamp.has_other_names()) {
                    self.past.set_unborn(id);
                }
                self.set_stamp(id, None);
                id
            }
            Change::Link { path, before } => {
                let Some(id) = self.detach(path)? else { return Ok(None) };
                self.pass(id, path, &outcomes, before)?
            }
            Change::Remove { path, before, alias, image } => {
                let id = self.survivor(before, alias.as_ref())?.unwrap_or_else(|| self.past.bring_back(before));
                self.pass(id, alias.as_ref().unwrap_or(path), &outcomes, before)?;
                if let Some(image) = image.clone() {
                    let state = self.past.older_state_mut(id)?;
                    (state.mode, state.mtime, state.attributes) = (before.mode, before.mtime, image.attributes);
                    (state.target, state.device) = (image.target, image.device);
                    state.take_back(before.size, source, false);
                }
                self.attach(path, id, before).map(|()| id)?
            }
            Change::Rename { from, to, before, exchanged } => {
                // The file was moved back from outside, or the record has outlived the rename in a power failure.
                if self.is_at(from, before)? && !before.has_other_names() {
                    // Later records have taken something else for it, which must not be left at a name that it never had.
                    if self.is_at(to, before)? {
                        self.detach(to)?.inspect(|id| self.past.set_unborn(*id));
                    }
                    // Its earlier record has no outcome but this, so an edit since would pass for the guard's.
                    let id = self.expect(from, before)?;
                    self.pass(id, from, &[*before], before)?;
                    return Ok(None);
                }
                let moved = self.detach_expected(to, before)?;
                // An exchange has an outcome for each of its two files.
                let (others, outcomes): (Vec<_>, _) =
                    outcomes.iter().partition(|left| exchanged.is_some_and(|other| other.file == left.file));
                self.pass(moved, to, &outcomes, before)?;
                if let Some(exchanged) = exchanged {
                    let other = self.detach_expected(from, exchanged)?;
                    self.pass(other, from, &others, exchanged)?;
                    self.attach(to, other, exchanged)?;
                }
                self.attach(from, moved, before).map(|()| moved)?
            }
            Change::Edit { path, before, attributes, wrote, .. } => {
                let id = self.expect(path, before)?;
                let is_unknown = outcomes.is_empty() && self.stamp(id).is_none();
                self.pass(id, path, &outcomes, before)?;
                // With nothing saved and the same size after it, it set the time, or an earlier record speaks for it.
                let has_content = *wrote && (self.resized.remove(&id) || source.is_some() || is_unknown);
                let state = self.past.older_state_mut(id)?;
                if let Some(attributes) = attributes.clone() {
                    (state.mode, state.mtime, state.attributes) = (before.mode, before.mtime, attributes);
                }
                state.was_written |= *wrote;
                if has_content {
                    state.take_back(before.size, source, true);
                }
                id
            }
        }))
    }

    fn stamp(&self, id: ObjectId) -> Option<Stamp> {
        self.stamps.get(&id).map_or_else(|| self.past.real_stamp(id), |stamp| stamp.as_deref().copied())
    }

    fn is_at(&mut self, path: &WsPath, stamp: &Stamp) -> Result<bool> {
        Ok(self.past.lookup(Older, path)?.and_then(|id| self.stamp(id)).is_some_and(|found| found.file == stamp.file))
    }

    fn set_stamp(&mut self, id: ObjectId, stamp: Option<Stamp>) {
        self.past.set_recorded(id);
        self.stamps.insert(id, stamp.map(Box::new));
    }

    /// A record with no outcome was continued by the next one, or was cut off by a crash.
    fn is_ours(&self, outcomes: &[Stamp], found: &Stamp) -> bool {
        match (outcomes, self.crash_bound) {
            ([], Some(bound)) => found.kind == Kind::Directory || found.ctime <= bound || found.mtime <= bound,
            ([], None) => true,
            // Another file with the same size and time is a copy of the workspace's, or a save within one tick.
            _ => outcomes.iter().any(|left| {
                left.continues(found)
                    && (left.is_same_inode(found) || !self.outside.as_ref().is_some_and(|it| it.has_hash(left)))
            }),
        }
    }

    fn check(&mut self, id: ObjectId, path: &WsPath, outcomes: &[Stamp]) -> Result<()> {
        let Some(found) = self.stamp(id).filter(|found| !self.is_ours(outcomes, found)) else { return Ok(()) };
        match &mut self.outside {
            Some(outside) => outside.note_difference(&mut self.past, (id, self.seq, path), outcomes.last(), &found),
            None => self.past.older_state_mut(id).map(|state| state.forget_content(false)),
        }
    }

    /// Takes `id` from just after a record, when it was at `path`, to just before it.
    fn pass(&mut self, id: ObjectId, path: &WsPath, outcomes: &[Stamp], before: &Stamp) -> Result<ObjectId> {
        let after = outcomes.last().copied().or(self.stamp(id));
        self.resized.extend(after.filter(|after| after.kind == Kind::File && after.size != before.size).map(|_| id));
        self.check(id, path, outcomes)?;
        self.set_stamp(id, Some(*before));
        self.by_recorded_file.insert(before.file, id);
        Ok(id)
    }

    /// The object that a removed name belonged to, if it has another name still.
    fn survivor(&mut self, before: &Stamp, alias: Option<&WsPath>) -> Result<Option<ObjectId>> {
        if !before.has_other_names() {
            return Ok(None);
        }
        let fits = |this: &Self, id: &ObjectId| this.past.kind(*id) == before.kind && !this.past.is_unborn(*id);
        if let Some(id) = self.by_recorded_file.get(&before.file).copied().filter(|id| fits(self, id)) {
            return Ok(Some(id));
        }
        // In a copy of the workspace the identities are new, and only the alias can tell.
        let is_alike =
            |stamp: Stamp| stamp.file == before.file || (stamp.size, stamp.mtime) == (before.size, before.mtime);
        let named = alias.map(|alias| self.past.lookup(Older, alias)).transpose()?.flatten();
        if let Some(id) = named.filter(|id| fits(self, id) && self.stamp(*id).is_none_or(is_alike)) {
            return Ok(Some(id));
        }
        Ok(self.past.find_real(before.file)?.filter(|id| fits(self, id)))
    }

    /// Stands in for an object that something else removed. Only earlier records can give it content.
    fn stand_in(&mut self, path: &WsPath, stamp: &Stamp) -> Result<ObjectId> {
        let id = self.past.bring_back(stamp);
        self.note(id, path, OutsideKind::Removed);
        self.past.older_state_mut(id)?.forget_content(true);
        Ok(id)
    }

    /// The object at `path`, which a record says was like `stamp`.
    fn expect(&mut self, path: &WsPath, stamp: &Stamp) -> Result<ObjectId> {
        let found = self.past.lookup(Older, path)?;
        if let Some(id) = found.filter(|id| path.is_root() || self.past.kind(*id) == stamp.kind) {
            return Ok(id);
        }
        let id = self.stand_in(path, stamp)?;
        self.attach(path, id, stamp)?;
        Ok(id)
    }

    fn detach_expected(&mut self, path: &WsPath, stamp: &Stamp) -> Result<ObjectId> {
        let id = self.expect(path, stamp)?;
        self.detach(path).map(|_| id)
    }

    fn detach(&mut self, path: &WsPath) -> Result<Option<ObjectId>> {
        let Some(dir) = self.past.lookup(Older, &path.parent().unwrap_or_default())? else { return Ok(None) };
        let id = self.past.child(Older, dir, path.name())?;
        if id.is_some() {
            // What was made here from outside is in nobody's way, unless an earlier record needs the name again.
            let occupant = self.displaced.remove(&(dir, path.name().to_owned()));
            if let Some(occupant) = occupant {
                self.past.set_born(occupant);
                self.outside.iter_mut().for_each(|outside| outside.forget_creation(occupant));
            }
            self.past.set_child(Older, dir, path.name(), occupant);
        }
        Ok(id)
    }

    /// Puts `id` at `path`, where nothing should be, with stand-ins for any directories that are gone.
    fn attach(&mut self, path: &WsPath, id: ObjectId, stamp: &Stamp) -> Result<()> {
        let (mut dir, mut way) = (ROOT, WsPath::root());
        for name in path.parent().unwrap_or_default().components() {
            way = way.join(name);
            dir = match self.past.child(Older, dir, name)?.filter(|child| self.past.is_dir(*child)) {
                Some(child) => child,
                None => {
                    let missing = self.stand_in(&way, &Stamp { kind: Kind::Directory, mode: 0o755, ..*stamp })?;
                    self.displace(dir, &way, missing, None)?;
                    missing
                }
            };
        }
        self.displace(dir, path, id, Some(stamp.file))
    }

    /// What is in the way is no conflict if it is scratch, or `file` itself: that moved on unrecorded, inside a
    /// directory whose rename was just undone.
    fn displace(&mut self, dir: ObjectId, path: &WsPath, id: ObjectId, file: Option<FileId>) -> Result<()> {
        let name = path.name();
        if let Some(occupant) = self.past.child(Older, dir, name)?.filter(|occupant| *occupant != id) {
            if !self.past.is_mere_scratch(dir, name, occupant) && self.stamp(occupant).map(|stamp| stamp.file) != file {
                self.displaced.entry((dir, name.to_owned())).or_insert(occupant);
                let found = self.past.state(Older, occupant)?.into_owned().into();
                self.note(occupant, path, OutsideKind::Created { in_place_of: Some(id), found });
            }
            self.past.set_unborn(occupant);
        }
        self.past.set_child(Older, dir, name, Some(id));
        Ok(())
    }
}
