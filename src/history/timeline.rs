//! The runs and their steps, as one pass over the journal finds them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{Kind, Time, WsPath};
use xxhash_rust::xxh3::xxh3_64;

use super::journal::record::{Change, CheckpointId, Marker, Record, RestoreNote, Seq, StepId, StepStart, timestamp};
use super::journal::{Located, View, unknown_checkpoint};
use crate::api::{CheckpointKind, RunEnding, RunInfo, Step};
use crate::error::Result;

/// An agent can announce this many tool calls before the first of them changes anything.
const PARALLEL_CALLS: usize = 16;

/// Who made a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Step(StepId),
    /// Its steps were merged, or never recorded.
    Run(CheckpointId),
    Restore,
}

pub struct StepEntry {
    pub seq: Seq,
    pub run: CheckpointId,
    pub start: StepStart,
    /// The tool, and what it was called on.
    call: Option<Rc<(String, String)>>,
    prompt: Option<Rc<str>>,
    /// Whether each held something before the step, and after it.
    paths: BTreeMap<WsPath, (bool, bool)>,
}

#[derive(Default)]
pub struct Timeline {
    pub runs: Vec<RunInfo>,
    /// By their ids, and so oldest first.
    pub steps: Vec<StepEntry>,
    pub taken_back: Rc<BTreeSet<StepId>>,
    /// The runs that have changes of no known step.
    pub merged: BTreeSet<CheckpointId>,
    /// From each of these records on.
    owners: Vec<(Seq, Owner)>,
    /// The old name, the new, and whether it is a directory's.
    pub renames: Vec<(WsPath, WsPath, bool)>,
    /// The run in which the paths of steps are known.
    detailed: Option<CheckpointId>,
    latest_run: Seq,
}

/// What the pass has to remember.
#[derive(Default)]
struct Pass {
    run: CheckpointId,
    prompt: Option<Rc<str>>,
    /// Those since the prompt.
    calls: Vec<(Time, Rc<(String, String)>)>,
    /// The run's paths by their hashes, as in [`StepEntry`].
    paths: FxHashMap<u64, (bool, bool)>,
    taken_back_at: FxHashMap<CheckpointId, Rc<BTreeSet<StepId>>>,
}

impl Timeline {
    /// With the paths of the steps in one run: that of `id`, or the latest.
    pub fn read(view: &View<'_>, id: Option<&str>) -> Result<Self> {
        let (mut timeline, mut pass) = (Self::default(), Pass::default());
        let (run, step) = (id.and_then(CheckpointId::of_run), id.and_then(StepId::parse));
        for located in view.forward() {
            let Located { seq, record, .. } = located?;
            if record.marker().is_some_and(|marker| marker.kind == CheckpointKind::Run) {
                timeline.end_run(&pass, run, step);
                let is_detailed = timeline.detailed == Some(pass.run);
                let ended = timeline.steps.iter_mut().rev().take_while(|step| step.run == pass.run && !is_detailed);
                ended.for_each(|step| step.paths.clear());
            }
            timeline.take(&mut pass, seq, record);
        }
        timeline.end_run(&pass, run.or(id.is_none().then_some(pass.run)), step);
        id.filter(|_| timeline.detailed.is_none()).map_or(Ok(timeline), |id| Err(unknown_checkpoint(id)))
    }

    fn end_run(&mut self, pass: &Pass, run: Option<CheckpointId>, step: Option<StepId>) {
        let Some(info) = self.runs.last_mut() else { return };
        info.paths = pass.paths.values().filter(|(before, after)| *before || *after).count();
        if run == Some(pass.run) || step.and_then(|id| self.step(id)).is_some_and(|step| step.run == pass.run) {
            self.detailed = Some(pass.run);
        }
    }

    fn take(&mut self, pass: &mut Pass, seq: Seq, record: Record) {
        match (record, self.runs.last_mut()) {
            (Record::Marker(marker), _) => self.take_marker(pass, seq, marker),
            (Record::Change(change), _) => self.take_change(pass, &change),
            (Record::RunBegan { command, .. }, Some(run)) => run.command = command,
            (Record::RunEnded { at, status }, Some(run)) => {
                (run.state, run.ended_at, run.exit_code) = (RunEnding::Ended, Some(timestamp(at)), status);
            }
            (Record::Closed, Some(run)) if run.state == RunEnding::Running => run.state = RunEnding::Ended,
            (Record::Crashed { until }, Some(run)) if run.state == RunEnding::Running => {
                (run.state, run.ended_at) = (RunEnding::Died, Some(timestamp(until)));
            }
            (Record::Step(start), Some(run)) if self.steps.last().is_none_or(|last| last.start.id < start.id) => {
                run.steps += 1;
                let calls = || pass.calls.iter().rev().filter(|(at, _)| *at <= start.started).map(|(_, call)| call);
                let named = calls().take(PARALLEL_CALLS).find(|call| call.1 == start.command);
                let (call, prompt) = (named.or_else(|| calls().next()).cloned(), pass.prompt.clone());
                self.steps.push(StepEntry { seq, run: pass.run, start, call, prompt, paths: BTreeMap::new() });
            }
            (Record::StepRenamed { id, command }, _) => {
                self.index(id).into_iter().for_each(|index| self.steps[index].start.command.clone_from(&command));
            }
            (Record::Origin { step, .. }, _) => {
                let known = |id| if self.index(id).is_some() { Owner::Step(id) } else { Owner::Run(pass.run) };
                self.owners.push((seq, step.map_or(Owner::Restore, known)));
            }
            (Record::Reverted(ids), _) => Rc::make_mut(&mut self.taken_back).extend(ids),
            _ => {}
        }
    }

