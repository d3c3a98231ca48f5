//! Going back through the journal, undoing each record in a [`Moment`] and in nothing real.
//!
//! On the way, each file's state as the guard left it is compared with the state in which it was next found. Where they
//! differ, something outside the guard changed it: a conflict.

use std::ffi::OsStr;

use rustc_hash::FxHashMap;
use safe_workflow_fs::WsPath;

use super::content::Source;
use super::journal::Location;
use super::past::{Moment, ObjectId, Past, ROOT, State};
use super::ranges::Ranges;
use super::record::{Change, Entry, FileKey, Image, Kind, Marker, Number, Record, Seq, Stamp, Time};
use super::target::unknown_checkpoint;
use crate::error::Result;

pub const CHANGED: &str = "changed from outside the guard";
pub const CREATED: &str = "created from outside the guard";
pub const REMOVED: &str = "removed from outside the guard";
const NAME_TAKEN: &str = "its old name was taken from outside the guard";
const CHANGED_FIRST: &str = "changed from outside the guard, and then through it";

pub struct Rewinder<'a> {
    pub past: Past<'a>,
    /// The moment reached.
    pub then: Moment,
    /// How many changes have been undone.
    pub undone: usize,
    pub is_scratch: &'a dyn Fn(&WsPath, bool) -> bool,
    /// Each touched object's stamp at the moment reached, if that is known.
    stamps: FxHashMap<ObjectId, Option<Stamp>>,
    /// Objects by the identity that they had then, for hard links.
    by_recorded_file: FxHashMap<FileKey, ObjectId>,
    outcomes: FxHashMap<Seq, Vec<Stamp>>,
    /// Set while among the changes that a crash left unsettled.
    crash_bound: Option<Time>,
    conflicts: FxHashMap<ObjectId, &'static str>,
}

impl<'a> Rewinder<'a> {
    pub fn new(past: Past<'a>, is_scratch: &'a dyn Fn(&WsPath, bool) -> bool) -> Self {
        Self {
            past,
            then: Moment::default(),
            undone: 0,
            is_scratch,
            stamps: FxHashMap::default(),
            by_recorded_file: FxHashMap::default(),
            outcomes: FxHashMap::default(),
            crash_bound: None,
            conflicts: FxHashMap::default(),
        }
    }

    /// Undoes `records`, which run backward, up to the next marker.
    pub fn next_marker(
        &mut self,
        records: &mut impl Iterator<Item = Result<(Entry, Location)>>,
    ) -> Result<Option<Marker>> {
        for item in records {
            let (Entry { seq, record, .. }, location) = item?;
            match record {
                Record::Header { .. } | Record::End => {}
                Record::Closed => self.crash_bound = None,
                Record::Crashed { until } => self.crash_bound = Some(until),
                Record::Settled(outcomes) => {
                    outcomes.into_iter().for_each(|(seq, stamp)| self.outcomes.entry(seq).or_default().push(stamp));
                }
                Record::Change(change) => self.undo(seq, location, change)?,
                Record::Marker(marker) => {
                    self.crash_bound = None;
                    return Ok(Some(marker));
                }
            }
        }
        Ok(None)
    }

    pub fn go_to(
        &mut self,
        records: &mut impl Iterator<Item = Result<(Entry, Location)>>,
        number: Number,
    ) -> Result<Marker> {
        while let Some(marker) = self.next_marker(records)?.filter(|marker| marker.number >= number) {
            if marker.number == number {
                return Ok(marker);
            }
        }
        Err(unknown_checkpoint(&number.to_string()))
    }

    /// A file that changed in place did so under all its names, and a record has only one of them.
    pub(super) fn load_other_names(&mut self) -> Result<()> {
        let stamps = self.then.states.keys().filter_map(|id| Some(self.past.object(*id).real.as_ref()?.1));
        for stamp in stamps.filter(Stamp::has_other_names).collect::<Vec<_>>() {
            for name in self.past.names_of(stamp.file)?.iter().filter(|name| !(self.is_scratch)(name, false)) {
                self.past.lookup(&Moment::default(), name)?;
            }
        }
        Ok(())
    }

    /// Whether the entry for `id` in `dir` is scratch that no record is about, and so is nothing to history.
    pub fn is_mere_scratch(&self, dir: ObjectId, name: &OsStr, id: ObjectId) -> bool {
        let Self { past, stamps, is_scratch, .. } = self;
        // A hard link's records may be about its other names.
        let is_linked = past.object(id).real.as_ref().is_some_and(|(_, stamp)| stamp.has_other_names());
        (is_linked || !(stamps.contains_key(&id) || past.has_been_entered(id)))
            && past.real_name(dir, name, id).is_some_and(|path| is_scratch(&path, past.is_dir(id)))
    }

