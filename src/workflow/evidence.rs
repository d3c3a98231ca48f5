//! Whether a passing run still describes the files.
//!
//! A run is fresh from the moment it starts until the first change, which is kept as the reason. None of this is
//! stored, so after a restart every pass is stale.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, Stat, Time, WsPath};

use super::{Author, CheckState, Contract, Outcome, Standing, Verification};
use crate::text;

/// Enough to reach past the temporary files of any editor's save.
const KEPT_CHANGES: usize = 8;

/// One run of one command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId(pub u64);

/// What tells a file from its later self.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(FileId, u64, Time, Time);

impl From<&Stat> for Fingerprint {
    fn from(stat: &Stat) -> Self {
        Self(stat.id, stat.size, stat.mtime, stat.ctime)
    }
}

/// The files that a run opened, each as it was the first time.
pub type Opened = Arc<FxHashMap<WsPath, Fingerprint>>;

/// Something that keeps a run from describing the files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Staleness {
    OwnWrite(WsPath),
    During(WsPath),
    After(WsPath),
    Other(String),
}

impl Staleness {
    fn path(&self) -> Option<&WsPath> {
        match self {
            Self::OwnWrite(path) | Self::During(path) | Self::After(path) => Some(path),
            Self::Other(_) => None,
        }
    }
}

impl fmt::Display for Staleness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OwnWrite(path) => write!(f, "the command itself changed {path}"),
            Self::During(path) => write!(f, "{path} changed while it ran"),
            Self::After(path) => write!(f, "{path} changed after it ran"),
            Self::Other(reason) => f.write_str(reason),
        }
    }
}

#[derive(Default)]
pub struct Evidence {
    runs: BTreeMap<RunId, Run>,
    started: u64,
}

struct Run {
    command: String,
    is_running: bool,
    /// Empty while it is fresh. No two have the same path.
    stale: Vec<Staleness>,
    opened: Opened,
}

impl Evidence {
    pub fn begin(&mut self, command: &str) -> RunId {
        self.started += 1;
        let run = Run { command: command.to_owned(), is_running: true, stale: Vec::new(), opened: Opened::default() };
        self.runs.insert(RunId(self.started), run);
        RunId(self.started)
    }

    pub fn running(&self) -> usize {
        self.runs.values().filter(|run| run.is_running).count()
    }

    /// Whether a change would make any difference.
    pub fn is_watching(&self) -> bool {
        self.runs.values().any(|run| run.stale.len() < KEPT_CHANGES)
    }

    pub fn opened(&mut self, id: RunId, path: &WsPath, stat: &Stat) {
        if let Some(run) = self.runs.get_mut(&id).filter(|run| run.stale.is_empty() && !run.opened.contains_key(path)) {
            Arc::make_mut(&mut run.opened).insert(path.clone(), stat.into());
        }
    }

    /// A recorded path changed, at the hands of run `by` if of any.
    pub fn changed(&mut self, path: &WsPath, by: Option<RunId>) {
        for (id, run) in &mut self.runs {
            run.spoil(match (by == Some(*id), run.is_running) {
                (true, _) => Staleness::OwnWrite(path.clone()),
                (false, true) => Staleness::During(path.clone()),
                (false, false) => Staleness::After(path.clone()),
            });
        }
    }

    /// A save begins with a temporary file. So of the first changes, the one to name is the first whose path is left.
    pub fn skip_vanished(&mut self, exists: impl Fn(&WsPath) -> bool) {
        for run in self.runs.values_mut() {
            let first = run.stale.iter().position(|stale| stale.path().is_none_or(&exists));
            run.stale.drain(..first.unwrap_or(0));
        }
    }

    /// `only` one run, or all.
    pub fn spoil(&mut self, only: Option<RunId>, reason: &str) {
        for (_, run) in self.runs.iter_mut().filter(|(id, _)| only.is_none_or(|only| only == **id)) {
            run.spoil(Staleness::Other(reason.to_owned()));
        }
    }

