//! How a listener waits for the next request, and on which core.
//!
//! Waking a thread on another core costs more than most requests do. So while a core is spare the listener polls for a
//! moment after each reply. When polling loses the core to other work, it sleeps instead, on the core of its client: the
//! two then take turns there, and nobody is woken from afar.

use std::cell::Cell;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use safe_workflow_fs::threads::confine_to;

const POLL: Duration = Duration::from_micros(200);
/// A request that comes during a yield waits for it.
const POLLS_PER_YIELD: usize = 16;
/// A poll that took this long gave a whole turn to another task.
const LOST_TURN: Duration = Duration::from_millis(1);
/// How long polling then stops. The pause doubles with each lost turn, until polling has gone well for [`CALM`].
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(640));
const CALM: Duration = Duration::from_millis(50);
/// How often the client's core is looked up.
const FOLLOW: Duration = Duration::from_millis(1);
/// After so many requests in a row, a thread counts as the only client.
const STREAK: u32 = 8;

pub(super) struct Placement(Mutex<State>);

struct State {
    pause: Duration,
    crowded_until: Instant,
    client: u32,
    streak: u32,
    /// The client's, and when that was seen.
    core: (Option<usize>, Instant),
}

thread_local!(static PINNED: Cell<Option<usize>> = const { Cell::new(None) });

impl Placement {
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Mutex::new(State { pause: PAUSES.0, crowded_until: now, client: 0, streak: 0, core: (None, now) }))
    }

    pub fn is_crowded(&self) -> bool {
        Instant::now() < self.0.lock().crowded_until
    }

    /// Returns when the listener should read. `client` sent the last request, and is 0 for the kernel.
    pub fn wait(&self, client: u32, has_requests: impl Fn() -> bool) {
        let start = Instant::now();
        let mut state = self.0.lock();
        if client != 0 {
            state.streak = if client == state.client { state.streak.saturating_add(1) } else { 0 };
            state.client = client;
        }
        if start < state.crowded_until {
            let core = state.only_clients_core(start);
            drop(state);
            return pin(core);
        }
        drop(state);
        pin(None);
        let polls = (0..).take_while(|_| !has_requests() && start.elapsed() < POLL);
        polls.step_by(POLLS_PER_YIELD).for_each(|_: u32| std::thread::yield_now());
        if start.elapsed() > LOST_TURN {
            let state = &mut *self.0.lock();
            let is_still_crowded = start < state.crowded_until + CALM;
            state.pause = if is_still_crowded { PAUSES.1.min(state.pause * 2) } else { PAUSES.0 };
            state.crowded_until = Instant::now() + state.pause;
        }
    }
}

impl State {
    fn only_clients_core(&mut self, now: Instant) -> Option<usize> {
        if self.streak < STREAK {
            return None;
        }
        if now > self.core.1 + FOLLOW {
            self.core = (core_of(self.client), now);
        }
        self.core.0
    }
}

fn core_of(thread: u32) -> Option<usize> {
    let stat = std::fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split(' ').nth(37)?.parse().ok()
}

pub(super) fn pin(core: Option<usize>) {
    if PINNED.replace(core) != core {
        confine_to(core);
    }
}
