//! The workspace and its history at one moment, for readers. Writers go on while it is read.
//!
//! A snapshot is the journal up to some record, and the real tree as it was then ([`frozen`]). To see a checkpoint,
//! [`rewind`] undoes the records after it in an overlay on that tree ([`past`]), and [`pairs`] sets the two side by side.

mod content;
mod frozen;
mod later;
mod outside;
mod pairs;
mod past;
mod rewind;
mod state;
mod stretches;

use std::collections::BTreeMap;

pub use content::chunks;
use frozen::FrozenTree;
use later::Follower;
pub use later::Followers;
use outside::FoundVersion;
pub use outside::{Outside, OutsideChange, OutsideEdit, OutsideKind};
pub use pairs::{Pair, Pairs, Scratch};
pub use past::{ObjectId, Past, ROOT, When};
pub use rewind::{POWER_FAILED, RECORDS_LOST, Rewinder};
use safe_workflow_fs::WsPath;
pub use state::State;
pub use stretches::{Side, Slot, Stretch, Stretches};

use super::journal::record::{Change, Record, Seq};
use super::journal::{Located, View};
use super::request::IsScratch;
use super::tree::Tree;
use crate::api::Version;
use crate::error::Result;

pub struct Snapshot<'a> {
    view: View<'a>,
    tree: FrozenTree<'a>,
}

impl<'a> Snapshot<'a> {
    /// `follower` began to follow just where `view` ends.
    pub fn new(view: View<'a>, tree: &Tree, follower: Follower<'a>) -> Self {
        Self { view, tree: FrozenTree::new(tree, follower) }
    }

    pub fn view(&self) -> &View<'a> {
        &self.view
    }

    /// Begins at the snapshot's own moment.
    pub fn rewinder<'s>(&'s self, is_scratch: IsScratch<'s>) -> Result<Rewinder<'s>> {
        self.rewinder_of(is_scratch, &|_| true)
    }

    /// One that passes over the changes which are not `wanted`. They must have nothing to do with the others.
    pub fn rewinder_of<'s>(
        &'s self,
        is_scratch: IsScratch<'s>,
        wanted: &'s dyn Fn(&Change) -> bool,
    ) -> Result<Rewinder<'s>> {
        let records = self.view.backward().filter(|it| it.as_ref().ok().and_then(Located::change).is_none_or(&*wanted));
        Ok(Rewinder::new(Past::new(&self.tree, self.view.disk(), is_scratch)?, Box::new(records)))
    }

    /// Git's own files are listed only where `paths` asks for them.
    pub fn versions(&self, paths: &[WsPath], is_scratch: IsScratch<'_>) -> Result<Vec<Version>> {
        let mut rewinder = self.rewinder(is_scratch)?.noting_outside();
        rewinder.go_before(Seq(0))?;
        let is_gits = |path: &WsPath| path.components().any(|name| name == ".git");
        let is_chosen = |path: &WsPath| match paths {
            [] => !is_gits(path),
            _ => paths.iter().any(|top| path.starts_with(top) && is_gits(path) == is_gits(top)),
        };
        let found = rewinder.into_outside().into_versions().into_iter().filter(|found| is_chosen(&found.path));
        let mut authors = BTreeMap::new();
        for located in self.view.backward() {
            if let Located { seq, record: Record::Origin { name, .. }, .. } = located? {
                authors.insert(seq, name);
            }
        }
        let version = |FoundVersion { seq, path, stamp, .. }| Version {
            id: format!("v-{}", seq.0),
            path: (&path).into(),
            saved_at: jiff::Timestamp::from_second(stamp.mtime.secs).unwrap_or_default(),
            bytes: stamp.size,
            replaced_by: authors.range(..seq).next_back().map(|(_, name)| name.clone()),
        };
        Ok(found.map(version).collect())
    }

    /// Whether anything at, above or below one of `paths` has been changed through the guard since.
    pub fn is_outdated_at<'p>(&self, paths: impl IntoIterator<Item = &'p WsPath>) -> bool {
        let changed = self.tree.changed_paths();
        !changed.is_empty() && paths.into_iter().any(|path| changed.overlaps(path))
    }

    /// Lets writers forget the snapshot. The saved bytes that it has named can still be read while the view lives.
    pub fn into_view(self) -> View<'a> {
        self.view
    }
}