    /// What must be compared with the disk before a run is called fresh: of one run, or of all that have ended.
    pub fn to_compare(&self, only: Option<RunId>) -> Vec<(RunId, Opened)> {
        let wanted = |id: RunId, run: &Run| run.stale.is_empty() && only.map_or(!run.is_running, |only| only == id);
        self.runs.iter().filter(|(id, run)| wanted(**id, run)).map(|(id, run)| (*id, run.opened.clone())).collect()
    }

    pub fn staleness(&self, id: RunId) -> Option<&Staleness> {
        self.runs.get(&id)?.stale.first()
    }

    /// The run's verification has joined `contract`. Runs that the contract no longer rests on are forgotten.
    pub fn keep(&mut self, id: RunId, contract: &Contract) {
        let Some(run) = self.runs.remove(&id) else { return };
        let is_cited = |old: &Run| contract.verifications.iter().any(|v| v.command == old.command);
        self.runs.retain(|_, old| old.is_running || (old.command != run.command && is_cited(old)));
        self.runs.insert(id, Run { is_running: false, ..run });
    }

    /// The run has ended, and is evidence of nothing.
    pub fn discard(&mut self, id: RunId) {
        self.runs.remove(&id);
    }

    /// The task is over. Runs in progress stay until they are discarded.
    pub fn clear(&mut self) {
        self.runs.retain(|_, run| run.is_running);
    }

    /// `unsettled` is why no pass can be fresh just now, if there is a reason.
    pub fn state(&self, contract: &Contract, command: &str, author: Author, unsettled: Option<&str>) -> CheckState {
        let latest: Option<&Verification> = contract.verifications.iter().rfind(|v| v.command == command);
        let run = |is_running| self.runs.values().find(|run| run.command == command && run.is_running == is_running);
        let (state, reason) = match (latest, run(false)) {
            _ if run(true).is_some() => (Standing::Running, None),
            (None, _) => (Standing::NotRun, None),
            (Some(latest), _) if !latest.passed => (Standing::Failed, None),
            (_, None) => (Standing::Stale, Some("the guard has restarted since it ran".into())),
            (_, Some(run)) if !run.stale.is_empty() => (Standing::Stale, run.stale.first().map(ToString::to_string)),
            _ => (if unsettled.is_some() { Standing::Stale } else { Standing::Fresh }, unsettled.map(String::from)),
        };
        CheckState { command: command.to_owned(), author, state, reason, at: latest.map(|latest| latest.at) }
    }

    /// How `contract`, whose checks stand as `checks`, would close; or what stands in the way.
    pub fn judge(
        &self,
        contract: &Contract,
        checks: &[CheckState],
        unsettled: Option<&str>,
    ) -> Result<Outcome, Vec<String>> {
        if !checks.is_empty() {
            let blockers: Vec<_> = checks.iter().filter_map(|check| blocker("the check", check)).collect();
            return if blockers.is_empty() { Ok(Outcome::Verified) } else { Err(blockers) };
        }
        let latest = contract.verifications.last();
        let standing = latest.map(|latest| self.state(contract, &latest.command, Author::Unknown, unsettled));
        let fault = standing.and_then(|standing| blocker("the latest verification", &standing));
        match (contract.acceptance.is_empty(), latest, fault) {
            (true, Some(Verification { passed: false, .. }), Some(fault)) | (false, _, Some(fault)) => Err(vec![fault]),
            (true, ..) => Ok(Outcome::Unverified),
            (false, None, _) => Err(vec!["the contract has acceptance criteria, and nothing was verified".into()]),
            (false, Some(_), None) => Ok(Outcome::Verified),
        }
    }
}

impl Run {
    fn spoil(&mut self, staleness: Staleness) {
        if self.stale.len() < KEPT_CHANGES && self.stale.iter().all(|known| known.path() != staleness.path()) {
            self.stale.push(staleness);
        }
        self.opened = Opened::default();
    }
}

fn blocker(noun: &str, check: &CheckState) -> Option<String> {
    let fault = match check.state {
        Standing::Fresh => return None,
        Standing::NotRun => "has not been run".into(),
        Standing::Running => "is still running".into(),
        Standing::Failed => "failed".into(),
        Standing::Stale => format!("passed, but {}", check.reason.as_deref().unwrap_or_default()),
    };
    Some(text::line(&format!("{noun} `{}` {fault}", super::shorten(&check.command, 200))).into_owned())
}
