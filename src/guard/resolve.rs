//! Where a file tool's path leads, symlinks followed.
//!
//! Inside the workspace this reads the real directory, never the mount: a guard that waits on its own filesystem cannot
//! be killed. The answer is advice that makes a refusal early and clear. The filesystem still judges the real access.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::OFlags;
use safe_workflow_fs::{Root, WsPath};

/// As in the kernel.
const MAX_LINKS: usize = 40;

/// `None` if `absolute` leads out of the workspace.
pub fn resolve(root: &Root, workspace: &Path, absolute: &Path) -> Option<WsPath> {
    let inside = |path: &Path| WsPath::new(path.strip_prefix(workspace).ok()?.as_os_str().as_bytes());
    let target_of = |path: &Path| match inside(path) {
        Some(path) => {
            let target = rustix::fs::readlinkat(root.open(&path, OFlags::PATH).ok()?, c"", Vec::new()).ok()?;
            Some(PathBuf::from(OsStr::from_bytes(target.as_bytes())))
        }
        None => std::fs::read_link(path).ok(),
    };
    let (mut reached, mut rest, mut links) = (PathBuf::new(), absolute.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(next) = components.next() else { return inside(&reached) };
        let mut after = components.as_path().to_owned();
        match next {
            Component::CurDir => {}
            Component::ParentDir => drop(reached.pop()),
            name => reached.push(name),
        }
        if let (Component::Normal(_), ..MAX_LINKS) = (next, links)
            && let Some(target) = target_of(&reached)
        {
            reached.pop();
            (after, links) = (target.join(after), links + 1);
        }
        rest = after;
    }
}
