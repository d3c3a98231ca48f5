//! A pass counts exactly while the workspace is as the check found it, and all who report it say the same.

use std::time::Duration;

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, column, mentions};
use crate::support::Who;

fn close() -> Value {
    json!({"action": "close"})
}

fn passing(check: &str) -> Project {
    let p = Project::new(ALLOW);
    p.start(json!({"checks": [check]}));
    assert_eq!(p.verify(check)["fresh"], true);
    p
}

/// With or without a guard.
fn state(p: &Project) -> Value {
    p.sw(&["status", "--json"]).ok().json()["checks"][0]["state"].take()
}

#[test]
fn an_outside_edit_to_a_source_that_make_only_looked_at_makes_the_pass_stale() {
    let mut p = Project::unguarded(Who::User);
    p.write("Makefile", "out: main.sh\n\tsh -n main.sh && touch out\n").write("main.sh", "true\n");
    p.sh("make").ok();
    p.restart(&["--check", "make"]);
    p.sw(&["start", "task"]).ok();
    p.sw(&["verify"]).ok().says("up to date").says("passed");
    p.outside("echo 'if (' > main.sh").ok();
    p.sw(&["close"]).exits(1).says("main.sh changed after it ran");
}

#[test]
fn a_name_added_to_or_removed_from_a_listed_directory_makes_the_pass_stale() {
    let p = passing("ls src docs");
    for (script, path) in
        [("touch src/new", "src/new"), ("rm docs/guide.md", "docs/guide.md"), ("mkdir src/d", "src/d")]
    {
        p.outside(script).ok();
        mentions(&p.refused("unverified", close()), &format!("but {path} changed after it ran"));
        assert_eq!(p.verify("ls src docs")["fresh"], true);
    }
    assert_eq!(p.ok(close())["contract"]["ended"]["outcome"], "verified");
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_found_in_a_file_whose_hash_was_kept() {
    let mut p = Project::unguarded(Who::Root);
    // Only the hash of a file whose times have settled is reused.
    std::thread::sleep(Duration::from_millis(3100));
    p.restart(ALLOW);
    p.start(json!({"checks": ["true"]}));
    p.verify("true");
    p.stop();
    let edit = |text| format!("t=$(stat -c %y src/a.txt); echo {text} > src/a.txt; touch -d \"$t\" src/a.txt");
    p.outside(&edit("z")).ok();
    assert_eq!(state(&p), "stale");
    p.outside(&edit("a")).ok();
    assert_eq!(state(&p), "fresh");
}

fn a_pass_outlasts_its_run(who: Who) {
    let p = Project::unguarded(who);
    p.sw(&["start", "task", "--check", "grep b src/a.txt && mkdir -p out && date +%N > out/log"]).ok();
    let script = "echo b > src/a.txt; echo x > locked; chmod 0 locked; safe-workflow verify";
    p.run(&["--scratch", "out/**"], script).ok().says("passed");
    p.sh("echo c > src/a.txt").ok();
    p.sw(&["close"]).exits(1).says("src/a.txt changed after it ran");
    // The scratch rule was a flag of the run, and still holds for its pass.
    p.sh("echo b > src/a.txt; echo later > out/more").ok();
    p.sw(&["close"]).ok().says("closed, verified");
}

crate::as_root_and_user!(a_pass_outlasts_its_run);

#[test]
fn a_change_that_is_taken_back_keeps_the_pass() {
    let p = passing("true");
    for (change, back) in [
        ("sed -i s/a/b/ src/a.txt", "sed -i s/b/a/ src/a.txt"),
        ("mv src lib", "mv lib src"),
        ("rm README.md", "echo read me > README.md"),
        ("chmod +x README.md", "chmod -x README.md"),
    ] {
        for run in [|p: &Project, script| p.sh(script), |p: &Project, script| p.outside(script)] {
            run(&p, change).ok();
            assert_eq!(state(&p), "stale", "{change}");
            run(&p, back).ok();
            assert_eq!(state(&p), "fresh", "{back}");
        }
    }
    p.sh("echo broken > src/a.txt").ok();
    p.sw(&["restore", "start", "--on-conflict", "overwrite"]).ok();
    assert_eq!(p.ok(close())["contract"]["ended"]["outcome"], "verified");
}

#[test]
fn scratch_and_gits_bookkeeping_do_not_count_but_an_exception_in_scratch_does() {
    let mut p = Project::unguarded(Who::Root);
    p.write("build/keep.c", "int a;\n").write("node_modules/p/index.js", "");
    p.outside("git init -q && git add src && git -c user.name=n -c user.email=e commit -qm one").ok();
    p.restart(&[
        "--git",
        "commit",
        "--scratch",
        "build/**",
        "--scratch",
        "!build/keep.c",
        "--check",
        "git status && git tag -f t",
    ]);
    p.sw(&["start", "task"]).ok();
    p.sw(&["verify"]).ok().says("passed  git");
    p.sh(
        "git -c user.name=n -c user.email=e commit -q --allow-empty -m two; touch build/a.o; mkdir node_modules/.cache",
    )
    .ok();
    p.outside("git gc -q; git config a.b c; touch src/a.txt; mkdir src/__pycache__; touch src/__pycache__/a.pyc").ok();
    assert_eq!(state(&p), "fresh");
    for path in ["node_modules/p/index.js", "build/keep.c", ".env"] {
        p.outside(&format!("echo x >> {path}")).ok();
        p.sw(&["close"]).exits(1).says(&format!("{path} changed"));
    }
}

#[test]
fn a_file_that_is_swapped_only_while_the_check_runs_leaves_no_evidence() {
    for is_inside in [true, false] {
        let p = Project::new(ALLOW);
        let check = "echo ready; until grep -q b src/a.txt; do sleep 0.02; done; echo seen; until grep -q a src/a.txt; do sleep 0.02; done";
        p.start(json!({"checks": [check]}));
        let mut running = p.begin(json!({"op": "verify"}));
        for script in ["echo b > src/a.txt", "echo a > src/a.txt"] {
            running.event("output");
            if is_inside { p.sh(script) } else { p.outside(script) }.ok();
        }
        assert_eq!(running.result()["verification"]["stale"], "src/a.txt changed while it ran");
        mentions(&p.refused("unverified", close()), "src/a.txt changed while it ran");
    }
}

#[test]
fn a_name_that_is_there_only_while_the_check_runs_leaves_no_evidence_unless_it_does_not_count() {
    for (name, stale) in [("src/b.txt", json!("src/b.txt changed while it ran")), ("src/__pycache__", json!(null))] {
        let p = Project::new(ALLOW);
        let wait = |word| format!("echo {word}; {word} test -e {name}; do sleep 0.02; done");
        p.start(json!({"checks": [format!("{}; {}", wait("until"), wait("while"))]}));
        let mut running = p.begin(json!({"op": "verify"}));
        for tool in ["mkdir", "rmdir"] {
            running.event("output");
            p.outside(&format!("{tool} {name}")).ok();
        }
        assert_eq!(running.result()["verification"]["stale"], stale);
    }
}

#[test]
fn a_check_may_write_what_it_puts_back() {
    let p = passing("mkdir t && cp src/a.txt t/a && cat t/a > src/a.txt && rm -r t");
    p.ok(close());
}

#[test]
fn the_check_sees_an_outside_edit_that_was_made_just_before_it() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    for round in 0..20 {
        p.read("src/a.txt");
        std::fs::write(p.real.join("src/a.txt"), format!("{round:02}")).unwrap();
        assert_eq!(p.verify("cat src/a.txt")["output"], format!("{round:02}"));
    }
}

