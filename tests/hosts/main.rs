//! The real agents, the official MCP client and the hook protocol, against real guards. Only the model and
//! the person are scripted.

#[path = "../support/mod.rs"]
mod support;

#[macro_use]
mod dsh;
mod model;

mod agents;
mod approvals;
mod failing_closed;
mod hook;
mod launch;
mod legacy;
mod mcp;
mod old_faults;
mod plugin;
mod setup;
mod turns;
mod web_port;
mod whole_task;

use support::{Scratch, Who};

const SECRET: &str = "TOKEN=hunter2\n";

/// A small project with a secret in it.
fn project(who: Who) -> Scratch {
    let s = Scratch::of(who);
    s.write("src/a.txt", "old\n").write("README.md", "readme\n").write(".env", SECRET);
    s
}

/// The ids of the questions in the guard's queue.
fn pending(s: &Scratch) -> Vec<String> {
    let reply = s.sw(&["pending", "--json"]).ok().json();
    reply["questions"].as_array().unwrap().iter().map(|question| question["id"].to_string()).collect()
}

/// Waits for a question to reach the guard's queue.
fn next_question(s: &Scratch) -> String {
    support::eventually("a question waits", || !pending(s).is_empty());
    pending(s).remove(0)
}
