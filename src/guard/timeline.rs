//! Requests about history that change no file: checkpoints, diffs and upkeep.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use safe_workflow_fs::{Stat, WsPath};
use serde_json::json;

use super::{Guard, Peer, Session, cap, legacy, process};
use crate::api::{Checked, Checkpoint, CheckpointKind, Difference, Reclaimed};
use crate::api::{CheckpointReply, Checkpoints, CheckpointsReply, Diff, DiffReply, Gc, LogHeadReply, TakeCheckpoint};
use crate::error::{Code, Error, Result};
use crate::history::DiffRequest;
use crate::workflow::{Contract, shorten};

/// What a model is given of a list of paths, and of a patch.
pub const AGENT_PATHS: usize = 100;
const AGENT_PATCH_BYTES: usize = 40_000;
const AGENT_CHECKPOINTS: usize = 50;
const LABEL_CHARACTERS: usize = 200;

impl Guard {
    /// Takes a checkpoint and logs it.
    pub(super) fn mark(&self, kind: CheckpointKind, label: &str) -> Result<Checkpoint> {
        self.flush_mappings();
        let checkpoint = self.history.checkpoint(kind, &shorten(label, LABEL_CHARACTERS), self.monitor.audit.head())?;
        let paths: Vec<_> = checkpoint.entries.iter().map(|entry| &entry.path.path).collect();
        self.monitor
            .log("checkpoint", json!({ "id": checkpoint.id, "label": checkpoint.label, "type": kind, "paths": paths }));
        Ok(checkpoint)
    }

    /// As [`Self::mark`], and notes it in the open contract.
    pub(super) fn mark_task(&self, kind: CheckpointKind, label: &str) -> Result<Checkpoint> {
        let mut state = self.state.lock();
        let checkpoint = self.mark(kind, label)?;
        let is_found = state.is_found;
        if let Some(contract) = state.task.contract.as_mut().filter(|contract| contract.is_open() && !is_found) {
            contract.note_checkpoint(&checkpoint.id);
            contract.updated_at = checkpoint.created_at;
            // An automatic one is not worth rewriting the file for: history has it.
            state.is_unsaved = true;
            if kind != CheckpointKind::Auto {
                self.save(&mut state)?;
            }
        }
        Ok(checkpoint)
    }

    pub fn checkpoint(&self, op: &TakeCheckpoint) -> Result<CheckpointReply> {
        let label = op.label.as_deref().map(str::trim).filter(|label| !label.is_empty()).unwrap_or("manual");
        let mut checkpoint = self.mark_task(CheckpointKind::Manual, label)?;
        checkpoint.entries_omitted += cap(&mut checkpoint.entries, AGENT_PATHS);
        Ok(CheckpointReply { checkpoint })
    }

    /// The beginning of the open contract, else of the latest run.
    pub(super) fn start_id(&self) -> Result<Option<String>> {
        let own = self.state.lock().task.open().and_then(Contract::start_checkpoint).map(String::from);
        match own.filter(|id| self.history.find(id).is_ok()) {
            Some(id) => Ok(Some(id)),
            None => Ok(self.history.latest_run()?.map(|checkpoint| checkpoint.id)),
        }
    }

    /// An id or `start`, as the id that history knows.
    pub(super) fn resolve_id(&self, id: &str) -> Result<String> {
        match id.trim() {
            "start" => self.start_id()?.ok_or_else(no_history),
            id if legacy::is_checkpoint(&self.store, id) => {
                let message = format!("{id} is a checkpoint of the old plugin, which can only be restored");
                Err(Error::new(Code::UnknownCheckpoint, message, "Use an id that `checkpoint` or `status` gave.")
                    .for_operator(format!("`safe-workflow restore {id} --dry-run` lists what differs.")))
            }
            id => Ok(self.history.find(id)?.id),
        }
    }

    /// With `counted`, the lines of each text file are counted.
    pub(super) fn changes(&self, from: &str, to: Option<&str>, counted: bool) -> Result<Vec<Difference>> {
        let patch_limit = counted.then_some(0);
        let request = DiffRequest {
            from,
            to,
            paths: &[],
            patch_limit,
            binary: false,
            may_read: &|_| true,
            is_scratch: &|path, is_dir| self.gate.is_scratch(path, is_dir),
        };
        Ok(self.history.diff(&request)?.changes)
    }

