//! Requests that only look: `status`, `report`, `why`, and the banner.

use std::sync::LazyLock;

use globset::{Glob, GlobSet};
use safe_workflow_fuse::Caches;

use super::checkpoints::{changes, log_head, start_id};
use super::freshness;
use super::workspace::place_of;
use super::{AGENT_PATHS, Run, Session, cap, no_contract, timeline};
use crate::api::{
    Banner, Contract, Difference, Explanation, Fold, Mode, Report, ReportReply, RunInfo, SideRun, StatusReply, Why,
    checkpoint_number,
};
use crate::error::{Code, Error, Result};
use crate::gate::explain_unguarded;
use crate::rules::Rules;
use crate::secrets;
use crate::settings::Settings;
use crate::task::evidence::{Assessment, assess_closed};
use crate::task::{Task, file};
use crate::text::shorten;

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

pub fn status(session: &Session<'_>) -> Result<StatusReply> {
    let (run, workspace) = (session.run(), session.workspace());
    let held = super::held::paths(run)?;
    let (state, Assessment { checks, closing }) = freshness::refresh(run);
    let since = start_id(run)?;
    workspace.events().audit().bring_back_copies();
    let whose = run.side_by_side()?;
    let (mut runs, shared) = whose.map(|id| timeline::company(run, id)).transpose()?.unwrap_or_default();
    runs.retain(|_| session.is_operator());
    let describe = |info: RunInfo| {
        let other = workspace.runs().find(info.id);
        let task = other.as_ref().and_then(|other| Some(other.state().task.open()?.title.clone()));
        SideRun {
            info,
            task,
            pending_questions: other.map_or(0, |it| workspace.approvals().pending(Some(it.key())).len()),
        }
    };
    let mut changes =
        since.as_deref().map(|from| changes(run, whose, from, None, false)).transpose()?.unwrap_or_default();
    let (paths, refusals) =
        if session.is_operator() { (OPERATOR_PATHS, usize::MAX) } else { (AGENT_PATHS, AGENT_REFUSALS) };
    let changes_omitted = cap(&mut changes, paths);
    let (refusals, refusals_omitted) = run.reporter().refusals().since(Default::default(), refusals, session.actor());
    let blockers = closing.err().unwrap_or_default();
    Ok(StatusReply {
        contract: state.task.contract.as_ref().map(Contract::abridged),
        guarded: run.mode().is_some(),
        since,
        changes,
        changes_omitted,
        hint: advice(&state.task, &blockers, !refusals.is_empty()),
        refusals,
        refusals_omitted,
        checks,
        blockers,
        pending_questions: workspace.approvals().pending(session.only()).len(),
        held: held.iter().take(paths).map(Into::into).collect(),
        warning: run.reporter().history_warning().filter(|_| session.is_operator()),
        store_dir: Some(workspace.store().path().to_string_lossy().into_owned()),
        requests: workspace.caches().filter(|_| session.is_operator()).map(Caches::requests),
        run: whose,
        shared,
        runs: runs.into_iter().map(describe).collect(),
    })
}

