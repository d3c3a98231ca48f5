//! How the guard runs a verification command.

use serde_json::json;

use crate::kit::{ALLOW, Project, failed, is_running, mentions};
use crate::support::{Run, Who, eventually};

fn started() -> Project {
    let p = Project::new(ALLOW);
    p.start(json!({"allowedPaths": ["src/**"]}));
    p
}

/// A command that never ends, with a child in a session of its own, and a text that only their command lines hold.
fn endless(p: &Project) -> (String, String) {
    let marker = format!("endless-{}", p.base.file_name().unwrap().display());
    (format!("setsid sh -c 'sleep 600; : {marker}' & echo ready; sleep 600; : {marker}"), marker)
}

#[test]
fn a_failing_command_is_a_result_with_both_streams() {
    let p = started();
    let verification = p.verify("echo out; echo err >&2; pwd; cat; exit 3");
    assert_eq!((&verification["passed"], &verification["exitCode"]), (&json!(false), &json!(3)));
    assert_eq!(verification["output"], format!("out\nerr\n{}\n", p.ws.display()));
    assert_eq!(p.status()["contract"]["status"], "failed");
    assert_eq!(p.verify("kill -9 $$")["exitCode"], 137);
    assert_eq!(p.verify("no-such-command")["exitCode"], 127);
    assert_eq!(p.logged("verification").len(), 3);
}

#[test]
fn the_last_twenty_thousand_characters_are_kept() {
    let p = started();
    let long = p.verify(r#"python3 -c "print('é' * 3000000 + '🙂' * 19999, end='!')""#);
    assert_eq!(long["output"], "🙂".repeat(19_999) + "!");
    assert_eq!(long["outputTruncated"], true);
    let exact = p.verify(r#"python3 -c "print('x' * 19999)""#);
    assert_eq!((exact["output"].as_str().unwrap().len(), &exact["outputTruncated"]), (20_000, &json!(false)));
    assert_eq!(p.verify(r"printf 'a\377b\342\202'; sleep 0.05; printf '\254\342'")["output"], "a\u{fffd}b€\u{fffd}");
}

#[test]
fn the_time_limit_ends_the_whole_tree() {
    let p = started();
    let (command, marker) = endless(&p);
    let verification = p.ok(json!({"action": "verify", "command": command, "timeoutMs": 1500}))["verification"].take();
    assert_eq!(
        (&verification["passed"], &verification["timedOut"], &verification["exitCode"]),
        (&json!(false), &json!(true), &json!(null))
    );
    eventually("its processes are gone", || !is_running(&marker));
    let flood = p.ok(json!({"action": "verify", "command": "yes", "timeoutMs": 300}));
    assert_eq!(flood["verification"]["timedOut"], true);
}

#[test]
fn a_process_left_in_the_background_does_not_hold_up_the_result() {
    let p = started();
    let marker = endless(&p).1;
    assert_eq!(p.verify(&format!("sh -c 'sleep 600; : {marker}' & echo done"))["output"], "done\n");
    eventually("it is gone", || !is_running(&marker));
}

#[test]
fn a_running_check_streams_blocks_nothing_and_ends_with_its_caller() {
    let p = started();
    let (command, marker) = endless(&p);
    let mut caller = p.begin(json!({"op": "verify", "command": command}));
    assert_eq!(caller.event("output")["text"], "ready\n");
    assert!(is_running(&marker));
    p.sh("echo b > src/a.txt").ok();
    p.ok(json!({"action": "checkpoint"}));
    assert_eq!(p.verify("true")["passed"], true);
    drop(caller);
    eventually("its processes are gone", || !is_running(&marker));
    eventually("it is logged", || p.logged("verification/cancelled").len() == 1);
    assert_eq!(p.status()["contract"]["verifications"].as_array().unwrap().len(), 1);
}

#[test]
fn the_guards_exit_ends_a_check() {
    let mut p = started();
    let (command, marker) = endless(&p);
    let mut caller = p.begin(json!({"op": "verify", "command": command}));
    caller.event("output");
    p.stop();
    failed("cancelled", caller.result());
    eventually("its processes are gone", || !is_running(&marker));
}

#[test]
fn a_run_that_outlives_its_contract_is_evidence_for_no_other() {
    let p = started();
    let check = "echo ready; until test -e src/go; do sleep 0.02; done";
    let mut caller = p.begin(json!({"op": "verify", "command": check}));
    caller.event("output");
    p.operator_start(json!({"checks": [check]}));
    p.outside("touch src/go").ok();
    failed("no_contract", caller.result());
    assert_eq!(p.status()["checks"][0]["state"], "not-run");
}

#[test]
fn too_many_at_once_are_refused() {
    let p = started();
    let most = p.ok(json!({"op": "hello"}))["limits"]["verifications"].as_u64().unwrap();
    let mut callers: Vec<_> = (0..most).map(|_| p.begin(json!({"op": "verify", "command": "sleep 600"}))).collect();
    callers.iter_mut().for_each(|caller| drop(caller.event("running")));
    p.refused("limit_exceeded", json!({"action": "verify", "command": "true"}));
    drop(callers);
    eventually("there is room", || p.ask(json!({"action": "verify", "command": "true"})).get("error").is_none());
}

#[test]
fn a_check_is_held_to_the_rules_and_told_what_was_refused() {
    let p = started();
    let verification = p.verify("echo x > README.md; echo x > ../outside; true");
    assert_eq!(p.read("README.md"), "read me\n");
    assert!(!p.base.join("outside").exists());
    mentions(&verification["hint"], "README.md");
}

#[test]
fn a_check_is_no_operator() {
    let p = started();
    mentions(&p.verify("safe-workflow close --force")["output"], "only the operator");
    assert_eq!(p.status()["contract"]["status"], "failed");
}

#[test]
fn a_check_has_the_guards_environment_without_its_secrets() {
    let p = Project::unguarded(Who::Root);
    let script = r#"safe-workflow call '{"action": "start", "title": "t", "goal": "g"}' > /dev/null
        FLAVOUR=callers safe-workflow call '{"action": "verify", "command": "echo $FLAVOUR/$MY_API_KEY/$db_password/"}'"#;
    let mut command = p.confined(ALLOW, script);
    command.envs([("FLAVOUR", "guards"), ("MY_API_KEY", "k"), ("db_password", "p")]).run().ok().says("guards///");
}

#[test]
fn it_needs_a_contract_and_a_guard() {
    let mut p = Project::new(ALLOW);
    p.refused("no_contract", json!({"action": "verify", "command": "touch ran"}));
    p.start(json!({}));
    p.stop();
    p.sw(&["verify", "touch ran"]).exits(1).says("no guard is running").says("safe-workflow run");
    failed("no_guard", p.call(json!({"action": "status"})));
    assert!(!p.exists("ran"));
}
