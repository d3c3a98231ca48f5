//! The facts about the tree that the rules ask for: markers, what git tracks, and the other names of a file.

use std::sync::Arc;

use safe_workflow_fs::{Root, Stat, WsPath};

use super::Common;
use super::aliases::Aliases;
use super::recent_files::RecentFiles;
use super::scratch_dirs::ScratchDirs;
use super::tracked::Tracked;
use crate::error::Result;
use crate::rules::held::Hold;
use crate::rules::{Basis, Facts, Marked, Reading, RuleKind, Rules, Verdict, marked_by, marked_in};
use crate::settings::GitAccess;
use crate::shadows::Shadows;

pub struct Survey {
    root: Arc<Root>,
    scratch_dirs: Arc<ScratchDirs>,
    tracked: Tracked,
    aliases: Aliases,
    /// The files with secret names that git has checked out in this run.
    checked_out: RecentFiles,
    shadows: Option<Arc<Shadows>>,
}

impl Survey {
    /// With no `common`, nothing is read from a store or kept in one.
    pub fn new(root: Arc<Root>, rules: &Rules, common: Option<&Common>) -> Self {
        let (scratch_dirs, shadows) = common.map(|it| (Arc::clone(&it.scratch_dirs), Arc::clone(&it.shadows))).unzip();
        let aliases = Aliases::new(Arc::clone(&root), common.map(|it| Arc::clone(&it.state)));
        let survey = Self {
            root,
            scratch_dirs: scratch_dirs.unwrap_or_default(),
            tracked: Tracked::default(),
            aliases,
            checked_out: RecentFiles::default(),
            shadows,
        };
        // This index is outside the workspace, so the gate gets no chance to read it just before it changes.
        if !rules.settings().unrecorded_git_dirs().is_empty() {
            survey.tracked.learn(&WsPath::root(), &survey.root, rules);
        }
        survey
    }

    pub fn facts<'a>(&'a self, rules: &'a Rules) -> TreeFacts<'a> {
        TreeFacts { survey: self, rules, moved: None, waives_secrecy: false }
    }

    pub fn root(&self) -> &Arc<Root> {
        &self.root
    }

    pub fn aliases(&self) -> &Aliases {
        &self.aliases
    }

    pub fn stat(&self, path: &WsPath) -> Option<Stat> {
        self.root.stat(path).ok().flatten()
    }

    /// Call this when a file has been made at `path`.
    pub fn note_created(&self, path: &WsPath) {
        let stat = crate::secrets::secret_file(path.name().as_encoded_bytes()).and_then(|_| self.stat(path));
        stat.inspect(|stat| self.checked_out.add(stat.id));
    }

    pub fn is_checked_out(&self, file: &Stat) -> bool {
        self.checked_out.holds(file.id)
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
    waives_secrecy: bool,
}

impl<'a> TreeFacts<'a> {
    pub fn after_rename(self, from: &'a WsPath, to: &'a WsPath) -> Self {
        Self { moved: Some((from, to)), ..self }
    }

    pub fn judge(&self, path: &WsPath, is_dir: bool) -> Verdict<'a> {
        self.judge_for(path, is_dir, &|| false)
    }

    fn is_committed(&self, path: &WsPath) -> bool {
        self.survey.tracked.has_content_of(path, &self.survey.root, self.rules)
    }

    /// The rules' verdict, unless a secret's symlink leads to `path`. A secret name can be read if git has its content, and
    /// a git that may commit can then check out another version, as it can where there is none.
    pub fn judge_for(&self, path: &WsPath, is_dir: bool, is_checkout: &dyn Fn() -> bool) -> Verdict<'a> {
        let mut own = self.rules.judge(path, is_dir, self);
        if own.basis.is_for_secrets() {
            let (waived, is_committed) =
                (self.rules.judge(path, is_dir, &Self { waives_secrecy: true, ..*self }), self.is_committed(path));
            if self.rules.settings().git == GitAccess::Commit
                && is_checkout()
                && (is_committed || self.survey.stat(path).is_none_or(|stat| self.survey.is_checked_out(&stat)))
            {
                own = waived;
            } else if is_committed && waived.read {
                own = Verdict { read: true, basis: Basis { kind: RuleKind::ReadOnly, ..own.basis }, ..own };
            }
        }
        let refusal = self.survey.aliases.change_refusal(self.rules, path).filter(|_| own.read && !is_dir);
        let Some((refusal, exemptions)) = refusal.map(|refusal| (refusal, self.rules.exemptions(path))) else {
            return own;
        };
        if exemptions.change { own } else { Verdict { read: refusal.read || exemptions.read, ..refusal } }
    }

    /// What the rules say of reading `path`, unless its file is a secret by another name.
    pub fn reading(&self, path: &WsPath, file: Option<&Stat>) -> Reading<'a> {
        let absolute = || self.rules.settings().workspace.join(path.as_path());
        let own = match self.rules.reading(path, self) {
            Reading::Masked if self.is_committed(path) => Reading::Plain,
            Reading::Refused(basis) if basis.is_for_secrets() && self.is_committed(path) => {
                self.rules.reading(path, &Self { waives_secrecy: true, ..*self })
            }
            own => own,
        };
        match (own, self.survey.aliases.read_refusal(self.rules, &absolute, file)) {
            (Reading::Plain | Reading::Masked, Some(basis)) if !self.rules.exemptions(path).read => {
                Reading::Refused(basis)
            }
            (own, _) => own,
        }
    }

    /// Why changes to the file at `path` are held, by that name or another.
    pub fn hold(&self, path: &WsPath) -> Option<Hold<'a>> {
        let by_alias = || self.survey.aliases.hold(self.rules, path).filter(|_| !self.rules.exemptions(path).hold);
        self.rules.hold(path, self).or_else(by_alias)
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

    fn waives_secrecy(&self) -> bool {
        self.waives_secrecy
    }

    fn has_file(&self, dir: &[u8], name: &str) -> bool {
        WsPath::new(dir).and_then(|dir| self.survey.stat(&dir.join(name))).is_some_and(|stat| !stat.is_dir())
    }

    fn has_entry(&self, dir: &[u8], name: &str) -> bool {
        let shadow = |path| self.survey.shadows.as_ref()?.stat(path);
        WsPath::new(dir)
            .map(|dir| dir.join(name))
            .as_ref()
            .is_some_and(|path| self.survey.stat(path).or_else(|| shadow(path)).is_some())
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
