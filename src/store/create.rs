//! Making a store: a new one, one from format 1, or one in place of another.
//!
//! All go the same way. The new directory is marked as incomplete and filled with copies. Removing the mark is the one
//! step that makes it the store, and only then does the source go. So wherever a process is killed, either the source is
//! whole and the next command begins again, or the new store is.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::binding::Binding;
use super::copy::{self, SourceFate};
use super::locate::{self, Found};
use super::state_dir::{self, INNER_STORE, StateDir};
use super::{CONTRACTS_DIR, FORMAT_FILE, GATE_DIR, HISTORY_DIR, LAYOUT, StoreDir, format};
use crate::error::{Code, Error, Result};
use crate::settings::Settings;

pub const INCOMPLETE_FILE: &str = "store-is-incomplete";

enum Source {
    /// Whatever an earlier release left in the state directory, which may be nothing.
    StateDir,
    Store(StoreDir, SourceFate),
}

/// Returns the workspace's store, locked, in the place that the settings ask for.
pub fn find_or_create(state_dir: &StateDir, in_workspace: &StoreDir, settings: &Settings) -> Result<StoreDir> {
    format::check(in_workspace, true)?;
    let create = |source| create(source, state_dir, in_workspace, settings);
    if awaits_migration(state_dir, in_workspace)? {
        return create(Source::StateDir);
    }
    let found = locate::search(state_dir, settings)?;
    let is_found = |path: &&Path| matches!(&found, Found::Own(store) if store.path() == *path);
    if let Some(named) = settings.store_dir.as_deref().filter(|path| !is_found(path))
        && let Some(store) = take_over(named, state_dir)?
    {
        return Ok(store);
    }
    match found {
        Found::Own(store) => {
            store.lock()?;
            let is_misplaced = match (&settings.store_dir, &settings.stores_dir) {
                (Some(wanted), _) => store.path() != wanted,
                (None, Some(wanted)) => {
                    store.path().parent().is_some_and(|at| at != wanted && Some(at) == locate::home().as_deref())
                }
                (None, None) => false,
            };
            if is_misplaced { create(Source::Store(store, SourceFate::Removed)) } else { Ok(store) }
        }
        Found::Inherited(store) => store.lock().and_then(|()| create(Source::Store(store, SourceFate::Kept))),
        Found::Nothing => create(Source::StateDir),
    }
}

/// Whether the state directory has a journal that is in no store yet.
fn awaits_migration(state_dir: &StateDir, in_workspace: &StoreDir) -> Result<bool> {
    let Some(history) = format::history_in(in_workspace)? else { return Ok(false) };
    let store = state_dir::pointer(in_workspace).and_then(|path| locate::open(&path, state_dir));
    Ok(format::version(&history) != Some(format::VERSION) || store.is_none())
}

/// The store that `--store-dir` names, if there is one and no other workspace has it.
fn take_over(path: &Path, state_dir: &StateDir) -> Result<Option<StoreDir>> {
    let Some(store) = locate::open(path, state_dir).filter(|_| !state_dir.holds(path)) else { return Ok(None) };
    let Ok(binding) = Binding::read(&store) else { return Ok(None) };
    let is_own = binding.is_for(path, state_dir.workspace(), state_dir.workspace_stat()?.id, false);
    if !is_own && binding.workspace_exists(path) {
        return Err(unfit(path, &format!("holds the history of {}", binding.workspace().display())));
    }
    store.lock().map(|()| Some(store))
}

fn create(source: Source, state_dir: &StateDir, in_workspace: &StoreDir, settings: &Settings) -> Result<StoreDir> {
    if let Source::Store(old, _) = &source {
        format::check(old, state_dir.holds(old.path()))?;
        Binding::read(old)?;
    }
    let store = make_directory(state_dir, in_workspace, settings)?.owned_like(&state_dir.parent()?)?;
    store.lock()?;
    store.make_private();
    if !store.has(INCOMPLETE_FILE) {
        store.create(INCOMPLETE_FILE)?;
        store.sync()?;
    }
    empty(&store)?;
    if let Err(error) = fill(&store, &source, state_dir, in_workspace) {
        // Half a copy must not keep the disk full.
        locate::destroy(&store).ok();
        let hint = "History is still whole where it was. Remove the cause, or choose another place with --store-dir.";
        return Err(error.for_operator(hint));
    }
    locate::register(&store);
    state_dir::point_to(in_workspace, store.path())?;
    store.remove(INCOMPLETE_FILE)?;
    store.sync()?;
    if let Source::Store(old, SourceFate::Removed) = source {
        locate::destroy(&old)?;
    }
    Ok(store)
}

