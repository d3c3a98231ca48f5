//! What is done before a run serves its first request, and after its last.

use std::sync::Arc;

use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Caches;

use super::runs::Purpose;
use super::{AGENT_PATHS, Run, Workspace, checkpoints, freshness, held, restore, timeline, turns};
use crate::api::{CheckpointKind, Contract, LogEvent, Role, Summary};
use crate::error::{Error, Result};
use crate::settings::Settings;
use crate::text;

/// Opens the workspace with one run on it, and finishes what a crash interrupted.
pub fn open(settings: Settings, purpose: Purpose) -> Result<Arc<Run>> {
    let run = Run::new(&Workspace::open(&settings)?, settings, purpose)?;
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
        let checkpoint_id = run.mark(CheckpointKind::Manual, "with leftover staging files")?.id;
        let removed = workspace.history().remove(&leftovers);
        workspace.caches().map(Caches::refresh);
        removed?;
        let paths = leftovers.iter().take(AGENT_PATHS).map(ToString::to_string).collect();
        workspace.events().log(LogEvent::Leftovers { checkpoint_id, paths });
    }
    Ok(leftovers)
}

/// Call this once no mount serves the run. The last one frees the store. What fails here is a warning, since the rest must
/// still be done.
pub fn finish(run: &Run, status: Option<u8>, is_last: bool) -> Summary {
    let mut summary = Summary::default();
    let mut faults: Vec<Error> = Vec::new();
    if let Some(id) = run.id() {
        (summary.checkpoint_id, summary.run) = (id.checkpoint(), run.grants().named_run());
        summary.held = held::questions(run).map_err(|fault| faults.push(fault)).unwrap_or_default();
        let shadows = run.workspace().held().shadows();
        let is_at_work = |other| other != id && run.workspace().runs().find(other).is_some();
        summary.held.retain(|it| !it.file().and_then(|path| shadows.maker(&path)).is_some_and(is_at_work));
        let leftovers = remove_leftovers(run).map_err(|fault| faults.push(fault));
        summary.leftovers = leftovers.iter().flatten().map(Into::into).collect();
        let changes = checkpoints::changes(run, summary.run, &summary.checkpoint_id, None, false);
        summary.changes = changes.map_err(|fault| faults.push(fault)).unwrap_or_default();
        summary.shared = summary.run.and_then(|id| timeline::company(run, id).ok()).unwrap_or_default().1;
        (summary.refusals, summary.refusals_omitted) =
            run.reporter().refusals().since(Default::default(), usize::MAX, Role::Operator);
        summary.scratch_suggestions = run.gate().scratch_suggestions();
        let contract = freshness::refresh(run).0.task.contract.as_ref().map(Contract::abridged);
        summary.contract = contract.filter(|contract| Some(&contract.id) != run.closed_before());
        summary.warnings.extend(run.reporter().history_warning());
        summary.warnings.extend(turns::silence_warning(run).filter(|_| !summary.changes.is_empty()));
        // On a full disk this is not worth a word.
        if run.workspace().history().end_run(id, status).is_ok_and(|others_go_on| others_go_on) {
            run.mark(CheckpointKind::Auto, &format!("end of {id}")).ok();
        }
        run.workspace()
            .events()
            .log(LogEvent::GuardStop { changed: summary.changes.len(), run: run.grants().named_run() });
    }
    faults.extend(run.leave().err());
    faults.extend(is_last.then(|| run.workspace().close().err()).flatten());
    let sentence = |fault: Error| format!("{}. {}", fault.message, fault.operator_hint.unwrap_or(fault.hint));
    summary.warnings.extend(faults.into_iter().map(|fault| text::line(&sentence(fault)).into_owned()));
    summary
}
