//! What all runs on a workspace share: its store, history, log, questions and mount.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::Caches;

use super::outside::Views;
use super::runs::Runs;
use crate::api::{Checkpoint, CheckpointKind, LogEvent, PathArgument, RunId};
use crate::approvals::Approvals;
use crate::audit::Audit;
use crate::checks::Fingerprints;
use crate::error::{Code, Context, Error, Result};
use crate::events::Events;
use crate::gate::{Common, Place};
use crate::held::Held;
use crate::history::History;
use crate::latch::Latch;
use crate::secrets;
use crate::settings::Settings;
use crate::store::Store;
use crate::task::file;
use crate::text::shorten;

const LABEL_CHARACTERS: usize = 200;

pub struct Workspace {
    path: Box<Path>,
    root: Arc<Root>,
    store: Arc<Store>,
    is_new: AtomicBool,
    history: Arc<History>,
    events: Arc<Events>,
    approvals: Arc<Approvals>,
    held: Held,
    fingerprints: Fingerprints,
    common: Common,
    runs: Runs,
    views: Views,
    /// The kernel's, once mounted.
    caches: OnceLock<Caches>,
    ending: Latch,
}

impl Workspace {
    /// Takes the workspace's store, making it if need be. Call it before mounting.
    pub fn open(settings: &Settings) -> Result<Arc<Self>> {
        let path = settings.workspace.as_path();
        let root = Arc::new(Root::new(path).cannot(|| format!("open {}", path.display()))?);
        let store = Arc::new(Store::acquire(&root, settings)?);
        let is_new = AtomicBool::new(!History::exists(&store));
        let history = Arc::new(History::open(Arc::clone(&root), &store, settings.max_store_size)?);
        history.count_elsewhere(store.reserved_size());
        let events = Arc::new(Events::new(Audit::open(&store)?));
        history.audit_head()?.inspect(|head| events.audit().confirm(head));
        for (seat, contract) in file::seated(&store) {
            history.pin(seat, contract.as_ref().filter(|it| it.is_open()).and_then(|it| it.start_checkpoint()));
        }
        let held = Held::load(&store)?;
        let approvals = Arc::new(Approvals::new(Arc::clone(&events), held.latest_number()));
        let fingerprints = Fingerprints::new(Arc::clone(&store));
        let (path, caches, ending) = (path.into(), OnceLock::new(), Latch::new()?);
        let common = Common::new(Arc::clone(&root), &store, Arc::clone(&history), Arc::clone(held.shadows()))?;
        let (runs, views) = Default::default();
        Ok(Arc::new(Self {
            path,
            root,
            store,
            is_new,
            history,
            events,
            approvals,
            held,
            fingerprints,
            common,
            runs,
            views,
            caches,
            ending,
        }))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn root(&self) -> &Arc<Root> {
        &self.root
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    /// Whether no run had used the store before. Only the first to ask is told so.
    pub fn take_is_new(&self) -> bool {
        self.is_new.swap(false, Ordering::Relaxed)
    }

    pub fn common(&self) -> &Common {
        &self.common
    }

    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    pub fn views(&self) -> &Views {
        &self.views
    }

    pub fn history(&self) -> &Arc<History> {
        &self.history
    }

    pub fn events(&self) -> &Arc<Events> {
        &self.events
    }

    pub fn approvals(&self) -> &Arc<Approvals> {
        &self.approvals
    }

    pub fn held(&self) -> &Held {
        &self.held
    }

    pub fn fingerprints(&self) -> &Fingerprints {
        &self.fingerprints
    }

    pub fn set_mounted(&self, caches: Caches) {
        self.history.attach(caches.clone());
        self.caches.set(caches).ok();
    }

    pub fn caches(&self) -> Option<&Caches> {
        self.caches.get()
    }

    /// Returns once all that was written through shared mappings has reached the gate.
    pub fn flush_mappings(&self) {
        self.caches().map(Caches::flush_mappings);
    }

    /// Takes a checkpoint and logs it.
    pub fn checkpoint(&self, run: Option<RunId>, kind: CheckpointKind, label: &str) -> Result<Checkpoint> {
        self.flush_mappings();
        let label = secrets::redact(label);
        let checkpoint =
            self.history.checkpoint(run, kind, &shorten(&label, LABEL_CHARACTERS), self.events.audit().head())?;
        let (id, label) = (checkpoint.id.clone(), checkpoint.label.clone());
        let paths = checkpoint.entries.iter().map(|entry| entry.path.path.clone()).collect();
        self.events.log(LogEvent::Checkpoint { id, label, kind: Some(kind), paths });
        Ok(checkpoint)
    }

    /// Set by [`Self::interrupt`].
    pub fn ending(&self) -> &Latch {
        &self.ending
    }

    /// Call it once the last run has been interrupted.
    pub fn interrupt(&self) {
        self.ending.set();
        self.approvals.close();
    }

    /// Makes everything durable, and lets the next holder have the store, though threads may still refer to this one.
    pub fn close(&self) -> Result<()> {
        self.interrupt();
        self.events.audit().bring_back_copies();
        let closed = self.events.audit().close().and(self.history.close());
        self.store.release();
        closed
    }
}

/// Also takes a path outside the workspace, absolute or with `~/`.
pub fn place_of(argument: &PathArgument, workspace: &Path) -> Result<Place> {
    let PathArgument::Typed(text) = argument else { return path_of(argument, workspace).map(Place::Inside) };
    let path = crate::settings::expand_tilde(Path::new(text));
    match WsPath::from_typed(&path, workspace, workspace) {
        None if path.is_absolute() => Ok(Place::Outside(path)),
        Some(inside) if !text.is_empty() => Ok(Place::Inside(inside)),
        _ => path_of(argument, workspace).map(Place::Inside),
    }
}

pub fn path_of(argument: &PathArgument, workspace: &Path) -> Result<WsPath> {
    let (path, text) = match argument {
        PathArgument::Typed(text) if text.is_empty() => (None, text),
        PathArgument::Typed(text) => (WsPath::from_typed(Path::new(text), workspace, workspace), text),
        PathArgument::Exact(exact) => (exact.to_path(), &exact.path),
    };
    path.ok_or_else(|| {
        let message = format!("{:?} is not a path in the workspace", shorten(text, 200));
        Error::new(Code::InvalidArgument, message, "Give paths relative to the workspace's root.")
    })
}
