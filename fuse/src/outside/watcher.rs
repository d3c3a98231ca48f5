//! The inotify instance, and what the requests leave for the thread that reads it.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use safe_workflow_fs::{WsPath, fd_path};

use super::batch::Names;
use super::herald::Herald;
use super::invalidate::Repeats;
use super::visitor::Visitor;
use crate::descriptors::CountedFd;
use crate::nodes::NodeId;

/// NFS, SMB (three kinds), 9P, Ceph, and FUSE with virtiofs accept a watch, and say nothing of what is done at their far end.
const REMOTE: [u32; 7] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x00c3_6400, 0x6573_5546];

/// More events than the kernel queues by default. A batch ends here even if a busy writer keeps adding.
const BATCH_LIMIT: usize = 32 * 1024;
const FEW: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct WatchId(i32);

pub(super) type Event = (WatchId, ReadFlags, Option<Box<OsStr>>);

/// The event that a change of names through the mount raises on the real directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Echo {
    Came,
    Went,
}

/// How many events of each sort our own changes will raise.
#[derive(Default)]
pub(super) struct Echoes(FxHashMap<u64, u32>);

impl Echoes {
    fn count(&mut self, event: (NodeId, &OsStr, Echo)) -> &mut u32 {
        self.0.entry(FxBuildHasher.hash_one(event)).or_default()
    }

    /// Whether the event was expected.
    pub fn take(&mut self, event: (NodeId, &OsStr, Echo)) -> bool {
        let count = self.count(event);
        count.checked_sub(1).map(|left| *count = left).is_some()
    }
}

pub(crate) struct Watcher {
    /// `None` if the user has no inotify instance left.
    inotify: Option<OwnedFd>,
    alarm: OwnedFd,
    visitor: Visitor,
    herald: Herald,
    stopped: AtomicBool,
    /// Whether any directory was ever left without a watch.
    has_gaps: AtomicBool,
    echoes: Mutex<Echoes>,
    closing: Mutex<Vec<CountedFd>>,
    /// Names that a request found to be out of date.
    stale: Mutex<Names>,
    /// Held through a batch. It keeps the invalidations that are to be sent once more.
    repeats: Mutex<Repeats>,
}

impl Watcher {
    pub fn new(mount_point: &Path) -> std::io::Result<Self> {
        Ok(Self {
            visitor: Visitor::new(mount_point.to_owned())?,
            herald: Herald::new(mount_point.to_owned())?,
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
            alarm: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            stopped: AtomicBool::new(false),
            has_gaps: AtomicBool::new(false),
            echoes: Mutex::default(),
            closing: Mutex::default(),
            stale: Mutex::default(),
            repeats: Mutex::default(),
        })
    }

    pub fn add(&self, directory: impl AsFd) -> Option<WatchId> {
        let is_remote = rustix::fs::fstatfs(&directory).is_ok_and(|info| REMOTE.contains(&(info.f_type as u32)));
        let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        // Stores to a mapping raise no event, but closing the file does.
        let edits = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
        let flags = names | edits | WatchFlags::EXCL_UNLINK | WatchFlags::ONLYDIR;
        let inotify = self.inotify.as_ref().filter(|_| !is_remote);
        let watch = inotify.and_then(|inotify| inotify::add_watch(inotify, fd_path(&directory), flags).ok());
        self.has_gaps.fetch_or(watch.is_none(), Relaxed);
        watch.map(WatchId)
    }

    /// Whether the kernel has ended the watch, though its event may not have been read yet.
    pub fn has_ended(&self, watch: WatchId) -> bool {
        let path = self.inotify.as_ref().map(|inotify| format!("/proc/thread-self/fdinfo/{}", inotify.as_raw_fd()));
        let listed = path.and_then(|path| std::fs::read_to_string(path).ok());
        listed.is_some_and(|listed| !listed.contains(&format!("inotify wd:{:x} ", watch.0)))
    }

    pub fn herald(&self) -> &Herald {
        &self.herald
    }

    pub fn has_gaps(&self) -> bool {
        self.has_gaps.load(Relaxed)
    }

    pub fn remove(&self, watch: WatchId) {
        if let Some(inotify) = &self.inotify {
            // It may have ended with its directory.
            let _ = inotify::remove_watch(inotify, watch.0);
        }
    }

    /// Call this before the change: an announcement that came after its event could swallow a foreign one.
    pub fn announce(&self, event: (NodeId, &OsStr, Echo)) {
        *self.echoes.lock().count(event) += 1;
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
    pub fn close_soon(&self, file: CountedFd) {
        let mut closing = self.closing.lock();
        closing.push(file);
        if closing.len() == 1 {
            self.wake();
        }
    }

    /// Events wait while files are closed, which on a slow disk could take ever longer.
    pub fn has_little_to_close(&self) -> bool {
        self.closing.lock().len() < FEW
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

    /// The queued events, the announcements so far, and the names that requests found to be out of date.
    pub(super) fn take_news(&self) -> (Vec<Event>, Echoes, Names) {
        let (stale, mut events) = (std::mem::take(&mut *self.stale.lock()), Vec::new());
        if let Some(inotify) = &self.inotify {
            let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
            let mut reader = inotify::Reader::new(inotify, &mut buffer);
            while (events.len() < BATCH_LIMIT || !reader.is_buffer_empty())
                && let Ok(event) = reader.next()
            {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).into());
                events.push((WatchId(event.wd()), event.events(), name));
            }
        }
        // The announcements are taken after reading, so that they cover each event of ours above.
        (events, std::mem::take(&mut *self.echoes.lock()), stale)
    }

    /// Runs one batch at a time. Each is given what the last one left to repeat, and says what it leaves.
    pub(super) fn run_batch(&self, batch: impl FnOnce(Repeats) -> Repeats) -> bool {
        let mut repeats = self.repeats.lock();
        *repeats = batch(std::mem::take(&mut repeats));
        !repeats.is_empty()
    }

    pub(super) fn visit(&self, paths: &[WsPath]) {
        self.visitor.visit(paths);
    }

    /// Waits for something to do, and closes the files that were left for that. Returns `false` once stopped.
    pub(super) fn wait(&self, timeout: Option<&Timespec>) -> bool {
        let sources = [Some(&self.alarm), self.inotify.as_ref()];
        let mut sources: Vec<_> = sources.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let _ = rustix::event::poll(&mut sources, timeout);
        let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        let closing = std::mem::take(&mut *self.closing.lock());
        drop(closing);
        !self.stopped.load(Relaxed)
    }
}
