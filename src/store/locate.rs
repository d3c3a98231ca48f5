//! Where stores are, and which of them is a workspace's.
//!
//! The *home* of stores lists every store of this user: as a directory, or as a symlink to one that was placed elsewhere.
//! So a workspace finds its store with nothing of the guard's left in it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use safe_workflow_fs::{Root, Stat};
use serde::Serialize;

use super::binding::{BINDING_FILE, Binding};
use super::create::INCOMPLETE_FILE;
use super::state_dir::{self, INNER_STORE, StateDir};
use super::{LOG_FILE, StoreDir, format};
use crate::error::{Context, Result};
use crate::settings::{self, Settings};

/// An image sets this to where it expects a volume, since all else in a container ends with it.
const VOLUME_VARIABLE: &str = "SAFE_WORKFLOW_VOLUME";

/// `None` if stores have no lasting place outside the workspace. It need not exist yet.
pub fn home() -> Option<PathBuf> {
    let is_mounted =
        |path: &PathBuf| safe_workflow_fs::mount_table().is_ok_and(|table| table.iter().any(|it| it.at == *path));
    match settings::dir_from_env(VOLUME_VARIABLE) {
        Some(volume) => Some(volume).filter(is_mounted),
        None => settings::xdg_dir("XDG_STATE_HOME", ".local/state").map(|home| settings::resolved(&home)),
    }
}

fn entries_of(dir: Option<&Path>) -> impl Iterator<Item = PathBuf> + use<> {
    dir.and_then(|dir| dir.read_dir().ok()).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Every directory that is a store of this user's or holds some, as far as can be known. It need not exist yet.
pub fn directories(settings: &Settings) -> Vec<PathBuf> {
    let usual = settings::home().map(|home| home.join(".local/state/safe-workflow"));
    let homes: Vec<_> = home().into_iter().chain(usual).collect();
    // On a volume that users share, another's link must not hide what it likes.
    let is_link_to_store = |entry: &PathBuf| entry.is_symlink() && entry.join(BINDING_FILE).exists();
    let placed = homes.iter().flat_map(|home| entries_of(Some(home))).filter(is_link_to_store);
    let named = settings.store_dir.iter().chain(&settings.stores_dir).chain(&homes).cloned();
    let mut all: Vec<_> = placed.chain(named).map(|path| settings::resolved(&path)).collect();
    all.sort();
    all.dedup_by(|later, earlier| later.starts_with(earlier));
    all
}

/// Lists a store that lies elsewhere in the home of stores. Without that it is still found through the state directory.
pub fn register(store: &StoreDir) {
    if let Some(home) =
        home().filter(|home| store.path().parent() != Some(home)).and_then(|home| StoreDir::make_at(&home).ok())
    {
        rustix::fs::symlinkat(store.path(), &home, link_name(store.path())).ok();
    }
}

fn link_name(store: &Path) -> String {
    format!("link-{}", &blake3::hash(store.as_os_str().as_bytes()).to_hex()[..12])
}

pub enum Found {
    Own(StoreDir),
    /// The state directory came from a workspace that is gone. That may have been a move to another filesystem, or the
    /// original may turn up again elsewhere, so this workspace gets a copy of the store.
    Inherited(StoreDir),
    Nothing,
}

/// Opens a store that is complete, and that this user may use for the workspace.
pub fn open(path: &Path, state_dir: &StateDir) -> Option<StoreDir> {
    let workspace = state_dir.workspace_stat().ok()?;
    StoreDir::at(path).ok().filter(|dir| dir.check_owner(&workspace).is_ok() && !dir.has(INCOMPLETE_FILE))
}

/// Changes nothing.
pub fn search(state_dir: &StateDir, settings: &Settings) -> Result<Found> {
    let in_workspace = state_dir.parent()?.existing_subdir(state_dir.name())?;
    let pointer = in_workspace.as_ref().and_then(state_dir::pointer);
    let id = state_dir.workspace_stat()?.id;
    let is_own = |store: &StoreDir| {
        let is_pointed_to = pointer.as_deref() == Some(store.path());
        Binding::read(store).is_ok_and(|it| it.is_for(store.path(), state_dir.workspace(), id, is_pointed_to))
    };
    let listed = entries_of(home().as_deref()).chain(entries_of(settings.stores_dir.as_deref()));
    let listed = listed.filter_map(|path| open(&path, state_dir)).filter(is_own);
    let inner = in_workspace.as_ref().map(|dir| dir.existing_subdir(INNER_STORE)).transpose()?.flatten();
    let inner = inner.filter(|dir| dir.has(BINDING_FILE) && !dir.has(INCOMPLETE_FILE));
    // There are several after an interrupted move, or after an older release ran in a cleaned workspace.
    if let Some(store) = listed.chain(inner).max_by_key(last_used) {
        return Ok(Found::Own(store));
    }
    let named = pointer.as_ref().and_then(|path| open(path, state_dir));
    let is_store = |dir: &StoreDir| dir.has(BINDING_FILE) || matches!(format::history_in(dir), Ok(Some(_)));
    Ok(match named.filter(|dir| is_store(dir) && !dir.path().starts_with(state_dir.workspace())) {
        Some(store) if is_own(&store) => Found::Own(store),
        Some(store) => match Binding::read(&store) {
            Ok(binding) if binding.workspace_exists(store.path()) => Found::Nothing,
            Ok(_) => Found::Inherited(store),
            // Opening it will report the damage.
            Err(_) => Found::Own(store),
        },
        None => Found::Nothing,
    })
}

/// The path of the workspace's store, if it has one. No guard may be mounted on it.
pub fn find(settings: &Settings) -> Option<PathBuf> {
    let root = Arc::new(Root::new(&settings.workspace).ok()?);
    match search(&StateDir::new(root, settings), settings).ok()? {
        Found::Own(store) => Some(store.path().to_owned()),
        Found::Inherited(_) | Found::Nothing => None,
    }
}

/// Those of `directories` that a listed store belongs to.
pub fn workspaces<'a>(directories: impl Iterator<Item = &'a Path>) -> Vec<&'a Path> {
    let bound = |path: PathBuf| Some((Binding::read(&StoreDir::at(&path).ok()?).ok()?, path));
    let stores: Vec<_> = entries_of(home().as_deref()).filter_map(bound).collect();
    let has_store = |directory: &&Path| {
        let Ok(stat) = Root::new(directory).and_then(Stat::of) else { return false };
        stores.iter().any(|(binding, store)| binding.is_for(store, directory, stat.id, false))
    };
    directories.filter(has_store).collect()
}

