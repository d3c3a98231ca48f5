//! What the two commands that take the whole terminal share.

pub mod layout;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use ratatui::crossterm::execute;

use crate::error::{Context, Result};

/// The terminal in raw mode, on its alternate screen. It is given back on drop, and before a panic's message.
pub struct Screen(pub DefaultTerminal);

impl Screen {
    pub fn take() -> Result<Self> {
        let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()));
        let screen = Self(terminal.cannot(|| "set up the terminal")?);
        // Pasted text must not be taken for answers.
        execute!(std::io::stdout(), EnableBracketedPaste).ok();
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        execute!(std::io::stdout(), DisableBracketedPaste).ok();
        self.0.show_cursor().ok();
        ratatui::try_restore().ok();
    }
}
