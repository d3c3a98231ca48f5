//! Hearing of changes that did not come through the mount.
//!
//! Each directory that the kernel knows has an inotify watch. Our own changes raise events too, and acting on those
//! would throw good caches away, so they are told apart: a change of names is announced before it is made, and a change
//! in place leaves its stamp on the node. A mistake can only be that one of ours is taken for a foreign one.

mod batch;
mod invalidate;
mod moves;
mod visitor;

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use safe_workflow_fs::fd_path;

use crate::descriptors::Held;
use crate::fs::{Fs, NodeId, WatchId};

/// The pause after a batch of events, in which the next one gathers.
const BATCH: Duration = Duration::from_millis(10);
/// How much longer than that we wait between looks at open files in directories without a watch.
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 30_000_000 };

/// NFS, SMB (three kinds), 9P and Ceph accept a watch, and say nothing of what other machines do.
const REMOTE: [u32; 6] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x00c3_6400];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Echo {
    Came,
    Went,
}

/// How many events of each sort our own changes will raise.
#[derive(Default)]
struct Echoes(FxHashMap<u64, u32>);

impl Echoes {
    fn count(&mut self, event: (NodeId, &OsStr, Echo)) -> &mut u32 {
        self.0.entry(FxBuildHasher.hash_one(event)).or_default()
    }

    /// Whether the event was expected.
    fn take(&mut self, event: (NodeId, &OsStr, Echo)) -> bool {
        let count = self.count(event);
        count.checked_sub(1).map(|left| *count = left).is_some()
    }
}

pub(crate) struct Watcher {
    /// `None` if the user has no inotify instance left.
    inotify: Option<OwnedFd>,
    alarm: OwnedFd,
    visitor: visitor::Visitor,
    stopped: AtomicBool,
    /// Whether any directory was ever left without a watch.
    has_gaps: AtomicBool,
    echoes: Mutex<Echoes>,
    closing: Mutex<Vec<Held>>,
    /// Names that a request found to be out of date.
    stale: Mutex<batch::Names>,
    /// Held through a batch. It keeps the invalidations that are to be sent once more.
    draining: Mutex<invalidate::Repeats>,
}

impl Watcher {
    pub fn new(mount_point: &Path) -> std::io::Result<Self> {
        Ok(Self {
            visitor: visitor::Visitor::new(mount_point.to_owned())?,
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            alarm: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stopped: AtomicBool::new(false),
            has_gaps: AtomicBool::new(false),
            echoes: Mutex::default(),
            closing: Mutex::default(),
            stale: Mutex::default(),
            draining: Mutex::default(),
        })
    }

    fn add(&self, directory: impl AsFd) -> Option<WatchId> {
        if rustix::fs::fstatfs(&directory).is_ok_and(|info| REMOTE.contains(&(info.f_type as u32))) {
            return None;
        }
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        // Stores to a mapping raise no event, but closing the file does.
        let edits = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        let flags = names | edits | WatchFlags::EXCL_UNLINK | WatchFlags::ONLYDIR;
        inotify::add_watch(self.inotify.as_ref()?, fd_path(&directory), flags).ok().map(WatchId)
    }

    pub fn remove(&self, watch: WatchId) {
        if let Some(inotify) = &self.inotify {
            // It may have ended with its directory.
            let _ = inotify::remove_watch(inotify, watch.0);
        }
    }

    /// The change that was announced has failed.
    pub fn withdraw<'a>(&self, events: impl Iterator<Item = (NodeId, &'a OsStr, Echo)>) {
        let mut echoes = self.echoes.lock();
        for event in events {
            echoes.take(event);
        }
        echoes.0.retain(|_, count| *count > 0);
    }

    /// Closes the file with the next batch.
    pub fn close_soon(&self, file: Held) {
        let mut closing = self.closing.lock();
        closing.push(file);
        if closing.len() == 1 {
            self.wake();
        }
    }

    pub fn expire_soon(&self, parent: NodeId, name: Box<OsStr>) {
        self.stale.lock().entry(parent).or_default().insert(name);
        self.wake();
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
        self.wake();
    }

    fn wait(&self, timeout: Option<&Timespec>) {
        let sources = [Some(&self.alarm), self.inotify.as_ref()];
        let mut sources: Vec<_> = sources.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let _ = rustix::event::poll(&mut sources, timeout);
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
    }
}

impl Fs {
    /// Says whether the directory is now watched.
    pub fn watch(&self, node: NodeId, directory: impl AsFd) -> bool {
        // Under the lock, so that no event of the watch is read before it is known.
        let mut nodes = self.nodes.lock();
        let watch = self.watcher.add(directory);
        match watch {
            Some(watch) => nodes.set_watch(node, watch),
            None => self.watcher.has_gaps.store(true, Relaxed),
        }
        watch.is_some()
    }

    /// Call this before the change: an announcement that came after its event could swallow a foreign one.
    pub fn expect_echoes<'a>(&self, events: impl Iterator<Item = (NodeId, &'a OsStr, Echo)>) {
        for event in events.filter(|event| self.nodes.lock().is_watched(event.0)) {
            *self.watcher.echoes.lock().count(event) += 1;
        }
    }

    /// The watcher's thread. It has no timer unless there is something to repeat or to poll.
    pub fn follow_outside(&self) {
        let mut timeout = None;
        loop {
            self.watcher.wait(timeout.as_ref());
            if self.watcher.stopped.load(Relaxed) {
                return;
            }
            let closing = std::mem::take(&mut *self.watcher.closing.lock());
            drop(closing);
            let repeats = self.drain(false);
            let polling = self.watcher.has_gaps.load(Relaxed) && self.poll_unwatched();
            timeout = if repeats { Some(Timespec::default()) } else { polling.then_some(POLL) };
            std::thread::sleep(BATCH);
        }
    }

    /// Returns once the kernel has been told of every change so far.
    pub fn refresh(&self) {
        if self.drain(true) {
            // Once the requests that may have read the old state are over.
            self.claims.wait_for_granted();
            self.drain(false);
        }
        self.watcher.wake();
    }
}
