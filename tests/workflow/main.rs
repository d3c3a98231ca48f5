//! Contracts, evidence and approvals, on real mounts.

#[path = "../support/mod.rs"]
mod support;

mod answerable;
mod ask_paths;
mod check_reads;
mod contracts;
mod evidence;
mod freshness;
mod freshness_property;
mod hosts;
mod kit;
mod modes;
mod questions;
mod restore;
mod shedding;
mod verify;
