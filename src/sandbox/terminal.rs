//! The controlling terminal, which the command shares with the person's shell.

use std::fs::File;
use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use rustix::process::Pid;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

use super::sys;

/// Changing the foreground from the background raises `SIGTTOU`, so whoever uses this has it blocked.
pub struct Terminal(File);

impl Terminal {
    pub fn controlling() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    pub fn is_ours(&self) -> bool {
        own_group().is_some_and(|group| tcgetpgrp(&self.0) == Ok(group))
    }

    pub fn take(&self) {
        own_group().into_iter().for_each(|group| self.give_to(group));
    }

    /// Fails only if the terminal has hung up or the group has ended, and then there is nothing to do.
    pub fn give_to(&self, group: Pid) {
        tcsetpgrp(&self.0, group).ok();
    }

    pub fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.0).ok()
    }

    pub fn set_modes(&self, modes: &Termios) {
        tcsetattr(&self.0, OptionalActions::Now, modes).ok();
    }
}

/// `None` if the group's leader is outside this pid namespace.
fn own_group() -> Option<Pid> {
    Pid::from_raw(nix::unistd::getpgrp().as_raw())
}

/// Each calling convention that a process can use here: its `AUDIT_ARCH_*` value and its number for `ioctl`.
const IOCTLS: &[(u32, u32)] = if cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
    &[(0xc000_003e, 16), (0xc000_003e, 0x4000_0000 + 514), (0x4000_0003, 54)]
} else if cfg!(any(target_arch = "aarch64", target_arch = "arm")) {
    &[(0xc000_00b7, 29), (0x4000_0028, 54)]
} else if cfg!(target_arch = "riscv64") {
    &[(0xc000_00f3, 29), (0x4000_00f3, 29)]
} else {
    &[]
};

/// Refuses the requests that type into a terminal. The person's shell would read that input, and run it.
///
/// The filter is written by hand, because `seccompiler` makes filters that kill every 32-bit program.
pub fn forbid_typing() -> io::Result<()> {
    if IOCTLS.is_empty() {
        return Err(io::Error::other("there is none for this processor"));
    }
    // Offsets in `struct seccomp_data`. The kernel ignores the upper half of the request.
    let (number, architecture, request) = (0, 4, 24);
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip = |value, if_equal, otherwise| step(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, otherwise);
    let finish = |verdict| step(BPF_RET | BPF_K, verdict, 0, 0);

    let mut program = Vec::new();
    for &(convention, ioctl) in IOCTLS {
        program.extend([load(architecture), skip(convention, 0, 6), load(number), skip(ioctl, 0, 4)]);
        program.extend([load(request), skip(libc::TIOCSTI as u32, 1, 0), skip(libc::TIOCLINUX as u32, 0, 1)]);
        program.push(finish(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32));
    }
    program.push(finish(libc::SECCOMP_RET_ALLOW));
    sys::filter_system_calls(&program)
}
