//! Requests about history that change no file: checkpoints, diffs and upkeep.

use std::cell::{Cell, RefCell};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use safe_workflow_fs::{Stat, WsPath};

use super::{AGENT_PATHS, Run, Session, cap, legacy, no_history};
use crate::api::{
    CheckpointKind, CheckpointReply, Checkpoints, CheckpointsReply, Contract, Diff, DiffReply, Difference, Event, Gc,
    LogEvent, LogHeadReply, Mode, Reclaimed, RunId, TakeCheckpoint, Versions, VersionsReply,
};
use crate::error::{Code, Error, Result};
use crate::gate::Folds;
use crate::history::DiffRequest;
use crate::process::{self, Peer};
use crate::rules::{Reading, reading_by_name};
use crate::secrets;
use crate::store::layers;

/// What a model is given of a patch, and of the list of checkpoints.
const AGENT_PATCH_BYTES: usize = 40_000;
const AGENT_CHECKPOINTS: usize = 50;
const PART_BYTES: usize = 256 << 10;

pub fn take(run: &Run, op: TakeCheckpoint) -> Result<CheckpointReply> {
    let label = op.label.as_deref().map(str::trim).filter(|label| !label.is_empty()).unwrap_or("manual");
    let mut checkpoint = run.checkpoint(CheckpointKind::Manual, label)?;
    checkpoint.entries_omitted += cap(&mut checkpoint.entries, AGENT_PATHS);
    Ok(CheckpointReply { checkpoint })
}

/// The beginning of the open contract, else of the run, else of the latest run.
pub(super) fn start_id(run: &Run) -> Result<Option<String>> {
    let own = run.state().task.open().and_then(Contract::start_checkpoint).map(String::from);
    match own.filter(|id| run.workspace().history().find(id).is_ok()).or(run.id().map(RunId::checkpoint)) {
        Some(id) => Ok(Some(id)),
        None => Ok(run.workspace().history().latest_run()?.map(|checkpoint| checkpoint.id)),
    }
}

/// An id or `start`, as the id that history knows.
pub(super) fn resolve_id(run: &Run, id: &str) -> Result<String> {
    match id.trim() {
        "start" => start_id(run)?.ok_or_else(no_history),
        id if legacy::is_checkpoint(run.workspace().store(), id) => {
            let message = format!("{id} is a checkpoint of the old plugin, which can only be restored");
            Err(Error::new(Code::UnknownCheckpoint, message, "Use an id that `checkpoint` or `status` gave.")
                .for_operator(format!("`safe-workflow restore {id} --dry-run` lists what differs.")))
        }
        id => Ok(run.workspace().history().find(id)?.id),
    }
}

/// Says which paths count from `from` on: those that the run `whose` changed, if it had begun by then, and otherwise all.
fn own_paths(run: &Run, whose: Option<RunId>, from: &str) -> Result<impl Fn(&WsPath) -> bool + use<>> {
    let history = run.workspace().history();
    let whose = whose.filter(|whose| history.checkpoint_at(from).is_ok_and(|at| at >= whose.0));
    let is_own =
        whose.map(|whose| history.timeline(Some(&whose.to_string()))).transpose()?.map(|it| it.changed_paths());
    Ok(move |path: &WsPath| is_own.as_ref().is_none_or(|is_own| is_own(path)))
}

/// With `counted`, the lines of each text file are counted.
pub(super) fn changes(
    run: &Run,
    whose: Option<RunId>,
    from: &str,
    to: Option<&str>,
    counted: bool,
) -> Result<Vec<Difference>> {
    let (on_patch, is_scratch) =
        (counted.then_some::<&dyn Fn(_)>(&drop), &|path: &WsPath, is_dir| run.gate().is_scratch(path, is_dir));
    run.workspace().flush_mappings();
    let is_own = own_paths(run, whose, from)?;
    let request = DiffRequest {
        from,
        to,
        only_step: false,
        is_chosen: &|path, _| is_own(path),
        on_patch,
        binary: None,
        may_read: &|_| true,
        is_secret: &|_, _| false,
        is_scratch,
    };
    let mut changes = run.workspace().history().diff(&request)?;
    Folds::new(run.gate(), &run.gate().rules()).mark(&mut changes);
    Ok(changes)
}

