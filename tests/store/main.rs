//! The store as a whole: where it is, whose it is, and how it is migrated, repaired and kept within its size.

#[path = "../support/mod.rs"]
mod support;

mod hidden;
mod limits;
mod migration;
mod place;
mod repair;

use std::path::PathBuf;

use support::{Output, Run, Scratch, Who};

const STATE_DIR: &str = ".dsh-safe-workflow";
const SECRET: &str = "what the agent deleted";

/// A plain user's repository with an open task, in which a run has changed `a` and deleted `notes`.
fn used() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write("src/a", "mine\n").sh("git init -q && git add . && git commit -qm first").ok();
    s.write("notes", SECRET).sw(&["start", "Task", "--forbid", "closed"]).ok();
    s.run(&[], "echo agent > src/a; rm notes").ok();
    s
}

/// Runs `safe-workflow ARGS` in a directory beside the workspace.
#[track_caller]
fn sw_in(s: &Scratch, directory: &str, args: &[&str]) -> Output {
    s.binary(args).current_dir(s.base.join(directory)).run()
}

#[track_caller]
fn store_of(s: &Scratch, directory: &str) -> PathBuf {
    sw_in(s, directory, &["status", "--json"]).ok().json()["storeDir"].as_str().unwrap().into()
}

/// Takes back the run of [`used`].
#[track_caller]
fn assert_undoes(s: &Scratch, directory: &str) {
    sw_in(s, directory, &["undo"]).ok();
    let top = s.base.join(directory);
    assert_eq!((s.read(top.join("src/a")), s.read(top.join("notes"))), ("mine\n".into(), SECRET.into()));
}

/// A directory of the plain user's on another filesystem.
fn other_disk(s: &Scratch) -> PathBuf {
    let disk = s.mkdir(s.base.join("disk"));
    support::tmpfs(&disk);
    std::os::unix::fs::chown(&disk, Some(s.who.id()), Some(s.who.id())).unwrap();
    disk
}
