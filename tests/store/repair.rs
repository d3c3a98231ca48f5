//! `fsck --repair` on all that is outside the journal.

use crate::support::Run;
use crate::{STATE_DIR, assert_undoes, used};

#[test]
fn whatever_is_damaged_a_repair_leaves_a_store_that_works() {
    let both = |name: &str| format!("{name} $WS/{STATE_DIR}/{name}");
    // The damage, and whether the open task outlives it.
    for (damage, keeps_task) in [
        (": > contract.json".into(), true),
        (format!("truncate -s 0 {}", both("contract.json")), false),
        (format!("sed -i 's/\"closed\"/\"[\"/' {}", both("contract.json")), false),
        ("rm contract.json; mkdir contract.json".into(), true),
        ("mkdir contracts; echo '{' > contracts/wf-1.json".into(), true),
        ("sed -i s/notes/other/ audit.jsonl".into(), true),
        (format!("sed -i s/notes/other/ {}", both("audit.jsonl")), true),
        (format!("truncate -s 300 {}", both("audit.jsonl")), true),
        (format!("head -c 999 /dev/urandom | tee {}", both("audit.jsonl")) + " > /dev/null", true),
        ("rm audit.jsonl; ln -s /dev/null audit.jsonl".into(), true),
        ("ln audit.jsonl ../second-name".into(), true),
        ("chmod 0 audit.jsonl gate".into(), true),
        (": > checkpoints/format".into(), true),
        ("rm checkpoints/format".into(), true),
        (": > workspace.json".into(), true),
        ("rm workspace.json".into(), true),
        ("rm -r gate; touch gate".into(), true),
        ("mkfifo gate/anchors".into(), true),
    ] {
        println!("{damage}");
        let s = used();
        s.command("sh").args(["-ec", &damage]).env("WS", &s.ws).current_dir(s.store()).run().ok();
        s.sw(&["fsck"]).exits(1).says("fsck --repair");
        let repaired = s.sw(&["fsck", "--repair", "--json"]).ok().json();
        assert!(repaired["repaired"][0].is_string(), "{repaired}");
        assert!(s.sw(&["fsck", "--repair", "--json"]).ok().json()["repaired"].is_null());
        s.sw(&["log", "--verify"]).ok();
        assert_eq!(s.sw(&["status", "--json"]).ok().json()["contract"]["title"] == "Task", keeps_task);
        assert_undoes(&s, "ws");
        s.run(&[], "touch new").ok();
        s.sw(&["log", "--verify"]).ok();
    }
}

#[test]
fn a_log_that_got_a_new_chain_keeps_its_lines_and_says_so() {
    let s = used();
    let (lines, log) = (s.audit().len(), s.store().join("audit.jsonl"));
    s.sh(&format!("sed -i '2s/^./x/' {STATE_DIR}/audit.jsonl {}", log.display())).ok();
    let damaged = s.read(&log);
    let said = s.sw(&["fsck", "--repair"]).ok().says("less 1 line").stdout;
    assert_eq!(s.read(said.lines().next().unwrap().rsplit(' ').next().unwrap().trim_end_matches('.')), damaged);
    assert_eq!(s.audit().len(), lines + 1);
    s.sw(&["log", "--verify"]).ok().says("has been repaired");
    s.sw(&["log"]).ok().says("notes").says("the log got a new chain");
    s.sh(&format!("sed -i s/notes/other/ {}; safe-workflow log --verify", log.display())).exits(1);
}

#[test]
fn a_damaged_copy_stops_nothing() {
    let s = used();
    s.sh(&format!(": > {STATE_DIR}/contract.json; sed -i s/notes/other/ {STATE_DIR}/audit.jsonl")).ok();
    s.sw(&["status"]).ok().says("Task");
    assert!(s.read(format!("{STATE_DIR}/contract.json")).contains("Task"));
    s.sw(&["log"]).ok().says("notes");
    s.sw(&["log", "--verify"]).exits(1).says("fsck --repair");
    s.sw(&["fsck", "--repair"]).ok().says("Nothing was lost");
    s.sw(&["log", "--verify"]).ok().never_says("repaired");
}

#[test]
fn a_running_guard_refuses_a_repair() {
    let s = used();
    let _guard = s.mount(&[]);
    s.sw(&["fsck", "--repair"]).exits(1).says("End the guard first");
}
