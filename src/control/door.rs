//! The socket through which a further run reaches a guard that `run` started. No sandbox shows it.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::protocol::Role;
use super::{locate, peer, server};
use crate::error::{Context, Result};
use crate::guard::Workspace;

/// Dropping it removes the socket.
pub struct Door(PathBuf);

impl Door {
    /// `admit` gets each connection of the operator's, and its pid.
    pub(super) fn open(
        socket: &Path,
        workspace: Arc<Workspace>,
        admit: impl Fn(UnixStream, u32) + Send + 'static,
    ) -> Result<Self> {
        let door = Self(locate::door_of(socket));
        let listener = server::listen(&door.0, false)?;
        let accept = move || {
            for stream in listener.incoming() {
                match stream.and_then(|stream| Ok((peer::identify(&stream, workspace.runs())?, stream))) {
                    Ok((peer, stream)) if peer.role == Role::Operator => admit(stream, peer.pid),
                    _ => std::thread::sleep(std::time::Duration::from_millis(50)),
                }
            }
        };
        std::thread::Builder::new().name("door".into()).spawn(accept).cannot(|| "start a thread")?;
        Ok(door)
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        std::fs::remove_file(&self.0).ok();
    }
}

/// `None` unless a guard that takes further runs is there.
pub fn knock(runtime_dir: &Path, workspace: &Path) -> Option<UnixStream> {
    UnixStream::connect(locate::door_of(&runtime_dir.join(locate::socket_name(workspace)))).ok()
}
