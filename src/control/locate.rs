//! Where a workspace's socket is, and which other guards there are.
//!
//! A socket is named after the hash of its workspace's path and lives in its user's runtime directory, so a client needs
//! nothing from the workspace, whose content is the agent's.

use std::fs::DirBuilder;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::protocol::{HelloReply, LIMITS};
use crate::error::{Code, Context, Error, Result};

const VARIABLE: &str = "SAFE_WORKFLOW_SOCKET";
const ROOT_DIR: &str = "/run/safe-workflow";
/// For another guard to say which workspace it has.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn socket_name(workspace: &Path) -> String {
    format!("{}.sock", &blake3::hash(workspace.as_os_str().as_bytes()).to_hex()[..24])
}

/// Where another run asks the guard that listens on `socket` to take it in.
pub fn door_of(socket: &Path) -> PathBuf {
    socket.with_extension("join")
}

/// The first is preferred.
fn dirs_of(uid: u32) -> [PathBuf; 2] {
    let first = if uid == 0 { ROOT_DIR.into() } else { format!("/run/user/{uid}/safe-workflow") };
    [first.into(), format!("/tmp/safe-workflow-{uid}").into()]
}

/// Every directory in which a guard of this user or of root may have its socket.
fn runtime_dirs() -> Vec<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    dirs_of(uid).into_iter().chain((uid != 0).then(|| ROOT_DIR.into())).collect()
}

/// The caller's directory for sockets, made if need be.
pub fn runtime_dir() -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let [preferred, fallback] = dirs_of(uid);
    let has_parent = preferred.parent().and_then(|parent| parent.metadata().ok()).is_some_and(|p| p.uid() == uid);
    has_parent.then(|| own_dir(preferred, uid).ok()).flatten().map_or_else(|| own_dir(fallback, uid), Ok)
}

fn own_dir(dir: PathBuf, uid: u32) -> Result<PathBuf> {
    // With `--allow-other`, other users come to a socket whose name they know.
    const MODE: u32 = 0o711;
    match DirBuilder::new().mode(MODE).create(&dir) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
        made => made
            .and_then(|()| std::fs::set_permissions(&dir, PermissionsExt::from_mode(MODE)))
            .cannot(|| format!("create {}", dir.display()))?,
    }
    let found = dir.symlink_metadata().cannot(|| format!("read {}", dir.display()))?;
    if !found.is_dir() || found.uid() != uid || found.mode() & 0o022 != 0 {
        let message = format!("{} is not a directory that only this user can change", dir.display());
        return Err(Error::new(Code::Io, message, "Have its owner remove it; the guard keeps its socket there."));
    }
    Ok(dir)
}

/// `None` if no guard runs.
pub fn connect(workspace: &Path) -> Result<Option<UnixStream>> {
    let name = socket_name(workspace);
    let given = std::env::var_os(VARIABLE).map(PathBuf::from).filter(|path| path.ends_with(&name));
    let mounted = safe_workflow_fuse::mounted_at(workspace).map(|mount| mount.source);
    // Whoever set this process's environment or mounted over its workspace is trusted already.
    if let Some(stream) = given.into_iter().chain(mounted).find_map(|path| UnixStream::connect(path).ok()) {
        return Ok(Some(stream));
    }
    let me = rustix::process::geteuid();
    for path in runtime_dirs().iter().map(|dir| dir.join(&name)) {
        match UnixStream::connect(&path) {
            Ok(stream) => {
                let server = super::peer::credentials(&stream).cannot(|| format!("use {}", path.display()))?;
                if server.uid() == me.as_raw() || server.uid() == 0 {
                    return Ok(Some(stream));
                }
            }
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied && is_listening(&path) => {
                let message = format!("{} is guarded by another user", workspace.display());
                return Err(Error::new(Code::Denied, message, "Only that user can reach the guard.")
                    .for_operator("Run this as that user, or have them mount with `--allow-other`."));
            }
            Err(_) => {}
        }
    }
    Ok(None)
}

/// For a socket that this user may not connect to: whether its guard lives. The kernel lists a socket by the name under
/// which it was bound, and that has another ending.
fn is_listening(socket: &Path) -> bool {
    let (table, stem) = (std::fs::read("/proc/net/unix").unwrap_or_default(), socket.with_extension(""));
    socket.exists() && String::from_utf8_lossy(&table).contains(&*stem.to_string_lossy())
}

/// The workspaces of the guards that answer in the runtime directories.
pub fn guarded_workspaces() -> Vec<PathBuf> {
    let sockets = runtime_dirs().into_iter().filter_map(|dir| dir.read_dir().ok()).flatten().flatten();
    sockets.filter_map(|entry| workspace_of(&entry.path())).collect()
}

fn workspace_of(socket: &Path) -> Option<PathBuf> {
    socket.extension().filter(|extension| *extension == "sock")?;
    let mut stream = UnixStream::connect(socket).ok()?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream.write_all(b"{\"op\":\"hello\"}\n").ok()?;
    let mut line = String::new();
    BufReader::new(stream.take(16 * LIMITS.request_bytes as u64)).read_line(&mut line).ok()?;
    let workspace = PathBuf::from(serde_json::from_str::<HelloReply>(&line).ok()?.workspace);
    socket.ends_with(socket_name(&workspace)).then_some(workspace)
}
