//! Clearing the private layers, which hold what confined commands wrote to caches and temporary directories.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::mount::{UnmountFlags, unmount};

use super::StoreDir;
use crate::error::{Context, Result};

pub const LAYERS_DIR: &str = "layers";
/// The mount points in a layer's directory.
pub const MERGED: &str = "merged";
pub const MEMORY: &str = "memory";

/// For a layer that is no overlay: the directory of its content, and the lock that says it is in use.
pub fn open_upper(layer: &Path) -> Result<(StoreDir, File)> {
    let upper = StoreDir::make_at(&layer.join("upper"))?;
    let lock = File::open(layer).and_then(|lock| lock.lock_shared().map(|()| lock));
    Ok((upper, lock.cannot(|| format!("lock {}", layer.display()))?))
}

/// Removes the layers in `layers` that nothing is using. Returns the bytes freed, and whether any was in use.
pub fn clear(layers: &Path) -> (u64, bool) {
    let (mut freed, mut is_in_use) = (0, false);
    for layer in entries(layers) {
        match File::open(&layer).ok().filter(|lock| lock.try_lock().is_ok()) {
            Some(_lock) => freed += remove_layer(&layer),
            None => is_in_use = true,
        }
    }
    fs::remove_dir(layers).ok();
    (freed, is_in_use)
}

/// Clears them if they hold more than `limit` bytes, and says whether it did.
pub fn keep_within(layers: &Path, limit: u64) -> bool {
    entries(layers).map(|layer| size(&layer.join("upper"), false)).sum::<u64>() > limit && clear(layers).0 > 0
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns the bytes freed.
pub fn remove_layer(layer: &Path) -> u64 {
    for name in [MERGED, MEMORY] {
        unmount(layer.join(name), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW).ok();
    }
    remove(layer)
}

pub fn remove(top: &Path) -> u64 {
    remove_tree(top).unwrap_or(0)
}

/// Go makes the directories of its cache read-only, and the kernel closes one of an overlay's own.
pub(super) fn remove_tree(top: &Path) -> std::io::Result<u64> {
    let bytes = size(top, true);
    fs::remove_dir_all(top).map(|()| bytes)
}

fn size(top: &Path, opens_directories: bool) -> u64 {
    let (mut bytes, mut pending) = (0, vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        bytes += found.blocks() * 512;
        if found.is_dir() {
            if opens_directories && found.mode() & 0o700 != 0o700 {
                fs::set_permissions(&path, Permissions::from_mode(0o700)).ok();
            }
            pending.extend(entries(&path));
        }
    }
    bytes
}
