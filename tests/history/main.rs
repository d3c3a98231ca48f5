//! History on real mounts: what is recorded comes back exactly, whatever happens to the guard or its store.

#[path = "../support/mod.rs"]
mod support;

mod conflicts;
mod cost;
mod crashes;
mod damage;
mod diff;
mod faults;
mod full_disk;
mod git;
mod image;
mod interleavings;
mod limits;
mod merges;
mod operations;
mod operator;
mod packing;
mod power;
mod property;
mod races;
mod restore;
mod routes;
