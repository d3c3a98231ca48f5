//! The threads that wait for the keyboard, for signals and for the guard. They end with the process.

use crossbeam_channel::Sender;
use nix::sys::signal::{SigSet, Signal};
use ratatui::crossterm::event::{self, Event as Input, KeyEventKind};

use super::WatchEnd;
use super::model::{News, ScreenInput};
use super::worker::WorkerJob;
use crate::control::Client;
use crate::control::protocol::Event;
use crate::error::{Context, Result};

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

pub fn guard(mut subscription: Client, screen: Sender<ScreenInput>, worker: Sender<WorkerJob>) -> Result<()> {
    spawn(move || {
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
