//! The socket through which a further run reaches a guard that `run` started. No sandbox shows it.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::protocol::Role;
use super::{locate, peer, server};
use crate::error::{Context, Result};
use crate::guard::Workspace;

/// Dropping it removes the socket.
pub struct Door {
    path: PathBuf,
    listener: Arc<UnixListener>,
}

impl Door {
    /// Whoever knocks from now on waits until it is opened.
    pub(super) fn new(socket: &Path) -> Result<Self> {
        let path = locate::door_of(socket);
        Ok(Self { listener: Arc::new(server::listen(&path, false)?), path })
    }

    /// `admit` gets each connection of the operator's, and its pid.
    pub(super) fn open(
        &self,
        workspace: Arc<Workspace>,
        admit: impl Fn(UnixStream, u32) + Send + 'static,
    ) -> Result<()> {
        let listener = Arc::clone(&self.listener);
        let accept = move || {
            for stream in listener.incoming() {
                match stream.and_then(|stream| Ok((peer::identify(&stream, workspace.runs())?, stream))) {
                    Ok((peer, stream)) if peer.role == Role::Operator => admit(stream, peer.pid),
                    _ => std::thread::sleep(std::time::Duration::from_millis(50)),
                }
            }
        };
        std::thread::Builder::new().name("door".into()).spawn(accept).map(drop).cannot(|| "start a thread")
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}

/// `None` unless a guard that takes further runs is there.
pub fn knock(runtime_dir: &Path, workspace: &Path) -> Option<UnixStream> {
    UnixStream::connect(locate::door_of(&runtime_dir.join(locate::socket_name(workspace)))).ok()
}
