//! Refuses a `git switch` and its like at the start, if a file that it would change is closed.
//!
//! Git goes on past a file that it cannot write, and would leave the work tree between two commits. But it stops if it cannot
//! read the index, and that `open` can wait while the guard asks another git what would change. A command that needs no index
//! stops if it cannot read its settings. Left to itself, `git apply` would remove all the files of its patch, and write only some anew.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use safe_workflow_fs::{Errno, Root, WsPath, fd_path};
use safe_workflow_fuse::{Admission, Caller, Mutation, Resume, Subject, Visibility};

use super::Gate;
use super::rejection::{FileOp, Rejection};
use crate::git::caller::GitCommand;
use crate::git::forecast::{self, Forecast};
use crate::process::{self, ProcessId};
use crate::rules::{Class, Facts, RuleKind, Rules, Verdict};
use crate::settings::{ApprovalMode, GitAccess, Settings};

const REMEMBERED: usize = 64;
/// Of the paths that stand in the way, this many are reported.
const REPORTED: usize = 20;

/// The latest processes that were looked at.
#[derive(Default)]
pub struct Foresight(Arc<Mutex<VecDeque<Seen>>>);

struct Seen {
    process: ProcessId,
    /// Where it began. Git goes to the top of its work tree once it has read `HEAD`.
    dir: PathBuf,
    git_dir: PathBuf,
    has_index: bool,
    /// The paths that are still to be judged for it, once they are known.
    paths: Option<Vec<WsPath>>,
}

/// The files of its repository that git reads before it changes anything, in this order.
#[derive(Clone, Copy, PartialEq)]
enum FirstRead {
    Head,
    Settings,
    Index,
}

impl FirstRead {
    /// For a file in a git directory.
    fn of(path: &WsPath) -> Option<Self> {
        let all = [("HEAD", Self::Head), ("config", Self::Settings), ("index", Self::Index)];
        all.into_iter().find_map(|(name, read)| (path.name() == name).then_some(read))
    }
}

impl Gate {
    /// For an `open` of `file`, which is `name` in `root`, whose path is `top`, and lies in a git directory. `None` if
    /// nothing that is known now stands in its way.
    pub(super) fn foresee(
        &self,
        caller: Caller,
        file: &Subject<'_>,
        (root, top, name): (&Root, &Path, &WsPath),
        rules: &Rules,
    ) -> Option<Admission> {
        let read = FirstRead::of(name)?;
        let (settings, command) = (rules.settings(), GitCommand::of(caller.pid)?);
        let can_change = settings.git == GitAccess::Commit || command.needs_no_commit();
        let moves = can_change
            .then(|| command.moves())
            .filter(|moves| !moves.is_empty() && !command.ends_a_stash(caller.pid))?;
        let (process, here) =
            (process::lineage(caller.pid).next()?, std::fs::read_link(format!("/proc/{}/cwd", caller.pid)).ok()?);
        let beside = top.join(name.parent()?.as_path());

        let mut all = self.foresight.0.lock();
        if all.iter().all(|seen| seen.process != process) {
            let has_index = root.stat(&name.parent()?.join("index")).is_ok_and(|found| found.is_some());
            all.push_front(Seen { process, dir: here.clone(), git_dir: beside, has_index, paths: None });
            all.truncate(REMEMBERED);
        }
        let seen = all.iter_mut().find(|seen| seen.process == process)?;
        if read != if command.needs_no_index() || !seen.has_index { FirstRead::Settings } else { FirstRead::Index } {
            return None;
        }
        let (dir, git_dir, known) = (seen.dir.clone(), seen.git_dir.clone(), seen.paths.as_mut().map(std::mem::take));
        drop(all);
        let all = Arc::clone(&self.foresight.0);
        let note = move |paths| {
            all.lock().iter_mut().find(|seen| seen.process == process).map(|seen| seen.paths.replace(paths));
        };
        if let Some(paths) = known {
            let errno = self.judge_ahead(caller, rules, &paths, command.checks_out()).err()?;
            // Git gets over the first failure to read its settings.
            note(paths);
            return Some(Admission::Refused(errno));
        }
        let own = settings.repository.as_ref().filter(|own| own.git_dir == git_dir);
        let inner = Some(here).filter(|here| here.starts_with(&settings.workspace));
        let work_tree = own.map(|own| own.work_tree.clone()).or(inner)?;
        let dir = if dir.starts_with(&work_tree) { dir } else { work_tree.clone() };
        let (root, workspace) = (Arc::clone(self.survey.root()), settings.workspace.clone());
        let index = File::open(fd_path(&file.file)).ok().filter(|_| read == FirstRead::Index);
        let excludes = own.map(|_| self.added_excludes(rules)).unwrap_or_default();
        Some(Admission::Deferred(Box::new(move |resume| {
            let look = move || {
                let (pid, workspace, index) = (caller.pid, (&*root, &*workspace), index.as_ref());
                let forecast = Forecast { pid, git_dir, work_tree, dir, workspace, index, excludes: &excludes };
                let paths = moves.iter().flat_map(|step| forecast.changed_by(step));
                note(Vec::from_iter(BTreeSet::from_iter(paths.filter_map(|path| forecast.in_workspace(&path)))));
                resume(Resume::AskAgain);
            };
            // With no thread, the `open` fails.
            safe_workflow_fs::threads::spawn("foresight", look).ok();
            Box::new(|| ())
        })))
    }

