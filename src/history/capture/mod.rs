//! The one writer. It saves what reverses a change, makes the change, and notes how it left each file.
//!
//! Its locks, in their order:
//!
//! 1. `turn`, for whatever makes or removes checkpoints, so that one such thing runs at a time. No change waits for it,
//!    unless the store is full.
//! 2. `long_edits`, shared by the large writes and truncations that are under way. Markers and snapshots wait for them.
//! 3. `head`, while the journal is synced.
//! 4. `recorder`, over the append and the act of each change. So the journal's order is the order in which things
//!    happened. Nothing slow is done under it: see [`ahead`]. Its one wait is for the clock, after a marker.
//! 5. `followers`, over the same, so that a snapshot never sees an act without its record.

mod ahead;
mod change;
mod drafts;
mod epoch;
mod in_place;
mod large;
mod origins;
mod recorder;
mod save;
mod tracked;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

pub use ahead::Preparation;
pub use drafts::MAX_TEXT;
pub use epoch::MAX_ENTRIES;
pub use in_place::is_open_ended;
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use recorder::Recorder;
pub use save::SMALL_FILE;

use super::journal::record::{CheckpointId, Marker, Record, RestoreNote, Seq, StepId};
use super::journal::{Disk, Head, Journal, MARKER_BYTES, Packing, Reclaimer, View, room};
use super::snapshot::{Followers, Snapshot};
use super::tree::Tree;
use crate::api::{AuditHead, CheckpointKind, RunId};
use crate::error::{Code, Error, Result};

/// Outcomes are settled once nothing has changed for this long.
const QUIET: Duration = Duration::from_millis(50);
/// With [`QUIET`] and the sync itself, this keeps within a second.
const SYNC_PERIOD: Duration = Duration::from_millis(800);

pub struct Writer {
    tree: Tree,
    disk: Arc<Disk>,
    turn: Mutex<()>,
    long_edits: RwLock<()>,
    head: Mutex<Head>,
    recorder: Mutex<Recorder>,
    followers: Followers,
    packing: Packing,
    /// Wakes [`Writer::keep_up`]. It and the three fields after it are changed under the recorder's lock.
    wake: Condvar,
    change_count: AtomicU64,
    is_asleep: AtomicBool,
    is_closed: AtomicBool,
    /// The starts of the open contracts, by their seats.
    pinned: Mutex<BTreeMap<usize, CheckpointId>>,
    /// Nothing more can be reclaimed until there is another checkpoint or step.
    is_exhausted: AtomicBool,
}

impl Writer {
    pub fn new(tree: Tree, journal: Journal) -> Result<Self> {
        Ok(Self {
            disk: journal.disk().clone(),
            packing: Packing::new(journal.disk().clone()),
            turn: Mutex::default(),
            long_edits: RwLock::default(),
            head: Mutex::new(Head::open(journal.disk())?),
            recorder: Mutex::new(Recorder::new(tree.clone(), journal)),
            followers: Followers::default(),
            wake: Condvar::new(),
            change_count: AtomicU64::new(0),
            is_asleep: AtomicBool::new(false),
            is_closed: AtomicBool::new(false),
            pinned: Mutex::default(),
            is_exhausted: AtomicBool::new(false),
            tree,
        })
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    fn open_recorder(&self) -> Result<MutexGuard<'_, Recorder>> {
        let recorder = Some(self.recorder.lock()).filter(|_| !self.is_closed.load(Relaxed));
        recorder.ok_or_else(|| Error::new(Code::NoGuard, "the guard is stopping", "Start it again."))
    }

