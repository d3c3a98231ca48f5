//! `runs`, `steps`, `show` and `blame`.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use console::{Alignment, pad_str, style};
use jiff::Timestamp;
use serde::Serialize;

use super::output::{self, say};
use super::{Global, history, log, words};
use crate::api::*;
use crate::audit::{LogLine, parse_line};
use crate::error::{Code, Error, Result};
use crate::text::{self, counted};

const COMMAND_WIDTH: usize = 48;
const PATHS_SHOWN: usize = 3;
const MAX_REFUSALS: usize = 100;

#[derive(Debug, clap::Subcommand)]
pub enum TimelineCommand {
    /// List the runs, oldest first
    Runs,
    /// List what a run did, a line to a step
    ///
    /// A step is one command or tool call that changed something.
    Steps {
        /// The run [default: the latest]
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        /// Only the steps that changed these files and directories
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Show a step's or a run's command, prompt, refusals and patch
    Show {
        /// Of a step or a run
        id: String,
        /// Have installed packages and what git ignores in the patch too
        #[arg(long)]
        all: bool,
    },
    /// Say for each line of a file which step wrote it
    ///
    /// `outside` is an edit that did not go through the guard, and `before` is what the guard found there.
    Blame {
        /// A text file
        path: PathBuf,
    },
}

pub fn run(command: TimelineCommand, global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    match command {
        TimelineCommand::Runs => global.show(&global.send(&Runs {})?, show_runs),
        TimelineCommand::Steps { run, paths } => {
            let paths = history::path_arguments(&paths, &workspace, global)?;
            global.show(&global.send(&Steps { run, paths })?, show_steps);
        }
        TimelineCommand::Show { id, all } => show(id.trim(), all, &workspace, global)?,
        TimelineCommand::Blame { path } => {
            global.show(&global.send(&Blame { path: (&global.path(&workspace, &path)?).into() })?, show_blame);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show_runs(RunsReply { runs }: &RunsReply) {
    runs.is_empty().then(|| say!("No runs yet. `safe-workflow run -- AGENT` begins one."));
    output::lines(runs.iter().map(|run| {
        let prompt = run.prompt.iter().map(|prompt| format!("\n     {}", prompt_line(prompt)));
        heading(run) + &prompt.collect::<String>()
    }));
}

fn heading(run: &RunInfo) -> String {
    let took = run.ended_at.map(|end| {
        format!(" after {:#}", jiff::SignedDuration::from_secs(end.duration_since(run.started_at).as_secs()))
    });
    let facts = format!(
        "{}, {}, {}{}",
        counted(run.steps, "step"),
        counted(run.paths, "path"),
        words::run_ending(run),
        took.unwrap_or_default()
    );
    let beside = Vec::from_iter(run.beside.iter().map(ToString::to_string)).join(", ");
    let facts = if beside.is_empty() { facts } else { format!("{facts}, beside {beside}") };
    let command = text::line(&text::shorten(&run.command, COMMAND_WIDTH)).into_owned();
    format!(
        "{}  {}  {}  {}",
        style(&run.id).cyan(),
        output::time(run.started_at),
        style(command).bold(),
        style(facts).dim()
    )
}

fn prompt_line(prompt: &str) -> String {
    style(format!("> {}", text::line(prompt))).yellow().to_string()
}

fn show_steps(StepsReply { run, steps, .. }: &StepsReply) {
    let Some(run) = run else { return show_runs(&RunsReply::default()) };
    say!("{}", heading(run));
    steps
        .is_empty()
        .then(|| say!("No steps{}.", if run.steps == 0 && run.paths > 0 { " are left: they were merged" } else { "" }));
    let id_width = steps.last().map_or(0, |last| last.id.len());
    let width = steps.iter().map(|step| console::measure_text_width(&words::step_command(step))).max().unwrap_or(0);
    for turn in steps.chunk_by(|a, b| a.prompt == b.prompt) {
        let lines = turn.iter().map(|step| format!("  {}", step_line(step, id_width, width.min(COMMAND_WIDTH))));
        output::lines(turn[0].prompt.as_deref().map(prompt_line).into_iter().chain(lines));
    }
}

pub fn step_line(step: &Step, id_width: usize, width: usize) -> String {
    let command = words::step_command(step);
    let command =
        pad_str(&command, width, Alignment::Left, (console::measure_text_width(&command) > width).then_some("…"));
    let more =
        step.outline.get(PATHS_SHOWN..).filter(|rest| !rest.is_empty()).map(|rest| format!("and {} more", rest.len()));
    let paths: Vec<_> = step.outline.iter().take(PATHS_SHOWN).cloned().chain(more).collect();
    let taken_back = if step.taken_back { "  [taken back]" } else { "" };
    format!(
        "{}  {command}  {}{taken_back}",
        style(format!("{:id_width$}", step.id)).cyan(),
        style(words::list(&paths)).dim()
    )
}

/// All that a step or a run changed.
pub fn diff_of(id: &str) -> Diff {
    let only_step = id.starts_with("s-");
    let to = (!only_step).then(|| format!("{id}{END_OF_RUN}"));
    Diff { checkpoint_id: Some(id.into()), to, only_step, ..Diff::default() }
}

/// The first distinct ones that the log has between two times, less those of other runs.
pub fn refusals(workspace: &Path, run: RunId, from: Timestamp, to: Option<Timestamp>) -> Result<Vec<Denied>> {
    let mut found = Vec::<Denied>::new();
    log::reader(workspace).read(|line| {
        if let Some(LogEvent::Denied(DeniedCount { latest, .. })) = parse_line(line)
            && latest.run.is_none_or(|other| other == run)
            && parse_line(line).is_some_and(|line: LogLine| line.at >= from && to.is_none_or(|to| line.at <= to))
            && !found.iter().any(|it| (&it.path, &it.op, &it.process) == (&latest.path, &latest.op, &latest.process))
        {
            found.push(latest);
        }
        if found.len() < MAX_REFUSALS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(found)
}

#[derive(Serialize)]
struct Shown<'a> {
    run: &'a RunInfo,
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<&'a Step>,
    /// For a step, those from its start to that of the next.
    refusals: Vec<Denied>,
    #[serde(flatten)]
    diff: DiffReply,
}

fn show(id: &str, all: bool, workspace: &Path, global: &Global) -> Result<()> {
    let StepsReply { run, steps, .. } = global.send(&Steps { run: Some(id.into()), paths: Vec::new() })?;
    let run = run.ok_or_else(crate::guard::no_history)?;
    let at = steps.iter().position(|step| step.id == id);
    if at.is_none() && id != run.id.to_string() {
        return Err(Error::new(
            Code::UnknownCheckpoint,
            format!("{id} left no change behind"),
            "`steps` lists those that did.",
        ));
    }
    let (step, next) = (at.map(|at| &steps[at]), at.and_then(|at| steps.get(at + 1)));
    // A command's start is known to the tick.
    let start = |step: &Step| step.started_at - jiff::SignedDuration::from_millis(10);
    let refusals = refusals(workspace, run.id, step.map_or(run.started_at, start), next.map(start).or(run.ended_at))?;
    let diff = global.send(&Diff { source: !all, ..diff_of(id) })?;
    global.show(&Shown { run: &run, step, refusals, diff }, |shown| {
        say!("{}", heading(&run));
        output::lines(step.map_or(run.prompt.as_deref(), |step| step.prompt.as_deref()).map(prompt_line));
        output::lines(step.map(|step| step_line(step, 0, console::measure_text_width(&words::step_command(step)))));
        output::lines(shown.refusals.iter().map(|Denied { op, path, process, rule, .. }| {
            format!(
                "{} {} {path} by {}: {}",
                style("refused meanwhile:").red(),
                text::line(op),
                text::line(process),
                text::line(rule)
            )
        }));
        say!();
        history::show_patch(Vec::new(), &shown.diff);
    });
    Ok(())
}

fn show_blame(BlameReply { lines, steps }: &BlameReply) {
    let (width, digits) = (lines.iter().map(|line| line.step.len()).max().unwrap_or(0), lines.len().to_string().len());
    output::lines(lines.iter().map(|BlamedLine { line, step, text }| {
        let who = style(format!("{step:width$}"));
        let who = if step == "before" {
            who.dim()
        } else if step == "outside" {
            who.yellow()
        } else {
            who.cyan()
        };
        format!("{who} {} {}", style(format!("{line:digits$}")).dim(), text::block(text))
    }));
    steps.first().inspect(|_| say!());
    output::lines(
        steps
            .iter()
            .map(|step| format!("{} {}", style(format!("{:width$}", step.id)).cyan(), words::step_command(step))),
    );
}
