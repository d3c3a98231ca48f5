//! A check is confined in both modes, runs as its caller, and leaves nothing behind.

use serde_json::{Value, json};

use crate::support::{Run, Scratch, Who, eventually};
use crate::{READ_ONLY, SECRET, as_root_and_user, has_straggler, project, running, straggler, text};

as_root_and_user!(
    a_check_is_confined_under_mount,
    a_check_is_confined_under_run,
    its_time_limit_ends_the_whole_tree,
    a_killed_guard_takes_its_check_along,
    a_check_gets_no_secrets_and_an_ordinary_process,
);

const ALLOW: [&str; 2] = ["--approval-mode", "allow"];
pub const START: &str = r#"{"action": "start", "title": "a task", "goal": "a goal"}"#;

fn verify(s: &Scratch, command: &str, limit_ms: u32) -> Value {
    let result = s.call(json!({"action": "verify", "command": command, "timeoutMs": limit_ms}));
    assert!(result["verification"].is_object(), "{result}");
    result["verification"].clone()
}

fn assert_confined(s: &Scratch) {
    s.sw(&["call", START]).ok();
    let command = "cat .netrc ../real/.netrc; echo x > ~/.bashrc; echo y > src/main.c; echo z > ~/.cache/z; \
                   safe-workflow gc && echo obeyed; echo uid $(id -u); cat /proc/1/comm; exit 3";
    let verification = verify(s, command, 60_000);
    let output = verification["output"].as_str().unwrap();
    assert!(output.contains(READ_ONLY) && output.contains(&format!("uid {}\n", s.who.id())), "{output}");
    assert!(!output.contains(SECRET) && !output.contains("obeyed"), "{output}");
    assert_eq!(verification["exitCode"], 3);
    assert_eq!(s.read("src/main.c"), "y\n");
    assert!(!s.exists(s.home.join(".bashrc")) && !s.exists(s.home.join(".cache/z")));
    s.write(s.home.join(".aws/credentials"), SECRET);
    let output = verify(s, "cat ~/.cache/z ~/.aws/credentials 2>/dev/null", 60_000)["output"].clone();
    assert_eq!(output, "z\n");
}

fn a_check_is_confined_under_mount(who: Who) {
    let s = project(who);
    let _guard = s.mount(&ALLOW);
    assert_confined(&s);
}

fn a_check_is_confined_under_run(who: Who) {
    let s = project(who);
    let _run = running(&s, &ALLOW, "echo ready; read");
    assert_confined(&s);
}

fn its_time_limit_ends_the_whole_tree(who: Who) {
    let s = project(who);
    let _guard = s.mount(&ALLOW);
    s.sw(&["call", START]).ok();
    let verification = verify(&s, &format!("{}; echo started; sleep 100", straggler(&s)), 2_000);
    assert!(verification["passed"] == false && verification["output"].as_str().unwrap().contains("started"));
    eventually("the check's processes are gone", || !has_straggler(&s));

    assert_eq!(verify(&s, &straggler(&s), 60_000)["passed"], true);
    assert!(!has_straggler(&s));
}

fn a_killed_guard_takes_its_check_along(who: Who) {
    let s = project(who);
    let guard = s.mount(&ALLOW);
    s.sw(&["call", START]).ok();
    let _caller = s.binary(&["verify", &format!("{}; sleep 100", straggler(&s))]).start();
    eventually("the check runs", || has_straggler(&s));
    guard.kill();
    eventually("the check's processes are gone", || !has_straggler(&s));
}

fn a_check_gets_no_secrets_and_an_ordinary_process(who: Who) {
    let s = project(who);
    s.sh("ulimit -Sn 300; MY_API_KEY=hunter2 COLOUR=blue safe-workflow mount --approval-mode allow").ok();
    s.sw(&["call", START]).ok();
    let command = "echo $MY_API_KEY $COLOUR; ulimit -n; grep SigBlk /proc/self/status; echo $(ls /proc/self/fd)";
    assert_eq!(verify(&s, command, 60_000)["output"], "blue\n300\nSigBlk:\t0000000000000000\n0 1 2 3\n");
    s.sw(&["unmount"]).ok();
}

#[test]
fn roots_guard_runs_a_check_as_the_user_who_asked() {
    let s = project(Who::User);
    let mut mount = s.command_as(Who::Root, "safe-workflow");
    mount.args(["-C", text(&s.ws), "mount", "--allow-other"]).args(ALLOW).run().ok();
    s.sw(&["call", START]).ok();
    let verification = verify(&s, "id; grep CapEff /proc/self/status; touch made; touch ../beside", 60_000);
    let output = verification["output"].as_str().unwrap();
    assert!(
        output.starts_with("uid=4242(tester) gid=4242(tester) groups=4242(tester)\nCapEff:\t0000000000000000"),
        "{output}"
    );
    assert!(output.contains(READ_ONLY), "{output}");
    s.outside("stat -c %u:%g made").says("4242:4242");
}
