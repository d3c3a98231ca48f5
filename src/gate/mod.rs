//! The warden: every access is judged here, and every change is handed to history before it is made.
//!
//! A mutation becomes a [`Plan`]: each path that it touches is judged, and what history must save is noted. Only a plan
//! with no refusal and no open question is carried out. Each write is judged afresh, so a handle has no right of its own.
//!
//! None of the gate's locks is held while history, the [`Reporter`] or `act` is called.

mod aliases;
mod excludes;
mod explain;
mod folds;
mod foresight;
mod git_content;
mod git_readers;
mod ignored;
mod judge;
mod listings;
mod mirror;
mod new_entries;
mod open;
mod opened;
mod opened_changes;
mod outer_git;
mod outside;
mod own_state;
mod placeholders;
mod plan;
mod private_copies;
mod recent_files;
pub mod refusals;
mod rejection;
mod reporter;
pub mod resolve;
mod router;
mod scratch_dirs;
mod staging;
mod suggestions;
mod survey;
mod tracked;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::RwLock;
use rustix::io::Errno;
use safe_workflow_fs::{Kind, Links, Root, WsPath};
use safe_workflow_fuse::{Access, Act, Admission, Caller, Mutation, Retry, Shadow, Subject, Visibility, Warden};

pub use explain::{OutsidePath, Place, explain_unguarded};
pub use folds::Folds;
pub use new_entries::NewEntries;
pub use outer_git::OuterGit;
pub use outside::{Outside, private_names};
pub use own_state::OwnState;
pub use placeholders::WithPlaceholders;
pub use reporter::Reporter;
pub use router::Router;

use crate::api::{Explanation, Question};
use crate::approvals::Grants;
use crate::error::Result;
use crate::history::History;
use crate::rules::held::Hold;
use crate::rules::{Basis, Class, Reading, Relevance, RuleKind, Rules, staging as staging_names};
use crate::shadows::Shadows;
use crate::store::StoreDir;
use excludes::Excludes;
use foresight::Foresight;
use git_readers::GitReaders;
use plan::Plan;
use recent_files::RecentFiles;
use rejection::{FileOp, Rejection};
use scratch_dirs::ScratchDirs;
use staging::Staging;
use suggestions::Suggestions;
use survey::Survey;

/// The gate's own directory in the store.
const STATE_DIR: &str = "gate";

pub struct Gate {
    history: Arc<History>,
    shadows: Arc<Shadows>,
    reporter: Arc<Reporter>,
    rules: RwLock<Arc<Rules>>,
    survey: Survey,
    links: Links,
    /// Files that lost a name through the gate. The rules let that name go, so they would have let it be read.
    unlinked: RecentFiles,
    staging: Staging,
    /// Directories outside the allowed paths that were made on the way to one. They may be removed again.
    parents: RecentFiles,
    grants: Arc<Grants>,
    suggestions: Suggestions,
    excludes: Excludes,
    foresight: Foresight,
    git_readers: GitReaders,
}

/// What the gates of all runs on a workspace have in common.
pub struct Common {
    root: Arc<Root>,
    state: Arc<StoreDir>,
    history: Arc<History>,
    shadows: Arc<Shadows>,
    scratch_dirs: Arc<ScratchDirs>,
}

impl Common {
    pub fn new(root: Arc<Root>, store: &StoreDir, history: Arc<History>, shadows: Arc<Shadows>) -> Result<Self> {
        let state = Arc::new(store.subdir(STATE_DIR)?);
        Ok(Self { scratch_dirs: Arc::new(ScratchDirs::load(Arc::clone(&state))?), root, state, history, shadows })
    }
}

impl Gate {
    /// No two runs that are under way have the same `seat`.
    pub fn new(
        common: &Common,
        seat: usize,
        rules: Rules,
        grants: Arc<Grants>,
        reporter: Arc<Reporter>,
    ) -> Result<Self> {
        let Common { root, state, history, shadows, .. } = common;
        let (history, shadows) = (Arc::clone(history), Arc::clone(shadows));
        Ok(Self {
            excludes: Excludes::new(Arc::clone(state)),
            foresight: Foresight::default(),
            git_readers: GitReaders::default(),
            staging: Staging::load(Arc::clone(state), seat, root)?,
            links: Links::new(Arc::clone(root)).skipping(WsPath::root().join(&rules.settings().state_dir_name)),
            survey: Survey::new(Arc::clone(root), &rules, Some(common)),
            rules: RwLock::new(Arc::new(rules)),
            unlinked: RecentFiles::default(),
            parents: RecentFiles::default(),
            suggestions: Suggestions::default(),
            history,
            shadows,
            grants,
            reporter,
        })
    }

