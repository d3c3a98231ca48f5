//! `report`: a task's evidence. The guard gives the contract, its checks and its changes, and the audit log the rest.

mod inert;
mod markdown;
mod trail;

use std::process::ExitCode;

use serde::Serialize;

use self::trail::Trail;
use super::{Global, log, output, timeline};
use crate::api::{Denied, Diff, Difference, RunInfo, Step, Steps, StepsReply};
use crate::control::protocol::{self, ReportReply};
use crate::error::{Code, Result};
use crate::guard::no_history;

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// An earlier task's id, or a run's [default: the open task, else the latest task, else the latest run]
    task: Option<String>,
}

#[derive(Serialize)]
struct FullReport {
    #[serde(flatten)]
    task: ReportReply,
    #[serde(flatten)]
    trail: Trail,
}

pub fn run(args: ReportArgs, global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    if args.task.as_deref().is_some_and(|id| id.starts_with("r-")) {
        return of_run(args.task, global)?.ok_or_else(no_history);
    }
    let task = match global.client()?.send(&protocol::Report { contract_id: args.task.clone() }) {
        Err(error) if error.code == Code::NoContract && args.task.is_none() => {
            return of_run(None, global)?.ok_or(error);
        }
        task => task?,
    };
    let trail = Trail::read(log::reader(&workspace), &task.contract)?;
    global.show(&FullReport { task, trail }, |report| {
        output::bytes(markdown::render(report).as_bytes());
        let others = &report.task.earlier_contracts;
        if !others.is_empty() {
            let latest = &others[others.len().saturating_sub(5)..];
            output::hint(format_args!("Other tasks, for `safe-workflow report TASK`: {}", super::words::list(latest)));
        }
    });
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
struct RunReport {
    run: RunInfo,
    steps: Vec<Step>,
    changes: Vec<Difference>,
    refusals: Vec<Denied>,
}

/// `None` if there has been no run.
fn of_run(id: Option<String>, global: &Global) -> Result<Option<ExitCode>> {
    let StepsReply { run: Some(run), steps, .. } = global.send(&Steps { run: id, paths: Vec::new() })? else {
        return Ok(None);
    };
    let changes = global.send(&Diff { stat: true, ..timeline::diff_of(&run.id.to_string()) })?.changes;
    let refusals = timeline::refusals(&global.workspace()?, run.id, run.started_at, run.ended_at)?;
    global.show(&RunReport { run, steps, changes, refusals }, |report| {
        output::bytes(markdown::render_run(report).as_bytes())
    });
    Ok(Some(ExitCode::SUCCESS))
}
