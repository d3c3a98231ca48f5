//! The workspace at earlier moments, as an overlay on the real tree.
//!
//! An *object* is an inode: a real one, loaded when first looked up, or one that history brings back. A *moment* holds
//! only the directory entries and the states that differ from now. So the cost follows the change, and a renamed
//! directory is one entry. "Now" is the snapshot's own moment.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::ops::Range;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{Errno, FileId, Kind, WsPath};
use xxhash_rust::xxh3::Xxh3Default;

use super::content::chunks;
use super::frozen::FrozenTree;
use super::state::State;
use crate::error::{Context, Result};
use crate::history::journal::record::Stamp;
use crate::history::journal::unless_damaged;
use crate::history::journal::{Disk, ExtentReader};
use crate::history::ranges::Ranges;
use crate::history::request::IsScratch;
use crate::history::tree::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId(u32);

pub const ROOT: ObjectId = ObjectId(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum When {
    Now,
    /// The later of the two moments that are compared. It is now, until [`Past::keep_as_newer`].
    Newer,
    /// The moment that rewinding has reached, under what a restore wants otherwise.
    Older,
}

type Entries = BTreeMap<Box<OsStr>, Option<ObjectId>>;

struct Object {
    kind: Kind,
    /// One of its names now, and its stamp.
    real: Option<(WsPath, Stamp)>,
    /// Whether a record is about it.
    is_recorded: bool,
    /// Whether it did not exist yet at the older moment.
    is_unborn: bool,
}

#[derive(Clone, Default)]
struct Moment {
    entries: FxHashMap<ObjectId, Entries>,
    states: FxHashMap<ObjectId, Box<State>>,
}

/// How two states of a path differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// Type, content or target.
    pub body: bool,
    pub attributes: bool,
}

impl Delta {
    pub fn any(self) -> bool {
        self.body || self.attributes
    }
}

pub struct Past<'a> {
    tree: &'a FrozenTree<'a>,
    disk: &'a Disk,
    is_scratch: IsScratch<'a>,
    reader: ExtentReader<'a>,
    objects: Vec<Object>,
    /// By [`When`]. Now holds the real entries that have been looked up, and no states.
    moments: [Moment; 3],
    /// Where a restore is to differ from the older moment, to keep what was done from outside.
    wanted: Moment,
    /// The real objects that have several names.
    by_file: FxHashMap<FileId, ObjectId>,
    /// Every name in the workspace by inode number, once a file had to be found that had no known name.
    all_names: Option<FxHashMap<u64, Vec<WsPath>>>,
}

impl<'a> Past<'a> {
    pub fn new(tree: &'a FrozenTree<'a>, disk: &'a Disk, is_scratch: IsScratch<'a>) -> Result<Self> {
        let root = tree.stamp(&WsPath::root())?.ok_or(Errno::NOENT).cannot(|| "read the workspace")?;
        let (objects, moments, wanted, by_file, all_names) = Default::default();
        let reader = ExtentReader::new(disk);
        let mut past = Self { tree, disk, is_scratch, reader, objects, moments, wanted, by_file, all_names };
        past.add(Kind::Directory, Some((WsPath::root(), root)));
        Ok(past)
    }

