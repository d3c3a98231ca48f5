//! The controlling terminal, which the command shares with the person's shell.

use std::fs::File;

use rustix::process::Pid;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

/// Changing the foreground from the background raises `SIGTTOU`, so whoever uses this has it blocked.
pub struct Terminal(File);

impl Terminal {
    pub fn controlling() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub fn is_ours(&self) -> bool {
        own_group().is_some_and(|group| tcgetpgrp(&self.0) == Ok(group))
    }

    pub fn take(&self) {
        own_group().into_iter().for_each(|group| self.give_to(group));
    }

    /// Fails only if the terminal has hung up or the group has ended, and then there is nothing to do.
    pub fn give_to(&self, group: Pid) {
        tcsetpgrp(&self.0, group).ok();
    }

    pub fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.0).ok()
    }

    pub fn set_modes(&self, modes: &Termios) {
        tcsetattr(&self.0, OptionalActions::Now, modes).ok();
    }
}

/// `None` if the group's leader is outside this pid namespace.
fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}
