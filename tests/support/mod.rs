//! What every black-box test starts from: a scratch workspace and home, and the binary run on them.
//!
//! The first [`Scratch`] moves the test's thread into a mount namespace of its own, so its mounts are seen only by
//! that thread and by the threads and processes that it starts afterwards. (`/proc/self` describes the main thread:
//! use `/proc/thread-self`.) Tests run as root; [`Who::User`] runs their commands as a plain user.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]

mod machine;
mod process;
mod scratch;
mod terminal;
mod tree;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use machine::{USER_ID, Who, bind, dir_from_env, go_offline, mount_points, tmpfs};
pub use process::{LIMIT, Output, Process, Run};
pub use scratch::{Guard, Scratch};
pub use terminal::Terminal;
pub use tree::Tree;

pub const BINARY: &str = env!("CARGO_BIN_EXE_safe-workflow");

/// Where the scripts in `tests/setup/` install. Its `bin` is on the `PATH` of every command.
pub fn tools() -> PathBuf {
    let cache = || machine::dir_from_env("XDG_CACHE_HOME", ".cache").join("safe-workflow-tests");
    std::env::var_os("TEST_TOOLS").map_or_else(cache, PathBuf::from)
}

/// Waits until `holds`, and fails the test after [`LIMIT`].
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + LIMIT;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Makes two tests of each `fn name(who: Who)`: `name::as_root` and `name::as_user`.
#[macro_export]
macro_rules! as_root_and_user {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn as_root() {
                super::$name($crate::support::Who::Root);
            }

            #[test]
            fn as_user() {
                super::$name($crate::support::Who::User);
            }
        }
    )+};
}
