//! The test's own view of the machine: a mount namespace with an empty `/run`, a plain user, and a `/dev/fuse` that
//! this user may open. Nothing here changes what other processes see.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change};

/// The plain user's uid and gid.
pub const USER_ID: u32 = 4242;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Root,
    User,
}

impl Who {
    pub fn id(self) -> u32 {
        if self == Self::Root { 0 } else { USER_ID }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Root { "root" } else { "tester" }
    }
}

thread_local!(static ISOLATED: Cell<bool> = const { Cell::new(false) });
thread_local!(static OFFLINE: Cell<bool> = const { Cell::new(false) });

pub fn isolate() {
    if ISOLATED.replace(true) {
        return;
    }
    unshare(CloneFlags::CLONE_NEWNS).expect("the tests need root");
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();

    let resolver = fs::canonicalize("/etc/resolv.conf").ok().filter(|path| path.starts_with("/run"));
    let resolver = resolver.map(|path| (fs::read(&path).unwrap(), path));
    tmpfs("/run");
    if let Some((content, path)) = resolver {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    mknodat(CWD, "/run/fuse", FileType::CharacterDevice, Mode::empty(), makedev(10, 229)).unwrap();
    fs::set_permissions("/run/fuse", Permissions::from_mode(0o666)).unwrap();
    bind("/run/fuse", "/dev/fuse");
    add_user();
    open_the_way_to_tools();
}

/// Gives this thread, and what it starts from now on, a network with only loopback and a `/tmp` of its own.
pub fn go_offline() {
    if OFFLINE.replace(true) {
        return;
    }
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    assert!(Command::new("/bin/ip").args(["link", "set", "lo", "up"]).status().unwrap().success());
    if ![super::BINARY.into(), super::tools()].iter().any(|path: &PathBuf| path.starts_with("/tmp")) {
        tmpfs("/tmp");
        fs::set_permissions("/tmp", Permissions::from_mode(0o1777)).unwrap();
    }
}

fn add_user() {
    let name = Who::User.name();
    let passwd = format!("{name}:x:{USER_ID}:{USER_ID}::/nonexistent:/bin/sh\n");
    for (file, line) in [("passwd", passwd), ("group", format!("{name}:x:{USER_ID}:\n"))] {
        let (real, copy) = (format!("/etc/{file}"), format!("/run/{file}"));
        fs::write(&copy, fs::read_to_string(&real).unwrap() + &line).unwrap();
        bind(copy, real);
    }
    let runtime = format!("/run/user/{USER_ID}");
    fs::create_dir_all(&runtime).unwrap();
    fs::set_permissions(&runtime, Permissions::from_mode(0o700)).unwrap();
    chown(&runtime, Some(USER_ID), Some(USER_ID)).unwrap();
}

/// Tools often lie under root's private home, and know their own paths. So each private directory above one is
/// replaced by a public one that holds only the way down.
fn open_the_way_to_tools() {
    let mut wanted: Vec<PathBuf> = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect();
    wanted.extend([super::BINARY, env!("CARGO_MANIFEST_DIR")].map(PathBuf::from));
    wanted.extend([super::tools(), dir_from_env("RUSTUP_HOME", ".rustup"), dir_from_env("CARGO_HOME", ".cargo")]);
    let wanted: Vec<PathBuf> = wanted.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let above: BTreeSet<&Path> = wanted.iter().flat_map(|path| path.ancestors().skip(1)).collect();
    for private in above.into_iter().filter(|dir| dir.metadata().unwrap().mode() & 0o001 == 0) {
        let old = File::open(private).unwrap();
        tmpfs(private);
        let below: BTreeSet<_> =
            wanted.iter().filter_map(|path| path.strip_prefix(private).ok()?.iter().next()).collect();
        for name in below {
            let source = Path::new("/proc/thread-self/fd").join(old.as_raw_fd().to_string()).join(name);
            let target = private.join(name);
            if source.is_dir() { fs::create_dir(&target) } else { fs::write(&target, "") }.unwrap();
            bind(source, target);
        }
    }
}

/// The directory that `variable` names, else `fallback` in the real home.
pub fn dir_from_env(variable: &str, fallback: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| std::env::home_dir().unwrap().join(fallback), PathBuf::from)
}

pub fn tmpfs(at: impl AsRef<Path>) {
    assert!(ISOLATED.get(), "make a Scratch first");
    mount("tmpfs", at.as_ref(), "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
}

pub fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>) {
    assert!(ISOLATED.get(), "make a Scratch first");
    mount_bind_recursive(source.as_ref(), target.as_ref()).unwrap();
}

/// This thread's mount points with their filesystem types, oldest first.
pub fn mount_points() -> Vec<(PathBuf, String)> {
    let table = fs::read("/proc/thread-self/mounts").unwrap();
    let entry = |line: &str| {
        let fields: Vec<&str> = line.split(' ').collect();
        (PathBuf::from(fields[1].replace("\\040", " ")), fields[2].to_owned())
    };
    String::from_utf8_lossy(&table).lines().map(entry).collect()
}
