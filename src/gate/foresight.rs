//! Refuses a `git switch` and its like at the start, if a file that it would change is closed.
//!
//! Git goes on past a file that it cannot write, and would leave the work tree between two commits. But it stops if it cannot
//! read the index, and that `open` can wait while the guard asks another git what would change. `git apply` needs no index, and
//! stops if it cannot read its settings. Left to itself it would remove all the files of its patch, and write only some anew.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::sync::Arc;

use parking_lot::Mutex;
use safe_workflow_fs::{Errno, WsPath, fd_path};
use safe_workflow_fuse::{Admission, Caller, Mutation, Resume, Subject};

use super::Gate;
use super::rejection::{FileOp, Rejection};
use crate::git::caller::GitCommand;
use crate::git::forecast::{self, Forecast};
use crate::process::{self, ProcessId};
use crate::rules::{Class, Facts, Rules, Verdict};
use crate::settings::{GitAccess, Settings};

const REMEMBERED: usize = 64;
/// Of the paths that stand in the way, this many are reported.
const REPORTED: usize = 20;

/// The latest processes that were looked at, each with the paths that are still to be judged for it.
#[derive(Default)]
pub struct Foresight(Arc<Mutex<VecDeque<Seen>>>);

type Seen = (ProcessId, Vec<WsPath>);

impl Gate {
    /// For an `open` of the repository's index, or else of its settings. `None` if nothing that is known now stands in its way.
    pub(super) fn foresee(
        &self,
        caller: Caller,
        file: &Subject<'_>,
        is_index: bool,
        rules: &Rules,
    ) -> Option<Admission> {
        let (settings, command) = (rules.settings(), GitCommand::of(caller.pid)?);
        let is_due = command.patches() != is_index && (settings.git == GitAccess::Commit || command.needs_no_commit());
        let moves = is_due.then(|| command.moves()).filter(|moves| !moves.is_empty())?;
        let process = process::lineage(caller.pid).next()?;

        let seen = Arc::clone(&self.foresight.0);
        let known = seen.lock().iter_mut().find(|(it, _)| *it == process).map(|(_, paths)| std::mem::take(paths));
        if let Some(paths) = known {
            let errno = self.judge_ahead(caller, rules, &paths, command.checks_out()).err()?;
            // Git gets over the first failure to read its settings.
            seen.lock().push_front((process, paths));
            return Some(Admission::Refused(errno));
        }
        let (repository, root, index) =
            (settings.repository.clone()?, Arc::clone(self.survey.root()), File::open(fd_path(&file.file)));
        let prefix = prefix(settings);
        Some(Admission::Deferred(Box::new(move |resume| {
            let look = move || {
                let forecast =
                    Forecast::new((caller.pid, &command.dir), &repository, (&root, &prefix), index.as_ref().ok());
                let paths = moves.iter().flat_map(|step| forecast.changed_by(step));
                let paths = BTreeSet::from_iter(paths.filter_map(|path| forecast.in_workspace(&path)));
                let mut seen = seen.lock();
                seen.push_front((process, Vec::from_iter(paths)));
                seen.truncate(REMEMBERED);
                drop(seen);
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
        let refused = paths.iter().filter(|path| is_refused(&judge(path, false))).filter_map(|path| {
            let is_dir = self.survey.stat(path).is_some_and(|stat| stat.is_dir());
            // Git leaves a submodule's files as they are.
            let is_a_submodule = is_dir && facts.is_tracked(path, b"");
            Some((path, judge(path, is_dir))).filter(|(_, verdict)| is_refused(verdict) && !is_a_submodule)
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
