//! Requests that look at runs and steps.

use safe_workflow_fs::WsPath;

use super::restore::earliest_allowed;
use super::{AGENT_PATHS, Run, Session, cap};
use crate::api::{Blame, BlameReply, Fold, RunId, RunInfo, RunsReply, SharedPath, Step, Steps, StepsReply};
use crate::error::Result;
use crate::gate::Folds;
use crate::history::{StepEntry, Timeline};

const AGENT_STEP_PATHS: usize = 10;

pub fn runs(session: &Session<'_>) -> Result<RunsReply> {
    session.require_operator("list runs")?;
    Ok(RunsReply { runs: session.workspace().history().timeline(None)?.runs })
}

/// With the paths of the run that `id` names or lies in; else of the run that is meant; else of the latest.
pub(super) fn read(session: &Session<'_>, id: Option<String>) -> Result<Timeline> {
    session.workspace().history().timeline(id.or(session.meant_run().map(String::from)).as_deref())
}

/// The run `id` with those that worked beside it, and the files that several of them changed.
pub(super) fn company(run: &Run, id: RunId) -> Result<(Vec<RunInfo>, Vec<SharedPath>)> {
    let (timeline, rules) = (run.workspace().history().timeline(Some(&id.to_string()))?, run.gate().rules());
    let mut folds = Folds::new(run.gate(), &rules);
    let is_dir = |path: &WsPath| run.workspace().root().stat(path).is_ok_and(|it| it.is_some_and(|it| it.is_dir()));
    let shared = timeline.shared_paths().filter(|(path, _)| folds.of(path, false).is_none() && !is_dir(path));
    let shared = shared.take(AGENT_PATHS).map(|(path, runs)| SharedPath { path: path.into(), runs }).collect();
    Ok((timeline.runs.iter().filter(|it| it.id == id || it.beside.contains(&id)).cloned().collect(), shared))
}

/// The steps of the timeline's run. For the agent, those of its own task.
pub(super) fn within_reach<'t>(session: &Session<'_>, timeline: &'t Timeline) -> Vec<&'t StepEntry> {
    let earliest = (!session.is_operator()).then(|| earliest_allowed(session.run(), &session.run().state().task));
    timeline.detailed_steps(earliest.flatten().unwrap_or(0)).collect()
}

pub fn steps(session: &Session<'_>, op: Steps) -> Result<StepsReply> {
    op.run.as_ref().map(|_| session.require_operator("look at another run")).transpose()?;
    let (paths, timeline) = (session.paths(&op.paths)?, read(session, op.run)?);
    let is_named =
        |path: &WsPath| paths.is_empty() || paths.iter().any(|top| path.starts_with(top) || top.starts_with(path));
    let mut chosen = within_reach(session, &timeline);
    chosen.retain(|step| step.paths().any(is_named));
    let steps_omitted = if session.is_operator() { 0 } else { chosen.len().saturating_sub(AGENT_PATHS) };
    let steps = describe(session, &timeline, &chosen[steps_omitted..]);
    Ok(StepsReply { run: timeline.detailed_run().cloned(), steps, steps_omitted })
}

pub(super) fn describe(session: &Session<'_>, timeline: &Timeline, steps: &[&StepEntry]) -> Vec<Step> {
    let mut steps = with_paths(session.run(), timeline, steps);
    for step in steps.iter_mut().filter(|_| !session.is_operator()) {
        cap(&mut step.paths, AGENT_STEP_PATHS);
        cap(&mut step.outline, AGENT_STEP_PATHS);
    }
    steps
}

pub(super) fn with_paths(run: &Run, timeline: &Timeline, steps: &[&StepEntry]) -> Vec<Step> {
    let rules = run.gate().rules();
    let mut folds = Folds::new(run.gate(), &rules);
    let describe = |step: &&StepEntry| {
        let (mut outline, mut folded) = (Vec::new(), Vec::<(Fold, Vec<String>)>::new());
        let parents: rustc_hash::FxHashSet<_> = step.paths().filter_map(WsPath::parent).collect();
        let files: Vec<_> = step.paths().filter(|path| !parents.contains(path)).collect();
        for path in &files {
            match folds.of(path, false) {
                None => outline.push(path.to_string()),
                Some(fold) => match folded.iter_mut().rfind(|(known, _)| *known == fold) {
                    Some((_, paths)) => paths.push(path.to_string()),
                    None => folded.push((fold, vec![path.to_string()])),
                },
            }
        }
        for (fold, paths) in folded {
            outline.extend(if fold.is_worthwhile(paths.len()) { vec![fold.describe(paths.len())] } else { paths });
        }
        Step { paths: files.iter().map(ToString::to_string).collect(), outline, ..timeline.describe(step) }
    };
    steps.iter().map(describe).collect()
}

pub fn blame(session: &Session<'_>, op: &Blame) -> Result<BlameReply> {
    session.require_operator("see who wrote a file's lines")?;
    let path = super::workspace::path_of(&op.path, session.workspace().path())?;
    session.workspace().flush_mappings();
    session.workspace().history().blame(&path, &|path, is_dir| session.run().gate().is_scratch(path, is_dir))
}
