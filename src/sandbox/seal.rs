//! Carries out a [`Layout`] in this process's mount namespace.
//!
//! What is to be shown is first copied, as detached mounts that keep their own flags. Then everything becomes
//! read-only and loses its devices, and the copies are attached on top. So nothing is ever made more open than it was.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, fsconfig_create,
    fsconfig_set_string, fsmount, fsopen, move_mount, open_tree, unmount,
};
use serde::{Deserialize, Serialize};

use super::layout::{Exposure, Layout, LayoutEntry};
use super::sys::{MountScope, change_mount};
use super::{User, namespaces};
use crate::error::{Context, Result};

const NONE: MountAttrFlags = MountAttrFlags::empty();
const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;
const SEALED: MountAttrFlags = READ_ONLY.union(NO_DEVICES);
const NO_PROGRAMS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC.union(MountAttrFlags::MOUNT_ATTR_NOSUID);

/// Which processes `/proc` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProcMount {
    /// The command's own.
    Fresh,
    /// The machine's, under their outside numbers. The kernel refuses a new `/proc` where parts of the old are masked.
    Inherited,
}

pub fn seal(layout: &Layout) -> Result<ProcMount> {
    let root = Path::new("/");
    let mut covers = Vec::new();
    // Nothing can be attached over the root.
    for (path, entry) in layout.entries.iter().filter(|(path, _)| *path != root) {
        match cover(entry, layout.user) {
            Err(cause) if is_gone(&cause, entry) => {}
            made => covers.push((path, entry, made.cannot(|| format!("prepare {} for the command", path.display()))?)),
        }
    }

    detach_hidden(layout);
    let everywhere = if layout.exposure(root) == Exposure::Writable { NO_DEVICES } else { SEALED };
    let sealed = open_path(root).and_then(|root| change_mount(root, MountScope::Tree, everywhere, NONE));
    sealed.map_err(|cause| namespaces::refused("make the mounts read-only", cause))?;

    let umask = rustix::process::umask(Mode::from_raw_mode(0o022));
    for (path, entry, cover) in &covers {
        if matches!(layout.exposure_around(path), Exposure::Hidden | Exposure::Private | Exposure::Layered)
            && !path.exists()
        {
            make_mount_point(path, cover).cannot(|| format!("make a place for {}", path.display()))?;
        }
        match attach(cover, path) {
            Err(cause) if is_gone(&cause, entry) => {}
            attached => attached.cannot(|| format!("mount over {}", path.display()))?,
        }
    }
    rustix::process::umask(umask);
    for (path, _, cover) in covers.iter().filter(|(_, entry, _)| entry.exposure == Exposure::Hidden) {
        change_mount(cover, MountScope::OneMount, READ_ONLY, NONE).cannot(|| format!("close {}", path.display()))?;
    }

    mount_terminals().cannot(|| "mount /dev/pts")?;
    mount_proc(layout.opens_kernel_settings).cannot(|| "mount /proc")
}

/// The layers and the view are first mounted in hidden places. A tool's own sandbox would find them in the mount table, and
/// fail as it tried to cover them. A mount that the kernel has locked stays.
fn detach_hidden(layout: &Layout) {
    let mounts = safe_workflow_fs::mount_table().unwrap_or_default();
    for mount in mounts.iter().rev().filter(|mount| layout.exposure_around(&mount.at) == Exposure::Hidden) {
        unmount(&mount.at, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).ok();
    }
}

/// Whether the path vanished after the layout was made, as sockets and temporary directories do.
fn is_gone(cause: &io::Error, entry: &LayoutEntry) -> bool {
    cause.kind() == ErrorKind::NotFound
        && !matches!(entry.exposure, Exposure::Guarded | Exposure::Viewed | Exposure::Judged | Exposure::Layered)
}

