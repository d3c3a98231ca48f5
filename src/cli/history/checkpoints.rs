//! `checkpoints`.

use std::process::ExitCode;

use console::style;

use crate::api::Checkpoint;
use crate::cli::Global;
use crate::cli::output::{self, say};
use crate::control::protocol::{Checkpoints, CheckpointsReply};
use crate::error::Result;
use crate::text::{self, counted};

#[derive(Debug, clap::Args)]
pub struct CheckpointsArgs {
    /// List only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

pub fn run(args: &CheckpointsArgs, global: &Global) -> Result<ExitCode> {
    let reply = global.send(&Checkpoints { limit: args.limit })?;
    global.show(&reply, show);
    Ok(ExitCode::SUCCESS)
}

fn show(reply: &CheckpointsReply) {
    if reply.checkpoints.is_empty() && reply.legacy.is_empty() {
        return say!("No checkpoints yet. `safe-workflow run` and `safe-workflow mount` begin with one.");
    }
    let width = reply.checkpoints.iter().chain(&reply.legacy).map(|checkpoint| checkpoint.id.len()).max().unwrap_or(0);
    let row = |checkpoint: &Checkpoint, detail: String| {
        let id = style(format!("{:width$}", text::line(&checkpoint.id))).cyan();
        say!("{id}  {}  {}{}", output::time(checkpoint.created_at), text::line(&checkpoint.label), style(detail).dim());
    };
    for checkpoint in &reply.checkpoints {
        let start = if reply.start.as_ref() == Some(&checkpoint.id) { "  [start]" } else { "" };
        row(checkpoint, format!("{start}{}", preceded_by(checkpoint)));
    }
    reply.legacy.iter().for_each(|checkpoint| row(checkpoint, "  [dsh-safe-workflow]".into()));
}

fn preceded_by(checkpoint: &Checkpoint) -> String {
    match (&checkpoint.entries[..], checkpoint.entries.len() + checkpoint.entries_omitted) {
        (_, 0) => String::new(),
        ([only], 1) => format!("  after a change to {}", only.path),
        (_, count) => format!("  after changes to {}", counted(count, "path")),
    }
}
