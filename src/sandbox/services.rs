//! Sockets that were bound outside, whose servers could act for the command. A read-only mount does not stop `connect`.
//!
//! The view and the private layers cut off all that lie in them, also those that are bound later. Those among the programs
//! are covered one by one.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::places::matching;
use crate::settings::dir_from_env;

const SYSTEM: &[&str] = &[
    // Every user's service manager, session bus, display, rootless containers and guards.
    "/run/user",
    "/run/safe-workflow",
    "/var/run/docker.sock",
    // The person's message queues.
    "/dev/mqueue",
];

/// These only answer who a user is, or where a host. An engine rewrites a container's two files where no watch sees it.
const NAME_SERVICES: &[&str] = &[
    "/etc/hosts",
    "/etc/resolv.conf",
    "/run/nscd",
    "/run/systemd/resolve",
    "/run/systemd/userdb",
    "/var/lib/sss/pipes",
];

const IN_HOME: &[&str] = &[".docker/run", ".docker/desktop", ".colima", ".lima", ".screen", ".ssh/agent"];

/// In `/tmp` and `$TMPDIR`. `UID` is the user's number.
const IN_TEMPORARY: &[&str] = &[
    "safe-workflow-UID",
    "tmux-UID",
    "zellij-UID",
    "emacsUID",
    "podman-run-UID",
    ".X11-unix",
    "nvim.*",
    "ssh-*",
    "dbus-*",
    "vscode-ipc-*",
    "vscode-git-*",
    "vscode-ssh-auth-*",
    "vscode-remote-containers-ipc-*",
];

/// Variables whose value holds the path of such a socket.
const VARIABLES: &[&str] = &[
    "DOCKER_HOST",
    "CONTAINER_HOST",
    "BUILDKIT_HOST",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "TMUX",
    "NVIM",
    "KITTY_LISTEN_ON",
    "WEZTERM_UNIX_SOCKET",
    "ALACRITTY_SOCKET",
    "SWAYSOCK",
    "I3SOCK",
    "VSCODE_IPC_HOOK",
    "VSCODE_IPC_HOOK_CLI",
    "VSCODE_GIT_IPC_HANDLE",
    "REMOTE_CONTAINERS_IPC",
];

/// What is shown empty and read-only.
pub fn hidden(home: Option<&Path>) -> Vec<PathBuf> {
    let mut places: Vec<PathBuf> = SYSTEM.iter().flat_map(|pattern| matching(Path::new(pattern))).collect();
    places.extend(home.iter().flat_map(|home| IN_HOME.iter().map(|name| home.join(name))));
    places.extend(variables().filter_map(|(_, socket)| socket).filter(|path| is_socket(path)));
    places
}

pub fn name_services() -> impl Iterator<Item = &'static Path> {
    NAME_SERVICES.iter().map(Path::new)
}

/// The sockets that are bound to a path in this network namespace.
pub fn bound_sockets() -> Vec<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let path = |line: &[u8]| Some(OsStr::from_bytes(&line[line.windows(2).position(|it| it == b" /")? + 1..]).into());
    let paths: BTreeSet<PathBuf> = table.split(|byte| *byte == b'\n').filter_map(path).collect();
    paths.into_iter().filter(|path| is_socket(path) && !name_services().any(|dir| path.starts_with(dir))).collect()
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.file_type().is_socket())
}

/// What is shown empty but writable, so that the command can start such a service of its own.
pub fn private(uid: u32) -> Vec<PathBuf> {
    let mut places = vec![PathBuf::from(format!("/run/user/{uid}")), "/dev/shm".into()];
    for temporary in [Some("/tmp".into()), dir_from_env("TMPDIR"), dir_from_env("TMUX_TMPDIR")].into_iter().flatten() {
        let patterns = IN_TEMPORARY.iter().map(|name| temporary.join(name.replace("UID", &uid.to_string())));
        places.extend(patterns.flat_map(|pattern| matching(&pattern)).filter(|path| holds_sockets(path)));
    }
    places.extend(dir_from_env("XDG_RUNTIME_DIR"));
    places
}

/// False for a project or a note that merely has a name like a service's, which must stay visible.
fn holds_sockets(path: &Path) -> bool {
    let Ok(kind) = path.symlink_metadata().map(|found| found.file_type()) else { return false };
    let is_file = |entry: std::fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
    let is_ours = path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"ssh-"));
    kind.is_socket() || kind.is_dir() && (is_ours || !path.read_dir().into_iter().flatten().flatten().any(is_file))
}

/// Those of [`VARIABLES`] that are set, each with the socket that it names, if that is a file.
pub fn variables() -> impl Iterator<Item = (&'static str, Option<PathBuf>)> {
    VARIABLES.iter().filter_map(|name| Some((*name, socket_in(&std::env::var(name).ok()?))))
}

/// Reads `/path`, `/path,pid,0`, `unix:/path`, `unix:///path` and `unix:path=/path,guid=…`.
fn socket_in(address: &str) -> Option<PathBuf> {
    let path = ["unix://", "unix:path=", "unix:"].iter().find_map(|scheme| address.strip_prefix(scheme));
    Some(PathBuf::from(path.unwrap_or(address).split([',', ';']).next()?)).filter(|path| path.is_absolute())
}
