//! The audit log on a real mount: filters, following, folding, tampering, a crash and a full disk.

use serde_json::Value;

use crate::project;
use crate::support::{Guard, Run, Scratch, eventually};
use crate::transcript::Transcript;

const LOG: &str = ".dsh-safe-workflow/audit.jsonl";

/// A log of a few lines, with a checkpoint near its end.
fn logged() -> Scratch {
    let scratch = project();
    scratch.run(&[], "cat .env; echo x > src/greet.sh; mv README.md src/README; echo y > db/schema.sql").ok();
    scratch.sw(&["checkpoint", "last"]).ok();
    scratch
}

fn lines(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    let output = scratch.sh(&format!("safe-workflow log --json {arguments}")).ok();
    output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn refusals(lines: &[Value]) -> u64 {
    lines.iter().map(|line| line["count"].as_u64().unwrap_or(1)).sum()
}

#[test]
fn filters() {
    let scratch = logged();
    Transcript::new(&scratch)
        .type_in(
            "safe-workflow log --kind denied,change
             safe-workflow log --kind guard
             safe-workflow log --path ./src/
             cd db && safe-workflow log --path schema.sql --path ../.env -n 1
             safe-workflow log --kind refusal
             safe-workflow log --path /etc",
        )
        .matches("log_filters");
    let all = scratch.audit();
    assert_eq!(lines(&scratch, ""), all);
    assert_eq!(lines(&scratch, "-n 2"), all[all.len() - 2..]);
    for (since, count) in
        [("1h", all.len()), ("'2 days ago'", all.len()), ("2001-01-31", all.len()), ("'2999-01-31 14:00'", 0)]
    {
        assert_eq!(lines(&scratch, &format!("--since {since}")).len(), count, "{since}");
    }
    let last = all.last().unwrap();
    assert_eq!(lines(&scratch, &format!("--since {}", last["at"])), std::slice::from_ref(last));
}

#[test]
fn follow_outlives_guards_and_keeps_none_from_ending() {
    let scratch = project();
    let mut follow = scratch.binary(&["log", "--follow", "--kind", "change,denied"]).start();
    let ways: [(_, fn(Guard)); 2] = [("first", |guard| drop(guard.stop())), ("second", Guard::kill)];
    for (name, end) in ways {
        let guard = scratch.mount(&[]);
        scratch.sh(&format!("touch {name}")).ok();
        follow.wait_for(&format!("create {name} by touch"));
        end(guard);
    }
    // The follower meets the dead mount.
    std::thread::sleep(std::time::Duration::from_millis(300));
    scratch.run(&[], "cat .env");
    follow.wait_for("read .env by cat");
    assert_eq!(follow.stdout().matches("create first").count(), 1);
    assert!(follow.is_running());
}

#[test]
fn a_loop_of_refusals_is_folded_and_counted() {
    let scratch = project();
    let guard = scratch.mount(&["--allow", "src/**"]);
    scratch.sw(&["start", "task"]).ok();
    scratch.sh("for n in $(seq 100); do cat .env; done");
    // Nothing asks for this count: it comes by itself.
    eventually("the repeats are written", || refusals(&scratch.audit_of("denied")) == 100);
    assert!(scratch.audit_of("denied").len() <= 5);

    scratch.sh("for ((n = 0; n < 3000; n++)); do : > file$n; done 2> /dev/null; cat .env");
    let report = scratch.sw(&["report", "--json"]).ok().json();
    assert_eq!(refusals(report["refusals"].as_array().unwrap()) + report["refusalsOmitted"].as_u64().unwrap(), 3101);
    guard.stop();
    let denied = scratch.audit_of("denied");
    assert_eq!(refusals(&denied), 3101);
    assert!(denied.len() < 600, "{} lines", denied.len());
    assert_eq!(refusals(&lines(&scratch, "--path .env")), 101, "the flood hid a refusal under another rule");
}

#[test]
fn tampering_is_found() {
    let scratch = logged();
    let (original, log) = (scratch.read(LOG), "$(cat .dsh-safe-workflow/location)/audit.jsonl");
    let mut transcript = Transcript::new(&scratch);
    transcript.type_in("safe-workflow log --verify");
    let edits = [
        "sed -i /denied/s/.env/.txt/",
        "sed -i /denied/d",
        "sed -i 1d",
        "sed -i 3p",
        "sed -i '4,$d'",
        "truncate -s 500",
        "truncate -s 0",
    ];
    for edit in edits {
        transcript.type_in(&format!("{edit} {log}; safe-workflow log --verify"));
        let verdict = scratch.sw(&["log", "--verify", "--json"]).exits(1).json();
        assert_eq!(verdict["intact"], false);
        scratch.write(scratch.store().join("audit.jsonl"), &original);

        scratch
            .sh(&format!("{edit} {LOG}; safe-workflow log --verify"))
            .exits(1)
            .says("copy of the log has been altered");
        scratch.write(LOG, &original);
    }
    transcript.matches("log_verify");
    scratch.sw(&["log", "--verify"]).ok();
}

#[test]
fn a_later_run_does_not_cover_for_a_cut() {
    let scratch = logged();
    scratch.sh(&format!("sed -i '3,$d' {}/audit.jsonl", scratch.store().display())).ok();
    scratch.run(&[], "true").ok();
    scratch.sw(&["checkpoint"]).ok();
    scratch.sw(&["log", "--verify"]).exits(1).says("line 3: a guard found the log cut off or rewritten");
}

#[test]
fn a_reports_head_exposes_a_whole_new_store() {
    let scratch = logged();
    scratch.sw(&["start", "task"]).ok();
    let head = scratch.sw(&["report", "--json"]).ok().json()["auditHead"]["hash"].as_str().unwrap().to_owned();
    scratch.run(&[], "true").ok();
    scratch.sw(&["log", "--verify", "--head", &head]).ok();

    scratch
        .sh("rm -r ~/.local/state .dsh-safe-workflow && safe-workflow start task && safe-workflow log --verify")
        .ok();
    scratch.sw(&["log", "--verify", "--head", &head]).exits(1).says("no line has the given hash");
}

#[test]
fn a_line_torn_by_a_kill_is_kept_and_the_chain_goes_on() {
    let scratch = project();
    let guard = scratch.mount(&[]);
    scratch.sh("cat .env").stands_in();
    guard.kill();
    let torn = scratch.read(LOG) + r#"{"at":"2026-01-01T00:00:00.000Z","kind":"cha"#;
    scratch.write(scratch.store().join("audit.jsonl"), &torn);
    scratch.sw(&["log", "--kind", "denied"]).ok().says("read .env by cat");

    let _guard = scratch.mount(&[]);
    scratch.sw(&["log", "--verify"]).ok();
    scratch.sw(&["log"]).ok().says("audit/torn").says("skipped 1 line");
    assert!(scratch.read(LOG).starts_with(&torn));
}

#[test]
fn the_old_plugins_log_is_read_and_continued() {
    let scratch = project();
    let old = concat!(
        r#"{"at":"2026-01-05T10:00:00.000Z","kind":"contract/start","id":"wf-20260105100000","title":"Old task"}"#,
        "\n",
        r#"{"at":"2026-01-05T10:00:01.000Z","kind":"verification","command":"make","exitCode":2,"passed":false}"#,
        "\n",
    );
    scratch.write(LOG, old);
    assert_eq!(scratch.sw(&["log", "--json"]).ok().stdout, old);
    scratch.sw(&["log"]).ok().says("Old task").says("failed with 2: make");
    scratch.run(&[], "true").ok();
    scratch.sw(&["log", "--verify"]).ok().says("The log is intact");
    scratch.sh(&format!("sed -i s/false/true/ {LOG}; safe-workflow log --verify")).exits(1).says("lines 1 to 2");
}

#[test]
fn a_planted_log_leads_nowhere() {
    for plant in ["ln -s ../.env", "mkfifo", "mkdir"] {
        let scratch = project();
        scratch.sh(&format!("mkdir .dsh-safe-workflow; {plant} {LOG}")).ok();
        scratch.sw(&["log"]).exits(1).says("is not a regular file").never_says("secret");
    }
}

#[test]
fn refusals_made_while_the_disk_is_full_are_written_when_it_is_not() {
    [true, false].into_iter().for_each(fill_the_workspaces_disk);
}

fn fill_the_workspaces_disk(holds_the_store: bool) {
    let mut scratch = Scratch::new();
    let disk = scratch.mkdir(scratch.base.join("disk"));
    rustix::mount::mount("tmpfs", &disk, "tmpfs", rustix::mount::MountFlags::empty(), c"size=8m").unwrap();
    scratch.ws = scratch.mkdir(disk.join("ws"));
    if holds_the_store {
        scratch.home = scratch.mkdir(disk.join("home"));
    }
    crate::support::bind(&scratch.ws, &scratch.real);
    scratch.outside("touch .env.{1..100}").ok();
    let guard = scratch.mount(&[]);

    scratch.sh("cat /dev/zero > ../filler").fails().says("No space left");
    scratch.sh("cat .env.*").stands_in();
    assert!(scratch.audit_of("denied").len() < 100, "the disk was not full");
    scratch.sh("rm ../filler").ok();
    eventually("the lines are written", || scratch.audit_of("denied").len() == 100);
    guard.stop();
    scratch.sw(&["log", "--verify"]).ok();
}
