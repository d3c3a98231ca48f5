//! What the audit log holds about one task: the lines from its `contract/start` to its `contract/close`, and
//! the later restores that may have taken its work back.

use std::collections::HashMap;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::api::{
    Contract, Denied, DeniedCount, LogEvent, LoggedAmendment, LoggedAnswer, LoggedRestore, checkpoint_number,
};
use crate::audit::{LogLine, LogReader, parse_line};
use crate::error::Result;
use crate::text::JsonPath;

/// The longest that each list grows.
const MAX_ENTRIES: usize = 1000;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trail {
    /// Whether the log reaches back to the task's start. If not, the lists say nothing.
    pub logged: bool,
    /// In the order in which each first happened.
    pub refusals: Vec<Refused>,
    /// Refusals that are in no entry: those the log only counted, and those past the limit.
    pub refusals_omitted: u64,
    pub answers: Vec<KeptLine<LoggedAnswer>>,
    pub amendments: Vec<KeptLine<LoggedAmendment>>,
    pub restores: Vec<KeptLine<LoggedRestore>>,
    /// How many of `restores`, at its end, came after the close.
    pub restores_after_close: usize,
    /// Lines past the limit of the three lists above.
    pub events_omitted: u64,
}

/// The JSON form of the report has the whole line, and the Markdown is written from its event.
#[derive(Serialize)]
pub struct KeptLine<T> {
    #[serde(flatten)]
    pub line: LogLine,
    #[serde(skip)]
    pub event: T,
}

#[derive(Serialize)]
pub struct Refused {
    #[serde(flatten)]
    pub what: Attempt,
    pub count: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Attempt {
    #[serde(flatten)]
    pub path: JsonPath,
    pub op: String,
    pub rule: String,
    pub process: String,
}

impl Trail {
    pub fn read(mut reader: LogReader, contract: &Contract) -> Result<Self> {
        let mut trail = Self::default();
        let mut positions = HashMap::new();
        let end = contract.ended.as_ref().and_then(|ending| checkpoint_number(&ending.checkpoint_id));
        let (mut is_closed, mut has_successor) = (false, false);
        reader.read(|line| {
            let omitted = &mut trail.events_omitted;
            match parse_line(line) {
                Some(LogEvent::ContractStart { id, .. }) if id == contract.id => trail.logged = true,
                _ if !trail.logged => {}
                // Those of the runs beside its own.
                Some(LogEvent::ContractStart { .. }) if contract.run.is_some() && !is_closed => {}
                Some(LogEvent::ContractClose { id, .. }) if id != contract.id => {}
                Some(LogEvent::Denied(it)) if it.latest.run.zip(contract.run).is_some_and(|(its, own)| its != own) => {}
                Some(LogEvent::ContractStart { .. }) => (is_closed, has_successor) = (true, true),
                Some(LogEvent::ContractClose { .. }) => is_closed = true,
                // A later task's restores to its own checkpoints leave this one's work alone.
                Some(LogEvent::Restore(event))
                    if is_closed && (!has_successor || event.id.as_deref().and_then(checkpoint_number) < end) =>
                {
                    trail.restores_after_close += usize::from(trail.restores.len() < MAX_ENTRIES);
                    keep(&mut trail.restores, omitted, line, event);
                }
                _ if is_closed => {}
                Some(LogEvent::Denied(denied)) => trail.count(denied, &mut positions),
                Some(LogEvent::Answer(event)) => keep(&mut trail.answers, omitted, line, event),
                Some(LogEvent::ContractAmend(event)) => keep(&mut trail.amendments, omitted, line, event),
                Some(LogEvent::Restore(event)) => keep(&mut trail.restores, omitted, line, event),
                _ => {}
            }
            ControlFlow::Continue(())
        })?;
        Ok(trail)
    }

    fn count(&mut self, denied: DeniedCount, positions: &mut HashMap<Attempt, usize>) {
        let Denied { path, op, rule, process, .. } = denied.latest;
        let what = Attempt { path, op, rule, process };
        let total = if denied.various || (positions.len() == MAX_ENTRIES && !positions.contains_key(&what)) {
            &mut self.refusals_omitted
        } else {
            let position = *positions.entry(what.clone()).or_insert_with(|| {
                self.refusals.push(Refused { what, count: 0 });
                self.refusals.len() - 1
            });
            &mut self.refusals[position].count
        };
        *total = total.saturating_add(denied.count.unwrap_or(1));
    }
}

fn keep<T>(list: &mut Vec<KeptLine<T>>, omitted: &mut u64, line: &[u8], event: T) {
    if list.len() < MAX_ENTRIES {
        list.extend(parse_line(line).map(|line: LogLine| KeptLine { line: line.without_prev(), event }));
    } else {
        *omitted += 1;
    }
}
