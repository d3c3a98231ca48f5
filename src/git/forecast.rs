//! Which paths a running git is about to change. Another git is asked, but never to read a file of the work tree, since it
//! would run the repository's filters on it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::OFlags;
use safe_workflow_fs::{Kind, Root, Stat, WsPath};

use super::caller::Move;
use super::{hex, index, object_id, output, patches};

/// A larger file is not read, and counts as changed only if its size has.
const MAX_HASHED: u64 = 16 << 20;
const MAX_INDEX: u64 = 256 << 20;

type Paths = BTreeSet<WsPath>;

/// All its paths are relative to the work tree.
pub struct Forecast<'a> {
    pub pid: u32,
    pub git_dir: PathBuf,
    pub work_tree: PathBuf,
    /// Where the command was typed, or where `-C` took it.
    pub dir: PathBuf,
    /// The workspace, and its path.
    pub workspace: (&'a Root, &'a Path),
    pub index: Option<&'a File>,
    /// The patterns that the running git is shown beyond the real `info/exclude`.
    pub excludes: &'a [Vec<u8>],
}

impl Forecast<'_> {
    pub fn changed_by(&self, step: &Move) -> Paths {
        match step {
            // A new branch may be named after a remote one.
            Move::To(name) => (self.compare(&["diff-tree"], &["HEAD", name], &[]))
                .or_else(|| self.compare(&["diff-tree"], &["HEAD", &format!("origin/{name}")], &[])),
            Move::Merging(name) => self.compare(&["diff-tree", "--merge-base"], &["HEAD", name], &[]),
            Move::Applying(name) => {
                let log = ["log", "--no-walk", "--format=", "--no-show-signature", "--diff-merges=first-parent"];
                self.compare(&log, &[name], &[])
            }
            Move::Restoring { source, paths, removes } => Some(self.restored(source.as_deref(), paths, *removes)),
            Move::CheckingOut { words, is_forced } => match &words[..] {
                [first, ..] if self.compare(&["diff-tree"], &[first, first], &[]).is_none() => {
                    Some(self.restored(None, words, false))
                }
                [] | [_] => is_forced.then(|| self.restored(Some("HEAD"), &[], true)),
                [source, paths @ ..] => Some(self.restored(Some(source), paths, false)),
            },
            Move::Removing(paths) => (!paths.is_empty()).then(|| self.list(paths)),
            Move::Moving { paths, into } => self.moved(paths, into),
            Move::RemovingWorktree(name) => {
                self.worktree(name.as_ref()).map(|top| Paths::from_iter(self.with_contents(&top)))
            }
            Move::Sweeping { paths, with_ignored } => {
                let (everywhere, options) = ([":/".into()], [if *with_ignored { "-dx" } else { "-d" }.into()]);
                let is_dir = |path: &WsPath| self.stat(path).is_some_and(|stat| stat.is_dir());
                let cleaned = self.cleaned(&options, if paths.is_empty() { &everywhere } else { paths });
                cleaned.map(|paths| paths.into_iter().filter(is_dir).collect())
            }
            Move::Listed(command, file) => patches::text(self.pid, &self.dir, file).map(|list| {
                let moves = command.with_paths(&String::from_utf8_lossy(&list)).moves();
                moves.iter().filter(|it| !matches!(it, Move::Listed(..))).flat_map(|it| self.changed_by(it)).collect()
            }),
            Move::Cleaning { options, paths } => self.cleaned(options, paths),
            Move::Patching { files, options, are_mails } => Some(self.patched(files, options, *are_mails)),
        }
        .unwrap_or_default()
    }

    pub fn in_workspace(&self, path: &WsPath) -> Option<WsPath> {
        WsPath::from_typed(path.as_path(), &self.work_tree, self.workspace.1)
    }

    fn git(&self, dir: &Path) -> Command {
        let mut git = super::command(&self.git_dir);
        git.env("GIT_WORK_TREE", &self.work_tree).arg("-C").arg(dir);
        git
    }

    fn compare(&self, command: &[&str], sides: &[&str], paths: &[String]) -> Option<Paths> {
        let mut git = self.git(if paths.is_empty() { &self.work_tree } else { &self.dir });
        git.args(command).args(["-r", "-z", "--name-only", "--no-renames", "--end-of-options"]).args(sides);
        output(git.arg("--").args(paths), b"").map(|listed| rows(&listed).filter_map(WsPath::new).collect())
    }

    fn list(&self, paths: &[String]) -> Paths {
        let mut git = self.git(&self.dir);
        let listed = output(git.args(["ls-files", "-z", "--full-name", "--"]).args(paths), b"");
        rows(&listed.unwrap_or_default()).filter_map(WsPath::new).collect()
    }

    fn restored(&self, source: Option<&str>, paths: &[String], removes: bool) -> Paths {
        let compare = |source, filter| self.compare(&["diff-index", "--cached", filter], &[source], paths);
        let [mut changed, added] = ["--diff-filter=a", "--diff-filter=A"]
            .map(|filter| source.and_then(|source| compare(source, filter)).unwrap_or_default());
        let chosen = (!paths.is_empty()).then(|| self.list(paths));
        changed.extend(
            self.unstaged().into_iter().filter(|path| chosen.as_ref().is_none_or(|chosen| chosen.contains(path))),
        );
        if removes { &changed | &added } else { &changed - &added }
    }

    /// The files of the workspace that differ from the index.
    fn unstaged(&self) -> Vec<WsPath> {
        let (root, mut paths) = (self.workspace.0, Vec::new());
        let content =
            |path: &WsPath| read(&root.open(path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?.into(), MAX_HASHED);
        let mut look_at = |entry: index::IndexEntry<'_>| {
            let Some((name, seen)) = WsPath::new(entry.name).zip(entry.seen) else { return };
            let Some(path) = self.in_workspace(&name) else { return };
            let has_other_content = |bytes: Vec<u8>| object_id("blob", &bytes, 2 * entry.id.len()) != hex(entry.id);
            let differs = match root.stat(&path) {
                Ok(Some(it))
                    if it.kind != Kind::File || seen == [it.size as u32, it.mtime.secs as u32, it.mtime.nanos] =>
                {
                    false
                }
                Ok(Some(it)) if it.size > MAX_HASHED => it.size as u32 != seen[0],
                Ok(Some(_)) => content(&path).is_some_and(has_other_content),
                found => found.is_ok(),
            };
            paths.extend(differs.then_some(name));
        };
        index::read(&self.index.and_then(|index| read(index, MAX_INDEX)).unwrap_or_default(), &mut look_at).ok();
        paths
    }

    fn cleaned(&self, options: &[String], paths: &[String]) -> Option<Paths> {
        let mut git = self.git(&self.dir);
        super::with_personal_settings(&mut git).args(["-c", "core.quotePath=false", "clean", "--dry-run"]);
        for pattern in self.excludes.iter().filter(|_| !options.iter().any(|option| option == "-x")) {
            git.arg("-e").arg(OsStr::from_bytes(pattern));
        }
        let (listed, mut removed) = (output(git.args(options).arg("--").args(paths), b"")?, Paths::new());
        for name in listed.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"Would remove ")) {
            // An odd name is quoted much as in JSON.
            let unquoted = name.starts_with(b"\"").then(|| serde_json::from_slice::<String>(name).ok()).flatten();
            let name = OsStr::from_bytes(unquoted.as_ref().map_or(name, String::as_bytes));
            removed.extend(self.typed(name.as_ref()).iter().flat_map(|top| self.with_contents(top)));
        }
        Some(removed)
    }

    fn moved(&self, paths: &[String], into: &str) -> Option<Paths> {
        let (into, mut changed) = (self.typed(into.as_ref())?, Paths::new());
        for top in paths.iter().filter_map(|path| self.typed(path.as_ref())).filter(|top| !top.is_root()) {
            for path in self.with_contents(&top) {
                changed.extend(path.rebase(&top, &into.join(top.name())));
                changed.insert(path);
            }
        }
        Some(changed)
    }

    fn worktree(&self, name: &Path) -> Option<WsPath> {
        let listed = output(self.git(&self.dir).args(["worktree", "list", "--porcelain"]), b"")?;
        let tops = listed.split(|byte| *byte == b'\n').filter_map(|line| line.strip_prefix(b"worktree "));
        let tops = Vec::from_iter(tops.map(|top| Path::new(OsStr::from_bytes(top))));
        match Vec::from_iter(tops.iter().filter(|top| top.ends_with(name)))[..] {
            [only] => self.typed(only),
            _ => self.typed(name).filter(|path| tops.contains(&&*self.work_tree.join(path.as_path()))),
        }
        .filter(|top| !top.is_root())
    }

    fn typed(&self, path: &Path) -> Option<WsPath> {
        WsPath::from_typed(path, &self.dir, &self.work_tree)
    }

    fn stat(&self, path: &WsPath) -> Option<Stat> {
        self.workspace.0.stat(&self.in_workspace(path)?).ok()?
    }

    fn with_contents(&self, top: &WsPath) -> Vec<WsPath> {
        let mut paths = vec![top.clone()];
        if let Some(dir) = self.in_workspace(top).filter(|_| self.stat(top).is_some_and(|stat| stat.is_dir())) {
            let note = |path: &WsPath, _: &_| {
                paths.extend(path.rebase(&dir, top));
                true
            };
            self.workspace.0.walk(&dir, note).ok();
        }
        paths
    }

    fn patched(&self, files: &[String], options: &[String], are_mails: bool) -> Paths {
        let (input, mut paths) = (files.is_empty().then_some("/dev/stdin"), Paths::new());
        for text in
            files.iter().map(String::as_str).chain(input).filter_map(|file| patches::text(self.pid, &self.dir, file))
        {
            // Of a rename it lists only the new name.
            for direction in ["--no-reverse", "--reverse"] {
                let mut git = self.git(if are_mails { &self.work_tree } else { &self.dir });
                let listed =
                    output(git.args(["apply", "--numstat", "-z", direction]).args(options), &text).unwrap_or_default();
                paths.extend(rows(&listed).filter_map(|row| WsPath::new(row.splitn(3, |byte| *byte == b'\t').nth(2)?)));
            }
        }
        paths
    }
}

pub fn names_in(index: &File) -> Vec<WsPath> {
    let mut names = Vec::new();
    index::read(&read(index, MAX_INDEX).unwrap_or_default(), &mut |entry| names.extend(WsPath::new(entry.name))).ok();
    names
}

fn rows(listed: &[u8]) -> impl Iterator<Item = &[u8]> {
    listed.split(|byte| *byte == 0).filter(|row| !row.is_empty())
}

fn read(file: &File, limit: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}
