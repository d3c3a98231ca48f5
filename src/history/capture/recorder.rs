//! The state that all recorded changes share: the journal's end, the tracked files, and the paths for the next marker.

use safe_workflow_fs::{Stat, Time};
use safe_workflow_fuse::Edit;

use super::ahead::Preparation;
use super::drafts::{Drafts, Maker};
use super::epoch::Epoch;
use super::in_place::Exposure;
use super::large::LargeFiles;
use super::origins::Origins;
use super::save::{Captured, Saver, Witness};
use super::tracked::TrackedFiles;
use crate::api::{AuditHead, CheckpointKind, RunId};
use crate::authors::{Author, Work};
use crate::error::Result;
use crate::history::journal::record::{CheckpointId, Marker, Record, RestoreNote, Seq, Stamp, StepId};
use crate::history::journal::{Journal, Located, Saved, Touched, wait_for_file_time};
use crate::history::request::Intent;
use crate::history::tree::Tree;

const MAX_LABEL_CHARS: usize = 200;

pub struct Recorder {
    tree: Tree,
    journal: Journal,
    tracked: TrackedFiles,
    drafts: Drafts,
    epoch: Epoch,
    origins: Origins,
    /// The runs that are under way, and the one that began last.
    live: Vec<CheckpointId>,
    latest_run: Option<RunId>,
    /// The time of the latest marker, until a name changes after it.
    marked_at: Option<Time>,
    /// A restore's closing marker, which could not be written then. It goes before any other record.
    owed_marker: Option<(RestoreNote, AuditHead)>,
}

impl Recorder {
    pub fn new(tree: Tree, journal: Journal) -> Self {
        let (tracked, drafts, epoch, origins, live) = Default::default();
        Self {
            tree,
            journal,
            tracked,
            drafts,
            epoch,
            origins,
            live,
            latest_run: None,
            marked_at: None,
            owed_marker: None,
        }
    }

