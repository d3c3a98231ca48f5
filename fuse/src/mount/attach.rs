//! Attaching a FUSE connection to a directory and detaching it: by system call where that is permitted, as it is for
//! root and inside a user namespace, and through `fusermount3` otherwise.

use std::ffi::CString;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::Options;

const HELPER: &str = "fusermount3";
const HELPER_PROFILE: &str = "/etc/apparmor.d/fusermount3";

/// The message is the cause; [`MountError::fix`] is what a person can do about it.
#[derive(Debug, thiserror::Error)]
pub enum MountError {
    #[error("there is no usable /dev/fuse")]
    NoDevice,
    #[error("permission to open /dev/fuse was denied")]
    DeviceDenied,
    #[error("mounting is not permitted to this process, and {HELPER} is not installed")]
    NoHelper,
    #[error("{HELPER} failed: {0}")]
    Helper(String),
    #[error("cannot {action} {}: {source}", at.display())]
    Io { action: &'static str, at: PathBuf, source: io::Error },
}

impl MountError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::NoDevice => "load the module with `modprobe fuse`; start a container with `--device /dev/fuse`",
            Self::DeviceDenied => "give /dev/fuse mode 0666; start a container with `--device /dev/fuse`",
            Self::NoHelper => "install the fuse3 package; start a container with `--cap-add SYS_ADMIN`",
            Self::Helper(message) if message.contains("user_allow_other") => {
                "add the line `user_allow_other` to /etc/fuse.conf, or mount as root"
            }
            Self::Helper(message) if message.contains("Permission denied") && Path::new(HELPER_PROFILE).exists() => {
                "AppArmor lets fusermount3 mount only in some places: add this one (docs/security.md), or use `run`"
            }
            Self::Helper(_) => "use a directory of your own; start a container with `--cap-add SYS_ADMIN`",
            Self::Io { .. } => "check that the directory exists, and that no security policy forbids FUSE mounts on it",
        }
    }

    pub(super) fn io(action: &'static str, at: &Path, source: impl Into<io::Error>) -> Self {
        Self::Io { action, at: at.to_owned(), source: source.into() }
    }
}

/// The connection's descriptor. It is close-on-exec: a child that kept it would leave clients hanging after our death.
pub(super) fn attach(at: &Path, options: &Options) -> Result<OwnedFd, MountError> {
    let device = rustix::fs::open("/dev/fuse", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
    let device = device.map_err(|errno| match errno {
        Errno::NOENT | Errno::NODEV | Errno::NXIO => MountError::NoDevice,
        Errno::ACCESS | Errno::PERM => MountError::DeviceDenied,
        other => MountError::io("open", Path::new("/dev/fuse"), other),
    })?;
    if rustix::fs::fstat(&device).is_ok_and(|stat| stat.st_rdev != rustix::fs::makedev(10, 229)) {
        return Err(MountError::NoDevice);
    }
    let common = if options.allow_other { "default_permissions,allow_other" } else { "default_permissions" };
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let data = format!("fd={},rootmode=40000,user_id={uid},group_id={gid},{common}", device.as_raw_fd());
    let data = CString::new(data).map_err(|error| MountError::io("mount", at, error))?;
    match rustix::mount::mount(&options.source, at, options.fs_type(), MountFlags::NOSUID | MountFlags::NODEV, &*data) {
        Ok(()) => Ok(device),
        Err(Errno::PERM) => attach_with_helper(at, options, common),
        Err(errno) => Err(MountError::io("mount", at, errno)),
    }
}

fn attach_with_helper(at: &Path, options: &Options, common: &str) -> Result<OwnedFd, MountError> {
    let (ours, theirs) = UnixStream::pair().map_err(|error| MountError::io("mount", at, error))?;
    let source = options.source.replace('\\', r"\\").replace(',', r"\,");
    let subtype = options.fs_type().trim_start_matches("fuse.");
    let options = format!("{common},nosuid,nodev,subtype={subtype},fsname={source}");
    // The helper sends the descriptor over the socket that this variable names.
    run(Command::new(HELPER).args(["-o", &options]).env("_FUSE_COMMFD", "0").stdin(OwnedFd::from(theirs)), at)?;

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(&ours, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
        .map_err(|errno| MountError::io("mount", at, errno))?;
    let device = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    device.ok_or_else(|| MountError::Helper("it sent no descriptor".into()))
}

/// Takes the mount out of the tree, in use or not. Where we may, this also cuts off whoever is still inside.
pub(super) fn detach(at: &Path) -> Result<(), MountError> {
    let lazily = UnmountFlags::DETACH | UnmountFlags::NOFOLLOW;
    match rustix::mount::unmount(at, lazily | UnmountFlags::FORCE).or_else(|_| rustix::mount::unmount(at, lazily)) {
        Err(Errno::PERM) => run(Command::new(HELPER).args(["-u", "-z"]).stdin(Stdio::null()), at),
        result => result.map_err(|errno| MountError::io("unmount", at, errno)),
    }
}

fn run(helper: &mut Command, at: &Path) -> Result<(), MountError> {
    match helper.arg("--").arg(at).output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let message = String::from_utf8_lossy(&output.stderr);
            Err(MountError::Helper(message.trim().trim_start_matches("fusermount3: ").to_owned()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(MountError::NoHelper),
        Err(error) => Err(MountError::io("run", Path::new(HELPER), error)),
    }
}
