//! The process that is the guard, for `run` and `mount` alike.

use std::path::PathBuf;

use nix::sys::signal::{SigSet, Signal};
use serde::{Deserialize, Serialize};

use crate::cli::output::note;
use crate::control::protocol::Banner;
use crate::control::{Running, StartOptions, Stopper};
use crate::error::{Code, Context, Error, Result};
use crate::sandbox::{self, Channel, Forked};
use crate::settings::Settings;

/// What a guard tells the process that forked it, once it serves.
#[derive(Serialize, Deserialize)]
pub struct StartedGuard {
    pub pid: u32,
    pub socket: PathBuf,
    pub banner: Banner,
}

impl StartedGuard {
    pub fn of(running: &Running) -> Self {
        Self { pid: std::process::id(), socket: running.socket().to_owned(), banner: running.banner() }
    }
}

/// Makes this process a guard, which the usual signals end in good order.
pub fn start(settings: &Settings, options: StartOptions) -> Result<Running> {
    let endings: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    // Before any thread starts, so that all inherit it.
    endings.thread_block().cannot(|| "block signals")?;
    std::env::set_current_dir("/").cannot(|| "leave the workspace")?;
    let running = Running::start(&settings.workspace, settings.clone(), options)?;
    stop_after(running.stopper(), move || endings.wait())?;
    Ok(running)
}

/// Stops the guard once `event` returns.
pub fn stop_after<T>(stopper: Stopper, event: impl FnOnce() -> T + Send + 'static) -> Result<()> {
    let watcher = std::thread::Builder::new().name("stopper".into()).spawn(move || {
        event();
        stopper.stop();
    });
    watcher.map(drop).cannot(|| "start a thread")
}

/// Prints the questions that nobody else shows.
pub fn announce_questions(running: &Running) {
    // The command may have the terminal in raw mode, with the cursor anywhere.
    let edge = if console::Term::stderr().is_term() { "\r" } else { "" };
    running.on_unseen_question(move |line| note!("{edge}safe-workflow: {line}{edge}"));
}

/// Forks a guard and waits until it serves. It has a session of its own, so nothing that is aimed at the shell's job
/// reaches it: it answers `approve` while the job is suspended. The child then runs `attend`, and exits when that returns.
pub fn fork(
    settings: &Settings,
    options: StartOptions,
    attend: impl FnOnce(Running, Channel) -> Result<()>,
) -> Result<(Forked, StartedGuard)> {
    let guard = Forked::start(|parent| {
        let detached = rustix::process::setsid().cannot(|| "start a session");
        let detached = detached.and_then(|_| sandbox::silence(2)).and_then(|()| sandbox::close_inherited(false));
        let running = detached.and_then(|()| start(settings, options));
        parent.send(&running.as_ref().map(StartedGuard::of));
        running.and_then(|running| attend(running, parent)).is_err().into()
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
