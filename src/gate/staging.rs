//! The staging files that exist. They are listed in the store, so that a killed guard's leftovers are still known.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use safe_workflow_fs::{FileId, Root, Stat, WsPath};
use safe_workflow_fuse::Caller;

use crate::error::{Context, Result};
use crate::rules::matches_shape;
use crate::rules::staging::is_numbered_copy;
use crate::store::StoreDir;

/// The store's identity and then the paths, each ended by a NUL, up to an empty one.
const FILE: &str = "staging";
const MAX_LIVE: usize = 1024;

pub struct Staging {
    state: Arc<StoreDir>,
    name: String,
    /// The store's inode and birth time. A list that came with a clone lacks them, and so cannot open a file by naming it.
    identity: String,
    kept: Mutex<StagedPaths>,
    /// Nearly always 0, which spares the lock.
    count: AtomicUsize,
}

struct StagedPaths {
    paths: BTreeSet<WsPath>,
    /// Those that are about to be made, and so must not be forgotten for being absent.
    due: FxHashSet<WsPath>,
    file: Option<File>,
}

impl Staging {
    pub fn load(state: Arc<StoreDir>, seat: usize, root: &Root) -> Result<Self> {
        let name = if seat == 1 { FILE.into() } else { format!("{FILE}-{seat}") };
        let FileId { ino, birth, .. } = Stat::of(&*state).cannot(|| format!("read {}", state.path().display()))?.id;
        let identity = format!("{ino}:{birth}");
        let stored = state.read(&name)?.unwrap_or_default();
        let mut entries = stored.split(|&byte| byte == 0).take_while(|entry| !entry.is_empty());
        let is_ours = entries.next() == Some(identity.as_bytes());
        let paths: BTreeSet<_> = entries.take(if is_ours { MAX_LIVE } else { 0 }).filter_map(WsPath::new).collect();
        let staging = Self {
            state,
            name,
            identity,
            count: paths.len().into(),
            kept: Mutex::new(StagedPaths { paths, due: FxHashSet::default(), file: None }),
        };
        staging.live(root);
        Ok(staging)
    }

    pub fn holds(&self, path: &WsPath) -> bool {
        self.count.load(Ordering::Acquire) > 0 && self.kept.lock().paths.contains(path)
    }

    pub fn has_room(&self) -> bool {
        self.count.load(Ordering::Acquire) < MAX_LIVE
    }

    /// Call this before the file exists, or a guard that is killed would leave one that nobody knows.
    pub fn expect(&self, path: &WsPath) -> Result<()> {
        let mut kept = self.kept.lock();
        kept.paths.insert(path.clone());
        kept.due.insert(path.clone());
        self.save(&mut kept)
    }

    /// Follows each [`Staging::expect`].
    pub fn settle(&self, path: &WsPath, was_made: bool) {
        self.kept.lock().due.remove(path);
        if !was_made {
            self.release(path);
        }
    }

    /// No staging file is at or below `path` any more.
    pub fn release(&self, path: &WsPath) {
        if self.count.load(Ordering::Acquire) > 0 {
            self.retain(|staged| !staged.starts_with(path));
        }
    }

    /// The topmost paths that exist. Those that do not are forgotten, lest a later file of that name be cleared away.
    pub fn live(&self, root: &Root) -> Vec<WsPath> {
        self.retain(|path| !matches!(root.stat(path), Ok(None)));
        let paths = &self.kept.lock().paths;
        paths.iter().filter(|path| path.parent().is_none_or(|dir| !paths.contains(&dir))).cloned().collect()
    }

    fn retain(&self, is_kept: impl Fn(&WsPath) -> bool) {
        let mut kept = self.kept.lock();
        let before = kept.paths.len();
        let StagedPaths { paths, due, .. } = &mut *kept;
        paths.retain(|path| due.contains(path) || is_kept(path));
        if kept.paths.len() < before
            && let Err(error) = self.save(&mut kept)
        {
            // The next guard drops what no longer exists.
            tracing::warn!(%error, "the list of staging files is out of date");
        }
    }

    /// One write in place, with no sync: this is on the path of every save, and guards against a kill only.
    fn save(&self, kept: &mut StagedPaths) -> Result<()> {
        self.count.store(kept.paths.len(), Ordering::Release);
        let entries = std::iter::once(self.identity.as_bytes()).chain(kept.paths.iter().map(WsPath::as_bytes));
        let content = entries.chain([&b"\0"[..]]).collect::<Vec<_>>().join(&0);
        let file = match &mut kept.file {
            Some(file) => file,
            none => none.insert(self.state.create(&self.name)?),
        };
        file.write_all_at(&content, 0).cannot(|| format!("write {}", self.state.path().join(&self.name).display()))
    }
}

/// The file for which `caller` was making the staging file `path`: one of the `targets` that its name tells, or the one
/// that it has open. `root` is at `top`.
pub fn saved_by(caller: Caller, (root, top): (&Root, &Path), path: &WsPath, targets: Vec<WsPath>) -> Option<WsPath> {
    let (dir, name) = (path.parent()?, Some(path.name().as_encoded_bytes()).filter(|it| !is_numbered_copy(it))?);
    let is_unique = name.windows(3).any(|part| part == b"tmp");
    let named =
        targets.iter().find(|it| matches!(root.stat(it), Ok(Some(_)))).or(targets.first().filter(|_| is_unique));
    let open = || {
        let (here, descriptors) = (top.join(dir.as_path()), format!("/proc/{}/fd", caller.pid));
        let files = std::fs::read_dir(descriptors).ok()?.flatten().filter_map(|entry| entry.path().read_link().ok());
        files.filter(|file| file.parent() == Some(&here)).last().and_then(|file| Some(dir.join(file.file_name()?)))
    };
    // rsync makes `.NAME.XXXXXX`.
    let synced = || {
        let (file, tail) = name.strip_prefix(b".")?.split_at_checked(name.len().checked_sub(8)?)?;
        let is_synced = matches_shape(".??????", tail) && crate::process::name(caller.pid) == "rsync";
        WsPath::new(file).filter(|file| is_synced && !file.is_root()).map(|file| dir.join(file.name()))
    };
    named.cloned().or_else(synced).or_else(|| matches_shape("sed??????", name).then(open)?)
}
