//! Whether a pass still counts: it does exactly while the workspace is as its check found it.
//!
//! Nothing is tracked between two looks. Whoever wants to know compares the pass's fingerprint with a new one, and what
//! is found goes into the contract, so that all who report a check agree.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::sync::Arc;

use safe_workflow_fs::WsPath;

use super::Run;
use super::run::RunState;
use crate::api::{Contract, Verification};
use crate::checks::{ChangedMeanwhile, Fingerprint, ScratchSettings};
use crate::error::Result;
use crate::rules::{Relevance, Rules};
use crate::settings::{ListedPattern, Pattern, Settings};
use crate::task::evidence::{self, Assessment};
use crate::task::file;

/// The workspace as it was at one moment.
pub struct Look {
    fingerprint: Arc<Fingerprint>,
    digest: String,
    /// The operator's alone, so that what counts does not depend on a contract.
    rules: Rules,
    /// A staging file is outside the allowed paths and can hold anything, so no check that may have seen one is evidence.
    staging: Option<String>,
}

impl Look {
    pub fn take(run: &Run) -> Result<Self> {
        let (workspace, rules) = (run.workspace(), Rules::new(&run.state().settings, None)?);
        workspace.flush_mappings();
        let staging = run
            .gate()
            .live_staging()
            .first()
            .map(|path| format!("the staging file {path} has been neither saved nor deleted"));
        let relevance = |path: &WsPath, is_dir| run.gate().relevance(&rules, path, is_dir);
        let fingerprint = workspace.fingerprints().take(workspace.root(), workspace.held().shadows(), relevance)?;
        Ok(Self { digest: workspace.fingerprints().digest(&fingerprint)?, fingerprint, rules, staging })
    }

    /// Sets what `verification` says of the files, for a check that ran from this look until `after`. If anyone else
    /// changed a file meanwhile, the check saw no one state of the workspace, and can never be fresh. Returns the first
    /// path that the check itself left changed, if that is all that is wrong.
    pub fn judge(
        &self,
        after: &Self,
        changed: &ChangedMeanwhile,
        run: &Run,
        verification: &mut Verification,
    ) -> Option<WsPath> {
        let is_its_own = |path: &WsPath| {
            changed.by_itself.contains(path) || path.ancestors().any(|dir| changed.by_itself.contains(&dir))
        };
        // A save begins with a temporary file, so the change to name is the first whose path still exists.
        let inside =
            changed.by_others.iter().min_by_key(|path| !matches!(run.workspace().root().stat(path), Ok(Some(_))));
        let written = self.fingerprint.writes(&after.fingerprint).map(|(path, _)| path);
        let outside = || written.chain(changed.from_outside.iter().cloned()).find(|path| !is_its_own(path));
        let by_others = inside.cloned().or_else(outside).map(|path| format!("{path} changed while it ran"));
        let spoiled = self.staging.clone().or(after.staging.clone()).or(by_others);
        let own =
            self.fingerprint.differences(&after.fingerprint).next().map(|(path, _)| path).filter(|_| spoiled.is_none());
        verification.fingerprint = (verification.passed && spoiled.is_none()).then(|| self.digest.clone());
        verification.stale = spoiled.or(own.as_ref().map(own_write));
        verification.fresh = verification.stale.is_none();
        own
    }

    /// Stores this look for the latest verification of `contract`. Without it a pass is judged as well, by its digest,
    /// but the reason for a stale one names no path.
    pub fn keep(&self, run: &Run, contract: &Contract) {
        let settings = self.rules.settings();
        let patterns = settings.paths.scratch.iter().map(|listed| (listed.pattern.as_str().to_owned(), listed.source));
        let latest =
            |command: &String| contract.verifications.iter().rfind(|it| it.command == *command)?.fingerprint.as_deref();
        let mut wanted: Vec<_> = contract.checks.iter().chain(&settings.checks).filter_map(latest).collect();
        let seated = file::seated(run.workspace().store());
        let others = seated.iter().filter(|(seat, _)| *seat != run.seat()).filter_map(|(_, other)| other.as_ref());
        let passes = others.filter(|other| other.is_open()).flat_map(|other| &other.verifications);
        wanted.extend(passes.filter_map(|pass| pass.fingerprint.as_deref()));
        let stored = (&(settings.default_rules, patterns.collect()), &*self.fingerprint);
        if let Err(error) = run.workspace().fingerprints().keep(&self.digest, stored, &wanted) {
            tracing::warn!(%error, "the fingerprint of a pass is not kept");
        }
    }

    /// How the workspace differs from the one with `digest`: `Some(None)` if it is not known in which path. A path that
    /// was scratch then, or is now, does not count.
    fn difference(&self, run: &Run, digest: &str) -> Option<Option<WsPath>> {
        if digest == self.digest {
            return None;
        }
        let Some((scratch, then)) = run.workspace().fingerprints().load(digest) else { return Some(None) };
        let rules_then = with_scratch(self.rules.settings(), scratch).ok();
        let counts = |(path, is_dir): &(WsPath, bool)| {
            rules_then
                .iter()
                .chain([&self.rules])
                .all(|rules| run.gate().relevance(rules, path, *is_dir) == Relevance::Counts)
        };
        then.differences(&self.fingerprint).find(counts).map(|(path, _)| Some(path))
    }
}

fn with_scratch(settings: &Settings, (default_rules, patterns): ScratchSettings) -> Result<Rules> {
    let mut settings = Settings { default_rules, ..settings.clone() };
    let parse = |(text, source): (String, _)| {
        Ok(ListedPattern { pattern: Pattern::parse(&text, &settings.workspace)?, source, place: None })
    };
    settings.paths.scratch = patterns.into_iter().map(parse).collect::<Result<_>>()?;
    Rules::new(&settings, None)
}

fn own_write(path: &WsPath) -> String {
    format!("the command itself changed {path}")
}

/// Brings the open contract in `state` up to date with the files, and says whether it could close. It looks at the
/// files only if a pass depends on them, and `now` is not given.
pub fn assess(run: &Run, state: &mut RunState, now: Option<Look>) -> Assessment {
    let checks = state.task.checks(&state.settings);
    let Some(contract) = state.task.open_mut() else { return evidence::assess_closed(&state.task, &state.settings) };
    let (now, mut known) = (LazyCell::new(|| now.map_or_else(|| Look::take(run), Ok)), HashMap::new());
    for pass in contract.verifications.iter_mut().filter(|verification| verification.passed) {
        let stale = pass.stale.take();
        pass.stale = match pass.fingerprint.as_ref().map(|digest| (digest, &*now)) {
            None => stale.or_else(|| Some("the guard has no record of the files that it ran on".into())),
            Some((_, Err(error))) => Some(format!("the files cannot be compared: {error}")),
            Some((digest, Ok(now))) => now.staging.clone().or_else(|| {
                Some(match known.entry(digest.clone()).or_insert_with(|| now.difference(run, digest)).as_ref()? {
                    Some(path) if stale == Some(own_write(path)) => own_write(path),
                    Some(path) => format!("{path} changed after it ran"),
                    None => "files changed after it ran".into(),
                })
            }),
        };
        pass.fresh = pass.stale.is_none();
    }
    evidence::assess(contract, checks, |command| run.reporter().checks().is_running(command))
}

/// As [`assess`], for the run's present state, which is updated too.
pub fn refresh(run: &Run) -> (RunState, Assessment) {
    let before = run.state();
    let mut state = RunState::clone(&before);
    let assessment = assess(run, &mut state, None);
    if state.task.contract != before.task.contract {
        run.note_freshness(&before.task.contract, &state.task.contract);
    }
    (state, assessment)
}