fn fill(store: &StoreDir, source: &Source, state_dir: &StateDir, in_workspace: &StoreDir) -> Result<()> {
    if let Source::Store(old, fate) = source {
        LAYOUT.iter().try_for_each(|(name, _)| copy::tree(old, store, name, *fate))?;
        return store.sync();
    }
    for name in [HISTORY_DIR, CONTRACTS_DIR, GATE_DIR] {
        if in_workspace.existing_subdir(name)?.is_some() {
            copy::tree(in_workspace, store, name, SourceFate::Removed)?;
        }
    }
    let mut seal = None;
    match format::history_in(store)? {
        Some(history) if history.has(FORMAT_FILE) => {
            format::raise(&history)?;
            // Format 1 sealed its contracts to the state directory's inode.
            let id = in_workspace.stat()?.id;
            seal = Some(blake3::hash(format!("{} {}", id.ino, id.birth).as_bytes()).to_hex()[..32].to_owned());
        }
        _ => store.subdir(HISTORY_DIR)?.remove(FORMAT_FILE)?,
    }
    Binding::new(state_dir, seal)?.write(store)
}

/// Removes from the state directory what has moved into the store.
pub fn remove_moved(in_workspace: &StoreDir, store: &StoreDir) -> Result<()> {
    let remove =
        |from: &StoreDir, to: &StoreDir, name: &str| if to.has(name) { from.remove_tree(name) } else { Ok(()) };
    if let (Some(old), Some(new)) = (in_workspace.existing_subdir(HISTORY_DIR)?, store.existing_subdir(HISTORY_DIR)?) {
        old.list()?.iter().filter(|name| *name != FORMAT_FILE).try_for_each(|name| remove(&old, &new, name))?;
    }
    [CONTRACTS_DIR, GATE_DIR].into_iter().try_for_each(|name| remove(in_workspace, store, name))
}

/// Removes what a guard put in an incomplete store, apart from the mark. The person may keep other things there.
pub fn empty(store: &StoreDir) -> Result<()> {
    LAYOUT.iter().try_for_each(|(name, _)| store.remove_tree(name).and_then(|()| store.remove(&format!("{name}.new"))))
}

fn is_free(dir: &StoreDir) -> Result<bool> {
    // A filesystem's root has `lost+found` from the start.
    Ok(dir.has(INCOMPLETE_FILE) || dir.list()?.iter().all(|name| name == "lost+found"))
}

/// An empty or incomplete directory for a new store.
fn make_directory(state_dir: &StateDir, in_workspace: &StoreDir, settings: &Settings) -> Result<StoreDir> {
    let (workspace, inner) = (state_dir.workspace(), in_workspace.path().join(INNER_STORE));
    let checked = |dir: StoreDir| if is_free(&dir)? { Ok(dir) } else { Err(unfit(dir.path(), "is not empty")) };
    let parent = match (&settings.store_dir, &settings.stores_dir) {
        (Some(path), _) if *path == inner => None,
        (Some(path), _) | (None, Some(path)) if path.starts_with(workspace) => {
            return Err(unfit(path, "is inside the workspace"));
        }
        (Some(path), _) => return checked(StoreDir::make_at(path)?),
        (None, Some(path)) => Some(StoreDir::make_at(path)?),
        (None, None) => {
            let is_writable = |home: &StoreDir| rustix::fs::access(home.path(), rustix::fs::Access::WRITE_OK).is_ok();
            let home = locate::home().filter(|home| !home.starts_with(workspace));
            home.and_then(|home| StoreDir::make_at(&home).ok()).filter(is_writable)
        }
    };
    let Some(parent) = parent else { return checked(in_workspace.subdir(INNER_STORE)?) };

    // The name is the same at each try, so that an interrupted one leaves nothing behind.
    let stat = state_dir.workspace_stat()?;
    let identity =
        [workspace.as_os_str().as_bytes(), &stat.id.ino.to_le_bytes(), &stat.id.birth.to_le_bytes()].concat();
    let label = workspace.file_name().unwrap_or_default().to_string_lossy();
    let label: String = label.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).take(40).collect();
    let mut hash = blake3::hash(&identity);
    loop {
        let dir = parent.subdir(format!("{label}-{}", &hash.to_hex()[..12]).trim_start_matches('-'))?;
        if is_free(&dir)? {
            return Ok(dir);
        }
        hash = blake3::hash(hash.as_bytes());
    }
}

fn unfit(path: &Path, fault: &str) -> Error {
    let message = format!("{} {fault}, so it cannot be this workspace's store", path.display());
    Error::new(Code::InvalidSettings, message, "Name a new or empty directory outside the workspace.")
}
