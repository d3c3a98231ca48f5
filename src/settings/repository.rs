//! Finds the git repository around a workspace, without running git.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::{expand_tilde, resolved};
use crate::git::settings::{self as git_settings, Setting};

/// Includes can go in a circle.
const MAX_INCLUDES: usize = 64;

/// The three directories' paths are absolute and free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Repository {
    /// The workspace, or a directory above it.
    pub work_tree: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds objects and refs. It differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
    /// What its settings have git run or read as further settings: the directory of hooks, what symlinks among the hooks
    /// lead to, included files, and the scripts of filters, aliases and the like.
    pub programs: Vec<PathBuf>,
    /// 40 for SHA-1, and 64 for SHA-256.
    pub id_digits: usize,
}

impl Repository {
    pub(super) fn enclosing(workspace: &Path) -> Option<Self> {
        workspace.ancestors().find_map(Self::at)
    }

    /// The work tree around `dir`, or that of which it is a submodule.
    pub fn outermost(dir: &Path) -> Option<PathBuf> {
        let holder = |inner: &Self| {
            let outer = Self::enclosing(inner.work_tree.parent()?)?;
            inner.git_dir.starts_with(outer.git_dir.join("modules")).then_some(outer)
        };
        std::iter::successors(Self::enclosing(dir), holder).last().map(|repository| repository.work_tree)
    }

    fn at(work_tree: &Path) -> Option<Self> {
        let entry = work_tree.join(".git");
        let git_dir = if entry.is_dir() { entry } else { work_tree.join(git_dir_pointer(&read_start(&entry)?)?) };
        let git_dir = git_dir.canonicalize().ok()?;
        let common_dir = match read_start(&git_dir.join("commondir")) {
            Some(text) => git_dir.join(OsStr::from_bytes(text.trim_ascii())).canonicalize().ok()?,
            None => git_dir.clone(),
        };
        // A `.git` file can point anywhere, and `--git commit` opens what it points to.
        let is_real = git_dir.join("HEAD").is_file() && ["objects", "refs"].iter().all(|d| common_dir.join(d).is_dir());
        let programs = programs(work_tree, &common_dir);
        let settings = git_settings::read(&read_start(&common_dir.join("config")).unwrap_or_default());
        let id_digits =
            if settings.iter().any(|it| it.key == "objectformat" && it.value == b"sha256") { 64 } else { 40 };
        is_real.then(|| Self { work_tree: work_tree.to_owned(), git_dir, common_dir, programs, id_digits })
    }

    /// The common directory, and then the worktree's own if that is another.
    pub fn dirs(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(self.common_dir.as_path()).chain((self.git_dir != self.common_dir).then_some(&*self.git_dir))
    }
}

fn programs(work_tree: &Path, common_dir: &Path) -> Vec<PathBuf> {
    let (mut files, mut hooks, mut next) = (vec![common_dir.join("config")], vec![common_dir.join("hooks")], 0);
    let mut scripts = Vec::new();
    while let Some(file) = files.get(next).filter(|_| next < MAX_INCLUDES).cloned() {
        for Setting { section, key, value, .. } in git_settings::read(&read_start(&file).unwrap_or_default()) {
            let named = expand_tilde(OsStr::from_bytes(&value).as_ref());
            match (section.as_str(), key.as_str()) {
                ("include" | "includeif", "path") => files.push(file.with_file_name(named)),
                ("core", "hookspath") => hooks.push(work_tree.join(named)),
                _ => scripts.extend(scripts_in(&value, work_tree)),
            }
        }
        next += 1;
    }
    let entries = hooks.iter().flat_map(|dir| dir.read_dir().into_iter().flatten().flatten());
    let linked: Vec<_> = entries.map(|entry| entry.path()).filter(|hook| hook.is_symlink()).collect();
    let named = files.into_iter().skip(1).chain(hooks).chain(linked).chain(scripts);
    // Both the name and what it leads to.
    named.flat_map(|path| [resolved(&path), path]).collect()
}

/// The files that a setting names, if it is taken for a command.
fn scripts_in(value: &[u8], work_tree: &Path) -> Vec<PathBuf> {
    let words = value.split(|byte| b" \t!;&|()'\"".contains(byte)).filter(|word| !word.is_empty());
    let script = |word: &[u8]| {
        let path = work_tree.join(OsStr::from_bytes(word));
        (path.is_file() || (word.starts_with(b"./") && !path.is_dir())).then_some(path)
    };
    words.filter_map(script).collect()
}

/// Where the content of a `.git` file says that the git directory is.
pub fn git_dir_pointer(content: &[u8]) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(content.strip_prefix(b"gitdir:")?.trim_ascii())))
}

fn read_start(path: &Path) -> Option<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut content = Vec::new();
    std::fs::File::from(file).take(1 << 20).read_to_end(&mut content).ok()?;
    Some(content)
}
