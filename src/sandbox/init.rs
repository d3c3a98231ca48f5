//! Process 1 of the command's pid namespace. It seals, starts the command, and then only reaps and takes orders.
//! When it exits, for whatever reason, the kernel kills every process in the namespace.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use landlock::{Ruleset, RulesetAttr, Scope};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use rustix::fs::inotify;
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, setpgid};
use serde::{Deserialize, Serialize};

use super::channel::{child_signals, first_ready, shell_status};
use super::descriptors::StreamToReopen;
use super::terminal::Terminal;
use super::{Channel, Forked, Invocation, Layout, NOT_STARTED, ProcMount, namespaces, seal};
use crate::error::{Context, Error, Result};

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// The first starts the command, and later ones continue it.
    Go {
        with_terminal: bool,
    },
    Signal(i32),
    SignalGroup(i32),
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    Sealed(ProcMount),
    Failed(Error),
    Stopped(i32),
    WorkspaceMoved,
}

/// Runs with every signal blocked, and gives the command's exit status. `mask` is the command's signal mask.
pub fn main(front: &Channel, layout: &Layout, invocation: &Invocation, mask: SigSet) -> u8 {
    let served = confine_self(layout).and_then(|(proc, renames)| {
        front.send(&FromInit::Sealed(proc));
        serve(front, layout, invocation, mask, renames.as_ref())
    });
    served.unwrap_or_else(|error| {
        front.send(&FromInit::Failed(error));
        NOT_STARTED
    })
}

fn confine_self(layout: &Layout) -> Result<(ProcMount, Option<RenameWatch<'_>>)> {
    setpgid(None, None).cannot(|| "start a process group")?;
    let exposed = StreamToReopen::streams();
    std::env::set_current_dir("/").cannot(|| "enter /")?;
    unshare(CloneFlags::CLONE_NEWNS).map_err(|cause| namespaces::refused("make a mount namespace", cause))?;
    unshare(CloneFlags::CLONE_NEWIPC).map_err(|cause| namespaces::refused("make an IPC namespace", cause))?;
    let renames = (!layout.movable.is_empty()).then(|| RenameWatch::watch(&layout.movable)).transpose()?;
    let proc = seal::seal(layout)?;
    namespaces::enter_user_namespace()?;
    exposed.iter().try_for_each(StreamToReopen::reopen)?;

    // Through /proc/1 the command could otherwise reach what was opened before the seal: this program's file, and the
    // channel to the front.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot(|| "close /proc/1")?;
    rustix::thread::set_no_new_privs(true).cannot(|| "give up set-uid programs")?;
    super::filter::install().cannot(|| "install a seccomp filter")?;
    // This cuts off the abstract sockets that were bound outside. Kernels before 6.12 cannot, as docs/security.md says.
    // The ruleset must not handle file access, since that would forbid the mounts of a tool's own sandbox.
    let scoped = Ruleset::default().scope(Scope::AbstractUnixSocket).and_then(|rules| rules.create()?.restrict_self());
    scoped.map_err(std::io::Error::other).cannot(|| "cut off abstract sockets with Landlock")?;
    Ok((proc, renames))
}

fn serve(
    front: &Channel,
    layout: &Layout,
    invocation: &Invocation,
    mask: SigSet,
    renames: Option<&RenameWatch<'_>>,
) -> Result<u8> {
    let children = child_signals()?;
    let terminal = Terminal::controlling();
    let lend = |wanted: bool, group: Pid| terminal.iter().filter(|_| wanted).for_each(|it| it.give_to(group));

    let Some(ToInit::Go { with_terminal }) = front.receive() else { return Ok(NOT_STARTED) };
    let command = Forked::start(|_| {
        // In a group of its own, `kill 0` reaches nothing outside.
        setpgid(None, None).ok();
        lend(with_terminal, getpid());
        mask.thread_set_mask().ok();
        invocation.exec(layout)
    })?;
    // Wait for the exec, which closes the channel. Until then the command's process group may not exist.
    command.channel.receive::<()>();
    let command = command.pid;

    let sources: Vec<_> =
        [children.as_fd(), front.as_fd()].into_iter().chain(renames.map(|it| it.fd.as_fd())).collect();
    loop {
        let ready = first_ready(&sources)?;
        if renames.is_some_and(RenameWatch::happened) {
            front.send(&FromInit::WorkspaceMoved);
            return Ok(NOT_STARTED);
        }
        if ready == 0 {
            children.read_signal().cannot(|| "await signals")?;
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                match (pid == command, shell_status(status), status.stopping_signal()) {
                    (true, Some(status), _) => return Ok(status),
                    (true, _, Some(signal)) => front.send(&FromInit::Stopped(signal)),
                    _ => {}
                }
            }
        } else if ready == 1 {
            let named = |number| Signal::from_named_raw(number).ok_or(rustix::io::Errno::INVAL);
            // The command may just have ended, which the next round will show.
            let _ = match front.receive() {
                None => return Ok(NOT_STARTED),
                Some(ToInit::Signal(number)) => named(number).and_then(|signal| kill_process(command, signal)),
                Some(ToInit::SignalGroup(number)) => named(number).and_then(|it| kill_process_group(command, it)),
                Some(ToInit::Go { with_terminal }) => {
                    lend(with_terminal, command);
                    kill_process_group(command, Signal::CONT)
                }
            };
        }
    }
}

/// Notices that the workspace, or a directory above it, is renamed.
///
/// They are all mount points here, but the kernel refuses such a rename only within the namespace that has the mounts.
struct RenameWatch<'a> {
    fd: OwnedFd,
    watched: Vec<(i32, &'a Path)>,
}

impl<'a> RenameWatch<'a> {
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
