//! The container that holds only the agent.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::engine::{CHECKOUT, Engine, SECRET};
use crate::support::{Process, Run, USER_ID, eventually};

/// All that the Compose file grants, and no more.
fn least_privilege() -> Vec<String> {
    let compose = std::fs::read_to_string(format!("{CHECKOUT}/docker/compose.yaml")).unwrap();
    let added = compose.split("cap_add:\n").nth(1).unwrap().lines().map_while(|line| line.trim().strip_prefix("- "));
    let fixed = [
        "--device=/dev/fuse",
        "--security-opt=apparmor=unconfined",
        "--security-opt=no-new-privileges",
        "--cap-drop=ALL",
    ];
    assert!(compose.contains("seccomp=./seccomp.json"));
    let seccomp = format!("--security-opt=seccomp={CHECKOUT}/docker/seccomp.json");
    fixed.map(String::from).into_iter().chain([seccomp]).chain(added.map(|name| format!("--cap-add={name}"))).collect()
}

fn container(e: &Engine, flags: &[String], rules: &[&str], script: &str) -> Command {
    let mut run = e.client("podman");
    run.args(["run", "--rm", "--interactive", "--name=agent", &e.volume()]).args(flags).arg("safe-workflow");
    run.args(rules).args(if rules.is_empty() { &[][..] } else { &["--"] }).args(["bash", "-c", script]);
    run
}

fn started(e: &Engine, rules: &[&str], script: &str) -> Process {
    let mut agent = container(e, &least_privilege(), rules, script).start();
    agent.wait_for("ready\n");
    agent
}

#[test]
fn the_seccomp_profile_lets_an_agents_own_sandbox_start_and_refuses_the_keyring() {
    let e = Engine::new();
    let script = "bwrap --ro-bind / / --bind $PWD $PWD sh -c 'echo y > src/main.c' && perl -e '
        print syscall(`uname -m` =~ /x86/ ? 250 : 219, 0, -2, 1), qq( $!)'";
    container(&e, &least_privilege(), &[], script).run().ok().says("-1 Operation not permitted");
    assert_eq!(e.s.read("src/main.c"), "y\n");
}

#[test]
fn it_refuses_allows_and_can_be_undone_once_the_container_is_gone() {
    let e = Engine::new();
    let before = e.s.tree();
    let script = "cat .netrc; echo x > README.md; sed -i s/int/long/ src/main.c; mkdir src/new; touch src/new/file ~/mine; exit 7";
    let output = container(&e, &least_privilege(), &["--allow", "src/**"], script).run().exits(7);
    output.says("Operation not permitted").never_says(SECRET).never_says("Permission denied").says("M src/main.c");
    assert_eq!((e.s.read("src/main.c"), e.s.read("README.md")), ("long main;\n".into(), "read me\n".into()));
    for path in ["src/main.c", "src/new", "src/new/file", ".dsh-safe-workflow/audit.jsonl"] {
        let found = e.s.real.join(path).metadata().unwrap();
        assert_eq!((found.uid(), found.gid()), (USER_ID, USER_ID), "{path}");
    }

    e.podman(&["container", "exists", "agent"]).fails();
    e.s.sw(&["restore", "start"]).ok();
    e.s.tree().assert_same(&before);
}

#[test]
fn a_volume_keeps_history_out_of_the_project_and_away_from_the_agent() {
    let e = Engine::new();
    let before = e.s.tree();
    let flags = [least_privilege(), vec![HISTORY.into()]].concat();
    let output = container(&e, &flags, &[], "rm README.md; ls $SAFE_WORKFLOW_VOLUME/").run();
    output.says("Permission denied").never_says("inside the workspace");
    assert_undone_from_the_volume(&e);
    e.s.tree().assert_same(&before);
}

const HISTORY: &str = "--volume=safe-workflow-history:/var/lib/safe-workflow/stores";

fn assert_undone_from_the_volume(e: &Engine) {
    e.s.sh("rm -r .dsh-safe-workflow").ok();
    e.podman(&["run", "--rm", &e.volume(), HISTORY, "--entrypoint=safe-workflow", "safe-workflow", "undo"]).ok();
}

#[test]
fn the_agent_is_unprivileged_and_cannot_lift_the_guard() {
    let e = Engine::new();
    let attempts = [
        "umount -l /workspace",
        "unshare -Urm umount -l /workspace",
        "kill -0 1",
        "safe-workflow unmount",
        "safe-workflow gc",
    ];
    let attempts = attempts.map(|attempt| format!("{attempt} && echo obeyed")).join("; ");
    let script =
        format!("{attempts}; cat .netrc /proc/*/fd/*/.netrc; id -u; grep -E '^(CapPrm|NoNewPrivs)' /proc/self/status");
    let output = container(&e, &least_privilege(), &[], &script).run().ok();
    assert_eq!(output.stdout, "4242\nCapPrm:\t0000000000000000\nNoNewPrivs:\t1\n");
}

