//! The workspace at another moment, as an overlay on the real tree.
//!
//! An [`Object`] is an inode: a real one, loaded when first looked up, or one that history brings back. A [`Moment`]
//! holds only the directory entries and the states that differ from now. So the cost follows the change, and a renamed
//! directory is one entry.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{self as fs, WsPath};

use super::content::{Content, Reader, chunks};
use super::disk::Disk;
use super::ranges::Ranges;
use super::record::{Attributes, FileKey, Kind, Stamp, Time};
use super::tree::Tree;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(usize);

pub const ROOT: ObjectId = ObjectId(0);

pub struct Object {
    pub kind: Kind,
    /// One of its names now, and its state.
    pub real: Option<(WsPath, Stamp)>,
    /// The real entries that have been looked up.
    children: BTreeMap<OsString, Option<ObjectId>>,
}

/// The default is now.
#[derive(Clone, Default)]
pub struct Moment {
    entries: FxHashMap<ObjectId, BTreeMap<OsString, Option<ObjectId>>>,
    pub states: FxHashMap<ObjectId, State>,
    /// Objects that did not exist yet.
    pub unborn: FxHashSet<ObjectId>,
}

/// All of an object but its names.
#[derive(Clone, Debug)]
pub struct State {
    pub kind: Kind,
    pub mode: u32,
    pub mtime: Time,
    pub attributes: Attributes,
    pub target: Vec<u8>,
    pub device: u64,
    pub content: Content,
    /// Whether its content has been written since this moment.
    pub was_written: bool,
    /// Once something else has changed the file: the bytes that history can still vouch for.
    pub vouched: Option<Ranges>,
    /// Whether the other bytes matter, because pieces were laid over them or they are gone.
    pub needs_vouching: bool,
}

impl State {
    pub fn new(stamp: &Stamp, base: Option<WsPath>) -> Self {
        Self {
            kind: stamp.kind,
            mode: stamp.mode,
            mtime: stamp.mtime,
            attributes: Attributes::default(),
            target: Vec::new(),
            device: 0,
            content: Content::new(if stamp.kind == Kind::File { stamp.size } else { 0 }, base),
            was_written: false,
            vouched: None,
            needs_vouching: false,
        }
    }

    /// Whether restoring this would give what really was there.
    pub fn is_exact(&self) -> bool {
        let is_vouched = self.vouched.as_ref().is_none_or(|vouched| vouched.missing(0..self.content.length).is_none());
        !self.needs_vouching || (is_vouched && (self.kind != Kind::Symlink || !self.target.is_empty()))
    }
}

impl Moment {
    pub fn set(&mut self, dir: ObjectId, name: &OsStr, child: Option<ObjectId>) {
        self.entries.entry(dir).or_default().insert(name.to_owned(), child);
    }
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
    pub tree: &'a Tree,
    pub disk: &'a Disk,
    pub reader: Reader,
    objects: Vec<Object>,
    by_file: FxHashMap<FileKey, ObjectId>,
    /// Every name in the workspace by inode number, once a hard link's other names were needed.
    names: Option<FxHashMap<u64, Vec<WsPath>>>,
}

impl<'a> Past<'a> {
    pub fn new(tree: &'a Tree, disk: &'a Disk) -> Result<Self> {
        let real = Some((WsPath::root(), Stamp::from(&tree.get(&WsPath::root())?.stat)));
        let objects = vec![Object { kind: Kind::Directory, real, children: BTreeMap::new() }];
        Ok(Self { tree, disk, reader: Reader::default(), objects, by_file: FxHashMap::default(), names: None })
    }

