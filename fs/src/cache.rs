//! The one call about the kernel's page cache that no safe wrapper offers.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::{Errno, Result};

const PIECE: u64 = 2 << 20;
/// A larger file has larger pieces, since most of it is then holes or unchanged.
const MAX_PIECES: u64 = 4096;

/// Begins to write the file's changed pages. An `fsync` has to follow, and does not report again what failed here.
///
/// A large file goes to the disk a piece at a time, and this waits for all but the last. Handed over at once, it would
/// fill the disk's queue, and every other program's write would wait behind it.
pub fn start_writeback(file: impl AsFd) -> Result<()> {
    let size = rustix::fs::fstat(&file)?.st_size as u64;
    let piece = PIECE.max(size / MAX_PIECES);
    let write = |start: u64, flags| {
        // SAFETY: the call takes no pointer.
        let status = unsafe { libc::sync_file_range(file.as_fd().as_raw_fd(), start as _, piece as _, flags) };
        let failure = (status != 0).then(|| Errno::from_io_error(&std::io::Error::last_os_error())).flatten();
        failure.filter(|errno| *errno != Errno::NOSYS).map_or(Ok(()), Err)
    };
    for start in (0..size).step_by(piece as usize) {
        write(start, libc::SYNC_FILE_RANGE_WRITE)?;
        start.checked_sub(piece).map(|earlier| write(earlier, libc::SYNC_FILE_RANGE_WAIT_BEFORE)).transpose()?;
    }
    Ok(())
}
