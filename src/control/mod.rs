//! The control socket: its language, the server that a running guard keeps, and the client.

mod client;
mod connection;
pub mod door;
mod locate;
mod peer;
pub mod protocol;
mod running;
mod server;
mod service;

pub use client::Client;
pub use locate::runtime_dir;
pub use running::{RunOptions, Running, StartOptions, Stopper, prepare, take_turn};
