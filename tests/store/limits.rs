//! `maxStoreSize` covers the log and the contracts too.

use crate::support::{Run, Scratch, Who, eventually};

const LIMIT: u64 = 1 << 20;

fn size_of(s: &Scratch, names: &str) -> u64 {
    let count = format!("find {names} -type f ! -name reserve -exec cat {{}} + | wc -c");
    s.command("sh").args(["-c", &count]).current_dir(s.store()).run().ok().stdout.trim().parse().unwrap()
}

fn small() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write(s.home.join(".config/safe-workflow/config.toml"), format!("maxStoreSize = {LIMIT}"));
    s
}

#[test]
fn a_log_that_outgrows_its_share_loses_its_oldest_lines_and_still_verifies() {
    let s = small();
    let guard = s.mount(&[]);
    let mut follower = s.binary(&["log", "--follow", "--kind", "change"]).start();
    for round in 0..6 {
        s.sh(&format!("for n in $(seq 100); do : > {round}-$n-{}; done; touch end-{round}", "x".repeat(100))).ok();
        follower.wait_for(&format!("end-{round} "));
        s.sw(&["log", "--verify"]).ok();
        assert!(size_of(&s, "audit.jsonl") <= LIMIT / 16);
    }
    let followed = follower.stdout();
    let distinct: std::collections::BTreeSet<_> = followed.lines().collect();
    assert_eq!(distinct.len(), followed.lines().count(), "a line was shown twice");
    eventually("the copy agrees", || s.read(".dsh-safe-workflow/audit.jsonl") == s.read(s.store().join("audit.jsonl")));
    guard.stop();

    s.run(&[], "true").ok();
    s.sw(&["log", "--verify"]).ok().says("are gone");
    assert_eq!(s.audit()[0]["kind"], "audit/continued");
    // What is left is as well protected as before.
    for edit in ["1d", "2d", "5,$d"] {
        let log = s.store().join("audit.jsonl");
        let whole = s.read(&log);
        s.sh(&format!("sed -i '{edit}' {}; safe-workflow log --verify", log.display())).exits(1);
        s.write(&log, whole);
    }
}

#[test]
fn the_oldest_contracts_go_and_the_whole_store_stays_within_the_limit() {
    let s = small();
    for n in 0..12 {
        s.sw(&["start", &format!("task {n}"), "--goal", &"g".repeat(1500)]).ok();
    }
    assert!(size_of(&s, "contracts") <= LIMIT / 128);
    let earlier = s.sw(&["report", "--json"]).ok().json()["earlierContracts"].as_array().unwrap().clone();
    let titles = earlier.iter().map(|id| s.sw(&["report", id.as_str().unwrap()]).ok().stdout).collect::<String>();
    assert!(titles.contains("task 10") && !titles.contains("task 0"));

    s.sh("for n in $(seq 60); do head -c 20000 /dev/urandom > f$n; done").ok();
    s.run(&[], "rm f*").says("No space left");
    assert!((LIMIT / 2..=LIMIT).contains(&size_of(&s, ".")), "{}", size_of(&s, "."));
}
