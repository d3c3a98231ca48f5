//! Reading the queued events, and sorting out what they may mean.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::inotify::{ReadFlags, Reader};

use super::Echo;
use crate::fs::{Fs, NodeId, WatchId};

/// More events than the kernel queues by default. A batch ends here even if a busy writer keeps adding.
const LIMIT: usize = 32 * 1024;

pub(super) type Names = FxHashMap<NodeId, FxHashSet<Box<OsStr>>>;

#[derive(Default)]
pub(super) struct Batch {
    /// Names that came or went from outside, by directory.
    pub changed: Names,
    /// Names whose file was edited, by us or not.
    pub touched: Names,
    /// Directories whose own attributes changed.
    pub directories: FxHashSet<NodeId>,
    /// Directories that were moved, by us or not.
    pub displaced: FxHashSet<NodeId>,
    pub overflowed: bool,
}

impl Fs {
    pub(super) fn read_batch(&self) -> Batch {
        let mut batch = Batch { changed: std::mem::take(&mut self.watcher.stale.lock()), ..Batch::default() };
        let Some(inotify) = &self.watcher.inotify else { return batch };
        let mut buffer = [MaybeUninit::uninit(); 32 * 1024];
        let mut reader = Reader::new(inotify, &mut buffer);
        let mut events = Vec::new();
        while (events.len() < LIMIT || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            let name = event.file_name().map(|name| Box::<OsStr>::from(OsStr::from_bytes(name.to_bytes())));
            events.push((WatchId(event.wd()), event.events(), name));
        }
        // Taken after reading: each of our events above was announced by now.
        let mut echoes = std::mem::take(&mut *self.watcher.echoes.lock());

        for (watch, flags, name) in events {
            batch.overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(directory) = self.nodes.lock().watched_by(watch) else { continue };
            let Some(name) = name else {
                if flags.contains(ReadFlags::IGNORED) {
                    self.nodes.lock().watch_ended(watch);
                }
                let sort =
                    if flags.contains(ReadFlags::MOVE_SELF) { &mut batch.displaced } else { &mut batch.directories };
                sort.insert(directory);
                continue;
            };
            let came = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO).then_some(Echo::Came);
            let went = flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM).then_some(Echo::Went);
            let names = match came.or(went) {
                Some(echo) if echoes.take((directory, &name, echo)) => continue,
                Some(_) => &mut batch.changed,
                // Its own watch reports that.
                None if flags.contains(ReadFlags::ISDIR) => continue,
                None => &mut batch.touched,
            };
            names.entry(directory).or_default().insert(name);
        }
        batch
    }
}
