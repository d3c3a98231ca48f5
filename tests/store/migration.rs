//! Stores of format 1, as release 0.2.0 left them in the workspace.
//!
//! The scripts in `fixtures/` made the archives. They must never be made again: they stand for what users have on disk.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::{BINARY, Run, Scratch, Tree, Who};
use crate::{STATE_DIR, other_disk, store_of, sw_in};

const OLD: &str = "workspace/.dsh-safe-workflow";

/// Unpacks `workspace`, and in `expected` its tree at some checkpoints, in place of any earlier ones.
fn unpack(s: &Scratch, name: &str) {
    let archive = format!("{}/tests/store/fixtures/{name}.tar.gz", env!("CARGO_MANIFEST_DIR"));
    let script =
        format!("rm -rf workspace expected ~/.local disk/* && tar --xattrs '--xattrs-include=user.*' -xpzf {archive}");
    s.command("sh").args(["-c", &script]).current_dir(&s.base).run().ok();
}

/// Checks that all which was unpacked is in one store outside the workspace. `log` is the log as it was.
#[track_caller]
fn assert_migrated(s: &Scratch, log: &str, checkpoints: usize) {
    let sw = |args: &[&str]| sw_in(s, "workspace", args);
    sw(&["fsck"]).ok();
    let store = PathBuf::from(s.read(s.base.join(OLD).join("location")).trim_end());
    assert_eq!(
        (s.read(store.join("audit.jsonl")), s.read(s.base.join(OLD).join("audit.jsonl"))),
        (log.into(), log.into())
    );
    assert_eq!(sw(&["checkpoints", "--json"]).ok().json()["checkpoints"].as_array().unwrap().len(), checkpoints);
    assert_eq!(s.home.join(".local/state/safe-workflow").read_dir().unwrap().count(), 1);
    // This is the file by which 0.2.0 refuses the workspace.
    let old = s.base.join(OLD).join("checkpoints");
    assert_eq!((s.read(old.join("format")), old.read_dir().unwrap().count()), ("safe-workflow store 2\n".into(), 1));
    assert!(!s.exists(s.base.join(OLD).join("contracts")));
}

