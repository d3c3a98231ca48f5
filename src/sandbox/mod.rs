//! Namespaces for `run` and for verification commands.
//!
//! ```text
//! front        stays in the shell's job, in a private mount namespace        front.rs
//! ├─ guard     a session of its own; serves the mount (`run` only)
//! └─ init      pid 1 of a new pid namespace; seals the mounts, locks them    init.rs
//!    └─ CMD
//! ```
//!
//! Each child holds a [`Channel`] to the front and ends when that closes, so nothing outlives the front, however it
//! dies. What CMD may see is decided in `plan.rs` and carried out in `seal.rs`. The seal holds because init then
//! enters one more user namespace: the kernel locks every mount that is inherited across such a step.
//!
//! All of this forks, and so must run before its process has a second thread.

mod aliases;
mod channel;
mod check;
mod descriptors;
mod front;
mod init;
mod namespaces;
mod openings;
mod places;
mod plan;
mod seal;
mod services;
mod sys;
mod terminal;
mod unconfined;

pub use channel::{Channel, Forked};
pub use check::{Check, HELPER_ARG, available, helper, probe};
pub use descriptors::{close_inherited, silence};
pub use front::{Confined, Ending};
pub use init::Job;
pub use namespaces::{Ids, User, is_machine_root, isolate};
pub use openings::Openings;
pub use plan::{Bind, Plan, View};
pub use seal::Proc;

/// The exit status when the command could not be confined, and so never ran.
pub const NOT_STARTED: u8 = 125;
