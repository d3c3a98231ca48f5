//! Runs a check where there are no namespaces. It still runs as its user, and still leaves no process behind: a keeper
//! adopts every orphan, and kills them all when the command or the keeper's parent ends.

use std::os::fd::AsFd;

use nix::sys::signal::{SigSet, Signal as Blockable};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setpgid, wait};

use super::channel::{first_ready, shell_status};
use super::{Channel, Forked, Job, NOT_STARTED};
use crate::error::{Context, Result};

pub fn run(job: &Job) -> Result<u8> {
    let keeper = Forked::start(|parent| {
        let status = keep(&parent, job);
        kill_descendants();
        status.unwrap_or(NOT_STARTED)
    })?;
    Ok(keeper.reap())
}

fn keep(parent: &Channel, job: &Job) -> Result<u8> {
    set_child_subreaper(Some(getpid())).cannot(|| "adopt orphans")?;
    SigSet::all().thread_set_mask().cannot(|| "block signals")?;
    let children =
        SignalFd::with_flags(&Blockable::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC).cannot(|| "await signals")?;
    let command = Forked::start(|_| {
        setpgid(None, None).ok();
        SigSet::empty().thread_set_mask().ok();
        job.exec(&[])
    })?;
    while first_ready(&[children.as_fd(), parent.as_fd()])? == 0 {
        children.read_signal().cannot(|| "await signals")?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if let (true, Some(status)) = (pid == command.pid, shell_status(status)) {
                return Ok(status);
            }
        }
    }
    Ok(NOT_STARTED)
}

/// Each death hands that process's children to this one. A child's pid cannot be reused before it is reaped.
fn kill_descendants() {
    loop {
        let killed = children().into_iter().filter(|child| kill_process(*child, Signal::KILL).is_ok()).count();
        if killed == 0 || wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}

fn children() -> Vec<Pid> {
    let parent_line = format!("\nPPid:\t{}\n", getpid().as_raw_nonzero());
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let status = std::fs::read(entry.path().join("status")).ok()?;
        String::from_utf8_lossy(&status).contains(&parent_line).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
