//! One guard to a workspace, and none inside another's.

use serde_json::json;

use crate::kit::Project;
use crate::support::{Output, Run, Who};

fn second_guards(p: &Project) -> [Output; 3] {
    [p.ws.clone(), p.ws.join("src"), p.base.clone()]
        .map(|dir| p.binary(&["-C", dir.to_str().unwrap(), "run", "--", "echo", "started"]).run())
}

fn a_second_guard_is_refused_with_the_reason(who: Who) {
    let mut p = Project::unguarded(who);
    let check = |p: &Project, joins: usize| {
        let reasons = ["is guarded already", "is inside", "holds"];
        for (output, reason) in second_guards(p).into_iter().zip(reasons).skip(joins) {
            output.exits(125).says(reason).never_says("started");
        }
        assert!(!p.exists("src/.dsh-safe-workflow") && !p.base.join(".dsh-safe-workflow").exists());
    };
    let mut first = p.confined(&[], "echo ready; read").start();
    first.wait_for("ready");
    // A second run in the same workspace joins the first.
    check(&p, 1);
    first.send_line("");
    first.wait().ok();
    p.restart(&[]);
    check(&p, 0);
    p.sh("echo b > src/a.txt").ok();
}

crate::as_root_and_user!(a_second_guard_is_refused_with_the_reason);

#[test]
fn of_two_nested_guards_that_start_together_one_runs() {
    let p = Project::unguarded(Who::Root);
    let start = |dir: &str| p.binary(&["-C", dir, "run", "--", "sh", "-c", "echo ready; read line"]).start();
    let mut both = [start("."), start("src")];
    crate::support::eventually("each has started or ended", || {
        both.iter_mut().all(|guard| guard.stdout().contains("ready") || !guard.is_running())
    });
    assert_eq!(both.iter().filter(|guard| guard.stdout().contains("ready")).count(), 1);
}

#[test]
fn a_killed_guards_mount_and_socket_stop_nothing() {
    let mut p = Project::new(&[]);
    p.sh("echo b > src/a.txt").ok();
    p.guard.take().unwrap().kill();
    p.restart(&[]);
    p.ok(json!({"action": "status"}));
    p.sh("echo c > src/a.txt").ok();
    p.guard.take().unwrap().kill();
    p.binary(&["-C", p.ws.to_str().unwrap(), "restore", "start"]).current_dir(&p.base).run().ok();
    assert_eq!(p.read("src/a.txt"), "b\n");
    assert!(!p.is_mounted());
}

#[test]
fn another_users_guard_is_in_the_way_only_while_it_lives() {
    let p = Project::unguarded(Who::User);
    let mut command = p.command_as(Who::Root, "safe-workflow");
    let mut roots = command.args(["mount", "--foreground", "-C"]).arg(&p.ws).current_dir(&p.base).start();
    roots.wait_for("Guarding ");
    // As under `run`, the user is to see no mount, and so has only the socket to go by.
    let _keeps_it_serving = std::fs::File::open(&p.ws).unwrap();
    rustix::mount::unmount(&p.ws, rustix::mount::UnmountFlags::DETACH).unwrap();
    let inner = || p.sw(&["-C", "src", "run", "--", "true"]);
    inner().exits(125).says("guarded already");
    roots.signal(rustix::process::Signal::KILL);
    roots.wait();
    assert!(
        std::fs::read_dir("/run/safe-workflow").unwrap().any(|entry| entry
            .unwrap()
            .path()
            .extension()
            .is_some_and(|end| end == "sock"))
    );
    inner().ok();
}

#[test]
fn stop_is_answered_once_the_mount_is_gone_and_the_store_is_free() {
    let p = Project::new(&[]);
    p.sh("echo b > src/a.txt").ok();
    assert_eq!(p.ok(json!({"op": "stop"}))["changes"][0]["path"], "src/a.txt");
    assert!(!p.is_mounted());
    assert!(std::fs::File::open(p.real.join(".dsh-safe-workflow")).unwrap().try_lock().is_ok());
}
