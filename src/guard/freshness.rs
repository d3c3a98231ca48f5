//! Whether evidence is fresh, as far as that is read from the files. Changes through the guard come from the monitor.

use safe_workflow_fs::WsPath;

use super::{Guard, State};
use crate::workflow::{Author, CheckState, Fingerprint, Outcome, RunId, Standing};

/// Where the open contract stands on the files as they are now.
pub struct Assessment {
    pub checks: Vec<CheckState>,
    /// How it would close, or what stands in the way.
    pub verdict: Result<Outcome, Vec<String>>,
}

impl Guard {
    /// A staging file is outside the allowed paths and can hold anything, so no run that may have seen one is evidence.
    pub(super) fn spoil_if_staging(&self, run: RunId) {
        if let Some(reason) = self.live_staging_reason() {
            self.monitor.evidence(|evidence| evidence.spoil(Some(run), &reason));
        }
    }

    fn live_staging_reason(&self) -> Option<String> {
        self.gate
            .live_staging()
            .first()
            .map(|path| format!("the staging file {path} has been neither saved nor deleted"))
    }

    /// Finds changes from outside, from the files themselves.
    pub(super) fn compare_with_disk(&self, only: Option<RunId>) {
        self.flush_mappings();
        self.monitor.evidence(|evidence| evidence.skip_vanished(|path| matches!(self.root.stat(path), Ok(Some(_)))));
        for (run, opened) in self.monitor.evidence(|evidence| evidence.to_compare(only)) {
            let differs = |path, then: &Fingerprint| {
                self.root.stat(path).ok().flatten().as_ref().map(Fingerprint::from) != Some(*then)
            };
            let counts = |path: &WsPath| !self.gate.is_scratch(path, false) && !self.is_unrecorded(path);
            if let Some(path) =
                opened.iter().filter(|(path, then)| differs(path, then) && counts(path)).map(|(path, _)| path).min()
            {
                let reason = format!("{path}, which it opened, was changed from outside the guard");
                self.monitor.evidence(|evidence| evidence.spoil(Some(run), &reason));
            }
        }
    }

    /// The guard's own log, which a check may read, changes with every line.
    fn is_unrecorded(&self, path: &WsPath) -> bool {
        path.components().next() == self.store.path().file_name()
    }

    pub(super) fn assess(&self, state: &State) -> Assessment {
        let checks = state.task.checks(&state.settings);
        let Some(contract) = state.task.open() else {
            let waiting =
                |(command, author)| CheckState { command, author, state: Standing::NotRun, reason: None, at: None };
            let ended = state.task.contract.as_ref().and_then(|contract| contract.ended.as_ref());
            let checks = ended.map_or_else(|| checks.into_iter().map(waiting).collect(), |ended| ended.checks.clone());
            return Assessment { checks, verdict: Err(Vec::new()) };
        };
        self.compare_with_disk(None);
        let unsettled = self.live_staging_reason();
        self.monitor.evidence(|evidence| {
            let state_of =
                |(command, author): &(String, Author)| evidence.state(contract, command, *author, unsettled.as_deref());
            let checks: Vec<_> = checks.iter().map(state_of).collect();
            Assessment { verdict: evidence.judge(contract, &checks, unsettled.as_deref()), checks }
        })
    }
}
