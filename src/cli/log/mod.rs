//! `log`: shows, follows and verifies the audit log. It reads the file itself, and holds no lock.

mod describe;
mod filter;

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

pub use describe::{amended, answer, by, describe};
use filter::Filter;

use super::Global;
use super::allow::AllowSpeller;
use super::output::{self, note, say};
use super::words::Tone;
use crate::api::LogEvent;
use crate::audit::{self, Integrity, LogLine, LogReader};
use crate::control::Client;
use crate::control::protocol::{Hello, LogHead};
use crate::error::{Code, Error, Result};
use crate::settings::{Overrides, Settings};
use crate::store;
use crate::text::{self, counted};

/// The pause between two looks at the log. The mount sends no inotify events for it.
const POLL: Duration = Duration::from_millis(100);
/// The most kinds that are suggested when none matched.
const SUGGESTED_KINDS: usize = 30;

#[derive(Debug, clap::Args)]
pub struct LogArgs {
    #[command(flatten)]
    filter: filter::FilterArgs,
    /// Only the last N lines that match
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Then show new lines as they are written, until interrupted
    #[arg(short, long)]
    follow: bool,
    /// Check that no line was edited, removed or cut off
    #[arg(long, conflicts_with_all = ["filter", "last", "follow"])]
    verify: bool,
    /// With --verify: the log must also hold this hash, as kept from a report
    #[arg(long, value_name = "HASH", requires = "verify", value_parser = |hex: &str| hex.trim().parse::<blake3::Hash>())]
    head: Option<blake3::Hash>,
}

/// Reads the store's log, or the workspace's copy where the store is out of reach, as it is for an agent.
pub fn reader(workspace: &Path) -> LogReader {
    // A running guard may hold back lines for a moment, and a dead one's mount hides the workspace. Asking for the head
    // settles both, and brings back a copy that was removed. The log can be read without that, so a failure is no matter.
    let find = || store::find(&Settings::load(workspace, &Overrides::default()).ok()?);
    let store = Client::connect_or_open(workspace).ok().and_then(|mut client| {
        if client.is_guarded() || safe_workflow_fuse::mounted_at(workspace).is_some() || find().is_some() {
            client.send(&LogHead {}).ok();
        }
        if client.is_guarded() { client.send(&Hello {}).ok()?.banner.store_dir.map(Into::into) } else { find() }
    });
    let in_store = store.map(|store| LogReader::in_store(&store)).filter(|reader| reader.exists().unwrap_or(false));
    in_store.unwrap_or_else(|| copy_reader(workspace))
}

fn copy_reader(workspace: &Path) -> LogReader {
    LogReader::in_workspace(workspace, &crate::settings::state_dir_name())
}

