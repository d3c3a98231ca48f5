//! The filesystem's logic: one method for each request, returning a `Result`.
//!
//! Locks are taken in this order: a claim, the warden's own, and last any one of the tables
//! (nodes, handles, echoes, locks). No kernel notice that can wait for another request is sent with a lock held.

mod attributes;
mod backing;
mod data;
mod handles;
mod lookup;
mod names;
mod nodes;
mod open;
mod operation;
mod resolve;
mod route;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use safe_workflow_fs::{Root, Stat};

pub(crate) use attributes::{Changes, SetTime};
pub(crate) use backing::Template;
pub(crate) use data::{Write, Written};
pub(crate) use handles::{Handle, HandleId, Handles};
pub(crate) use lookup::{Attributes, Found, Listed};
pub(crate) use nodes::{NodeId, Nodes, Stamp, WatchId};
pub(crate) use open::{Asked, OpenRequest, Opened};
pub(crate) use operation::{Claimed, Need, Operation};
pub(crate) use resolve::{Located, reopen};

use crate::Warden;
use crate::claims::Claims;
use crate::descriptors::Budget;
use crate::kernel::Notices;
use crate::locks::Locks;
use crate::outside::Watcher;

/// Work that may wait for pages, and so for a request thread. It must not wait for a directory: whoever holds that may
/// be waiting for an answer that is due from the next errand.
type Errand = Box<dyn FnOnce(&Fs) + Send>;

pub(crate) struct Fs {
    pub root: Arc<Root>,
    pub warden: Arc<dyn Warden>,
    pub nodes: Mutex<Nodes>,
    pub handles: Mutex<Handles>,
    pub locks: Locks,
    pub watcher: Watcher,
    pub budget: Budget,
    /// Set once the kernel has been greeted, before the first request.
    pub notices: OnceLock<Notices>,
    pub claims: Claims,
    errands: (Sender<Option<Errand>>, Receiver<Option<Errand>>),
    /// Our effective user and group.
    own_ids: (u32, u32),
    single_id: bool,
}

impl Fs {
    pub fn new(root: Arc<Root>, at: &Path, warden: Arc<dyn Warden>, single_id: bool) -> std::io::Result<Self> {
        let fs = Self {
            nodes: Mutex::new(Nodes::new(&Stat::of(&*root)?)),
            root,
            warden,
            handles: Mutex::default(),
            locks: Locks::default(),
            watcher: Watcher::new(at)?,
            budget: Budget::claim(),
            notices: OnceLock::new(),
            claims: Claims::default(),
            errands: crossbeam_channel::unbounded(),
            own_ids: (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()),
            single_id,
        };
        fs.watch(NodeId::ROOT, &*fs.root);
        Ok(fs)
    }

    pub fn notices(&self) -> &Notices {
        self.notices.wait()
    }

    /// Has `errand` run soon, off the request threads.
    pub fn later(&self, errand: impl FnOnce(&Fs) + Send + 'static) {
        // We hold the receiver too, so this cannot fail.
        let _ = self.errands.0.send(Some(Box::new(errand)));
    }

    pub fn run_errands(&self) {
        while let Ok(Some(errand)) = self.errands.1.recv() {
            errand(self);
        }
    }

    /// Ends the helper threads.
    pub fn stop(&self) {
        let _ = self.errands.0.send(None);
        self.watcher.stop();
        self.locks.stop();
    }
}
