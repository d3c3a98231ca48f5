//! The one call about the kernel's page cache that no safe wrapper offers.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

/// Begins to write the file's changed pages, and does not wait. A failure shows in the `fsync` that follows.
pub fn start_writeback(file: impl AsFd) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sync_file_range(file.as_fd().as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
