//! `maxStoreSize` and `gc`.

use serde_json::{Value, json};

use crate::image::noise;
use crate::operator::{Operator, scratch_on};
use crate::support::{Scratch, eventually};

const LIMIT: [&str; 2] = ["--max-store-size", "4MiB"];

fn rewrite(s: &Scratch, name: &str, round: u8) -> std::io::Result<()> {
    std::fs::write(s.ws.join(name), noise(u64::from(round) << 8 | u64::from(name.as_bytes()[0]), 200_000))
}

fn ids(s: &Scratch) -> Vec<String> {
    let listed = s.sw(&["checkpoints", "--json"]).ok().json();
    listed["checkpoints"].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn automatic_checkpoints_are_merged_first_and_the_log_says_so() {
    let s = scratch_on("tmpfs", "1G");
    s.write("file", "mine");
    let _guard = s.mount(&LIMIT);
    let mut operator = Operator::of(&s);
    let (mut named, mut latest) = (None, None);
    for round in 0..100 {
        latest = operator.automatic_checkpoint();
        rewrite(&s, "file", round).unwrap();
        named = named.or_else(|| (round == 30).then(|| (operator.checkpoint(), s.tree())));
    }
    assert!(operator.send(json!({"op": "fsck"}))["storeBytes"].as_u64().unwrap() <= 4 << 20);
    eventually("the log says so", || s.audit().iter().any(|line| line["mergedCheckpoints"].as_u64() > Some(0)));
    assert!(ids(&s).len() < 30 && ids(&s).contains(&latest.unwrap()));
    let (id, tree) = named.unwrap();
    operator.restore(&id);
    s.tree().assert_same(&tree);
    operator.restore("start");
    assert_eq!(s.read("file"), "mine");
}

#[test]
fn older_runs_go_next_but_never_the_latest_two_or_the_open_contracts_start() {
    for has_contract in [false, true] {
        let s = scratch_on("tmpfs", "1G");
        for index in 0..5 {
            s.write(index.to_string(), "mine");
        }
        let mut starts = Vec::new();
        for round in 0..10 {
            let guard = s.mount(&LIMIT);
            if has_contract && round == 1 {
                s.sw(&["start", "task"]).ok();
            }
            starts.push((ids(&s)[0].clone(), s.tree()));
            (0..5).for_each(|index| rewrite(&s, &index.to_string(), round).unwrap());
            guard.stop();
        }
        assert!(!ids(&s).contains(&starts[3].0));
        s.sw(&["restore", &starts[3].0]).exits(1).says("no checkpoint");
        for (id, tree) in [9, 8].into_iter().chain(has_contract.then_some(1)).map(|round| &starts[round]) {
            s.sw(&["restore", id]).ok();
            s.tree().assert_same(tree);
        }
        s.sw(&["fsck"]).ok();
    }
}

#[test]
fn an_agent_that_fills_the_store_cannot_evict_its_own_undo() {
    let s = scratch_on("tmpfs", "1G");
    for index in 0..40 {
        s.write(format!("src/{index}"), noise(index, 200_000));
    }
    s.write("huge", vec![1; 5 << 20]);
    let (before, _guard) = (s.tree(), s.mount(&LIMIT));
    s.sh("rm huge").fails().says("No space left");
    s.sh("for f in src/*; do safe-workflow call '{\"action\":\"checkpoint\"}'; rm $f; done")
        .fails()
        .says("No space left");
    assert!(s.exists("src/9") && !s.exists("src/0"));
    s.sw(&["log"]).ok().says("--max-store-size");
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn when_the_disk_fills_older_runs_make_room() {
    let s = scratch_on("tmpfs", "16M");
    s.write("file", "mine");
    for round in 0..100 {
        let guard = s.mount(&[]);
        rewrite(&s, "file", round).unwrap();
        guard.stop();
        if round == 20 {
            s.outside("head -c 8M /dev/zero > ballast").ok();
        }
        if s.audit().iter().any(|line| line["droppedCheckpoints"].as_u64() > Some(0)) {
            return drop(s.sw(&["undo"]).ok());
        }
    }
    panic!("nothing was dropped");
}

#[test]
fn gc_merges_earlier_runs_and_with_all_drops_them() {
    let s = scratch_on("tmpfs", "1G");
    s.write("file", "mine");
    for run in 0..3 {
        let guard = s.mount(&[]);
        let mut operator = Operator::of(&s);
        for round in 0..5 {
            rewrite(&s, "file", run * 5 + round).unwrap();
            operator.automatic_checkpoint().unwrap();
        }
        guard.stop();
    }
    let counts =
        |reclaimed: Value| ["mergedCheckpoints", "droppedCheckpoints"].map(|key| reclaimed[key].as_u64().unwrap());
    let reclaimed = s.sw(&["gc", "--json"]).ok().json();
    assert!(reclaimed["freedBytes"].as_u64().unwrap() > 1_500_000);
    assert_eq!(counts(reclaimed), [10, 0]);
    s.sw(&["diff", "cp-1"]).ok().says("literal 4\n");
    assert_eq!(counts(s.sw(&["gc", "--all", "--json"]).ok().json()), [5, 1]);
    assert_eq!(ids(&s), ["cp-13", "cp-7"]);
    s.sw(&["fsck"]).ok();
}

#[test]
fn checkpoints_count_against_the_limit() {
    let s = scratch_on("tmpfs", "1G");
    let _guard = s.mount(&["--max-store-size", "64KiB"]);
    let mut operator = Operator::of(&s);
    let request = json!({"op": "checkpoint", "label": "x".repeat(200)});
    let refusal = (0..1000).find_map(|_| operator.try_send(request.clone()).get("error").cloned());
    assert_eq!(refusal.expect("a checkpoint is refused")["code"], "store_full");
    assert!(operator.send(json!({"op": "fsck"}))["storeBytes"].as_u64().unwrap() <= 64 << 10);
}
