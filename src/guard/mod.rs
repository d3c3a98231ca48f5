//! The guard: joins rules, history, the workflow and the audit log. Every decision about a request is made here.
//!
//! [`Guard`] works with no mount, so a command that finds no guard running uses the same code in its own process.
//!
//! Lock order: `state`, then history or the gate, then the [`monitor`]'s locks. The filesystem's threads never take
//! `state`, and it is never held while a person, a client or a check is waited for.

mod approvals;
mod check_output;
mod consent;
mod contracts;
mod freshness;
mod hosts;
mod legacy;
mod life;
mod monitor;
pub mod process;
mod reach;
mod refusals;
mod resolve;
mod restore;
mod running_checks;
mod session;
mod task;
mod timeline;
mod tools;
pub mod vacant;
mod verify;
mod views;
mod wording;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use safe_workflow_fs::{Root, WsPath};
use safe_workflow_fuse::{Caches, Warden};
pub use session::{Latch, Peer, Session};

use crate::api::{Mode, PathArgument};
use crate::audit::Audit;
use crate::error::{Code, Context, Error, Result};
use crate::gate::{self, Gate};
use crate::history::History;
use crate::rules::Rules;
use crate::settings::Settings;
use crate::store::StoreDir;
use crate::workflow::{Contract, Task};
use monitor::Monitor;

pub struct Guard {
    workspace: PathBuf,
    root: Arc<Root>,
    store: StoreDir,
    history: Arc<History>,
    gate: Arc<Gate>,
    monitor: Arc<Monitor>,
    state: Mutex<State>,
    hosts: Mutex<hosts::Hosts>,
    serving: OnceLock<life::Serving>,
    caches: OnceLock<Caches>,
    /// Set when the guard begins to end.
    ending: Latch,
}

#[derive(Clone)]
struct State {
    /// The operator's, with the operator's amendments.
    operator: Arc<Settings>,
    /// The same, as the hosts have tightened them.
    settings: Arc<Settings>,
    task: Task,
    /// Whether `contract.json` is still as it was found here.
    is_found: bool,
    /// Whether the contract has automatic checkpoints that its file lacks.
    is_unsaved: bool,
    notes: Vec<String>,
}

impl Guard {
    /// Takes the workspace's store, making it if need be. Call it before mounting.
    pub fn open(workspace: &Path, settings: Settings) -> Result<Arc<Self>> {
        let root = Arc::new(Root::new(workspace).cannot(|| format!("open {}", workspace.display()))?);
        let store = StoreDir::acquire(&root, workspace, &settings.state_dir_name)?;
        let has_history = History::exists(&store);
        let loaded = contracts::load(&store, workspace, has_history)?;
        let (contract, is_found, notes) =
            loaded.map_or((None, false, Vec::new()), |loaded| (Some(loaded.contract), loaded.is_found, loaded.notes));
        let task = Task { contract, ..Task::default() };
        Rules::new(&settings, None)?;
        let rules = Rules::new(&settings, task.scope().as_ref())
            .map_err(|fault| contracts::unusable(store.path(), contracts::FILE, fault))?;

        let history = Arc::new(History::open(Arc::clone(&root), &store, settings.max_store_size)?);
        history.pin(task.open().and_then(Contract::start_checkpoint));
        let audit = Arc::new(Audit::open(&store)?);
        if let Some(head) = history.audit_head()? {
            audit.confirm(&head);
        }
        let monitor = Arc::new(Monitor::new(audit, settings.approval_timeout));
        let gate = Arc::new(Gate::new(Arc::clone(&root), &store, Arc::clone(&history), rules, monitor.clone())?);
        let settings = Arc::new(settings);
        let state = State { operator: Arc::clone(&settings), settings, task, is_found, is_unsaved: false, notes };
        let guard = Self {
            workspace: workspace.to_owned(),
            root,
            store,
            history,
            gate,
            monitor,
            state: Mutex::new(state),
            hosts: Mutex::default(),
            serving: OnceLock::new(),
            caches: OnceLock::new(),
            ending: Latch::new()?,
        };
        guard.finish_interrupted_restore();
        Ok(Arc::new(guard))
    }

