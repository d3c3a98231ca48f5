//! A real terminal: tmux, on a socket of the test's own, with a shell in the workspace.

use std::time::{Duration, Instant};

use crate::support::{LIMIT, Output, Process, Run, Scratch, eventually};

pub struct Terminal<'a> {
    scratch: &'a Scratch,
    _server: Process,
}

impl<'a> Terminal<'a> {
    pub fn new(scratch: &'a Scratch, columns: u16, rows: u16) -> Self {
        let socket = scratch.base.join("tmux");
        let mut server = scratch.command("tmux");
        server.args(["-f", "/dev/null", "-u", "-D", "-S"]).arg(&socket).current_dir(&scratch.base).env("PS1", "$ ");
        let terminal = Self { scratch, _server: server.start() };
        eventually("tmux listens", || socket.exists() && terminal.try_tmux(&["set", "-g", "status", "off"]).code == 0);
        terminal.tmux(&["new-session", "-d", "-x", &columns.to_string(), "-y", &rows.to_string(), "sh"]);
        terminal.wait_for("$");
        terminal
    }

    fn try_tmux(&self, args: &[&str]) -> Output {
        self.scratch.command("tmux").args(["-u", "-N", "-S"]).arg(self.scratch.base.join("tmux")).args(args).run()
    }

    #[track_caller]
    pub fn tmux(&self, args: &[&str]) -> String {
        self.try_tmux(args).ok().stdout
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    /// `key` is in tmux's spelling: `y`, `Enter`, `C-c`.
    pub fn press(&self, key: &str) {
        self.tmux(&["send-keys", key]);
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    /// The value of one of tmux's formats, such as `alternate_on`.
    pub fn state(&self, name: &str) -> String {
        self.tmux(&["display-message", "-p", &format!("#{{{name}}}")]).trim().to_owned()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + LIMIT;
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "the terminal never showed {what:?}\n{screen}");
            std::thread::sleep(Duration::from_millis(25));
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        // This hangs up on whatever runs in it.
        self.try_tmux(&["kill-server"]);
    }
}
