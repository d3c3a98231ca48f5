//! The guard's questions in DSH's dialog, in its slash command, and in the queue where DSH has nobody to ask.

use serde_json::json;

use crate::dsh::{Dsh, NEW, bash};
use crate::support::{BINARY, Run, Who, eventually};
use crate::{next_question, pending, project};

on_both_versions!(questions_from_the_filesystem, with_nobody_to_ask_the_queue_serves);

fn questions_from_the_filesystem(version: &str) {
    let s = project(Who::Root);
    s.write("docs/a.md", "a\n").write("docs/b.md", "b\n");
    let mut dsh = Dsh::new(&s, version).with_person().under_run(&["--ask", "docs/**"]);

    // An open waits while the dialog shows.
    let sent = dsh.send("bash", bash("echo yes >> docs/a.md"));
    dsh.dialog("docs/a.md").approve();
    dsh.result(sent).never_says("not permitted").never_says("try again");
    let sent = dsh.send("bash", bash("echo no >> docs/b.md"));
    dsh.dialog("docs/b.md").reject();
    dsh.result(sent).says("not permitted");
    assert_eq!((s.read("docs/a.md").as_str(), s.read("docs/b.md").as_str()), ("a\nyes\n", "b\n"));

    // A create fails at once. Its result is held until the person has answered.
    let sent = dsh.send("bash", bash("mkdir docs/new; touch src/ended"));
    let dialog = dsh.dialog("docs/new");
    eventually("the command ends", || s.exists("src/ended"));
    dialog.approve();
    dsh.result(sent).says("not permitted").says("safe-workflow: the person approved this, so try again");
    dsh.bash("mkdir docs/new").never_says("not permitted");

    // DSH's own save of a file is one question.
    dsh.tool("read", json!({"file_path": "docs/b.md"}));
    let sent = dsh.send("write", json!({"file_path": "docs/b.md", "content": "saved\n"}));
    dsh.dialog("docs/b.md").approve();
    dsh.result(sent).never_says("Error");
    assert_eq!(s.read("docs/b.md"), "saved\n");

    // One slash command covers the rest.
    let sent = dsh.send("bash", bash("echo more >> docs/a.md; for n in $(seq 200); do echo $n > docs/$n.md; done"));
    let _open = dsh.dialog("/safe-workflow allow");
    dsh.type_command("/safe-workflow").says("docs/a.md");
    dsh.type_command("/safe-workflow allow").says("success").says("docs/**");
    dsh.result(sent).never_says("not permitted");
    assert_eq!(s.read("docs/200.md"), "200\n");
    dsh.type_command("/safe-workflow").says("No question");
    dsh.type_command("/safe-workflow deny").says("error: Usage");
    dsh.type_command("/safe-workflow approve 999").says("error").says("999");
    dsh.finish();
}

fn with_nobody_to_ask_the_queue_serves(version: &str) {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, version).under_run(&["--approval-timeout", "3"]);
    dsh.start(json!({}));
    let sent = dsh.send("bash", bash("touch src/approved"));
    let id = next_question(&s);
    dsh.process.wait_for(&format!("question {id} waits"));
    s.sw(&["approve", &id]).ok();
    dsh.result(sent).never_says("Error");

    dsh.bash("touch src/unanswered").says("Error").never_says("safe-workflow approve");
    assert!(s.exists("src/approved") && !s.exists("src/unanswered"));
    assert_eq!(dsh.finish().stderr.matches("question 2 waits").count(), 1);
}

#[test]
fn a_dialog_outlasts_the_time_limit_and_yields_to_another_answer() {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, NEW).with_person().under_run(&["--approval-timeout", "1"]);
    dsh.start(json!({}));
    let sent = dsh.send("bash", bash("touch src/slow"));
    let _open = dsh.dialog("touch src/slow");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    s.sw(&["approve", &next_question(&s)]).ok();
    dsh.result(sent).never_says("Error");
    assert!(s.exists("src/slow"));

    // The command also widens a yes that was just given.
    let sent = dsh.send("bash", bash("touch src/first"));
    dsh.dialog("touch src/first").approve();
    dsh.result(sent);
    dsh.type_command("/safe-workflow allow").says("success").says("bash");
    dsh.bash("touch src/second");
    assert!(s.exists("src/second"));
}

/// With full access DSH has no sandbox, and rejects every request for approval by itself.
#[test]
fn the_shell_cannot_answer_for_the_person() {
    for under_mount in [false, true] {
        let s = project(Who::Root);
        let (dsh, flags) = (Dsh::new(&s, NEW).env("DSH_PERMISSION_MODE", "danger-full-access"), ["--ask", "docs/**"]);
        let mut dsh = if under_mount { dsh.under_mount(&flags) } else { dsh.under_run(&flags) };
        dsh.bash("mkdir docs").says("not permitted");
        let id = next_question(&s);
        dsh.bash(&format!("safe-workflow --json approve {id}")).says(r#""code":"denied""#);
        let claim = r#"
import json, socket
table = [line.split() for line in open("/proc/self/mounts") if " fuse.safe-workflow " in line]
guard = socket.socket(socket.AF_UNIX)
guard.connect(table[-1][0])
guard.send(b'{"op": "claim-host"}\n')
print(json.loads(guard.makefile().readline())["error"]["code"])"#;
        dsh.bash(&format!("python3 - <<'END'{claim}\nEND")).says("denied");
        assert_eq!(pending(&s), [id]);
    }
}

#[test]
fn a_series_of_dialogs_ends_in_one_for_the_whole_pattern() {
    let s = project(Who::Root);
    s.outside("mkdir docs; cd docs; touch $(seq 200)").ok();
    let mut dsh = Dsh::new(&s, NEW).with_person().under_run(&["--ask", "docs/**"]);
    let sent = dsh.send("bash", bash("for n in $(seq 200); do echo new > docs/$n; done"));
    dsh.dialog("docs/1").approve();
    dsh.dialog("docs/2").approve();
    dsh.dialog("ALL of docs/** for the rest of this task").approve();
    dsh.result(sent).never_says("not permitted");
    assert_eq!(s.read("docs/200"), "new\n");
}

/// As in a container.
#[test]
fn as_another_user_than_the_guard_dsh_works_but_cannot_answer() {
    let s = project(Who::User);
    let dsh = Dsh::new(&s, NEW).with_person();
    dsh.install();
    let mut mount = s.command_as(Who::Root, BINARY);
    let mut guard = mount.args(["mount", "--foreground", "--allow-other", "-C"]).arg(&s.ws).current_dir("/").start();
    guard.wait_for("Guarding ");
    let mut dsh = dsh.plain();
    dsh.start(json!({}));
    let sent = dsh.send("write", json!({"file_path": "src/new.txt", "content": "x"}));
    eventually("root approves", || s.command_as(Who::Root, BINARY).args(["approve", "1"]).run().code == 0);
    dsh.result(sent).never_says("Error");
    dsh.type_command("/safe-workflow allow").says("error");
    dsh.finish().says("questions wait in `safe-workflow watch`");
    assert!(s.exists("src/new.txt"));
}
