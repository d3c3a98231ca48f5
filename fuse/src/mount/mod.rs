//! Mounting and unmounting this filesystem, and finding its mounts in the kernel's mount table.

mod attach;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use attach::MountError;

use safe_workflow_fs::{Errno, MountEntry, Root, mount_table};

use crate::{Caches, Warden, kernel};

/// The filesystem type that the mount table shows.
pub const FS_TYPE: &str = "fuse.safe-workflow";
const VIEW_TYPE: &str = "fuse.safe-workflow-view";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What the mount table shows as the source.
    pub source: String,
    /// Lets every user in, subject to ordinary permissions.
    pub allow_other: bool,
    /// This process's user namespace maps only its own ids. Every file is shown as owned by them, because the kernel
    /// would not change or remove a file whose owner it cannot map; the real filesystem still decides.
    pub single_id: bool,
    /// It has a type of its own, so that nothing takes it for a workspace.
    pub is_view: bool,
}

impl Options {
    fn fs_type(&self) -> &'static str {
        if self.is_view { VIEW_TYPE } else { FS_TYPE }
    }
}

/// Unmounts when dropped.
pub struct Mount {
    at: PathBuf,
    device: Option<String>,
    caches: Caches,
    ended: Arc<OnceLock<()>>,
}

impl Mount {
    /// Serves `root` at `at`, an absolute path without symlinks. Returns once requests are answered.
    pub fn new(root: Arc<Root>, at: &Path, warden: Arc<dyn Warden>, options: Options) -> Result<Self, MountError> {
        let connection = attach::attach(at, &options)?;
        let device = mounted_at(at).map(|mount| mount.device);
        let ended = Arc::new(OnceLock::new());
        let end = Arc::clone(&ended);
        match kernel::serve(connection, root, at, warden, &options, move || *end.get_or_init(|| ())) {
            Ok(caches) => Ok(Self { at: at.to_owned(), device, caches, ended }),
            Err(error) => {
                attach::detach(at)?;
                Err(MountError::io("serve", at, error))
            }
        }
    }

    pub fn caches(&self) -> Caches {
        self.caches.clone()
    }

    /// Blocks until the kernel ends the connection: the mount was removed, by anyone, and nobody is left inside.
    pub fn wait(&self) {
        self.ended.wait();
    }

    /// Calls `then` on a thread of its own when [`Mount::wait`] would return.
    pub fn on_end(&self, then: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let ended = Arc::clone(&self.ended);
        let waiter = move || {
            ended.wait();
            then();
        };
        std::thread::Builder::new().name("fs-end".into()).spawn(waiter).map(drop)
    }

    /// Removes the mount even if it is in use, after writing back shared mappings. Does nothing the second time.
    /// A plain user cannot cut off processes that are still inside: they are served until this process exits.
    pub fn unmount(&self) -> Result<(), MountError> {
        if self.ended.get().is_some() || mounted_at(&self.at).map(|mount| mount.device) != self.device {
            return Ok(());
        }
        self.caches.flush_mappings();
        attach::detach(&self.at)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.unmount() {
            tracing::warn!("{error}");
        }
    }
}

/// The mounts over workspaces, oldest first.
pub fn mounts() -> std::io::Result<Vec<MountEntry>> {
    Ok(mount_table()?.into_iter().filter(|mount| mount.fs_type == FS_TYPE).collect())
}

/// The topmost mount of this filesystem at exactly `at`, an absolute path without symlinks.
pub fn mounted_at(at: &Path) -> Option<MountEntry> {
    mount_table().ok()?.into_iter().rfind(|mount| mount.at == at && [FS_TYPE, VIEW_TYPE].contains(&&*mount.fs_type))
}

/// Removes the mounts that killed servers left at `at`, and says whether there were any. A live mount stays.
/// Only the mount itself can tell which it is, so this waits for a server that is stopped.
pub fn clear_dead(at: &Path) -> Result<bool, MountError> {
    let mut cleared = false;
    while mounted_at(at).is_some() && matches!(rustix::fs::statfs(at), Err(Errno::NOTCONN | Errno::CONNABORTED)) {
        attach::detach(at)?;
        cleared = true;
    }
    Ok(cleared)
}
