//! Finds the other paths to a directory's files: second mounts of it, of a directory above it, or of a part of it.

use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use safe_workflow_fs::MountEntry;
use safe_workflow_fuse::FS_TYPE;

use crate::error::{Code, Error, Result};

/// A chroot in the workspace may have these mounted. They hold no files of its own.
const KERNEL_FILESYSTEMS: &[&str] = &["proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "mqueue", "nsfs"];

/// `path` shows the same real files as `inside`, a path in that directory.
pub struct Alias {
    pub path: PathBuf,
    pub inside: PathBuf,
}

/// Fails unless a guard is mounted on `workspace`.
pub fn of_guarded(mounts: &[MountEntry], workspace: &Path) -> Result<Vec<Alias>> {
    let guard = mounts.iter().find(|mount| mount.fs_type == FS_TYPE && shows(mount, workspace));
    let Some(beneath) = guard.and_then(|guard| mounts.iter().find(|mount| mount.id == guard.parent)) else {
        let message = format!("no guard covers {}", workspace.display());
        return Err(Error::new(
            Code::NoGuard,
            message,
            "The workspace must be a directory below /, with a live guard.",
        ));
    };
    Ok(find(mounts, beneath, workspace))
}

/// For a directory that no guard covers.
pub fn of(mounts: &[MountEntry], directory: &Path) -> Vec<Alias> {
    let id = mount_id(directory);
    mounts.iter().find(|mount| Some(mount.id) == id).map_or_else(Vec::new, |holder| find(mounts, holder, directory))
}

fn shows(mount: &MountEntry, path: &Path) -> bool {
    mount_id(path) == Some(mount.id)
}

/// `beneath` is the mount that holds the real files of `top`.
fn find(mounts: &[MountEntry], beneath: &MountEntry, top: &Path) -> Vec<Alias> {
    // The real directory, and each filesystem that is mounted in it.
    let mut parts = vec![(beneath, rebase(top, &beneath.at, &beneath.root), top)];
    let is_part = |mount: &&MountEntry| {
        mount.at.starts_with(top) && mount.at != top && !KERNEL_FILESYSTEMS.contains(&&*mount.fs_type)
    };
    parts.extend(mounts.iter().filter(is_part).map(|mount| (mount, Some(mount.root.clone()), mount.at.as_path())));

    let mut aliases = Vec::new();
    for (part, real, inside) in parts {
        let Some(real) = real else { continue };
        for other in mounts.iter().filter(|other| other.device == part.device) {
            let whole = rebase(&real, &other.root, &other.at).map(|path| Alias { path, inside: inside.to_owned() });
            let piece = || rebase(&other.root, &real, inside).map(|inside| Alias { path: other.at.clone(), inside });
            let apart = |alias: &Alias| !alias.path.starts_with(top) && !top.starts_with(&alias.path);
            aliases.extend(whole.or_else(piece).filter(|alias| apart(alias) && shows(other, &alias.path)));
        }
    }
    aliases
}

/// `path` with its beginning `from` replaced by `to`.
fn rebase(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.components().chain(path.strip_prefix(from).ok()?.components()).collect())
}

fn mount_id(path: &Path) -> Option<u64> {
    let flags = AtFlags::STATX_DONT_SYNC | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
    statx(CWD, path, flags, StatxFlags::MNT_ID).ok().map(|found| found.stx_mnt_id)
}
