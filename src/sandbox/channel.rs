//! A forked child and the channel to it. Either side learns of the other's death when the channel closes.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{NOT_STARTED, sys};
use crate::error::{Context, Result};

/// Carries values, each as a length and its JSON. Nothing is read ahead, so `poll` tells whether one waits.
pub struct Channel(UnixStream);

impl Channel {
    /// A peer that has gone is noticed by [`Channel::receive`], not here.
    pub fn send(&self, message: &impl Serialize) {
        if let Ok(json) = serde_json::to_vec(message) {
            (&self.0).write_all(&[&json.len().to_ne_bytes(), &json[..]].concat()).ok();
        }
    }

    /// `None` once the peer has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<T> {
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length).ok()?;
        let mut json = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Hands over a copy of `file`.
    pub fn send_file(&self, file: BorrowedFd<'_>) {
        let (files, mut space) = ([file], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        rustix::net::sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).ok();
    }

    pub fn receive_file(&self) -> Option<OwnedFd> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
        control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        })
    }

    /// A peer that stalls for this long counts as gone.
    pub fn set_patience(&self, patience: Option<Duration>) {
        self.0.set_read_timeout(patience).and_then(|()| self.0.set_write_timeout(patience)).ok();
    }

    /// To the peer this looks like our death, but it can still answer.
    pub fn hang_up(&self) {
        self.0.shutdown(Shutdown::Write).ok();
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(stream)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Forked {
    pub pid: Pid,
    pub channel: Channel,
}

impl Forked {
    /// Runs `child` in a copy of this process, which exits with its result and never returns into the caller.
    pub fn start(child: impl FnOnce(Channel) -> u8) -> Result<Self> {
        sys::keep_exit_statuses().cannot(|| "reset SIGCHLD")?;
        let (ours, theirs) = UnixStream::pair().cannot(|| "make a socket pair")?;
        match sys::fork().cannot(|| "start a process")? {
            Some(pid) => Ok(Self { pid, channel: Channel(ours) }),
            None => {
                drop(ours);
                let status = catch_unwind(AssertUnwindSafe(|| child(Channel(theirs))));
                std::process::exit(status.unwrap_or(NOT_STARTED).into())
            }
        }
    }

    /// Waits for the child's end, and gives its status.
    pub fn reap(&self) -> u8 {
        let ended = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        ended.ok().flatten().and_then(|(_, status)| shell_status(status)).unwrap_or(NOT_STARTED)
    }
}

/// The status that a shell would report; `None` if the process has not ended.
pub fn shell_status(status: WaitStatus) -> Option<u8> {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).map(|status| status as u8)
}

/// Becomes readable when a child ends or stops. The caller has `SIGCHLD` blocked.
pub fn child_signals() -> Result<SignalFd> {
    SignalFd::with_flags(&Signal::SIGCHLD.into(), SfdFlags::SFD_CLOEXEC).cannot(|| "await signals")
}

/// Waits until one of `sources` can be read or has closed, and gives the index of the first that has.
pub fn first_ready(sources: &[BorrowedFd<'_>]) -> Result<usize> {
    let mut polled: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    loop {
        rustix::io::retry_on_intr(|| poll(&mut polled, None)).cannot(|| "wait for the command")?;
        if let Some(index) = polled.iter().position(|source| !source.revents().is_empty()) {
            return Ok(index);
        }
    }
}
