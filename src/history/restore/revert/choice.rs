//! Which changes are to be taken out.

use std::collections::BTreeSet;

use crate::api::{END_OF_RUN, RunId};
use crate::error::{Code, Error, Result};
use crate::history::journal::record::{CheckpointId, Seq, StepId};
use crate::history::journal::{Moment, View, unknown_checkpoint};
use crate::history::restore::target::nothing_to;
use crate::history::timeline::{Owner, StepEntry, Timeline};

pub struct Choice {
    /// None of them came before this.
    pub first: Option<Moment>,
    pub is_chosen: Box<dyn Fn(Seq) -> bool>,
    /// The steps that are taken back by it, and those that stand again.
    pub steps: Vec<StepId>,
    pub reinstated: Vec<StepId>,
    /// Whether some that were named are left out, because they have been taken back.
    pub has_skipped: bool,
    /// If they are all one run's.
    pub run: Option<RunId>,
}

impl Choice {
    /// The steps and runs with these ids.
    pub fn named(view: &View<'_>, ids: &[String]) -> Result<Self> {
        let timeline = Timeline::read(view, None)?;
        let (mut steps, mut runs, mut starts) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let mut merged_runs = Vec::new();
        for id in ids {
            if let Some(step) = StepId::parse(id) {
                let step = timeline.step(step).ok_or_else(|| unknown_checkpoint(id))?;
                starts.push(Moment::of_step(step.seq, &step.start));
                steps.insert(step.start.id);
                runs.insert(step.start.run);
                continue;
            }
            let (run, start) = (CheckpointId::of_run(id).ok_or_else(|| neither(id))?, view.moment(id)?);
            if timeline.merged.contains(&run) {
                let end = view.moment(&format!("{}{END_OF_RUN}", run.as_run()))?.seq;
                let is_alone = timeline.run(run.as_run()).is_some_and(|run| run.beside.is_empty());
                merged_runs.push((start.seq..end, (!is_alone).then_some(run)));
            }
            starts.push(start);
            steps.extend(timeline.steps.iter().filter(|step| step.start.run == run).map(|step| step.start.id));
            runs.insert(run);
        }
        // What a restore has taken back already would collide with that restore.
        let has_skipped = !steps.is_disjoint(&timeline.taken_back);
        steps.retain(|id| !timeline.taken_back.contains(id));
        let standing = steps.iter().copied().collect();
        // Of a run that has been merged, history knows only the two ends, so its restores go with it.
        let is_chosen = Box::new(move |seq| {
            let is_its_own = |run: &Option<_>| run.is_none() || *run == timeline.run_at(seq);
            matches!(timeline.owner(seq), Some(Owner::Step(id)) if steps.contains(&id))
                || merged_runs.iter().any(|(span, run)| span.contains(&seq) && is_its_own(run))
        });
        let run = runs.first().filter(|_| runs.len() == 1).map(|run| run.as_run());
        let first = starts.into_iter().min_by_key(|moment| moment.seq);
        Ok(Self { first, is_chosen, steps: standing, reinstated: Vec::new(), has_skipped, run })
    }

    /// What `run` did after the moment `id`, or else after the stop before its latest step that stands.
    pub fn of_run(view: &View<'_>, run: RunId, id: Option<&str>) -> Result<Self> {
        let timeline = Timeline::read(view, Some(&run.to_string()))?;
        let stop = || {
            let standing = timeline.detailed_steps(0).rfind(|step| !timeline.taken_back.contains(&step.start.id));
            let merged = timeline.merged.get(&run.into());
            let stop = standing.map(|step| step.stop).or(merged.copied());
            stop.map(|stop| stop.to_string()).ok_or_else(|| nothing_to("undo", &format!("No step of {run} is left.")))
        };
        let first = view.moment(&id.map_or_else(stop, |id| Ok(id.into()))?)?;
        let (cancelled, then) = (timeline.cancelled_since(first.seq), timeline.taken_back_at(first.latest));
        let counts = |seq: Seq| seq >= first.seq && !cancelled.iter().any(|span| span.contains(&seq));
        let has_turned = |step: &StepEntry| {
            step.seq < first.seq && then.contains(&step.start.id) != timeline.taken_back.contains(&step.start.id)
        };
        if timeline.restores_of(None).any(counts) && timeline.detailed_steps(0).any(has_turned) {
            let id = &first.shown.id;
            let message = format!("a restore of all runs came after {id}, and cannot be taken back for {run} alone");
            return Err(Error::new(Code::Conflict, message, "Tell the person.")
                .for_operator(format!("`safe-workflow restore {id}` takes all runs there.")));
        }
        Ok(Self::since(timeline, Some(run.into()), first, false))
    }

    /// For `redo`. `None` unless runs side by side have gone on since `undo_point`, and would lose that work.
    pub fn of_restore(view: &View<'_>, undo_point: &Moment) -> Result<Option<Self>> {
        let timeline = view.side_by_side(None)?.map(|_| Timeline::read(view, None)).transpose()?;
        Ok(timeline.filter(|timeline| timeline.is_changed_since(undo_point.seq)).map(|timeline| {
            let run = timeline.run_of_restore_after(undo_point.seq);
            Self::since(timeline, run, undo_point.clone(), true)
        }))
    }

    /// With no `run`, the restores that are no run's.
    fn since(timeline: Timeline, run: Option<CheckpointId>, first: Moment, keeps_steps: bool) -> Self {
        let (start, then) = (first.seq, timeline.taken_back_at(first.latest));
        let (mut steps, mut reinstated) = (Vec::new(), Vec::new());
        for step in timeline.steps.iter().filter(|step| run.is_none() || Some(step.start.run) == run) {
            let (id, is_gone) = (step.start.id, timeline.taken_back.contains(&step.start.id));
            match if step.seq < start { then.contains(&id) } else { is_gone || !keeps_steps } {
                true => steps.extend((!is_gone).then_some(id)),
                false => reinstated.extend(is_gone.then_some(id)),
            }
        }
        // A restore that reaches further back has taken all of a run's later work too.
        let cancelled = timeline.cancelled_since(if run.is_some() { Seq(0) } else { start });
        let counts = move |seq: &Seq| *seq >= start && !cancelled.iter().any(|span| span.contains(seq));
        // A step and the restore that took it back go together, or both stay.
        let latest_restore = timeline.restores_of(run).find(&counts);
        let is_chosen = Box::new(move |seq| {
            let goes = match timeline.owner(seq) {
                Some(Owner::Step(id)) if timeline.taken_back.contains(&id) => Some(seq) < latest_restore,
                Some(Owner::Restore) => true,
                _ => !keeps_steps,
            };
            goes && counts(&seq) && timeline.run_at(seq) == run
        });
        Self {
            first: Some(first),
            is_chosen,
            steps,
            reinstated,
            has_skipped: false,
            run: run.map(CheckpointId::as_run),
        }
    }
}

fn neither(id: &str) -> Error {
    let message = format!("{:?} is neither a step nor a run", crate::text::shorten(id, 80));
    Error::new(Code::UnknownCheckpoint, message, "Use ids that `steps` gave, such as s-7.")
        .for_operator("`safe-workflow steps` and `safe-workflow runs` list them. Paths come after `--`.")
}
