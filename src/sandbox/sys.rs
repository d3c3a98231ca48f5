//! The system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::ForkResult;
use rustix::mount::MountAttrFlags;
use rustix::process::Pid;

/// The child's pid in the parent, and `None` in the child. Refuses in a process that has a second thread.
pub fn fork() -> io::Result<Option<Pid>> {
    if std::fs::read_dir("/proc/self/task")?.count() != 1 {
        return Err(io::Error::other("the process has more than one thread"));
    }
    // SAFETY: the only thread is this one, so the child inherits no lock that is held and no half-made state.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Pid::from_raw(child.as_raw()),
        ForkResult::Child => None,
    })
}

/// Closes a descriptor that came from the program that started this one.
pub fn close_inherited(fd: RawFd) {
    // SAFETY: the call only reads a flag, of whatever has that number.
    let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
    if fd > 2 && flags == 0 {
        // SAFETY: it is open, and all that this program opens is close-on-exec, so nothing here owns it.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
    }
}

/// With `SIGCHLD` ignored, as a parent may leave it, the kernel would discard exit statuses.
pub fn keep_exit_statuses() -> io::Result<()> {
    // SAFETY: no handler is installed.
    unsafe { nix::sys::signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MountScope {
    OneMount,
    Tree,
}

/// `mount_setattr(2)`.
pub fn change_mount(mount: impl AsFd, scope: MountScope, set: MountAttrFlags, clear: MountAttrFlags) -> io::Result<()> {
    let attributes: [u64; 4] = [set.bits().into(), clear.bits().into(), 0, 0];
    let flags = libc::AT_EMPTY_PATH | if scope == MountScope::Tree { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&attributes));
    // SAFETY: `attributes` has the layout of `struct mount_attr`, and both pointers outlive the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attributes, size) })?;
    Ok(())
}

/// Installs a seccomp filter on this process and its descendants. Needs `no_new_privs`.
pub fn filter_system_calls(program: &[libc::sock_filter]) -> io::Result<()> {
    let length = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: length, filter: program.as_ptr().cast_mut() };
    // Without this flag, older kernels turn on mitigations of speculative execution that slow the whole process down.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program, which has the stated length and outlives the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })?;
    Ok(())
}
