//! Path rules and settings, on real mounts.

#[path = "../support/mod.rs"]
mod support;

mod ask;
mod forbidden;
mod links;
mod observe;
mod real_repository;
mod scratch;
mod settings;
mod staging;
mod why;
