//! Runs and steps on real mounts: seeing them, running the past, and taking any of them back.

#[path = "../support/mod.rs"]
mod support;

mod past;
mod property;
mod reading;
mod revert;
mod review;
mod side_by_side;
mod steps;

use serde_json::Value;
use support::{Scratch, Who};

fn project() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write("a.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n").write("dir/b.txt", "b\n").write(".env", "TOKEN=fake-secret\n");
    s
}

/// One run of an agent that is known by no name, and that gives each of `commands` to a shell.
#[track_caller]
fn agent(s: &Scratch, flags: &[&str], commands: &[&str]) {
    let script = "import subprocess, sys\nfor line in sys.argv[1:]: subprocess.run(line, shell=True, check=True)";
    s.sw(&[&["run"], flags, &["--", "python3", "-c", script], commands].concat()).ok();
}

fn steps(s: &Scratch, arguments: &[&str]) -> Vec<Value> {
    s.sw(&[&["steps", "--json"], arguments].concat()).ok().json()["steps"].as_array().unwrap().clone()
}

fn texts(list: &[Value], key: &str) -> Vec<String> {
    list.iter().map(|item| item[key].as_str().map_or_else(|| item[key].to_string(), String::from)).collect()
}
