//! Clients that stall, vanish or crowd in hurt nobody else.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use serde_json::json;

use crate::kit::{ALLOW, Project, failed, mentions, succeeded};
use crate::support::{Run, Who, eventually};

fn threads(p: &Project) -> Vec<std::path::PathBuf> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", p.guard.as_ref().unwrap().process.pid())).unwrap();
    tasks.map(|task| task.unwrap().path()).collect()
}

#[test]
fn agents_cannot_lock_the_operator_out_and_a_silent_one_makes_room() {
    let p = Project::new(&["--allow-other"]);
    let most = p.ok(json!({"op": "hello"}))["limits"]["agentConnections"].to_string();
    let script = "import socket, sys\nheld = []\nfor _ in range(int(sys.argv[2])):\n    held.append(socket.socket(socket.AF_UNIX))\n    \
                  held[-1].connect(sys.argv[1])\nprint('holding', flush=True)\ninput()";
    let mut crowd =
        p.command_as(Who::User, "/usr/bin/python3").args(["-c", script]).arg(p.socket_path()).arg(&most).start();
    crowd.wait_for("holding");
    let call = || p.command_as(Who::User, "safe-workflow").args(["call", r#"{"action": "status"}"#]).run().json();
    mentions(&failed("limit_exceeded", call()), &most);
    p.sw(&["status"]).ok();
    eventually("a silent connection makes room", || {
        std::thread::sleep(Duration::from_millis(500));
        call().get("error").is_none()
    });
}

#[test]
fn the_operators_connections_are_limited_too() {
    let p = Project::new(&[]);
    let mut first = p.connect();
    let most = first.ask(json!({"op": "hello"}))["limits"]["operatorConnections"].as_u64().unwrap();
    let held: Vec<_> = (1..most).map(|_| p.connect()).collect();
    failed("limit_exceeded", p.connect().result());
    succeeded(first.ask(json!({"op": "status"})));
    drop(held);
    eventually("there is room", || p.sw(&["status"]).code == 0);
}

#[test]
fn clients_that_stall_in_sending_or_in_reading_are_dropped_while_others_are_served() {
    let p = Project::new(ALLOW);
    p.start(json!({}));
    let mut half_a_line = p.connect();
    half_a_line.write("{\"action\": \"sta");
    let mut deaf = p.connect();
    deaf.write("{\"op\":\"hello\"}\n".repeat(2_000));
    let _deaf_to_output = p.begin(json!({"op": "verify", "command": "yes"}));

    p.sh("echo b > src/a.txt").ok();
    p.ok(json!({"action": "checkpoint"}));
    assert_eq!(p.verify("true")["passed"], true);

    mentions(&failed("limit_exceeded", half_a_line.result()), "not finished");
    assert_eq!(half_a_line.line(), None);
    let wait_a_little = || std::thread::sleep(Duration::from_millis(100));
    eventually("the deaf client is dropped", || (wait_a_little(), deaf.stream.write_all(b"\n").is_err()).1);
    eventually("its check is cancelled", || (wait_a_little(), p.logged("verification/cancelled").len() == 1).1);
}

#[test]
fn clients_that_vanish_leave_no_thread_and_no_descriptor() {
    let p = Project::new(&[]);
    p.start(json!({}));
    let descriptors = || std::fs::read_dir(threads(&p)[0].join("fd")).unwrap().count();
    let before = (threads(&p).len(), descriptors());
    for line in [
        "",
        "{\"act",
        "{\"action\":\"status\"}\n",
        "{\"op\":\"subscribe\"}\n",
        "{\"action\":\"verify\",\"command\":\"true\"}\n",
    ]
    .repeat(40)
    {
        // The guard may have refused it already, since the last ones are still being cleared away.
        p.connect().stream.write_all(line.as_bytes()).ok();
    }
    eventually("they are cleared away", || threads(&p).len() <= before.0 && descriptors() <= before.1);
    eventually("the guard serves", || p.sw(&["status"]).code == 0);
    p.questions(0);
}

#[test]
fn an_idle_guard_never_wakes() {
    let p = Project::new(&["--ask", "docs/**"]);
    let mut watch = p.connect();
    watch.ask(json!({"op": "subscribe", "showsQuestions": true, "activity": true}));
    p.sh("echo b > src/a.txt; touch docs/new").refused();
    let wakeups = || {
        let statuses = threads(&p).into_iter().filter_map(|task| std::fs::read_to_string(task.join("status")).ok());
        statuses
            .map(|status| status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>())
            .collect::<Vec<_>>()
    };
    eventually("no thread runs for two seconds", || {
        let before = wakeups();
        std::thread::sleep(Duration::from_secs(2));
        wakeups() == before
    });
}

#[test]
fn the_socket_is_private_unless_others_are_allowed_and_goes_with_the_guard() {
    let mut p = Project::new(&[]);
    let socket = p.socket_path();
    assert_eq!(socket.metadata().unwrap().mode() & 0o777, 0o600);
    let mut as_user = p.command_as(Who::User, "safe-workflow");
    as_user.current_dir("/").arg("-C").arg(&p.ws).arg("status").run().exits(1);
    p.stop();
    assert!(!socket.exists());
}
