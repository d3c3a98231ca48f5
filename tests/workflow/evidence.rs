//! A task closes only if its checks passed and no recorded file has changed since.

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, column, mentions};
use crate::support::{Run, Who, eventually};

const CHECK: &str = "grep -q b src/a.txt";

fn close() -> Value {
    json!({"action": "close"})
}

fn passing(check: &str) -> Project {
    let p = Project::new(ALLOW);
    p.start(json!({"checks": [check]}));
    p.sh("echo b > src/a.txt").ok();
    let verification = p.verify(check);
    assert_eq!((&verification["passed"], &verification["fresh"]), (&json!(true), &json!(true)), "{verification:#}");
    p
}

fn a_pass_closes_only_until_the_next_edit(who: Who) {
    let p = Project::unguarded(who);
    let script = format!(
        r#"call() {{ safe-workflow call "$1" | tr -d ' \n'; echo; }}
        call '{{"action": "start", "title": "t", "goal": "g", "allowedPaths": ["src/**"], "checks": ["{CHECK}"]}}'
        call '{{"action": "close"}}'
        call '{{"action": "verify"}}'
        call '{{"action": "close"}}'
        echo b > src/a.txt
        call '{{"action": "verify"}}'
        echo bb > src/a.txt
        call '{{"action": "close"}}'
        call '{{"action": "verify"}}'
        call '{{"action": "close"}}'"#
    );
    let output = p.run(ALLOW, &script).ok();
    let lines: Vec<_> = output.stdout.lines().filter(|line| line.starts_with('{')).collect();
    let expected = [
        r#""status":"active""#,
        "hasnotbeenrun",
        r#""passed":false"#,
        "`failed",
        r#""passed":true"#,
        "src/a.txtchangedafteritran",
        r#""passed":true"#,
        r#""outcome":"verified""#,
    ];
    assert_eq!(lines.len(), expected.len(), "{output}");
    lines.iter().zip(expected).for_each(|(line, text)| mentions(line, text));
}

crate::as_root_and_user!(a_pass_closes_only_until_the_next_edit);

#[test]
fn every_kind_of_change_makes_a_pass_stale_and_a_path_is_named() {
    let p = passing("true");
    for (script, path) in [
        ("echo more >> README.md; echo x > later.txt", "README.md"),
        ("echo again >> README.md", "README.md"),
        ("touch new.txt", "new.txt"),
        ("chmod +x new.txt", "new.txt"),
        ("mv new.txt moved.txt", "moved.txt"),
        ("ln -s moved.txt link", "link"),
        ("ln moved.txt hard", "hard"),
        ("truncate -s 1 moved.txt", "hard"),
        ("rm link", "link"),
        ("mkdir empty", "empty"),
        ("sed -i s/b/c/ src/a.txt", "src/a.txt"),
        ("echo y > src/t && mv src/t src/a.txt", "src/a.txt"),
        (
            "cd src; mkdir .a.txt.1.x.tmpdir; echo x > .a.txt.1.x.tmpdir/a.txt.tmp; mv .a.txt.1.x.tmpdir/* a.txt; rmdir .a*",
            "src/a.txt",
        ),
        (
            "cd src; mkdir .b.txt.1.x.tmpdir; echo x > .b.txt.1.x.tmpdir/b.txt.tmp; ln .b.txt.1.x.tmpdir/* b.txt; rm -r .b*",
            "src/b.txt",
        ),
        ("cd src; mv a.txt a.txt~; echo z > a.txt; rm a.txt~", "src/a.txt"),
    ] {
        assert_eq!(p.status()["checks"][0]["state"], "fresh", "before {script}");
        p.sh(script).ok();
        let message = p.refused("unverified", close());
        assert!(message.ends_with(&format!("but {path} changed after it ran")), "{script}: {message}");
        p.verify("true");
    }
    assert_eq!(p.ok(close())["contract"]["ended"]["outcome"], "verified");
}

#[test]
fn reads_refusals_scratch_and_checkpoints_leave_a_pass_fresh() {
    let p = passing(CHECK);
    p.sh("cat src/a.txt; mkdir __pycache__ && echo x > __pycache__/a.pyc").ok();
    p.sh("echo x >> .env").refused();
    p.ok(json!({"action": "checkpoint"}));
    p.ok(json!({"action": "restore", "checkpointId": "start", "dryRun": true}));
    p.ok(close());
}

