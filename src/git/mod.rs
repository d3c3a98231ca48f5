//! Git's formats and command lines, as far as the guard has to understand them.

pub mod caller;
pub mod forecast;
pub mod index;
mod patches;
pub mod settings;
pub mod signing;

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use safe_workflow_fs::WsPath;
use sha1::Digest;

/// The person's `PATH` may lead into the workspace.
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";

pub fn hex(hash: &[u8]) -> String {
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The id of an object, in a repository whose ids have `digits` digits.
pub fn object_id(kind: &str, content: &[u8], digits: usize) -> String {
    let header = format!("{kind} {}\0", content.len());
    match digits {
        64 => hex(&sha2::Sha256::new_with_prefix(header).chain_update(content).finalize()),
        _ => hex(&sha1::Sha1::new_with_prefix(header).chain_update(content).finalize()),
    }
}

/// The directory in which a repository in `workspace` keeps a linked worktree, given that worktree's `.git` file and its `text`.
pub fn worktree_named(text: &[u8], link: &WsPath, workspace: &Path) -> Option<WsPath> {
    let target = OsStr::from_bytes(text.strip_prefix(b"gitdir:")?.trim_ascii());
    let dir = WsPath::from_typed(target.as_ref(), &workspace.join(link.parent()?.as_path()), workspace)?;
    (dir.parent()?.name() == "worktrees").then_some(dir)
}

/// The system's git, with nothing of the environment, and with no way to fetch.
pub fn command(git_dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.env_clear().env("PATH", SYSTEM_PATH).env("GIT_DIR", git_dir).current_dir("/");
    git.envs([("GIT_NO_REPLACE_OBJECTS", "1"), ("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "")]);
    git.args(["-c", "core.fsmonitor="]);
    git
}

/// Lets `git` find the person's own settings.
fn with_personal_settings(git: &mut Command) -> &mut Command {
    let places = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"];
    git.envs(places.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
}

/// `None` if it fails. It must read all its input before it writes.
pub fn output(command: &mut Command, input: &[u8]) -> Option<Vec<u8>> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    child.stdin.take().map(|mut pipe| pipe.write_all(input));
    child.wait_with_output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}
