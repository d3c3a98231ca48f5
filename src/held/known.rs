//! What the repository held when the run began. A held file may follow `git switch` to such a commit unasked.
//!
//! The agent can write objects under any name, so each one that is read here is checked against its hash.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use jiff::Timestamp;
use parking_lot::Mutex;
use safe_workflow_fs::{Kind, WsPath};

use crate::git::{self, hex};
use crate::settings::{GitAccess, Settings};
use crate::shadows::{Change, Content};

pub struct KnownCommits {
    git_dir: PathBuf,
    /// The workspace, within the work tree.
    prefix: PathBuf,
    since: Timestamp,
    /// Where the branches stood.
    tips: BTreeSet<String>,
    /// Those of them that the work tree has been at.
    visited: Mutex<BTreeSet<String>>,
    /// Spares asking git again: changes, each with the commits that did not have it.
    refuted: Mutex<BTreeSet<(String, BTreeSet<String>)>>,
}

impl KnownCommits {
    /// `None` unless the agent may commit, and there is a git to ask.
    pub fn of(settings: &Settings) -> Option<Self> {
        let repository = settings.repository.as_ref().filter(|_| settings.git == GitAccess::Commit)?;
        let prefix = settings.workspace.strip_prefix(&repository.work_tree).ok()?.to_owned();
        let (tips, visited, refuted) = Default::default();
        let mut known =
            Self { git_dir: repository.git_dir.clone(), prefix, since: Timestamp::now(), tips, visited, refuted };
        let head = known.lines(&["rev-list", "--no-walk", "--ignore-missing", "HEAD"], b"")?;
        known.tips = &known.lines(&["rev-list", "--no-walk", "--branches", "--remotes"], b"")? | &head;
        *known.visited.get_mut() = head;
        Some(known)
    }

    /// The commits of the start on which `HEAD` now stands.
    pub fn beneath_head(&self) -> BTreeSet<String> {
        let excluded: String = self.tips.iter().map(|tip| format!("^{tip}\n")).collect();
        let since = self.lines(&["rev-list", "--boundary", "--stdin", "HEAD"], excluded.as_bytes()).unwrap_or_default();
        let reached =
            if since.is_empty() { self.lines(&["rev-parse", "HEAD"], b"").unwrap_or_default() } else { since };
        let beneath = &reached.iter().map(|id| id.trim_start_matches('-').to_owned()).collect() & &self.tips;
        self.visited.lock().extend(beneath.iter().cloned());
        beneath
    }

    /// Whether `change` only goes from one committed version to that of one of `commits`.
    pub fn explains(&self, change: &Change, real: Option<&Content>, commits: &BTreeSet<String>) -> bool {
        let (case, visited) = ((super::identity(change), commits.clone()), self.visited.lock().clone());
        let has = |commits: &BTreeSet<String>, content| {
            commits.iter().any(|id| self.has(id, &change.path, content) == Some(true))
        };
        let is_open = change.since > self.since && !self.refuted.lock().contains(&case);
        let explains = is_open && has(commits, change.own.as_ref()) && has(&visited, real);
        if !explains {
            self.refuted.lock().insert(case);
        }
        explains
    }

    fn has(&self, commit: &str, path: &WsPath, content: Option<&Content>) -> Option<bool> {
        let tree = self.object("commit", commit)?.strip_prefix(b"tree ")?.get(..commit.len())?.to_vec();
        let mut entry = (String::from("40000"), String::from_utf8(tree).ok()?);
        for name in self.prefix.iter().chain(path.components()) {
            let Some(next) = find(&self.object("tree", &entry.1)?, name.as_bytes(), commit.len() / 2) else {
                return Some(content.is_none());
            };
            entry = next;
        }
        let mode = match content? {
            Content { kind: Kind::Symlink, .. } => "120000",
            content if content.is_program() => "100755",
            _ => "100644",
        };
        Some(entry == (mode.into(), git::object_id("blob", &content?.bytes, commit.len())))
    }

    fn object(&self, kind: &str, id: &str) -> Option<Vec<u8>> {
        self.git(&["cat-file", kind, id], b"").filter(|bytes| git::object_id(kind, bytes, id.len()) == id)
    }

    fn lines(&self, arguments: &[&str], input: &[u8]) -> Option<BTreeSet<String>> {
        Some(String::from_utf8(self.git(arguments, input)?).ok()?.lines().map(String::from).collect())
    }

    fn git(&self, arguments: &[&str], input: &[u8]) -> Option<Vec<u8>> {
        git::output(git::command(&self.git_dir).args(arguments), input)
    }
}

/// The mode and the id of a tree's entry.
fn find(mut tree: &[u8], name: &[u8], id_bytes: usize) -> Option<(String, String)> {
    loop {
        let (head, rest) = tree.split_at(tree.iter().position(|byte| *byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(id_bytes)?;
        let (mode, own_name) = head.split_at(head.iter().position(|byte| *byte == b' ')?);
        if &own_name[1..] == name {
            return Some((String::from_utf8_lossy(mode).into(), hex(id)));
        }
        tree = rest;
    }
}
