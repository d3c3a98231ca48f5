//! The one pass over the journal that makes a [`Timeline`].

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{Kind, Time};
use xxhash_rust::xxh3::xxh3_64;

use super::{Origin, Owner, StepEntry, Timeline};
use crate::api::{CheckpointKind, RunEnding, RunInfo};
use crate::error::Result;
use crate::history::journal::record::{
    Change, CheckpointId, Marker, Record, RestoreNote, Seq, StepId, StepStart, timestamp,
};
use crate::history::journal::{Located, View, unknown_checkpoint};

/// An agent can announce this many tool calls before the first of them changes anything.
const PARALLEL_CALLS: usize = 16;

#[derive(Default)]
struct Pass {
    timeline: Timeline,
    /// The run that is asked for, or a step of it.
    wanted: (Option<CheckpointId>, Option<StepId>),
    keeps_all_paths: bool,
    /// The latest run that began alone, and those that have joined it.
    runs: BTreeMap<CheckpointId, RunPass>,
    /// What the latest `Joining` and `MarkedFor` say of the marker after them.
    joining: Option<(CheckpointId, Vec<CheckpointId>)>,
    marked_for: Option<(CheckpointId, CheckpointId)>,
    markers: FxHashMap<CheckpointId, Seq>,
    /// The ends of the restores that `redo` has not taken back.
    restores: Vec<Seq>,
}

/// What has to be remembered of one run.
#[derive(Default)]
struct RunPass {
    /// Among the timeline's runs.
    index: usize,
    prompt: Option<Rc<str>>,
    /// Those since the prompt.
    calls: Vec<(Time, Rc<(String, String)>)>,
    stop: CheckpointId,
    /// Its paths by their hashes, as in [`StepEntry`].
    paths: FxHashMap<u64, (bool, bool)>,
}

pub fn read(view: &View<'_>, id: Option<&str>, keeps_all_paths: bool) -> Result<Timeline> {
    let wanted = (id.and_then(CheckpointId::of_run), id.and_then(StepId::parse));
    let mut pass = Pass { wanted, keeps_all_paths, ..Pass::default() };
    for located in view.forward() {
        let Located { seq, record, .. } = located?;
        pass.take(seq, record);
    }
    if id.is_none() {
        pass.wanted.0 = pass.runs.keys().next_back().copied();
    }
    pass.finish_runs();
    id.filter(|_| pass.timeline.detailed.is_none()).map_or(Ok(pass.timeline), |id| Err(unknown_checkpoint(id)))
}

impl Pass {
    fn finish_runs(&mut self) {
        let (timeline, runs) = (&mut self.timeline, std::mem::take(&mut self.runs));
        for run in runs.values() {
            timeline.runs[run.index].paths = run.paths.values().filter(|(before, after)| *before || *after).count();
        }
        let wanted = self.wanted.0.or_else(|| Some(timeline.step(self.wanted.1?)?.start.run));
        if wanted.is_some_and(|wanted| runs.contains_key(&wanted)) {
            timeline.detailed = wanted;
        } else if !self.keeps_all_paths {
            let ended = timeline.steps.iter_mut().rev().take_while(|step| runs.contains_key(&step.start.run));
            ended.for_each(|step| step.paths.clear());
        }
    }

    fn info(&mut self, run: CheckpointId) -> Option<&mut RunInfo> {
        self.timeline.runs.get_mut(self.runs.get(&run)?.index)
    }

    fn latest_run(&self) -> CheckpointId {
        self.runs.keys().next_back().copied().unwrap_or_default()
    }

    fn end_all(&mut self, state: RunEnding, at: Option<Time>) {
        let first = self.runs.values().next().map_or(0, |run| run.index);
        for run in self.timeline.runs[first..].iter_mut().filter(|run| run.state == RunEnding::Running) {
            (run.state, run.ended_at) = (state, at.map(timestamp));
        }
    }

    fn take(&mut self, seq: Seq, record: Record) {
        let (latest, timeline) = (self.latest_run(), &mut self.timeline);
        match record {
            Record::Marker(marker) => self.take_marker(seq, marker),
            Record::Change(change) => self.take_change(&change),
            Record::Step(start) if timeline.steps.last().is_none_or(|last| last.start.id < start.id) => {
                self.take_step(seq, start);
            }
            Record::StepRenamed { id, command } => {
                timeline.index(id).into_iter().for_each(|at| timeline.steps[at].start.command.clone_from(&command));
            }
            Record::Origin { run, step, .. } => {
                // A run whose start was merged away is a part of the one before.
                let run = run.map(|run| if self.runs.contains_key(&run) || step.is_none() { run } else { latest });
                let merged = Owner::Run(run.unwrap_or(latest));
                let known = |id| if timeline.index(id).is_some() { Owner::Step(id) } else { merged };
                timeline.origins.push(Origin { seq, owner: step.map_or(Owner::Restore, known), run });
            }
            Record::Reverted(ids) => Rc::make_mut(&mut timeline.taken_back).extend(ids),
            Record::Reinstated(ids) => ids.iter().for_each(|id| _ = Rc::make_mut(&mut timeline.taken_back).remove(id)),
            Record::Joining { run, beside } => self.joining = Some((run, beside)),
            Record::MarkedFor { marker, run } => self.marked_for = Some((marker, run)),
            Record::RunBegan { command, .. } => {
                if let Some(run) = timeline.runs.last_mut().filter(|run| run.state == RunEnding::Running) {
                    run.command = command;
                }
            }
            Record::RunEnded { run, at, status } => {
                if let Some(run) = self.info(run) {
                    (run.state, run.ended_at, run.exit_code) = (RunEnding::Ended, Some(timestamp(at)), status);
                }
            }
            Record::Closed => self.end_all(RunEnding::Ended, None),
            Record::Crashed { until } => self.end_all(RunEnding::Died, Some(until)),
            _ => {}
        }
    }

