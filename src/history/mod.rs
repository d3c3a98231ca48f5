//! Everything that makes a change reversible. It needs no mount.
//!
//! - [`journal`] is the record on disk. A checkpoint is only a marker in it.
//! - [`capture`] is the one writer: before a change is made, it appends what reverses it.
//! - [`snapshot`] shows the workspace at any checkpoint, and never holds the writer up.
//! - [`diff`] and [`restore`] read a snapshot. A restore makes its changes through the writer, like anyone else.
//! - [`timeline`] sorts the changes into runs and steps. [`blame`] and [`export`] read a snapshot too.

mod blame;
mod capture;
mod diff;
mod export;
mod journal;
mod ranges;
mod request;
mod restore;
mod snapshot;
mod timeline;
mod tree;

use std::fs::File;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use capture::{Preparation, Writer};
use journal::record::{CheckpointId, GapCause, Record, Seq};
use journal::{Disk, Ending, Outage};
use parking_lot::Mutex;
pub use request::*;
use restore::Applier;
pub use restore::merge_lines;
use safe_workflow_fs::{Root, Stat, WsPath};
use safe_workflow_fuse::{Act, Caches, Exclusion, Retry};
pub use timeline::{StepEntry, Timeline};
use tree::Tree;

use crate::api::*;
use crate::authors::Author;
use crate::error::{Context, Result};
use crate::store::Store;

pub struct History {
    writer: Arc<Writer>,
    /// Runs [`Writer::keep_up`], from the first change on.
    background: OnceLock<Option<JoinHandle<()>>>,
    /// The mount that a restore has to keep away, once there is one.
    mount: OnceLock<Caches>,
    /// Where the journal stood after its last clean exit, so that only reading it adds nothing.
    last_exit: Option<Seq>,
    /// What ended the last guard, until [`History::finish_restore`] has looked at what it left.
    outage: Mutex<Option<Outage>>,
}

impl History {
    pub fn exists(store: &Store) -> bool {
        Disk::exists(store)
    }

    /// Recovers from a crash. [`History::finish_restore`] comes next.
    pub fn open(root: Arc<Root>, store: &Store, max_size: u64) -> Result<Self> {
        let stat = Stat::of(&**store).cannot(|| format!("read {}", store.path().display()))?;
        let tree = Tree::new(root, &stat, store.state_dir_name().as_ref());
        let (journal, ending) = journal::open(store, max_size, &tree)?;
        let last_exit = matches!(ending, Ending::Clean).then(|| journal.end().next_seq);
        let outage = Mutex::new(if let Ending::PowerFailure(outage) = ending { Some(outage) } else { None });
        let writer = Arc::new(Writer::new(tree, journal)?);
        Ok(Self { writer, background: OnceLock::new(), mount: OnceLock::new(), last_exit, outage })
    }

    /// Gets a damaged store to open and pass [`History::fsck`] again. Returns what it mended and what was lost, in
    /// sentences. No history may be open on the store.
    pub fn repair(store: &Store) -> Result<Vec<String>> {
        journal::repair(store)
    }

    /// Counts what else the store holds against its size limit, in place of what was counted before.
    pub fn count_elsewhere(&self, bytes: u64) {
        self.writer.count_elsewhere(bytes);
    }

    /// Call it before the mount serves its first request.
    pub fn attach(&self, mount: Caches) {
        self.mount.get_or_init(|| mount);
    }

    fn exclusion(&self) -> Exclusion {
        self.mount.get().map(Caches::exclude).unwrap_or_default()
    }

