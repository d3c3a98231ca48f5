//! Starts a verification command, confined.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};

use serde::{Deserialize, Serialize};

use crate::error::{Code, Context, Error, Result};

/// As the first argument, this makes the binary [`helper`] and not the command line.
pub const HELPER_ARG: &str = "--confined-check";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    /// For `sh -c`.
    pub command: String,
    pub workspace: PathBuf,
    pub cwd: PathBuf,
    /// The caller.
    pub user: User,
    /// `writableDirs` from the settings. The defaults are added here.
    pub writable: Vec<PathBuf>,
    /// The guard's control socket.
    pub socket: PathBuf,
    /// Added to the guard's environment.
    pub env: Vec<(String, String)>,
    /// False only where [`available`] has failed, and the person was told so.
    pub confined: bool,
}

impl Check {
    /// The child's `stdout` carries both output streams. Every process of the command descends from the child, and
    /// all end when it is killed, or when the thread that called this ends.
    pub fn spawn(&self) -> Result<Child> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {}", self.command)]).current_dir(&self.cwd).process_group(0);
        shell.envs(self.env.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::piped());
        shell.spawn().cannot(|| "start the check")
    }
}

/// Whether checks can be confined on this machine, and if not, why.
pub fn available() -> Result<()> {
    Err(Error::new(Code::Unsupported, "this build confines nothing", ""))
}

/// The process that [`Check::spawn`] starts.
pub fn helper() -> ExitCode {
    ExitCode::from(125)
}
