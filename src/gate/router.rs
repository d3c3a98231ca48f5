//! One mount for all runs. Each request goes to the warden of the run that sends it.
//!
//! So the runs share the kernel's caches, locks and mappings, and see each other's writes at once.

use std::ffi::OsString;
use std::sync::Arc;

use parking_lot::RwLock;
use safe_workflow_fs::{Errno, FileId, WsPath};
use safe_workflow_fuse::{Access, Act, Admission, Caller, Mutation, Retry, Shadow, Subject, Visibility, Warden};

use super::placeholders::paths_of;
use super::recent_files::RecentFiles;
use crate::roster::{Belonging, Roster, RunKey};

pub struct Router {
    /// The first run's. It says which names there are, even after that run: the kernel keeps one answer for all.
    first: Arc<dyn Warden>,
    roster: Arc<Roster>,
    /// Oldest first.
    routes: RwLock<Vec<Arc<Route>>>,
}

struct Route {
    run: RunKey,
    warden: Arc<dyn Warden>,
    /// The files that the run may have mapped. The kernel does not say for whom it writes a mapping back.
    mapped: RecentFiles,
}

impl Router {
    pub fn new(roster: Arc<Roster>, run: RunKey, first: Arc<dyn Warden>) -> Self {
        let router = Self { first: Arc::clone(&first), roster, routes: RwLock::default() };
        router.add(run, first);
        router
    }

    pub fn add(&self, run: RunKey, warden: Arc<dyn Warden>) {
        self.routes.write().push(Arc::new(Route { run, warden, mapped: RecentFiles::default() }));
    }

    pub fn has(&self, run: RunKey) -> bool {
        self.routes.read().iter().any(|route| route.run == run)
    }

    /// Whatever is left of its processes is refused from here on.
    pub fn remove(&self, run: RunKey) {
        self.routes.write().retain(|route| route.run != run);
    }

    fn route(&self, caller: Caller, file: Option<FileId>) -> Option<Arc<Route>> {
        let belonging = (caller.pid != 0).then(|| self.roster.of(caller.pid));
        let routes = self.routes.read();
        match belonging {
            Some(Belonging::Run(run)) => routes.iter().find(|route| route.run == run),
            Some(Belonging::Guard) => routes.first(),
            Some(Belonging::Nowhere) => None,
            None => routes.iter().rfind(|route| file.is_some_and(|file| route.mapped.holds(file))).or(routes.first()),
        }
        .cloned()
    }

    /// All that keep facts about the tree.
    fn wardens(&self) -> Vec<Arc<dyn Warden>> {
        let routes = self.routes.read();
        let others = routes.iter().map(|route| &route.warden).filter(|warden| !Arc::ptr_eq(warden, &self.first));
        others.chain([&self.first]).cloned().collect()
    }
}

impl Warden for Router {
    fn visibility(&self, path: &WsPath) -> Visibility {
        self.first.visibility(path)
    }

    fn open(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Admission {
        if !self.roster.is_shared() {
            return self.first.open(caller, file, access);
        }
        let Some(route) = self.route(caller, None) else { return Admission::Refused(Errno::PERM) };
        let admission = route.warden.open(caller, file, access);
        if access.read && access.write && !matches!(admission, Admission::Refused(_)) {
            route.mapped.add(file.stat.id);
        }
        admission
    }

    fn mutate(&self, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Result<(), Errno> {
        if !self.roster.is_shared() {
            return self.first.mutate(caller, mutation, retry, act);
        }
        let (edited, is_dir) = match mutation {
            Mutation::Edit { file, .. } => (Some(file.stat.id), false),
            Mutation::Create { kind, .. } => (None, *kind == safe_workflow_fs::Kind::Directory),
            Mutation::Link { file, .. } | Mutation::Remove { file, .. } | Mutation::Rename { file, .. } => {
                (None, file.stat.is_dir())
            }
        };
        let route = self.route(caller, edited).ok_or(Errno::PERM)?;
        route.warden.mutate(caller, mutation, retry, act)?;
        match edited {
            // A new file is given its length before it is mapped.
            Some(file) => route.mapped.add(file),
            // To the other runs, this came from outside.
            None => (self.wardens().iter().filter(|other| !Arc::ptr_eq(other, &route.warden)))
                .for_each(|other| paths_of(mutation).for_each(|path| other.noticed(path, is_dir))),
        }
        Ok(())
    }

    fn sync(&self) -> Result<(), Errno> {
        self.first.sync()
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        let route = self.roster.is_shared().then(|| self.route(caller, None)).flatten();
        route.as_ref().map_or(&self.first, |route| &route.warden).declined(caller, path, reason);
    }

    fn noticed(&self, path: &WsPath, is_dir: bool) {
        self.wardens().iter().for_each(|warden| warden.noticed(path, is_dir));
    }

    fn tells_watchers_of(&self, path: &WsPath) -> bool {
        self.first.tells_watchers_of(path)
    }

    fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        self.first.shadow(path)
    }

    fn shadow_above(&self, path: &WsPath) -> Option<(Shadow<'_>, WsPath)> {
        self.first.shadow_above(path)
    }

    fn shadowed_in(&self, dir: &WsPath) -> Vec<OsString> {
        self.first.shadowed_in(dir)
    }
}
