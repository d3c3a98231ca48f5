//! Namespaces for `run` and for verification commands.

mod check;

pub use check::{Check, HELPER_ARG, User, available, helper};
