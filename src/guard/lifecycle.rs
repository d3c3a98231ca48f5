//! What is done before a run serves its first request, and after its last.

use std::sync::Arc;

use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Caches;

use super::{AGENT_PATHS, Run, Workspace, checkpoints, freshness, held, restore, turns};
use crate::api::{CheckpointKind, Contract, LogEvent, Role, Summary};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::text;

/// Opens the workspace with one run on it, and finishes what a crash interrupted.
pub fn open(settings: Settings) -> Result<Arc<Run>> {
    let run = Run::new(Workspace::open(&settings)?, settings)?;
    if let Some(note) = restore::finish_interrupted(&run) {
        run.update(None, |state| {
            state.notes.push(note);
            Ok(Vec::new())
        })?;
    }
    Ok(Arc::new(run))
}

/// Moves staging files that were left behind into history, and returns them.
pub(super) fn remove_leftovers(run: &Run) -> Result<Vec<WsPath>> {
    let (workspace, leftovers) = (run.workspace(), run.gate().live_staging());
    if !leftovers.is_empty() {
        let checkpoint_id = workspace.checkpoint(CheckpointKind::Manual, "with leftover staging files")?.id;
        let removed = workspace.history().remove(&leftovers);
        workspace.caches().map(Caches::refresh);
        removed?;
        let paths = leftovers.iter().take(AGENT_PATHS).map(ToString::to_string).collect();
        workspace.events().log(LogEvent::Leftovers { checkpoint_id, paths });
    }
    Ok(leftovers)
}

/// Call this after the unmount. What fails here is a warning, since the rest must still be done.
pub fn finish(run: &Run, status: Option<u8>) -> Summary {
    let mut summary = Summary::default();
    let mut faults: Vec<Error> = Vec::new();
    if let Some((start, checkpoint_id)) = run.start().and_then(|start| Some((start, start.checkpoint_id.as_ref()?))) {
        summary.checkpoint_id.clone_from(checkpoint_id);
        summary.held = held::questions(run).map_err(|fault| faults.push(fault)).unwrap_or_default();
        let leftovers = remove_leftovers(run).map_err(|fault| faults.push(fault));
        summary.leftovers = leftovers.iter().flatten().map(Into::into).collect();
        let changes = checkpoints::changes(run, checkpoint_id, None, false);
        summary.changes = changes.map_err(|fault| faults.push(fault)).unwrap_or_default();
        (summary.refusals, summary.refusals_omitted) =
            run.reporter().refusals().since(Default::default(), usize::MAX, Role::Operator);
        summary.scratch_suggestions = run.gate().scratch_suggestions();
        let contract = freshness::refresh(run).0.task.contract.as_ref().map(Contract::abridged);
        summary.contract = contract.filter(|contract| Some(&contract.id) != start.closed_before.as_ref());
        summary.warnings.extend(run.reporter().history_warning());
        summary.warnings.extend(turns::silence_warning(run).filter(|_| !summary.changes.is_empty()));
        // On a full disk this is not worth a word.
        run.workspace().history().end_run(status).ok();
        run.workspace().events().log(LogEvent::GuardStop { changed: summary.changes.len() });
    }
    faults.extend(run.close().err());
    let sentence = |fault: Error| format!("{}. {}", fault.message, fault.operator_hint.unwrap_or(fault.hint));
    summary.warnings.extend(faults.into_iter().map(|fault| text::line(&sentence(fault)).into_owned()));
    summary
}
