//! One run on a workspace: its rules and its task, and the gate that holds it to them.
//!
//! Readers take the [`RunState`] as an immutable snapshot, and never wait for a change to it. Changes take turns under
//! one lock, which the filesystem's threads never take and which is not held while a person or a check is waited for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use safe_workflow_fuse::Caches;

use super::hosts::{HostSettings, Hosts};
use super::runs::Purpose;
use super::turns::Turns;
use super::{Workspace, held};
use crate::api::{Actor, Checkpoint, CheckpointKind, Contract, ContractId, LogEvent, Mode, RunId, checkpoint_number};
use crate::approvals::Grants;
use crate::authors::COMMAND_CHARACTERS;
use crate::error::{Code, Error, Result};
use crate::events::SessionId;
use crate::gate::{Gate, Reporter};
use crate::latch::Latch;
use crate::roster::RunKey;
use crate::rules::Rules;
use crate::sandbox::OwnFiles;
use crate::secrets;
use crate::settings::Settings;
use crate::task::Task;
use crate::task::file::ContractFile;
use crate::text::shorten;

pub struct Run {
    workspace: Arc<Workspace>,
    seat: usize,
    /// Set as it begins, unless it only shows the past. One that serves a single request has that of the run which it is about.
    id: OnceLock<RunId>,
    gate: Arc<Gate>,
    reporter: Arc<Reporter>,
    grants: Arc<Grants>,
    hosts: Hosts,
    turns: Turns,
    ending: Latch,
    /// Held through each change of `state`.
    contract_file: Mutex<ContractFile>,
    state: RwLock<Arc<RunState>>,
    start: OnceLock<RunStart>,
    /// The contract that was closed before this run, and so is left out of its summary.
    closed_before: Option<ContractId>,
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
    /// That of the process that started it, which its checks get.
    pub env: Vec<(OsString, OsString)>,
}

impl Run {
    /// [`Run::leave`] must follow.
    pub fn new(workspace: &Arc<Workspace>, settings: Settings, purpose: Purpose) -> Result<Self> {
        let key = workspace.runs().roster().new_key();
        let seat = workspace.runs().take_seat(key, purpose, workspace.store());
        let run =
            Self::seated(Arc::clone(workspace), settings, key, seat).inspect_err(|_| workspace.runs().remove(key))?;
        if let Purpose::About(id) = purpose {
            run.id.set(id).ok();
        }
        Ok(run)
    }

    fn seated(workspace: Arc<Workspace>, settings: Settings, key: RunKey, seat: usize) -> Result<Self> {
        let (store, is_new) = (workspace.store(), seat > 0 && workspace.take_is_new());
        let (file, contract, notes) = ContractFile::load(store.clone(), seat, workspace.path(), is_new)?;
        let closed_before = contract.as_ref().filter(|old| !old.is_open()).map(|old| old.id.clone());
        let task = Task { contract, ..Task::default() };
        Rules::new(&settings, None)?;
        let rules = Rules::new(&settings, task.scope().as_ref()).map_err(|fault| file.unusable(fault))?;
        (seat == 1).then(|| store.correct_contract_copy());

        let grants = Arc::new(Grants::of(key));
        grants.set_timeout(settings.approval_timeout);
        let reporter =
            Arc::new(Reporter::new(workspace.events().clone(), workspace.approvals().clone(), grants.clone()));
        let gate = Gate::new(workspace.common(), seat, rules, grants.clone(), reporter.clone())?;
        let (settings, ending, (id, hosts, turns, start)) = (Arc::new(settings), Latch::new()?, Default::default());
        let state = RunState { operator: settings.clone(), hosts: BTreeMap::new(), settings, task, notes };
        let (gate, contract_file, state) = (Arc::new(gate), Mutex::new(file), RwLock::new(Arc::new(state)));
        Ok(Self {
            workspace,
            seat,
            id,
            gate,
            reporter,
            grants,
            hosts,
            turns,
            ending,
            contract_file,
            state,
            start,
            closed_before,
        })
    }

    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    pub fn key(&self) -> RunKey {
        self.grants.run()
    }

