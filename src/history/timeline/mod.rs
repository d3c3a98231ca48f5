//! The runs and their steps, and who made each change.

mod pass;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, WsPath};

use super::journal::View;
use super::journal::record::{CheckpointId, Seq, StepId, StepStart, timestamp};
use crate::api::{RunId, RunInfo, Step};
use crate::error::Result;

/// Who made a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Step(StepId),
    /// Its steps were merged, or never recorded.
    Run(CheckpointId),
    Restore,
}

/// Holds for the changes from `seq` on.
struct Origin {
    seq: Seq,
    owner: Owner,
    run: Option<CheckpointId>,
}

pub struct StepEntry {
    pub seq: Seq,
    pub start: StepStart,
    /// Its run's latest checkpoint at which `undo` stops.
    pub stop: CheckpointId,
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
    taken_back_at: FxHashMap<CheckpointId, Rc<BTreeSet<StepId>>>,
    /// The runs that have changes of no known step.
    pub merged: BTreeSet<CheckpointId>,
    origins: Vec<Origin>,
    /// The old name, the new, and whether it is a directory's.
    pub renames: Vec<(WsPath, WsPath, bool)>,
    /// The names under which each file with hard links was changed.
    pub links: FxHashMap<FileId, FxHashSet<WsPath>>,
    /// The run in which the paths of steps are known, as they are in those that worked side by side with it.
    detailed: Option<CheckpointId>,
    latest_run: Seq,
    /// For each restore of everything: from its checkpoint to its end.
    rewinds: Vec<Range<Seq>>,
}

impl Timeline {
    /// With the paths of the steps in one run: that of `id`, or the latest.
    pub fn read(view: &View<'_>, id: Option<&str>) -> Result<Self> {
        pass::read(view, id, false)
    }

    /// With the paths of every step.
    pub fn read_whole(view: &View<'_>) -> Result<Self> {
        pass::read(view, None, true)
    }

    fn index(&self, id: StepId) -> Option<usize> {
        self.steps.binary_search_by_key(&id, |step| step.start.id).ok()
    }

    pub fn step(&self, id: StepId) -> Option<&StepEntry> {
        self.steps.get(self.index(id)?)
    }

    pub fn run(&self, id: RunId) -> Option<&RunInfo> {
        self.runs.iter().rfind(|run| run.id == id)
    }

    /// The run that `id` names, or that has the step of that name.
    pub fn run_of(&self, id: &str) -> Option<RunId> {
        id.parse().ok().or_else(|| Some(self.step(StepId::parse(id)?)?.start.run.as_run()))
    }

    fn origin(&self, seq: Seq) -> Option<&Origin> {
        self.origins[..self.origins.partition_point(|origin| origin.seq <= seq)].last()
    }

    fn origins_since(&self, seq: Seq) -> impl DoubleEndedIterator<Item = &Origin> {
        self.origins[self.origins.partition_point(|origin| origin.seq < seq)..].iter()
    }

    pub fn owner(&self, seq: Seq) -> Option<Owner> {
        self.origin(seq).map(|origin| origin.owner)
    }

    pub fn run_at(&self, seq: Seq) -> Option<CheckpointId> {
        self.origin(seq)?.run
    }

    /// Whether a restore has changed anything since the latest run began.
    pub fn is_restored_since_run(&self) -> bool {
        self.origins_since(self.latest_run).any(|origin| origin.owner == Owner::Restore)
    }

    /// Whether a step has.
    pub fn is_changed_since(&self, seq: Seq) -> bool {
        self.origins_since(seq).any(|origin| matches!(origin.owner, Owner::Step(_)))
    }

    pub fn run_of_restore_after(&self, seq: Seq) -> Option<CheckpointId> {
        self.origins_since(seq).find(|origin| origin.owner == Owner::Restore)?.run
    }

    /// The spans after `seq` that a restore of everything has cancelled, itself included. Newest first.
    pub fn cancelled_since(&self, seq: Seq) -> Vec<Range<Seq>> {
        let mut spans = Vec::<Range<Seq>>::new();
        for span in self.rewinds.iter().rev() {
            if spans.last().is_none_or(|later| span.end <= later.start) {
                spans.push(span.clone());
            }
        }
        spans.retain(|span| span.start >= seq);
        spans
    }

    /// Where each of its restores began, newest first.
    pub fn restores_of(&self, run: Option<CheckpointId>) -> impl Iterator<Item = Seq> {
        let own = self.origins.iter().rev().filter(move |origin| origin.owner == Owner::Restore && origin.run == run);
        own.map(|origin| origin.seq)
    }

    pub fn taken_back_at(&self, checkpoint: CheckpointId) -> Rc<BTreeSet<StepId>> {
        self.taken_back_at.get(&checkpoint).unwrap_or(&self.taken_back).clone()
    }

    /// The run that [`Timeline::read`] was asked for.
    pub fn detailed_run(&self) -> Option<&RunInfo> {
        self.run(self.detailed?.as_run())
    }

    /// Its steps that left a change behind, and began after the checkpoint `since`.
    pub fn detailed_steps(&self, since: u64) -> impl DoubleEndedIterator<Item = &StepEntry> {
        let since = CheckpointId(since);
        let is_listed = move |step: &&StepEntry| Some(step.start.run) == self.detailed && step.start.after >= since;
        self.steps.iter().filter(is_listed).filter(|step| step.paths().next().is_some())
    }

    /// Says whether that run changed a path, or moved a directory above it. Once its steps are merged, it may have changed any.
    pub fn changed_paths(&self) -> impl Fn(&WsPath) -> bool + use<> {
        let paths: FxHashSet<_> = self.detailed_steps(0).flat_map(StepEntry::paths).cloned().collect();
        let is_own =
            |(from, to, is_dir): &&(WsPath, WsPath, bool)| *is_dir && paths.contains(from) && paths.contains(to);
        let moved = self.renames.iter().filter(is_own).flat_map(|(from, to, _)| [from.clone(), to.clone()]);
        let (moved, is_merged) = (Vec::from_iter(moved), self.detailed.is_some_and(|run| self.merged.contains(&run)));
        move |path| is_merged || paths.contains(path) || moved.iter().any(|top| path.starts_with(top))
    }

    /// The paths in which steps of several runs stand, among that run and those that worked side by side with it.
    pub fn shared_paths(&self) -> impl Iterator<Item = (&WsPath, Vec<RunId>)> {
        let mut runs = BTreeMap::<&WsPath, BTreeSet<RunId>>::new();
        for step in self.steps.iter().filter(|step| !self.taken_back.contains(&step.start.id)) {
            step.paths().for_each(|path| _ = runs.entry(path).or_default().insert(step.start.run.as_run()));
        }
        runs.into_iter().filter(|(_, runs)| runs.len() > 1).map(|(path, runs)| (path, Vec::from_iter(runs)))
    }

    /// Without its paths.
    pub fn describe(&self, step: &StepEntry) -> Step {
        let (tool, subject) = step.call.as_deref().cloned().unzip();
        Step {
            id: step.start.id.to_string(),
            run: step.start.run.as_run(),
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
