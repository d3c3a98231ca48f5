//! Waiting with `poll`, so that a thread also notices when the client that it serves hangs up.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};

use crate::error::{Context, Result};

/// Sleeps until one of `sources` can be read or the deadline passes, and says of each source whether it can. It may
/// also wake for nothing. `None` once `client` has hung up.
pub fn wait(
    sources: &[BorrowedFd<'_>],
    client: Option<BorrowedFd<'_>>,
    deadline: Option<Instant>,
) -> Option<Vec<bool>> {
    let mut waits: Vec<_> = sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
    waits.extend(client.as_ref().map(|socket| PollFd::new(socket, PollFlags::empty())));
    let left = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
    rustix::event::poll(&mut waits, left.as_ref()).ok();
    let ready: Vec<_> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
    (ready.get(sources.len()) != Some(&true)).then_some(ready)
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
            wait(&[self.as_fd()], None, None);
        }
    }
}

impl AsFd for Latch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
