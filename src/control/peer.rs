//! Who is at the other end of a connection. Only the kernel is asked, and every doubt makes an agent.
//!
//! The operator has the guard's uid or root's, lives in the guard's own pid namespace, and descends from no host and
//! from no check. Whatever a guard confines is in a namespace below, so it is an agent to every guard.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::protocol::Role;
use crate::guard::runs::Runs;
use crate::process::{self, Peer, ProcessId};

/// nix's, since rustix has no way to give the pid 0 of a peer outside this namespace.
pub fn credentials(stream: &UnixStream) -> io::Result<UnixCredentials> {
    Ok(getsockopt(stream, sockopt::PeerCredentials)?)
}

pub fn identify(stream: &UnixStream, runs: &Runs) -> io::Result<Peer> {
    let credentials = credentials(stream)?;
    let (pid, uid) = (u32::try_from(credentials.pid()).unwrap_or(0), credentials.uid());
    let lineage: Vec<ProcessId> = process::lineage(pid).collect();
    let is_host = |process: ProcessId| runs.all().iter().any(|run| run.hosts().includes(process));
    let depth = process::namespace_depth(pid);
    let could_be_host = (uid == 0 || uid == rustix::process::geteuid().as_raw())
        && depth.is_some()
        && depth == process::namespace_depth(std::process::id())
        && !lineage.is_empty()
        && !lineage[1..].iter().any(|ancestor| ancestor.pid == std::process::id() || is_host(*ancestor))
        && is_still_there(stream);
    let is_operator = could_be_host && !is_host(lineage[0]);
    Ok(Peer {
        role: if is_operator { Role::Operator } else { Role::Agent },
        pid,
        uid,
        gid: credentials.gid(),
        process: process::name(pid),
        trusted_as: lineage.first().copied().filter(|_| could_be_host),
    })
}

/// Whether the pid that was just looked up still belongs to the process that connected. Kernels before 6.5 cannot say.
fn is_still_there(stream: &UnixStream) -> bool {
    match getsockopt(stream, sockopt::PeerPidfd) {
        Ok(pidfd) => {
            let pidfd = pidfd.as_fd();
            rustix::event::poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
        }
        Err(errno) => errno == nix::errno::Errno::ENOPROTOOPT,
    }
}
