//! Mending what keeps a store from being opened at all. History, the contracts and the log each mend their own content.

use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{AtFlags, Mode, OFlags};
use safe_workflow_fs::{Kind, Root, Stat};

use super::binding::{BINDING_FILE, Binding};
use super::locate::{self, Found};
use super::state_dir::StateDir;
use super::{FORMAT_FILE, GATE_DIR, LAYOUT, SET_ASIDE_DIR, Store, StoreDir, copy, format};
use crate::error::{Context, Result};
use crate::settings::Settings;

impl Store {
    /// As [`Store::acquire`], but first mends the store's layout. Also returns a sentence for each thing that it mended.
    pub fn acquire_mended(root: &Arc<Root>, settings: &Settings) -> Result<(Self, Vec<String>)> {
        let (state_dir, mut mended) = (StateDir::new(Arc::clone(root), settings), Vec::new());
        let in_workspace = state_dir.make()?;
        in_workspace.lock()?;
        mend_format(&in_workspace, true, &mut mended)?;
        if let Found::Own(store) = locate::search(&state_dir, settings)? {
            store.lock()?;
            for (name, kind) in LAYOUT {
                mend_entry(&store, &store, name, kind, &mut mended)?;
            }
            if let Some(gate) = store.existing_subdir(GATE_DIR)? {
                gate.list()?.iter().try_for_each(|name| mend_entry(&store, &gate, name, Kind::File, &mut mended))?;
            }
            mend_format(&store, state_dir.holds(store.path()), &mut mended)?;
            if Binding::read(&store).is_err() {
                Binding::new(&state_dir, None)?.write(&store)?;
                mended.push(format!(
                    "Wrote {BINDING_FILE} anew. Contracts from before still narrow the rules, but approve nothing."
                ));
            }
        }
        drop(in_workspace);
        Ok((Self::acquire(root, settings)?, mended))
    }

    /// Keeps a copy of a file that is about to be replaced, and returns where. Older ones go to make room for it.
    pub fn set_aside(&self, from: &StoreDir, name: &str) -> Result<PathBuf> {
        let (place, new_name) = (self.subdir(SET_ASIDE_DIR)?, dated(name));
        copy::file_as(from, name, &place, &new_name)?;
        // The copy has the time of its source, which may be older than all the others.
        let kept = place.open(&new_name, OFlags::RDONLY)?;
        kept.map(|file| file.set_modified(std::time::SystemTime::now()));
        place.keep_within(self.archive_limit())?;
        Ok(place.path().join(new_name))
    }

    /// Makes the state directory's copy of a file the store's own.
    pub fn adopt(&self, name: &str) -> Result<()> {
        copy::file(&self.state_dir.make()?, self, name)?;
        self.sync()
    }
}

fn dated(name: &str) -> String {
    format!("{}-{name}", jiff::Timestamp::now().strftime("%Y%m%d%H%M%S%.6f"))
}

/// Makes an entry one that the guard can use, or moves it out of the way.
fn mend_entry(store: &StoreDir, dir: &StoreDir, name: &str, kind: Kind, mended: &mut Vec<String>) -> Result<()> {
    let Ok(stat) = Stat::at(dir, name) else { return Ok(()) };
    let (path, mode) = (dir.path().join(name), if kind == Kind::File { 0o600 } else { 0o700 });
    let doing = || format!("mend {}", path.display());
    if stat.kind != kind {
        let place = if name == SET_ASIDE_DIR { None } else { Some(store.subdir(SET_ASIDE_DIR)?) };
        let (place, new_name) = (place.as_ref().unwrap_or(store), dated(name));
        rustix::fs::renameat(dir, name, place, &new_name).cannot(doing)?;
        mended.push(format!(
            "{} was not what a guard makes there. It is now {}.",
            path.display(),
            place.path().join(new_name).display()
        ));
    } else if kind == Kind::File && stat.nlink > 1 {
        copy::file(dir, dir, name)?;
        mended.push(format!("{} had another name, and is now a file of its own.", path.display()));
    } else if stat.mode & mode != mode && !rustix::process::geteuid().is_root() {
        rustix::fs::chmodat(dir, name, Mode::from_raw_mode(mode), AtFlags::empty()).cannot(doing)?;
        mended.push(format!("{} was closed to its owner, and is open again.", path.display()));
    }
    Ok(())
}

/// Format 1 is a part of format 2, so the higher number is right for a journal of either.
fn mend_format(store: &StoreDir, is_in_workspace: bool, mended: &mut Vec<String>) -> Result<()> {
    let Some(history) = format::history_in(store)?.filter(|it| format::version(it).is_none()) else { return Ok(()) };
    if is_in_workspace {
        format::check_private(&history)?;
    }
    history.remove_tree(FORMAT_FILE)?;
    format::raise(&history)?;
    mended.push(format!("Wrote {} anew. Nothing was lost.", history.path().join(FORMAT_FILE).display()));
    Ok(())
}