    pub fn root(&self) -> Arc<Root> {
        Arc::clone(&self.root)
    }

    pub fn warden(&self) -> Arc<dyn Warden> {
        self.gate.clone()
    }

    pub fn outer_git(&self) -> Result<Option<gate::OuterGit>> {
        gate::OuterGit::of(&self.gate)
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// `None` when it only serves one command, in that command's process.
    pub fn mode(&self) -> Option<Mode> {
        self.serving.get().map(|serving| serving.mode)
    }

    pub fn agent(&self) -> Option<&str> {
        self.serving.get()?.agent.as_deref()
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.state.lock().settings)
    }

    pub fn fuse_requests(&self) -> u64 {
        self.caches.get().map_or(0, Caches::requests)
    }

    /// What was written through shared mappings reaches history and evidence.
    fn flush_mappings(&self) {
        self.caches.get().inspect(|caches| caches.flush_mappings());
    }

    fn refresh(&self) {
        self.caches.get().inspect(|caches| caches.refresh());
    }

    /// Makes `next` the state, and its rules the gate's. Nothing changes unless they compile and its contract is stored.
    fn commit(&self, state: &mut State, mut next: State) -> Result<()> {
        next.settings = Arc::new(self.hosts.lock().tighten(&next.operator));
        let rules = Rules::new(&next.settings, next.task.scope().as_ref())?;
        if next.task.contract != state.task.contract {
            self.save(&mut next)?;
        }
        *state = next;
        self.history.pin(state.task.open().and_then(Contract::start_checkpoint));
        self.monitor.approvals.lock().queue.set_timeout(state.settings.approval_timeout);
        // Pages that were dirtied under the old rules must not be refused under the new.
        self.flush_mappings();
        self.gate.set_rules(rules);
        self.caches.get().inspect(|caches| caches.rules_changed());
        Ok(())
    }

    fn save(&self, state: &mut State) -> Result<()> {
        if state.is_found {
            contracts::keep_original(&self.store)?;
        }
        state.task.contract.iter().try_for_each(|contract| contracts::save(&self.store, contract))?;
        (state.is_found, state.is_unsaved) = (false, false);
        Ok(())
    }

    fn paths(&self, arguments: &[PathArgument]) -> Result<Vec<WsPath>> {
        arguments.iter().map(|argument| path_of(argument, &self.workspace)).collect()
    }
}

fn path_of(argument: &PathArgument, workspace: &Path) -> Result<WsPath> {
    let (path, text) = match argument {
        PathArgument::Typed(text) if text.is_empty() => (None, text),
        PathArgument::Typed(text) => (WsPath::from_typed(Path::new(text), workspace, workspace), text),
        PathArgument::Exact(exact) => (exact.to_path(), &exact.path),
    };
    path.ok_or_else(|| {
        let message = format!("{:?} is not a path in the workspace", crate::workflow::shorten(text, 200));
        Error::new(Code::InvalidArgument, message, "Give paths relative to the workspace's root.")
    })
}

/// Cuts a list that goes into a model's context, and says how many were left out.
fn cap<T>(list: &mut Vec<T>, limit: usize) -> usize {
    let omitted = list.len().saturating_sub(limit);
    list.truncate(limit);
    omitted
}

fn no_contract() -> Error {
    Error::new(Code::NoContract, "no contract is open", "Begin one with the action start.")
        .for_operator("Begin one with `safe-workflow start`.")
}

pub fn no_guard(workspace: &Path) -> Error {
    let message = format!("no guard is running for {}", workspace.display());
    Error::new(Code::NoGuard, message, "Ask the person to start the guard for this workspace.")
        .for_operator("Start one: `safe-workflow run -- COMMAND`, or `safe-workflow mount`.")
}
