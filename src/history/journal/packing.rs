//! The thread on which the [`Packer`] works while a guard runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;

use super::disk::Disk;
use super::packer::{Occasion, Packer};
use crate::error::{Code, Result};

/// Longer than the time between two syncs of a journal that is being written.
const QUIET: Duration = Duration::from_millis(1500);
/// What is left after this long waits for the next guard.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);
/// Checkpoints can come by the hundred in a second, and each look reads the active segment.
const REST: Duration = Duration::from_millis(100);

pub struct Packing {
    disk: Arc<Disk>,
    is_stopped: Arc<AtomicBool>,
    /// Started by the first [`Packing::wake`]. No other lock is taken under this one.
    thread: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
}

impl Packing {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self { disk, is_stopped: Arc::default(), thread: Mutex::new(None) }
    }

    /// Says that more records have been synced.
    pub fn wake(&self) {
        let mut thread = self.thread.lock();
        if thread.is_none() && !self.is_stopped.load(Ordering::Relaxed) {
            let (sender, woken) = crossbeam_channel::bounded(1);
            let (disk, is_stopped) = (self.disk.clone(), self.is_stopped.clone());
            let work = move || keep_up(&disk, &woken, &|| is_stopped.load(Ordering::Relaxed));
            *thread = safe_workflow_fs::threads::spawn("packer", work).ok().map(|it| (sender, it));
        }
        thread.as_ref().map(|(sender, _)| sender.try_send(()));
    }

    /// Ends the thread. If there was one, does what should not wait for the next guard.
    pub fn finish(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        let Some((sender, thread)) = self.thread.lock().take() else { return };
        drop(sender);
        thread.thread().unpark();
        thread.join().ok();
        let deadline = Instant::now() + EXIT_PATIENCE;
        report(Packer::resume(&self.disk).work(Occasion::Exit, &|| Instant::now() > deadline));
    }
}

/// It sets no timer while there is nothing to do.
fn keep_up(disk: &Disk, woken: &Receiver<()>, must_stop: &dyn Fn() -> bool) {
    let mut packer = Packer::resume(disk);
    while woken.recv().is_ok() {
        let mut occasion = Occasion::Busy;
        // A wake that was still queued at the end must not cost another rest.
        while !must_stop() {
            std::thread::park_timeout(REST);
            report(packer.work(occasion, must_stop));
            if occasion == Occasion::Quiet || !packer.has_work_for_a_quiet_moment() {
                break;
            }
            occasion = match woken.recv_timeout(QUIET) {
                Ok(()) => Occasion::Busy,
                Err(RecvTimeoutError::Timeout) => Occasion::Quiet,
                Err(RecvTimeoutError::Disconnected) => return,
            };
        }
        safe_workflow_fuse::release_freed_memory();
    }
}

/// Nothing is lost by a failure: the pre-images stay where they are.
fn report(outcome: Result<()>) {
    if let Some(error) = outcome.err().filter(|error| !matches!(error.code, Code::Cancelled | Code::StoreFull)) {
        tracing::warn!(%error, "history could not be packed");
    }
}