    /// Makes a change that can be undone, or does not make it. Slow work is left to `retry`.
    pub fn record(
        &self,
        author: &Author,
        intents: &[Intent<'_>],
        retry: &mut Retry,
        act: Act<'_>,
    ) -> Result<Recorded, RecordError> {
        self.background.get_or_init(|| {
            let writer = self.writer.clone();
            safe_workflow_fs::threads::spawn("history", move || writer.keep_up()).ok()
        });
        let kept = retry.take::<Arc<Mutex<Preparation>>>();
        let mut preparation = kept.map(|kept| std::mem::take(&mut *kept.lock())).unwrap_or_default();
        self.writer.record(author, intents, &mut preparation, act)?.ok_or_else(|| {
            let (writer, kept) = (self.writer.clone(), Arc::new(Mutex::new(preparation)));
            retry.keep(kept.clone());
            RecordError::Act(retry.after(move || writer.prepare(&mut kept.lock())))
        })
    }

    /// Returns once it is on the disk.
    pub fn checkpoint(
        &self,
        run: Option<RunId>,
        kind: CheckpointKind,
        label: &str,
        audit: AuditHead,
    ) -> Result<Checkpoint> {
        // A run must be able to begin, since it may be the one that undoes the last.
        if kind != CheckpointKind::Run {
            self.writer.admit_marker()?;
        }
        Ok(self.writer.in_turn(|| self.writer.mark(run, kind, label, &audit, |_| None))?.checkpoint())
    }

    /// Call it after the run's checkpoint, and before its first change.
    pub fn begin_run(&self, run: RunId, command: String) -> Result<()> {
        let latest = self.writer.view().latest_step()?;
        self.writer.begin_run(run, command, latest)
    }

    /// `status` is that of its command, if that ended by itself. Says whether other runs go on: a checkpoint must then
    /// follow, to stand for its end.
    pub fn end_run(&self, run: RunId, status: Option<u8>) -> Result<bool> {
        self.writer.end_run(run, status)
    }

    /// `run` or else the latest, if another run was under way at some time when it was.
    pub fn side_by_side(&self, run: Option<RunId>) -> Result<Option<RunId>> {
        self.writer.view().side_by_side(run)
    }

    /// It has the paths of the steps in one run, that of `id` or the latest, and in those beside it.
    pub fn timeline(&self, id: Option<&str>) -> Result<Timeline> {
        Timeline::read(&self.writer.view(), id)
    }

    pub fn blame(&self, path: &WsPath, is_scratch: IsScratch<'_>) -> Result<BlameReply> {
        self.writer.store_drafts(false);
        blame::blame(&self.writer.snapshot().0, path, is_scratch)
    }

    pub fn export(&self, request: &ExportRequest<'_>) -> Result<Exported> {
        self.writer.store_drafts(false);
        export::export(&self.writer.snapshot().0, request)
    }

    /// Newest first.
    pub fn checkpoints(&self, limit: usize) -> Result<Vec<Checkpoint>> {
        self.writer.view().markers().take(limit).map(|marker| Ok(marker?.checkpoint())).collect()
    }

    /// A run's or a step's id names the moment just before it.
    pub fn find(&self, id: &str) -> Result<Checkpoint> {
        Ok(self.writer.view().moment(id)?.shown)
    }

    /// The number of the checkpoint that `id` names, or of the one before that moment.
    pub fn checkpoint_at(&self, id: &str) -> Result<u64> {
        Ok(self.writer.view().moment(id)?.latest.0)
    }

    pub fn latest_run(&self) -> Result<Option<Checkpoint>> {
        let marker = self.writer.view().find_marker(|marker| marker.kind == CheckpointKind::Run)?;
        Ok(marker.map(|marker| marker.checkpoint()))
    }

    /// The audit log's end, as of the latest checkpoint.
    pub fn audit_head(&self) -> Result<Option<AuditHead>> {
        Ok(self.writer.view().find_marker(|_| true)?.map(|marker| marker.audit))
    }

    /// Keeps the start of the open contract in `seat` from being reclaimed.
    pub fn pin(&self, seat: usize, id: Option<&str>) {
        self.writer.pin(seat, id.and_then(CheckpointId::parse));
    }

    /// Sorted by path. It works on a full disk too.
    pub fn diff(&self, request: &DiffRequest<'_>) -> Result<Vec<Difference>> {
        request.only_step.then(|| self.writer.store_drafts(false));
        diff::diff(&self.writer.snapshot().0, request)
    }

    /// What others had saved at or below `paths` before the guard replaced it, newest first.
    pub fn versions(&self, paths: &[WsPath], is_scratch: IsScratch<'_>) -> Result<Vec<Version>> {
        self.writer.store_drafts(false);
        self.writer.snapshot().0.versions(paths, is_scratch)
    }

    pub fn restore(&self, request: &RestoreRequest<'_>) -> Result<Restored> {
        self.writer.in_turn(|| restore::restore(&self.writer, &self.exclusion(), request, None))
    }

    /// Notes what a power failure may have taken, and finishes the restore that a crash interrupted, if there is one.
    pub fn finish_restore(&self, is_scratch: IsScratch<'_>) -> Result<Option<Restored>> {
        self.writer.in_turn(|| {
            if let Some(outage) = self.outage.lock().take() {
                let paths = outage.doubtful_paths(&self.writer.view(), self.writer.tree(), is_scratch)?;
                self.writer.note(Record::Gap { cause: GapCause::PowerFailure, paths })?;
            }
            restore::resume(&self.writer, is_scratch)
        })
    }

    /// Removes paths and all below them, as recorded changes.
    pub fn remove(&self, paths: &[WsPath]) -> Result<()> {
        self.excluding(paths, |applier| paths.iter().try_for_each(|path| applier.remove_tree(path)))
    }

    /// Runs `work` while the mount is kept away from `paths`. It is given the means to replace them, as recorded changes.
    pub fn replace(&self, paths: &[WsPath], work: impl FnOnce(Put<'_>) -> Result<()>) -> Result<()> {
        self.excluding(paths, |applier| work(&|path, content| applier.put(path, content)))
    }

    fn excluding(&self, paths: &[WsPath], work: impl FnOnce(&Applier<'_>) -> Result<()>) -> Result<()> {
        self.writer.in_turn(|| {
            let (exclusion, view) = (self.exclusion(), self.writer.view());
            exclusion.extend(paths.iter().cloned());
            work(&Applier::new(&self.writer, &exclusion, &view))?;
            self.writer.settle()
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
        self.writer.in_turn(|| restore::import(&self.writer, &self.exclusion(), label, files, open, &audit))
    }

    pub fn gc(&self, all: bool) -> Result<Reclaimed> {
        self.writer.reclaim(|reclaimer| reclaimer.collect_garbage(all))
    }

    pub fn fsck(&self) -> Result<Checked> {
        self.writer.check_present()?;
        journal::check(&self.writer.view())
    }

    pub fn sync(&self) -> Result<()> {
        self.writer.sync()
    }

    /// Marks a clean exit. Changes fail from here on.
    pub fn close(&self) -> Result<()> {
        self.writer.close(self.last_exit)
    }
}

impl Drop for History {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(%error, "the journal could not be closed; the next start recovers it");
        }
        self.background.take().flatten().map(JoinHandle::join);
    }
}