    /// `git stash -u` gathers the untracked files in a new index before it removes any. So git says which they are.
    pub(super) fn foresee_cleaning(
        &self,
        caller: Caller,
        mutation: &Mutation<'_>,
        is_index: impl Fn(&WsPath) -> bool,
        rules: &Rules,
    ) -> Result<(), Errno> {
        let Mutation::Rename { to, file, other: None, .. } = mutation else { return Ok(()) };
        let is_beside_index = || to.parent().is_some_and(|dir| is_index(&dir.join("index")));
        if !to.name().as_encoded_bytes().starts_with(b"index.stash.")
            || !is_beside_index()
            || !GitCommand::of(caller.pid).is_some_and(|git| git.fills_an_index())
        {
            return Ok(());
        }
        let (prefix, names) =
            (prefix(rules.settings()), File::open(fd_path(&file.file)).map(|it| forecast::names_in(&it)));
        let paths = Vec::from_iter(names.iter().flatten().filter_map(|name| name.rebase(&prefix, &WsPath::root())));
        self.judge_ahead(caller, rules, &paths, false)
    }

    fn judge_ahead(&self, caller: Caller, rules: &Rules, paths: &[WsPath], is_checkout: bool) -> Result<(), Errno> {
        let facts = self.survey.facts(rules);
        let judge = |path, is_dir| facts.judge_for(path, is_dir, &|| is_checkout);
        let is_refused = |verdict: &Verdict<'_>| {
            matches!(verdict.class, Class::Outside | Class::Closed)
                || (verdict.class == Class::Ask && rules.approval_mode() == ApprovalMode::Deny)
        };
        let is_listed = |path: &WsPath| {
            path.ancestors().chain([path.clone()]).all(|it| rules.visibility(&it) == Visibility::Listed)
        };
        let refused =
            paths.iter().filter(|path| is_refused(&judge(path, false)) && is_listed(path)).filter_map(|path| {
                let is_dir = self.survey.stat(path).is_some_and(|stat| stat.is_dir());
                // Git leaves a submodule's files as they are.
                let is_a_submodule = is_dir && facts.is_tracked(path, b"");
                Some((path, judge(path, is_dir))).filter(|(_, verdict)| is_refused(verdict) && !is_a_submodule)
            });
        // One yes opens all packages.
        let mut has_package = false;
        let refused = refused.filter(|(_, verdict)| {
            verdict.basis.kind != RuleKind::Packages || !std::mem::replace(&mut has_package, true)
        });
        let reports = refused.take(REPORTED).map(|(path, verdict)| {
            self.report(
                caller,
                Rejection::Refused { path: path.clone(), op: FileOp::Write, rule: rules.rule(verdict.basis) },
            )
        });
        if reports.count() == 0 { Ok(()) } else { Err(Errno::PERM) }
    }
}

/// The workspace's place in the work tree.
fn prefix(settings: &Settings) -> WsPath {
    let below = settings.repository.as_ref().and_then(|it| settings.workspace.strip_prefix(&it.work_tree).ok());
    below.and_then(|below| WsPath::new(below.as_os_str().as_encoded_bytes())).unwrap_or_default()
}
