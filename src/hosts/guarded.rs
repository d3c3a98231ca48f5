//! Reaching the guard only if it really stands between this process and the files.
//!
//! A socket that answers does not show that: the mount of a `run` in another terminal is not seen from here.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::control::Client;
use crate::error::{Code, Context, Error, Result};

/// Connects to the guard whose mount `directory` lies in. Unlike other hints, these name the command that starts a
/// guard: only the model can bring it to the person, and it loosens nothing.
pub fn connect(directory: &Path) -> Result<Client> {
    // Nothing can be resolved on a dead mount.
    let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
    let mounts = safe_workflow_fuse::mounts().cannot(|| "read the mount table")?;
    let Some(mount) = mounts.into_iter().rfind(|mount| directory.starts_with(&mount.at)) else {
        return Err(unguarded(&directory, "no guard is running for"));
    };
    let client = Client::connect(&mount.at).map_err(|error| match error.code {
        Code::NoGuard => unguarded(&mount.at, "no answer comes from the guard of"),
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

fn unguarded(directory: &Path, fault: &str) -> Error {
    let start = format!("safe-workflow -C {}", quoted(directory));
    Error::new(
        Code::NoGuard,
        format!("{fault} {}, so nothing may be changed there", directory.display()),
        format!("Ask the person to restart the agent with `{start} run -- AGENT`, or to run `{start} mount`."),
    )
}

/// As one word of a shell command.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| text.to_string(), String::from)
}