    pub fn id(&self) -> Option<RunId> {
        self.id.get().copied()
    }

    pub fn seat(&self) -> usize {
        self.seat
    }

    pub fn closed_before(&self) -> Option<&ContractId> {
        self.closed_before.as_ref()
    }

    /// Another run is under way too.
    pub(super) fn note_company(&self) {
        self.id().into_iter().for_each(|id| self.grants.name_run(id));
        let _file = self.contract_file.lock();
        Arc::make_mut(&mut self.state.write())
            .task
            .open_mut()
            .into_iter()
            .for_each(|contract| contract.run = self.id());
    }

    /// Its id, if another run was under way at some time when it was. With no id of its own, it asks that of the latest run.
    pub fn side_by_side(&self) -> Result<Option<RunId>> {
        let is_working = self.start().is_some() && self.id().is_some();
        if is_working { Ok(self.grants.named_run()) } else { self.workspace.history().side_by_side(self.id()) }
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

    /// Set by [`Self::interrupt`].
    pub fn ending(&self) -> &Latch {
        &self.ending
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

    /// Takes the run's checkpoint, and adopts an open contract. Mount next. With no `command` it only shows the past.
    pub fn begin(&self, start: RunStart, command: Option<&str>) -> Result<()> {
        secrets::learn(&start.env);
        let RunStart { mode, agent, own_files, .. } = self.start.get_or_init(|| start);
        let (Some(command), mode) = (command, *mode) else { return Ok(()) };
        let (mut file, workspace) = (self.contract_file.lock(), &self.workspace);
        let mut next = RunState::clone(&self.state());
        workspace.events().log(LogEvent::GuardStart { mode, agent: agent.clone(), rules: next.settings.describe() });
        let label = match (mode, agent) {
            (Mode::Mount, _) => "mount".into(),
            (Mode::Run, agent) => agent.as_ref().map_or("run".into(), |agent| format!("run {agent}")),
        };
        let checkpoint_id = workspace.checkpoint(None, CheckpointKind::Run, &label)?.id;
        let id = RunId(checkpoint_number(&checkpoint_id).unwrap_or_default());
        workspace.history().begin_run(id, shorten(&secrets::redact(command), COMMAND_CHARACTERS).into())?;
        self.id.set(id).ok();
        self.reporter.authors().start(id, mode == Mode::Run, own_files.known_agents.clone())?;
        workspace.held().learn_commits(&next.settings);
        if let Some(contract) = next.task.open_mut() {
            contract.run = None;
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
        next.task.open_mut().into_iter().for_each(|contract| contract.run = self.grants.named_run().or(contract.run));
        next.task.contract.iter().try_for_each(|contract| file.save_if_changed(contract))?;
        workspace.history().pin(self.seat, next.task.open().and_then(Contract::start_checkpoint));
        if let Some(rules) = rules {
            self.grants.set_timeout(next.settings.approval_timeout);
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

    /// Takes a checkpoint of this run's.
    pub fn mark(&self, kind: CheckpointKind, label: &str) -> Result<Checkpoint> {
        self.workspace.checkpoint(self.id(), kind, label)
    }

    /// Takes a checkpoint, and notes it in the open contract.
    pub fn checkpoint(&self, kind: CheckpointKind, label: &str) -> Result<Checkpoint> {
        held::settle(self);
        let mut file = self.contract_file.lock();
        let checkpoint = self.mark(kind, label)?;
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

    /// Ends its checks, and makes each of its questions a no.
    pub fn interrupt(&self) {
        self.ending.set();
        self.workspace.approvals().end_run(&self.grants);
    }

    /// Stores the automatic checkpoints that the contract's file lacks, and leaves that file to the next run.
    pub fn leave(&self) -> Result<()> {
        self.interrupt();
        let mut file = self.contract_file.lock();
        let saved = self.state().task.contract.iter().try_for_each(|contract| file.save_if_changed(contract));
        self.workspace.runs().remove(self.key());
        saved
    }
}
