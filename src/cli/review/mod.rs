//! `review`: a run by file and hunk. Nothing changes until the person is done, and then all that they dropped goes in one
//! revert.

mod model;
mod view;

use std::io::IsTerminal;
use std::process::ExitCode;

use nix::sys::signal::{SigSet, Signal};
use ratatui::crossterm::event::{self, Event as Input, KeyCode, KeyEventKind, KeyModifiers};

use self::model::{Choice, Review};
use super::output::say;
use super::screen::Screen;
use super::{Global, history, questions};
use crate::error::{Code, Context, Error, Result};

pub fn run(id: Option<String>, global: &Global) -> Result<ExitCode> {
    if global.json || !std::io::stdin().is_terminal() || !std::io::stdout().is_terminal() {
        let hint = "`safe-workflow steps`, `show` and `revert` work without one, and take --json.";
        return Err(
            Error::new(Code::Usage, "review needs a terminal", "Use the actions steps and diff.").for_operator(hint)
        );
    }
    let mut review = Review::load(id, global)?;
    if review.files.is_empty() {
        say!("{} changed nothing that still differs.", review.run.id);
        return Ok(ExitCode::SUCCESS);
    }
    restore_on_signals()?;
    let is_confirmed = Screen::take().and_then(|mut screen| choose(&mut screen, &mut review, global))?;
    let (answers, revert) = (review.answers(), review.revert());
    if !is_confirmed || (answers.is_empty() && revert.is_none()) {
        say!("All of {} stays as it is.", review.run.id);
        return Ok(ExitCode::SUCCESS);
    }
    for answer in answers {
        say!("{}", questions::outcome(&answer, &global.send(&answer)?));
    }
    revert.map_or(Ok(ExitCode::SUCCESS), |revert| history::take_out(&revert, global))
}

fn restore_on_signals() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT]);
    signals.thread_block().cannot(|| "take over signals")?;
    let end = move || {
        let number = signals.wait().map_or(0, |signal| signal as i32);
        ratatui::try_restore().ok();
        console::Term::stdout().show_cursor().ok();
        std::process::exit(128 + number)
    };
    std::thread::Builder::new().spawn(end).map(drop).cannot(|| "start a thread")
}

/// Says whether the person wants their choices carried out.
fn choose(screen: &mut Screen, review: &mut Review, global: &Global) -> Result<bool> {
    loop {
        review.load_file(global)?;
        screen.0.draw(|frame| view::draw(frame, review)).cannot(|| "draw on the terminal")?;
        let Input::Key(key) = event::read().cannot(|| "read the keyboard")? else { continue };
        match key.code {
            _ if key.kind != KeyEventKind::Press => {}
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(false),
            KeyCode::Char('q') | KeyCode::Esc => return Ok(false),
            KeyCode::Enter => return Ok(true),
            KeyCode::Down | KeyCode::Char('j') => review.next_hunk(1),
            KeyCode::Up | KeyCode::Char('k') => review.next_hunk(-1),
            KeyCode::Right | KeyCode::Tab => review.next_file(1),
            KeyCode::Left | KeyCode::BackTab => review.next_file(-1),
            KeyCode::PageDown | KeyCode::Char(' ') => review.scroll += review.page,
            KeyCode::PageUp => review.scroll = review.scroll.saturating_sub(review.page),
            KeyCode::Char('d') => review.toggle(Choice::Drop, false),
            KeyCode::Char('D') => review.toggle(Choice::Drop, true),
            KeyCode::Char('a') => review.toggle(Choice::Accept, true),
            _ => {}
        }
    }
}
