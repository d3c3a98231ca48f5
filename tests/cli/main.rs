//! The command line as a person meets it: what each command prints, on real mounts and in a real terminal.
//!
//! After a deliberate change, `INSTA_UPDATE=always cargo test --test cli` rewrites the snapshots, `docs/reference.md`
//! and `docs/watch.txt`.

#[path = "../support/mod.rs"]
mod support;

mod allow;
mod allow_outside;
mod call;
mod commands;
mod guide;
mod injection;
mod log;
mod manual;
mod pages;
mod slips;
mod transcript;
mod usage;
mod watch;

use std::path::Path;

use support::{Scratch, eventually};

const READMES: [&str; 2] = ["README.md", "README.zh-CN.md"];

/// A small project with a secret, and one check that fails until `src/greet.sh` says hello.
fn project() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("src/greet.sh", "echo helo\n").write("README.md", "A greeter.\n").write(".env", "TOKEN=secret\n");
    scratch.write("tests/greet.sh", "sh src/greet.sh | grep hello\n").write("db/schema.sql", "create table a (b);\n");
    scratch
}

/// Waits until `count` questions are pending.
#[track_caller]
fn await_questions(scratch: &Scratch, count: usize) {
    let pending = || scratch.sw(&["pending", "--json"]).ok().json()["questions"].as_array().unwrap().len();
    eventually("the questions are asked", || pending() == count);
}

fn repository_file(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap_or_default()
}

/// Compares a committed file with what the product gives now, or rewrites it if snapshots are being updated.
#[track_caller]
fn assert_current(name: &str, fresh: &str) {
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(name), fresh).unwrap();
    }
    let committed = repository_file(name);
    let diff = similar::TextDiff::from_lines(committed.as_str(), fresh).unified_diff().to_string();
    assert!(committed == fresh, "{name} is out of date; INSTA_UPDATE=always rewrites it\n{diff}");
}
