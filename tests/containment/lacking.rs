//! Machines that lack something: an error that names the fix, or a fallback that says what is lost.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Run, Scratch, Who, bind, eventually};
use crate::verify::START;
use crate::{SECRET, as_root_and_user, has_straggler, project, straggler, text};

as_root_and_user!(
    without_dev_fuse_nothing_runs,
    without_namespaces_run_refuses_and_points_to_mount,
    without_namespaces_a_check_is_unconfined_but_still_ended,
    doctor_passes_on_a_good_machine,
);

/// The named finding's status and fix.
fn finding(report: &Value, name: &str) -> (String, String) {
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
    (found["status"].as_str().unwrap().into(), found["fix"].as_str().unwrap_or_default().into())
}

/// The kernel gives no user namespace to a process in a chroot. This one is a copy of the test's own mounts.
fn in_chroot(s: &Scratch, args: &[&str]) -> Command {
    if std::fs::create_dir("/run/root").is_ok() {
        bind("/", "/run/root");
    }
    let id = s.who.id().to_string();
    let mut command = s.command_as(Who::Root, "unshare");
    command.args(["--root=/run/root", "--setuid", &id, "--setgid", &id, "safe-workflow", "-C", text(&s.ws)]).args(args);
    command
}

fn without_dev_fuse_nothing_runs(who: Who) {
    let s = project(who);
    bind("/dev/null", "/dev/fuse");
    s.run(&[], "echo it ran").exits(125).says("/dev/fuse").says("--device /dev/fuse").never_says("it ran");
    s.sw(&["mount"]).exits(1).says("--device /dev/fuse");
    let (status, fix) = finding(&s.sw(&["doctor", "--json"]).exits(1).json(), "fuse");
    assert!(status == "failed" && fix.contains("modprobe fuse"), "{fix}");
}

fn without_namespaces_run_refuses_and_points_to_mount(who: Who) {
    let s = project(who);
    let output = in_chroot(&s, &["run", "--", "echo", "it ran"]).run().exits(125).never_says("it ran");
    output.says("cannot make a user namespace").says("safe-workflow mount").never_says("Guarding");
    let report = in_chroot(&s, &["doctor", "--json"]).run().exits(1).json();
    assert_eq!(finding(&report, "namespaces").0, "failed");
    assert_eq!(finding(&report, "mount").0, "ok");
}

fn without_namespaces_a_check_is_unconfined_but_still_ended(who: Who) {
    let s = project(who);
    let mut guard = in_chroot(&s, &["mount", "--foreground"]).start();
    guard.wait_for("Guarding ");
    in_chroot(&s, &["start", "a task"]).run().ok();
    let request = json!({"action": "verify", "command": format!("{}; sleep 100", straggler(&s)), "timeoutMs": 2000});
    let mut call = in_chroot(&s, &["call", &request.to_string()]).start();
    eventually("the question says so", || in_chroot(&s, &["pending"]).run().ok().stdout.contains("unconfined"));
    in_chroot(&s, &["approve", "1"]).run().ok();
    eventually("the check runs", || has_straggler(&s));
    assert_eq!(call.wait().ok().json()["verification"]["passed"], false);
    eventually("the check's processes are gone", || !has_straggler(&s));
}

fn doctor_passes_on_a_good_machine(who: Who) {
    let s = project(who);
    let report = s.sw(&["doctor", "--json"]).ok().json();
    for name in ["fuse", "namespaces", "proc", "run", "mount", "bwrap"] {
        assert_eq!(finding(&report, name).0, "ok", "{report}");
    }
    assert_eq!(finding(&report, "user").0, if who == Who::Root { "warning" } else { "ok" });
    assert!(!s.exists(".dsh-safe-workflow") && s.home.read_dir().unwrap().next().is_none());
}

#[test]
fn doctor_names_the_package_that_a_plain_users_mount_needs() {
    let s = project(Who::User);
    let output = s.command(crate::support::BINARY).args(["doctor"]).env("PATH", only(&s, "true")).run().ok();
    output.says("install the fuse3 package").says("Install the bubblewrap package");
}

/// A directory that holds just one program.
fn only(s: &Scratch, program: &str) -> std::path::PathBuf {
    s.sh(&format!("mkdir ../bin && ln -s $(type -P {program}) ../bin")).ok();
    s.base.join("bin")
}

#[test]
fn with_a_masked_proc_run_goes_on_and_says_what_is_lost() {
    let s = project(Who::User);
    // As container engines do.
    bind("/dev/null", "/proc/keys");
    let neighbour = s.command("sleep").arg("100").start();
    let pid = neighbour.pid();
    let script =
        format!("cat /proc/{pid}/comm /proc/{pid}/cwd/.netrc /proc/{pid}/root$PWD/.netrc .netrc; kill -0 {pid}");
    let output = s.run(&["--approval-mode", "allow"], &script).fails().says("No such process").never_says(SECRET);
    assert_eq!(output.stdout, "sleep\n");
    assert_eq!(output.stderr.lines().filter(|line| line.contains("no fresh /proc")).count(), 1);

    let verify =
        format!("safe-workflow call '{START}' && safe-workflow verify '! touch ../beside' && ! safe-workflow gc");
    s.run(&["--approval-mode", "allow"], &verify).ok();
    let (status, fix) = finding(&s.sw(&["doctor", "--json"]).ok().json(), "proc");
    assert!(status == "warning" && fix.contains("systempaths=unconfined"), "{fix}");
}
