//! The real filesystem, as every other part sees it: paths inside the workspace, the root's descriptor, `stat`, the
//! search for hard links, the mount table, and threads.
//!
//! This package is a part of `safe-workflow` and changes with it: depend on the command, not on these items.
#![doc(hidden)]

mod cache;
mod links;
mod mounts;
mod path;
mod path_set;
mod root;
mod stat;
pub mod threads;

pub use cache::start_writeback;
pub use links::Links;
pub use mounts::{MountEntry, mount_table};
pub use path::WsPath;
pub use path_set::PathSet;
pub use root::{Entry, Root, fd_path, open_beneath};
pub use rustix::io::Errno;
pub use stat::{FileId, Kind, Stat, Time};
