//! Which pre-images are still needed once the markers between them are gone.

use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, Kind, WsPath};

use super::coverage::{Coverage, MAX_TRACKED};
use super::record::{Change, Extent};

/// What the records since the last remaining marker have saved.
#[derive(Default)]
pub struct Span {
    files: FxHashMap<FileId, Coverage>,
    /// A creation's record does not say which file it made. The next record at that path does.
    created: FxHashSet<WsPath>,
}

impl Span {
    /// Takes the change's extent out if it is not needed.
    pub fn absorb(&mut self, change: &mut Change) -> Option<Extent> {
        if self.files.len() + self.created.len() >= MAX_TRACKED {
            *self = Self::default();
        }
        let Some(before) = change.before().copied() else {
            self.created.insert(change.path().clone());
            return None;
        };
        if self.created.remove(change.path()) && !before.has_other_names() && !matches!(change, Change::Link { .. }) {
            self.files.insert(before.file, Coverage::born());
        }
        match change {
            Change::Rename { .. } if before.kind == Kind::Directory => self.created.clear(),
            Change::Rename { exchanged: Some(_), .. } => self.created.clear(),
            Change::Rename { to, .. } => drop(self.created.remove(to)),
            _ => {}
        }
        let coverage = self.files.entry(before.file).or_default();
        let is_needless = change.extent().is_some_and(|extent| coverage.needs(extent.range(), before.size).is_none());
        let taken = is_needless.then(|| change.take_extent()).flatten();
        coverage.add(change);
        if matches!(change, Change::Remove { .. }) && !before.has_other_names() {
            self.files.remove(&before.file);
        }
        taken
    }
}
