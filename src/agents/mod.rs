//! The agents' side of the guard. Each agent has a module of facts, from which `run` opens its state. The hook, the MCP
//! server and the DSH plugin are thin clients of the control socket, and decide nothing themselves.

mod agent;
mod aider;
mod claude;
mod codex;
pub mod dsh;
mod gemini;
mod guarded;
pub mod hook;
pub mod mcp;
mod opencode;
pub mod setup;
mod state;

pub use agent::Agent;
pub use state::AgentState;
