//! The journal, its pre-images and checkpoints, and what is made from them: diff and restore. Needs no mount.
//!
//! A checkpoint is only a marker. Before a change is made, [`recorder`] writes what reverses it. To see a checkpoint,
//! [`rewind`] undoes the records after it in an overlay on the real tree ([`past`]); [`scope`] and [`plan`] turn the
//! difference into steps, and [`apply`] takes them as recorded changes. `docs/store.md` has the format.
//!
//! One lock orders all recorded changes, so the journal's order is the order in which they happened.

mod api;
mod apply;
mod blobs;
mod capture;
mod content;
mod coverage;
mod diff;
mod disk;
mod durability;
mod epoch;
mod frame;
mod fsck;
#[cfg(test)]
mod fuzz;
mod git_objects;
mod import;
mod journal;
mod pairs;
mod past;
mod patch;
mod plan;
mod ranges;
mod reclaim;
mod record;
mod recorder;
mod recovery;
mod restore;
mod rewind;
mod scope;
mod target;
mod tree;
mod usage;

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

pub use api::*;
use apply::Applier;
use disk::Disk;
use durability::Shared;
use journal::Journal;
use parking_lot::MutexGuard;
use record::{Number, Record, Seq};
use recorder::Recorder;
use safe_workflow_fs::{Root, Stat, WsPath};
use tree::Tree;

use crate::api::*;
use crate::error::{Code, Context, Error, Result};
use crate::store::StoreDir;

pub struct History {
    shared: Arc<Shared>,
    /// Started at the first change.
    syncer: OnceLock<Option<JoinHandle<()>>>,
    /// Where the journal stood after its last clean exit, so that reading it adds nothing.
    closed_at: Option<Seq>,
}

impl History {
    pub fn exists(store: &StoreDir) -> bool {
        Disk::exists(store)
    }

    /// Recovers from a crash. [`History::finish_restore`] comes next.
    pub fn open(root: Arc<Root>, store: &StoreDir, max_size: u64) -> Result<Self> {
        let (disk, is_new) = Disk::open(store)?;
        if is_new {
            Journal::create(&disk)?;
        }
        let tree = Tree::new(root, &Stat::of(store).cannot(|| format!("read {}", store.path().display()))?);
        let (journal, crashed) = recovery::open_journal(Arc::new(disk), &tree)?;
        let closed_at = (!crashed).then(|| journal.next_seq());
        let recorder = Recorder::new(tree, journal, max_size);
        Ok(Self { shared: Arc::new(Shared::new(recorder)?), syncer: OnceLock::new(), closed_at })
    }

