//! The thread that asks the guard for things, and reads the audit log.
//!
//! `status` makes the guard compare files, which takes processor time from the agent. So it is asked for only after activity,
//! and never for more than a fifth of the time.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::model::{News, ScreenInput};
use super::page::Page;
use crate::api::{LogEvent, OnConflict};
use crate::audit::{LogLine, LogReader, parse_line};
use crate::cli::words::Tone;
use crate::control::Client;
use crate::control::protocol::{Allow, Checkpoints, Diff, Pending, Restore, RunId, Status};
use crate::error::Result;
use crate::text::{self, counted};

const TICK: Duration = Duration::from_millis(150);
/// An edit from outside can make a check stale with no activity in the guard.
const IDLE_REFRESH: Duration = Duration::from_secs(3);
/// How much of the log's past is shown.
const LOG_TAIL: u64 = 256 << 10;
const CHECKPOINTS: usize = 200;

pub enum WorkerJob {
    Refresh,
    /// From here on, the task and the restores are this run's.
    Choose(RunId),
    /// `to` is `None` for now.
    Diff {
        from: String,
        to: Option<String>,
    },
    Allow(Allow),
    PreviewRestore(String),
    Restore {
        checkpoint: String,
        on_conflict: OnConflict,
    },
}

pub fn start(
    workspace: std::path::PathBuf,
    mut log: LogReader,
    mut chosen: Option<RunId>,
    jobs: Receiver<WorkerJob>,
    screen: Sender<ScreenInput>,
) -> Result<()> {
    log.skip_to_last(LOG_TAIL)?;
    super::sources::spawn(move || {
        let tell = |news: Result<News>| {
            let news = news.unwrap_or_else(|error| News::Notice(text::line(&error.message).into_owned(), Tone::Bad));
            screen.send(ScreenInput::News(news)).ok();
        };
        let (mut is_outdated, mut rested_at) = (true, Instant::now());
        loop {
            // Anew each time, since a guard may have started.
            let client = |run| Client::connect_or_open(&workspace).map(|client| client.for_run(run));
            let records = new_records(&mut log);
            if !records.is_empty() {
                tell(Ok(News::Logged(records)));
            }
            let started = Instant::now();
            if started >= rested_at + if is_outdated { Duration::ZERO } else { IDLE_REFRESH } {
                let state = client(chosen).and_then(|mut client| refresh(&mut client));
                if let Ok(News::State(status, _)) = &state {
                    // What the keys act on must not change unasked.
                    chosen = chosen.or(status.run);
                }
                tell(state);
                tell(
                    client(None)
                        .and_then(|mut client| client.send(&Pending {}))
                        .map(|pending| News::Held(pending.questions)),
                );
                (is_outdated, rested_at) = (false, Instant::now() + started.elapsed() * 4);
            }
            match jobs.recv_timeout(TICK) {
                Ok(job) => {
                    is_outdated = true;
                    if let WorkerJob::Choose(run) = job {
                        chosen = Some(run);
                    }
                    client(chosen).and_then(|mut client| work(&mut client, job)).transpose().map(tell);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    })
}

fn new_records(log: &mut LogReader) -> Vec<LogLine> {
    let mut records = Vec::new();
    let keep = |line: &[u8]| {
        records
            .extend(parse_line(line).filter(|record: &LogLine| !matches!(record.event(), Some(LogEvent::Session(_)))));
        ControlFlow::Continue(())
    };
    // It cannot be read while the guard is ending. The next pass takes up where this one stopped.
    log.read(keep).ok();
    records
}

fn refresh(client: &mut Client) -> Result<News> {
    Ok(News::State(Box::new(client.send(&Status {})?), client.send(&Checkpoints { limit: Some(CHECKPOINTS) })?))
}

fn work(client: &mut Client, job: WorkerJob) -> Result<Option<News>> {
    Ok(Some(match job {
        WorkerJob::Refresh | WorkerJob::Choose(_) => return Ok(None),
        WorkerJob::Diff { from, to } => {
            News::Page(Page::diff(&client.send(&Diff { checkpoint_id: Some(from), to, ..Diff::default() })?))
        }
        WorkerJob::Allow(op) => News::Notice(crate::cli::allow::outcome(&client.send(&op)?), Tone::Good),
        WorkerJob::PreviewRestore(checkpoint_id) => {
            News::Page(Page::restore(&client.send(&Restore { checkpoint_id, dry_run: true, ..Restore::default() })?))
        }
        WorkerJob::Restore { checkpoint, on_conflict } => {
            let done = client.send(&Restore { checkpoint_id: checkpoint, on_conflict, ..Restore::default() })?;
            let undo =
                done.undo_checkpoint_id.map(|id| format!(" Restoring {id} takes that back.")).unwrap_or_default();
            let paths = counted(done.changes.len(), "path");
            News::Notice(format!("Restored {paths} to {}.{undo}", done.checkpoint.id), Tone::Good)
        }
    }))
}
