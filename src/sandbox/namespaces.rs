//! Entering namespaces, and who a process is in them. Ids keep their numbers: root maps all, anyone else their own.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid, getegid, geteuid, getgrouplist, setgid, setgroups, setuid};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::Forked;
use crate::error::{Code, Context, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub fn current() -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }

    /// Only root can act for another user; for anyone else there is nobody to become.
    pub fn is_another(self) -> bool {
        geteuid().is_root() && self.uid != 0
    }

    /// The name and home in the user database.
    pub fn account(self) -> Option<(String, PathBuf)> {
        nix::unistd::User::from_uid(Uid::from_raw(self.uid)).ok()?.map(|account| (account.name, account.dir))
    }

    /// Gives up root for this user, for good.
    pub fn assume(self) -> Result<()> {
        if !self.is_another() {
            return Ok(());
        }
        let gid = Gid::from_raw(self.gid);
        let name = self.account().and_then(|(name, _)| CString::new(name).ok());
        let groups = name.and_then(|name| getgrouplist(&name, gid).ok()).unwrap_or_default();
        let changed = setgroups(&groups).and_then(|()| setgid(gid)).and_then(|()| setuid(Uid::from_raw(self.uid)));
        changed.cannot(|| format!("become user {}", self.uid))
    }
}

/// Which owners a namespace can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MappedIds {
    All,
    Own,
}

/// Whether this process is root to the kernel, not merely to a user namespace.
pub fn is_machine_root() -> bool {
    use std::os::unix::fs::MetadataExt;
    geteuid().is_root() && std::fs::metadata("/proc/sys/kernel").is_ok_and(|settings| settings.uid() == 0)
}

/// Moves this process into a mount namespace that it may change, and that shares no mount event with any other.
pub fn enter_mount_namespace() -> Result<MappedIds> {
    let ids = if geteuid().is_root() && unshare(CloneFlags::CLONE_NEWNS).is_ok() {
        MappedIds::All
    } else {
        enter_user_namespace()?
    };
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).map_err(|cause| refused("change mounts in a new namespace", cause))?;
    Ok(ids)
}

/// Makes this process see the mounts that the process `pid` sees, which is the same user's.
pub fn join_mounts_of(pid: u32) -> Result<()> {
    for (name, kind) in [("user", CloneFlags::CLONE_NEWUSER), ("mnt", CloneFlags::CLONE_NEWNS)] {
        let theirs = format!("/proc/{pid}/ns/{name}");
        if std::fs::read_link(&theirs).ok() != std::fs::read_link(format!("/proc/self/ns/{name}")).ok() {
            let joined = File::open(theirs).and_then(|namespace| Ok(nix::sched::setns(namespace, kind)?));
            joined.map_err(|cause| refused("enter the guard's namespace", cause))?;
        }
    }
    Ok(())
}

/// Enters a new user namespace and a new mount namespace. The mounts that come along are locked: they cannot be
/// removed, moved, made writable, or left out of a copy.
pub fn enter_user_namespace() -> Result<MappedIds> {
    let me = File::open("/proc/self").cannot(|| "open /proc/self")?;
    let write = |name: &str, content: &str| -> io::Result<()> {
        let file = rustix::fs::openat(&me, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        File::from(file).write_all(content.as_bytes())
    };
    let enter = || {
        let entered = unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS);
        entered.map_err(|cause| refused("make a user namespace", cause))
    };
    let unmapped = |cause: io::Error| refused("map ids in a user namespace", cause);

    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    if !(geteuid().is_root() && rustix::thread::capabilities(None).is_ok_and(|held| held.effective.contains(needed))) {
        let User { uid, gid } = User::current();
        enter()?;
        write("setgroups", "deny").map_err(unmapped)?;
        write("uid_map", &format!("{uid} {uid} 1")).map_err(unmapped)?;
        write("gid_map", &format!("{gid} {gid} 1")).map_err(unmapped)?;
        return Ok(MappedIds::Own);
    }

    // More than one id can be mapped only from the namespace above, so a child stays behind to do it.
    let (uids, gids) = (identity_map("uid_map")?, identity_map("gid_map")?);
    let mapper = Forked::start(|parent| {
        let mapped = parent.receive().map(|()| write("uid_map", &uids).and_then(|()| write("gid_map", &gids)));
        mapped.and_then(io::Result::err).map_or(0, |cause| cause.raw_os_error().unwrap_or(libc::EIO) as u8)
    })?;
    let entered = enter().inspect(|()| mapper.channel.send(&()));
    mapper.channel.hang_up();
    match (entered, mapper.reap()) {
        (entered, 0) => entered.map(|()| MappedIds::All),
        (_, errno) => Err(unmapped(io::Error::from_raw_os_error(errno.into()))),
    }
}

/// Maps each id that this namespace has to itself.
fn identity_map(name: &str) -> Result<String> {
    let map = std::fs::read_to_string(format!("/proc/self/{name}")).cannot(|| format!("read /proc/self/{name}"))?;
    let range = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [first, _, count] => Some(format!("{first} {first} {count}\n")),
        _ => None,
    };
    Ok(map.lines().filter_map(range).collect())
}

/// The error for a machine that withholds namespaces, with the fix that fits it.
pub fn refused(doing: &str, cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    let is = |setting: &str, value: &str| {
        std::fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|content| content.trim() == value)
    };
    let fix = if cause.raw_os_error() == Some(libc::ENOSPC) {
        "Raise the limit on namespaces: sudo sysctl user.max_user_namespaces=15000."
    } else if cause.raw_os_error() == Some(libc::ENOSYS) {
        "Use Linux 6.1 or later; in a container, add --security-opt seccomp=unconfined."
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| std::fs::exists(marker).unwrap_or(false)) {
        "Start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined."
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "AppArmor takes all capabilities from a user namespace here. Give safe-workflow the profile in docs/security.md."
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "Turn user namespaces on: sudo sysctl kernel.unprivileged_userns_clone=1."
    } else {
        "Allow user namespaces: a chroot, a seccomp filter or a security module is withholding them."
    };
    Error::new(Code::Unsupported, format!("cannot {doing}: {cause}"), "This machine does not allow confinement.")
        .for_operator(format!("{fix} Or use `safe-workflow mount`, which needs no namespace."))
}
