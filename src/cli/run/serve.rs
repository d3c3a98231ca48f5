//! The process that is the guard, for `run` and `mount` alike.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use serde::{Deserialize, Serialize};

use crate::control::protocol::{Banner, Question};
use crate::control::{Running, StartOptions};
use crate::error::{Code, Context, Error, Result};
use crate::guard::{Run, views};
use crate::sandbox::{self, Channel, Forked};
use crate::settings::Settings;
use crate::text::{self, shorten};

/// A terminal is told of this many questions in a burst, and then that there are more.
const ANNOUNCED_BURST: usize = 5;
const BURST_GAP: Duration = Duration::from_secs(2);

/// What a guard tells the process that starts a run, once it serves that.
#[derive(Serialize, Deserialize)]
pub struct StartedGuard {
    pub pid: u32,
    pub socket: PathBuf,
    pub banner: Banner,
}

impl StartedGuard {
    pub fn of(running: &Running, run: &Run) -> Self {
        Self { pid: std::process::id(), socket: running.socket().to_owned(), banner: views::banner(run) }
    }
}

/// Makes this process a guard, which the usual signals end in good order.
pub fn start(settings: &Settings, options: StartOptions) -> Result<(Running, Arc<Run>)> {
    let endings: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    // Before any thread starts, so that all inherit it.
    endings.thread_block().cannot(|| "block signals")?;
    std::env::set_current_dir("/").cannot(|| "leave the workspace")?;
    let (running, run) = Running::start(settings.clone(), options)?;
    let stopper = running.stopper();
    spawn("stopper", move || (endings.wait(), stopper.stop()).1).map(|()| (running, run))
}

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).cannot(|| "start a thread")
}

/// Prints a line for each question of `run` that nobody else shows, until it ends. That has a thread of its own, so a
/// terminal that is stopped holds up nothing.
pub fn announce_questions(run: &Run, terminal: OwnedFd) -> Result<()> {
    let (questions, mut terminal) = (run.workspace().approvals().unseen_questions(run.key()), File::from(terminal));
    let command = format!("safe-workflow -C {}", text::quoted(run.workspace().path()));
    // The command may have the terminal in raw mode, with the cursor anywhere.
    let edge = if terminal.is_terminal() { "\r" } else { "" };
    spawn("announcer", move || {
        let (mut burst, mut latest) = (0, Instant::now());
        for Question { id, summary, .. } in questions {
            (burst, latest) = (if latest.elapsed() < BURST_GAP { burst + 1 } else { 1 }, Instant::now());
            let line = match burst.cmp(&(ANNOUNCED_BURST + 1)) {
                std::cmp::Ordering::Less => format!(
                    "question {id} waits: {}. Answer in another terminal: `{command} watch`, or `approve {id}` or `deny {id}`",
                    shorten(summary.trim_end_matches('.'), 160)
                ),
                std::cmp::Ordering::Equal => format!("more questions wait. `{command} pending` lists them"),
                std::cmp::Ordering::Greater => continue,
            };
            terminal.write_all(format!("{edge}safe-workflow: {}{edge}\n", text::line(&line)).as_bytes()).ok();
        }
    })
}

pub fn own_terminal() -> Result<OwnedFd> {
    std::os::fd::AsFd::as_fd(&std::io::stderr()).try_clone_to_owned().cannot(|| "use standard error")
}

/// Forks a guard and waits until it serves. It has a session of its own, so nothing that is aimed at the shell's job
/// reaches it: it answers `approve` while the job is suspended. The child then runs `attend`, and exits when that returns.
pub fn fork(
    settings: &Settings,
    (options, mut turn): (StartOptions, Option<File>),
    attend: impl FnOnce(Running, Arc<Run>, Channel) -> Result<()>,
) -> Result<(Forked, StartedGuard)> {
    let guard = Forked::start(|parent| {
        turn.take();
        let detached = rustix::process::setsid().cannot(|| "start a session");
        let detached = detached.and_then(|_| sandbox::silence(2)).and_then(|()| sandbox::close_inherited(false));
        let running = detached.and_then(|()| start(settings, options));
        parent.send(&running.as_ref().map(|(running, run)| StartedGuard::of(running, run)));
        running.and_then(|(running, run)| attend(running, run, parent)).is_err().into()
    })?;
    let died = || Err(Error::new(Code::NoGuard, "the guard died as it started", "Run `safe-workflow doctor`."));
    match guard.channel.receive().unwrap_or_else(died) {
        Ok(serving) => Ok((guard, serving)),
        Err(error) => {
            guard.reap();
            Err(error)
        }
    }
}