    /// Why `id` is in conflict, for a restore to the marker that was just reached.
    pub fn conflict(&self, id: ObjectId, marker: &Marker) -> Option<&'static str> {
        let first = self.stamps.get(&id).copied().flatten().filter(|stamp| stamp.kind != Kind::Directory);
        let is_newer = first.is_some_and(|stamp| stamp.ctime > marker.at && stamp.mtime > marker.at);
        self.conflicts.get(&id).copied().or((is_newer && !self.then.unborn.contains(&id)).then_some(CHANGED_FIRST))
    }

    fn undo(&mut self, seq: Seq, location: Location, change: Change) -> Result<()> {
        self.undone += 1;
        let outcomes = self.outcomes.remove(&seq).unwrap_or_default();
        let source = change.extent().map(|&extent| Source { seq, location, extent });
        match change {
            Change::Create { path } => {
                let Some(id) = self.detach(&path)? else { return Ok(()) };
                self.check(id, &outcomes)?;
                // A file with other names may be an old one that only arrived here.
                if self.stamp(id).is_some_and(|stamp| !stamp.has_other_names()) {
                    self.then.unborn.insert(id);
                }
                self.stamps.insert(id, None);
            }
            Change::Link { path, before } => {
                let Some(id) = self.detach(&path)? else { return Ok(()) };
                self.pass(id, &outcomes, &before)?;
            }
            Change::Remove { path, before, alias, image } => {
                let id = self.survivor(&before, alias.as_deref())?.unwrap_or_else(|| self.bring_back(&before));
                self.pass(id, &outcomes, &before)?;
                image.map(|image| self.apply_image(id, &before, image, source)).transpose()?;
                self.attach(&path, id, &before)?;
            }
            Change::Rename { from, to, before, exchanged } => {
                // After a power failure, the record can have outlived the rename.
                let at_source = self.past.lookup(&self.then, &from)?.and_then(|id| self.stamp(id));
                if at_source.is_some_and(|stamp| stamp.file == before.file) && !before.has_other_names() {
                    return Ok(());
                }
                let moved = self.detach_expected(&to, &before)?;
                // An exchange has an outcome for each of its two files.
                let (others, outcomes): (Vec<_>, _) =
                    outcomes.iter().partition(|left| exchanged.is_some_and(|other| other.file == left.file));
                self.pass(moved, &outcomes, &before)?;
                if let Some(exchanged) = exchanged {
                    let other = self.detach_expected(&from, &exchanged)?;
                    self.pass(other, &others, &exchanged)?;
                    self.attach(&to, other, &exchanged)?;
                }
                self.attach(&from, moved, &before)?;
            }
            Change::Edit { path, before, attributes, wrote, .. } => {
                let id = self.expect(&path, &before)?;
                self.pass(id, &outcomes, &before)?;
                let state = self.past.state_mut(&mut self.then, id)?;
                if let Some(attributes) = attributes {
                    (state.mode, state.mtime, state.attributes) = (before.mode, before.mtime, attributes);
                }
                if wrote && state.kind == Kind::File {
                    state.content.length = before.size;
                    state.was_written = true;
                    state.needs_vouching |= state.vouched.is_some();
                    source.inspect(|source| overlay(state, *source));
                }
            }
        }
        Ok(())
    }

    fn stamp(&self, id: ObjectId) -> Option<Stamp> {
        self.stamps.get(&id).copied().unwrap_or_else(|| self.past.object(id).real.as_ref().map(|(_, stamp)| *stamp))
    }

    /// A record with no outcome was continued by the next one, or was cut off by a crash.
    fn check(&mut self, id: ObjectId, outcomes: &[Stamp]) -> Result<()> {
        let Some(found) = self.stamp(id) else { return Ok(()) };
        let is_ours = match (outcomes, self.crash_bound) {
            ([], Some(bound)) => found.kind == Kind::Directory || found.ctime <= bound || found.mtime <= bound,
            ([], None) => true,
            _ => outcomes.iter().any(|left| left.continues(&found)),
        };
        if !is_ours {
            self.conflicts.entry(id).or_insert(CHANGED);
            self.past.state_mut(&mut self.then, id)?.vouched = Some(Ranges::default());
        }
        Ok(())
    }

    /// Takes `id` from just after a record to just before it.
    fn pass(&mut self, id: ObjectId, outcomes: &[Stamp], before: &Stamp) -> Result<()> {
        self.check(id, outcomes)?;
        self.stamps.insert(id, Some(*before));
        self.by_recorded_file.insert(before.file, id);
        Ok(())
    }

    /// The object that a removed name belonged to, if it has another name still.
    fn survivor(&mut self, before: &Stamp, alias: Option<&WsPath>) -> Result<Option<ObjectId>> {
        if !before.has_other_names() {
            return Ok(None);
        }
        let fits =
            |this: &Self, id: &ObjectId| this.past.object(*id).kind == before.kind && !this.then.unborn.contains(id);
        if let Some(id) = self.by_recorded_file.get(&before.file).copied().filter(|id| fits(self, id)) {
            return Ok(Some(id));
        }
        // In a copy of the workspace the identities are new, and only the alias can tell.
        let is_alike =
            |stamp: Stamp| stamp.file == before.file || (stamp.size, stamp.mtime) == (before.size, before.mtime);
        let named = alias.map(|alias| self.past.lookup(&self.then, alias)).transpose()?.flatten();
        if let Some(id) = named.filter(|id| fits(self, id) && self.stamp(*id).is_none_or(is_alike)) {
            return Ok(Some(id));
        }
        let name = self.past.names_of(before.file)?.into_iter().find(|name| !(self.is_scratch)(name, false));
        let found = name.map(|name| self.past.lookup(&Moment::default(), &name)).transpose()?.flatten();
        Ok(found.filter(|id| fits(self, id)))
    }

    fn bring_back(&mut self, stamp: &Stamp) -> ObjectId {
        let id = self.past.add(stamp.kind, None);
        self.then.states.insert(id, State::new(stamp, None));
        id
    }

    fn apply_image(&mut self, id: ObjectId, before: &Stamp, image: Image, source: Option<Source>) -> Result<()> {
        let state = self.past.state_mut(&mut self.then, id)?;
        (state.mode, state.mtime, state.attributes) = (before.mode, before.mtime, image.attributes);
        (state.target, state.device) = (image.target, image.device);
        if state.kind == Kind::File {
            state.content.length = before.size;
            source.inspect(|source| overlay(state, *source));
        }
        Ok(())
    }

    /// Stands in for an object that something else removed. Only earlier records can give it content.
    fn stand_in(&mut self, stamp: &Stamp) -> Result<ObjectId> {
        let id = self.bring_back(stamp);
        self.conflicts.insert(id, REMOVED);
        let state = self.past.state_mut(&mut self.then, id)?;
        (state.vouched, state.needs_vouching) = (Some(Ranges::default()), true);
        Ok(id)
    }

    /// The object at `path`, which a record says was like `stamp`.
    fn expect(&mut self, path: &WsPath, stamp: &Stamp) -> Result<ObjectId> {
        let found = self.past.lookup(&self.then, path)?;
        if let Some(id) = found.filter(|id| path.is_root() || self.past.object(*id).kind == stamp.kind) {
            return Ok(id);
        }
        let id = self.stand_in(stamp)?;
        self.attach(path, id, stamp)?;
        Ok(id)
    }

    fn detach_expected(&mut self, path: &WsPath, stamp: &Stamp) -> Result<ObjectId> {
        let id = self.expect(path, stamp)?;
        self.detach(path).map(|_| id)
    }

    fn detach(&mut self, path: &WsPath) -> Result<Option<ObjectId>> {
        let Some(dir) = self.past.lookup(&self.then, &path.parent().unwrap_or_default())? else { return Ok(None) };
        let id = self.past.child(&self.then, dir, path.name())?;
        if id.is_some() {
            self.then.set(dir, path.name(), None);
        }
        Ok(id)
    }

    /// Puts `id` at `path`, where nothing should be, with stand-ins for any directories that are gone.
    fn attach(&mut self, path: &WsPath, id: ObjectId, stamp: &Stamp) -> Result<()> {
        let mut dir = ROOT;
        for name in path.parent().unwrap_or_default().components() {
            dir = match self.past.child(&self.then, dir, name)?.filter(|child| self.past.is_dir(*child)) {
                Some(child) => child,
                None => {
                    let missing = self.stand_in(&Stamp { kind: Kind::Directory, mode: 0o755, ..*stamp })?;
                    self.displace(dir, name, missing, None)?;
                    missing
                }
            };
        }
        self.displace(dir, path.name(), id, Some(stamp.file))
    }

    /// What is in the way is no conflict if it is scratch, or `file` itself: that moved on unrecorded, inside a
    /// directory whose rename was just undone.
    fn displace(&mut self, dir: ObjectId, name: &OsStr, id: ObjectId, file: Option<FileKey>) -> Result<()> {
        if let Some(occupant) = self.past.child(&self.then, dir, name)?.filter(|occupant| *occupant != id) {
            if !self.is_mere_scratch(dir, name, occupant) && self.stamp(occupant).map(|stamp| stamp.file) != file {
                self.conflicts.entry(occupant).or_insert(CREATED);
                self.conflicts.entry(id).or_insert(NAME_TAKEN);
            }
            self.then.unborn.insert(occupant);
        }
        self.then.set(dir, name, Some(id));
        Ok(())
    }
}

fn overlay(state: &mut State, source: Source) {
    state.content.overlay(source);
    if let Some(vouched) = &mut state.vouched {
        vouched.insert(source.extent.range());
    }
}
