//! The changes that were made after a snapshot was taken, arranged so that its reader can see past them.

use std::ffi::OsString;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, PathSet, WsPath};

use crate::history::journal::record::{Attributes, Change, Stamp};
use crate::history::journal::{Located, Source};

/// The [`Later`] of each living snapshot.
#[derive(Default)]
pub struct Followers(Mutex<Vec<Option<Later>>>);

/// One snapshot's place among the [`Followers`].
pub struct Follower<'a> {
    all: &'a Followers,
    index: usize,
}

impl Followers {
    pub fn follow(&self) -> Follower<'_> {
        let mut all = self.0.lock();
        all.push(Some(Later::default()));
        Follower { all: self, index: all.len() - 1 }
    }

    /// Runs `change`, which reports each of its records. No follower can look until it returns.
    pub fn holding<T>(&self, change: impl FnOnce(&mut dyn FnMut(&Located)) -> T) -> T {
        let mut all = self.0.lock();
        change(&mut |record| all.iter_mut().flatten().for_each(|later| later.note(record)))
    }
}

impl Follower<'_> {
    /// No change is under way while `look` runs, so it has to be quick.
    pub fn look<T>(&self, look: impl FnOnce(&Later) -> T) -> T {
        look(self.all.0.lock()[self.index].get_or_insert_default())
    }
}

impl Drop for Follower<'_> {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        let later = all[self.index].take();
        while all.pop_if(|last| last.is_none()).is_some() {}
        // It can be large, so it is freed once writers can go on.
        drop((all, later));
    }
}

#[derive(Default)]
pub struct Later {
    /// By directory and name: what happened to that name, and as which of all the changes.
    names: FxHashMap<WsPath, FxHashMap<OsString, Vec<(usize, NameChange)>>>,
    /// The paths that were moved or removed, in order.
    vacated: Vec<WsPath>,
    files: FxHashMap<FileId, Earlier>,
    count: usize,
    paths: PathSet,
}

enum NameChange {
    Came,
    Removed(FileId),
    MovedTo(WsPath),
}

/// How a file was at the snapshot, as far as the changes since then tell.
#[derive(Clone)]
pub struct Earlier {
    pub stamp: Stamp,
    pub attributes: Option<Attributes>,
    pub target: Vec<u8>,
    pub device: u64,
    /// What those changes saved, oldest first. They left out what was saved before the snapshot.
    pub sources: Vec<Source>,
    /// Whether it has been written or removed.
    pub has_lost_content: bool,
    /// Its id may be another file's by now.
    is_gone: bool,
}

/// Where the file that a path named at the snapshot has got to.
#[derive(PartialEq)]
pub struct Trail {
    /// Each path that it has had.
    pub paths: Vec<WsPath>,
    pub end: TrailEnd,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TrailEnd {
    /// If there was a file, it is at the last path.
    Here,
    Removed(FileId),
    NeverThere,
}

impl Later {
    fn note(&mut self, record: &Located) {
        let Some(change) = record.change() else { return };
        self.count += 1;
        self.paths.insert(change.path().clone());
        match change {
            Change::Create { path } | Change::Link { path, .. } => self.note_name(path, NameChange::Came),
            Change::Remove { path, before, .. } => self.note_name(path, NameChange::Removed(before.file)),
            Change::Rename { from, to, exchanged, .. } => {
                self.paths.insert(to.clone());
                self.note_name(from, NameChange::MovedTo(to.clone()));
                self.note_name(to, exchanged.map_or(NameChange::Came, |_| NameChange::MovedTo(from.clone())));
                exchanged.map(|other| self.earlier_mut(other));
            }
            Change::Edit { .. } => {}
        }
        let Some(earlier) = change.before().map(|before| self.earlier_mut(*before)).filter(|it| !it.is_gone) else {
            return;
        };
        earlier.sources.extend(record.source);
        let attributes = match change {
            Change::Edit { attributes, wrote, .. } => {
                earlier.has_lost_content |= wrote;
                attributes.as_ref()
            }
            Change::Remove { before, image, .. } => {
                (earlier.has_lost_content, earlier.is_gone) = (true, !before.has_other_names());
                image.as_ref().inspect(|it| (earlier.target, earlier.device) = (it.target.clone(), it.device));
                image.as_ref().map(|image| &image.attributes)
            }
            _ => None,
        };
        earlier.attributes = earlier.attributes.take().or(attributes.cloned());
    }

    fn note_name(&mut self, path: &WsPath, change: NameChange) {
        self.vacated.extend((!matches!(change, NameChange::Came)).then(|| path.clone()));
        let dir = self.names.entry(path.parent().unwrap_or_default()).or_default();
        dir.entry(path.name().to_owned()).or_default().push((self.count, change));
    }

    fn earlier_mut(&mut self, stamp: Stamp) -> &mut Earlier {
        self.files.entry(stamp.file).or_insert_with(|| Earlier {
            stamp,
            attributes: None,
            target: Vec::new(),
            device: 0,
            sources: Vec::new(),
            has_lost_content: false,
            is_gone: false,
        })
    }

    /// `None` if the file has not changed.
    pub fn earlier(&self, file: FileId) -> Option<&Earlier> {
        self.files.get(&file)
    }

    pub fn vacated(&self) -> &[WsPath] {
        &self.vacated
    }

    pub fn paths(&self) -> &PathSet {
        &self.paths
    }

    /// The names that have changed in the directory at `dir`.
    pub fn names_in(&self, dir: &WsPath) -> impl Iterator<Item = &OsString> + use<'_> {
        self.names.get(dir).into_iter().flat_map(|names| names.keys())
    }

    pub fn trail(&self, path: &WsPath) -> Trail {
        let (mut path, mut paths, mut after) = (path.clone(), Vec::new(), 0);
        let end = loop {
            paths.push(path.clone());
            let way = std::iter::successors((!self.names.is_empty()).then(|| path.clone()), WsPath::parent);
            let changes = way.filter_map(|at| {
                let changes = self.names.get(&at.parent()?)?.get(at.name())?;
                changes.get(changes.partition_point(|(order, _)| *order <= after)).map(|change| (at, change))
            });
            match changes.min_by_key(|(_, (order, _))| *order) {
                None => break TrailEnd::Here,
                Some((at, (_, NameChange::Removed(file)))) if at == path => break TrailEnd::Removed(*file),
                Some((at, (order, NameChange::MovedTo(to)))) => {
                    (path, after) = (path.rebase(&at, to).unwrap_or_default(), *order);
                }
                Some(_) => break TrailEnd::NeverThere,
            }
        };
        Trail { paths, end }
    }
}
