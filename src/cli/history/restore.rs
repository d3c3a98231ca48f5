//! `restore`, `revert`, `undo` and `redo`.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use console::style;
use indicatif::{ProgressBar, ProgressStyle};

use crate::api::OnConflict;
use crate::cli::output::{self, say};
use crate::cli::{Global, words};
use crate::control::protocol::{Event, LAST_RUN, LAST_STEP, Op, Restore, RestoreReply, Revert};
use crate::error::Result;
use crate::text::{self, counted};

/// A restore that is over sooner shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(300);
/// The most paths that a restore lists. A dry run lists them all.
const PATHS_LISTED: usize = 20;

#[derive(Debug, clap::Args)]
pub struct RestoreArgs {
    /// The id of a checkpoint, a run, a step or a version, or `start`: the beginning of the open contract, else of the latest run
    pub id: String,
    /// Restore only these files and directories
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub options: RestoreOptions,
}

#[derive(Debug, clap::Args)]
pub struct RevertArgs {
    /// Of steps and runs
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Only in these files and directories
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    options: RestoreOptions,
}

#[derive(Debug, clap::Args)]
pub struct UndoArgs {
    /// Take back one whole run, and keep what later ones did [default: the latest]
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = LAST_RUN, conflicts_with = "step")]
    run: Option<String>,
    /// Take back the latest step
    #[arg(long)]
    step: bool,
    #[command(flatten)]
    options: RestoreOptions,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct RestoreOptions {
    /// Say what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// What to do with paths whose later or outside changes cannot be merged
    #[arg(long, value_enum, default_value_t, value_name = "CHOICE")]
    on_conflict: OnConflict,
}

pub fn run(id: &str, paths: &[PathBuf], options: &RestoreOptions, global: &Global) -> Result<ExitCode> {
    let RestoreOptions { dry_run, on_conflict } = *options;
    let paths = super::path_arguments(paths, &global.workspace()?, global)?;
    let request = Restore { checkpoint_id: id.to_owned(), paths, dry_run, on_conflict };
    let reply =
        send(&request, global).map_err(|error| super::mistaken_path(error, id, &format!("restore start {id}")))?;
    global.show(&reply, |reply| show(reply, id, None, !request.paths.is_empty(), on_conflict));
    Ok(ExitCode::SUCCESS)
}

pub fn undo(args: &UndoArgs, global: &Global) -> Result<ExitCode> {
    match args.run.as_deref().or(args.step.then_some(LAST_STEP)) {
        Some(id) => revert(RevertArgs { ids: vec![id.into()], paths: Vec::new(), options: args.options }, global),
        None => run("undo", &[], &args.options, global),
    }
}

pub fn revert(RevertArgs { ids, paths, options }: RevertArgs, global: &Global) -> Result<ExitCode> {
    let paths = super::path_arguments(&paths, &global.workspace()?, global)?;
    take_out(
        &Revert { ids, paths, hunks: Vec::new(), dry_run: options.dry_run, on_conflict: options.on_conflict },
        global,
    )
}

pub fn take_out(request: &Revert, global: &Global) -> Result<ExitCode> {
    let reply = send(request, global)?;
    let what = match &request.ids[..] {
        _ if !request.hunks.is_empty() => "what you dropped".into(),
        [id] if id == LAST_RUN => "the latest run".into(),
        [id] if id == LAST_STEP => reply.checkpoint.id.clone(),
        ids => ids.join(", "),
    };
    global.show(&reply, |reply| {
        show(reply, "", Some(&text::line(&what)), !request.paths.is_empty(), request.on_conflict)
    });
    Ok(ExitCode::SUCCESS)
}

fn send(request: &impl Op<Reply = RestoreReply>, global: &Global) -> Result<RestoreReply> {
    let (began, mut bar) = (Instant::now(), None);
    let reply = global.client()?.send_with(request, &mut |event| match event {
        Event::Progress { done, total } if began.elapsed() > BAR_DELAY => {
            let look = ProgressStyle::with_template("Restoring {wide_bar} {percent:>3}%")
                .unwrap_or(ProgressStyle::default_bar());
            bar.get_or_insert_with(|| ProgressBar::new(total as u64).with_style(look)).set_position(done as u64);
        }
        Event::Waiting { question } => {
            output::hint(format!("Waiting for a person to answer question {}.", question.id))
        }
        _ => {}
    });
    bar.inspect(ProgressBar::finish_and_clear);
    reply
}

