//! `diff`: the patch byte for byte into a pipe, and coloured and escaped on a terminal.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use console::{Style, measure_text_width, style};

use crate::api::{ChangeKind, Difference, Event};
use crate::cli::output::{self, note, say};
use crate::cli::{Global, words};
use crate::control::protocol::{Diff, DiffReply};
use crate::error::Result;
use crate::text::{self, counted};

const BAR_WIDTH: usize = 30;
const MAX_NAME_WIDTH: usize = 60;
const OMISSIONS_NAMED: usize = 5;

#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    /// A checkpoint, or the moment before a run or a step [default: start]
    from: Option<String>,
    /// Another [default: the files as they are now]
    to: Option<String>,
    /// List the paths with their line counts, in place of the patch
    #[arg(long)]
    stat: bool,
    /// Leave out installed packages, what git ignores and git's own files
    #[arg(long)]
    source: bool,
    /// Only these files and directories
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(args: DiffArgs, global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    let paths = super::path_arguments(&args.paths, &workspace, global)?;
    let request = Diff {
        checkpoint_id: args.from,
        to: args.to,
        paths,
        stat: args.stat,
        source: args.source,
        only_step: false,
        in_parts: !global.json,
    };
    // The parts are kept and not printed, since the guard would not wait for a pager.
    let mut parts = Vec::new();
    let on_event = &mut |event| {
        if let Event::Patch { bytes } = event {
            parts.push(BASE64_STANDARD.decode(bytes).unwrap_or_default());
        }
    };
    let reply = global.client()?.send_with(&request, on_event).map_err(|error| {
        let last = request.to.as_ref().or(request.checkpoint_id.as_ref()).map_or("", String::as_str);
        super::mistaken_path(error, last, &format!("diff -- {last}"))
    })?;
    global.show(&reply, |reply| if args.stat { show_stat(reply) } else { show_patch(parts, reply) });
    Ok(ExitCode::SUCCESS)
}

/// Each part holds whole files.
pub fn show_patch(parts: Vec<Vec<u8>>, reply: &DiffReply) {
    for part in parts.into_iter().chain([reply.exact_patch()]) {
        if std::io::stdout().is_terminal() {
            show_coloured(&String::from_utf8_lossy(&part))
        } else {
            output::bytes(&part)
        }
    }
    let parents = words::parent_directories(&reply.changes);
    let mut omissions = reply.changes.iter().filter_map(|change| Some((&change.path, omission(change, &parents)?)));
    for (path, why) in omissions.by_ref().take(OMISSIONS_NAMED) {
        note!("not in the patch: {path} ({why})");
    }
    if let more @ 1.. = omissions.count() {
        note!("not in the patch: {more} more; --stat lists them");
    }
    if reply.patch_truncated {
        output::warning("the patch is cut short; name fewer paths after `--`");
    }
}

/// Why a change is not in the patch, if the patch does not imply it.
fn omission<'a>(change: &'a Difference, parents: &HashSet<&str>) -> Option<&'a str> {
    match &*change.kind {
        _ if change.withheld.is_some() => change.withheld.as_deref(),
        "file" | "symlink" => None,
        _ if words::is_implied(change, parents) => None,
        kind => Some(kind),
    }
}

fn show_coloured(patch: &str) {
    let (mut is_in_hunk, mut is_binary) = (false, false);
    output::lines(patch.split_terminator('\n').filter_map(|line| {
        if line.starts_with("diff --git ") {
            (is_in_hunk, is_binary) = (false, false);
        }
        is_in_hunk |= line.starts_with("@@");
        let look = match line.as_bytes().first() {
            _ if is_binary => return None,
            _ if !is_in_hunk => Style::new().bold(),
            Some(b'@') => Style::new().cyan(),
            Some(b'+') => Style::new().green(),
            Some(b'-') => Style::new().red(),
            _ => Style::new(),
        };
        is_binary = line == "GIT binary patch";
        Some(look.apply_to(text::block(line)))
    }));
}

fn show_stat(reply: &DiffReply) {
    if reply.changes.is_empty() {
        return say!("No changes since {}.", reply.from);
    }
    let name = words::changed_path;
    let lines = |change: &Difference| (change.insertions.unwrap_or(0), change.deletions.unwrap_or(0));
    let (single, folds) = words::fold(reply.changes.iter());
    let width = single.iter().map(|change| measure_text_width(&name(change))).max().unwrap_or(0).min(MAX_NAME_WIDTH);
    let most = single.iter().copied().map(lines).map(|(added, removed)| added + removed).max().unwrap_or(0);
    let scale = |count: usize| (count * BAR_WIDTH).div_ceil(most.max(BAR_WIDTH));
    output::lines(single.iter().map(|change| {
        let (added, removed) = lines(change);
        let detail = match (&change.withheld, &*change.kind, change.insertions) {
            (Some(why), ..) => why.clone(),
            (_, "file", None) => "binary".to_owned(),
            (_, kind, _)
                if change.status == ChangeKind::Modified && removed > 0 && !matches!(kind, "file" | "symlink") =>
            {
                format!("now a {kind}")
            }
            (_, "file" | "symlink", _) if added + removed > 0 => {
                let (plus, minus) = ("+".repeat(scale(added)), "-".repeat(scale(removed)));
                format!(
                    "{:>digits$} {}{}",
                    added + removed,
                    style(plus).green(),
                    style(minus).red(),
                    digits = most.to_string().len()
                )
            }
            _ if change.status == ChangeKind::Modified => "attributes".to_owned(),
            (_, "file", _) => "empty".to_owned(),
            (_, kind, _) => kind.to_owned(),
        };
        let (letter, tone) = words::letter(change.status);
        let name = name(change);
        format!("{} {} | {detail}", tone.paint(letter), console::pad_str(&name, width, console::Alignment::Left, None))
    }));
    output::lines(folds.iter().map(|(text, all)| {
        let (letter, tone) = words::letter(words::common_status(all));
        format!("{} {}", tone.paint(letter), style(text).dim())
    }));
    let (added, removed) = single.iter().copied().map(lines).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    let paths = counted(reply.changes.len() + reply.changes_omitted, "path");
    say!("{paths} changed, {}, {}", counted(added, "insertion"), counted(removed, "deletion"));
}
