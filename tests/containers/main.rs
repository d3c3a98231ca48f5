//! The images, Compose file and dev container of `docker/`, built and run with podman.

#[path = "../support/mod.rs"]
mod support;

mod agent;
mod dev;
mod engine;
