//! Requests that only look: `status`, `report`, `why`, and the banner.

use std::sync::LazyLock;

use globset::{Glob, GlobSet};

use safe_workflow_fs::WsPath;

use super::refusals::Mark;
use super::timeline::AGENT_PATHS;
use super::{Guard, Session, cap, contracts, no_contract, path_of};
use crate::api::Difference;
use crate::api::{Banner, Mode, Report, ReportReply, StatusReply, Why};
use crate::error::{Code, Error, Result};
use crate::gate::Explanation;
use crate::settings::Settings;
use crate::workflow::{Contract, Task, shorten};

const AGENT_REFUSALS: usize = 20;
const OPERATOR_PATHS: usize = 10_000;

/// Files that decide what a check tests, in the commonest toolchains.
static TEST_AND_BUILD_FILES: LazyLock<GlobSet> = LazyLock::new(|| {
    let globs = [
        "**/{test,tests,spec,specs,__tests__,__mocks__,__snapshots__,testdata,fixtures,e2e,.github,.ci,.cargo}/**",
        "**/{test_*,*_test.*,*_tests.*,*.test.*,*.spec.*,*_spec.*,*Test.*,*Tests.*,test.*,tests.*,*.snap,conftest.py}",
        "**/{Cargo.toml,Cargo.lock,build.rs,go.mod,go.sum,pom.xml,*.gradle,*.gradle.kts,Gemfile*,Rakefile,*.csproj}",
        "**/{package.json,package-lock.json,pnpm-lock.yaml,yarn.lock,bun.lock*,.npmrc,tsconfig*.json,*.config.*,.mocharc*}",
        "**/{pyproject.toml,setup.py,setup.cfg,tox.ini,pytest.ini,noxfile.py,requirements*.txt,uv.lock,poetry.lock}",
        "**/{[Mm]akefile,*.mk,CMakeLists.txt,*.cmake,meson.build,[Jj]ustfile,BUILD,BUILD.bazel,Dockerfile,.gitlab-ci.yml}",
    ];
    GlobSet::new(globs.into_iter().filter_map(|glob| Glob::new(glob).ok())).unwrap_or_default()
});

impl Guard {
    pub fn status(&self, session: &Session<'_>) -> Result<StatusReply> {
        let state = self.state.lock().clone();
        let standing = self.assess(&state);
        let since = self.start_id()?;
        self.flush_mappings();
        let mut changes = since.as_deref().map(|from| self.changes(from, None, false)).transpose()?.unwrap_or_default();
        let (paths, refusals) =
            if session.is_operator() { (OPERATOR_PATHS, usize::MAX) } else { (AGENT_PATHS, AGENT_REFUSALS) };
        let changes_omitted = cap(&mut changes, paths);
        let (refusals, refusals_omitted) =
            self.monitor.refusals.lock().since(Mark::default(), refusals, session.actor());
        let blockers = standing.verdict.err().unwrap_or_default();
        Ok(StatusReply {
            contract: state.task.contract.as_ref().map(Contract::abridged),
            guarded: self.mode().is_some(),
            since,
            changes,
            changes_omitted,
            hint: advice(&state.task, &blockers, !refusals.is_empty()),
            refusals,
            refusals_omitted,
            checks: standing.checks,
            blockers,
            pending_questions: self.monitor.approvals.lock().queue.len(),
            warning: self.monitor.history_warning().filter(|_| session.is_operator()),
            requests: self.mode().filter(|_| session.is_operator()).map(|_| self.fuse_requests()),
        })
    }

