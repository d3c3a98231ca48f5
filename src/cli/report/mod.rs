//! `report`: a task's evidence. The guard gives the contract, its checks and its changes, and the audit log the rest.

mod inert;
mod markdown;
mod trail;

use std::process::ExitCode;

use serde::Serialize;

use self::trail::Trail;
use super::{Global, log, output};
use crate::control::Client;
use crate::control::protocol::{self, ReportReply};
use crate::error::Result;

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// An earlier task's id [default: the open task, else the latest]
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
    let task = Client::connect_or_open(&workspace)?.send(&protocol::Report { contract_id: args.task })?;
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
