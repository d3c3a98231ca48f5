//! Runs a check where there are no namespaces. It still runs as its user, and still leaves no process behind: a keeper
//! adopts every orphan, and kills them all when the command or the keeper's parent ends.

use std::os::fd::AsFd;

use nix::sys::signal::SigSet;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setpgid, wait};

use super::channel::{child_signals, first_ready, shell_status};
use super::{Channel, Forked, Invocation, Layout, NOT_STARTED, Sandbox};
use crate::error::{Context, Result};

/// Of `sandbox`, only the user and the added variables apply.
pub fn run(sandbox: &Sandbox, invocation: &Invocation) -> Result<u8> {
    let layout = Layout { env: sandbox.openings.env(&sandbox.socket), ..Layout::empty(sandbox.user) };
    let keeper = Forked::start(|parent| {
        let status = keep(&parent, &layout, invocation);
        kill_descendants();
        status.unwrap_or(NOT_STARTED)
    })?;
    Ok(keeper.reap())
}

fn keep(parent: &Channel, layout: &Layout, invocation: &Invocation) -> Result<u8> {
    set_child_subreaper(Some(getpid())).cannot(|| "adopt orphans")?;
    SigSet::all().thread_set_mask().cannot(|| "block signals")?;
    let children = child_signals()?;
    let command = Forked::start(|_| {
        setpgid(None, None).ok();
        SigSet::empty().thread_set_mask().ok();
        invocation.exec(layout)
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
