//! The agents' side of the guard: thin clients of the control socket, which decide nothing themselves.

pub mod dsh;
pub mod launch;
