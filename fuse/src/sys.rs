//! The system calls that no dependency wraps.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::io::Errno;

/// The same on every architecture but PA-RISC, and absent from `libc`.
const F_SETSIG: libc::c_int = 10;

/// Whether any process has the file open or mapped for writing. `file` is open for reading only.
///
/// The kernel grants a read lease only when there is no writer. `None` where leases cannot be had: on another user's
/// file, or on a filesystem without them.
pub fn is_open_for_writing(file: &File) -> Option<bool> {
    let control = |command, argument: libc::c_int| {
        // SAFETY: the descriptor is borrowed for the call, and both commands take an integer, not a pointer.
        let result = unsafe { libc::fcntl(file.as_raw_fd(), command, argument) };
        (result == -1).then(|| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
    };
    // A writer that arrives while we hold the lease has us signalled. SIGIO would end the process; SIGURG is ignored.
    match control(F_SETSIG, libc::SIGURG).or_else(|| control(libc::F_SETLEASE, libc::F_RDLCK)) {
        None => control(libc::F_SETLEASE, libc::F_UNLCK).is_none().then_some(false),
        Some(Errno::AGAIN) => Some(true),
        Some(_) => None,
    }
}

/// Runs `work` on a thread with an empty descriptor table of its own, or not at all before Linux 5.9. It must use no
/// descriptor but those that it opens.
pub(crate) fn spawn_without_descriptors(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = move || {
        // SAFETY: the table is unshared first, so other threads' descriptors stay open, and this one owns none yet.
        if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0 {
            work();
        }
    };
    std::thread::Builder::new().name(name.into()).spawn(thread).map(drop)
}

/// Gives freed memory back to the system. glibc would keep what was once used for as long as the process lives.
pub fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, locks each arena itself, and touches only chunks that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Gives each large table a mapping of its own. glibc would raise that bound whenever one is freed, and from then on copy
/// them as they grow, and keep the old copies. The rest share one arena: the request threads take turns, and each would
/// keep its own peak.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: all take plain numbers, and affect only later allocations.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 5 << 19);
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 5 << 20);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_is_seen_until_it_closes() {
        let (writer, path) = tempfile::NamedTempFile::new().unwrap().into_parts();
        let reader = File::open(&path).unwrap();
        assert_eq!(is_open_for_writing(&reader), Some(true));
        drop(writer);
        assert_eq!(is_open_for_writing(&reader), Some(false));
    }
}
