//! The system calls that the command is refused, since no namespace keeps them from reaching the person.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

use super::sys;

/// Each calling convention that a process can use here: its `AUDIT_ARCH_*` value, and its numbers for `ioctl` and `add_key`.
/// `request_key` and `keyctl` have the two numbers after that.
const CONVENTIONS: &[(u32, u32, u32)] = if cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
    &[(0xc000_003e, 16, 248), (0xc000_003e, 0x4000_0000 + 514, 0x4000_0000 + 248), (0x4000_0003, 54, 286)]
} else if cfg!(any(target_arch = "aarch64", target_arch = "arm")) {
    &[(0xc000_00b7, 29, 217), (0x4000_0028, 54, 309)]
} else if cfg!(target_arch = "riscv64") {
    &[(0xc000_00f3, 29, 217), (0x4000_00f3, 29, 217)]
} else {
    &[]
};

/// Refuses the requests that type into a terminal, since the person's shell would run that input. The kernel's keyrings
/// hold the person's logins, so it seems to have none, which tools expect of some kernels.
///
/// The filter is written by hand, because `seccompiler` makes filters that kill every 32-bit program.
pub fn install() -> io::Result<()> {
    if CONVENTIONS.is_empty() {
        return Err(io::Error::other("there is none for this processor"));
    }
    // Offsets in `struct seccomp_data`. The kernel ignores the upper half of the request.
    let (number, architecture, request) = (0, 4, 24);
    let step = |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let skip = |value, if_equal, otherwise| step(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, otherwise);
    let finish = |verdict| step(BPF_RET | BPF_K, verdict, 0, 0);

    let mut program = Vec::new();
    for &(convention, ioctl, add_key) in CONVENTIONS {
        program.extend([load(architecture), skip(convention, 0, 6), load(number), skip(ioctl, 0, 4)]);
        program.extend([load(request), skip(libc::TIOCSTI as u32, 1, 0), skip(libc::TIOCLINUX as u32, 0, 1)]);
        program.push(finish(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32));
        program.extend([load(architecture), skip(convention, 0, 5), load(number)]);
        program.extend([skip(add_key, 2, 0), skip(add_key + 1, 1, 0), skip(add_key + 2, 0, 1)]);
        program.push(finish(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32));
    }
    program.push(finish(libc::SECCOMP_RET_ALLOW));
    sys::filter_system_calls(&program)
}
