//! The mount behaves as a plain directory does. Everything here goes through the real binary, recording included.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod conformance;
mod locks;
mod outside;
mod requests;
mod scale;
mod sqlite;
mod tools;
mod watchers;

use std::process::Command;

use support::{Output, Run, Scratch};

/// Python in the workspace, with the helpers of `prelude.py`.
fn python(s: &Scratch, script: &str) -> Command {
    let mut command = s.command("python3");
    command.args(["-I", "-c", &program(script)]).env("REAL", &s.real);
    command
}

fn program(script: &str) -> String {
    format!("{}\n{script}", include_str!("prelude.py"))
}

/// Runs the script on a new mount.
#[track_caller]
fn mounted(script: &str) -> Output {
    let s = Scratch::new();
    let guard = s.mount(&[]);
    let output = python(&s, script).run().ok();
    guard.stop();
    output
}

/// Runs the script in a plain directory and on a mount. It must pass in both, print the same and leave the same.
#[track_caller]
fn as_in_a_plain_directory(script: &str) {
    let (plain, guarded) = (Scratch::new(), Scratch::new());
    let expected = python(&plain, script).run().ok();
    let guard = guarded.mount(&["--allow-other"]);
    assert_eq!(python(&guarded, script).run().ok().stdout, expected.stdout);
    guard.stop();
    guarded.tree().assert_same(&plain.tree());
}