#[test]
fn a_store_to_a_shared_mapping_makes_a_pass_stale() {
    let p = Project::new(ALLOW);
    p.start(json!({"checks": ["true"]}));
    let script = "import mmap, sys\nf = open('src/a.txt', 'r+b')\nm = mmap.mmap(f.fileno(), 0)\nprint('mapped', flush=True)\n\
                  input()\nm[0:1] = b'z'\nprint('stored', flush=True)\ninput()";
    let mut writer = p.command("python3").args(["-c", script]).start();
    writer.wait_for("mapped");
    assert_eq!(p.verify("true")["fresh"], true);
    writer.send_line("");
    writer.wait_for("stored");
    mentions(&p.refused("unverified", close()), "src/a.txt changed");
}

#[test]
fn a_check_that_edits_a_source_file_is_not_fresh() {
    let p = Project::new(ALLOW);
    let check = "echo formatted >> src/a.txt";
    p.start(json!({"checks": [check]}));
    let verification = p.verify(check);
    assert_eq!((&verification["passed"], &verification["fresh"]), (&json!(true), &json!(false)));
    assert_eq!(verification["stale"], "the command itself changed src/a.txt");
    mentions(&verification["hint"], "scratchPaths");
    mentions(&p.refused("unverified", close()), "the command itself changed src/a.txt");
}

#[test]
fn an_edit_while_a_check_runs_is_not_blamed_on_the_check() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    let mut running =
        p.begin(json!({"op": "verify", "command": "echo ready; until grep -q b src/a.txt; do sleep 0.02; done"}));
    running.event("output");
    p.sh("echo b >> src/a.txt").ok();
    let verification = running.result()["verification"].take();
    assert_eq!(verification["stale"], "src/a.txt changed while it ran");
    assert!(!verification["hint"].to_string().contains("scratch"));
}

#[test]
fn an_outside_change_is_found_from_the_file() {
    for script in ["echo c > src/a.txt", "rm src/a.txt"] {
        let p = passing(CHECK);
        p.outside(script).ok();
        mentions(&p.refused("unverified", close()), "src/a.txt changed after it ran");
    }
}

#[test]
fn a_restore_to_other_content_makes_a_pass_stale_and_a_killed_guard_does_not() {
    let mut p = passing("true");
    p.ok(json!({"op": "restore", "checkpointId": "start"}));
    mentions(&p.refused("unverified", close()), "src/a.txt changed");
    p.verify("true");
    p.guard.take().unwrap().kill();
    p.restart(ALLOW);
    p.ok(close());
}

#[test]
fn a_staging_file_keeps_evidence_from_being_fresh() {
    let p = Project::new(ALLOW);
    p.start(json!({"allowedPaths": ["README.md"], "checks": ["true"]}));
    p.verify("true");
    p.sh("echo x > README.md.tmp").ok();
    mentions(&p.refused("unverified", close()), "the staging file README.md.tmp");
    p.sh("rm README.md.tmp").ok();
    assert_eq!(p.status()["checks"][0]["state"], "fresh");

    // This run could have read it, so deleting it afterwards is not enough.
    p.sh("echo x > README.md.tmp").ok();
    assert_eq!(p.verify("true")["fresh"], false);
    p.sh("rm README.md.tmp").ok();
    p.refused("unverified", close());
}

#[test]
fn leftovers_go_into_history_at_close_and_at_exit() {
    let mut p = Project::new(&["--allow", "README.md"]);
    p.start(json!({}));
    p.sh("echo first > README.md.tmp").ok();
    mentions(&p.ok(close())["note"], "1 staging file");
    p.sh("test ! -e README.md.tmp && echo second > README.md.tmp").ok();
    p.stop();
    assert!(!p.exists("README.md.tmp"));
    for (line, content) in p.audit_of("leftovers").iter().zip(["first\n", "second\n"]) {
        p.sw(&["restore", line["checkpointId"].as_str().unwrap()]).ok();
        assert_eq!(p.read("README.md.tmp"), content);
    }
    assert_eq!(p.audit_of("leftovers").len(), 2);
}