#[test]
fn the_person_answers_with_exec_and_edits_from_the_host_show_up() {
    let e = Engine::new();
    let script = "cat README.md; echo ready; until grep -q again README.md; do sleep 0.05; done; echo y > src/main.c";
    let mut agent = started(&e, &["--ask", "src/**"], script);
    e.s.write("README.md", "read me again\n");
    agent.wait_for("question 1 waits");
    e.podman(&["exec", "--user=4242", "agent", "safe-workflow", "approve", "1"]).exits(1);
    e.podman(&["exec", "agent", "safe-workflow", "approve", "1"]).ok();
    agent.wait().ok();
    assert_eq!(e.s.read("src/main.c"), "y\n");
}

#[test]
fn a_check_is_confined_and_runs_as_the_agent() {
    let e = Engine::new();
    let script = r#"safe-workflow call '{"action": "start", "title": "t", "goal": "g"}' > /dev/null
                    safe-workflow call '{"action": "verify", "command": "id -u; echo $HOME; touch ~/x 2>&1 | grep -o Read-only"}'"#;
    let result = container(&e, &least_privilege(), &["--approval-mode", "allow"], script).run().ok().json();
    assert_eq!(result["verification"]["output"], "4242\n/home/agent\nRead-only\n");
}

#[test]
fn signals_are_forwarded_and_no_process_sees_the_unmount() {
    let e = Engine::new();
    let lurker = "setsid -f bash -c 'trap \"\" TERM; cd /; while :; do echo x > /workspace/README.md; sleep 0.001; done' 2>/dev/null";
    let traps = "trap 'echo got INT' INT; trap 'echo last > src/main.c; exit 3' TERM";
    let mut agent =
        started(&e, &["--allow", "src/**"], &format!("{lurker}; {traps}; echo ready; while :; do sleep 0.05; done"));
    e.podman(&["kill", "--signal=INT", "agent"]).ok();
    agent.wait_for("got INT");
    e.podman(&["stop", "--time=30", "agent"]).ok();
    agent.wait().exits(3).says("Unmounted /workspace");
    assert_eq!((e.s.read("src/main.c"), e.s.read("README.md")), ("last\n".into(), "read me\n".into()));
}

#[test]
fn with_a_terminal_ctrl_c_reaches_the_command_once_and_not_the_guard() {
    let e = Engine::new();
    let flags = [least_privilege(), vec!["--tty".into()]].concat();
    let script = "trap 'echo y >> src/count' INT; echo ready; until [ -e src/count ]; do sleep 0.05; done; sleep 0.3; cat .netrc";
    let mut agent = container(&e, &flags, &[], script).start();
    agent.wait_for("ready");
    agent.send_line("\x03");
    agent.wait_for("Unmounted");
    agent.wait().refused();
    assert_eq!(e.s.read("src/count"), "y\n");
}

#[test]
fn a_dead_guard_ends_the_container() {
    let e = Engine::new();
    let mut agent = started(&e, &[], "echo ready; sleep 100");
    let guard = "$(grep -lx safe-workflow /proc/[0-9]*/comm | cut -d/ -f3)";
    e.podman(&["exec", "agent", "bash", "-c", &format!("kill -9 {guard}")]);
    agent.wait().exits(137).says("the guard ended");
}

#[test]
fn a_container_that_lacks_something_stops_with_the_exact_flags() {
    let e = Engine::new();
    let refused = |flags: &[&str], rules: &[&str], fix: &str| {
        let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
        container(&e, &flags, rules, "echo it ran").run().exits(125).says(fix).never_says("it ran");
    };
    let [device, capability, apparmor] =
        ["--device=/dev/fuse", "--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"];
    refused(&[apparmor], &[], "Add these flags: --device /dev/fuse --cap-add SYS_ADMIN\n");
    refused(&[apparmor, device], &[], "Add these flags: --cap-add SYS_ADMIN\n");
    refused(&[apparmor, capability], &[], "Add these flags: --device /dev/fuse\n");
    refused(&[apparmor, device, capability, "--user=4242"], &[], "Add --user 0");
    refused(&[apparmor, device, capability, "--env=AGENT_UID=0"], &[], "would run as root");
    refused(&[apparmor, device, capability], &["--allow", "src/["], "src/[");
}

#[test]
fn the_compose_file_runs_it() {
    let e = Engine::new();
    // Compose makes a bridge, which must not be the machine's.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    let offline = e.s.base.join("offline.yaml");
    let command = r#"["--allow", "src/**", "--", "bash", "-c", "cat .netrc; echo y > src/main.c"]"#;
    e.s.write(
        &offline,
        format!("services: {{agent: {{command: {command}}}}}\nnetworks: {{default: {{internal: true}}}}\n"),
    );
    let mut compose = e.client("podman-compose");
    compose.args(["-p", "test", "-f", &format!("{CHECKOUT}/docker/compose.yaml"), "-f"]).arg(offline);
    compose.args(["up", "--no-build", "--detach"]).env("WORKSPACE", &e.s.ws).run().ok().says("exit code: 0");
    assert_eq!(e.podman(&["wait", "test_agent_1"]).ok().stdout, "0\n");
    eventually("its output is logged", || e.podman(&["logs", "test_agent_1"]).stdout.contains("read .netrc by cat"));
    assert_eq!(e.s.read("src/main.c"), "y\n");
    e.podman(&["rm", "test_agent_1"]).ok();
    assert_undone_from_the_volume(&e);
    assert_eq!(e.s.read("src/main.c"), "int main;\n");
}