pub fn run(args: LogArgs, global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    let mut reader = reader(&workspace);
    if !args.follow && !reader.exists()? && !reader.path().parent().is_some_and(Path::exists) {
        let message = format!("{} has no audit log", workspace.display());
        return Err(Error::new(Code::NoGuard, message, "No guard has run in this workspace yet.")
            .for_operator("A guard writes one: `safe-workflow run -- COMMAND`. For another workspace, pass -C DIR."));
    }
    if args.verify {
        let checkpointed = Client::connect_or_open(&workspace)?.send(&LogHead {})?.journal;
        let integrity = audit::verify_with_copy(reader, copy_reader(&workspace), checkpointed.as_ref(), args.head)?;
        global.show(&integrity, print_integrity);
        return Ok(if integrity.intact { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }

    let speller = (!global.json).then(|| AllowSpeller::new(&workspace, Client::connect(&workspace).is_ok()));
    let filter = Filter::new(args.filter, global, &workspace)?;
    let pass = print_new(&mut reader, &filter, args.last, speller.as_ref())?;
    if args.follow {
        // A process that waits inside the mount would keep it busy.
        std::env::set_current_dir("/").ok();
        while !output::is_closed() && !output::wait_for_hangup(POLL) {
            match print_new(&mut reader, &filter, None, speller.as_ref()) {
                // The mount is just going, or its guard has died. The log will be back.
                Err(error) if error.code == Code::Io => tracing::debug!(%error),
                other => drop(other?),
            }
        }
    } else if pass.matched == 0 && !pass.kinds.is_empty() && !global.json {
        note!("No line matches. The log's kinds: {}.", text::line(&Vec::from_iter(pass.kinds).join(", ")));
    }
    Ok(ExitCode::SUCCESS)
}

/// What one reading of the log came across.
#[derive(Default)]
struct Pass {
    matched: usize,
    /// Those of the lines that did not match.
    kinds: BTreeSet<String>,
}

/// With no `speller` the lines are printed as JSON.
fn print_new(
    reader: &mut LogReader,
    filter: &Filter,
    last: Option<usize>,
    speller: Option<&AllowSpeller>,
) -> Result<Pass> {
    let (mut pass, mut unreadable) = (Pass::default(), 0);
    let mut held = VecDeque::new();
    let print = |held: &mut VecDeque<LogLine>| output::lines(held.drain(..).map(|record| spell(&record, speller)));
    reader.read(|line| {
        match audit::parse_line::<LogLine>(line) {
            Some(record) if filter.matches(&record) => {
                pass.matched += 1;
                held.push_back(record);
            }
            Some(record) if pass.kinds.len() < SUGGESTED_KINDS => drop(pass.kinds.insert(record.kind)),
            Some(_) => {}
            None => unreadable += usize::from(!line.trim_ascii().is_empty()),
        }
        match last {
            Some(last) if held.len() > last => drop(held.pop_front()),
            None if held.len() == 256 => print(&mut held),
            _ => {}
        }
        if output::is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    print(&mut held);
    if unreadable > 0 {
        output::warning(format_args!("skipped {} that could not be read", counted(unreadable, "line")));
    }
    Ok(pass)
}

fn spell(record: &LogLine, speller: Option<&AllowSpeller>) -> String {
    let Some(speller) = speller else { return text::json(record) };
    let (mut words, tone) = describe(record);
    if let Some(LogEvent::Denied(denied)) = record.event() {
        words += &speller.ending(denied.latest.lift.as_ref());
    }
    let (time, kind) = (Tone::Quiet.paint(output::time(record.at)), tone.paint(text::line(&record.kind)));
    format!("{time}  {kind:<14}  {words}").trim_end().to_owned()
}

fn print_integrity(integrity: &Integrity) {
    let lines = |count: u64| counted(count as usize, "line");
    if !integrity.intact {
        let what = if integrity.only_the_copy { "The workspace's copy of the log" } else { "The log" };
        say!("{}", Tone::Bad.paint(format!("{what} has been altered.")).bold());
        integrity.problems.iter().for_each(|problem| say!("  {}", problem.message));
        if integrity.problems_omitted > 0 {
            say!("  and {} more", integrity.problems_omitted);
        }
        if integrity.only_the_copy {
            output::hint("The store's own log is intact. `safe-workflow fsck --repair` writes the copy anew.");
        }
        return;
    }
    if integrity.lines > 0 && integrity.unchained_lines == integrity.lines && integrity.anchored_lines == 0 {
        return say!("The log has {} and no chain yet, so there is nothing to check.", lines(integrity.lines));
    }
    say!("{} {}, head {}", Tone::Good.paint("The log is intact:").bold(), lines(integrity.lines), integrity.head.hash);
    if let newer @ 1.. = integrity.lines - integrity.anchored_lines {
        say!("A cut in the {} since the latest checkpoint would not show.", lines(newer));
    }
    if integrity.repaired {
        output::warning(
            "the log was damaged and has been repaired, so nothing vouches for the lines before `audit/repaired`",
        );
    } else if integrity.dropped_bytes > 0 {
        say!("Its oldest {} are gone, to keep the store within its size.", bytesize::ByteSize(integrity.dropped_bytes));
    }
    if integrity.lost_lines > 0 {
        output::warning(format_args!("a full disk kept {} from being written", lines(integrity.lost_lines)));
    }
}
