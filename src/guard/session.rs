//! One request's sender, and the means to wait on its behalf.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use super::process::{self, Identity};
use crate::api::Event;
use crate::error::{Code, Context, Error, Result};
use crate::workflow::Role;

#[derive(Clone, Debug)]
pub struct Peer {
    pub role: Role,
    /// In the guard's namespace, or 0.
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
    pub process: String,
    /// Present if it is the operator's own process, though it may have become a host since.
    pub trusted_as: Option<Identity>,
}

impl Peer {
    /// Whoever could open the store is its operator.
    pub fn this_process() -> Self {
        let pid = std::process::id();
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Self { role: Role::Operator, pid, uid, gid, process: process::name(pid), trusted_as: None }
    }
}

pub struct Session<'a> {
    pub peer: Peer,
    /// Reports `POLLHUP` once the sender has gone.
    pub hangup: Option<BorrowedFd<'a>>,
    pub emit: &'a dyn Fn(Event),
    pub call_id: Option<String>,
}

impl Session<'_> {
    pub fn is_operator(&self) -> bool {
        self.peer.role == Role::Operator
    }

    /// The host only relays answers: in all else it is the agent.
    pub fn actor(&self) -> Role {
        if self.is_operator() { Role::Operator } else { Role::Agent }
    }

    /// `doing` completes "only the operator can …".
    pub fn require_operator(&self, doing: &str) -> Result<()> {
        match self.is_operator() {
            true => Ok(()),
            false => Err(Error::new(Code::Denied, format!("only the operator can {doing}"), OUTSIDE)),
        }
    }

    pub fn require_person(&self, doing: &str) -> Result<()> {
        if self.peer.role == Role::Host { Ok(()) } else { self.require_operator(doing) }
    }

    /// Sleeps until one of `sources` can be read, the sender goes, or the deadline passes. It may also wake for nothing.
    pub fn wait(&self, sources: &[BorrowedFd<'_>], deadline: Option<Instant>) -> Wake {
        let mut waits: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        waits.extend(self.hangup.as_ref().map(|socket| PollFd::new(socket, PollFlags::empty())));
        let left = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        rustix::event::poll(&mut waits, left.as_ref()).ok();
        let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
        if ready.get(sources.len()) == Some(&true) { Wake::SenderGone } else { Wake::Ready(ready) }
    }
}

const OUTSIDE: &str =
    "If it is needed, tell the person, who can do it from a terminal of their own, outside the agent.";

pub enum Wake {
    /// Whether each source is.
    Ready(Vec<bool>),
    SenderGone,
}

/// A flag that `poll` can wait for.
pub struct Latch {
    is_set: AtomicBool,
    event: OwnedFd,
}

impl Latch {
    pub fn new() -> Result<Self> {
        let event = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self { is_set: AtomicBool::new(false), event: event.cannot(|| "make an eventfd")? })
    }

    pub fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
        // It fails only if the counter is full, and so readable already.
        rustix::io::write(&self.event, &1u64.to_ne_bytes()).ok();
    }

    /// Not for use while another thread may set it.
    pub fn reset(&self) {
        self.is_set.store(false, Ordering::SeqCst);
        rustix::io::read(&self.event, &mut [0; 8]).ok();
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    pub fn wait(&self) {
        while !self.is_set() {
            rustix::event::poll(&mut [PollFd::new(self, PollFlags::IN)], None).ok();
        }
    }
}

impl AsFd for Latch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
