//! Which request thread listens.
//!
//! Waking a sleeping CPU costs more than most requests do. So one thread listens, and the others are parked here, inside
//! their last callback, where the kernel cannot wake them. One of those is the standby: while requests flow it looks in
//! every millisecond, and joins if the rest are stuck or behind. When the mount is idle no thread has a timer.

use std::cell::OnceCell;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::placement::{self, Placement};

const STANDBY: Duration = Duration::from_millis(1);

pub(super) struct Pacer {
    connection: OwnedFd,
    cores: usize,
    state: Mutex<State>,
    placement: Placement,
    standby: Condvar,
    parked: Condvar,
}

#[derive(Default)]
struct State {
    /// Threads that have served a request and are now waiting for another.
    listening: usize,
    /// Whether a request has begun since the standby last looked.
    active: bool,
    has_standby: bool,
    standby_asleep: bool,
    ended: bool,
}

/// fuser does not say when the connection ends, but its listening threads exit. This then frees the parked ones.
struct Membership(Arc<Pacer>);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.state.lock().ended = true;
        self.0.standby.notify_all();
        self.0.parked.notify_all();
    }
}

thread_local!(static MEMBERSHIP: OnceCell<Membership> = const { OnceCell::new() });

impl Pacer {
    pub fn new(connection: OwnedFd) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            connection,
            cores,
            state: Mutex::default(),
            placement: Placement::new(),
            standby: Condvar::new(),
            parked: Condvar::new(),
        }
    }

    /// More than there are cores on a small machine, since each `fsync` holds one until the disk is done.
    pub fn threads(&self) -> usize {
        self.cores.clamp(8, 16)
    }

    pub fn begin(self: &Arc<Self>) {
        let is_member = MEMBERSHIP.with(|membership| {
            let is_member = membership.get().is_some();
            membership.get_or_init(|| Membership(Arc::clone(self)));
            is_member
        });
        let mut state = self.state.lock();
        state.listening -= usize::from(is_member);
        state.active = true;
        if std::mem::take(&mut state.standby_asleep) {
            self.standby.notify_one();
        }
    }

    /// Returns when this thread should read the next request.
    pub fn end(&self, client: u32) {
        let mut state = self.state.lock();
        if state.listening > 0 {
            return self.park(state);
        }
        state.listening += 1;
        drop(state);
        self.placement.wait(client, || self.has_requests());
    }

    fn park(&self, mut state: MutexGuard<State>) {
        MutexGuard::unlocked(&mut state, || placement::pin(None));
        while state.has_standby && !state.ended {
            self.parked.wait(&mut state);
        }
        state.has_standby = true;
        let mut was_behind = false;
        while !state.ended {
            if std::mem::take(&mut state.active) || state.listening == 0 {
                self.standby.wait_for(&mut state, STANDBY);
            } else {
                state.standby_asleep = true;
                self.standby.wait(&mut state);
                continue;
            }
            // With no core to spare, one more listener would only take turns with the first, or with the client.
            let has_core = || self.cores > 2 && !self.placement.is_crowded();
            let waiting = MutexGuard::unlocked(&mut state, || has_core() && self.has_requests());
            // A single client often has two requests out, since it does not wait for a release.
            let behind = state.listening == 0 && waiting;
            if (state.listening == 0 && !state.active) || (behind && was_behind) {
                break;
            }
            was_behind = behind;
        }
        state.has_standby = false;
        state.listening += 1;
        self.parked.notify_one();
    }

    fn has_requests(&self) -> bool {
        let mut connection = [PollFd::new(&self.connection, PollFlags::IN)];
        rustix::event::poll(&mut connection, Some(&Timespec::default())) != Ok(0)
    }
}