    pub fn diff(&self, session: &Session<'_>, op: &Diff) -> Result<DiffReply> {
        let is_operator = session.is_operator();
        let paths = self.paths(&op.paths)?;
        let from = self.resolve_id(op.checkpoint_id.as_deref().unwrap_or("start"))?;
        let to = op.to.as_deref().map(|id| self.resolve_id(id)).transpose()?;
        let patch_limit = match (op.stat, is_operator) {
            (true, _) => 0,
            (false, true) => usize::MAX,
            (false, false) => AGENT_PATCH_BYTES,
        };
        let groups = process::groups(session.peer.pid);
        let may_read =
            |path: &WsPath| is_operator || (self.gate.may_read(path) && self.can_read(&session.peer, &groups, path));
        self.flush_mappings();
        let (patch_limit, binary) = (Some(patch_limit), is_operator);
        let request = DiffRequest {
            from: &from,
            to: to.as_deref(),
            paths: &paths,
            patch_limit,
            binary,
            may_read: &may_read,
            is_scratch: &|path, is_dir| self.gate.is_scratch(path, is_dir),
        };
        let mut diff = self.history.diff(&request)?;
        let changes_omitted = if is_operator { 0 } else { cap(&mut diff.changes, AGENT_PATHS) };
        let is_lossy = str::from_utf8(&diff.patch).is_err();
        Ok(DiffReply {
            from,
            to,
            changes: diff.changes,
            changes_omitted,
            patch: String::from_utf8_lossy(&diff.patch).into_owned(),
            patch_bytes: (is_lossy && is_operator).then(|| BASE64_STANDARD.encode(&diff.patch)),
            patch_truncated: diff.patch_truncated && !op.stat,
        })
    }

    /// The guard must not read for another user what that user's own rights would not. Of a file that is gone, they
    /// cannot be told.
    fn can_read(&self, peer: &Peer, groups: &[u32], path: &WsPath) -> bool {
        let permits = |path: &WsPath, right: u32| {
            self.root.stat(path).ok().flatten().is_some_and(|Stat { uid, gid, mode, .. }| {
                let shift = if uid == peer.uid { 6 } else { 3 * u32::from(gid == peer.gid || groups.contains(&gid)) };
                (mode >> shift) & right != 0
            })
        };
        peer.uid == 0
            || peer.uid == rustix::process::geteuid().as_raw()
            || (permits(path, 0o4) && path.ancestors().all(|dir| permits(&dir, 0o1)))
    }

    pub fn checkpoints(&self, session: &Session<'_>, op: &Checkpoints) -> Result<CheckpointsReply> {
        let most = if session.is_operator() { usize::MAX } else { AGENT_CHECKPOINTS };
        let limit = op.limit.unwrap_or(most).min(most);
        Ok(CheckpointsReply {
            checkpoints: self.history.checkpoints(limit)?,
            start: self.start_id()?,
            legacy: if session.is_operator() { legacy::list(&self.store, limit)? } else { Vec::new() },
        })
    }

    pub fn gc(&self, session: &Session<'_>, op: &Gc) -> Result<Reclaimed> {
        session.require_operator("drop history")?;
        self.history.gc(op.all).inspect(|reclaimed| self.monitor.log("gc", reclaimed))
    }

    pub fn fsck(&self, session: &Session<'_>) -> Result<Checked> {
        session.require_operator("check the store")?;
        self.history.fsck()
    }

    pub fn log_head(&self) -> Result<LogHeadReply> {
        let journal = self.history.audit_head()?;
        self.monitor.audit.flush()?;
        Ok(LogHeadReply { head: self.monitor.audit.head(), journal })
    }
}

pub fn no_history() -> Error {
    Error::new(
        Code::UnknownCheckpoint,
        "this workspace has no history yet",
        "History begins when a guard first runs here.",
    )
    .for_operator("History begins with `safe-workflow run` or `safe-workflow mount`.")
}
