//! The threads that wait for the keyboard, for signals and for the guard. They end with the process.

use crossbeam_channel::Sender;
use nix::sys::signal::{SigSet, Signal};
use ratatui::crossterm::event::{self, Event as Input, KeyEventKind};

use super::Ending;
use super::model::{Message, News};
use super::worker::Job;
use crate::control::Client;
use crate::control::protocol::Event;
use crate::error::{Context, Result};

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().spawn(work).map(drop).cannot(|| "start a thread")
}

/// Turns the signals that would end the process into a message, so that the terminal is restored first.
pub fn signals(screen: Sender<Message>) -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]);
    signals.thread_block().cannot(|| "take over signals")?;
    spawn(move || {
        if let Ok(signal) = signals.wait() {
            screen.send(Message::Ended(Ending::Signal(signal as i32))).ok();
        }
    })
}

pub fn keyboard(screen: Sender<Message>) -> Result<()> {
    spawn(move || {
        while let Ok(input) = event::read() {
            let message = match input {
                Input::Key(key) if key.kind == KeyEventKind::Press => Message::Key(key),
                Input::Paste(pasted) => Message::Paste(pasted),
                _ => Message::Resized,
            };
            screen.send(message).ok();
        }
        // With no keyboard nobody can answer, so the questions must be allowed to time out again.
        screen.send(Message::Ended(Ending::Quit)).ok();
    })
}

pub fn guard(mut subscription: Client, screen: Sender<Message>, worker: Sender<Job>) -> Result<()> {
    spawn(move || {
        while let Some(event) = subscription.next_event() {
            match event {
                Event::Question { question, .. } => drop(screen.send(Message::News(News::Asked(question)))),
                Event::Answered { id, .. } => drop(screen.send(Message::News(News::Answered(id)))),
                _ => drop(worker.send(Job::Refresh)),
            }
        }
        screen.send(Message::Ended(Ending::GuardEnded)).ok();
    })
}
