//! The filesystem's logic: one function for each request, returning a `Result`.
//!
//! A request takes its claim first, then the warden takes its own locks. Every other lock is private to one of the parts
//! of [`Fs`], and is released before that part returns. No notice that can wait for a request is sent under a claim.

pub(crate) mod attributes;
mod backing;
pub(crate) mod data;
pub(crate) mod lookup;
pub(crate) mod names;
pub(crate) mod open;
mod operation;
pub(crate) mod resolve;
mod route;
mod shadows;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use safe_workflow_fs::{Root, Stat};

pub(crate) use backing::NewMode;
pub(crate) use operation::{Claimed, Need, Operation};

use crate::Warden;
use crate::claims::Claims;
use crate::descriptors::Budget;
use crate::handles::Handles;
use crate::kernel::Notices;
use crate::locks::Locks;
use crate::nodes::{NodeId, Nodes};
use crate::outside::Watcher;

/// Work that may wait for pages, and so for a request thread. It must not wait for a directory, because whoever holds
/// that may be waiting for a reply that the next job sends.
type Job = Box<dyn FnOnce(&Fs) + Send>;

/// The parts of one mount.
pub(crate) struct Fs {
    root: Arc<Root>,
    warden: Arc<dyn Warden>,
    claims: Claims,
    nodes: Nodes,
    handles: Handles,
    locks: Locks,
    watcher: Arc<Watcher>,
    budget: Budget,
    notices: OnceLock<Notices>,
    jobs: (Sender<Option<Job>>, Receiver<Option<Job>>),
    own_ids: (u32, u32),
    single_id: bool,
}

macro_rules! parts {
    ($($name:ident: $type:ty),*) => {$(
        pub fn $name(&self) -> &$type {
            &self.$name
        }
    )*};
}

impl Fs {
    pub fn new(root: Arc<Root>, at: &Path, warden: Arc<dyn Warden>, single_id: bool) -> std::io::Result<Self> {
        let (watcher, budget) = (Arc::new(Watcher::new(at)?), Budget::raise_limit());
        let nodes = Nodes::new(&Stat::of(&*root)?, Arc::clone(&watcher), budget.clone());
        nodes.watch(NodeId::ROOT, &*root);
        let own_ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (claims, handles, locks, notices) = Default::default();
        let jobs = crossbeam_channel::unbounded();
        Ok(Self { root, warden, claims, nodes, handles, locks, watcher, budget, notices, jobs, own_ids, single_id })
    }

    parts!(root: Root, claims: Claims, nodes: Nodes, handles: Handles, locks: Locks, watcher: Watcher, budget: Budget);

    pub fn warden(&self) -> &dyn Warden {
        &*self.warden
    }

    pub fn notices(&self) -> &Notices {
        self.notices.wait()
    }

    /// Called once the kernel has been greeted, before the first request.
    pub fn set_notices(&self, notices: Notices) {
        self.notices.get_or_init(|| notices);
    }

    /// Has `job` run soon, off the request threads.
    pub fn later(&self, job: impl FnOnce(&Fs) + Send + 'static) {
        // We hold the receiver too, so this cannot fail.
        let _ = self.jobs.0.send(Some(Box::new(job)));
    }

    pub fn run_jobs(&self) {
        while let Ok(Some(job)) = self.jobs.1.recv() {
            job(self);
        }
    }

    /// Ends the background threads.
    pub fn stop(&self) {
        let _ = self.jobs.0.send(None);
        self.watcher.stop();
        self.locks.waiting().stop();
    }
}