    fn take_step(&mut self, seq: Seq, start: StepStart) {
        let Some(run) = self.runs.get(&start.run) else { return };
        self.timeline.runs[run.index].steps += 1;
        let calls = || run.calls.iter().rev().filter(|(at, _)| *at <= start.started).map(|(_, call)| call);
        let named = calls().take(PARALLEL_CALLS).find(|call| call.1 == start.command);
        let (call, prompt) = (named.or_else(|| calls().next()).cloned(), run.prompt.clone());
        self.timeline.steps.push(StepEntry { seq, start, stop: run.stop, call, prompt, paths: BTreeMap::new() });
    }

    fn take_marker(&mut self, seq: Seq, Marker { id, kind, label, at, restore, .. }: Marker) {
        let timeline = &mut self.timeline;
        match restore {
            Some(RestoreNote::Ended { redo: false, .. }) => self.restores.push(seq),
            Some(RestoreNote::Ended { same_as, .. }) => {
                let taken_out = self.restores.pop().filter(|_| same_as.is_none());
                timeline.rewinds.retain(|span| Some(span.end) != taken_out);
            }
            _ => {}
        }
        if let Some(RestoreNote::Ended { same_as: Some(target), .. }) = restore {
            timeline.rewinds.extend(self.markers.get(&target).map(|&start| start..seq));
            timeline.taken_back = timeline.taken_back_at(target);
            let later = timeline.steps.iter().rev().take_while(|step| step.start.after >= target);
            Rc::make_mut(&mut timeline.taken_back).extend(later.map(|step| step.start.id));
        }
        self.markers.insert(id, seq);
        timeline.taken_back_at.insert(id, timeline.taken_back.clone());
        if kind == CheckpointKind::Run {
            return self.begin_run(seq, id, label, at);
        }
        let whose = self.marked_for.filter(|(marker, _)| *marker == id).map_or(self.latest_run(), |(_, run)| run);
        let Some(run) = self.runs.get_mut(&whose) else { return };
        let (what, detail) = label.split_once(": ").unwrap_or((&label, ""));
        // All that one prompt led to goes together.
        if kind != CheckpointKind::AfterRestore && (kind != CheckpointKind::Auto || run.prompt.is_none()) {
            run.stop = id;
        }
        if kind == CheckpointKind::Prompt {
            (run.prompt, run.calls) = (Some(detail.into()), Vec::new());
            self.timeline.runs[run.index].prompt.get_or_insert_with(|| detail.into());
        } else if let (CheckpointKind::Auto, Some(tool)) = (kind, what.strip_prefix("before ")) {
            run.calls.push((at, Rc::new((tool.into(), detail.into()))));
        }
    }

    fn begin_run(&mut self, seq: Seq, id: CheckpointId, command: String, at: Time) {
        let beside = self.joining.take().filter(|(run, _)| *run == id).map(|(_, beside)| beside).unwrap_or_default();
        beside.is_empty().then(|| self.finish_runs());
        beside.iter().for_each(|other| _ = self.info(*other).map(|other| other.beside.push(id.as_run())));
        let timeline = &mut self.timeline;
        self.runs.insert(id, RunPass { index: timeline.runs.len(), stop: id, ..RunPass::default() });
        timeline.origins.push(Origin { seq, owner: Owner::Run(id), run: Some(id) });
        timeline.latest_run = seq;
        timeline.runs.push(RunInfo {
            id: id.as_run(),
            command,
            prompt: None,
            started_at: timestamp(at),
            ended_at: None,
            state: RunEnding::Running,
            exit_code: None,
            steps: 0,
            paths: 0,
            beside: beside.into_iter().map(CheckpointId::as_run).collect(),
        });
    }

    fn take_change(&mut self, change: &Change) {
        let timeline = &mut self.timeline;
        if let Change::Rename { from, to, before, .. } = change {
            timeline.renames.push((from.clone(), to.clone(), before.kind == Kind::Directory));
        }
        if let Some(before) = change.before().filter(|before| before.has_other_names()) {
            timeline.links.entry(before.file).or_default().insert(change.path().clone());
        }
        let Some(&Origin { owner, run: Some(run), .. }) = timeline.origins.last() else { return };
        let step = match owner {
            Owner::Restore => return,
            Owner::Run(run) => (timeline.merged.insert(run), None).1,
            Owner::Step(id) => timeline.index(id),
        };
        let Some(run) = self.runs.get_mut(&run) else { return };
        for path in change.paths() {
            let presence = change.presence(path);
            run.paths.entry(xxh3_64(path.as_bytes())).or_insert(presence).1 = presence.1;
            step.into_iter()
                .for_each(|at| timeline.steps[at].paths.entry(path.clone()).or_insert(presence).1 = presence.1);
        }
    }
}
