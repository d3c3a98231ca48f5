//! Every request, reply and event, as the control socket and the audit log carry them.

mod actions;
mod contract;
mod history;
mod hosts;
mod log;
mod ops;
mod question;
mod timeline;

pub use actions::*;
pub use contract::*;
pub use history::*;
pub use hosts::*;
pub use log::*;
pub use ops::*;
pub use question::*;
pub use timeline::*;
