//! The guard: joins rules, history, the workflow and the audit log.

pub mod api;
pub mod gate;
mod legacy;
