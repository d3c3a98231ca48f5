//! Where a workspace's socket is.

use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::error::{Code, Error, Result};

/// `None` if no guard runs.
pub fn connect(_workspace: &Path) -> Result<Option<UnixStream>> {
    todo!()
}

pub fn no_guard(workspace: &Path) -> Error {
    let message = format!("no guard is running for {}", workspace.display());
    Error::new(Code::NoGuard, message, "Ask the person to start the guard for this workspace.")
        .for_operator("Start one: `safe-workflow run -- COMMAND`, or `safe-workflow mount`.")
}