#[track_caller]
fn assert_restores(s: &Scratch, count: usize) {
    let trees: Vec<PathBuf> =
        fs::read_dir(s.base.join("expected")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(trees.len(), count);
    for expected in trees {
        sw_in(s, "workspace", &["restore", expected.file_name().unwrap().to_str().unwrap()]).ok();
        Tree::of(&s.base.join("workspace")).assert_same(&Tree::of(&expected));
    }
}

/// The log, and how many checkpoints 0.2.0 listed.
fn as_released(s: &Scratch) -> (String, usize) {
    let listed: Value = serde_json::from_str(&s.read(s.base.join("checkpoints.json"))).unwrap();
    (s.read(s.base.join(OLD).join("audit.jsonl")), listed["checkpoints"].as_array().unwrap().len())
}

#[test]
fn every_kind_of_record_opens() {
    let s = Scratch::new();
    unpack(&s, "store-1");
    sw_in(&s, "workspace", &["fsck"]).ok();
    sw_in(&s, "workspace", &["log", "--verify"]).ok();
    assert_eq!(sw_in(&s, "workspace", &["status", "--json"]).ok().json()["contract"]["title"], "Fixture");
    assert_restores(&s, 4);
}

#[test]
fn every_checkpoint_contract_and_line_is_kept_on_any_filesystem() {
    for is_on_another_disk in [false, true] {
        let mut s = Scratch::of(Who::User);
        if is_on_another_disk {
            s.home = other_disk(&s);
        }
        unpack(&s, "store-1-tasks");
        let (log, checkpoints) = as_released(&s);
        assert_migrated(&s, &log, checkpoints);
        sw_in(&s, "workspace", &["log", "--verify"]).ok();
        let report = sw_in(&s, "workspace", &["report", "--json"]).ok().json();
        assert_eq!(report["contract"]["title"], "Second");
        sw_in(&s, "workspace", &["report", report["earlierContracts"][0].as_str().unwrap()]).ok().says("## First");
        let used = s.sh(&format!("du -sk {}/checkpoints/blobs", store_of(&s, "workspace").display())).ok().stdout;
        assert!(used.split('\t').next().unwrap().parse::<u64>().unwrap() < 2048, "the holes were filled: {used}");
        s.sh(&format!("rm -r ../workspace/{STATE_DIR}")).ok();
        assert_restores(&s, 2);
    }
}

#[test]
fn what_a_person_approved_stays_approved() {
    let s = Scratch::of(Who::User);
    unpack(&s, "store-1-tasks");
    // 0.2.0 sealed the contract to the directory that it was in, which unpacking has made anew.
    let id = safe_workflow_fs::Stat::of(fs::File::open(s.base.join(OLD)).unwrap()).unwrap().id;
    let file = s.base.join(OLD).join("contract.json");
    let mut contract: Value = serde_json::from_str(&s.read(&file)).unwrap();
    contract["seal"] = blake3::hash(format!("{} {}", id.ino, id.birth).as_bytes()).to_hex()[..32].into();
    s.write(&file, contract.to_string());
    for _ in 0..2 {
        sw_in(&s, "workspace", &["status"]).ok().says("written by the operator");
    }
}

#[test]
fn a_migration_that_is_killed_at_any_step_loses_nothing() {
    let s = Scratch::of(Who::User);
    let mut kills = 0;
    // Each file is synced or renamed once it is written, so these calls part all the states that the disk goes through.
    for call in ["mkdirat", "linkat", "renameat,renameat2", "unlinkat", "copy_file_range", "fsync"] {
        for nth in 1.. {
            unpack(&s, "store-1-tasks");
            let (log, checkpoints) = as_released(&s);
            let inject = format!("inject={call}:signal=KILL:when={nth}");
            let mut traced = s.command("strace");
            traced.args(["-qqo", "/dev/null", "-e", &format!("trace={call}"), "-e", &inject, BINARY, "status"]);
            if traced.current_dir(s.base.join("workspace")).run().code == 0 {
                assert!(nth > 1, "{call} is never called");
                break;
            }
            println!("{inject}");
            assert_migrated(&s, &log, checkpoints);
            kills += 1;
        }
    }
    println!("{kills} kills");
    assert!(kills > 60, "{kills}");
}

#[test]
fn with_no_room_for_the_new_store_the_old_one_stays_as_it_was() {
    let mut s = Scratch::of(Who::User);
    s.home = other_disk(&s);
    rustix::mount::mount_remount(&s.home, rustix::mount::MountFlags::empty(), "size=64k").unwrap();
    unpack(&s, "store-1-tasks");
    let (before, (log, checkpoints)) = (Tree::of(&s.base.join(OLD)), as_released(&s));
    sw_in(&s, "workspace", &["status"]).exits(1).says("No space left").says("--store-dir");
    Tree::of(&s.base.join(OLD)).assert_same(&before);
    rustix::mount::mount_remount(&s.home, rustix::mount::MountFlags::empty(), "size=64m").unwrap();
    assert_migrated(&s, &log, checkpoints);
}

#[test]
fn one_that_came_with_a_clone_is_refused_even_by_a_repair() {
    let s = Scratch::of(Who::User);
    unpack(&s, "store-1-tasks");
    s.sh("cd ../workspace && git init -q && git add -f . && git commit -qm all && git clone -q . ../clone").ok();
    sw_in(&s, "clone", &["undo"]).exits(1).says("as after a clone");
    fs::remove_file(s.base.join("clone").join(STATE_DIR).join("checkpoints/format")).unwrap();
    sw_in(&s, "clone", &["fsck", "--repair"]).exits(1).says("as after a clone");
}

#[test]
fn one_that_is_damaged_is_moved_and_repaired() {
    let s = Scratch::of(Who::User);
    unpack(&s, "store-1-tasks");
    s.sh(&format!("cd ../{OLD} && : > contract.json && : > checkpoints/format")).ok();
    sw_in(&s, "workspace", &["status"]).exits(1).says("fsck --repair");
    sw_in(&s, "workspace", &["fsck", "--repair"]).ok().says("No contract is open now");
    assert_restores(&s, 2);
}
