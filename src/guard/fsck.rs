//! Checking and repairing the whole store: history, the contracts and the log.

use std::sync::Arc;

use safe_workflow_fs::Root;

use super::Session;
use crate::api::{Checked, Fsck};
use crate::audit::{self, LogReader};
use crate::error::{Code, Context, Error, Result};
use crate::history::History;
use crate::settings::Settings;
use crate::store::Store;
use crate::task::file;

pub fn check(session: &Session<'_>, op: &Fsck) -> Result<Checked> {
    session.require_operator("check the store")?;
    if op.repair && session.workspace().caches().is_some() {
        let hint = "End the guard first. `safe-workflow fsck` alone works while it runs.";
        return Err(Error::new(Code::AlreadyGuarded, "the store cannot be repaired while a guard is using it", hint));
    }
    let (store, history) = (session.workspace().store(), session.workspace().history());
    let mut checked = history.fsck()?;
    checked.problems.extend(file::check(store)?);
    // Damage to the latest checkpoint is among history's problems already.
    let head = history.audit_head().ok().flatten();
    let log = audit::verify(LogReader::in_store(store.path()), head.as_ref(), None)?;
    checked.problems.extend(log.problems.iter().map(|problem| format!("in the audit log, {}", problem.message)));
    Ok(checked)
}

/// Leaves a store that opens. Returns what was mended and what was lost, in sentences. No guard may be running.
pub fn repair(settings: &Settings) -> Result<Vec<String>> {
    let root = Arc::new(Root::new(&settings.workspace).cannot(|| format!("open {}", settings.workspace.display()))?);
    let (store, mut mended) = Store::acquire_mended(&root, settings)?;
    mended.extend(file::repair(&store, settings)?);
    mended.extend(History::repair(&store)?);
    let head = History::open(root, &store, settings.max_store_size)?.audit_head()?;
    mended.extend(audit::repair(&store, head.as_ref())?);
    Ok(mended)
}