    pub fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.0]
    }

    pub fn is_dir(&self, id: ObjectId) -> bool {
        self.object(id).kind == Kind::Directory
    }

    pub fn add(&mut self, kind: Kind, real: Option<(WsPath, Stamp)>) -> ObjectId {
        self.objects.push(Object { kind, real, children: BTreeMap::new() });
        ObjectId(self.objects.len() - 1)
    }

    pub fn child(&mut self, moment: &Moment, dir: ObjectId, name: &OsStr) -> Result<Option<ObjectId>> {
        let object = self.object(dir);
        if let Some(child) =
            moment.entries.get(&dir).and_then(|entries| entries.get(name)).or(object.children.get(name))
        {
            return Ok(*child);
        }
        let Some((dir_path, _)) = object.real.as_ref().filter(|_| object.kind == Kind::Directory) else {
            return Ok(None);
        };
        let path = dir_path.join(name);
        let child = self.tree.stat(&path)?.map(|stat| self.load(path, Stamp::from(&stat)));
        self.objects[dir.0].children.insert(name.to_owned(), child);
        Ok(child)
    }

    fn load(&mut self, path: WsPath, stamp: Stamp) -> ObjectId {
        if !stamp.has_other_names() {
            return self.add(stamp.kind, Some((path, stamp)));
        }
        if let Some(&id) = self.by_file.get(&stamp.file) {
            return id;
        }
        let id = self.add(stamp.kind, Some((path, stamp)));
        self.by_file.insert(stamp.file, id);
        id
    }

    /// The path now of the entry `name` in `dir`, if that is really where `id` is.
    pub fn real_name(&self, dir: ObjectId, name: &OsStr, id: ObjectId) -> Option<WsPath> {
        let dir = self.object(dir);
        dir.real.as_ref().filter(|_| dir.children.get(name) == Some(&Some(id))).map(|(path, _)| path.join(name))
    }

    pub fn has_been_entered(&self, id: ObjectId) -> bool {
        !self.object(id).children.is_empty()
    }

    pub fn lookup(&mut self, moment: &Moment, path: &WsPath) -> Result<Option<ObjectId>> {
        let mut at = ROOT;
        for name in path.components() {
            match self.child(moment, at, name)? {
                Some(child) => at = child,
                None => return Ok(None),
            }
        }
        Ok(Some(at))
    }

    /// Adds the names in `dir` that history has touched, and with `all` those of the real directory too.
    pub fn collect_names(
        &self,
        moment: &Moment,
        dir: ObjectId,
        all: bool,
        names: &mut BTreeSet<OsString>,
    ) -> Result<()> {
        let object = self.object(dir);
        names.extend(
            object.children.keys().chain(moment.entries.get(&dir).into_iter().flat_map(BTreeMap::keys)).cloned(),
        );
        if let Some((path, _)) = object.real.as_ref().filter(|_| all && object.kind == Kind::Directory) {
            names.extend(self.tree.list(path)?.into_iter().map(|entry| entry.name));
        }
        Ok(())
    }

    /// Every name that a file has in the workspace now. The first call walks the tree.
    pub fn names_of(&mut self, file: FileKey) -> Result<Vec<WsPath>> {
        let names = self.names.get_or_insert_with(|| {
            let mut names = FxHashMap::<_, Vec<_>>::default();
            let mut pending = vec![WsPath::root()];
            while let Some(dir) = pending.pop() {
                // What cannot be listed has no name that a restore could use.
                for entry in self.tree.list(&dir).unwrap_or_default() {
                    match entry.kind {
                        fs::Kind::Directory if entry.name == self.disk.store_name => {}
                        fs::Kind::Directory => pending.push(dir.join(entry.name)),
                        _ => names.entry(entry.ino).or_default().push(dir.join(entry.name)),
                    }
                }
            }
            names
        });
        let is_it = |path: &&WsPath| matches!(self.tree.stat(path), Ok(Some(stat)) if Stamp::from(&stat).file == file);
        Ok(names.get(&file.ino).into_iter().flatten().filter(is_it).cloned().collect())
    }

    pub fn state(&self, moment: &Moment, id: ObjectId) -> Result<State> {
        match (moment.states.get(&id), &self.object(id).real) {
            (Some(state), _) => Ok(state.clone()),
            (None, Some((path, stamp))) => {
                let found = self.tree.get(path)?;
                Ok(State {
                    attributes: self.tree.attributes(path, found.fd.as_fd(), &found.stat)?,
                    target: self.tree.target(path, &found)?,
                    device: found.stat.rdev,
                    ..State::new(stamp, Some(path.clone()))
                })
            }
            (None, None) => Err(self.disk.damaged("it speaks of a file that it never recorded")),
        }
    }

    pub fn state_mut<'m>(&self, moment: &'m mut Moment, id: ObjectId) -> Result<&'m mut State> {
        let state = match moment.states.remove(&id) {
            Some(state) => state,
            None => self.state(moment, id)?,
        };
        Ok(moment.states.entry(id).or_insert(state))
    }

    /// `old` is the earlier moment.
    pub fn delta(&mut self, (new, x): (&Moment, ObjectId), (old, y): (&Moment, ObjectId)) -> Result<Delta> {
        if x == y && !old.states.contains_key(&y) {
            return Ok(Delta::default());
        }
        let (a, b) = (self.state(new, x)?, self.state(old, y)?);
        let differ = |a: Option<u32>, b: Option<u32>| a.zip(b).is_some_and(|(a, b)| a != b);
        // A time counts only where nothing but a call to set it can have moved it.
        let times_count = x == y && !b.was_written && b.kind != Kind::Directory;
        let attributes = a.mode != b.mode
            || differ(a.attributes.uid, b.attributes.uid)
            || differ(a.attributes.gid, b.attributes.gid)
            || a.attributes.xattrs != b.attributes.xattrs
            || (times_count && a.mtime != b.mtime);
        let body = (a.kind, &a.target, a.device, a.content.length) != (b.kind, &b.target, b.device, b.content.length)
            || !b.is_exact()
            || self.contents_differ(&a.content, &b.content, x == y)?;
        Ok(Delta { body, attributes })
    }

    fn contents_differ(&mut self, new: &Content, old: &Content, same_base: bool) -> Result<bool> {
        let ranges = if same_base { old.saved_ranges() } else { std::iter::once(0..old.length).collect() };
        for chunk in ranges.into_iter().flat_map(chunks) {
            if self.read(new, chunk.clone())? != self.read(old, chunk)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn read(&mut self, content: &Content, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
        self.reader.read(self.disk, self.tree, content, range)
    }
}