    pub fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    /// Writes the group that reverses `intents`, and leaves it open for [`Recorder::commit`] or
    /// [`Recorder::roll_back`]. `None` if the change is postponed.
    pub fn capture<'a>(
        &mut self,
        author: &Author,
        intents: &[Intent<'a>],
        preparation: &mut Preparation,
    ) -> Result<Option<Vec<Captured<'a>>>> {
        let mut group = Vec::with_capacity(intents.len());
        let saved = self.save(author, intents, preparation, &mut group);
        if saved.is_ok() && !preparation.wants_copies() {
            return Ok(Some(group));
        }
        self.roll_back(&group);
        match saved {
            Err(error) if !preparation.ask_for_room(&error) => Err(error),
            _ => Ok(None),
        }
    }

    fn save<'a>(
        &mut self,
        author: &Author,
        intents: &[Intent<'a>],
        preparation: &mut Preparation,
        group: &mut Vec<Captured<'a>>,
    ) -> Result<()> {
        self.journal.check_present()?;
        self.pay_owed_marker()?;
        // After a power failure, only a directory's ctime tells on which side of the marker a name changed.
        let changes_names = intents.iter().any(|intent| !matches!(intent, Intent::Edit { .. }));
        if let Some(marked_at) = self.marked_at.take_if(|_| changes_names) {
            wait_for_file_time(marked_at);
        }
        self.tracked.settle_if_due(&mut self.journal)?;
        if self.drafts.is_over_limit() {
            self.store_drafts(false);
        }
        let Self { tree, journal, tracked, origins, epoch, .. } = self;
        if let Some(turn) = intents.first().map(|first| origins.enter(author, first, journal.end().latest)) {
            tracked.set_turn(turn);
            epoch.set_step(turn.latest);
        }
        let mut saver = Saver { tree, journal, tracked, origins, author, preparation };
        for (index, intent) in intents.iter().enumerate() {
            group.push(saver.capture(intent, index, intents.len())?);
        }
        self.origins.finish(&mut self.journal)?;
        self.journal.flush()
    }

    /// Whether the captured change may not be made before the journal is synced.
    pub fn must_wait(&self, intents: &[Intent<'_>], group: &[Captured<'_>]) -> bool {
        let ([Intent::Edit { edit, .. }], [Captured { record, before: Some(before), .. }]) = (intents, group) else {
            return false;
        };
        let untracked = Exposure::new(before.size);
        let exposure = self.tracked.exposure(before.file).unwrap_or(&untracked);
        exposure.must_wait(edit, record.as_ref().and_then(Located::change), self.journal.durable())
    }

    /// The change was made, and `left` is what its act gave. Returns whether one of its paths had not yet changed since
    /// the latest checkpoint.
    pub fn commit(&mut self, intents: &[Intent<'_>], group: &mut [Captured<'_>], left: Option<Stat>) -> bool {
        let left = left.as_ref().filter(|_| intents.len() == 1).map(Stamp::from);
        self.journal.commit();
        self.origins.commit();
        let mut is_news = false;
        for (intent, Captured { record, witness, partner, after, .. }) in intents.iter().zip(group) {
            is_news |= record.is_some() && self.epoch.note(intent);
            for witness in std::iter::once(&*witness).chain(&*partner) {
                if let Witness::Gone { file, .. } = witness {
                    self.tracked.forget(*file);
                } else if let Some(stamp) = left.or_else(|| witness.stamp(&self.tree)) {
                    after.get_or_insert(stamp);
                    self.tracked.note(stamp, record.as_ref(), matches!(witness, Witness::Created(_)));
                }
            }
        }
        is_news
    }

    /// The change was not made.
    pub fn roll_back(&mut self, group: &[Captured<'_>]) {
        self.origins.forget();
        self.journal.roll_back();
        let stamps = group.iter().filter_map(|captured| captured.witness.stamp(&self.tree));
        stamps.for_each(|stamp| self.tracked.renew(stamp));
    }

    /// A committed edit is about to be made without the lock. [`Recorder::end_flux`] follows it.
    pub fn begin_flux(&mut self, edit: &Captured<'_>) -> Option<Seq> {
        self.tracked.begin_flux(edit.witness.stamp(&self.tree)?.file)
    }

    pub fn end_flux(&mut self, edit: &mut Captured<'_>, seq: Option<Seq>) {
        edit.after = edit.witness.stamp(&self.tree).inspect(|stamp| self.tracked.end_flux(*stamp, seq));
    }

    /// Commits an edit that is not made yet. Returns what [`Recorder::commit`] does.
    pub fn commit_unmade(&mut self, author: &Author, intents: &[Intent<'_>], group: &mut [Captured<'_>]) -> bool {
        let is_news = self.commit(intents, group, None);
        if let [Intent::Edit { path, file, .. }] = *intents {
            let nothing = Intent::Edit { path, file, edit: &Edit::Write(0..0), data: None };
            self.update_drafts(author, &[nothing], group, true);
        }
        is_news
    }

    /// Comes last in every change.
    pub fn update_drafts(
        &mut self,
        author: &Author,
        intents: &[Intent<'_>],
        group: &[Captured<'_>],
        has_succeeded: bool,
    ) {
        let maker = match author.work {
            Work::Restore => Maker::Restore,
            _ if intents.len() > 2 => Maker::Bulk,
            _ => Maker::Call,
        };
        for (intent, captured) in intents.iter().zip(group) {
            match captured.before {
                _ if has_succeeded => self.drafts.note(&self.tree, &self.epoch, intent, captured, maker),
                Some(before) if matches!(intent, Intent::Edit { .. }) => self.drafts.forget(&before),
                _ => {}
            }
        }
    }

    /// Stores a batch of drafts, and says whether more are left.
    pub fn store_drafts(&mut self, is_exempt: bool) -> bool {
        self.drafts.store_some(&mut self.journal, is_exempt)
    }

    pub fn large_files(&mut self) -> &mut LargeFiles {
        &mut self.drafts.large
    }

    /// The files that have changed since this was last called.
    pub fn take_touched(&mut self) -> Touched {
        // A further write to one of them must make a record, or it would go unnoticed.
        self.tracked.settle(&mut self.journal).ok();
        self.journal.take_touched()
    }

    pub fn latest_step(&self) -> StepId {
        self.origins.latest()
    }

    pub fn has_unsettled(&self) -> bool {
        self.tracked.has_unsettled()
    }

    /// Writes down all that the journal still lacks.
    pub fn settle(&mut self) -> Result<()> {
        self.journal.check_present()?;
        self.pay_owed_marker()?;
        self.tracked.settle(&mut self.journal)
    }

    /// `note` is given the new checkpoint's id.
    pub fn mark(
        &mut self,
        run: Option<RunId>,
        kind: CheckpointKind,
        label: &str,
        audit: &AuditHead,
        note: impl FnOnce(CheckpointId) -> Option<RestoreNote>,
    ) -> Result<Marker> {
        self.settle()?;
        let latest = self.journal.end().latest;
        let joins = kind == CheckpointKind::Run && !self.live.is_empty();
        if kind == CheckpointKind::Run && latest > CheckpointId(0) && !joins {
            self.journal.roll()?;
        }
        let used_up = || self.journal.disk().damaged("its numbers are used up");
        let id = latest.0.checked_add(1).map(CheckpointId).ok_or_else(used_up)?;
        let (entries, entries_omitted) = self.epoch.entries();
        let (label, audit) = (label.chars().take(MAX_LABEL_CHARS).collect(), audit.clone());
        let marker = Marker { id, kind, label, at: Time::now(), audit, entries, entries_omitted, restore: note(id) };
        let whose = match run.filter(|_| run != self.latest_run) {
            _ if joins => Some(Record::Joining { run: id, beside: self.live.clone() }),
            run => run.map(|run| Record::MarkedFor { marker: id, run: run.into() }),
        };
        let announced = whose.map(|record| self.journal.append(record, Saved::Nothing, true)).transpose();
        announced.inspect_err(|_| self.journal.roll_back())?;
        self.journal.write(Record::Marker(marker.clone()))?;
        (self.tracked, self.epoch) = Default::default();
        self.marked_at = Some(marker.at);
        self.origins.pass_marker(if joins { Some(id.as_run()) } else { run });
        Ok(marker)
    }

    /// Follows a run's marker. `latest` is the newest step of the runs before.
    pub fn begin_run(&mut self, run: RunId, command: String, latest: StepId) -> Result<()> {
        if self.live.is_empty() {
            self.origins = Origins::after(latest);
        }
        self.journal.write(Record::RunBegan { command, latest: self.origins.latest() })?;
        self.live.push(run.into());
        self.latest_run = Some(run);
        Ok(())
    }

    /// Says whether other runs go on.
    pub fn end_run(&mut self, run: RunId, status: Option<u8>) -> Result<bool> {
        self.live.retain(|other| other.as_run() != run);
        let ended = self.journal.write(Record::RunEnded { run: run.into(), at: Time::now(), status });
        ended.map(|()| !self.live.is_empty())
    }

    /// Ends a restore. If the marker cannot be written now, it is written as soon as anything can be.
    pub fn mark_restored(&mut self, note: RestoreNote, audit: AuditHead) -> Result<()> {
        let marked = self.mark(None, CheckpointKind::AfterRestore, "after restore", &audit, |_| Some(note.clone()));
        marked.map(drop).inspect_err(|_| self.owed_marker = Some((note, audit)))
    }

    fn pay_owed_marker(&mut self) -> Result<()> {
        self.owed_marker.take().map_or(Ok(()), |(note, audit)| self.mark_restored(note, audit))
    }
}
