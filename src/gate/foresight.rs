//! Refuses a `git switch` and its like at the start, if a file that it would change is closed.
//!
//! Git goes on past a file that it cannot write, and would leave the work tree between two commits. But it stops if it cannot
//! read the index, and that `open` can wait while the guard asks another git what would change. `git apply` needs no index, and
//! stops if it cannot read its settings. Left to itself it would remove all the files of its patch, and write only some anew.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, Kind, Root, WsPath, fd_path};
use safe_workflow_fuse::{Admission, Caller, Mutation, Resume, Subject};

use super::Gate;
use super::rejection::{FileOp, Rejection};
use crate::git::caller::{GitCommand, Move};
use crate::git::{hex, index, object_id, patches};
use crate::process::{self, ProcessId};
use crate::rules::{Class, Rules};
use crate::settings::{GitAccess, Settings};

const REMEMBERED: usize = 64;
/// Of the paths that stand in the way, this many are reported.
const REPORTED: usize = 20;
/// A larger file is not read, and counts as changed only if its size has.
const MAX_HASHED: u64 = 16 << 20;
const MAX_INDEX: u64 = 256 << 20;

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
        let (settings, may_commit) = (rules.settings(), rules.settings().git == GitAccess::Commit);
        let command = (may_commit || !is_index).then(|| GitCommand::of(caller.pid))??;
        let moves = if is_index { command.moves() } else { Vec::new() };
        let patches = command.patches().filter(|it| !is_index && (may_commit || !it.are_mails));
        let process = (!moves.is_empty() || patches.is_some()).then(|| process::lineage(caller.pid).next())??;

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
                let mut paths: BTreeSet<_> =
                    moves.iter().flat_map(|step| changed_by(step, &repository.git_dir, &prefix)).collect();
                if let Some(index) = index.ok().filter(|_| moves.contains(&Move::Cleaning)) {
                    paths.extend(unstaged(&root, index, &prefix));
                }
                let patched = patches.iter().flat_map(|it| patches::paths(caller.pid, it, &repository));
                paths.extend(patched.filter_map(|path| path.rebase(&prefix, &WsPath::root())));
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
        let index = File::open(fd_path(&file.file)).ok().and_then(|index| read(index, MAX_INDEX));
        let (prefix, mut paths) = (prefix(rules.settings()), Vec::new());
        let mut note = |entry: index::IndexEntry<'_>| {
            paths.extend(WsPath::new(entry.name).and_then(|path| path.rebase(&prefix, &WsPath::root())));
        };
        index::read(&index.unwrap_or_default(), &mut note).ok();
        self.judge_ahead(caller, rules, &paths, false)
    }

    fn judge_ahead(&self, caller: Caller, rules: &Rules, paths: &[WsPath], is_checkout: bool) -> Result<(), Errno> {
        let facts = self.survey.facts(rules);
        let verdicts = paths.iter().map(|path| (path, facts.judge_for(path, false, &|| is_checkout)));
        let is_a_submodule = |path| self.survey.stat(path).is_some_and(|stat| stat.is_dir());
        let refused =
            verdicts.filter(|(path, it)| matches!(it.class, Class::Outside | Class::Closed) && !is_a_submodule(path));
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

fn read(file: File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// Relative to `prefix`, and only those below it.
fn changed_by(step: &Move, git_dir: &Path, prefix: &WsPath) -> Vec<WsPath> {
    let compare = |command: &[&str], sides: &[&str]| {
        let mut git = crate::git::command(git_dir);
        git.args(command).args(["-r", "-z", "--name-only", "--no-renames"]);
        crate::git::output(git.arg("--end-of-options").args(sides).arg("--"), b"")
    };
    let listed = match step {
        // A new branch may be named after a remote one.
        Move::To(name) => compare(&["diff-tree"], &["HEAD", name])
            .or_else(|| compare(&["diff-tree"], &["HEAD", &format!("origin/{name}")])),
        Move::Merging(name) => compare(&["diff-tree", "--merge-base"], &["HEAD", name]),
        Move::Cleaning => compare(&["diff-index", "--cached"], &["HEAD"]),
        Move::Applying(name) => {
            compare(&["log", "--no-walk", "--format=", "--no-show-signature", "--diff-merges=first-parent"], &[name])
        }
    };
    let listed = listed.unwrap_or_default();
    let paths = listed.split(|byte| *byte == 0).filter(|name| !name.is_empty()).filter_map(WsPath::new);
    paths.filter_map(|path| path.rebase(prefix, &WsPath::root())).collect()
}

/// The files that differ from the index. Git is not asked, since it would run the repository's filters on them.
fn unstaged(root: &Root, index: File, prefix: &WsPath) -> Vec<WsPath> {
    let content = |path: &WsPath| read(root.open(path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?.into(), MAX_HASHED);
    let mut paths = Vec::new();
    let mut look_at = |entry: index::IndexEntry<'_>| {
        let path = WsPath::new(entry.name).and_then(|path| path.rebase(prefix, &WsPath::root()));
        let Some((path, seen)) = path.zip(entry.seen) else { return };
        let has_other_content = |bytes: Vec<u8>| object_id("blob", &bytes, 2 * entry.id.len()) != hex(entry.id);
        let differs = match root.stat(&path) {
            Ok(Some(it)) if it.kind != Kind::File || seen == [it.size as u32, it.mtime.secs as u32, it.mtime.nanos] => {
                false
            }
            Ok(Some(it)) if it.size > MAX_HASHED => it.size as u32 != seen[0],
            Ok(Some(_)) => content(&path).is_some_and(has_other_content),
            found => found.is_ok(),
        };
        paths.extend(differs.then_some(path));
    };
    index::read(&read(index, MAX_INDEX).unwrap_or_default(), &mut look_at).ok();
    paths
}
