//! What an agent makes in the workspace for its own use is kept out of it.
//!
//! This stands in front of a warden, and serves two kinds of entry from the store: the empty [mount points](mount_points)
//! of the agent's own sandbox, and its [logs and caches](logs). Neither is listed, so git never finds one. Changing one
//! needs no verdict, since no real file is touched. All else goes on to the warden.

mod logs;
mod mount_points;

use std::ffi::OsString;
use std::sync::Arc;

use safe_workflow_fs::{Errno, Root, WsPath};
use safe_workflow_fuse::{Access, Act, Admission, Caller, Mutation, Retry, Shadow, Subject, Visibility, Warden};

use crate::error::Result;
use crate::sandbox::Habits;
use crate::store::StoreDir;
use logs::Logs;
use mount_points::MountPoints;

pub struct WithPlaceholders {
    warden: Arc<dyn Warden>,
    mount_points: MountPoints,
    logs: Logs,
}

impl WithPlaceholders {
    /// `real` is the directory that `warden` serves, and `top` is the path that it stands for in the workspace.
    pub fn new(warden: Arc<dyn Warden>, real: Arc<Root>, top: WsPath, store: &StoreDir) -> Result<Self> {
        Ok(Self { warden, logs: Logs::new(Arc::clone(&real)), mount_points: MountPoints::new(real, top, store)? })
    }

    /// Call it before an agent with these habits starts. They hold for as long as the mount does.
    pub fn expect(&self, habits: Habits, store: &StoreDir) -> Result<()> {
        self.mount_points.expect(habits);
        if self.mount_points.serves_the_workspace() { self.logs.expect(habits, store) } else { Ok(()) }
    }

    fn own_shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        self.logs.shadow(path).or_else(|| self.mount_points.shadow(&*self.warden, path))
    }
}

/// The paths that `mutation` changes.
pub(super) fn paths_of<'a>(mutation: &Mutation<'a>) -> impl Iterator<Item = &'a WsPath> + Clone + use<'a> {
    let (names, other) = match *mutation {
        Mutation::Create { path, .. } | Mutation::Remove { path, .. } => (&[][..], Some(path)),
        Mutation::Link { ref file, to } => (file.names, Some(to)),
        Mutation::Rename { from, to, .. } => (std::slice::from_ref(from), Some(to)),
        Mutation::Edit { ref file, .. } => (file.names, None),
    };
    names.iter().chain(other)
}

impl Warden for WithPlaceholders {
    fn visibility(&self, path: &WsPath) -> Visibility {
        match self.warden.visibility(path) {
            Visibility::Listed if self.own_shadow(path).is_some() => Visibility::Unlisted,
            visibility => visibility,
        }
    }

    fn open(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Admission {
        match file.names.first() {
            // A log begins as a copy of the real one, so the rules say who may read it.
            Some(path) if self.logs.holds(path) && access.read => {
                self.warden.open(caller, file, Access { read: true, write: false })
            }
            Some(path) if self.logs.holds(path) => Admission::Granted,
            Some(path) if self.mount_points.shadow(&*self.warden, path).is_none() => {
                self.warden.open(caller, file, access)
            }
            Some(path) if access.write => match self.mount_points.make_real(&*self.warden, caller, path) {
                Ok(()) => Admission::Refused(Errno::STALE),
                Err(errno) => Admission::Refused(errno),
            },
            Some(_) => Admission::Granted,
            None => self.warden.open(caller, file, access),
        }
    }

    fn mutate(&self, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Result<(), Errno> {
        let mut are_logs = paths_of(mutation).map(|path| self.logs.holds(path));
        if are_logs.clone().any(|is_log| is_log) {
            return if are_logs.all(|is_log| is_log) { act().map(drop) } else { Err(Errno::XDEV) };
        }
        self.mount_points.mutate(&*self.warden, caller, mutation, retry, act)
    }

    fn sync(&self) -> Result<(), Errno> {
        self.warden.sync()
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        self.warden.declined(caller, path, reason);
    }

    fn noticed(&self, path: &WsPath, is_dir: bool) {
        (!self.logs.holds(path)).then(|| self.warden.noticed(path, is_dir));
    }

    fn tells_watchers_of(&self, path: &WsPath) -> bool {
        !self.logs.holds(path) && self.warden.tells_watchers_of(path)
    }

    fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        self.own_shadow(path).or_else(|| self.warden.shadow(path))
    }

    fn shadow_above(&self, path: &WsPath) -> Option<(Shadow<'_>, WsPath)> {
        self.logs.shadow_above(path)
    }

    fn shadowed_in(&self, dir: &WsPath) -> Vec<OsString> {
        let mut names = self.warden.shadowed_in(dir);
        names.retain(|name| self.own_shadow(&dir.join(name)).is_none());
        names
    }
}
