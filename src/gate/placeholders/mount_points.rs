//! The empty files and directories that an agent's own sandbox makes, to mount something on.
//!
//! Each is a numbered entry of a directory in the store, and ends with the run. It gives way to a real entry of its name.
//! Once something is to be put into it, it is made for real, which the warden judges like any other creation.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::RwLock;
use rustix::fs::{AtFlags, Gid, OFlags, RenameFlags, Uid};
use rustix::io::Result;
use safe_workflow_fs::{Errno, Kind, Root, Stat, WsPath};
use safe_workflow_fuse::{Act, Caller, Edit, Mutation, Retry, Shadow, Visibility, Warden};

use super::paths_of;
use crate::gate::STATE_DIR;
use crate::process::{self, PidCache};
use crate::rules::matches_shape;
use crate::sandbox::Habits;
use crate::store::StoreDir;

const MAX_MOUNT_POINTS: usize = 4096;
/// The program that every agent's sandbox is made with. It makes nothing but mount points.
const SANDBOX: &str = "bwrap";

pub struct MountPoints {
    real: Arc<Root>,
    top: WsPath,
    habits: RwLock<Vec<Habits>>,
    /// Where `dir` is made, and its name.
    place: (StoreDir, String),
    /// Made when it is first needed, since an undo must work on a full disk.
    dir: OnceLock<Option<StoreDir>>,
    /// Nothing is waited for under it.
    numbers: RwLock<BTreeMap<WsPath, u32>>,
    /// The highest number so far. While it is 0 the lock is spared.
    latest: AtomicU32,
    sandboxes: PidCache<bool>,
}

impl MountPoints {
    pub fn new(real: Arc<Root>, top: WsPath, store: &StoreDir) -> crate::error::Result<Self> {
        let place = (store.subdir(STATE_DIR)?, format!("mount-points{}", top.name().display()));
        let (habits, dir, numbers, latest) = Default::default();
        Ok(Self { real, top, habits, place, dir, numbers, latest, sandboxes: PidCache::new(Duration::from_millis(20)) })
    }

    pub fn expect(&self, habits: Habits) {
        self.habits.write().extend((!habits.mount_points.is_empty()).then_some(habits));
    }

    pub fn serves_the_workspace(&self) -> bool {
        self.top.is_root()
    }

    fn are_any(&self) -> bool {
        self.latest.load(Ordering::Acquire) > 0
    }