/// `taken_out` is what a revert is about.
fn show(reply: &RestoreReply, asked_for: &str, taken_out: Option<&str>, is_partial: bool, on_conflict: OnConflict) {
    let would_be_refused = on_conflict == OnConflict::Refuse && !reply.conflicts.is_empty();
    let RestoreReply { checkpoint, changes, conflicts, dry_run, .. } = reply;
    let target = match asked_for.starts_with("v-") {
        true => format!("version {}", text::line(asked_for)),
        false => format!("{} ({})", checkpoint.id, text::line(&checkpoint.label)),
    };
    let total = changes.len() + reply.changes_omitted;
    match (total, dry_run) {
        (0, _) if let Some(what) = taken_out => say!("Nothing of {what} can be taken out."),
        (_, true) if let Some(what) = taken_out => say!("Would take {what} out of {}:", counted(total, "path")),
        (_, false) if let Some(what) = taken_out => say!("Took {what} out of {}:", counted(total, "path")),
        (0, _) if !conflicts.is_empty() => say!("Nothing but conflicts to restore to {target}."),
        (0, _) if is_partial => {
            say!("Nothing to restore: the guard has recorded no change to those paths since {target}.")
        }
        (0, _) => say!("Nothing to restore: the guard has recorded no change that still differs from {target}."),
        (_, true) => say!("Would restore {} to {target}:", counted(total, "path")),
        (_, false) => say!("Restored {} to {target}:", counted(total, "path")),
    }
    let (mut shown, gits) = words::apart_from_git(changes);
    let listed_below: HashSet<_> = conflicts.iter().map(|conflict| &conflict.path).chain(&reply.merged).collect();
    shown.retain(|change| !listed_below.contains(&change.path));
    let room = if *dry_run { usize::MAX } else { PATHS_LISTED };
    let items = words::outline(&shown, room);
    output::lines(items.iter().map(|item| {
        format!("  {:<10}  {}", words::letter(item.status).1.paint(words::restore_verb(item.status)), item.text)
    }));
    let more = shown.len() + reply.changes_omitted - items.iter().map(|item| item.paths).sum::<usize>();
    output::lines(words::remainder(shown.len(), more, gits).map(|rest| format!("  {rest}")));
    let merge = style("merge     ").cyan();
    let whose = if reply.is_selective { "the other" } else { "your" };
    output::lines(reply.merged.iter().map(|path| format!("  {merge}  {path}: {whose} edits in it stay")));
    output::lines(conflicts.iter().map(|conflict| {
        let outcome = match conflict.kept {
            _ if would_be_refused => "conflict  ",
            true => "keep      ",
            false => "overwrite ",
        };
        let sides = conflict
            .sides
            .iter()
            .flat_map(|sides| sides.lines(reply.is_selective))
            .map(|line| format!("\n    {}", text::line(&line)));
        format!("  {}  {}: {}{}", style(outcome).magenta(), conflict.path, conflict.reason, sides.collect::<String>())
    }));
    reply.notes.iter().for_each(|note| say!("{}", text::line(note)));
    if total > 0 && !is_partial && !asked_for.starts_with("v-") {
        say!("{}", style("Scratch, such as build output, is left as it is.").dim());
    }
    if would_be_refused {
        say!("With conflicts, nothing is restored unless you add `--on-conflict keep` or `--on-conflict overwrite`.");
    }
    match &reply.undo_checkpoint_id {
        Some(id) if total > 0 && (asked_for == "redo" || output::is_inside_run()) => {
            say!("The files as they were just before are {id}.")
        }
        Some(id) if total > 0 => say!("To take this back: safe-workflow redo (or restore {id})"),
        _ => {}
    }
}
