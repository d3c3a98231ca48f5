//! The real tree as it was when a snapshot was taken, though the guard goes on changing it.
//!
//! Each look follows the path through the [later](super::later) changes, asks the real tree with no lock held, and then
//! makes sure that the file did not move meanwhile. Changes from outside the guard are not seen past.

use std::cell::RefCell;
use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::AsFd;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, Kind, PathSet, WsPath};

use super::later::{Earlier, Follower, Trail, TrailEnd};
use super::state::State;
use crate::error::{Context, Result};
use crate::history::journal::record::Stamp;
use crate::history::journal::{Source, data_in, read_padded};
use crate::history::tree::Tree;

pub struct FrozenTree<'a> {
    follower: Follower<'a>,
    /// Only for when no change is under way.
    lending: Tree,
    plain: Tree,
    former: RefCell<FormerNames>,
}

/// What was at and below the paths that have been vacated since the snapshot.
#[derive(Default)]
struct FormerNames {
    /// How many of those paths have been looked at.
    count: usize,
    visited: FxHashSet<WsPath>,
    by_file: FxHashMap<FileId, Vec<WsPath>>,
}

impl<'a> FrozenTree<'a> {
    pub fn new(tree: &Tree, follower: Follower<'a>) -> Self {
        Self { follower, lending: tree.clone(), plain: tree.without_lending(), former: RefCell::default() }
    }

    /// The tree as it is now.
    pub fn live(&self) -> &Tree {
        &self.plain
    }

    /// Calls `ask` with the present path of what was at `path`, or says why there is none.
    fn ask<T>(&self, path: &WsPath, ask: impl Fn(&Tree, &WsPath) -> Result<T>) -> Result<Result<T, TrailEnd>> {
        let trail = self.follower.look(|later| later.trail(path));
        let attempt = |tree, trail: &Trail| match (trail.end, trail.paths.last()) {
            (TrailEnd::Here, Some(path)) => ask(tree, path).map(Ok),
            (end, _) => Ok(Err(end)),
        };
        let answer = attempt(&self.plain, &trail);
        self.follower.look(|later| match later.trail(path) {
            same if same == trail && answer.is_ok() => answer,
            trail => attempt(&self.lending, &trail),
        })
    }

    fn earlier<T>(&self, file: FileId, read: impl FnOnce(&Earlier) -> T) -> Option<T> {
        self.follower.look(|later| later.earlier(file).map(read))
    }

    pub fn stamp(&self, path: &WsPath) -> Result<Option<Stamp>> {
        let earlier = |file| self.earlier(file, |earlier| earlier.stamp);
        Ok(match self.ask(path, Tree::stat)? {
            Ok(stat) => stat.map(|stat| earlier(stat.id).unwrap_or_else(|| Stamp::from(&stat))),
            Err(TrailEnd::Removed(file)) => earlier(file),
            Err(_) => None,
        })
    }

    /// The directory's names, and perhaps some that it did not have.
    pub fn names_in(&self, dir: &WsPath) -> Result<Vec<OsString>> {
        let listed = self.ask(dir, Tree::list)?.unwrap_or_default();
        let mut names: Vec<_> = listed.into_iter().map(|entry| entry.name).collect();
        self.follower.look(|later| {
            names.extend(later.trail(dir).paths.iter().flat_map(|path| later.names_in(path)).cloned());
        });
        Ok(names)
    }

    /// The names that `file` had, given those that a search of the live tree has just found.
    pub fn names_of(&self, file: FileId, live: Vec<WsPath>) -> Result<Vec<WsPath>> {
        let former = &mut *self.former.borrow_mut();
        let mut pending = self.follower.look(|later| later.vacated()[former.count..].to_vec());
        former.count += pending.len();
        while let Some(path) = pending.pop() {
            match former.visited.insert(path.clone()).then(|| self.stamp(&path)).transpose()?.flatten() {
                Some(stamp) if stamp.kind == Kind::Directory => {
                    pending.extend(self.names_in(&path)?.iter().map(|name| path.join(name)));
                }
                Some(stamp) => former.by_file.entry(stamp.file).or_default().push(path),
                None => {}
            }
        }
        let mut names = former.by_file.get(&file).cloned().unwrap_or_default();
        for name in live {
            if !names.contains(&name) && self.stamp(&name)?.is_some_and(|stamp| stamp.file == file) {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// All but the content of the file at `path`, whose stamp that is.
    pub fn state(&self, path: &WsPath, stamp: &Stamp) -> Result<State> {
        let read = |tree: &Tree, path: &WsPath| {
            let found = tree.get(path)?;
            Ok((tree.attributes(path, found.fd.as_fd(), &found.stat)?, tree.target(path, &found)?, found.stat.rdev))
        };
        let mut state = State::new(stamp);
        let present = self.ask(path, read)?.ok();
        let is_present = present.is_some();
        (state.attributes, state.target, state.device) = present.unwrap_or_default();
        self.earlier(stamp.file, |earlier| {
            earlier.attributes.as_ref().inspect(|attributes| state.attributes.clone_from(attributes));
            if !is_present {
                (state.target, state.device) = (earlier.target.clone(), earlier.device);
            }
        });
        Ok(state)
    }

    /// Fills `buffer` from the file as it is now. Returns what was saved of it since, oldest first, to be laid over that.
    pub fn read(&self, path: &WsPath, file: FileId, offset: u64, buffer: &mut [u8]) -> Result<Vec<Source>> {
        if let Ok(opened) = self.ask(path, Tree::open_regular)? {
            read_padded(&opened, buffer, offset).cannot(|| format!("read {path}"))?;
        }
        Ok(self.earlier(file, |earlier| earlier.sources.clone()).unwrap_or_default())
    }

    /// Where the file may have been other than zeros.
    pub fn data(&self, path: &WsPath, file: FileId) -> Result<Vec<Range<u64>>> {
        let opened = self.ask(path, Tree::open_regular)?.ok();
        let now = opened.map(|opened| data_in(&opened, 0..u64::MAX)).transpose().cannot(|| format!("read {path}"))?;
        let saved = self.earlier(file, |earlier| earlier.sources.iter().map(Source::range).collect());
        Ok([now, saved].into_iter().flatten().flatten().collect())
    }

    /// Whether the file's content at the snapshot's own moment can no longer be told. That of a checkpoint always can.
    pub fn has_lost_content(&self, file: FileId) -> bool {
        self.earlier(file, |earlier| earlier.has_lost_content).unwrap_or(false)
    }

    pub fn changed_paths(&self) -> PathSet {
        self.follower.look(|later| later.paths().clone())
    }
}
