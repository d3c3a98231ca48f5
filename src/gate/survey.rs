//! The facts about the tree that the rules ask for: markers, and what git tracks.

use std::sync::Arc;

use safe_workflow_fs::{Root, Stat, WsPath};

use super::scratch_dirs::ScratchDirs;
use super::tracked::Tracked;
use crate::error::Result;
use crate::rules::{Facts, Marked, Rules, marked_by, marked_in};
use crate::store::StoreDir;

pub struct Survey {
    root: Arc<Root>,
    scratch_dirs: ScratchDirs,
    tracked: Tracked,
}

impl Survey {
    /// With no `state`, nothing is read from a store or kept in one.
    pub fn new(root: Arc<Root>, rules: &Rules, state: Option<Arc<StoreDir>>) -> Result<Self> {
        let survey = Self { root, scratch_dirs: ScratchDirs::load(state)?, tracked: Tracked::default() };
        // This index is outside the workspace, so the gate gets no chance to read it just before it changes.
        if !rules.settings().unrecorded_git_dirs().is_empty() {
            survey.tracked.learn(&WsPath::root(), &survey.root, rules);
        }
        Ok(survey)
    }

    pub fn facts<'a>(&'a self, rules: &'a Rules) -> TreeFacts<'a> {
        TreeFacts { survey: self, rules, moved: None }
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    pub fn stat(&self, path: &WsPath) -> Option<Stat> {
        self.root.stat(path).ok().flatten()
    }

    /// git saves its index by a rename.
    pub fn note_change(&self, path: &WsPath) {
        if path.name() == "index" {
            self.tracked.look_again();
        }
    }
}

/// The facts as they are, or as they will be once a directory is renamed.
#[derive(Clone, Copy)]
pub struct TreeFacts<'a> {
    survey: &'a Survey,
    rules: &'a Rules,
    moved: Option<(&'a WsPath, &'a WsPath)>,
}

impl<'a> TreeFacts<'a> {
    pub fn after_rename(self, from: &'a WsPath, to: &'a WsPath) -> Self {
        Self { moved: Some((from, to)), ..self }
    }

    /// If `path` is itself a source of facts, reads them before it changes. So no change turns a path into scratch.
    pub fn look_before_change(&self, path: &WsPath) -> Result<()> {
        let Survey { root, tracked, .. } = self.survey;
        if self.moved.is_some() {
            return Ok(());
        }
        if let Some(dir) = marked_by(path) {
            let exists = self.survey.stat(&dir).is_some();
            for marked in marked_in(&dir, true).filter(|marked| marked.dir == dir.as_bytes()) {
                if !self.is_marked(&marked) && exists {
                    self.survey.scratch_dirs.keep_recorded(marked.dir)?;
                }
            }
        }
        if let Some(work_tree) = work_tree_indexed_by(path) {
            tracked.learn(&work_tree, root, self.rules);
        }
        Ok(())
    }

    /// `path` is about to enter history. No marker that comes later may take it out.
    pub fn keep_recorded(&self, path: &WsPath, is_dir: bool) -> Result<()> {
        let mut unmarked = marked_in(path, is_dir).filter(|marked| !self.is_marked(marked));
        unmarked.try_for_each(|marked| self.survey.scratch_dirs.keep_recorded(marked.dir))
    }
}

impl Facts for TreeFacts<'_> {
    fn is_marked(&self, marked: &Marked<'_>) -> bool {
        let scratch_dirs = &self.survey.scratch_dirs;
        let known = scratch_dirs.get(marked.dir);
        if self.moved.is_none()
            && let Some(is_scratch) = known
        {
            return is_scratch;
        }
        let Some(dir) = WsPath::new(marked.dir) else { return false };
        // What a directory carries stays scratch or recorded as it was, since its markers come along.
        if let Some(old) = self.moved.filter(|(_, to)| **to != dir).and_then(|(from, to)| dir.rebase(to, from)) {
            let now = Self { moved: None, ..*self };
            return known != Some(false) && now.is_marked(&Marked { dir: old.as_bytes(), ..*marked });
        }
        known.unwrap_or_else(|| {
            marked.markers.iter().any(|marker| self.has_file(marked.home(), marker))
                && !(marked.is_temporary && self.survey.stat(&dir).is_some())
                && scratch_dirs.settle_as_scratch(marked.dir)
        })
    }

    fn is_tracked(&self, path: &WsPath, home: &[u8]) -> bool {
        self.survey.tracked.holds(path, home, &self.survey.root, self.rules)
    }

    fn has_file(&self, dir: &[u8], name: &str) -> bool {
        WsPath::new(dir).and_then(|dir| self.survey.stat(&dir.join(name))).is_some_and(|stat| !stat.is_dir())
    }
}

/// The work tree that `path` is the index or the `.git` of. A submodule is nearly always named by its path.
fn work_tree_indexed_by(path: &WsPath) -> Option<WsPath> {
    if path.name() != "index" {
        return if path.name() == ".git" { path.parent() } else { None };
    }
    let dir = path.parent()?;
    let names = dir.components().filter(|name| *name != ".git" && *name != "modules");
    dir.components().any(|name| name == ".git").then(|| names.fold(WsPath::root(), |tree, name| tree.join(name)))
}
