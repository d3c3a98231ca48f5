//! The guard's directory in the workspace. It is opened afresh for each use, since the person may remove it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use safe_workflow_fs::{Root, Stat};

use super::{HISTORY_DIR, StoreDir, format};
use crate::error::Result;
use crate::settings::Settings;

/// Holds the store's path. It is only a lead: the store itself says whose it is.
const POINTER_FILE: &str = "location";
/// The store, where it has no place outside the workspace.
pub const INNER_STORE: &str = "store";

pub struct StateDir {
    root: Arc<Root>,
    workspace: PathBuf,
    name: String,
}

impl StateDir {
    pub fn new(root: Arc<Root>, settings: &Settings) -> Self {
        Self { root, workspace: settings.workspace.clone(), name: settings.state_dir_name.clone() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn workspace_stat(&self) -> Result<Stat> {
        self.parent()?.stat()
    }

    pub fn parent(&self) -> Result<StoreDir> {
        StoreDir::of_workspace(&self.root, &self.workspace)
    }

    pub fn holds(&self, path: &Path) -> bool {
        path.starts_with(self.workspace.join(&self.name))
    }

    pub fn make(&self) -> Result<StoreDir> {
        let dir = self.parent()?.subdir(&self.name)?;
        dir.check_owner(&self.workspace_stat()?)?;
        dir.make_private();
        if !dir.has(".gitignore") {
            dir.replace(".gitignore", b"*\n")?;
        }
        Ok(dir)
    }
}

/// Where a state directory says that its store is.
pub fn pointer(state_dir: &StoreDir) -> Option<PathBuf> {
    let mut line = state_dir.read(POINTER_FILE).ok()??;
    line.pop_if(|last| *last == b'\n');
    Some(PathBuf::from(OsString::from_vec(line))).filter(|path| path.is_absolute())
}

/// Notes where the store is. Then writes a format file where release 0.2.0 looks for one, so that it refuses the
/// workspace and does not begin a second history in it.
pub fn point_to(state_dir: &StoreDir, store: &Path) -> Result<()> {
    if pointer(state_dir).as_deref() != Some(store) {
        state_dir.replace(POINTER_FILE, &[store.as_os_str().as_bytes(), b"\n"].concat())?;
    }
    format::raise(&state_dir.subdir(HISTORY_DIR)?)
}