/// The detached mount that will go over the entry's path.
fn cover(entry: &LayoutEntry, user: User) -> io::Result<OwnedFd> {
    let source = &entry.source;
    let empty = |owner: User| {
        let found = source.metadata()?;
        if !found.is_dir() {
            return clone_tree(Path::new("/dev/null"), SEALED);
        }
        let mode = if entry.exposure == Exposure::Hidden { 0o755 } else { found.mode() & 0o1777 };
        let (mode, uid, gid) = (format!("{mode:o}"), owner.uid.to_string(), owner.gid.to_string());
        new_filesystem("tmpfs", &[("mode", &mode), ("uid", &uid), ("gid", &gid)], NO_DEVICES)
    };
    match entry.exposure {
        Exposure::ReadOnly | Exposure::Viewed | Exposure::Native | Exposure::Closed => clone_tree(source, SEALED),
        Exposure::Judged | Exposure::Layered | Exposure::Writable | Exposure::Guarded => clone_tree(source, NO_DEVICES),
        // A device can be written on a read-only mount. Its mode and owner cannot.
        Exposure::Device => clone_tree(source, READ_ONLY),
        Exposure::Private if user.is_another() => empty(user),
        Exposure::Private | Exposure::Hidden => empty(User::current()),
    }
}

fn make_mount_point(path: &Path, cover: &OwnedFd) -> io::Result<()> {
    if rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(cover)?.st_mode).is_dir() {
        return fs::create_dir_all(path);
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, "")
}

/// The command may open new terminals, but not the person's other ones.
fn mount_terminals() -> io::Result<()> {
    let (directory, multiplexer) = (Path::new("/dev/pts"), Path::new("/dev/ptmx"));
    if !directory.is_dir() {
        return Ok(());
    }
    attach(new_filesystem("devpts", &[("ptmxmode", "666"), ("mode", "620")], NO_PROGRAMS)?, directory)?;
    if multiplexer.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
        attach(clone_tree(&directory.join("ptmx"), NONE)?, multiplexer)?;
    }
    Ok(())
}

fn mount_proc(opens_kernel_settings: bool) -> io::Result<ProcMount> {
    let (at, is_root) = (Path::new("/proc"), rustix::process::geteuid().is_root());
    let fresh = || new_filesystem("proc", &[], NO_PROGRAMS | NO_DEVICES);
    let proc = match fresh() {
        Ok(proc) => {
            if is_root && (opens_kernel_settings || !namespaces::is_machine_root()) {
                // A tool's own sandbox may mount a /proc only if the namespace has one with no part covered. The
                // visible one is about to have such parts, so a whole one is kept out of reach beneath it. The
                // machine's root could change the kernel's settings in a /proc of its own, and so gets none.
                let whole = fresh()?;
                attach(new_filesystem("tmpfs", &[], NO_DEVICES)?, at)?;
                fs::create_dir("/proc/whole")?;
                attach(whole, Path::new("/proc/whole"))?;
            }
            attach(proc, at)?;
            ProcMount::Fresh
        }
        Err(_) => {
            // It must stay writable, because entering a user namespace writes the id maps there.
            change_mount(open_path(at)?, MountScope::OneMount, NONE, READ_ONLY)?;
            ProcMount::Inherited
        }
    };
    if is_root {
        close_kernel_settings(at)?;
    }
    Ok(proc)
}

/// Makes the kernel's settings read-only. Writing them needs only uid 0, which root keeps in any namespace.
fn close_kernel_settings(proc: &Path) -> io::Result<()> {
    for entry in fs::read_dir(proc)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            continue;
        }
        let found = entry.metadata()?;
        if found.is_dir() || found.is_file() && found.mode() & 0o222 != 0 {
            attach(clone_tree(&entry.path(), SEALED)?, &entry.path())?;
        }
    }
    Ok(())
}

/// Refuses symlinks: the layout's paths are canonical, so any symlink in one was planted after it was made.
fn open_path(path: &Path) -> io::Result<OwnedFd> {
    Ok(openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// `path` and the mounts below it, with `flags` added.
fn clone_tree(path: &Path, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(open_path(path)?, "", how | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH)?;
    change_mount(&tree, MountScope::Tree, flags, NONE)?;
    Ok(tree)
}

fn new_filesystem(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        fsconfig_set_string(&context, *key, *value)?;
    }
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

fn attach(mount: impl AsFd, at: &Path) -> io::Result<()> {
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(mount, "", open_path(at)?, "", by_descriptor)?)
}
