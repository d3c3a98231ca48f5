//! One change, from its first attempt until it is made.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use safe_workflow_fs::{Stat, WsPath};
use safe_workflow_fuse::{Act, Edit};

use super::{Preparation, Writer};
use crate::api::Reclaimed;
use crate::authors::Author;
use crate::error::Result;
use crate::history::journal::Reclaimer;
use crate::history::request::{Intent, RecordError, Recorded};

/// An edit of more bytes than this is made outside the recorder's lock.
const LONG_EDIT: u64 = 256 << 10;
/// A checkpoint or another step that comes during the sync has the file saved anew. That might never end.
const MAX_SYNCS: usize = 3;

/// Whether a change is only saved for now, and made once the journal is synced. See [`super::in_place`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Waits {
    Always,
    IfInPlace,
    Never,
}

enum Attempt {
    Postponed,
    Saved { is_news: bool },
    Made { is_news: bool },
}

impl Writer {
    /// Saves what is needed to reverse `intents`, and only then calls `act`. `None` if the change is postponed: then
    /// call [`Writer::prepare`], and this again.
    pub fn record(
        &self,
        author: &Author,
        intents: &[Intent<'_>],
        preparation: &mut Preparation,
        act: Act<'_>,
    ) -> Result<Option<Recorded>, RecordError> {
        let (mut syncs, mut is_news) = (0, false);
        loop {
            let waits = if syncs < MAX_SYNCS { Waits::IfInPlace } else { Waits::Never };
            match self.attempt(author, intents, preparation, waits, act)? {
                Attempt::Postponed => return Ok(None),
                Attempt::Saved { is_news: was_news } => (syncs, is_news) = (syncs + 1, is_news || was_news),
                Attempt::Made { is_news: is_now } => {
                    return Ok(Some(Recorded { is_news: is_news || is_now, reclaimed: preparation.reclaimed() }));
                }
            }
            self.sync().map_err(RecordError::Store)?;
        }
    }

    /// Saves a small file that is about to be written over, so that one sync serves for many. What fails here is done
    /// again at the write.
    pub fn save_ahead(&self, author: &Author, path: &WsPath, file: BorrowedFd<'_>) {
        let intent = Intent::Edit { path, file, edit: &Edit::Write(0..1), data: None };
        self.attempt(author, &[intent], &mut Preparation::exempt(), Waits::Always, &mut || Ok(None)).ok();
    }

    fn attempt(
        &self,
        author: &Author,
        intents: &[Intent<'_>],
        preparation: &mut Preparation,
        waits: Waits,
        act: Act<'_>,
    ) -> Result<Attempt, RecordError> {
        let long_edit = is_long_edit(intents).then(|| self.long_edits.read());
        let mut recorder = self.open_recorder().map_err(RecordError::Store)?;
        let made = self.followers.holding(|tell| {
            let Some(mut group) = recorder.capture(author, intents, preparation)? else { return Ok(None) };
            let waits = waits == Waits::Always || (waits == Waits::IfInPlace && recorder.must_wait(intents, &group));
            let acted = if waits || long_edit.is_some() { Ok(None) } else { act() };
            // A failed edit may have been made in part. A failed change of names was not made at all.
            let is_made = acted.is_ok() || intents.iter().all(|intent| matches!(intent, Intent::Edit { .. }));
            if !is_made {
                recorder.roll_back(&group);
                return Ok(Some((group, acted, Attempt::Made { is_news: false })));
            }
            let latest = recorder.latest_step();
            let attempt = match waits {
                true => Attempt::Saved { is_news: recorder.commit_unmade(author, intents, &mut group) },
                false => Attempt::Made { is_news: recorder.commit(intents, &mut group, acted.ok().flatten()) },
            };
            (recorder.latest_step() > latest).then(|| self.is_exhausted.store(false, Relaxed));
            group.iter().filter_map(|captured| captured.record.as_ref()).for_each(tell);
            Ok(Some((group, acted, attempt)))
        });
        let Some((mut group, mut acted, attempt)) = made.map_err(RecordError::Store)? else {
            return Ok(Attempt::Postponed);
        };
        if let Attempt::Made { .. } = attempt {
            if let (Some(_), [edit]) = (&long_edit, &mut group[..]) {
                let seq = recorder.begin_flux(edit);
                acted = MutexGuard::unlocked(&mut recorder, act);
                recorder.end_flux(edit, seq);
            }
            recorder.update_drafts(author, intents, &group, acted.is_ok());
        }
        self.change_count.fetch_add(1, Relaxed);
        if self.is_asleep.swap(false, Relaxed) {
            self.wake.notify_one();
        }
        // Before `group`, whose descriptors may be the last of a large file.
        drop(recorder);
        acted.map(|_| attempt).map_err(RecordError::Act)
    }

    /// Does what a postponed change needs. The caller holds no lock that other changes need.
    pub fn prepare(&self, preparation: &mut Preparation) {
        let make_room = |reclaimer: &mut Reclaimer<'_>, wanted| {
            let (reclaimed, is_enough) = reclaimer.make_room(wanted)?;
            self.is_exhausted.store(!is_enough, Relaxed);
            Ok(reclaimed)
        };
        preparation.run(&self.tree.without_lending(), &self.disk, |wanted| {
            if self.is_exhausted.load(Relaxed) {
                return Reclaimed::default();
            }
            let reclaimed = self.reclaim(|reclaimer| make_room(reclaimer, wanted));
            reclaimed.inspect_err(|error| tracing::warn!(%error, "no room could be made")).unwrap_or_default()
        });
    }
}

fn is_long_edit(intents: &[Intent<'_>]) -> bool {
    match intents {
        [Intent::Edit { edit: Edit::Write(range), .. }] => range.end.saturating_sub(range.start) > LONG_EDIT,
        [Intent::Edit { edit: Edit::Truncate(length), file, .. }] => {
            Stat::of(file).is_ok_and(|stat| stat.size.saturating_sub(*length) > LONG_EDIT)
        }
        _ => false,
    }
}
