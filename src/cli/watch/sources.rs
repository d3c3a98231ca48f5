//! The threads that wait for the keyboard, for signals and for the guard. They end with the process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crossbeam_channel::Sender;
use nix::sys::signal::{SigSet, Signal};
use ratatui::crossterm::event::{self, Event as Input, KeyEventKind};

use super::WatchEnd;
use super::model::{News, ScreenInput};
use super::worker::WorkerJob;
use crate::control::Client;
use crate::control::protocol::{Event, Hello, Mode, Subscribe};
use crate::error::{Context, Result};
use crate::text;

const LOOK_FOR_A_GUARD: Duration = Duration::from_millis(300);

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().spawn(work).map(drop).cannot(|| "start a thread")
}

/// Turns the signals that would end the process into a message, so that the terminal is restored first.
pub fn signals(screen: Sender<ScreenInput>) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]);
    signals.thread_block().cannot(|| "take over signals")?;
    spawn(move || {
        if let Ok(signal) = signals.wait() {
            screen.send(ScreenInput::Ended(WatchEnd::Signal(signal as i32))).ok();
        }
    })
}

pub fn keyboard(screen: Sender<ScreenInput>) -> Result<()> {
    spawn(move || {
        while let Ok(input) = event::read() {
            let message = match input {
                Input::Key(key) if key.kind == KeyEventKind::Press => ScreenInput::Key(key),
                Input::Paste(pasted) => ScreenInput::Paste(pasted),
                _ => ScreenInput::Resized,
            };
            screen.send(message).ok();
        }
        // With no keyboard nobody can answer, so the questions must be allowed to time out again.
        screen.send(ScreenInput::Ended(WatchEnd::Quit)).ok();
    })
}

pub fn subscribe(workspace: &Path) -> Result<Client> {
    let mut client = Client::connect(workspace)?;
    client.send(&Subscribe { shows_questions: true, activity: true }).map(|_| client)
}

/// Which guard this is. Escaped.
pub fn title(workspace: &Path) -> Result<String> {
    let guard = Client::connect_or_open(workspace)?.send(&Hello {})?;
    let mode = guard.mode.map_or("no guard", |mode| if mode == Mode::Run { "run" } else { "mount" });
    let agent = guard.agent.map(|agent| format!(" {agent}")).unwrap_or_default();
    Ok(text::line(&format!("{mode}{agent}  {}", guard.workspace)).into_owned())
}

/// With no `subscription`, it waits for a guard to start.
pub fn guard(
    subscription: Option<Client>,
    workspace: PathBuf,
    screen: Sender<ScreenInput>,
    worker: Sender<WorkerJob>,
) -> Result<()> {
    spawn(move || {
        let mut subscription = subscription.unwrap_or_else(|| {
            loop {
                std::thread::sleep(LOOK_FOR_A_GUARD);
                if let Ok((client, title)) = subscribe(&workspace).and_then(|client| Ok((client, title(&workspace)?))) {
                    screen.send(ScreenInput::News(News::Title(title))).ok();
                    break client;
                }
            }
        });
        while let Some(event) = subscription.next_event() {
            match event {
                Event::Question { question, .. } => drop(screen.send(ScreenInput::News(News::Asked(question)))),
                Event::Answered { id, .. } => drop(screen.send(ScreenInput::News(News::Answered(id)))),
                _ => drop(worker.send(WorkerJob::Refresh)),
            }
        }
        screen.send(ScreenInput::Ended(WatchEnd::GuardEnded)).ok();
    })
}
