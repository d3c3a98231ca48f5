//! The agents' side of the guard: thin clients of the control socket, which decide nothing themselves.

mod claude_files;
pub mod dsh;
mod guarded;
pub mod hook;
pub mod launch;
pub mod mcp;
pub mod setup;