pub fn report(run: &Run, op: Report) -> Result<ReportReply> {
    let (state, assessment) = freshness::refresh(run);
    let current = state.task.contract.as_ref();
    let mut contract = match op.contract_id.as_deref().map(str::trim) {
        Some(id) if current.is_none_or(|current| *current.id != *id) => file::earlier(run.workspace().store(), id)?
            .ok_or_else(|| {
                let message = format!("the store has no contract {:?}", shorten(id, 80));
                Error::new(Code::NoContract, message, "A report with no id lists the earlier ones.")
            })?,
        _ => current.cloned().ok_or_else(|| Error { message: "there has been no contract".into(), ..no_contract() })?,
    };
    let (mut checks, to) = match &contract.ended {
        Some(ending) => (ending.checks.clone(), Some(ending.checkpoint_id.as_str())),
        None if contract.is_open() => (assessment.checks, None),
        None => (Vec::new(), None),
    };
    let changes = match contract.start_checkpoint().map(|from| changes(run, contract.run, from, to, true)) {
        Some(Err(error)) if error.code == Code::UnknownCheckpoint => None,
        other => other.transpose()?,
    };
    let is_named = |path: &str| {
        checks.iter().any(|check| check.command.split_whitespace().any(|word| word.trim_start_matches("./") == path))
    };
    let bears_on_checks = |change: &&Difference| {
        change.kind != "directory"
            && !matches!(change.folded, Some(Fold::Directory(_)))
            && (TEST_AND_BUILD_FILES.is_match(&change.path.path) || is_named(&change.path.path))
    };
    let mut earlier_contracts = file::earlier_ids(run.workspace().store())?;
    earlier_contracts.retain(|id| *id != contract.id.0);
    let test_and_build_files = changes.iter().flatten().filter(bears_on_checks).cloned().collect();
    let timeline = run.workspace().history().timeline(None)?;
    let end = to.and_then(checkpoint_number).unwrap_or(u64::MAX);
    let last_run = timeline.runs.iter().rfind(|run| contract.run.map_or(run.id.0 < end, |own| own == run.id));
    let timeline = last_run
        .map(|last| run.workspace().history().timeline(Some(&last.id.to_string())))
        .transpose()?
        .unwrap_or_default();
    let during = timeline.detailed_steps(contract.start_checkpoint().and_then(checkpoint_number).unwrap_or(0));
    let steps = timeline::with_paths(run, &timeline, &Vec::from_iter(during.filter(|step| step.start.after.0 < end)));
    // A report is made to be published.
    contract.redact();
    checks.iter_mut().for_each(|check| check.command = secrets::redact(&check.command));
    Ok(ReportReply {
        test_and_build_files,
        steps,
        changes,
        checks,
        audit_head: log_head(run)?.head,
        earlier_contracts,
        contract,
    })
}

pub fn why(session: &Session<'_>, op: Why) -> Result<Explanation> {
    let mut explanation =
        session.run().gate().explain_place(&place_of(&op.path, session.workspace().path())?, op.is_dir);
    explanation.operator_hint.take_if(|_| !session.is_operator());
    Ok(explanation)
}

pub fn banner(run: &Run) -> Banner {
    let state = run.state();
    let mut banner = banner_of(&state.settings);
    banner.contract = state.task.open().map(Contract::abridged);
    banner.forbidden_files = run.gate().forbidden_in_root().iter().map(ToString::to_string).collect();
    banner.notes.extend_from_slice(&state.notes);
    let others = run.workspace().runs().working().into_iter().filter_map(|other| other.id());
    let others: Vec<_> = others.filter(|other| Some(*other) != run.id()).map(String::from).collect();
    if let Some(id) = run.id().filter(|_| !others.is_empty()) {
        banner.notes.push(format!("this is {id}, beside {}: they see each other's changes at once", others.join(", ")));
    }
    let store = run.workspace().store();
    banner.store_dir = Some(store.path().to_string_lossy().into_owned());
    if store.is_in_workspace() {
        let note =
            "History is kept inside the workspace, where `git clean -x` deletes it. --store-dir DIR moves it out.";
        banner.notes.push(note.into());
    }
    let is_in_a_repository =
        state.settings.repository.as_ref().is_some_and(|git| git.work_tree != run.workspace().path());
    if is_in_a_repository && run.mode() == Some(Mode::Mount) {
        let note = "Git stops at the mount: set GIT_DISCOVERY_ACROSS_FILESYSTEM=1 to reach the repository above.";
        banner.notes.push(note.into());
    }
    banner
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

/// For a workspace that has no store, which a command that only looks must not make.
pub fn status_with_no_store(settings: &Settings) -> StatusReply {
    let task = Task::default();
    StatusReply { checks: assess_closed(&task, settings).checks, hint: advice(&task, &[], false), ..Default::default() }
}

pub fn why_with_no_store(settings: &Settings, op: &Why) -> Result<Explanation> {
    explain_unguarded(&Rules::new(settings, None)?, &place_of(&op.path, &settings.workspace)?, op.is_dir)
}

fn advice(task: &Task, blockers: &[String], has_refusals: bool) -> String {
    let next = match task.open() {
        None if task.still_binds => {
            "The contract is closed, and its rules hold until the next start or the guard's end."
        }
        None => "No contract is open. Begin one with the action start before changing files.",
        Some(_) if blockers.is_empty() => "Nothing stands in the way of the action close.",
        Some(_) => "When the work is done, run the checks with the action verify, then close.",
    };
    let asking = " If the task needs a refused path, ask with the action amend, giving a reason.";
    format!("{next}{}", if has_refusals && task.open().is_some() { asking } else { "" })
}
