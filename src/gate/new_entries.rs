//! The dot entries that a command makes in the home directory, as tools do on their first start.
//!
//! Each is a [shadow](Shadows) with all its content, and they are kept as one of the private layers. So the tool works, its
//! next run finds its state, and the person's own tools never do. An entry that the person has already can be
//! [replaced](NewEntries::replace) by such a one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use safe_workflow_fs::{Errno, Root, Stat, WsPath, open_beneath};
use safe_workflow_fuse::{Act, Mutation, Retry, Shadow, Subject};

use super::mirror::mirror;
use super::own_state::{Objection, failed};
use super::placeholders::paths_of;
use crate::error::Result;
use crate::shadows::Shadows;
use crate::store::layers;

const LAYER: &str = "home";

pub struct NewEntries {
    layer: PathBuf,
    /// Opened for the first entry, with the lock that keeps `gc` away.
    opened: OnceLock<(Shadows, File)>,
    /// Opening removes what has no record yet, so only one thread may do it.
    opening: Mutex<()>,
    /// The person's entries that are replaced until the guard ends.
    replaced: Mutex<BTreeSet<WsPath>>,
}

impl NewEntries {
    pub fn new(layers: &Path) -> Self {
        let (opened, opening, replaced) = Default::default();
        Self { layer: layers.join(LAYER), opened, opening, replaced }
    }

    fn shadows(&self) -> Option<&Shadows> {
        self.opened.get().map(|(shadows, _)| shadows)
    }

    fn open(&self) -> Result<&Shadows> {
        let _opening = self.opening.lock();
        if let Some(shadows) = self.shadows() {
            return Ok(shadows);
        }
        let (dir, lock) = layers::open_upper(&self.layer)?;
        let shadows = Shadows::load(dir)?;
        Ok(&self.opened.get_or_init(|| (shadows, lock)).0)
    }

    /// Call it before each run. An entry gives way to one that the person has made since, unless it is to be
    /// `kept`, and where it `is_taken` otherwise. Returns those that did.
    pub fn refresh(&self, root: &Root, kept: &[WsPath], is_taken: impl Fn(&WsPath) -> bool) -> Result<Vec<WsPath>> {
        if !self.layer.exists() {
            return Ok(Vec::new());
        }
        let shadows = self.open()?;
        let mut gone = shadows.below(&WsPath::root());
        gone.retain(|path| !kept.contains(path) && !self.replaced.lock().contains(path));
        gone.retain(|path| is_taken(path) || !is_missing(root, path) || shadows.stat(path).is_none());
        gone.iter().try_for_each(|path| shadows.end(path)).map(|()| gone)
    }

    /// Hides the person's entry `top` behind one of the agent's own, which [mirrors](mirror) what `is_readable` of it.
    pub fn replace(&self, root: &Root, top: &WsPath, is_readable: &dyn Fn(&WsPath, &Stat) -> bool) -> Result<()> {
        let shadows = self.open()?;
        self.replaced.lock().insert(top.clone());
        shadows.get(top).is_none().then(|| shadows.begin_missing(top)).transpose()?;
        mirror(shadows, root, top, is_readable)
    }

    pub fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        self.shadows()?.get(path)
    }

    pub fn shadow_above(&self, path: &WsPath) -> Option<(Shadow<'_>, WsPath)> {
        let shadows = self.shadows()?;
        let (shadow, top) = path.ancestors().find_map(|top| Some((shadows.get(&top)?, top)))?;
        Some((shadow, WsPath::new(path.as_bytes().get(top.as_bytes().len() + 1..)?)?))
    }

    pub fn names_in(&self, dir: &WsPath) -> Vec<OsString> {
        self.shadows().map(|shadows| shadows.names_in(dir)).unwrap_or_default()
    }

    pub fn holds(&self, path: &WsPath) -> bool {
        self.shadow(path).is_some() || self.shadow_above(path).is_some()
    }

    /// Goes by the file and not by its name, which may have been the person's a moment ago.
    pub fn owns(&self, file: &Subject<'_>) -> bool {
        file.names.first().and_then(|name| self.stat(name)).is_some_and(|stat| stat.id == file.stat.id)
    }

    fn stat(&self, path: &WsPath) -> Option<Stat> {
        let Some((Shadow { dir, number }, below)) = self.shadow_above(path) else { return self.shadows()?.stat(path) };
        let top = rustix::fs::openat(
            dir,
            number.to_string(),
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .ok()?;
        Stat::of(&open_beneath(top.as_fd(), below.as_bytes(), OFlags::PATH | OFlags::NOFOLLOW).ok()?).ok()
    }

    /// `None` if `mutation` concerns no such entry. `may_be_new` says where one can be made.
    pub fn mutate(
        &self,
        (root, may_be_new): (&Root, &dyn Fn(&WsPath) -> bool),
        mutation: &Mutation<'_>,
        retry: &mut Retry,
        act: Act<'_>,
    ) -> Option<Result<(), Objection>> {
        let (file, made) = match mutation {
            Mutation::Create { path, .. } => (None, Some(*path)),
            Mutation::Link { file, to } | Mutation::Rename { file, to, .. } => (Some(file), Some(*to)),
            Mutation::Remove { file, .. } | Mutation::Edit { file, .. } => (Some(file), None),
        };
        // A temporary file that has no name is nobody else's.
        let is_own = |file: &Subject<'_>| self.owns(file) || (file.names.is_empty() && file.stat.nlink == 0);
        if !file.is_none_or(is_own) {
            // On this `mv` copies and removes, and each half is judged by itself.
            return made.filter(|made| self.holds(made)).map(|_| Err(Objection::Failed(Errno::XDEV)));
        }
        match made.filter(|made| !self.holds(made)) {
            Some(made) if may_be_new(made) && is_missing(root, made) => {
                let begun = self.open().and_then(|shadows| shadows.begin_missing(made));
                Some(Err(begun.map_or_else(failed, |()| Objection::Failed(retry.after(|| ())))))
            }
            Some(_) => file.filter(|file| self.owns(file)).map(|_| Err(Objection::Failed(Errno::XDEV))),
            None => Some(act().map_err(Objection::Failed).map(|_| self.forget_removed(mutation))),
        }
    }

    /// Tools make and remove entries with random names, which must not add up.
    pub fn forget_removed(&self, mutation: &Mutation<'_>) {
        let Some(shadows) = self.shadows().filter(|_| !matches!(mutation, Mutation::Edit { .. })) else { return };
        let is_gone = |path: &&WsPath| shadows.stat(path).is_none() && !self.replaced.lock().contains(*path);
        paths_of(mutation).filter(is_gone).for_each(|path| _ = shadows.end(path));
    }
}

fn is_missing(root: &Root, path: &WsPath) -> bool {
    matches!(root.stat(path), Ok(None))
}
