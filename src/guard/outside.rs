//! The mounts through which confined commands see what is outside the workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use safe_workflow_fs::Root;
use safe_workflow_fuse::{Mount, Options};

use super::{Run, no_guard};
use crate::error::{Context, Result};
use crate::gate::{Outside, OwnState};
use crate::sandbox::{Home, User, view_of};
use crate::store::AGENT_DIR;

/// One for each user, since each has another home directory.
#[derive(Default)]
pub struct Views(Mutex<BTreeMap<PathBuf, Mount>>);

impl Views {
    /// Mounts the view for `user`, unless it is there.
    pub fn mount(&self, run: &Run, user: User) -> Result<()> {
        let (workspace, mut mounts) = (run.workspace(), self.0.lock());
        let start = run.start().ok_or_else(|| no_guard(workspace.path()))?;
        let at = view_of(&start.socket, user);
        if mounts.contains_key(&at) {
            return Ok(());
        }
        let mut covered = run.state().settings.known_stores.clone();
        covered.extend([workspace.path(), workspace.store().path()].map(Path::to_owned));
        covered.extend(at.parent().map(Path::to_owned));
        let root = Arc::new(Root::new(Path::new("/")).cannot(|| "open /")?);
        let own = || {
            let (dir, limit) = (workspace.store().subdir(AGENT_DIR)?, run.state().settings.max_store_size / 8);
            OwnState::new(start.own_files.clone(), dir, &root, workspace.path(), limit)
        };
        let own = (user == User::current() && !start.own_files.places.is_empty()).then(own).transpose()?;
        let warden = Arc::new(Outside::new(run.gate().clone(), root.clone(), Home::of(user), own, &covered));
        safe_workflow_fuse::clear_dead(&at)?;
        std::fs::create_dir_all(&at).cannot(|| format!("create {}", at.display()))?;
        let allow_other = rustix::process::geteuid().is_root() && !start.single_id;
        let options = Options { source: "outside".into(), allow_other, single_id: start.single_id, is_view: true };
        mounts.insert(at.clone(), Mount::new(root, &at, warden, options)?);
        Ok(())
    }

    pub fn unmount(&self) {
        for (at, mount) in std::mem::take(&mut *self.0.lock()) {
            drop(mount);
            std::fs::remove_dir(at).ok();
        }
    }
}
