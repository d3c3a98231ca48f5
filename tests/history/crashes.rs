//! SIGKILL at random instants. `HISTORY_KILLS` and `HISTORY_SEED` make it run longer and elsewhere.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::operations::{Listing, Operation, Side, operation, recorded_part};
use crate::operator::{Operator, checkpoint, scratch_on, setting, store};
use crate::support::{LIMIT, Run, Scratch, Tree};

const KILLS_TO_A_STORE: u64 = 4;

fn operations(runner: &mut TestRunner, count: usize) -> Vec<Operation> {
    prop::collection::vec(operation(), count).new_tree(runner).unwrap().current()
}

/// Errors are expected: the guard dies under it.
fn work(s: &Scratch, operations: impl IntoIterator<Item = Operation>) {
    let mut side = Side { root: s.ws.join("work"), open: Vec::new() };
    for operation in operations {
        operation.apply(&mut side, &Listing::of(&s.real.join("work"))).ok();
    }
}

fn recorded(s: &Scratch) -> Tree {
    recorded_part(s.tree())
}

fn newest_segment(s: &Scratch) -> Vec<u8> {
    let files = fs::read_dir(store(s).join("journal")).unwrap().map(|entry| entry.unwrap().path());
    fs::read(files.filter(|path| path.extension().is_some_and(|end| end == "log")).max().unwrap()).unwrap()
}

#[test]
fn after_a_kill_the_store_is_whole_and_every_checkpoint_restores() {
    let (kills, seed) = (setting("HISTORY_KILLS", 12), setting("HISTORY_SEED", 1));
    let mut restores_cut_short = 0;
    for batch in seed..seed + kills.div_ceil(KILLS_TO_A_STORE) {
        println!("HISTORY_SEED={batch}");
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &batch.to_le_bytes().repeat(4));
        let mut runner = TestRunner::new_with_rng(Config::default(), rng);
        let s = scratch_on("ext4", "2G");
        s.mkdir("work");
        let mut guard = s.mount(&[]);
        let mut acknowledged = Vec::new();
        for kill in 0..KILLS_TO_A_STORE {
            let mut operator = Operator::of(&s);
            work(&s, operations(&mut runner, 40));
            acknowledged.push((operator.checkpoint(), recorded(&s)));
            let delay = Duration::from_micros(runner.rng().random_range(0..30_000));
            let mut outcomes = None;
            if kill % 2 == 0 {
                let (loads, is_dead) = ([(); 2].map(|()| operations(&mut runner, 400)), AtomicBool::new(false));
                std::thread::scope(|scope| {
                    for load in &loads {
                        scope.spawn(|| work(&s, load.iter().copied().take_while(|_| !is_dead.load(Ordering::Relaxed))));
                    }
                    std::thread::sleep(delay);
                    guard.kill();
                    is_dead.store(true, Ordering::Relaxed);
                });
            } else {
                work(&s, operations(&mut runner, 120));
                let (id, target) = &acknowledged[runner.rng().random_range(0..acknowledged.len())];
                // A run begins a segment, so the marker is alone in a short file.
                guard.stop();
                guard = s.mount(&[]);
                let (before, mut operator) = (recorded(&s), Operator::of(&s));
                let planned = operator.send(json!({"op": "restore", "checkpointId": id, "dryRun": true}));
                assert_eq!(planned["conflicts"], json!([]));
                operator.post(&json!({"op": "restore", "checkpointId": id}));
                // The restore has begun once its marker is in the journal.
                let (marker, deadline) = (format!("before restore to {id}"), Instant::now() + LIMIT);
                while !newest_segment(&s).windows(marker.len()).any(|bytes| bytes == marker.as_bytes()) {
                    assert!(Instant::now() < deadline, "the restore never began");
                }
                std::thread::sleep(delay / 40);
                guard.kill();
                restores_cut_short += u32::from(![&before, target].contains(&&recorded(&s)));
                outcomes = Some((before, target));
            }

            guard = s.mount(&[]);
            let mut operator = Operator::of(&s);
            operator.assert_whole();
            if let Some((before, target)) = outcomes.filter(|(before, target)| before != *target) {
                recorded(&s).assert_same(target);
                operator.restore("redo");
                recorded(&s).assert_same(&before);
            }
            for (id, tree) in acknowledged.iter().rev() {
                operator.restore(id);
                recorded(&s).assert_same(tree);
            }
        }
        guard.stop();
    }
    println!("{restores_cut_short} restores were cut short");
}

#[test]
fn a_restore_that_was_cut_short_is_finished_by_the_next_command() {
    let s = scratch_on("tmpfs", "1G");
    for index in 0..3000 {
        s.write(format!("dir/{index}"), index.to_string());
    }
    let (before, guard) = (s.tree(), s.mount(&[]));
    s.sh("rm -r dir").ok();
    Operator::of(&s).post(&json!({"op": "restore", "checkpointId": "start"}));
    while !s.exists("dir/1") {
        std::thread::yield_now();
    }
    guard.kill();
    assert!(fs::read_dir(s.real.join("dir")).unwrap().count() < 3000, "the kill came too late to show anything");

    s.binary(&["fsck", "-C"]).arg(&s.ws).current_dir(&s.base).run().ok();
    let logged = &s.audit_of("restore")[0];
    assert_eq!((&logged["by"], &logged["error"]), (&json!("recovery"), &json!(null)));
    s.tree().assert_same(&before);
    s.sw(&["redo"]).ok();
    assert!(!s.exists("dir"));
}

#[test]
fn a_submodule_and_a_nested_clone_come_back_after_a_kill() {
    let s = Scratch::new();
    s.outside(
        "set -e; git init -q ../upstream; (cd ../upstream; echo lib > lib.txt; git add .; git commit -qm lib)
         git init -q; git -c protocol.file.allow=always submodule -q add ../upstream sub; git commit -qm top
         git clone -q ../upstream nested",
    )
    .ok();
    let flags = ["--no-default-rules"];
    let (before, guard) = (s.tree(), s.mount(&flags));
    let start = checkpoint(&s);
    s.sh("set -e; for r in sub nested; do (cd $r; echo more >> lib.txt; git commit -qam more; git gc -q); done; git commit -qam bump").ok();
    guard.kill();

    let _guard = s.mount(&flags);
    s.sw(&["restore", &start]).ok();
    s.tree().assert_same(&before);
    s.sh(
        "set -e; for r in . sub nested; do git -C $r fsck --strict; done; test -z \"$(git -C sub status --porcelain)\"",
    )
    .ok();
}
