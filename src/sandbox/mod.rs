//! Confines the command of `run`, and checks, in namespaces.
//!
//! The caller describes what the command may see in a [`Sandbox`]. That becomes a [`Layout`] of this machine's paths,
//! and `seal.rs` mounts the layout. These processes take part:
//!
//! ```text
//! front        stays in the shell's job, in a private mount namespace        front.rs
//! ├─ guard     a session of its own; serves the mount (`run` only)
//! └─ init      pid 1 of a new pid namespace; seals the mounts, locks them    init.rs
//!    └─ CMD
//! ```
//!
//! Each child holds a [`Channel`] to the front and ends when that closes, so nothing outlives the front, however it
//! dies. CMD cannot undo the seal, because init enters one more user namespace after sealing: the kernel locks every
//! mount that is inherited across such a step.
//!
//! All of this forks, and so must run before its process has a second thread.

mod aliases;
mod channel;
mod check;
mod description;
mod descriptors;
mod filter;
mod front;
mod home;
mod includes;
mod init;
mod invocation;
mod layers;
mod layout;
mod namespaces;
mod outside;
mod own_files;
mod past;
mod places;
mod programs;
mod seal;
mod services;
mod stand_ins;
mod sys;
mod terminal;
mod unconfined;
mod unserved;

pub use channel::{Channel, Forked};
pub use check::{Check, HELPER_ARG, available, helper, probe};
pub use description::{Bind, Openings, OwnDirs, Sandbox, layers_of, view_of};
pub use descriptors::{close_inherited, silence};
pub use front::{CommandEnd, Confined};
pub use home::{Home, HomeEntry};
pub use invocation::Invocation;
pub use layout::Layout;
pub use namespaces::{MappedIds, User, enter_mount_namespace, is_machine_root, join_mounts_of};
pub use own_files::{Amendment, Care, Habits, OwnFiles, OwnPlace};
pub use past::PastLayer;
pub use places::{kept_read_only, program_directories, temporary};
pub use seal::ProcMount;
pub use unserved::Unserved;

/// The exit status when the command could not be confined, and so never ran.
pub const NOT_STARTED: u8 = 125;
