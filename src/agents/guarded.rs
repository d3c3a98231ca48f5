//! Reaching the guard only if it really stands between this process and the files.
//!
//! A socket that answers does not show that: the mount of a `run` in another terminal is not seen from here.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::control::Client;
use crate::error::{Code, Context, Error, Result};
use crate::text::quoted;

/// Connects to the guard whose mount `directory` lies in. Unlike other hints, these name the command that starts a
/// guard: only the model can bring it to the person, and it loosens nothing.
pub fn connect(directory: &Path) -> Result<Client> {
    // A path on a dead mount cannot be resolved, so it is taken as it is spelled.
    let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
    let mounts = safe_workflow_fuse::mounts().cannot(|| "read the mount table")?;
    let Some(mount) = mounts.into_iter().rfind(|mount| directory.starts_with(&mount.at)) else {
        return Err(unguarded(&directory));
    };
    let client = Client::connect(&mount.at).map_err(|error| match error.code {
        Code::NoGuard => dead(&mount.at),
        _ => error,
    })?;

    let device = |path: &Path| path.metadata().map(|stat| stat.dev()).ok();
    match std::env::current_dir() {
        Ok(here) if here.starts_with(&mount.at) && device(Path::new(".")) != device(&mount.at) => Err(Error::new(
            Code::NoGuard,
            format!(
                "{} was entered before it was mounted, so the working directory bypasses the guard",
                here.display()
            ),
            format!("Ask the person to run `cd {}` in their shell, and then to start the agent again.", quoted(&here)),
        )),
        _ => Ok(client),
    }
}

/// The workspace of the guard that `SAFE_WORKFLOW_SOCKET` names, if its mount is seen from here.
pub fn named_workspace() -> Option<PathBuf> {
    let socket = PathBuf::from(std::env::var_os("SAFE_WORKFLOW_SOCKET")?);
    // `run` may show the socket in another directory. Its file name still identifies the workspace.
    let name = socket.file_name()?;
    let mounts = safe_workflow_fuse::mounts().ok()?.into_iter();
    // A git directory outside the workspace has a mount too, but no guard of its own.
    let mut ours = mounts.filter(|mount| mount.source.file_name() == Some(name)).map(|mount| mount.at);
    ours.clone().find(|at| Client::connect(at).is_ok()).or_else(|| ours.next())
}

fn unguarded(directory: &Path) -> Error {
    let start = format!("safe-workflow -C {}", quoted(directory));
    Error::new(
        Code::NoGuard,
        format!("no guard is running for {}, so nothing may be changed there", directory.display()),
        format!("Ask the person to restart the agent with `{start} run -- AGENT`, or to run `{start} mount`."),
    )
}

/// The hint asks for two things: a new guard does not remember the old one's flags, and a process that was in the dead
/// mount stays in it until it is restarted.
fn dead(workspace: &Path) -> Error {
    let start = format!("safe-workflow -C {}", quoted(workspace));
    Error::new(
        Code::NoGuard,
        format!("no answer comes from the guard of {}, so nothing may be changed there", workspace.display()),
        format!(
            "Ask the person to start the guard again with the same flags as before (`{start} run` or `{start} mount`), \
             and to restart the agent."
        ),
    )
}
