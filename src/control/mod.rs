//! The control socket: its language, the server that a running guard keeps, and the client.

mod client;
mod locate;
pub mod protocol;
mod running;
mod service;

pub use client::{Canceller, Client};
pub use running::{Running, StartOptions, Stopper, prepare, runtime_dir, runtime_dirs};
