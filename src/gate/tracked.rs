//! The files that git tracks among those that would be scratch or secret.
//!
//! An index is read when a scratch pattern first matches in its work tree, and again when it has changed. Paths are
//! only ever added, so `git rm --cached` turns nothing into scratch. git is never run: its config can name programs.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use safe_workflow_fs::{Errno, FileId, Kind, Root, Stat, Time, WsPath};

use crate::git::index::{self as git_index, IndexEntry};
use crate::rules::Rules;
use crate::settings::git_dir_pointer;
use crate::shadows::Content;
use crate::{git, secrets};

/// How long a change to an index from outside can go unnoticed.
const TRUST: Duration = Duration::from_secs(1);
const MAX_INDEX: u64 = 1 << 30;
const MAX_HOMES: usize = 50_000;

#[derive(Default)]
pub struct Tracked {
    /// Held while an index is read, which may be through the mount of an outer git directory.
    state: RwLock<Indexes>,
    /// Set without the lock, since that mount sets it while the kernel holds the index's directory.
    has_changed: AtomicBool,
}

#[derive(Default)]
struct Indexes {
    /// Otherwise only the paths that the rules ask about are kept.
    keeps_all: bool,
    /// Tracked paths, and the directories above them.
    paths: FxHashSet<WsPath>,
    submodules: FxHashSet<WsPath>,
    /// For a name that may hold a secret, the ids of the contents that an index has had for it.
    contents: FxHashMap<WsPath, FxHashSet<String>>,
    /// Work trees whose index cannot be read. All in them counts as tracked, which errs towards keeping history.
    unreadable: FxHashSet<WsPath>,
    /// When each directory, with all above it, was last searched for a repository.
    searched: FxHashMap<Vec<u8>, Instant>,
    /// By work tree, the index as it was read.
    read: FxHashMap<WsPath, (FileId, u64, Time)>,
}

impl Tracked {
    /// One that can be asked about any path.
    pub fn of_all_paths() -> Self {
        Self { state: Indexes { keeps_all: true, ..Indexes::default() }.into(), ..Self::default() }
    }

    pub fn holds(&self, path: &WsPath, home: &[u8], root: &Root, rules: &Rules) -> bool {
        self.ask(home, root, rules, |state| state.holds(path, home))
    }

    /// Whether git has the very content of the file at `path`, which is then no secret from whoever can run git.
    pub fn has_content_of(&self, path: &WsPath, root: &Root, rules: &Rules) -> bool {
        let ids = self
            .ask(path.parent().unwrap_or_default().as_bytes(), root, rules, |state| state.contents.get(path).cloned());
        let content = ids.as_ref().and_then(|_| Content::real(root, path).ok()?);
        ids.zip(content)
            .is_some_and(|(ids, content)| ids.iter().any(|id| git::object_id("blob", &content.bytes, id.len()) == *id))
    }

    fn ask<T>(&self, home: &[u8], root: &Root, rules: &Rules, question: impl FnOnce(&Indexes) -> T) -> T {
        if self.has_changed.load(Ordering::Relaxed) {
            let mut state = self.state.write();
            self.has_changed.store(false, Ordering::Relaxed);
            state.searched.clear();
        }
        let state = self.state.read();
        if state.is_current(home) {
            return question(&state);
        }
        drop(state);
        let mut state = self.state.write();
        state.search(&WsPath::new(home).unwrap_or_default(), root, rules);
        question(&state)
    }

    /// Reads the index of `work_tree`, unless it has been read before.
    pub fn learn(&self, work_tree: &WsPath, root: &Root, rules: &Rules) {
        if !self.state.read().read.contains_key(work_tree) {
            self.state.write().search(work_tree, root, rules);
        }
    }

    pub fn look_again(&self) {
        self.has_changed.store(true, Ordering::Relaxed);
    }
}

impl Indexes {
    fn is_current(&self, dir: &[u8]) -> bool {
        self.searched.get(dir).is_some_and(|at| at.elapsed() < TRUST)
    }

    fn holds(&self, path: &WsPath, home: &[u8]) -> bool {
        // A submodule at or above `home` has had its own index read.
        let hides = |submodule: &WsPath| submodule.as_bytes().len() > home.len() && path.starts_with(submodule);
        self.paths.contains(path)
            || self.submodules.iter().any(hides)
            || self.unreadable.iter().any(|work_tree| path.starts_with(work_tree))
    }

