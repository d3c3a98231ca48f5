//! Getting the store onto the disk, against a power failure. A killed guard needs none of this.
//!
//! Lock order: `head`, then `recorder`. The syncs themselves run without the recorder's lock, so writers go on.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::fs::OFlags;

use super::blobs;
use super::disk::{self, Disk, SegmentId};
use super::record::Seq;
use super::recorder::Recorder;
use crate::error::{Context, Result};

/// Outcomes are settled once nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(50);
/// With [`QUIET`] and the sync itself, this keeps within a second.
const SYNC_PERIOD: Duration = Duration::from_millis(800);

pub struct Shared {
    pub recorder: Mutex<Recorder>,
    pub disk: Arc<Disk>,
    /// The head file, and the record that it names.
    head: Mutex<(File, Seq)>,
    wake: Condvar,
    /// Both are changed under the recorder's lock.
    is_asleep: AtomicBool,
    is_closed: AtomicBool,
}

/// What has been written and not yet synced.
pub struct Unsynced {
    blobs: Vec<Seq>,
    segments: Vec<SegmentId>,
    active: Arc<File>,
    through: Seq,
}

impl Recorder {
    pub(super) fn unsynced(&self) -> Unsynced {
        let (segments, active, through) = self.journal.unsynced();
        Unsynced { blobs: self.unsynced_blobs.clone(), segments, active, through }
    }
}

impl Unsynced {
    /// Blobs first, and the newest records last. A file that has been reclaimed meanwhile is skipped.
    pub(super) fn write(&self, disk: &Disk) -> Result<()> {
        let doing = || format!("sync {}", disk.checkpoints.path().display());
        let blobs: Vec<_> = self.blobs.iter().copied().map(blobs::name).collect();
        let segments: Vec<_> = self.segments.iter().copied().map(SegmentId::name).collect();
        for (dir, names) in [(&disk.blobs, blobs), (&disk.journal, segments)] {
            for name in &names {
                dir.open(name, OFlags::RDONLY)?.as_ref().map(disk::sync).transpose().cannot(doing)?;
            }
            if !names.is_empty() {
                dir.sync()?;
            }
        }
        disk::sync(&self.active).cannot(doing)
    }
}

impl Shared {
    pub fn new(recorder: Recorder) -> Result<Self> {
        let disk = recorder.journal.disk.clone();
        let head = Mutex::new((disk.open_head()?, disk.read_head()?));
        let (is_asleep, is_closed) = Default::default();
        Ok(Self { recorder: Mutex::new(recorder), disk, head, wake: Condvar::new(), is_asleep, is_closed })
    }

    pub fn sync(&self) -> Result<()> {
        let (head, durable) = &mut *self.head.lock();
        let unsynced = self.recorder.lock().unsynced();
        if unsynced.through <= *durable {
            return Ok(());
        }
        unsynced.write(&self.disk)?;
        {
            let mut recorder = self.recorder.lock();
            recorder.journal.note_synced(&unsynced.segments);
            recorder.unsynced_blobs.drain(..unsynced.blobs.len());
        }
        // The head may lag behind the disk but never lead it, so it needs no sync of its own.
        std::os::unix::fs::FileExt::write_all_at(head, &disk::encode_head(unsynced.through), 0)
            .cannot(|| "write the journal's head")?;
        *durable = unsynced.through;
        Ok(())
    }

    /// Call with the recorder's lock held, after a change.
    pub fn note_activity(&self) {
        if self.is_asleep.swap(false, Ordering::Relaxed) {
            self.wake.notify_one();
        }
    }

    pub fn stop(&self) {
        let _held = self.recorder.lock();
        self.is_closed.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    /// The background thread. It sets no timer while there is nothing to do.
    pub fn keep_up(&self) {
        let mut recorder = self.recorder.lock();
        let mut synced_activity = 0;
        while !self.is_closed() {
            if recorder.activity == synced_activity && !recorder.has_unsettled() {
                self.is_asleep.store(true, Ordering::Relaxed);
                self.wake.wait(&mut recorder);
                continue;
            }
            let due = Instant::now() + SYNC_PERIOD;
            while Instant::now() < due && !self.is_closed() {
                let activity = recorder.activity;
                self.wake.wait_for(&mut recorder, QUIET);
                // A failure here comes up again at the next change, which then fails with it.
                if recorder.activity == activity && !self.is_closed() {
                    recorder.settle().ok();
                }
            }
            synced_activity = recorder.activity;
            if let Err(error) = parking_lot::MutexGuard::unlocked(&mut recorder, || self.sync()) {
                tracing::warn!(%error, "the store could not be synced");
            }
        }
    }
}