fn last_used(store: &StoreDir) -> Option<Timestamp> {
    let time = Stat::at(store, LOG_FILE).ok()?.mtime;
    Timestamp::new(time.secs, time.nanos.try_into().ok()?).ok()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreEntry {
    pub store_dir: String,
    /// Where it was last seen. `None` if the store does not say.
    pub workspace: Option<String>,
    /// The workspace is not there any more, or the store was never completed.
    pub gone: bool,
    pub bytes: u64,
    pub last_used: Option<Timestamp>,
    #[serde(skip)]
    path: PathBuf,
}

/// The listed stores of this user, least recently used first.
pub fn list() -> Vec<StoreEntry> {
    let describe = |path: PathBuf| {
        let store = StoreDir::at(&path).ok()?;
        let (binding, is_incomplete) = (Binding::read(&store).ok(), store.has(INCOMPLETE_FILE));
        let is_away = binding.as_ref().is_some_and(|binding| !binding.workspace_exists(store.path()));
        let moved = binding.as_ref().filter(|_| is_away).and_then(Binding::find_moved);
        (is_incomplete || store.has(BINDING_FILE) || store.has(LOG_FILE)).then(|| StoreEntry {
            store_dir: store.path().to_string_lossy().into_owned(),
            gone: is_incomplete || (is_away && moved.is_none()),
            workspace: moved.or(binding.map(|it| it.workspace())).map(|path| path.to_string_lossy().into_owned()),
            bytes: store.list().unwrap_or_default().iter().map(|name| store.size_of(name)).sum(),
            last_used: last_used(&store),
            path: store.path().to_owned(),
        })
    };
    let mut stores: Vec<_> = entries_of(home().as_deref()).filter_map(describe).collect();
    stores.sort_by(|a, b| (a.last_used, &a.path).cmp(&(b.last_used, &b.path)));
    stores
}

/// Fails with [`Code::AlreadyGuarded`](crate::error::Code::AlreadyGuarded) if the store is in use.
pub fn remove(entry: &StoreEntry) -> Result<()> {
    let store = StoreDir::at(&entry.path)?;
    store.lock()?;
    destroy(&store)
}

/// Removes a store that this process holds.
pub fn destroy(store: &StoreDir) -> Result<()> {
    // From here on nothing takes it for a store. A rename needs no room on a full disk.
    if store.has(BINDING_FILE) {
        store.rename(BINDING_FILE, INCOMPLETE_FILE)?;
        store.sync()?;
    }
    super::layers::clear(&store.path().join(super::layers::LAYERS_DIR));
    super::create::empty(store)?;
    store.remove(INCOMPLETE_FILE)?;
    if let Some(home) = home().and_then(|home| StoreDir::at(&home).ok()) {
        home.remove(&link_name(store.path()))?;
    }
    match std::fs::remove_dir(store.path()) {
        // It is a mount point, or holds something that is not the guard's.
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EBUSY | libc::ENOTEMPTY)) => Ok(()),
        removed => removed.cannot(|| format!("remove {}", store.path().display())),
    }
}