    /// Every repository on the way up counts, so that a nested one cannot hide what the outer one tracks.
    fn search(&mut self, home: &WsPath, root: &Root, rules: &Rules) {
        if self.searched.len() > MAX_HOMES {
            self.searched.clear();
        }
        for dir in std::iter::once(home.clone()).chain(home.ancestors()) {
            if self.is_current(dir.as_bytes()) {
                break;
            }
            match self.read_repository(&dir, root, rules) {
                Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => drop(self.unreadable.remove(&dir)),
                Err(errno) if self.unreadable.insert(dir.clone()) => {
                    let dir = dir.to_string();
                    tracing::warn!(?dir, %errno, "cannot read git's index, so no default scratch path applies there");
                }
                Err(_) => {}
            }
            self.searched.insert(dir.as_bytes().to_vec(), Instant::now());
        }
    }

    fn read_repository(&mut self, dir: &WsPath, root: &Root, rules: &Rules) -> Result<(), Errno> {
        let workspace = &rules.settings().workspace;
        let (git_dir, above) = match rules.settings().repository.as_ref().filter(|_| dir.is_root()) {
            Some(known) => (known.git_dir.clone(), workspace.strip_prefix(&known.work_tree).unwrap_or(Path::new(""))),
            None => (git_dir_of(dir, root, workspace)?, Path::new("")),
        };
        let above = WsPath::new(above.as_os_str().as_bytes()).unwrap_or_default();
        let mut next = Some("index".to_owned());
        let mut stamp = None;
        // A split index is the index and then the shared one that it names.
        for is_shared in [false, true] {
            let Some(name) = next.take() else { break };
            let file =
                open(&git_dir.join(name), root, workspace).map_err(|e| if is_shared { Errno::BADMSG } else { e })?;
            let stat = Stat::of(&file)?;
            if !is_shared && self.read.get(dir) == Some(stamp.insert((stat.id, stat.size, stat.ctime))) {
                return Ok(());
            }
            let index = content(file, MAX_INDEX)?;
            let extensions = git_index::read(&index, &mut |IndexEntry { name, id, is_submodule, .. }| {
                let Some(path) = WsPath::new(name).and_then(|path| path.rebase(&above, dir)) else { return };
                let name = path.name().as_bytes();
                if secrets::secret_file(name).is_some() || secrets::may_hold_tokens(name) {
                    self.contents.entry(path.clone()).or_default().insert(git::hex(id));
                }
                if self.keeps_all || rules.minds_tracking_of(&path) {
                    self.add(path, is_submodule);
                }
            });
            next = extensions.map_err(|git_index::Malformed| Errno::BADMSG)?.shared;
        }
        self.read.extend(stamp.map(|stamp| (dir.clone(), stamp)));
        Ok(())
    }

    fn add(&mut self, path: WsPath, is_submodule: bool) {
        if is_submodule {
            self.submodules.insert(path.clone());
        }
        let mut next = Some(path);
        while let Some(path) = next {
            next = path.parent().filter(|_| !self.paths.contains(&path));
            self.paths.insert(path);
        }
    }
}

/// The absolute path of the git directory whose work tree is `dir`.
fn git_dir_of(dir: &WsPath, root: &Root, workspace: &Path) -> Result<PathBuf, Errno> {
    let entry = dir.join(".git");
    let pointer = match root.stat(&entry)?.ok_or(Errno::NOENT)?.kind {
        Kind::Directory => PathBuf::from(".git"),
        Kind::Symlink => {
            let target = rustix::fs::readlinkat(root.parent_of(&entry)?, ".git", Vec::new())?;
            PathBuf::from(std::ffi::OsStr::from_bytes(target.as_bytes()))
        }
        Kind::File => {
            let text = content(root.open(&entry, READ)?, 8192)?;
            git_dir_pointer(&text).ok_or(Errno::NOENT)?.to_owned()
        }
        _ => return Err(Errno::NOENT),
    };
    let absolute = WsPath::from_typed(&pointer, &workspace.join(dir.as_path()), Path::new("/")).ok_or(Errno::NOENT)?;
    Ok(Path::new("/").join(absolute.as_path()))
}

const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Opens a regular file. No symlink is followed outside the workspace either: one could lead into the mount, whose
/// request this thread is serving.
fn open(path: &Path, root: &Root, workspace: &Path) -> Result<OwnedFd, Errno> {
    let open = |flags: OFlags| match WsPath::from_typed(path, workspace, workspace) {
        Some(inside) => root.open(&inside, flags),
        None => rustix::fs::openat2(CWD, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS),
    };
    if Stat::of(open(OFlags::PATH)?)?.kind != Kind::File {
        return Err(Errno::BADMSG);
    }
    open(READ)
}

fn content(file: OwnedFd, limit: u64) -> Result<Vec<u8>, Errno> {
    if Stat::of(&file)?.size > limit {
        return Err(Errno::FBIG);
    }
    let mut bytes = Vec::new();
    let read = File::from(file).take(limit).read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
}
