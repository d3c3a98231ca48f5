//! One run on a workspace: its rules and its task, and the gate that holds it to them.
//!
//! Readers take the [`RunState`] as an immutable snapshot, and never wait for a change to it. Changes take turns under
//! one lock, which the filesystem's threads never take and which is not held while a person or a check is waited for.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use safe_workflow_fuse::Caches;

use super::hosts::{HostSettings, Hosts};
use super::outside::Views;
use super::turns::Turns;
use super::{Workspace, held};
use crate::api::{Actor, Checkpoint, CheckpointKind, Contract, ContractId, LogEvent, Mode};
use crate::approvals::Grants;
use crate::authors::COMMAND_CHARACTERS;
use crate::error::{Code, Error, Result};
use crate::events::SessionId;
use crate::gate::{Gate, Reporter};
use crate::rules::Rules;
use crate::sandbox::OwnFiles;
use crate::secrets;
use crate::settings::Settings;
use crate::task::Task;
use crate::task::file::ContractFile;
use crate::text::shorten;

pub struct Run {
    workspace: Arc<Workspace>,
    gate: Arc<Gate>,
    reporter: Arc<Reporter>,
    grants: Arc<Grants>,
    hosts: Hosts,
    turns: Turns,
    views: Views,
    /// Held through each change of `state`.
    contract_file: Mutex<ContractFile>,
    state: RwLock<Arc<RunState>>,
    start: OnceLock<RunStart>,
}

#[derive(Clone)]
pub struct RunState {
    /// The operator's settings, with the operator's amendments.
    pub operator: Arc<Settings>,
    pub hosts: BTreeMap<SessionId, HostSettings>,
    /// The operator's as the hosts have tightened them. [`Run::update`] derives these.
    pub settings: Arc<Settings>,
    pub task: Task,
    /// Sentences for the banner about what the guard found as it started.
    pub notes: Vec<String>,
}

/// How a run began.
pub struct RunStart {
    pub mode: Mode,
    pub agent: Option<String>,
    pub socket: PathBuf,
    /// The guard's user namespace names only its own user.
    pub single_id: bool,
    pub own_files: OwnFiles,
    /// `None` if the guard only shows the past, and so is no run of history's.
    pub checkpoint_id: Option<String>,
    /// The contract that was closed before this run, and so is left out of its summary.
    pub closed_before: Option<ContractId>,
}

