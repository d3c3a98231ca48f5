//! The mounts through which confined commands see what is outside the workspace.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::{Mount, Options};

use super::{Run, no_guard};
use crate::error::{Context, Result};
use crate::gate::{NewEntries, Outside, OwnState, Router, private_names};
use crate::roster::RunKey;
use crate::sandbox::{Home, User, layers_of, view_of};
use crate::shadows::Shadows;
use crate::store::AGENT_DIR;

#[derive(Default)]
pub struct Views {
    /// One for each user, since each has another home directory. All runs share it.
    mounts: Mutex<BTreeMap<PathBuf, (Mount, Arc<Router>)>>,
    copies: Arc<OnceLock<Arc<Shadows>>>,
    /// Taken under `mounts`.
    new_entries: Mutex<Option<Arc<NewEntries>>>,
    /// Each run's, in the view of the guard's own user. Taken under `mounts`, or alone.
    wardens: Mutex<Vec<(RunKey, Arc<Outside>)>>,
}

impl Views {
    /// Has the view for `user` serve `run`, and mounts it unless it is there.
    pub fn mount(&self, run: &Run, user: User) -> Result<()> {
        let (workspace, mut mounts) = (run.workspace(), self.mounts.lock());
        let start = run.start().ok_or_else(|| no_guard(workspace.path()))?;
        let at = view_of(&start.socket, user);
        if mounts.get(&at).is_some_and(|(_, router)| router.has(run.key())) {
            return Ok(());
        }
        let mut covered = run.state().settings.known_stores.clone();
        covered.extend([workspace.path(), workspace.store().path()].map(Path::to_owned));
        covered.extend(at.parent().map(Path::to_owned));
        let root = Arc::new(Root::new(Path::new("/")).cannot(|| "open /")?);
        let own = || {
            let load = || workspace.store().subdir(AGENT_DIR).and_then(Shadows::load).map(Arc::new);
            let copies = self.copies.get().cloned().map_or_else(load, Ok)?;
            let (joins, limit) = (self.copies.get().is_some(), run.state().settings.max_store_size / 8);
            let own = OwnState::new(start.own_files.clone(), (copies.clone(), joins), &root, workspace.path(), limit);
            own.inspect(|_| _ = self.copies.set(copies))
        };
        let listed = || self.copies.get().map(|copies| copies.below(&WsPath::root())).unwrap_or_default();
        let mut before = listed();
        let own = (user == User::current() && !start.own_files.places.is_empty()).then(own).transpose()?;
        let copies = if user == User::current() { Arc::clone(&self.copies) } else { Arc::default() };
        let first = || Arc::new(NewEntries::new(&layers_of(workspace.store().path(), workspace.path(), &start.socket)));
        let new_entries = (user == User::current()).then(|| self.new_entries.lock().get_or_insert_with(first).clone());
        if let Some(entries) = &new_entries {
            let is_taken = |path: &WsPath| own.as_ref().is_some_and(|own| own.care(path).is_some());
            before.extend(entries.refresh(&root, &private_names(&run.gate().rules()), is_taken)?);
        }
        let (gate, home) = (run.gate().clone(), Home::of(user));
        let warden = Arc::new(Outside::new(gate, root.clone(), home, (own, copies), new_entries, &covered));
        before.extend(warden.give_private_entries()?);
        self.wardens.lock().extend((user == User::current()).then(|| (run.key(), Arc::clone(&warden))));
        if let Some((mount, router)) = mounts.get(&at) {
            router.add(run.key(), warden);
            before.iter().chain(&listed()).for_each(|path| mount.caches().shadow_changed(path));
            mount.caches().refresh();
            return Ok(());
        }
        safe_workflow_fuse::clear_dead(&at)?;
        std::fs::create_dir_all(&at).cannot(|| format!("create {}", at.display()))?;
        let allow_other = rustix::process::geteuid().is_root() && !start.single_id;
        let options = Options { source: "outside".into(), allow_other, single_id: start.single_id, is_view: true };
        let router = Arc::new(Router::new(Arc::clone(workspace.runs().roster()), run.key(), warden));
        mounts.insert(at.clone(), (Mount::new(root, &at, router.clone(), options)?, router));
        Ok(())
    }

    fn warden(&self, run: &Run) -> Option<Arc<Outside>> {
        self.wardens.lock().iter().find(|(key, _)| *key == run.key()).map(|(_, warden)| Arc::clone(warden))
    }

    /// Refuses those of `entries` that cannot be private.
    pub fn check_private(&self, run: &Run, entries: &[PathBuf]) -> Result<()> {
        entries.iter().try_for_each(|entry| match self.warden(run) {
            Some(warden) => warden.check_private(entry),
            None => run.gate().outside(&run.gate().rules(), entry).check_private(),
        })
    }

    /// Call it when the rules of `run` have changed.
    pub fn follow_rules(&self, run: &Run) -> Result<()> {
        let mounts = self.mounts.lock();
        let entries = self.warden(run).map(|warden| warden.give_private_entries()).transpose()?.unwrap_or_default();
        for (mount, _) in mounts.values().filter(|_| !entries.is_empty()) {
            entries.iter().for_each(|entry| mount.caches().shadow_changed(entry));
            mount.caches().refresh();
        }
        Ok(())
    }

    pub fn remove(&self, run: &Run) {
        self.wardens.lock().retain(|(key, _)| *key != run.key());
        self.mounts.lock().values().for_each(|(_, router)| router.remove(run.key()));
    }

    pub fn unmount(&self) {
        for (at, mount) in std::mem::take(&mut *self.mounts.lock()) {
            drop(mount);
            std::fs::remove_dir(at).ok();
        }
        self.new_entries.lock().take();
        self.wardens.lock().clear();
    }
}