#[test]
fn status_the_stored_verification_the_contract_and_the_report_agree() {
    let p = passing("true");
    let all_say = |state: &str, status: &str| {
        let now = p.status();
        let stored: Value = serde_json::from_str(&p.read(".dsh-safe-workflow/contract.json")).unwrap();
        let report = p.sw(&["report", "--json"]).ok().json();
        assert_eq!([&now["checks"][0]["state"], &report["checks"][0]["state"]], [state; 2]);
        for contract in [&now["contract"], &stored, &report["contract"]] {
            let verification = &contract["verifications"][0];
            assert_eq!((&contract["status"], &verification["fresh"]), (&json!(status), &json!(state == "fresh")));
            assert_eq!(verification["stale"], now["checks"][0]["reason"]);
        }
    };
    all_say("fresh", "passed");
    p.outside("touch new").ok();
    all_say("stale", "active");
    p.outside("rm new").ok();
    all_say("fresh", "passed");
    p.sw(&["amend", "--check", "test -e new", "--check", ":"]).ok();
    all_say("fresh", "active");
    p.ok(json!({"action": "verify"}));
    all_say("fresh", "failed");
}

#[test]
fn a_later_check_that_changes_a_file_makes_the_earlier_one_stale_in_the_same_result() {
    let p = Project::new(ALLOW);
    p.start(json!({"checks": ["true", "echo x > made"]}));
    let all = p.ok(json!({"action": "verify"}))["verifications"].take();
    assert_eq!(column(&all, "stale"), ["made changed after it ran", "the command itself changed made"]);
}

#[test]
fn a_pass_that_came_with_a_copy_counts_for_nothing() {
    let mut p = passing("true");
    p.stop();
    let copy = Project::unguarded(Who::Root);
    copy.sh(&format!("cp -a '{}'/. .", p.ws.display())).ok();
    copy.sw(&["close"]).exits(1);
    p.sw(&["close"]).ok().says("closed, verified");
}

#[test]
fn the_report_shows_a_restore_after_the_close_but_not_a_later_tasks_own() {
    let p = Project::new(ALLOW);
    let first = p.operator_start(json!({"checks": ["true"]}));
    p.sh("echo b > src/a.txt").ok();
    p.verify("true");
    p.ok(json!({"op": "close"}));
    let report = || p.sw(&["report", first["id"].as_str().unwrap()]).ok();
    p.operator_start(json!({}));
    p.sh("echo c > src/a.txt").ok();
    p.sw(&["restore", "start"]).ok();
    report().says("closed, verified").never_says("after the close");
    let start = first["checkpoints"][0].as_str().unwrap();
    p.sw(&["restore", start]).ok();
    report().says("Files were restored after the close").says(&format!("to {start} by the operator"));
}
