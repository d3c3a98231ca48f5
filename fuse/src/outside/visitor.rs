//! Looking a path up through our own mount.
//!
//! No notice tells the kernel that a directory has moved. Until someone looks up the new name, `getcwd` inside it gives
//! the old one, and a `rename` that is the first to use the new name fails with `ESTALE`.
//!
//! A thread that waits for an answer from its own process cannot be killed, and would keep the connection open and every
//! client hanging after a `SIGKILL`. So this one shares no descriptor with the rest.

use std::path::PathBuf;

use crossbeam_channel::Sender;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use safe_workflow_fs::WsPath;

/// Its thread ends when it is dropped.
pub(crate) struct Visitor {
    mount_point: PathBuf,
    /// The second sender is dropped when the visits are over.
    visits: Sender<(Vec<PathBuf>, Sender<()>)>,
}

impl Visitor {
    pub fn new(mount_point: PathBuf) -> std::io::Result<Self> {
        let (visits, requests) = crossbeam_channel::unbounded::<(Vec<PathBuf>, Sender<()>)>();
        crate::sys::spawn_without_descriptors("fs-visitor", move || {
            for (paths, _done) in requests {
                for path in paths {
                    let _ = rustix::fs::openat2(CWD, path, OFlags::PATH, Mode::empty(), ResolveFlags::NO_SYMLINKS);
                }
            }
        })?;
        Ok(Self { mount_point, visits })
    }

    /// Waits for request threads, and for whoever holds a directory on the way.
    pub fn visit(&self, paths: &[WsPath]) {
        if paths.is_empty() {
            return;
        }
        let (done, wait) = crossbeam_channel::bounded(0);
        // Without the thread the message is dropped, and there is nothing to wait for.
        drop(self.visits.send((paths.iter().map(|path| self.mount_point.join(path.as_path())).collect(), done)));
        let _ = wait.recv();
    }
}
