//! Which pre-images are still needed once the markers between them are gone.
//!
//! A pre-image is needless if an earlier one since the last remaining marker has the same part of the file, or if the
//! file was made since then. That holds only while nothing else touched the file: what someone saved from outside is a
//! version, and stays.

use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, Kind, WsPath};

use super::coverage::{Coverage, MAX_TRACKED};
use super::record::{Change, Extent, Record, Seq, Stamp, is_git_object};

/// What the records since the last remaining marker have saved.
#[derive(Default)]
pub struct Span {
    /// With each file's outcome, if that is its latest news.
    files: FxHashMap<FileId, (Coverage, Option<Stamp>)>,
    /// A creation's record does not say which file it made. Its outcome does, or else the next record at its path.
    created_at: FxHashMap<WsPath, Seq>,
    /// By their records: the creations that have no outcome so far, and the file that each seems to have made.
    creations: FxHashMap<Seq, Option<FileId>>,
}

impl Span {
    /// Takes the record's extent out if it is not needed. A marker is one that goes.
    pub fn absorb(&mut self, seq: Seq, record: &mut Record) -> Option<Extent> {
        if self.files.len() + self.creations.len() >= MAX_TRACKED {
            *self = Self::default();
        }
        match record {
            Record::Change(change) => return self.absorb_change(seq, change),
            Record::Settled(outcomes) => {
                for (seq, stamp) in outcomes {
                    let (coverage, left) = self.files.entry(stamp.file).or_default();
                    *left = Some(*stamp);
                    if self.creations.remove(seq).is_some() && !stamp.has_other_names() {
                        *coverage = Coverage::born();
                    }
                }
            }
            // All outcomes are settled before a marker. So a creation that has none was continued by the next record.
            Record::Marker(_) => {
                for file in self.creations.drain().filter_map(|(_, file)| file) {
                    self.files.entry(file).and_modify(|(coverage, _)| *coverage = Coverage::born());
                }
                self.created_at.clear();
            }
            // After these, a file may hold what no record has saved.
            Record::Crashed { .. } | Record::Gap { .. } | Record::Returned { .. } => *self = Self::default(),
            _ => {}
        }
        None
    }

    fn absorb_change(&mut self, seq: Seq, change: &mut Change) -> Option<Extent> {
        let Some(before) = change.before().copied() else {
            self.created_at.insert(change.path().clone(), seq);
            self.creations.insert(seq, None);
            return None;
        };
        let creation = self.created_at.remove(change.path());
        if let Some(creation) = creation.filter(|_| !before.has_other_names() && !matches!(change, Change::Link { .. }))
        {
            self.creations.entry(creation).and_modify(|file| *file = Some(before.file));
        }
        match change {
            Change::Rename { exchanged, .. } if before.kind == Kind::Directory || exchanged.is_some() => {
                self.created_at.clear();
            }
            Change::Rename { to, .. } => drop(self.created_at.remove(to)),
            _ => {}
        }
        let (coverage, left) = self.files.entry(before.file).or_default();
        if left.take().is_some_and(|left| !left.continues(&before)) {
            *coverage = Coverage::default();
            self.creations.retain(|_, file| *file != Some(before.file));
        }
        let is_needless = change.extent().is_some_and(|extent| coverage.needs(extent.range(), before.size).is_none());
        let taken = (is_needless && !is_git_object(change.path())).then(|| change.take_extent()).flatten();
        coverage.add(change);
        if matches!(change, Change::Remove { .. }) && !before.has_other_names() {
            self.files.remove(&before.file);
        }
        taken
    }
}