    fn take_marker(&mut self, pass: &mut Pass, seq: Seq, Marker { id, kind, label, at, restore, .. }: Marker) {
        if let Some(RestoreNote::Ended { same_as: Some(target), .. }) = restore {
            self.taken_back = pass.taken_back_at.get(&target).unwrap_or(&self.taken_back).clone();
            let later = self.steps.iter().rev().take_while(|step| step.start.after >= target);
            Rc::make_mut(&mut self.taken_back).extend(later.map(|step| step.start.id));
        }
        pass.taken_back_at.insert(id, self.taken_back.clone());
        let (what, detail) = label.split_once(": ").unwrap_or((&label, ""));
        match kind {
            CheckpointKind::Run => {
                *pass = Pass { run: id, taken_back_at: std::mem::take(&mut pass.taken_back_at), ..Pass::default() };
                self.owners.push((seq, Owner::Run(id)));
                self.latest_run = seq;
                let (id, started_at, state) = (id.as_run(), timestamp(at), RunEnding::Running);
                let (prompt, ended_at, exit_code, steps, paths) = Default::default();
                self.runs.push(RunInfo {
                    id,
                    command: label,
                    prompt,
                    started_at,
                    ended_at,
                    state,
                    exit_code,
                    steps,
                    paths,
                });
            }
            CheckpointKind::Prompt => {
                (pass.prompt, pass.calls) = (Some(detail.into()), Vec::new());
                self.runs.last_mut().map(|run| run.prompt.get_or_insert_with(|| detail.into()));
            }
            CheckpointKind::Auto => {
                pass.calls.extend(what.strip_prefix("before ").map(|tool| (at, Rc::new((tool.into(), detail.into())))));
            }
            _ => {}
        }
    }

    fn take_change(&mut self, pass: &mut Pass, change: &Change) {
        if let Change::Rename { from, to, before, .. } = change {
            self.renames.push((from.clone(), to.clone(), before.kind == Kind::Directory));
        }
        let step = match self.owners.last() {
            None | Some((_, Owner::Restore)) => return,
            Some((_, Owner::Run(run))) => (self.merged.insert(*run), None).1,
            Some((_, Owner::Step(id))) => self.index(*id),
        };
        for path in change.paths() {
            let presence = change.presence(path);
            pass.paths.entry(xxh3_64(path.as_bytes())).or_insert(presence).1 = presence.1;
            step.into_iter().for_each(|at| self.steps[at].paths.entry(path.clone()).or_insert(presence).1 = presence.1);
        }
    }

    fn index(&self, id: StepId) -> Option<usize> {
        self.steps.binary_search_by_key(&id, |step| step.start.id).ok()
    }

    pub fn step(&self, id: StepId) -> Option<&StepEntry> {
        self.steps.get(self.index(id)?)
    }

    pub fn owner(&self, seq: Seq) -> Option<Owner> {
        self.owners[..self.owners.partition_point(|(from, _)| *from <= seq)].last().map(|(_, owner)| *owner)
    }

    /// Whether a restore has changed anything since the latest run began.
    pub fn is_restored_since_run(&self) -> bool {
        self.owners
            .iter()
            .rev()
            .take_while(|(seq, _)| *seq >= self.latest_run)
            .any(|(_, owner)| *owner == Owner::Restore)
    }

    /// The run that [`Timeline::read`] was asked for.
    pub fn detailed_run(&self) -> Option<&RunInfo> {
        self.runs.iter().rfind(|run| CheckpointId::of_run(&run.id) == self.detailed)
    }

    /// Its steps that left a change behind, and began after the checkpoint `since`.
    pub fn detailed_steps(&self, since: u64) -> impl DoubleEndedIterator<Item = &StepEntry> {
        let since = CheckpointId(since);
        let is_listed = move |step: &&StepEntry| Some(step.run) == self.detailed && step.start.after >= since;
        self.steps.iter().filter(is_listed).filter(|step| step.paths().next().is_some())
    }

    /// Without its paths.
    pub fn describe(&self, step: &StepEntry) -> Step {
        let (tool, subject) = step.call.as_deref().cloned().unzip();
        Step {
            id: step.start.id.to_string(),
            run: step.run.as_run(),
            command: subject.filter(|it| !it.is_empty()).unwrap_or_else(|| step.start.command.clone()),
            tool,
            prompt: step.prompt.as_deref().map(String::from),
            started_at: timestamp(step.start.started),
            paths: Vec::new(),
            outline: Vec::new(),
            taken_back: self.taken_back.contains(&step.start.id),
        }
    }
}

impl StepEntry {
    pub fn id(&self) -> String {
        self.start.id.to_string()
    }

    /// Sorted. Temporary files are left out.
    pub fn paths(&self) -> impl Iterator<Item = &WsPath> {
        self.paths.iter().filter(|(_, (before, after))| *before || *after).map(|(path, _)| path)
    }
}
