//! `watch`: the live view of a guard.
//!
//! One thread owns the [`Model`] and the screen. Keys, signals and the guard's news reach it as [`ScreenInput`]s from
//! threads of their own ([`sources`]), and what it wants done goes to a [`worker`]. So a slow diff never keeps a person
//! from answering or leaving.

mod keys;
mod model;
mod page;
mod sources;
mod view;
mod worker;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use ratatui::DefaultTerminal;

use self::keys::Action;
use self::model::{Model, ScreenInput};
pub use self::page::patch_line;
use self::worker::WorkerJob;
use super::output::note;
use super::screen::Screen;
use super::words::Tone;
use super::{Global, log, questions};
use crate::control::Client;
use crate::error::{Code, Context, Error, Result};
use crate::text;

/// The least time between two frames.
const FRAME: Duration = Duration::from_millis(20);

enum WatchEnd {
    Quit,
    Signal(i32),
    GuardEnded,
}

pub fn run(global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    if global.json || !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        let hint = "`safe-workflow log --follow` and `safe-workflow pending` work without one, and take --json.";
        return Err(Error::new(Code::Usage, "watch needs a terminal", "Use the status action.").for_operator(hint));
    }
    let subscription = sources::subscribe(&workspace).ok();
    let mut model = Model::new(sources::title(&workspace)?);
    // A process that waits inside the mount would keep it busy.
    std::env::set_current_dir("/").ok();

    let (to_screen, messages) = crossbeam_channel::bounded(1024);
    let (to_worker, jobs) = crossbeam_channel::unbounded();
    // First, so that the other threads inherit its signal mask.
    sources::signals(to_screen.clone())?;
    sources::guard(subscription, workspace.clone(), to_screen.clone(), to_worker.clone())?;
    worker::start(workspace.clone(), log::reader(&workspace), global.run, jobs, to_screen.clone())?;

    let mut screen = Screen::take()?;
    sources::keyboard(to_screen)?;
    let ending = show(&mut screen.0, &mut model, &messages, &to_worker, &workspace);
    drop(screen);
    Ok(match ending? {
        WatchEnd::Quit => ExitCode::SUCCESS,
        WatchEnd::Signal(number) => ExitCode::from(128 + number as u8),
        WatchEnd::GuardEnded => {
            note!("The guard of {} has ended.", text::line(&workspace.to_string_lossy()));
            ExitCode::SUCCESS
        }
    })
}

fn show(
    terminal: &mut DefaultTerminal,
    model: &mut Model,
    messages: &Receiver<ScreenInput>,
    worker: &Sender<WorkerJob>,
    workspace: &std::path::Path,
) -> Result<WatchEnd> {
    loop {
        terminal.draw(|frame| view::draw(frame, model)).cannot(|| "draw on the terminal")?;
        std::thread::sleep(FRAME);
        let Ok(first) = messages.recv() else { return Ok(WatchEnd::Quit) };
        for message in std::iter::once(first).chain(messages.try_iter().take(messages.len())) {
            let action = match message {
                ScreenInput::Ended(ending) => return Ok(ending),
                ScreenInput::Key(key) => keys::press(model, key),
                ScreenInput::Paste(pasted) => keys::paste(model, &pasted),
                ScreenInput::Resized => None,
                ScreenInput::News(news) => {
                    model.learn(news);
                    None
                }
            };
            match action {
                None => {}
                Some(Action::Quit) => return Ok(WatchEnd::Quit),
                Some(Action::Work(job)) => drop(worker.send(job)),
                Some(Action::Answer(answer)) => {
                    model.notice =
                        Some(match Client::connect_or_open(workspace).and_then(|mut client| client.send(&answer)) {
                            Ok(reply) => (questions::outcome(&answer, &reply), Tone::Plain),
                            Err(error) => (text::line(&error.message).into_owned(), Tone::Bad),
                        });
                    worker.send(WorkerJob::Refresh).ok();
                }
            }
        }
    }
}
