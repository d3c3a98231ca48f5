//! The workspace and its history at one moment, for readers. Writers go on while it is read.
//!
//! A snapshot is the journal up to some record, and the real tree as it was then ([`frozen`]). To see a checkpoint,
//! [`rewind`] undoes the records after it in an overlay on that tree ([`past`]), and [`pairs`] sets the two side by side.

mod content;
mod frozen;
mod later;
mod pairs;
mod past;
mod rewind;
mod state;

pub use content::chunks;
use frozen::FrozenTree;
use later::Follower;
pub use later::Followers;
pub use pairs::{Pair, Pairs, Scratch};
pub use past::{ObjectId, Past, When};
pub use rewind::{CREATED, REMOVED, Rewinder};
use safe_workflow_fs::WsPath;
pub use state::State;

use super::journal::View;
use super::request::IsScratch;
use super::tree::Tree;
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
        Ok(Rewinder::new(Past::new(&self.tree, self.view.disk(), is_scratch)?, Box::new(self.view.backward())))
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
