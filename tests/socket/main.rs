//! The control socket: its language, its limits, and clients that misbehave.

#[path = "../workflow/kit.rs"]
mod kit;
#[path = "../support/mod.rs"]
mod support;

mod bad_input;
mod clients;
mod guards;
mod results;
