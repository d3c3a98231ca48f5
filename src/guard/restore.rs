//! `restore`. The operator's goes anywhere. The agent's reaches only its own task's checkpoints, changes nothing that
//! the rules keep from it, never overwrites a conflict, and does no more than the person was shown.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use safe_workflow_fs::WsPath;
use serde_json::json;

use super::timeline::AGENT_PATHS;
use super::{Guard, Session, cap, legacy, wording};
use crate::api::{ChangeKind, Difference, OnConflict, Restored};
use crate::api::{Event, Restore, RestoreReply};
use crate::error::{Code, Error, Result};
use crate::gate::Permit;
use crate::history::{RestoreRequest, Target};
use crate::rules::RuleKind;
use crate::text::counted;
use crate::workflow::{Need, Question, Role, Task, Topic, shorten};

const PROGRESS_PERIOD: Duration = Duration::from_millis(50);

impl Guard {
    pub fn restore(&self, session: &Session<'_>, op: &Restore) -> Result<RestoreReply> {
        let paths = self.paths(&op.paths)?;
        let id = op.checkpoint_id.trim();
        if id.is_empty() {
            let hint = "Give a checkpoint's id, or \"start\" for the beginning of the task.";
            return Err(Error::new(Code::InvalidArgument, "checkpointId is required for restore", hint));
        }
        if op.on_conflict == OnConflict::Overwrite {
            session.require_operator("overwrite what was changed from outside")?;
        }
        let is_legacy = legacy::is_checkpoint(&self.store, id);
        if is_legacy || matches!(id, "undo" | "redo") {
            session.require_operator(if is_legacy {
                "restore a checkpoint of the old plugin"
            } else {
                "undo and redo"
            })?;
        }
        let resolved;
        let target = match id {
            "undo" => Target::Undo,
            "redo" => Target::Redo,
            _ if is_legacy => Target::Checkpoint(id),
            _ => {
                resolved = self.resolve_id(id)?;
                Target::Checkpoint(&resolved)
            }
        };
        let last_told = Cell::new(Instant::now());
        let progress = |done, total| {
            if last_told.get().elapsed() >= PROGRESS_PERIOD {
                last_told.set(Instant::now());
                (session.emit)(Event::Progress { done, total });
            }
        };
        let run = |dry_run| {
            self.flush_mappings();
            let audit_head = self.monitor.audit.head();
            if is_legacy {
                return legacy::restore(&self.store, &self.root, &self.history, id, &paths, dry_run, audit_head);
            }
            let (on_conflict, is_scratch) =
                (op.on_conflict, &|path: &WsPath, is_dir| self.gate.is_scratch(path, is_dir));
            let progress = &progress;
            self.history.restore(&RestoreRequest {
                target,
                paths: &paths,
                on_conflict,
                dry_run,
                is_scratch,
                progress,
                audit_head,
            })
        };
        if let (false, Target::Checkpoint(id)) = (session.is_operator(), target) {
            self.admit_restore(session, id, op, &|| run(true))?;
        }
        let restored = run(op.dry_run);
        if !op.dry_run {
            self.after_restore(session, id, &restored);
        }

        let Restored { mut checkpoint, undo_checkpoint_id, mut changes, mut conflicts, mut notes } = restored?;
        if id == "undo" {
            let run = self.history.latest_run()?.filter(|run| ordinal(&run.id) > ordinal(&checkpoint.id));
            notes.extend(
                run.map(|run| format!("{} is from before the latest run, which began at {}.", checkpoint.id, run.id)),
            );
        }
        notes.extend(self.commits_beyond_reach(checkpoint.created_at).filter(|_| paths.is_empty()));
        let most = if session.is_operator() { usize::MAX } else { AGENT_PATHS };
        checkpoint.entries_omitted += cap(&mut checkpoint.entries, most);
        let (changes_omitted, conflicts_omitted) = (cap(&mut changes, most), cap(&mut conflicts, most));
        Ok(RestoreReply {
            checkpoint,
            undo_checkpoint_id,
            dry_run: op.dry_run,
            changes,
            changes_omitted,
            conflicts,
            conflicts_omitted,
            notes,
        })
    }

    /// Says so if `HEAD` has moved since then, in a git directory that history does not cover.
    fn commits_beyond_reach(&self, since: Timestamp) -> Option<String> {
        let git_dir = self.state.lock().settings.repository.as_ref()?.git_dir.clone();
        let is_outside = !git_dir.starts_with(&self.workspace);
        let log = is_outside.then(|| git_dir.join("logs/HEAD"))?.metadata().ok()?;
        (Timestamp::new(log.mtime(), log.mtime_nsec() as i32).ok()? > since)
            .then(|| format!("Commits made since then stay, because {} is outside the workspace.", git_dir.display()))
    }

    fn after_restore(&self, session: &Session<'_>, asked_for: &str, restored: &Result<Restored>) {
        // These are refused before anything is touched. Any other failure may have come half way.
        let is_untouched =
            |error: &Error| matches!(error.code, Code::Conflict | Code::NothingToRestore | Code::UnknownCheckpoint);
        if restored.as_ref().is_err_and(is_untouched) {
            return;
        }
        self.monitor.evidence(|evidence| evidence.spoil(None, "a restore changed the files since it began"));
        self.refresh();
        self.log_restore(Some(asked_for), Some(session.actor()), restored.as_ref());
    }

