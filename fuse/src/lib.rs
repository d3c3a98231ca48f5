//! A passthrough filesystem that asks a [`Warden`] before it acts. It knows no contract, rule or checkpoint.
//!
//! This package is a part of `safe-workflow` and changes with it: depend on the command, not on these items.
#![doc(hidden)]

mod caches;
mod claims;
mod descriptors;
mod exclusion;
mod fs;
mod handles;
mod kernel;
mod locks;
mod mount;
mod nodes;
mod outside;
mod retry;
mod sys;
mod warden;

pub use caches::Caches;
pub use descriptors::original_file_limit;
pub use exclusion::Exclusion;
pub use mount::{FS_TYPE, Mount, MountError, Options, clear_dead, mounted_at, mounts};
pub use retry::Retry;
pub use sys::{is_open_for_writing, release_freed_memory, tune_allocator};
pub use warden::{Access, Act, Admission, Caller, Edit, Mutation, Resume, Shadow, Subject, Visibility, Waiter, Warden};
