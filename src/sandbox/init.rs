//! Process 1 of the command's pid namespace. It seals, starts the command, and then only reaps and takes orders.
//! When it exits, for whatever reason, the kernel kills every process in the namespace.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal as Blockable};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::fs::inotify;
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, setpgid};
use serde::{Deserialize, Serialize};

use super::channel::{first_ready, shell_status};
use super::descriptors::Exposed;
use super::terminal::{self, Terminal};
use super::{Channel, Forked, NOT_STARTED, Plan, Proc, User, namespaces, seal, sys};
use crate::error::{Context, Error, Result};
use crate::text;

/// The command to confine.
pub struct Job {
    pub command: Vec<OsString>,
    /// Entered afresh, through the seal.
    pub cwd: PathBuf,
    /// Added to this process's environment.
    pub env: Vec<(OsString, OsString)>,
    pub user: User,
}

/// From the front.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// The first starts the command, and later ones continue it.
    Go {
        with_terminal: bool,
    },
    Signal(i32),
    SignalGroup(i32),
}

/// To the front.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Sealed(Proc),
    Failed(Error),
    Stopped(i32),
    WorkspaceMoved,
}

/// Runs with every signal blocked, and gives the command's exit status. `mask` is the command's signal mask.
pub fn main(front: &Channel, plan: &Plan, job: &Job, mask: SigSet) -> u8 {
    let served = prepare(plan, job.user).and_then(|(proc, moves)| {
        front.send(&Report::Sealed(proc));
        serve(front, plan, job, mask, moves.as_ref())
    });
    served.unwrap_or_else(|error| {
        front.send(&Report::Failed(error));
        NOT_STARTED
    })
}

fn prepare(plan: &Plan, user: User) -> Result<(Proc, Option<Moves<'_>>)> {
    setpgid(None, None).cannot(|| "start a process group")?;
    let exposed = Exposed::streams();
    std::env::set_current_dir("/").cannot(|| "enter /")?;
    unshare(CloneFlags::CLONE_NEWNS).map_err(|cause| namespaces::refused("make a mount namespace", cause))?;
    let moves = (!plan.movable.is_empty()).then(|| Moves::watch(&plan.movable)).transpose()?;
    let proc = seal::seal(plan, user)?;
    namespaces::descend()?;
    exposed.iter().try_for_each(Exposed::reopen)?;

    // This process still has its program, and a line to the front, from before the seal.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot(|| "close /proc/1")?;
    rustix::thread::set_no_new_privs(true).cannot(|| "give up set-uid programs")?;
    terminal::forbid_typing().cannot(|| "install a seccomp filter")?;
    // Older kernels cannot, as docs/security.md says.
    sys::scope_abstract_sockets().ok();
    Ok((proc, moves))
}

fn serve(front: &Channel, plan: &Plan, job: &Job, mask: SigSet, moves: Option<&Moves<'_>>) -> Result<u8> {
    let children =
        SignalFd::with_flags(&Blockable::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC).cannot(|| "await signals")?;
    let terminal = Terminal::controlling();
    let lend = |wanted: bool, group: Pid| terminal.iter().filter(|_| wanted).for_each(|it| it.give_to(group));

    let Some(Order::Go { with_terminal }) = front.receive() else { return Ok(NOT_STARTED) };
    let command = Forked::start(|_| {
        // In a group of its own, `kill 0` reaches nothing outside.
        setpgid(None, None).ok();
        lend(with_terminal, getpid());
        mask.thread_set_mask().ok();
        job.exec(&plan.unset)
    })?;
    // The channel closes on exec. Until then the group may not exist.
    command.channel.receive::<()>();
    let command = command.pid;

    let sources: Vec<_> = [children.as_fd(), front.as_fd()].into_iter().chain(moves.map(|it| it.fd.as_fd())).collect();
    loop {
        let ready = first_ready(&sources)?;
        if moves.is_some_and(Moves::happened) {
            front.send(&Report::WorkspaceMoved);
            return Ok(NOT_STARTED);
        }
        if ready == 0 {
            children.read_signal().cannot(|| "await signals")?;
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                match (pid == command, shell_status(status), status.stopping_signal()) {
                    (true, Some(status), _) => return Ok(status),
                    (true, _, Some(signal)) => front.send(&Report::Stopped(signal)),
                    _ => {}
                }
            }
        } else if ready == 1 {
            let named = |number| Signal::from_named_raw(number).ok_or(rustix::io::Errno::INVAL);
            // The command may just have ended, which the next round will show.
            let _ = match front.receive() {
                None => return Ok(NOT_STARTED),
                Some(Order::Signal(number)) => named(number).and_then(|signal| kill_process(command, signal)),
                Some(Order::SignalGroup(number)) => named(number).and_then(|it| kill_process_group(command, it)),
                Some(Order::Go { with_terminal }) => {
                    lend(with_terminal, command);
                    kill_process_group(command, Signal::CONT)
                }
            };
        }
    }
}

impl Job {
    /// Becomes the command. If it cannot, it says why and gives the status that a shell would.
    pub(super) fn exec(&self, unset: &[&str]) -> u8 {
        let complain = |message: &str, status| {
            writeln!(std::io::stderr(), "safe-workflow: {}", text::line(message)).ok();
            status
        };
        let enter = || std::env::set_current_dir(&self.cwd).cannot(|| format!("enter {}", self.cwd.display()));
        if let Err(error) = self.user.assume().and_then(|()| enter()) {
            return complain(&error.message, NOT_STARTED);
        }
        let Some((program, arguments)) = self.command.split_first() else { return 0 };
        let mut command = Command::new(program);
        for variable in unset {
            command.env_remove(variable);
        }
        match command.args(arguments).envs(self.env.iter().cloned()).exec() {
            cause if cause.kind() == ErrorKind::NotFound => {
                complain(&format!("{}: command not found", program.display()), 127)
            }
            cause => complain(&format!("cannot run {}: {cause}", program.display()), 126),
        }
    }
}

/// Notices that the workspace, or a directory above it, is renamed.
///
/// They are all mount points here, but the kernel refuses such a rename only within the namespace that has the mounts.
struct Moves<'a> {
    fd: OwnedFd,
    watched: Vec<(i32, &'a Path)>,
}

impl<'a> Moves<'a> {
    fn watch(paths: &'a [PathBuf]) -> Result<Self> {
        let fd = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK);
        let fd = fd.cannot(|| "watch the directories above the workspace (see fs.inotify.max_user_instances)")?;
        let mut watched = Vec::new();
        for (parent, path) in paths.iter().filter_map(|path| Some((path.parent()?, path.as_path()))) {
            let watch = inotify::add_watch(&fd, parent, inotify::WatchFlags::MOVED_FROM);
            watched.push((watch.cannot(|| format!("watch {}", parent.display()))?, path));
        }
        Ok(Self { fd, watched })
    }

    fn happened(&self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.fd, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| std::ffi::OsStr::from_bytes(name.to_bytes()));
            let is_ours = self.watched.iter().any(|(watch, path)| *watch == event.wd() && path.file_name() == name);
            if is_ours || event.events().contains(inotify::ReadFlags::QUEUE_OVERFLOW) {
                return true;
            }
        }
        false
    }
}
