//! Private layers over caches and temporary directories. The person's content shows through, and what the command writes
//! goes elsewhere, so the person's tools never run it. A socket that was bound below a layer cannot be reached through it.
//!
//! Each place has a directory in the store's `layers/`. Under `run` they are mounted in the namespace that the guard
//! shares, so its checks find them mounted and see what the agent sees.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount};
use safe_workflow_fs::{MountEntry, fd_path};

use super::User;
use crate::store::layers::{MEMORY, MERGED};

pub struct Layer {
    /// What is to appear at the place.
    pub source: PathBuf,
    /// Keeps `gc` and a second overlay away from it.
    _lock: Option<File>,
}

impl Layer {
    /// Where the kernel makes no overlay, the place begins empty. It is never shared. A temporary directory shows
    /// through as it is `served`. If the layer `yields`, the person's newer files replace the command's older ones.
    pub fn over(
        place: &Path,
        served: Option<&Path>,
        yields: bool,
        layers: &Path,
        user: User,
        mounts: &[MountEntry],
    ) -> io::Result<Self> {
        let key = blake3::hash(place.as_os_str().as_bytes()).to_hex();
        let dir = layers.join(format!("{}-{}", user.uid, &key[..16]));
        let (upper, merged) = (dir.join("upper"), dir.join(MERGED));
        if mounts.iter().any(|mount| mount.at == merged) {
            return Ok(Self::sharing(merged, File::open(&dir).ok()));
        }
        fs::create_dir_all(&dir)?;
        let lock = File::open(&dir).ok().filter(|lock| lock.try_lock().is_ok());
        make_upper(&upper, place, user)?;
        if !place.is_dir() {
            return Ok(Self::sharing(upper, lock.or_else(|| File::open(&dir).ok())));
        }
        if yields && lock.is_some() {
            yield_to_newer(&upper, place);
        }
        let lower = served.unwrap_or(place);
        // A layer cannot last if it is in use, lies in its own place, or is on a filesystem that takes no overlay.
        let in_memory = || {
            let memory = in_memory(&dir)?;
            make_upper(&memory.join("upper"), place, user).and_then(|()| overlay(&[lower], &memory, &merged))
        };
        let is_mounted = (lock.is_some() && overlay(&[lower], &dir, &merged).is_ok()) || in_memory().is_ok();
        Ok(Self::sharing(if is_mounted { merged } else { upper }, lock))
    }

    /// Runs side by side use one layer, and any of them may end first.
    fn sharing(source: PathBuf, dir: Option<File>) -> Self {
        Self { source, _lock: dir.filter(|dir| dir.try_lock_shared().is_ok()) }
    }
}

/// What the person has written since an earlier run is meant for the agent, and must not be hidden by its older version.
fn yield_to_newer(upper: &Path, place: &Path) {
    let changed = |found: &fs::Metadata| (found.ctime(), found.ctime_nsec());
    for entry in fs::read_dir(upper).into_iter().flatten().flatten() {
        let real = place.join(entry.file_name());
        match (entry.metadata(), real.symlink_metadata()) {
            (Ok(own), Ok(found)) if own.is_dir() && found.is_dir() => yield_to_newer(&entry.path(), &real),
            (Ok(own), Ok(found)) if changed(&found) > changed(&own) => _ = fs::remove_file(entry.path()),
            _ => {}
        }
    }
}

/// Mounts a directory in `dir` that can take any overlay.
pub fn in_memory(dir: &Path) -> io::Result<PathBuf> {
    let memory = dir.join(MEMORY);
    fs::create_dir_all(&memory)?;
    Ok(mount("tmpfs", &memory, "tmpfs", MountFlags::NODEV, c"mode=700").map(|()| memory)?)
}

/// The layer's root shows the mode and owner of this one.
pub fn make_upper(upper: &Path, place: &Path, user: User) -> io::Result<()> {
    let found = place.metadata()?;
    if !upper.try_exists()? {
        if found.is_dir() { fs::create_dir_all(upper) } else { fs::write(upper, "") }?;
        lchown(upper, user.is_another().then_some(user.uid), user.is_another().then_some(user.gid))?;
    }
    fs::set_permissions(upper, Permissions::from_mode(found.mode() & 0o1777 | 0o600))
}

/// `lower` has the uppermost first.
pub fn overlay(lower: &[&Path], dir: &Path, merged: &Path) -> io::Result<()> {
    let work = dir.join("work");
    // The kernel leaves a mark there, since a volatile layer may have lost its latest writes to a power failure.
    crate::store::layers::remove(&work);
    [&work, merged].into_iter().try_for_each(fs::create_dir_all)?;
    // By descriptor, since a path could hold the commas and colons that separate the options.
    let opened = [&*dir.join("upper"), &work].iter().chain(lower).map(File::open).collect::<io::Result<Vec<_>>>()?;
    let names: Vec<_> = opened.iter().map(|dir| fd_path(dir).display().to_string()).collect();
    let (upper, work, lower) = (&names[0], &names[1], names[2..].join(":"));
    // Unless it is volatile, the end of each run would wait for the whole filesystem to be synced.
    let options = CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"))?;
    Ok(mount("overlay", merged, "overlay", MountFlags::NODEV, &*options)?)
}
