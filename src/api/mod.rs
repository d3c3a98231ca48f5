//! What callers say to the [`Guard`](crate::guard::Guard), and what it answers. The control socket carries exactly these.

mod actions;
mod history;
mod hosts;
mod log;
mod ops;

pub use actions::*;
pub use history::*;
pub use hosts::*;
pub use log::*;
pub use ops::*;
