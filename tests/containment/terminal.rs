//! `run` under an interactive shell in a real terminal: a tmux server of the test's own.

use std::time::{Duration, Instant};

use crate::support::{Output, Process, Run, Scratch, Who, eventually};
use crate::{as_root_and_user, project, text};

as_root_and_user!(
    ctrl_c_reaches_the_command_and_not_the_guard,
    ctrl_z_suspends_the_job_and_the_guard_still_answers,
    an_interactive_shell_has_job_control_inside,
    a_full_screen_program_follows_the_window,
    a_background_job_stops_for_input,
    a_pipeline_shares_the_terminal,
    a_killed_program_leaves_the_terminal_usable,
    the_command_cannot_type_into_the_terminal_or_open_another,
);

struct Terminal<'a> {
    s: &'a Scratch,
    server: Process,
}

impl<'a> Terminal<'a> {
    fn open(s: &'a Scratch) -> Self {
        let socket = s.base.join("tmux");
        let server = s.command("tmux").args(["-f", "/dev/null", "-S", text(&socket), "-D"]).start();
        eventually("tmux listens", || socket.exists());
        let terminal = Self { s, server };
        let shell = "exec env PS1='outer> ' bash --norc";
        terminal.tmux(&["new-session", "-d", "-x", "150", "-y", "70", "-c", text(&s.ws), shell]);
        terminal.at("outer>");
        terminal
    }

    fn tmux(&self, args: &[&str]) -> Output {
        self.s.command("tmux").arg("-S").arg(self.s.base.join("tmux")).args(args).run().ok()
    }

    fn press(&self, key: &str) -> &Self {
        self.tmux(&["send-keys", key]);
        self
    }

    fn enter(&self, line: &str) -> &Self {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter")
    }

    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let screen = self.tmux(&["capture-pane", "-p", "-J"]).stdout;
            if holds(screen.trim_end()) {
                return self;
            }
            assert!(Instant::now() < deadline, "the terminal never showed {what:?}:\n{}", screen.trim_end());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contains(text))
    }

    /// The screen ends with `prompt`.
    #[track_caller]
    fn at(&self, prompt: &str) -> &Self {
        self.until(prompt, |screen| screen.ends_with(prompt))
    }

    #[track_caller]
    fn status_is(&self, status: u8) -> &Self {
        self.at("outer>").enter("echo status=$?").at(&format!("status={status}\nouter>"))
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        // This hangs up on every job.
        self.server.signal(rustix::process::Signal::TERM);
    }
}

// What a test waits for is computed, as in $((6*7)), so that the echo of the typed line cannot match.

fn ctrl_c_reaches_the_command_and_not_the_guard(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    t.enter("safe-workflow run -- sh -c 'echo $((6*7)); exec sleep 100'").at("42").press("C-c").status_is(130);
    t.enter("safe-workflow run -- sh -c 'trap \"echo y > src/main.c; exit 5\" INT; echo $((7*7)); read x'").at("49");
    t.press("C-c").shows("M src/main.c").status_is(5);
}

fn ctrl_z_suspends_the_job_and_the_guard_still_answers(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    // The outer sh is a script around `run`, as npm or make would be.
    s.write(s.base.join("ask"), "mkdir asked; echo $((6*7)); read word; mkdir asked && echo got $word");
    t.enter("sh -c 'safe-workflow run --ask asked -- sh ../ask; exit $?'").shows("\n42").shows("question 1 waits");
    t.press("C-z").shows("Stopped").at("outer>").enter("safe-workflow approve 1").status_is(0);
    t.enter("fg").enter("hello").shows("got hello").status_is(0);
    assert!(s.exists("asked"));
}

fn an_interactive_shell_has_job_control_inside(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    t.enter("PS1='inner> ' safe-workflow run -- bash --norc").at("inner>");
    t.enter("sh -c 'echo $((6*7)); exec sleep 100'").at("42").press("C-z").shows("Stopped").at("inner>");
    t.enter("kill -9 %1; wait; tty").shows("/dev/console").at("inner>");
    t.enter("cat .netrc").shows("Operation not permitted").at("inner>").enter("exit 4").status_is(4);
    t.until("no complaint", |screen| !screen.contains("job control") && !screen.contains("process group"));
}

fn a_full_screen_program_follows_the_window(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    t.enter("safe-workflow run -- vim -u NONE -N -i NONE -c 'set ls=2 stl=%{&columns}x%{&lines}' src/main.c");
    t.shows("150x70").tmux(&["resize-window", "-x", "120", "-y", "50"]);
    t.shows("120x50").press("C-z").shows("Stopped").at("outer>").enter("fg").shows("120x50");
    t.enter(":s/int/long/").enter(":wq").shows("M src/main.c").status_is(0);
    assert_eq!(s.read("src/main.c"), "long main;\n");
}

fn a_background_job_stops_for_input(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    t.enter("set -b; safe-workflow run -- sh -c 'read word; echo got $word' &").shows("Stopped");
    t.enter("fg").enter("hello").shows("got hello").status_is(0);
}

fn a_pipeline_shares_the_terminal(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    t.enter("safe-workflow run -- sh -c 'echo $((6*7)); read word; echo got $word' | cat").at("42");
    t.enter("hello").shows("got hello").status_is(0);
    t.enter(
        "safe-workflow run -- sh -c 'echo $((7*7)); exec sleep 100' | (read n; echo $n; read w </dev/tty; echo got $w)",
    );
    t.at("49").enter("again").at("got again").press("C-c").at("outer>");
}

fn a_killed_program_leaves_the_terminal_usable(who: Who) {
    let s = project(who);
    let t = Terminal::open(&s);
    t.enter("stty -g > ../before; safe-workflow run -- sh -c 'stty raw -echo; kill -9 $$'; stty -g | cmp ../before");
    t.shows("No recorded changes").status_is(0);
}

fn the_command_cannot_type_into_the_terminal_or_open_another(who: Who) {
    let s = project(who);
    // With no terminal behind the descriptor the kernel would say ENOTTY, so EPERM is the filter's.
    let request = "python3 -c 'import fcntl, termios; fcntl.ioctl(0, termios.TIOCSTI, b\" \")'";
    s.sh(request).fails().says("Inappropriate ioctl");
    s.run(&[], request).refused();

    let t = Terminal::open(&s);
    let other = t.tmux(&["display-message", "-p", "#{pane_tty}"]).stdout;
    s.sh(&format!("test -w {other}")).ok();
    s.run(&[], &format!("test -e {other}")).exits(1);
}
