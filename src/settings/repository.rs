//! Finds the git repository around a workspace, without running git.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

/// All three paths are absolute and free of symlinks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The workspace, or a directory above it.
    pub work_tree: PathBuf,
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds objects and refs. It differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

impl Repository {
    pub(super) fn enclosing(workspace: &Path) -> Option<Self> {
        workspace.ancestors().find_map(Self::at)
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
        is_real.then(|| Self { work_tree: work_tree.to_owned(), git_dir, common_dir })
    }

    /// The common directory, and then the worktree's own if that is another.
    pub fn dirs(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(self.common_dir.as_path()).chain((self.git_dir != self.common_dir).then_some(&*self.git_dir))
    }
}

/// Where the content of a `.git` file says that the git directory is.
pub fn git_dir_pointer(content: &[u8]) -> Option<&Path> {
    Some(Path::new(OsStr::from_bytes(content.strip_prefix(b"gitdir:")?.trim_ascii())))
}

fn read_start(path: &Path) -> Option<Vec<u8>> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut content = Vec::new();
    std::fs::File::from(file).take(8192).read_to_end(&mut content).ok()?;
    Some(content)
}