    pub fn report(&self, op: &Report) -> Result<ReportReply> {
        let state = self.state.lock().clone();
        let current = state.task.contract.as_ref();
        let contract = match op.contract_id.as_deref().map(str::trim) {
            Some(id) if current.is_none_or(|current| current.id != id) => contracts::earlier(&self.store, id)?
                .ok_or_else(|| {
                    let message = format!("the store has no contract {:?}", shorten(id, 80));
                    Error::new(Code::NoContract, message, "A report with no id lists the earlier ones.")
                })?,
            _ => current
                .cloned()
                .ok_or_else(|| Error { message: "there has been no contract".into(), ..no_contract() })?,
        };
        let (checks, to) = match &contract.ended {
            Some(ending) => (ending.checks.clone(), Some(ending.checkpoint_id.as_str())),
            None if contract.is_open() => (self.assess(&state).checks, None),
            None => (Vec::new(), None),
        };
        self.flush_mappings();
        let changes = match contract.start_checkpoint().map(|from| self.changes(from, to, true)) {
            Some(Err(error)) if error.code == Code::UnknownCheckpoint => None,
            other => other.transpose()?,
        };
        let is_named = |path: &str| {
            checks
                .iter()
                .any(|check| check.command.split_whitespace().any(|word| word.trim_start_matches("./") == path))
        };
        let bears_on_checks = |change: &&Difference| {
            change.kind != "directory"
                && (TEST_AND_BUILD_FILES.is_match(&change.path.path) || is_named(&change.path.path))
        };
        let mut earlier_contracts = contracts::earlier_ids(&self.store)?;
        earlier_contracts.retain(|id| *id != contract.id);
        Ok(ReportReply {
            test_and_build_files: changes.iter().flatten().filter(bears_on_checks).cloned().collect(),
            changes,
            checks,
            audit_head: self.log_head()?.head,
            earlier_contracts,
            contract,
        })
    }

    pub fn why(&self, session: &Session<'_>, op: &Why) -> Result<Explanation> {
        let mut explanation = self.gate.explain(&path_of(&op.path, &self.workspace)?, op.is_dir);
        explanation.operator_hint.take_if(|_| !session.is_operator());
        Ok(explanation)
    }

    pub fn banner(&self) -> Banner {
        let state = self.state.lock().clone();
        let mut banner = banner_of(&state.settings);
        banner.contract = state.task.open().map(Contract::abridged);
        banner.forbidden_files = self.gate.forbidden_in_root().iter().map(ToString::to_string).collect();
        banner.notes.extend(state.notes);
        let exists = |path: &str| WsPath::new(path).is_some_and(|path| matches!(self.root.stat(&path), Ok(Some(_))));
        banner.notes.extend(state.settings.slips(exists));
        let is_in_a_repository = state.settings.repository.as_ref().is_some_and(|git| git.work_tree != self.workspace);
        if is_in_a_repository && self.mode() == Some(Mode::Mount) {
            let note = "Git stops at the mount: set GIT_DISCOVERY_ACROSS_FILESYSTEM=1 to reach the repository above.";
            banner.notes.push(note.into());
        }
        banner
    }
}

pub fn banner_of(settings: &Settings) -> Banner {
    let unrecorded = |dir: &std::path::PathBuf| {
        format!("Commits change {}, which is outside the workspace and is not recorded.", dir.display())
    };
    let above = settings.repository.iter().map(|found| &found.work_tree).find(|top| **top != settings.workspace);
    let partial = above.map(|top| {
        format!("This is only part of the repository at {}. The rules do not cover the rest of it.", top.display())
    });
    Banner {
        rules: settings.describe(),
        approval_mode: settings.approval_mode,
        // A worktree's own directory lies in the first.
        notes: partial.into_iter().chain(settings.unrecorded_git_dirs().first().map(unrecorded)).collect(),
        ..Banner::default()
    }
}

pub fn advice(task: &Task, blockers: &[String], has_refusals: bool) -> String {
    let next = match task.open() {
        None if task.lingers => "The contract is closed, and its rules hold until the next start or the guard's end.",
        None => "No contract is open. Begin one with the action start before changing files.",
        Some(_) if blockers.is_empty() => "Nothing stands in the way of the action close.",
        Some(_) => "When the work is done, run the checks with the action verify, then close.",
    };
    let asking = " If the task needs a refused path, ask with the action amend, giving a reason.";
    format!("{next}{}", if has_refusals && task.open().is_some() { asking } else { "" })
}
