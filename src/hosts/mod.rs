//! The agents' side of the guard: thin clients of the control socket, which decide nothing themselves.

pub mod dsh;
mod guarded;
pub mod hook;
pub mod launch;
pub mod mcp;
pub mod setup;