#[test]
fn the_operators_checks_and_the_contracts_must_all_pass() {
    let p = Project::new(&["--approval-mode", "allow", "--check", "test -e done"]);
    p.start(json!({"checks": ["true", " true "]}));
    p.verify("true");
    assert_eq!(
        p.refused("unverified", close()),
        "the contract cannot be closed: the check `test -e done` has not been run"
    );
    let all = p.ok(json!({"action": "verify"}));
    assert_eq!(column(&all["verifications"], "passed"), ["false", "true"]);
    assert_eq!(all["verification"]["command"], "test -e done");
    p.sh("touch done").ok();
    p.ok(json!({"action": "verify"}));
    let ended = p.ok(close())["contract"]["ended"].take();
    assert_eq!(column(&ended["checks"], "author"), ["operator", "agent"]);
}

#[test]
fn acceptance_text_is_never_run_and_needs_the_latest_verification() {
    let p = Project::new(ALLOW);
    p.start(json!({"acceptance": ["touch ran"]}));
    mentions(&p.refused("unverified", close()), "nothing was verified");
    p.refused("invalid_argument", json!({"action": "verify"}));
    p.verify("true");
    p.verify("false");
    mentions(&p.refused("unverified", close()), "`false` failed");
    p.verify("true");
    p.sh("echo b > src/a.txt").ok();
    p.refused("unverified", close());
    p.verify("true");
    assert_eq!(p.ok(close())["contract"]["ended"]["outcome"], "verified");
    assert!(!p.exists("ran"));
}

#[test]
fn each_ending_is_recorded_as_what_it_is() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    p.verify("false");
    p.refused("unverified", close());
    p.verify("true");
    p.ok(close());
    p.start(json!({"checks": ["false"]}));
    p.refused("invalid_argument", json!({"action": "close", "force": true}));
    p.ok(json!({"action": "close", "abandon": true}));
    p.start(json!({"checks": ["false"]}));
    p.refused("unverified", json!({"op": "close"}));
    p.sw(&["close", "--force"]).ok();
    let closes = json!(p.logged("contract/close"));
    assert_eq!(column(&closes, "outcome"), ["unverified", "abandoned", "forced"]);
    assert_eq!(column(&closes, "by"), ["agent", "agent", "operator"]);
}

#[test]
fn a_close_that_races_with_edits_is_verified_only_on_the_files_that_passed() {
    let p = Project::new(ALLOW);
    let script = "while :; do echo $RANDOM >> src/a.txt; sleep 0.$((RANDOM % 2))$((RANDOM % 10)); done";
    let _writer = p.command("bash").args(["-c", script]).start();
    let (mut closed, mut refused) = (0, 0);
    eventually("closes have both won and lost the race", || {
        p.operator_start(json!({"checks": ["cat src/a.txt"]}));
        p.verify("cat src/a.txt");
        let seen = p.ok(json!({"op": "checkpoint"}))["checkpoint"]["id"].take();
        match p.ask(close())["contract"]["ended"].get("checkpointId") {
            Some(end) => {
                let changes = &p.ok(json!({"op": "diff", "checkpointId": seen, "to": end}))["changes"];
                assert_eq!(changes, &json!([]));
                closed += 1;
            }
            None => refused += 1,
        }
        closed >= 5 && refused >= 5
    });
}

#[test]
fn a_check_keeps_its_evidence_however_many_other_commands_run() {
    let p = passing(CHECK);
    (0..55).for_each(|n| drop(p.verify(&format!(": {n}"))));
    let stored: Value = serde_json::from_str(&p.read(".dsh-safe-workflow/contract.json")).unwrap();
    assert_eq!((stored["verifications"].as_array().unwrap().len(), &stored["verificationsOmitted"]), (50, &json!(6)));
    let contract = p.ok(close())["contract"].take();
    assert_eq!(
        (contract["verifications"].as_array().unwrap().len(), &contract["verificationsOmitted"]),
        (5, &json!(51))
    );
}

#[test]
fn the_report_says_who_wrote_each_check_and_which_tests_changed() {
    let p = Project::new(&["--approval-mode", "allow", "--check", "true"]);
    p.start(json!({"checks": ["sh ./run.sh"]}));
    p.sh("echo b > src/a.txt; echo : > run.sh; mkdir tests; echo x > tests/t.py; echo {} > package.json").ok();
    p.ok(json!({"action": "verify"}));
    p.ok(close());
    p.sh("echo later > Makefile").ok();
    let report = p.ok(json!({"op": "report"}));
    assert_eq!(column(&report["checks"], "author"), ["operator", "agent"]);
    assert_eq!(column(&report["testAndBuildFiles"], "path"), ["package.json", "run.sh", "tests/t.py"]);
    assert_eq!(report["testAndBuildFiles"][0]["insertions"], 1);
}