    pub fn shadow(&self, warden: &dyn Warden, path: &WsPath) -> Option<Shadow<'_>> {
        let number = *self.are_any().then(|| self.numbers.read())?.get(path)?;
        let is_taken = match warden.shadow(path) {
            Some(held) => Stat::at(held.dir, held.number.to_string()).is_ok(),
            None => self.real.stat(path).is_ok_and(|found| found.is_some()),
        };
        is_taken.then(|| self.end(path));
        Some(Shadow { dir: self.dir.get()?.as_ref().filter(|_| !is_taken)?.as_fd(), number })
    }

    /// Says whether there was room for it.
    fn begin(&self, path: &WsPath) -> bool {
        let (parent, name) = &self.place;
        let dir = self.dir.get_or_init(|| parent.remove_tree(name).and_then(|()| parent.subdir(name)).ok());
        let mut numbers = self.numbers.write();
        let has_room = dir.is_some() && numbers.len() < MAX_MOUNT_POINTS;
        has_room.then(|| numbers.insert(path.clone(), self.latest.fetch_add(1, Ordering::AcqRel).wrapping_add(1)));
        has_room
    }

    fn end(&self, path: &WsPath) {
        let number = self.numbers.write().remove(path);
        number.zip(self.dir.get().and_then(Option::as_ref)).map(|(number, dir)| dir.remove_tree(&number.to_string()));
    }

    fn end_below(&self, top: &WsPath) {
        let paths: Vec<_> = self.numbers.read().keys().filter(|path| path.starts_with(top)).cloned().collect();
        paths.iter().for_each(|path| self.end(path));
    }

    /// This decides only what is convenient: whoever passes for a sandbox gets an empty entry that is never made.
    fn is_wanted(&self, caller: Caller, mutation: &Mutation<'_>) -> bool {
        let &Mutation::Create { path, kind: kind @ (Kind::File | Kind::Directory), mode, rewrites, .. } = mutation
        else {
            return false;
        };
        let is_hidden =
            || self.top.components().chain(path.components()).any(|it| it.as_encoded_bytes().starts_with(b"."));
        let is_named = |habits: &Habits| {
            let end: &[u8] = if kind == Kind::Directory { b"/" } else { b"" };
            let name = [self.top.as_bytes(), b"/", path.as_bytes(), end].concat();
            habits.mount_points.iter().any(|shape| matches_shape(shape, &name))
        };
        (mode & 0o222 == 0 || is_hidden())
            && (self.sandboxes.get(caller.pid, || process::name(caller.pid) == SANDBOX)
                || (!rewrites && self.habits.read().iter().any(|it| is_named(it) && it.is_own_process(caller.pid))))
    }

    pub fn mutate(
        &self,
        warden: &dyn Warden,
        caller: Caller,
        mutation: &Mutation<'_>,
        retry: &mut Retry,
        act: Act<'_>,
    ) -> Result<()> {
        let is_one = |path| self.shadow(warden, path).is_some();
        match *mutation {
            Mutation::Create { path, .. } if is_one(path) => return act().map(drop).inspect_err(|_| self.end(path)),
            Mutation::Create { path, .. }
                if self.is_wanted(caller, mutation)
                    && warden.visibility(path) == Visibility::Listed
                    && self.begin(path) =>
            {
                return Err(retry.after(|| ()));
            }
            _ if !self.are_any() => return warden.mutate(caller, mutation, retry, act),
            Mutation::Remove { path, .. } if is_one(path) => return act().map(|_| self.end_below(path)),
            Mutation::Edit { ref file, edit: Edit::Attributes, .. } if file.names.iter().any(is_one) => {
                return act().map(drop);
            }
            _ => {}
        }
        let ways = paths_of(mutation).flat_map(|path| path.ancestors().chain([path.clone()]));
        let mut in_the_way: Vec<_> = ways.filter(|path| self.shadow(warden, path).is_some()).collect();
        in_the_way.sort();
        if let Some(outermost) = in_the_way.first() {
            return self.make_real(warden, caller, outermost).and_then(|()| Err(retry.after(|| ())));
        }
        warden.mutate(caller, mutation, retry, act)?;
        if let Mutation::Remove { path, ref file } | Mutation::Rename { from: path, ref file, .. } = *mutation {
            file.stat.is_dir().then(|| self.end_below(path));
        }
        Ok(())
    }

    /// Also makes the directories on the way. Whoever holds one of them open has to find it again.
    pub fn make_real(&self, warden: &dyn Warden, caller: Caller, path: &WsPath) -> Result<()> {
        path.parent().map_or(Ok(()), |dir| self.make_real(warden, caller, &dir))?;
        let Some(shadow) = self.shadow(warden, path) else { return Ok(()) };
        let stat = Stat::at(shadow.dir, shadow.number.to_string())?;
        let mutation = Mutation::Create { path, kind: stat.kind, mode: stat.mode, exclusive: false, rewrites: false };
        let land = || match warden.shadow(path) {
            Some(held) => move_to(shadow, &stat, held.dir, held.number.to_string().into()),
            None => move_to(shadow, &stat, self.real.parent_of(path)?.as_fd(), path.name().into()),
        };
        let mut retry = Retry::default();
        loop {
            match warden.mutate(caller, &mutation, &mut retry, &mut || land().map(|()| None)) {
                Err(_) if retry.run_work() => {}
                made => return made.map(|()| self.end(path)),
            }
        }
    }
}

/// Within one filesystem it stays the same file, so that mounts on it and handles to it go on working.
fn move_to(from: Shadow<'_>, stat: &Stat, dir: BorrowedFd<'_>, name: OsString) -> Result<()> {
    match rustix::fs::renameat_with(from.dir, from.number.to_string(), dir, &name, RenameFlags::NOREPLACE) {
        Err(Errno::XDEV | Errno::INVAL) => {}
        moved => return moved,
    }
    let (mode, new) = ((stat.mode & 0o777).into(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC);
    match stat.is_dir() {
        true => rustix::fs::mkdirat(dir, &name, mode)?,
        false => drop(rustix::fs::openat(dir, &name, new, mode)?),
    }
    // Only root can, and only root needs to.
    let (uid, gid) = (Uid::from_raw(stat.uid), Gid::from_raw(stat.gid));
    rustix::fs::chownat(dir, &name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW).ok();
    Ok(())
}
