//! What the audit log holds about one task: the lines from its `contract/start` to its `contract/close`.

use std::collections::HashMap;
use std::ops::ControlFlow;

use serde::Serialize;

use crate::audit::{Reader, Record};
use crate::error::Result;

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
    pub answers: Vec<Record>,
    pub amendments: Vec<Record>,
    pub restores: Vec<Record>,
    /// Lines past the limit of the three lists above.
    pub events_omitted: u64,
}

#[derive(Serialize)]
pub struct Refused {
    #[serde(flatten)]
    pub what: Attempt,
    pub count: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_bytes: Option<String>,
    pub op: String,
    pub rule: String,
    pub process: String,
}

impl Trail {
    pub fn read(mut reader: Reader, contract: &str) -> Result<Self> {
        let mut trail = Self::default();
        let mut positions = HashMap::new();
        reader.read(|line| {
            let Some(mut record) = Record::parse(line) else { return ControlFlow::Continue(()) };
            record.fields.shift_remove("prev");
            let is_ours = record.text("id") == Some(contract);
            let list = match record.kind.as_str() {
                "contract/start" if is_ours => {
                    trail.logged = true;
                    None
                }
                _ if !trail.logged => None,
                "contract/start" | "contract/close" => return ControlFlow::Break(()),
                "denied" => {
                    trail.count(&record, &mut positions);
                    None
                }
                "answer" => Some(&mut trail.answers),
                "contract/amend" => Some(&mut trail.amendments),
                "restore" => Some(&mut trail.restores),
                _ => None,
            };
            match list {
                Some(list) if list.len() < MAX_ENTRIES => list.push(record),
                Some(_) => trail.events_omitted += 1,
                None => {}
            }
            ControlFlow::Continue(())
        })?;
        Ok(trail)
    }

    fn count(&mut self, denied: &Record, positions: &mut HashMap<Attempt, usize>) {
        let [path, op, rule, process] =
            ["path", "op", "rule", "process"].map(|field| denied.text(field).unwrap_or_default().to_owned());
        let what = Attempt { path, path_bytes: denied.text("pathBytes").map(String::from), op, rule, process };
        let total = if denied.flag("various") || (positions.len() == MAX_ENTRIES && !positions.contains_key(&what)) {
            &mut self.refusals_omitted
        } else {
            let position = *positions.entry(what.clone()).or_insert_with(|| {
                self.refusals.push(Refused { what, count: 0 });
                self.refusals.len() - 1
            });
            &mut self.refusals[position].count
        };
        *total = total.saturating_add(denied.count());
    }
}
