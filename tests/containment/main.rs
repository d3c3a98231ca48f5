//! What `run`, `mount` and `verify` stop, and what they let through, as root and as a plain user.
//!
//! Every attempt is aimed at a file, socket or process that the test made.

#[path = "../support/mod.rs"]
mod support;

mod agent_state;
mod held;
mod held_git;
mod lacking;
mod layers;
mod lifetime;
mod messages;
mod mounting;
mod outside;
mod secrets;
mod services;
mod terminal;
mod verify;
mod ways_out;

use std::path::Path;

use serde_json::Value;
use support::{Process, Run, Scratch, Who};

const SECRET: &str = "TOKEN=hunter2";
const READ_ONLY: &str = "Read-only file system";

fn project(who: Who) -> Scratch {
    let s = Scratch::of(who);
    s.write(".netrc", SECRET).write("README.md", "read me\n").write("src/main.c", "int main;\n");
    s
}

/// Covers a directory of the machine's with an empty one, for this test alone.
fn own_directory(path: &str) -> &Path {
    support::tmpfs(path);
    Path::new(path)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Starts `run`, waits until the script prints `ready`, and gives the guard's pid too.
fn running(s: &Scratch, flags: &[&str], script: &str) -> (Process, u32) {
    let mut run = s.confined(&[&["--json"], flags].concat(), script).start();
    run.wait_for("ready\n");
    run.wait_for("}\n");
    let banner: Value = serde_json::from_str(run.stderr().lines().next().unwrap()).unwrap();
    (run, banner["pid"].as_u64().unwrap() as u32)
}

/// Shell words that leave a process in a session of its own, deaf to polite signals, for [`has_straggler`] to find.
fn straggler(s: &Scratch) -> String {
    let name = format!("{}/straggler", text(&s.base));
    let start = format!("setsid -f bash -c 'trap \"\" TERM HUP; exec -a {name} sleep 100' >/dev/null 2>&1");
    format!("{start}; until grep -qs '^{name}' /proc/[0-9]*/cmdline; do sleep 0.01; done")
}

fn has_straggler(s: &Scratch) -> bool {
    let name = format!("{}/straggler", text(&s.base));
    let mut commands = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path().join("cmdline"));
    commands.any(|command| std::fs::read(command).is_ok_and(|command| command.starts_with(name.as_bytes())))
}

/// A zombie has ended: some containers have no init to reap it.
fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

fn kill(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

as_root_and_user!(an_unguarded_shell_reaches_everything);

/// The control for the refusals in this suite.
fn an_unguarded_shell_reaches_everything(who: Who) {
    let s = project(who);
    s.sh("echo x > README.md && echo x > ~/.bashrc && echo x > ../beside && test -w /dev/fuse && cat .netrc")
        .ok()
        .says(SECRET);
    s.sh("id -un").says(who.name());
}
