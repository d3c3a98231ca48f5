//! Hearing of changes that did not come through the mount.
//!
//! Each directory that the kernel knows has an inotify watch. Our own changes raise events too, and acting on those
//! would throw good caches away, so they are told apart: a change of names is announced before it is made, and a change
//! in place leaves its fingerprint on the node. A mistake can only be that one of ours is taken for a foreign one.

mod batch;
mod herald;
pub(crate) mod invalidate;
mod moves;
mod visitor;
mod watcher;

use std::time::Duration;

use rustix::event::Timespec;

pub(crate) use watcher::{Echo, WatchId, Watcher};

use crate::fs::Fs;

/// The pause after a batch of events, in which the next one gathers.
const BATCH: Duration = Duration::from_millis(10);
/// How much longer than that we wait between looks at open files in directories without a watch.
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 30_000_000 };

/// The watcher's thread. It has no timer unless there is something to repeat or to poll.
pub(crate) fn follow(fs: &Fs) {
    let mut timeout = None;
    while fs.watcher().wait(timeout.as_ref()) {
        let has_repeats = invalidate::process_events(fs, false);
        let polls = fs.watcher().has_gaps() && invalidate::poll_unwatched(fs);
        timeout = if has_repeats { Some(Timespec::default()) } else { polls.then_some(POLL) };
        std::thread::sleep(BATCH);
    }
}

/// Returns once the kernel has been told of every change so far.
pub(crate) fn refresh(fs: &Fs) {
    if invalidate::process_events(fs, true) {
        // The repeat comes after the requests that may have read the old state.
        fs.claims().wait_for_granted();
        invalidate::process_events(fs, false);
    }
    fs.watcher().wake();
}
