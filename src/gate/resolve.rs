//! Where a path leads, symlinks followed.
//!
//! Inside the workspace this reads the real directory, never the mount: a guard that waits on its own filesystem cannot
//! be killed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;
use safe_workflow_fs::{Root, WsPath};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// `None` if `path` is not at or below `top`.
pub fn below(top: &Path, path: &Path) -> Option<WsPath> {
    WsPath::new(path.strip_prefix(top).ok()?.as_os_str().as_bytes())
}

/// Each symlink on the way, and last the place that `absolute` leads to.
pub fn route(root: &Root, workspace: &Path, absolute: &Path) -> Vec<PathBuf> {
    let target_of = |path: &Path| match below(workspace, path) {
        Some(path) => {
            let target = rustix::fs::readlinkat(root.open(&path, OFlags::PATH).ok()?, c"", Vec::new()).ok()?;
            Some(PathBuf::from(OsStr::from_bytes(target.as_bytes())))
        }
        None => std::fs::read_link(path).ok(),
    };
    let (mut reached, mut rest, mut links) = (PathBuf::new(), absolute.to_owned(), Vec::new());
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { return [links, vec![reached]].concat() };
        let mut after = components.as_path().to_owned();
        match next {
            Component::CurDir => {}
            Component::ParentDir => drop(reached.pop()),
            name => reached.push(name),
        }
        if let (Component::Normal(_), ..MAX_LINKS) = (next, links.len())
            && let Some(target) = target_of(&reached)
        {
            links.push(reached.clone());
            reached.pop();
            after = target.join(after);
        }
        rest = after;
    }
}
