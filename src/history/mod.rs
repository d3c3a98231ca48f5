//! The journal, its pre-images and checkpoints, and what is made from them: diff and restore. Needs no mount.

mod api;

pub use api::*;