impl Run {
    pub fn new(workspace: Arc<Workspace>, settings: Settings) -> Result<Self> {
        let (store, history) = (workspace.store(), workspace.history());
        let (file, contract, notes) = ContractFile::load(store.clone(), workspace.path(), workspace.is_new())?;
        let task = Task { contract, ..Task::default() };
        Rules::new(&settings, None)?;
        let rules = Rules::new(&settings, task.scope().as_ref()).map_err(|fault| file.unusable(fault))?;
        store.correct_contract_copy();
        history.pin(task.open().and_then(Contract::start_checkpoint));
        workspace.approvals().set_timeout(settings.approval_timeout);

        let reporter = Arc::new(Reporter::new(workspace.events().clone(), workspace.approvals().clone()));
        let (grants, hosts, turns, views, start): (Arc<Grants>, _, _, _, _) = Default::default();
        let (root, shadows) = (workspace.root().clone(), workspace.held().shadows().clone());
        let gate = Gate::new(root, store, history.clone(), shadows, rules, grants.clone(), reporter.clone())?;
        let settings = Arc::new(settings);
        let state = RunState { operator: settings.clone(), hosts: BTreeMap::new(), settings, task, notes };
        let (gate, contract_file, state) = (Arc::new(gate), Mutex::new(file), RwLock::new(Arc::new(state)));
        Ok(Self { workspace, gate, reporter, grants, hosts, turns, views, contract_file, state, start })
    }

    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }

    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    pub fn grants(&self) -> &Arc<Grants> {
        &self.grants
    }

    pub fn hosts(&self) -> &Hosts {
        &self.hosts
    }

    pub fn turns(&self) -> &Turns {
        &self.turns
    }

    pub fn views(&self) -> &Views {
        &self.views
    }

    pub fn state(&self) -> Arc<RunState> {
        self.state.read().clone()
    }

    /// `None` when it only serves one command, in that command's process.
    pub fn start(&self) -> Option<&RunStart> {
        self.start.get()
    }

    pub fn mode(&self) -> Option<Mode> {
        self.start().map(|start| start.mode)
    }

    /// Takes the run's checkpoint, and adopts an open contract. Mount next.
    pub fn begin(
        &self,
        mode: Mode,
        (agent, command): (Option<String>, Option<String>),
        socket: PathBuf,
        single_id: bool,
        own_files: OwnFiles,
    ) -> Result<()> {
        let (mut file, workspace) = (self.contract_file.lock(), &self.workspace);
        self.reporter.authors().start(mode == Mode::Run, own_files.known_agents.clone())?;
        let Some(command) = command else {
            self.start
                .set(RunStart { mode, agent, socket, single_id, own_files, checkpoint_id: None, closed_before: None })
                .ok();
            return Ok(());
        };
        let mut next = RunState::clone(&self.state());
        workspace.events().log(LogEvent::GuardStart { mode, agent: agent.clone(), rules: next.settings.describe() });
        let label = match (mode, &agent) {
            (Mode::Mount, _) => "mount".into(),
            (Mode::Run, agent) => agent.as_ref().map_or("run".into(), |agent| format!("run {agent}")),
        };
        let checkpoint_id = workspace.checkpoint(CheckpointKind::Run, &label)?.id;
        workspace.history().begin_run(shorten(&secrets::redact(&command), COMMAND_CHARACTERS).into())?;
        workspace.held().learn_commits(&next.settings);
        let closed_before = next.task.contract.as_ref().filter(|old| !old.is_open()).map(|old| old.id.clone());
        if let Some(contract) = next.task.open_mut() {
            // If this history does not have the contract's start, the contract begins here.
            let start = contract.start_checkpoint().and_then(|id| workspace.history().find(id).ok());
            if !start.is_some_and(|start| !file.is_foreign() || start.kind == CheckpointKind::Contract) {
                contract.checkpoints.insert(0, checkpoint_id.clone());
            }
            if file.is_foreign() {
                let (id, title) = (contract.id.clone(), contract.title.clone());
                workspace.events().log(LogEvent::ContractStart { id, title, by: Actor::Found, terms: None });
                file.save(contract)?;
            }
        }
        self.start
            .set(RunStart {
                mode,
                agent,
                socket,
                single_id,
                own_files,
                checkpoint_id: Some(checkpoint_id),
                closed_before,
            })
            .ok();
        self.apply(&mut file, next).map(drop)
    }

    /// Lets `edit` change a copy of the state, applies that, and logs the events that `edit` returned. With `shown`, it
    /// fails if the task is no longer the one that a person was shown.
    pub fn update(
        &self,
        shown: Option<&Task>,
        edit: impl FnOnce(&mut RunState) -> Result<Vec<LogEvent>>,
    ) -> Result<Arc<RunState>> {
        let mut file = self.contract_file.lock();
        let mut next = RunState::clone(&self.state());
        if shown.is_some_and(|shown| shown.generation != next.task.generation) {
            let hint = "Look at it with the action status, then try again.";
            return Err(Error::new(Code::Conflict, "the contract changed while this request waited", hint));
        }
        let events = edit(&mut next)?;
        let state = self.apply(&mut file, next)?;
        events.into_iter().for_each(|event| self.workspace.events().log(event));
        Ok(state)
    }

    /// Nothing changes unless the new rules compile and the new contract is stored.
    fn apply(&self, file: &mut ContractFile, mut next: RunState) -> Result<Arc<RunState>> {
        let (old, workspace, scope) = (self.state(), &self.workspace, next.task.scope());
        let mut rules = None;
        if !Arc::ptr_eq(&old.operator, &next.operator) || old.hosts != next.hosts || old.task.scope() != scope {
            next.settings = Arc::new(next.hosts.values().fold(Settings::clone(&next.operator), HostSettings::tighten));
            rules = Some(Rules::new(&next.settings, scope.as_ref())?);
        }
        next.task.contract.iter().try_for_each(|contract| file.save_if_changed(contract))?;
        workspace.history().pin(next.task.open().and_then(Contract::start_checkpoint));
        if let Some(rules) = rules {
            workspace.approvals().set_timeout(next.settings.approval_timeout);
            // Pages that were dirtied under the old rules must not be refused under the new.
            workspace.flush_mappings();
            self.gate.set_rules(rules);
            workspace.caches().map(Caches::rules_changed);
        }
        let binding = |task: &Task| task.binding().map(|contract| (contract.id.clone(), contract.is_open()));
        if binding(&old.task) != binding(&next.task) {
            workspace.approvals().end_task(&self.grants);
            self.reporter.checks().end_task();
        }
        *self.state.write() = Arc::new(next);
        Ok(self.state())
    }

    /// Takes a checkpoint, and notes it in the open contract.
    pub fn checkpoint(&self, kind: CheckpointKind, label: &str) -> Result<Checkpoint> {
        held::settle(self);
        let mut file = self.contract_file.lock();
        let checkpoint = self.workspace.checkpoint(kind, label)?;
        if let Some(contract) = Arc::make_mut(&mut self.state.write()).task.open_mut().filter(|_| !file.is_foreign()) {
            contract.note_checkpoint(&checkpoint.id);
            contract.updated_at = checkpoint.created_at;
        }
        // An automatic one is not worth rewriting the file for, since history has it.
        if let Some(contract) = self.state().task.open().filter(|_| kind != CheckpointKind::Auto) {
            file.save_if_changed(contract)?;
        }
        Ok(checkpoint)
    }

    /// Keeps what a look at the files found, unless the contract is no longer `old`. A look never fails for want of
    /// disk space, and leaves a foreign file as it is.
    pub fn note_freshness(&self, old: &Option<Contract>, new: &Option<Contract>) {
        let mut file = self.contract_file.lock();
        if self.state().task.contract == *old && !file.is_foreign() && new.iter().all(|new| file.save(new).is_ok()) {
            Arc::make_mut(&mut self.state.write()).task.contract.clone_from(new);
        }
    }

    /// Stores the automatic checkpoints that the contract's file lacks, and frees the store.
    pub fn close(&self) -> Result<()> {
        self.workspace.interrupt();
        let mut file = self.contract_file.lock();
        let saved = self.state().task.contract.iter().try_for_each(|contract| file.save_if_changed(contract));
        saved.and(self.workspace.close())
    }
}
