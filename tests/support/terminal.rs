//! A real terminal: tmux, on a socket of the test's own, with a shell in the workspace.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{LIMIT, Output, Process, Run, Scratch, eventually};

/// Runs tmux with these further arguments.
type Client = dyn Fn(&[&str]) -> Output;

pub struct Terminal {
    client: Box<Client>,
    _server: Process,
}

impl Terminal {
    pub fn new(scratch: &Scratch, columns: u16, rows: u16) -> Self {
        let socket = scratch.base.join("tmux");
        let mut server = scratch.command("tmux");
        server.args(["-f", "/dev/null", "-u", "-D", "-S"]).arg(&socket).current_dir(&scratch.base).env("PS1", "$ ");
        let (model, at) = (scratch.command("tmux"), socket.clone());
        let id = scratch.who.id();
        let client = move |args: &[&str]| {
            let mut client = Command::new("tmux");
            client.env_clear().envs(model.get_envs().filter_map(|(name, value)| Some((name, value?)))).uid(id).gid(id);
            client.current_dir(model.get_current_dir().unwrap()).args(["-u", "-N", "-S"]).arg(&at).args(args).run()
        };
        let terminal = Self { client: Box::new(client), _server: server.start() };
        eventually("tmux listens", || socket.exists() && terminal.try_tmux(&["set", "-g", "status", "off"]).code == 0);
        terminal.tmux(&["new-session", "-d", "-x", &columns.to_string(), "-y", &rows.to_string(), "sh"]);
        terminal.wait_for("$");
        terminal
    }

    fn try_tmux(&self, args: &[&str]) -> Output {
        (self.client)(args)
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

impl Drop for Terminal {
    fn drop(&mut self) {
        // This hangs up on whatever runs in it.
        self.try_tmux(&["kill-server"]);
    }
}
