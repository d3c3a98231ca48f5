//! Refuses a `git switch` and its like at the start, if a file that it would change is closed.
//!
//! Git goes on past a file that it cannot write, and would leave the work tree between two commits. But it stops if it cannot
//! read the index, and that `open` can wait while the guard asks another git what would change. `git apply` needs no index, and
//! stops if it cannot read its settings. Left to itself it would remove all the files of its patch, and write only some anew.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use safe_workflow_fs::{Errno, WsPath, fd_path};
use safe_workflow_fuse::{Admission, Caller, Mutation, Resume, Subject, Visibility};

use super::Gate;
use super::rejection::{FileOp, Rejection};
use crate::git::caller::GitCommand;
use crate::git::forecast::{self, Forecast};
use crate::process::{self, ProcessId};
use crate::rules::{Class, Facts, RuleKind, Rules, Verdict};
use crate::settings::{GitAccess, Settings};

const REMEMBERED: usize = 64;
/// Of the paths that stand in the way, this many are reported.
const REPORTED: usize = 20;

/// The latest processes that were looked at.
#[derive(Default)]
pub struct Foresight(Arc<Mutex<VecDeque<Seen>>>);

struct Seen {
    process: ProcessId,
    /// Where it began. Git goes to the top of its work tree once it has read `HEAD`.
    dir: Option<PathBuf>,
    /// The paths that are still to be judged for it, once they are known.
    paths: Option<Vec<WsPath>>,
}

/// The files of its repository that git reads before it changes anything, in this order.
#[derive(Clone, Copy, PartialEq)]
pub enum FirstRead {
    Head,
    Settings,
    Index,
}

impl FirstRead {
    pub fn of(path: &WsPath, is_index: impl Fn(&WsPath) -> bool, is_settings: bool) -> Option<Self> {
        let is_head = path.name() == "HEAD" && path.parent().is_some_and(|dir| is_index(&dir.join("index")));
        let all = [(is_head, Self::Head), (is_settings, Self::Settings), (is_index(path), Self::Index)];
        all.into_iter().find_map(|(is, read)| is.then_some(read))
    }
}

impl Gate {
    /// For an `open` of `file`. `None` if nothing that is known now stands in its way.
    pub(super) fn foresee(
        &self,
        caller: Caller,
        file: &Subject<'_>,
        read: FirstRead,
        rules: &Rules,
    ) -> Option<Admission> {
        let (settings, command) = (rules.settings(), GitCommand::of(caller.pid)?);
        let can_change = settings.git == GitAccess::Commit || command.needs_no_commit();
        let moves = can_change
            .then(|| command.moves())
            .filter(|moves| !moves.is_empty() && !command.ends_a_stash(caller.pid))?;
        let (process, repository) = (process::lineage(caller.pid).next()?, settings.repository.clone()?);

        let mut all = self.foresight.0.lock();
        if all.iter().all(|seen| seen.process != process) {
            all.push_front(Seen {
                process,
                dir: std::fs::read_link(format!("/proc/{}/cwd", caller.pid)).ok(),
                paths: None,
            });
            all.truncate(REMEMBERED);
        }
        let is_due = read == if command.patches() { FirstRead::Settings } else { FirstRead::Index };
        let seen = all.iter_mut().find(|seen| seen.process == process).filter(|_| is_due)?;
        let (dir, known) = (seen.dir.clone(), seen.paths.as_mut().map(std::mem::take));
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
        let dir =
            dir.filter(|dir| dir.starts_with(&repository.work_tree)).unwrap_or_else(|| repository.work_tree.clone());
        let (root, prefix, index) = (Arc::clone(self.survey.root()), prefix(settings), File::open(fd_path(&file.file)));
        let excludes = self.added_excludes(rules);
        Some(Admission::Deferred(Box::new(move |resume| {
            let look = move || {
                let (pid, workspace, index) = (caller.pid, (&*root, &prefix), index.as_ref().ok());
                let forecast = Forecast { pid, repository: &repository, dir, workspace, index, excludes: &excludes };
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
        let is_refused = |verdict: &Verdict<'_>| matches!(verdict.class, Class::Outside | Class::Closed);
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
