//! The places in the journal that have names: checkpoints, the two ends of a run, and the start of a step.

use safe_workflow_fs::Time;

use super::record::{CheckpointId, Marker, Record, Seq, StepId, StepStart, timestamp};
use super::view::{View, unknown_checkpoint};
use crate::api::{Checkpoint, CheckpointKind, END_OF_RUN, RunId};
use crate::error::Result;

/// Just before the record `seq`. History knows every file as it was then.
#[derive(Clone)]
pub struct Moment {
    pub seq: Seq,
    pub at: Time,
    /// The checkpoint that it is, or else the one before it.
    pub latest: CheckpointId,
    pub is_checkpoint: bool,
    /// As people are shown it.
    pub shown: Checkpoint,
}

impl Moment {
    pub fn of_marker(seq: Seq, marker: &Marker) -> Self {
        Self { seq, at: marker.at, latest: marker.id, is_checkpoint: true, shown: marker.checkpoint() }
    }

    pub fn of_step(seq: Seq, step: &StepStart) -> Self {
        Self::between(seq, step.at, step.after, step.id.to_string(), format!("before {}", step.command))
    }

    fn between(seq: Seq, at: Time, latest: CheckpointId, id: String, label: String) -> Self {
        let (created_at, kind) = (timestamp(at), CheckpointKind::Auto);
        let shown = Checkpoint { id, label, created_at, kind, entries: Vec::new(), entries_omitted: 0 };
        Self { seq, at, latest, is_checkpoint: false, shown }
    }
}

impl View<'_> {
    /// The moment for an id as someone typed it.
    pub fn moment(&self, typed: &str) -> Result<Moment> {
        let (id, is_end) = typed.trim().strip_suffix(END_OF_RUN).map_or((typed, false), |run| (run, true));
        let (run, step) = (CheckpointId::of_run(id), StepId::parse(typed));
        let checkpoint = run.or(CheckpointId::parse(typed)).filter(|id| *id <= self.end().latest);
        let now =
            || Moment::between(self.end().next_seq, Time::now(), self.end().latest, typed.trim().into(), "now".into());
        // A run ends at the first checkpoint after it or its guard did, and at the latest where one begins alone.
        let (mut next, mut end, mut end_before, mut own_end) = (None::<Moment>, None, None, None);
        for located in self.backward().take_while(|_| checkpoint.is_some() || step.is_some()) {
            let located = located?;
            match &located.record {
                Record::Step(start) if Some(start.id) == step => return Ok(Moment::of_step(located.seq, start)),
                Record::Step(start) if Some(start.id) < step => break,
                Record::Marker(marker) if Some(marker.id) <= checkpoint => {
                    if Some(marker.id) < checkpoint || (run.is_some() && marker.kind != CheckpointKind::Run) {
                        break;
                    }
                    let end = || own_end.or(end).unwrap_or_else(now);
                    return Ok(if is_end { end() } else { Moment::of_marker(located.seq, marker) });
                }
                Record::Marker(marker) if is_end => {
                    next = Some(Moment::of_marker(located.seq, marker));
                    if marker.kind == CheckpointKind::Run {
                        end_before = std::mem::replace(&mut end, next.clone());
                    }
                }
                Record::Joining { .. } => end = end_before.take(),
                Record::Closed | Record::Crashed { .. } => end = next.clone(),
                // What was edited between its end and that checkpoint came after it.
                Record::RunEnded { run: ended, at, .. } if is_end && Some(*ended) == run => {
                    let Moment { seq, latest, .. } = next.clone().unwrap_or_else(now);
                    own_end = Some(Moment::between(seq, *at, latest, typed.trim().into(), "its end".into()));
                }
                _ => {}
            }
        }
        Err(unknown_checkpoint(typed))
    }

    /// `run` or else the latest, if another run was under way at some time when it was.
    pub fn side_by_side(&self, run: Option<RunId>) -> Result<Option<RunId>> {
        let (mut wanted, mut has_begun) = (run.map(CheckpointId::from), false);
        for located in self.backward() {
            match located?.record {
                Record::Joining { run, beside } if wanted.is_some_and(|it| it == run || beside.contains(&it)) => {
                    return Ok(wanted.map(CheckpointId::as_run));
                }
                _ if has_begun => break,
                Record::Marker(Marker { id, kind: CheckpointKind::Run, .. }) => {
                    has_begun = id <= *wanted.get_or_insert(id)
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The newest step that was ever made.
    pub fn latest_step(&self) -> Result<StepId> {
        let mut latest = StepId::default();
        for located in self.backward() {
            match located?.record {
                Record::Step(StepStart { id, .. }) | Record::RunBegan { latest: id, .. } => return Ok(latest.max(id)),
                // The starts of steps go when they are merged.
                Record::Origin { step: Some(id), .. } => latest = latest.max(id),
                _ => {}
            }
        }
        Ok(latest)
    }
}