    /// A failure is no reason to refuse the store: the files are as the crash left them, and can be restored again.
    pub(super) fn finish_interrupted_restore(&self) {
        let is_scratch = |path: &WsPath, is_dir| self.gate.is_scratch(path, is_dir);
        let Some(restored) = self.history.finish_restore(&is_scratch).transpose() else { return };
        self.log_restore(None, None, restored.as_ref());
        self.state.lock().notes.push(match restored {
            Ok(Restored { checkpoint, conflicts, .. }) if conflicts.is_empty() => {
                format!("The restore to {} was interrupted, and has now been finished.", checkpoint.id)
            }
            Ok(Restored { checkpoint, conflicts, .. }) => {
                let kept = counted(conflicts.len(), "conflict");
                format!("The restore to {} was interrupted, and has now been finished but for {kept}.", checkpoint.id)
            }
            Err(error) => format!("A restore was interrupted, and could not be finished: {error}."),
        });
    }

    /// Nobody asked for a restore that is finished after a crash.
    fn log_restore(&self, asked_for: Option<&str>, by: Option<Role>, restored: Result<&Restored, &Error>) {
        let by = by.map_or_else(|| json!("recovery"), |role| json!(role));
        let line = match restored {
            Ok(Restored { checkpoint, undo_checkpoint_id, changes, .. }) => json!({
                "id": checkpoint.id, "undoCheckpointId": undo_checkpoint_id, "by": by, "changed": changes.len(),
                "paths": changes.iter().take(AGENT_PATHS).map(|change| &change.path.path).collect::<Vec<_>>(),
            }),
            Err(error) => json!({ "id": asked_for, "by": by, "error": error.message }),
        };
        self.monitor.log("restore", line);
    }

    fn admit_restore(
        &self,
        session: &Session<'_>,
        id: &str,
        op: &Restore,
        plan: &dyn Fn() -> Result<Restored>,
    ) -> Result<()> {
        let task = self.state.lock().task.clone();
        if ordinal(id).is_none() || ordinal(id) < self.earliest_reachable(&task) {
            self.monitor.refuse_request(&session.peer, "restore", &format!("{id} is older than the agent's task"));
            let message = format!("{id} is from before this task, and the agent can restore only its own checkpoints");
            return Err(Error::new(Code::Denied, message, "Use a checkpoint of this task, or tell the person."));
        }
        if op.dry_run {
            return Ok(());
        }
        let Restored { checkpoint, changes, conflicts, .. } = plan()?;
        if let (Some(first), OnConflict::Refuse) = (conflicts.first(), op.on_conflict) {
            let (count, path) = (counted(conflicts.len(), "path"), &first.path);
            let message = format!(
                "{count} changed from outside the guard too, so nothing was restored: {path}, {}",
                first.reason
            );
            return Err(Error::new(
                Code::Conflict,
                message,
                "Restore the other paths by naming them in paths, or tell the person.",
            ));
        }
        let need = if changes.is_empty() { Need::Nothing } else { self.need_to_restore(session, &changes)? };
        let summary = format!(
            "Restore {id} ({}), which changes {}",
            shorten(&checkpoint.label, 80),
            counted(changes.len(), "path")
        );
        let question =
            || Question::new(Topic::Restore, "restore", &summary, "").with_details(wording::restore_lines(&changes));
        if self.obtain(session, need, question)? {
            let shown: BTreeSet<_> = changes.iter().map(|change| change.path.to_path()).collect();
            if let Some(new) = plan()?.changes.iter().find(|change| !shown.contains(&change.path.to_path())) {
                let message = format!("{} changed while the question waited, so nothing was restored", new.path);
                return Err(Error::new(Code::Conflict, message, "Ask again."));
            }
        }
        self.resume(&task).map(drop)
    }

    /// The start of the contract that binds it; with none, whatever is later: this run's start or the last task's end.
    fn earliest_reachable(&self, task: &Task) -> Option<u64> {
        let run = self.serving.get().and_then(|serving| ordinal(&serving.checkpoint_id));
        match task.binding() {
            Some(contract) => contract.start_checkpoint().and_then(ordinal).or(run),
            None => {
                let last_end = task.contract.as_ref().and_then(|contract| contract.ended.as_ref());
                run.max(
                    last_end
                        .and_then(|end| self.history.find(&end.checkpoint_id).ok())
                        .and_then(|end| ordinal(&end.id)),
                )
            }
        }
    }

    /// A task's history can hold what its agent could not have done: the operator's restores, and changes under rules
    /// that have since been tightened.
    fn need_to_restore(&self, session: &Session<'_>, changes: &[Difference]) -> Result<Need> {
        let mut need = Need::Approval("the agent's restore takes changes back".into());
        let staging = self.gate.live_staging();
        for change in changes {
            let (Some(path), is_dir) = (change.path.to_path(), change.kind == "directory") else { continue };
            let verdict = self.gate.explain(&path, is_dir);
            // The parents of allowed paths, and staging files, come and go outside the allowed paths.
            let is_incidental = verdict.rule.kind == RuleKind::Outside
                && (is_dir
                    || (change.status == ChangeKind::Deleted && staging.iter().any(|staged| path.starts_with(staged))));
            match verdict.change {
                Permit::Refused if !is_incidental => {
                    self.monitor.log_denied(
                        change.path.clone(),
                        "restore",
                        &verdict.rule.to_string(),
                        session.peer.pid,
                        &session.peer.process,
                    );
                    let message =
                        format!("the restore would change {}, which the rules refuse: {}", change.path, verdict.rule);
                    return Err(Error::new(Code::Denied, message, "Restore the other paths by naming them in paths."));
                }
                Permit::Ask => need = Need::Person(format!("it changes {path}, under {}", verdict.rule)),
                _ => {}
            }
        }
        Ok(need)
    }
}

/// Checkpoints are numbered in the order in which they were taken.
fn ordinal(id: &str) -> Option<u64> {
    id.strip_prefix("cp-")?.parse().ok()
}