    /// The real tree, with the changes that came after the snapshot.
    pub fn live_tree(&self) -> &'a Tree {
        self.tree.live()
    }

    fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.0 as usize]
    }

    fn add(&mut self, kind: Kind, real: Option<(WsPath, Stamp)>) -> ObjectId {
        self.objects.push(Object { kind, real, is_recorded: false, is_unborn: false });
        ObjectId(self.objects.len() as u32 - 1)
    }

    /// Adds an object that exists only at the older moment.
    pub fn bring_back(&mut self, stamp: &Stamp) -> ObjectId {
        let id = self.add(stamp.kind, None);
        self.moments[When::Older as usize].states.insert(id, State::new(stamp).into());
        id
    }

    pub fn kind(&self, id: ObjectId) -> Kind {
        self.object(id).kind
    }

    pub fn is_dir(&self, id: ObjectId) -> bool {
        self.kind(id) == Kind::Directory
    }

    /// One of its names now. `None` if it no longer exists.
    pub fn real_path(&self, id: ObjectId) -> Option<&WsPath> {
        self.object(id).real.as_ref().map(|(path, _)| path)
    }

    pub fn real_stamp(&self, id: ObjectId) -> Option<Stamp> {
        self.object(id).real.as_ref().map(|(_, stamp)| *stamp)
    }

    pub fn is_unborn(&self, id: ObjectId) -> bool {
        self.object(id).is_unborn
    }

    pub fn set_unborn(&mut self, id: ObjectId) {
        self.objects[id.0 as usize].is_unborn = true;
    }

    pub fn set_born(&mut self, id: ObjectId) {
        self.objects[id.0 as usize].is_unborn = false;
    }

    pub fn is_recorded(&self, id: ObjectId) -> bool {
        self.object(id).is_recorded
    }

    pub fn set_recorded(&mut self, id: ObjectId) {
        self.objects[id.0 as usize].is_recorded = true;
    }

    pub fn keep_as_newer(&mut self) {
        self.moments[When::Newer as usize] = self.moments[When::Older as usize].clone();
    }

    pub fn want_state(&mut self, id: ObjectId, state: State) {
        self.wanted.states.insert(id, state.into());
    }

    pub fn want_child(&mut self, dir: ObjectId, name: &OsStr, child: Option<ObjectId>) {
        self.wanted.entries.entry(dir).or_default().insert(name.into(), child);
    }

    pub fn unwant_child(&mut self, dir: ObjectId, name: &OsStr) {
        self.wanted.entries.entry(dir).or_default().remove(name);
    }

    /// Adds an object that is only wanted.
    pub fn make_up(&mut self, state: State) -> ObjectId {
        let id = self.add(state.kind, None);
        self.want_state(id, state);
        id
    }

    /// Rewinding goes on from the older moment itself.
    pub fn forget_wanted(&mut self) {
        self.wanted = Moment::default();
    }

    /// Makes the older moment now again. The objects keep their ids.
    pub fn return_to_now(&mut self) {
        self.moments[When::Older as usize] = Moment::default();
        self.objects.iter_mut().for_each(|object| object.is_unborn = false);
    }

    /// Makes the older moment the one that was kept as the newer, and that one now again.
    pub fn return_to_newer(&mut self) {
        self.return_to_now();
        self.moments.swap(When::Older as usize, When::Newer as usize);
    }

    /// The overlays that make up a moment, the uppermost first.
    fn layers(&self, when: When) -> impl Iterator<Item = &Moment> {
        (when == When::Older)
            .then_some(&self.wanted)
            .into_iter()
            .chain([when, When::Now].map(|when| &self.moments[when as usize]))
    }

    /// `None` if it is as now.
    fn changed_state(&self, when: When, id: ObjectId) -> Option<&State> {
        self.layers(when).find_map(|layer| layer.states.get(&id).map(Box::as_ref))
    }

    fn entries(&self, when: When, dir: ObjectId) -> Option<&Entries> {
        self.moments[when as usize].entries.get(&dir)
    }

    pub fn set_child(&mut self, when: When, dir: ObjectId, name: &OsStr, child: Option<ObjectId>) {
        self.moments[when as usize].entries.entry(dir).or_default().insert(name.into(), child);
    }

    pub fn child(&mut self, when: When, dir: ObjectId, name: &OsStr) -> Result<Option<ObjectId>> {
        if let Some(child) = self.layers(when).find_map(|layer| layer.entries.get(&dir)?.get(name)) {
            return Ok(*child);
        }
        let Some(path) = self.real_path(dir).filter(|_| self.is_dir(dir)).map(|dir| dir.join(name)) else {
            return Ok(None);
        };
        let child = self.tree.stamp(&path)?.map(|stamp| self.load(path, stamp));
        self.set_child(When::Now, dir, name, child);
        Ok(child)
    }

    fn load(&mut self, path: WsPath, stamp: Stamp) -> ObjectId {
        if !stamp.has_other_names() {
            return self.add(stamp.kind, Some((path, stamp)));
        }
        let id = self.by_file.get(&stamp.file).copied().unwrap_or_else(|| self.add(stamp.kind, Some((path, stamp))));
        self.by_file.insert(stamp.file, id);
        id
    }

    pub fn lookup(&mut self, when: When, path: &WsPath) -> Result<Option<ObjectId>> {
        path.components().try_fold(Some(ROOT), |at, name| at.map_or(Ok(None), |dir| self.child(when, dir, name)))
    }

    /// Adds the names in `dir` that history has touched, and with `all` those of the real directory too.
    pub fn collect_names(&self, when: When, dir: ObjectId, all: bool, names: &mut BTreeSet<OsString>) -> Result<()> {
        names.extend(
            self.layers(when)
                .filter_map(|layer| layer.entries.get(&dir))
                .flat_map(Entries::keys)
                .map(|name| name.to_os_string()),
        );
        if let Some(path) = self.real_path(dir).filter(|_| all && self.is_dir(dir)) {
            names.extend(self.tree.names_in(path)?);
        }
        Ok(())
    }

    /// Whether the entry for `id` in `dir` is scratch that no record is about, and so is nothing to history.
    pub fn is_mere_scratch(&self, dir: ObjectId, name: &OsStr, id: ObjectId) -> bool {
        // A hard link's records may be about its other names.
        let is_linked = self.real_stamp(id).is_some_and(|stamp| stamp.has_other_names());
        let is_there_now = || self.entries(When::Now, dir).and_then(|entries| entries.get(name)) == Some(&Some(id));
        (is_linked || !(self.object(id).is_recorded || self.entries(When::Now, id).is_some()))
            && is_there_now()
            && self.real_path(dir).is_some_and(|dir| (self.is_scratch)(&dir.join(name), self.is_dir(id)))
    }

    /// Every name that a real object has in the workspace.
    pub fn real_names(&self, id: ObjectId) -> Result<Vec<WsPath>> {
        let Some((path, stamp)) = &self.object(id).real else { return Ok(Vec::new()) };
        let names = self.live_tree().links().names(stamp.file, stamp.links, std::slice::from_ref(path));
        self.tree.names_of(stamp.file, names.cannot(|| format!("find the other names of {path}"))?)
    }

    /// The real object that is `file`, unless it has only scratch names. The first call walks the tree.
    pub fn find_real(&mut self, file: FileId) -> Result<Option<ObjectId>> {
        if self.all_names.is_none() {
            self.all_names = Some(self.live_tree().links().all_names().cannot(|| "look for hard links")?);
        }
        let live = self.all_names.as_ref().and_then(|all| all.get(&file.ino)).cloned().unwrap_or_default();
        let name = self.tree.names_of(file, live)?.into_iter().find(|name| !(self.is_scratch)(name, false));
        name.map_or(Ok(None), |name| self.lookup(When::Now, &name))
    }

    /// A file that changed in place did so under all its names, and a record has only one of them.
    pub fn load_other_names(&mut self) -> Result<()> {
        let changed = self.by_file.values().filter(|id| self.changed_state(When::Older, **id).is_some());
        for id in changed.copied().collect::<Vec<_>>() {
            for name in self.real_names(id)? {
                if !(self.is_scratch)(&name, false) {
                    self.lookup(When::Now, &name)?;
                }
            }
        }
        Ok(())
    }

    pub fn state(&self, when: When, id: ObjectId) -> Result<Cow<'_, State>> {
        match (self.changed_state(when, id), &self.object(id).real) {
            (Some(state), _) => Ok(Cow::Borrowed(state)),
            (None, Some((path, stamp))) => {
                let mut state = self.tree.state(path, stamp)?;
                state.content.set_base();
                Ok(Cow::Owned(state))
            }
            (None, None) => Err(self.disk.damaged("it speaks of a file that it never recorded")),
        }
    }

    /// Whether history knows all of the object's older state.
    pub fn is_exact(&self, id: ObjectId) -> bool {
        self.changed_state(When::Older, id).is_none_or(State::is_exact)
    }

    pub fn older_state_mut(&mut self, id: ObjectId) -> Result<&mut State> {
        let state = match self.moments[When::Older as usize].states.remove(&id) {
            Some(state) => state,
            None => self.state(When::Older, id)?.into_owned().into(),
        };
        Ok(self.moments[When::Older as usize].states.entry(id).or_insert(state))
    }

    /// Whether the object's content now can no longer be told, because it was changed while the snapshot was read.
    pub fn has_lost_content(&self, id: ObjectId) -> bool {
        self.real_stamp(id).is_some_and(|stamp| self.tree.has_lost_content(stamp.file))
    }

    /// How `new`, at the newer moment, differs from `old` at the older one.
    pub fn delta(&mut self, new: ObjectId, old: ObjectId) -> Result<Delta> {
        let is_same = new == old;
        if is_same && self.changed_state(When::Older, old).is_none() {
            return Ok(Delta::default());
        }
        let (a, b) = (self.state(When::Newer, new)?.into_owned(), self.state(When::Older, old)?.into_owned());
        let differ = |a: Option<u32>, b: Option<u32>| a.zip(b).is_some_and(|(a, b)| a != b);
        // A time counts only where nothing but a call to set it can have moved it.
        let times_count = is_same && !b.was_written && b.kind != Kind::Directory;
        let attributes = a.mode != b.mode
            || differ(a.attributes.uid, b.attributes.uid)
            || differ(a.attributes.gid, b.attributes.gid)
            || a.attributes.xattrs != b.attributes.xattrs
            || (times_count && a.mtime != b.mtime);
        if (a.kind, &a.target, a.device, a.content.len()) != (b.kind, &b.target, b.device, b.content.len())
            || !b.is_exact()
        {
            return Ok(Delta { body: true, attributes });
        }
        // Bytes that cannot be read cannot be said to be the same.
        let body = unless_damaged(self.bytes_differ((new, &a), (old, &b)))?.unwrap_or(true);
        Ok(Delta { body, attributes })
    }

    /// Whether the file is as long in `state` as in `older`, and has the bytes that history has saved of that.
    pub fn has_pieces_of(&mut self, id: ObjectId, state: &State, older: &State) -> Result<bool> {
        let is_alike = (state.kind, older.kind, state.content.len()) == (Kind::File, Kind::File, older.content.len());
        Ok(is_alike && unless_damaged(self.bytes_differ((id, state), (id, older)))? == Some(false))
    }

    fn bytes_differ(&mut self, (new, a): (ObjectId, &State), (old, b): (ObjectId, &State)) -> Result<bool> {
        let ranges = if new == old { b.content.saved_ranges() } else { std::iter::once(0..b.content.len()).collect() };
        if ranges.is_empty() {
            return Ok(false);
        }
        let mut data = self.data(new, a)?;
        self.data(old, b)?.into_vec().into_iter().for_each(|part| data.insert(part));
        for chunk in ranges.into_iter().flat_map(|range| data.within(range)).flat_map(chunks) {
            if self.read(new, a, chunk.clone())? != self.read(old, b, chunk)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn data(&mut self, id: ObjectId, state: &State) -> Result<Ranges> {
        let (real, tree) = (&self.objects[id.0 as usize].real, self.tree);
        let base_data = || real.as_ref().map_or(Ok(Vec::new()), |(path, stamp)| tree.data(path, stamp.file));
        state.content.data(&mut self.reader, base_data)
    }

    /// `state` is one of the states of `id`.
    pub fn read(&mut self, id: ObjectId, state: &State, range: Range<u64>) -> Result<Vec<u8>> {
        let (real, tree, offset) = (&self.objects[id.0 as usize].real, self.tree, range.start);
        let read_base = |buffer: &mut [u8]| match real {
            Some((path, stamp)) => tree.read(path, stamp.file, offset, buffer),
            None => Ok(Vec::new()),
        };
        state.content.read(&mut self.reader, range, read_base)
    }

    /// A file's content or a symlink's target. `None` if history does not have all of it, or it is over `limit`.
    pub fn bytes(&mut self, id: ObjectId, state: &State, limit: u64) -> Result<Option<Vec<u8>>> {
        match state.kind {
            _ if !state.is_exact() || state.content.len() > limit => Ok(None),
            Kind::Symlink => Ok(Some(state.target.clone())),
            _ => unless_damaged(self.read(id, state, 0..state.content.len())),
        }
    }

    pub fn bytes_at(&mut self, when: When, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>> {
        let state = self.state(when, id)?.into_owned();
        self.bytes(id, &state, limit)
    }

    /// The hash of what [`Past::bytes`] gives, at any size.
    pub fn hash(&mut self, id: ObjectId, state: &State) -> Result<Option<u128>> {
        let mut hasher = Xxh3Default::new();
        hasher.update(&state.target);
        let read = chunks(0..state.content.len())
            .try_for_each(|chunk| self.read(id, state, chunk).map(|bytes| hasher.update(&bytes)));
        Ok(unless_damaged(read)?.filter(|()| state.is_exact()).map(|()| hasher.digest128()))
    }

    /// Fails if a saved piece of the object's older state is damaged.
    pub fn check_older(&mut self, id: ObjectId) -> Result<()> {
        self.changed_state(When::Older, id).cloned().map_or(Ok(()), |state| self.check(&state))
    }

    /// Fails if a saved piece of the state is damaged.
    pub fn check(&mut self, state: &State) -> Result<()> {
        state.content.check(&mut self.reader)
    }
}
