//! The process that the person's shell knows as the job. It stands in for the command, which lives in another process
//! group: it passes signals on, lends the terminal, stops when the command stops, and continues it in turn.

use std::io::IsTerminal;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::termios::Termios;

use super::channel::first_ready;
use super::init::{self, FromInit, ToInit};
use super::terminal::Terminal;
use super::{Forked, Invocation, Layout, ProcMount, Sandbox, namespaces};
use crate::error::{Code, Context, Error, Result};

/// What a terminal or a shell sends to a whole job.
const FOR_THE_GROUP: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGWINCH,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
];
const FOR_THE_COMMAND: [Signal; 4] = [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2, Signal::SIGALRM];
const OWN_GROUP: Pid = Pid::from_raw(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandEnd {
    /// The command ended, with this status.
    Exited(u8),
    /// The guard ended first, so the command was killed.
    GuardGone,
    /// The workspace was renamed, so the command was killed.
    WorkspaceMoved,
}

/// Sealed namespaces in which the command is ready to start. From here on this process can start no other, and takes
/// signals only through [`Confined::run`].
pub struct Confined {
    init: Forked,
    layout: Layout,
    proc: ProcMount,
}

impl Confined {
    /// Applies `sandbox`. Call [`enter_mount_namespace`](super::enter_mount_namespace) first.
    pub fn prepare(sandbox: &Sandbox, invocation: &Invocation) -> Result<Self> {
        Self::seal(Layout::new(sandbox)?, invocation)
    }

    pub(super) fn seal(layout: Layout, invocation: &Invocation) -> Result<Self> {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).cannot(|| "block signals")?;
        unshare(CloneFlags::CLONE_NEWPID).map_err(|cause| namespaces::refused("make a pid namespace", cause))?;
        let init = Forked::start(|front| init::main(&front, &layout, invocation, mask))?;
        let error = match init.channel.receive() {
            Some(FromInit::Sealed(proc)) => return Ok(Self { init, layout, proc }),
            Some(FromInit::Failed(error)) => error,
            _ => Error::new(Code::Io, "the confining process died", "Try again."),
        };
        init.reap();
        Err(error)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn proc(&self) -> ProcMount {
        self.proc
    }

    /// Starts the command and returns once all its processes are gone. They are killed if `guard` becomes readable.
    pub fn run(self, guard: Option<BorrowedFd<'_>>) -> Result<CommandEnd> {
        let interactive = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let terminal = guard.and_then(|_| Terminal::controlling());
        let mut job = JobControl { init: &self.init, terminal, wanted: interactive, lent: false, modes: None };
        let early = job.relay(guard);
        self.init.channel.hang_up();
        let status = self.init.reap();
        let ending = early.map(|early| early.unwrap_or(CommandEnd::Exited(status)));
        // A program that was killed had no chance to put the terminal back as it found it.
        job.finish(!matches!(ending, Ok(CommandEnd::Exited(..=128))));
        ending
    }
}

struct JobControl<'a> {
    init: &'a Forked,
    terminal: Option<Terminal>,
    /// Whether the command gets the terminal whenever the job has it. In a pipeline it must first try to use it,
    /// since a pager may need it more.
    wanted: bool,
    lent: bool,
    /// The terminal's modes as they were when the terminal was first lent.
    modes: Option<Termios>,
}

impl JobControl<'_> {
    /// Passes signals and stops on until the command ends. Returns `None` if that is because init has exited.
    fn relay(&mut self, guard: Option<BorrowedFd<'_>>) -> Result<Option<CommandEnd>> {
        let passed_on: SigSet = FOR_THE_GROUP.into_iter().chain(FOR_THE_COMMAND).collect();
        let signals = SignalFd::with_flags(&passed_on, SfdFlags::SFD_CLOEXEC).cannot(|| "await signals")?;
        let sources: Vec<_> = [self.init.channel.as_fd(), signals.as_fd()].into_iter().chain(guard).collect();
        self.resume();
        loop {
            match first_ready(&sources)? {
                0 => match self.init.channel.receive() {
                    Some(FromInit::Stopped(signal)) => {
                        self.stopped(Signal::try_from(signal).unwrap_or(Signal::SIGSTOP))
                    }
                    Some(FromInit::WorkspaceMoved) => return Ok(Some(CommandEnd::WorkspaceMoved)),
                    Some(FromInit::Failed(error)) => return Err(error),
                    Some(FromInit::Sealed(_)) | None => return Ok(None),
                },
                1 => {
                    let received = signals.read_signal().cannot(|| "await signals")?;
                    if let Some(signal) = received.and_then(|info| Signal::try_from(info.ssi_signo as i32).ok()) {
                        self.signalled(signal);
                    }
                }
                _ => return Ok(Some(CommandEnd::GuardGone)),
            }
        }
    }

    fn is_in_foreground(&self) -> bool {
        self.terminal.as_ref().is_some_and(Terminal::is_ours)
    }

    /// Starts or continues the command, with the terminal if it should have it.
    fn resume(&mut self) {
        self.lent = self.wanted && self.is_in_foreground();
        if self.lent && self.modes.is_none() {
            self.modes = self.terminal.as_ref().and_then(Terminal::modes);
        }
        self.init.channel.send(&ToInit::Go { with_terminal: self.lent });
    }

    /// Takes the terminal back from the command, and says whether the command had it.
    fn take_back(&mut self) -> bool {
        let was_lent = std::mem::take(&mut self.lent);
        if let (true, Some(terminal)) = (was_lent, &self.terminal) {
            terminal.take();
        }
        was_lent
    }

    fn signalled(&mut self, signal: Signal) {
        if asks_for_terminal(signal) && self.take_back() {
            // Another member of the pipeline was stopped for using it.
            kill(OWN_GROUP, Signal::SIGCONT).ok();
        } else if FOR_THE_GROUP.contains(&signal) {
            self.init.channel.send(&ToInit::SignalGroup(signal as i32));
        } else {
            self.init.channel.send(&ToInit::Signal(signal as i32));
        }
    }

    fn stopped(&mut self, signal: Signal) {
        if asks_for_terminal(signal) {
            self.wanted = true;
            if self.is_in_foreground() {
                return self.resume();
            }
        }
        // Ctrl-Z reached only the command's group, and the shell waits for all of ours, such as a script around us.
        let whole_job = self.take_back();
        if !stop(signal, whole_job) && asks_for_terminal(signal) {
            // No shell is left to bring the job forward, and the command would only stop again.
            self.init.channel.send(&ToInit::SignalGroup(Signal::SIGHUP as i32));
        }
        self.resume();
    }

    fn finish(&mut self, restore_modes: bool) {
        if let (true, Some(terminal), Some(modes)) = (self.take_back() && restore_modes, &self.terminal, &self.modes) {
            terminal.set_modes(modes);
        }
    }
}

fn asks_for_terminal(signal: Signal) -> bool {
    matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU)
}

/// Stops this process until it is continued. False if the kernel declined, as it does in an orphaned group.
fn stop(signal: Signal, whole_job: bool) -> bool {
    if whole_job { kill(OWN_GROUP, signal) } else { raise(signal) }.ok();
    let only = SigSet::from(signal);
    only.thread_unblock().and_then(|()| only.thread_block()).ok();
    let continued = SignalFd::with_flags(&Signal::SIGCONT.into(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC);
    continued.and_then(|continued| continued.read_signal()).is_ok_and(|signal| signal.is_some())
}
