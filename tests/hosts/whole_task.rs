//! One task from start to close, on each version of DSH, in each mode.

use serde_json::json;

use crate::dsh::{Dsh, Session, bash, start};
use crate::support::{Scratch, Who, eventually};
use crate::{SECRET, next_question, project};

on_both_versions!(under_run, under_run_as_a_plain_user, under_mount);

fn under_run(version: &str) {
    let s = project(Who::Root);
    whole_task(&s, Dsh::new(&s, version).with_person().under_run(&[]));
}

fn under_run_as_a_plain_user(version: &str) {
    let s = project(Who::User);
    whole_task(&s, Dsh::new(&s, version).with_person().under_run(&[]));
}

fn under_mount(version: &str) {
    let s = project(Who::Root);
    whole_task(&s, Dsh::new(&s, version).with_person().under_mount(&[]));
}

fn whole_task(s: &Scratch, mut dsh: Session) {
    let before = s.tree();

    // The contract leaves write and edit ungated, so the person approves its scope.
    let sent =
        dsh.send("safe_workflow", start(json!({"checks": ["grep -qx new src/a.txt"], "requireApprovalFor": ["bash"]})));
    dsh.dialog("src/**").approve();
    assert_eq!(dsh.result(sent).never_says("refused").json()["contract"]["status"], "active");

    dsh.write("src/b.txt", "b\n").never_says("Error");
    dsh.tool("read", json!({"file_path": "src/a.txt"})).says("old");
    dsh.tool("edit", json!({"file_path": "src/a.txt", "old_string": "old", "new_string": "new"})).never_says("Error");
    assert_eq!((s.read("src/a.txt").as_str(), s.read("src/b.txt").as_str()), ("new\n", "b\n"));
    let good = dsh.workflow(json!({"action": "checkpoint", "label": "good"}))["checkpoint"]["id"].clone();
    let good_tree = s.tree();

    dsh.write("NOTES.md", "x").says("NOTES.md").says("allowedPaths").says("amend");
    let sent = dsh.send("bash", bash("(echo x > README.md; cat .env) 2>/dev/null; true"));
    dsh.dialog("echo x > README.md").approve();
    dsh.result(sent)
        .says("README.md")
        .says("allowedPaths")
        .says(".env")
        .says("cat")
        .says("amend")
        .never_says("hunter2");

    let sent = dsh.send("bash", bash("echo declined > src/declined.txt"));
    dsh.dialog("declined.txt").reject();
    dsh.result(sent).says("Error");
    s.tree().assert_same(&good_tree);

    dsh.delegate(|helper| {
        helper.write("src/helper.txt", "helper\n").never_says("Error");
        helper.write("helper.txt", "x").says("allowedPaths");
        // DSH shows no dialog for a sub-agent, so its question waits in the guard's queue.
        let sent = helper.send("bash", bash("echo x >> README.md; echo broken > src/a.txt"));
        s.sw(&["approve", &next_question(s)]).ok();
        helper.result(sent).says("README.md").says("allowedPaths");
    });
    assert_eq!((s.read("src/a.txt").as_str(), s.read("src/helper.txt").as_str()), ("broken\n", "helper\n"));

    // The job writes only after its own call has returned.
    let job = "until [ -e src/go ]; do sleep 0.05; done; echo x 2>/dev/null > late.txt; echo job > src/job.txt";
    let sent = dsh.send("bash", json!({"command": job, "description": "Wait", "run_in_background": true}));
    dsh.dialog("late.txt").approve();
    dsh.result(sent).never_says("Error");
    let released = dsh.write("src/go", "");
    eventually("the job ends", || s.exists("src/job.txt") && s.read("src/job.txt") == "job\n");
    let later = dsh.tool("read", json!({"file_path": "src/job.txt"})).says("job");
    assert_eq!([released, later].iter().filter(|result| result.0.contains("late.txt")).count(), 1);
    assert!(!s.exists("late.txt"));

    // The person approved this check with the contract, so it is not asked about again.
    assert_eq!(dsh.workflow(json!({"action": "verify"}))["verification"]["passed"], false);
    assert_eq!(dsh.workflow(json!({"action": "close"}))["error"]["code"], "unverified");

    let sent = dsh.send("safe_workflow", json!({"action": "restore", "checkpointId": good}));
    dsh.dialog(good.as_str().unwrap()).approve();
    assert!(dsh.result(sent).json()["undoCheckpointId"].is_string());
    s.tree().assert_same(&good_tree);

    assert_eq!(dsh.workflow(json!({"action": "verify"}))["verification"]["passed"], true);
    assert_eq!(dsh.workflow(json!({"action": "close"}))["contract"]["status"], "closed");
    dsh.finish();

    assert_eq!(s.read(".env"), SECRET);
    for kind in ["contract/start", "checkpoint", "denied", "verification", "restore", "contract/close", "session/event"]
    {
        assert!(!s.audit_of(kind).is_empty(), "the log has no {kind}");
    }
    s.sw(&["log", "--verify"]).ok();
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
}
