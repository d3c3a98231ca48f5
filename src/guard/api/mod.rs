//! What callers say to the [`Guard`](super::Guard), and what it answers. The control socket carries exactly these.

mod actions;
mod hosts;
mod ops;

pub use actions::*;
pub use hosts::*;
pub use ops::*;