    pub fn set_rules(&self, rules: Rules) {
        *self.rules.write() = Arc::new(rules);
    }

    /// The question that saving `path` would raise. A file tool saves by a rename, which cannot wait, so it asks first.
    pub fn needs_answer(&self, path: &WsPath) -> Option<Question> {
        let rules = self.rules();
        let is_dir = self.survey.stat(path).is_some_and(|stat| stat.is_dir());
        let verdict = rules.judge(path, is_dir, &self.survey.facts(&rules));
        let (op, pattern) = (FileOp::Write.name(), verdict.basis.pattern.unwrap_or_default());
        (verdict.class == Class::Ask && !self.grants.may_change(path) && !self.grants.has_save(path))
            .then(|| Question::about_change(&op, path, None, &rules.rule(verdict.basis), pattern))
    }

    pub fn explain(&self, path: &WsPath, is_dir_if_missing: bool) -> Explanation {
        self.explain_place(&Place::Inside(path.clone()), is_dir_if_missing)
    }

    pub fn explain_place(&self, place: &Place, is_dir_if_missing: bool) -> Explanation {
        explain::explain(&self.rules(), &self.survey, place, is_dir_if_missing)
    }

    /// `path` is absolute.
    pub fn outside<'a>(&'a self, rules: &'a Rules, path: &Path) -> OutsidePath<'a> {
        OutsidePath::new(rules, &self.survey, path)
    }

    /// Also true of a directory that is only there to hold scratch, as `node_modules` can be.
    pub fn is_scratch(&self, path: &WsPath, is_dir: bool) -> bool {
        let rules = self.rules();
        let verdict = rules.judge(path, is_dir, &self.survey.facts(&rules));
        let holds_only_scratch = || {
            let entries = self.survey.root().list(path).unwrap_or_default();
            entries.iter().all(|entry| self.is_scratch(&path.join(&entry.name), entry.kind == Kind::Directory))
        };
        verdict.class == Class::Scratch || (is_dir && rules.leads_to_scratch(path, &verdict) && holds_only_scratch())
    }

    pub fn relevance(&self, rules: &Rules, path: &WsPath, is_dir: bool) -> Relevance {
        rules.relevance(path, is_dir, &self.survey.facts(rules))
    }

    pub fn may_read(&self, path: &WsPath) -> bool {
        let rules = self.rules();
        matches!(self.survey.facts(&rules).reading(path, self.survey.stat(path).as_ref()), Reading::Plain)
    }

    /// Why changes to a file at `path` are held, if they are.
    pub fn hold<'r>(&'r self, rules: &'r Rules, path: &WsPath) -> Option<Hold<'r>> {
        self.survey.facts(rules).hold(path)
    }

    /// Does ahead of time what the first access would have to wait for.
    pub fn prepare(&self) {
        self.survey.aliases().prepare(&self.rules());
    }

    /// The staging files that are still there. A staging directory stands for its content.
    pub fn live_staging(&self) -> Vec<WsPath> {
        self.staging.live(self.survey.root())
    }

    /// Scratch patterns for the refused directories that git ignores.
    pub fn scratch_suggestions(&self) -> Vec<String> {
        self.suggestions.patterns(self.survey.root(), self.rules().settings())
    }

    /// The files in the root that cannot be read, sorted.
    pub fn forbidden_in_root(&self) -> Vec<WsPath> {
        let entries = self.survey.root().list(&WsPath::root()).unwrap_or_default();
        let files = entries.iter().filter(|entry| entry.kind != Kind::Directory);
        let mut paths: Vec<_> = files.map(|entry| WsPath::root().join(&entry.name)).collect();
        let rules = self.rules();
        let facts = self.survey.facts(&rules);
        paths.retain(|path| {
            rules.read_refusal(path, &facts).is_some() && !matches!(facts.reading(path, None), Reading::Plain)
        });
        paths.sort();
        paths
    }

