//! A guard's beginning and end.

use std::path::PathBuf;
use std::sync::Arc;

use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Caches;
use serde_json::json;

use super::Guard;
use super::refusals::Mark;
use crate::api::CheckpointKind;
use crate::api::{Mode, Summary};
use crate::error::{Context, Error, Result};
use crate::text;
use crate::workflow::{Contract, Role};

pub struct Serving {
    pub mode: Mode,
    pub agent: Option<String>,
    pub socket: PathBuf,
    /// This run's start.
    pub checkpoint_id: String,
    /// The contract that was closed before this run, and is no news at its end.
    closed_before: Option<String>,
}

impl Guard {
    /// Takes the run's checkpoint and starts the clock. Mount next.
    pub fn begin(&self, mode: Mode, agent: Option<String>, socket: PathBuf) -> Result<()> {
        let mut state = self.state.lock();
        self.monitor.log("guard/start", json!({ "mode": mode, "agent": agent, "rules": state.settings.describe() }));
        let label = match (mode, &agent) {
            (Mode::Mount, _) => "mount".into(),
            (Mode::Run, agent) => agent.as_ref().map_or("run".into(), |agent| format!("run {agent}")),
        };
        let checkpoint_id = self.mark(CheckpointKind::Run, &label)?.id;

        // A contract that began in no history of this store begins here.
        let mut next = state.clone();
        if let Some(contract) = next.task.contract.as_mut().filter(|contract| contract.is_open()) {
            let start = contract.start_checkpoint().and_then(|id| self.history.find(id).ok());
            let is_its_own = |kind| !state.is_found || kind == CheckpointKind::Contract;
            if !start.is_some_and(|start| is_its_own(start.kind)) {
                contract.checkpoints.insert(0, checkpoint_id.clone());
            }
            if state.is_found {
                self.monitor
                    .log("contract/start", json!({ "id": contract.id, "title": contract.title, "by": "found" }));
                self.save(&mut next)?;
            }
            self.commit(&mut state, next)?;
        }
        let closed_before =
            state.task.contract.as_ref().filter(|contract| !contract.is_open()).map(|contract| contract.id.clone());
        self.serving.set(Serving { mode, agent, socket, checkpoint_id, closed_before }).ok();
        let approvals = Arc::clone(&self.monitor.approvals);
        let clock = std::thread::Builder::new().name("questions".into()).spawn(move || approvals.keep_time());
        clock.map(drop).cannot(|| "start a thread")
    }

    pub fn mounted(&self, caches: Caches) {
        self.history.attach(caches.clone());
        self.caches.set(caches).ok();
    }

    /// Ends every check, and makes every question a no.
    pub fn interrupt(&self) {
        self.ending.set();
        self.monitor.approvals.close();
    }

    /// Moves staging files that were left behind into history, and returns them.
    pub(super) fn sweep(&self) -> Result<Vec<WsPath>> {
        let leftovers = self.gate.live_staging();
        if !leftovers.is_empty() {
            let checkpoint = self.mark(CheckpointKind::Manual, "with leftover staging files")?;
            let removed = self.history.remove(&leftovers);
            self.refresh();
            removed?;
            let paths: Vec<_> = leftovers.iter().take(100).map(ToString::to_string).collect();
            self.monitor.log("leftovers", json!({ "checkpointId": checkpoint.id, "paths": paths }));
        }
        Ok(leftovers)
    }

    /// After the unmount. What fails here is a warning, since the rest must still be done.
    pub fn finish(&self) -> Summary {
        let mut summary = Summary::default();
        let mut faults: Vec<Error> = Vec::new();
        if let Some(serving) = self.serving.get() {
            summary.checkpoint_id.clone_from(&serving.checkpoint_id);
            summary.leftovers =
                self.sweep().map_err(|fault| faults.push(fault)).iter().flatten().map(Into::into).collect();
            summary.changes = self
                .changes(&serving.checkpoint_id, None, false)
                .map_err(|fault| faults.push(fault))
                .unwrap_or_default();
            (summary.refusals, summary.refusals_omitted) =
                self.monitor.refusals.lock().since(Mark::default(), usize::MAX, Role::Operator);
            summary.scratch_suggestions = self.gate.scratch_suggestions();
            let contract = self.state.lock().task.contract.as_ref().map(Contract::abridged);
            summary.contract = contract.filter(|contract| Some(&contract.id) != serving.closed_before.as_ref());
            summary.warnings.extend(self.monitor.history_warning());
            self.monitor.log("guard/stop", json!({ "changed": summary.changes.len() }));
        }
        faults.extend(self.release().err());
        let sentence = |fault: Error| format!("{}. {}", fault.message, fault.operator_hint.unwrap_or(fault.hint));
        summary.warnings.extend(faults.into_iter().map(|fault| text::line(&sentence(fault)).into_owned()));
        summary
    }

    /// Makes everything durable, and lets the next holder have the store, though threads may still refer to this guard.
    pub fn release(&self) -> Result<()> {
        self.interrupt();
        let mut state = self.state.lock();
        let saved = if state.is_unsaved { self.save(&mut state) } else { Ok(()) };
        let closed = [saved, self.monitor.audit.close(), self.history.close()];
        rustix::fs::flock(&self.store, rustix::fs::FlockOperation::Unlock).ok();
        closed.into_iter().collect()
    }
}
