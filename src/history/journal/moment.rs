//! The places in the journal that have names: checkpoints, the two ends of a run, and the start of a step.

use safe_workflow_fs::Time;

use super::record::{CheckpointId, Marker, Record, Seq, StepId, StepStart, timestamp};
use super::view::{View, unknown_checkpoint};
use crate::api::{Checkpoint, CheckpointKind, END_OF_RUN};
use crate::error::Result;

/// Just before the record `seq`. History knows every file as it was then.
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
        // A run ends at the first checkpoint after its guard did.
        let (mut later, mut end) = (None, None);
        for located in self.backward().take_while(|_| checkpoint.is_some() || step.is_some()) {
            let located = located?;
            match &located.record {
                Record::Step(start) if Some(start.id) == step => return Ok(Moment::of_step(located.seq, start)),
                Record::Step(start) if Some(start.id) < step => break,
                Record::Marker(marker) if Some(marker.id) <= checkpoint => {
                    if Some(marker.id) < checkpoint || (run.is_some() && marker.kind != CheckpointKind::Run) {
                        break;
                    }
                    return Ok(if is_end { end.unwrap_or_else(now) } else { Moment::of_marker(located.seq, marker) });
                }
                Record::Marker(marker) if is_end => {
                    let is_run = marker.kind == CheckpointKind::Run;
                    *(if is_run { &mut end } else { &mut later }) = Some(Moment::of_marker(located.seq, marker));
                    later.take_if(|_| is_run);
                }
                Record::Closed | Record::Crashed { .. } => end = later.take().or(end),
                // What was edited between its end and that checkpoint came after it.
                Record::RunEnded { at, .. } if is_end => {
                    let next = end.take().unwrap_or_else(now);
                    end = Some(Moment::between(next.seq, *at, next.latest, typed.trim().into(), "its end".into()));
                }
                _ => {}
            }
        }
        Err(unknown_checkpoint(typed))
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