pub fn diff(session: &Session<'_>, op: Diff) -> Result<DiffReply> {
    let (run, workspace) = (session.run(), session.workspace());
    let is_operator = session.is_operator();
    let paths = &session.paths(&op.paths)?;
    let from = resolve_id(run, op.checkpoint_id.as_deref().unwrap_or("start"))?;
    let to = op.to.as_deref().map(|id| resolve_id(run, id)).transpose()?;
    let (patch, is_truncated) = (RefCell::new(Vec::new()), Cell::new(false));
    let send = |patch: Vec<u8>| session.emit(Event::Patch { bytes: BASE64_STANDARD.encode(patch) });
    let on_patch = |file: Vec<u8>| {
        let patch = &mut *patch.borrow_mut();
        if !is_operator && patch.len() + file.len() > AGENT_PATCH_BYTES {
            is_truncated.set(!op.stat);
        } else if !op.stat {
            patch.extend(file);
        }
        if op.in_parts && patch.len() >= PART_BYTES {
            send(std::mem::take(patch));
        }
    };
    let groups = process::groups(session.peer().pid);
    let may_read =
        |path: &WsPath| is_operator || (run.gate().may_read(path) && can_read(run, session.peer(), &groups, path));
    workspace.flush_mappings();
    let binary = is_operator.then(|| run.state().settings.repository.as_ref().map_or(40, |it| it.id_digits));
    let (on_patch, may_read) = (Some::<&dyn Fn(_)>(&on_patch), &may_read);
    let is_scratch = &|path: &WsPath, is_dir| run.gate().is_scratch(path, is_dir);
    let is_secret = &|path: &WsPath, bytes: &[u8]| match reading_by_name(path) {
        _ if paths.contains(path) || !run.state().settings.default_rules => false,
        Reading::Masked => secrets::mask(bytes, b"") != bytes,
        by_name => matches!(by_name, Reading::Refused(_)),
    };
    let rules = run.gate().rules();
    let folds = RefCell::new(Folds::new(run.gate(), &rules));
    let whose = match op.checkpoint_id.as_deref().map(str::trim) {
        Some(id) if let Ok(named) = id.parse() => workspace.history().side_by_side(Some(named))?,
        Some(id) if id != "start" && session.meant_run().is_none() => None,
        _ => run.side_by_side()?,
    };
    let is_own = own_paths(run, whose.filter(|_| !op.only_step), &from)?;
    let is_chosen = &|path: &WsPath, is_dir| {
        is_own(path)
            && (paths.is_empty() || paths.iter().any(|top| path.starts_with(top)))
            && !(op.source && folds.borrow_mut().of(path, is_dir).is_some())
    };
    let only_step = op.only_step;
    let request = DiffRequest {
        from: &from,
        to: to.as_deref(),
        only_step,
        is_chosen,
        on_patch,
        binary,
        may_read,
        is_secret,
        is_scratch,
    };
    let mut changes = workspace.history().diff(&request)?;
    paths.is_empty().then(|| folds.borrow_mut().mark(&mut changes));
    let changes_omitted = if is_operator { 0 } else { cap(&mut changes, AGENT_PATHS) };
    let patch = String::from_utf8(patch.take());
    let patch_bytes = patch.as_ref().err().filter(|_| is_operator).map(|raw| BASE64_STANDARD.encode(raw.as_bytes()));
    let patch = patch.unwrap_or_else(|raw| String::from_utf8_lossy(raw.as_bytes()).into());
    Ok(DiffReply { from, to, changes, changes_omitted, patch, patch_bytes, patch_truncated: is_truncated.get() })
}

/// The guard must not read for another user what that user's own rights would not. A file that is gone has no
/// rights to go by, so it counts as unreadable.
fn can_read(run: &Run, peer: &Peer, groups: &[u32], path: &WsPath) -> bool {
    let permits = |path: &WsPath, right: u32| {
        run.workspace().root().stat(path).ok().flatten().is_some_and(|Stat { uid, gid, mode, .. }| {
            let shift = if uid == peer.uid { 6 } else { 3 * u32::from(gid == peer.gid || groups.contains(&gid)) };
            (mode >> shift) & right != 0
        })
    };
    peer.uid == 0
        || peer.uid == rustix::process::geteuid().as_raw()
        || (permits(path, 0o4) && path.ancestors().all(|dir| permits(&dir, 0o1)))
}

pub fn list(session: &Session<'_>, op: Checkpoints) -> Result<CheckpointsReply> {
    let (run, workspace) = (session.run(), session.workspace());
    let most = if session.is_operator() { usize::MAX } else { AGENT_CHECKPOINTS };
    let limit = op.limit.unwrap_or(most).min(most);
    Ok(CheckpointsReply {
        checkpoints: workspace.history().checkpoints(limit)?,
        start: start_id(run)?,
        legacy: if session.is_operator() { legacy::list(workspace.store(), limit)? } else { Vec::new() },
    })
}

pub fn versions(session: &Session<'_>, op: Versions) -> Result<VersionsReply> {
    session.require_operator("list versions")?;
    let is_scratch = &|path: &WsPath, is_dir| session.run().gate().is_scratch(path, is_dir);
    let mut versions = session.workspace().history().versions(&session.paths(&op.paths)?, is_scratch)?;
    Ok(VersionsReply { versions_omitted: cap(&mut versions, op.limit.unwrap_or(usize::MAX)), versions })
}

pub fn gc(session: &Session<'_>, op: Gc) -> Result<Reclaimed> {
    let workspace = session.workspace();
    session.require_operator("drop history")?;
    // First, since on a full disk this may be what makes room.
    let (freed, is_in_use) = match workspace.runs().all().iter().any(|run| run.mode() == Some(Mode::Run)) {
        // They stay mounted for later runs, though the one that locked them has ended.
        true => (0, true),
        false => layers::clear(&workspace.store().path().join(layers::LAYERS_DIR)),
    };
    let mut reclaimed = workspace.history().gc(op.all)?;
    reclaimed.freed_bytes += freed;
    reclaimed.notes.extend((freed > 0).then(|| "Cleared the agent's private caches and temporary files.".into()));
    workspace
        .held()
        .shadows()
        .prune(|id| workspace.history().find(id).is_err_and(|it| it.code == Code::UnknownCheckpoint))?;
    reclaimed
        .notes
        .extend(is_in_use.then(|| "The private caches are in use, and stay until the run has ended.".into()));
    workspace.events().log(LogEvent::Gc(reclaimed.clone()));
    Ok(reclaimed)
}

pub fn log_head(run: &Run) -> Result<LogHeadReply> {
    let journal = run.workspace().history().audit_head()?;
    run.workspace().events().audit().flush()?;
    run.workspace().events().audit().bring_back_copies();
    Ok(LogHeadReply { head: run.workspace().events().audit().head(), journal })
}
