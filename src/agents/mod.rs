//! The agents' side of the guard. Each agent has a module of facts, from which `run` opens its state and attaches the
//! guard. The hook, the MCP server and the plugins are thin clients of the control socket, and decide nothing themselves.

mod agent;
mod aider;
mod attach;
mod claude;
mod codex;
pub mod dsh;
mod gemini;
mod guarded;
pub mod hook;
pub mod mcp;
mod opencode;
mod protocol;
mod reached;
pub mod setup;
mod state;
mod version;

pub use agent::Agent;
pub use state::AgentState;
