//! Which paths have changed since the latest checkpoint, for the next one's `entries`.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use safe_workflow_fs::WsPath;
use xxhash_rust::xxh3::xxh3_64;

use crate::history::journal::record::StepId;
use crate::history::request::Intent;

/// These keep a marker under 4 KiB, and a tool's result short.
pub const MAX_ENTRIES: usize = 20;
const MAX_ENTRY_BYTES: usize = 2048;
/// A step that makes more paths than this unpacks or builds, and nobody will edit the rest.
const HAND_MADE: usize = 64;
/// In these that holds for paths that were there before, too: an install removes all and unpacks it again.
const PACKAGES: [&str; 2] = ["node_modules", "site-packages"];

#[derive(Default)]
pub struct Epoch {
    /// By each path's hash.
    seen: FxHashMap<u64, Presence>,
    listed: BTreeMap<WsPath, bool>,
    listed_bytes: usize,
    /// The newest step, and how many paths were seen before it.
    step: (StepId, usize),
}

#[derive(Clone, Copy)]
struct Presence {
    before: bool,
    after: bool,
    /// How many paths were seen before it.
    order: usize,
}

impl Epoch {
    pub fn set_step(&mut self, step: StepId) {
        if self.step.0 != step {
            self.step = (step, self.seen.len());
        }
    }

    /// Returns whether this is the first change of one of its paths.
    pub fn note(&mut self, intent: &Intent<'_>) -> bool {
        let mut note = |path, before, after| self.note_path(path, Presence { before, after, order: self.seen.len() });
        match *intent {
            Intent::Create { path } | Intent::Link { to: path, .. } => note(path, false, true),
            Intent::Remove { path, .. } => note(path, true, false),
            Intent::Rename { from, to, exchange } => note(from, true, exchange) | note(to, exchange, true),
            Intent::Edit { path, .. } => note(path, true, true),
        }
    }

    fn note_path(&mut self, path: &WsPath, change: Presence) -> bool {
        let known = self.seen.len();
        let overall = self.seen.entry(xxh3_64(path.as_bytes())).or_insert(change);
        overall.after = change.after;
        let length = path.as_bytes().len();
        if !overall.before && !overall.after {
            self.listed_bytes -= self.listed.remove(path).map_or(0, |_| length);
        } else if let Some(exists) = self.listed.get_mut(path) {
            *exists = change.after;
        } else if self.listed.len() < MAX_ENTRIES && self.listed_bytes + length <= MAX_ENTRY_BYTES {
            self.listed.insert(path.clone(), change.after);
            self.listed_bytes += length;
        }
        self.seen.len() > known
    }

    /// Whether `path` has changed since the latest checkpoint, and is not one of many that the newest step has made.
    pub fn is_worth_merging(&self, path: &WsPath) -> bool {
        let is_installed = || path.components().any(|name| PACKAGES.iter().any(|dir| name == *dir));
        let presence = self.seen.get(&xxh3_64(path.as_bytes()));
        presence.is_some_and(|it| it.order < self.step.1 + HAND_MADE || (it.before && !is_installed()))
    }

    /// The paths that are listed, and how many others changed.
    pub fn entries(&self) -> (Vec<(WsPath, bool)>, u64) {
        let changed = self.seen.values().filter(|presence| presence.before || presence.after).count();
        let listed = self.listed.iter().map(|(path, exists)| (path.clone(), *exists)).collect();
        (listed, changed.saturating_sub(self.listed.len()) as u64)
    }
}