    /// Runs `work` while nothing else makes or removes checkpoints, and then syncs.
    pub fn in_turn<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let turn = self.turn.lock();
        let result = self.open_recorder().map(drop).and_then(|()| work());
        drop(turn);
        let synced = self.sync();
        result.and_then(|value| synced.map(|()| value))
    }

    pub fn reclaim<T>(&self, work: impl FnOnce(&mut Reclaimer<'_>) -> Result<T>) -> Result<T> {
        let end = || self.recorder.lock().journal().end();
        let seal = || {
            self.open_recorder()?.journal().roll()?;
            let end = end();
            self.sync().map(|()| end)
        };
        let pinned = || self.pinned.lock().values().copied().collect();
        self.in_turn(|| work(&mut Reclaimer::new(&self.disk, end(), &seal, pinned())))
    }

    /// Keeps a checkpoint from being reclaimed, in place of the one that was pinned for `seat` before.
    pub fn pin(&self, seat: usize, id: Option<CheckpointId>) {
        match id {
            Some(id) => self.pinned.lock().insert(seat, id),
            None => self.pinned.lock().remove(&seat),
        };
        self.is_exhausted.store(false, Relaxed);
    }

    /// Runs `work` at a moment when no change is half made.
    fn between_changes<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> T {
        let _no_long_edit = self.long_edits.write();
        work(&mut self.recorder.lock())
    }

    /// Call it in turn. `note` is given the new checkpoint's id.
    pub fn mark(
        &self,
        run: Option<RunId>,
        kind: CheckpointKind,
        label: &str,
        audit: &AuditHead,
        note: impl FnOnce(CheckpointId) -> Option<RestoreNote>,
    ) -> Result<Marker> {
        self.is_exhausted.store(false, Relaxed);
        self.with_files_synced(|recorder| recorder.mark(run, kind, label, audit, note))
    }

    /// Call it in turn, after the run's marker and before its first change.
    pub fn begin_run(&self, run: RunId, command: String, latest: StepId) -> Result<()> {
        self.recorder.lock().begin_run(run, command, latest)
    }

    /// Says whether other runs go on.
    pub fn end_run(&self, run: RunId, status: Option<u8>) -> Result<bool> {
        self.recorder.lock().end_run(run, status)
    }

    /// Call it in turn.
    pub fn mark_restored(&self, note: RestoreNote, audit: &AuditHead) -> Result<()> {
        // If the files cannot be synced the restore has failed, but it is over all the same.
        let synced = self.sync_files();
        self.between_changes(|recorder| recorder.mark_restored(note, audit.clone())).and(synced)
    }

    /// A marker must not reach the disk before the files that it stands for.
    fn with_files_synced<T>(&self, mark: impl FnOnce(&mut Recorder) -> Result<T>) -> Result<T> {
        self.sync_files()?;
        let marked = self.between_changes(mark)?;
        // For the changes that were made meanwhile. The marker stands either way, and the next one tries again.
        self.sync_files().inspect_err(|error| tracing::warn!(%error, "the latest changes could not be synced")).ok();
        Ok(marked)
    }

    /// Call it in turn.
    fn sync_files(&self) -> Result<()> {
        let touched = self.between_changes(|recorder| recorder.take_touched());
        if touched.is_empty() {
            return Ok(());
        }
        // The records first: bytes that are written over can reach the disk with no new time to show it.
        let synced = self.sync().and_then(|()| touched.sync(&self.tree.without_lending()));
        synced.inspect_err(|_| self.recorder.lock().journal().touch_everything())
    }

    /// Fails unless a checkpoint fits under the size limit, if need be once room is made.
    pub fn admit_marker(&self) -> Result<()> {
        let admit = || self.recorder.lock().journal().admit_marker();
        admit().or_else(|_| self.reclaim(|reclaimer| reclaimer.make_room(MARKER_BYTES)).and_then(|_| admit()))
    }

    pub fn count_elsewhere(&self, bytes: u64) {
        self.recorder.lock().journal().count_elsewhere(bytes);
    }

    /// Appends a record that describes no change.
    pub fn note(&self, record: Record) -> Result<()> {
        self.recorder.lock().journal().write(record)
    }

    /// On a disk that is nearly full, makes room for the records that follow.
    pub fn release_reserve(&self) {
        room::release_reserve(&self.disk);
    }

    pub fn settle(&self) -> Result<()> {
        self.between_changes(Recorder::settle)
    }

    /// Puts into the journal how the guard has left files. Changes go on between the batches.
    pub fn store_drafts(&self, is_exempt: bool) {
        // Bounded, since those changes make new drafts.
        for _ in 0..128 {
            let mut recorder = self.recorder.lock();
            let has_more = recorder.store_drafts(is_exempt);
            MutexGuard::unlock_fair(recorder);
            if !has_more {
                break;
            }
        }
    }

    /// Reads up to `budget` bytes, while `go_on` agrees.
    fn hash_large_files(&self, recorder: &mut MutexGuard<'_, Recorder>, mut budget: u64, go_on: &dyn Fn() -> bool) {
        while let Some(file) = recorder.large_files().smallest().filter(|file| file.stamp.size <= budget) {
            let hash = MutexGuard::unlocked(recorder, || file.hash(&self.tree.without_lending(), go_on));
            if !go_on() {
                return;
            }
            budget -= hash.map_or(0, |_| file.stamp.size);
            recorder.large_files().forget(&file.stamp);
            hash.map(|hash| recorder.journal().write(Record::LeftHashes(vec![(file.stamp.content_id(), hash)])));
        }
    }

    pub fn check_present(&self) -> Result<()> {
        self.recorder.lock().journal().check_present()
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.disk, || self.recorder.lock().journal().end())
    }

    /// Also says whether all outcomes were settled. On a full disk they are not, and conflicts are then less exact.
    pub fn snapshot(&self) -> (Snapshot<'_>, Result<()>) {
        let (view, (follower, settled)) = View::with(&self.disk, || {
            self.between_changes(|recorder| {
                let settled = recorder.settle();
                (recorder.journal().end(), (self.followers.follow(), settled))
            })
        });
        (Snapshot::new(view, &self.tree, follower), settled)
    }

    /// Returns once all that is recorded so far is on the disk.
    pub fn sync(&self) -> Result<()> {
        let mut head = self.head.lock();
        let unsynced = self.recorder.lock().journal().unsynced();
        if head.advance(&self.disk, &unsynced)? {
            self.packing.wake();
        }
        self.recorder.lock().journal().note_synced(&unsynced);
        Ok(())
    }

    /// Marks a clean exit, unless the journal still ends where the last one left it. Changes fail from here on.
    pub fn close(&self, last_exit: Option<Seq>) -> Result<()> {
        if self.is_closed.load(Relaxed) {
            return Ok(());
        }
        self.release_reserve();
        let closed = self.in_turn(|| {
            self.between_changes(|_| {
                self.is_closed.store(true, Relaxed);
                self.wake.notify_one();
            });
            self.store_drafts(false);
            self.hash_large_files(&mut self.recorder.lock(), large::MAX_READ, &|| true);
            self.with_files_synced(|recorder| {
                recorder.settle()?;
                let journal = recorder.journal();
                if last_exit == Some(journal.end().next_seq) { Ok(()) } else { journal.write(Record::Closed) }
            })
        });
        room::take_reserve(&self.disk);
        self.packing.finish();
        closed
    }

    /// The background thread, which settles and syncs. It sets no timer while there is nothing to do.
    pub fn keep_up(&self) {
        let (is_open, count) = (|| !self.is_closed.load(Relaxed), || self.change_count.load(Relaxed));
        let mut recorder = self.recorder.lock();
        let mut synced_count = 0;
        while is_open() {
            let is_idle = || count() == synced_count && is_open();
            is_idle().then(|| self.hash_large_files(&mut recorder, u64::MAX, &is_idle));
            if is_idle() && !recorder.has_unsettled() {
                self.is_asleep.store(true, Relaxed);
                self.wake.wait(&mut recorder);
                continue;
            }
            let due = Instant::now() + SYNC_PERIOD;
            while Instant::now() < due && is_open() {
                let before = count();
                self.wake.wait_for(&mut recorder, QUIET);
                // A failure here comes up again at the next change, which then fails with it.
                if count() == before && is_open() && recorder.has_unsettled() {
                    recorder.settle().ok();
                }
            }
            synced_count = count();
            if let Err(error) = MutexGuard::unlocked(&mut recorder, || self.sync()) {
                tracing::warn!(%error, "the store could not be synced");
            }
        }
    }
}