    fn lock(&self) -> MutexGuard<'_, Recorder> {
        self.shared.recorder.lock()
    }

    fn lock_for_writing(&self) -> Result<MutexGuard<'_, Recorder>> {
        let recorder = self.lock();
        if self.shared.is_closed() {
            return Err(Error::new(Code::NoGuard, "the guard is stopping", "Start it again."));
        }
        Ok(recorder)
    }

    /// Makes a change that can be undone, or does not make it.
    pub fn record(
        &self,
        intents: &[Intent<'_>],
        _retry: &mut safe_workflow_fuse::Retry,
        act: &mut dyn FnMut() -> rustix::io::Result<()>,
    ) -> Result<Recorded, RecordError> {
        self.syncer.get_or_init(|| {
            let shared = self.shared.clone();
            std::thread::Builder::new().name("history".into()).spawn(move || shared.keep_up()).ok()
        });
        let mut recorder = self.lock_for_writing().map_err(RecordError::Store)?;
        let recorded = recorder.record(intents, act);
        self.shared.note_activity();
        recorded
    }

    /// Returns once it is on the disk.
    pub fn checkpoint(&self, kind: CheckpointKind, label: &str, audit: AuditHead) -> Result<Checkpoint> {
        let marker = self.durably(|recorder| {
            if kind == CheckpointKind::Run && recorder.journal.latest > Number(0) {
                recorder.pay_owed_marker()?;
                recorder.journal.roll()?;
            }
            recorder.mark(kind, label, &audit, None)
        })?;
        Ok(marker.checkpoint())
    }

    fn durably<T>(&self, work: impl FnOnce(&mut Recorder) -> Result<T>) -> Result<T> {
        let result = work(&mut *self.lock_for_writing()?);
        let synced = self.sync();
        result.and_then(|value| synced.map(|()| value))
    }

    /// Newest first.
    pub fn checkpoints(&self, limit: usize) -> Result<Vec<Checkpoint>> {
        self.lock().journal.markers().take(limit).map(|marker| Ok(marker?.checkpoint())).collect()
    }

    pub fn find(&self, id: &str) -> Result<Checkpoint> {
        Ok(self.lock().marker(id)?.checkpoint())
    }

    pub fn latest_run(&self) -> Result<Option<Checkpoint>> {
        let marker = self.lock().journal.find_marker(|marker| marker.kind == CheckpointKind::Run)?;
        Ok(marker.map(|marker| marker.checkpoint()))
    }

    /// The audit log's end, as of the latest checkpoint.
    pub fn audit_head(&self) -> Result<Option<AuditHead>> {
        let marker = self.lock().journal.find_marker(|_| true)?;
        Ok(marker.map(|marker| AuditHead { length: marker.audit_length, hash: marker.audit_hash }))
    }

    /// Keeps the open contract's start from being reclaimed.
    pub fn pin(&self, id: Option<&str>) {
        let mut recorder = self.lock();
        recorder.pinned = id.and_then(Number::parse);
        recorder.usage.is_exhausted = false;
    }

    pub fn diff(&self, request: &DiffRequest<'_>) -> Result<api::Diff> {
        self.lock().diff(request)
    }

    pub fn restore(&self, request: &RestoreRequest<'_>) -> Result<Restored> {
        self.durably(|recorder| recorder.restore(request))
    }

    /// Finishes the restore that a crash interrupted, if there is one.
    pub fn finish_restore(&self, is_scratch: &dyn Fn(&WsPath, bool) -> bool) -> Result<Option<Restored>> {
        self.durably(|recorder| recorder.resume_restore(is_scratch))
    }

    /// Removes paths and all below them, as recorded changes.
    pub fn remove(&self, paths: &[WsPath]) -> Result<()> {
        self.durably(|recorder| {
            Applier::plain(recorder)
                .unlimited(|applier| paths.iter().try_for_each(|path| applier.remove_tree(path)))?;
            recorder.settle()
        })
    }

    /// Restores a checkpoint that was kept elsewhere. `open` gives a path's content and mode.
    pub fn import(
        &self,
        label: &str,
        files: &[Imported],
        open: &dyn Fn(&WsPath) -> Result<(File, u32)>,
        audit: AuditHead,
    ) -> Result<Restored> {
        self.durably(|recorder| recorder.import(label, files, open, &audit))
    }

    pub fn gc(&self, all: bool) -> Result<Reclaimed> {
        self.durably(|recorder| recorder.collect_garbage(all))
    }

    pub fn fsck(&self) -> Result<Checked> {
        self.lock().check()
    }

    pub fn sync(&self) -> Result<()> {
        self.shared.sync()
    }

    /// Marks a clean exit. Changes fail from here on.
    pub fn close(&self) -> Result<()> {
        if self.shared.is_closed() {
            return Ok(());
        }
        self.shared.stop();
        let mut recorder = self.lock();
        recorder.pay_owed_marker()?;
        recorder.settle()?;
        if self.closed_at != Some(recorder.journal.next_seq()) {
            recorder.write(Record::Closed)?;
        }
        drop(recorder);
        self.sync()
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the journal could not be closed; the next start recovers it");
        }
        self.syncer.take().flatten().map(JoinHandle::join);
    }
}