    pub fn rules(&self) -> Arc<Rules> {
        Arc::clone(&self.rules.read())
    }

    /// Reports why an operation was rejected, and gives its errno.
    fn report(&self, caller: Caller, rejection: Rejection) -> Errno {
        let mut lift = None;
        if let Rejection::Refused { path, op, rule } = &rejection {
            let is_outside = rule.kind == RuleKind::Outside;
            is_outside.then(|| self.suggestions.note(*op, path));
            let saved =
                (is_outside && matches!(op, FileOp::Create | FileOp::Mkdir)).then(|| self.saved_by(caller, path, *op));
            lift = self.rules().lift(&saved.flatten().unwrap_or_else(|| path.clone()), rule, *op == FileOp::Read);
        }
        self.reporter.rejected(caller, rejection, lift)
    }

    fn saved_by(&self, caller: Caller, path: &WsPath, op: FileOp) -> Option<WsPath> {
        let (dir, rules) = (path.parent()?, self.rules());
        let targets = staging_names::targets(path.name().as_bytes(), op == FileOp::Mkdir);
        let targets = targets.into_iter().map(|it| dir.join(OsStr::from_bytes(it))).collect();
        staging::saved_by(caller, (self.survey.root(), &rules.settings().workspace), path, targets)
    }
}

impl Warden for Gate {
    fn visibility(&self, path: &WsPath) -> Visibility {
        let rules = self.rules.read();
        if rules.is_git_excludes(path) { Visibility::Uncached } else { rules.visibility(path) }
    }

    fn open(&self, caller: Caller, file: &Subject<'_>, access: Access) -> Admission {
        self.admit(caller, file, access).unwrap_or_else(|rejection| Admission::Refused(self.report(caller, rejection)))
    }

    fn mutate(&self, caller: Caller, mutation: &Mutation<'_>, retry: &mut Retry, act: Act<'_>) -> Result<(), Errno> {
        let rules = self.rules();
        self.foresee_cleaning(caller, mutation, |path| rules.is_git_index(path), &rules)?;
        let plan = Plan::of(self, &rules, caller, mutation);
        if let Err(Rejection::Refused { rule, .. }) = &plan
            && rule.basis().is_for_git()
            && let Some(outcome) = self.git_readers.excuse((self.survey.root(), &rules), caller, mutation, act)
        {
            return outcome;
        }
        plan.map_err(|rejection| rejection.unless_it_would_fail(mutation, self.survey.root()))
            .and_then(|plan| plan::commit(&plan, caller, mutation, retry, act))
            .map_err(|rejection| self.report(caller, rejection))
    }

    fn sync(&self) -> Result<(), Errno> {
        let kernel = Caller { pid: 0, uid: 0, gid: 0 };
        self.history.sync().map_err(|error| self.report(kernel, Rejection::Unrecordable(WsPath::root(), error)))
    }

    fn declined(&self, caller: Caller, path: &WsPath, reason: &str) {
        let rule = Basis::built_in(RuleKind::Unsafe, Some(reason)).into();
        self.report(caller, Rejection::Refused { path: path.clone(), op: FileOp::Read, rule });
    }

    fn noticed(&self, path: &WsPath, is_dir: bool) {
        let counts = || self.relevance(&self.rules(), path, is_dir) == Relevance::Counts;
        self.reporter.checks().note_outside_change(path, counts);
        self.survey.aliases().noticed(&self.rules(), path);
    }

    fn tells_watchers_of(&self, path: &WsPath) -> bool {
        self.visibility(path) == Visibility::Listed
            && self.shadows.get(path).is_none()
            && !self.rules.read().is_bookkeeping(path)
    }

    fn shadow(&self, path: &WsPath) -> Option<Shadow<'_>> {
        let is_excludes = path.name() == "exclude" && self.rules.read().is_git_excludes(path);
        self.shadows.get(path).or_else(|| is_excludes.then(|| self.excludes(self.survey.root(), path))?)
    }

    fn shadowed_in(&self, dir: &WsPath) -> Vec<OsString> {
        self.shadows.names_in(dir)
    }
}
