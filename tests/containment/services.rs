//! Sockets of services that would act for the command. Each is a listener of the test's own, in its private `/run`,
//! its scratch home or its scratch `TMPDIR`.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};

use crate::support::{Run, Scratch, Who};
use crate::{as_root_and_user, project, running, text};

as_root_and_user!(
    sockets_from_outside_are_out_of_reach_and_the_agents_own_work,
    a_variable_hides_its_socket_unless_that_is_opened,
    abstract_sockets_from_outside_are_cut_off,
    shared_memory_and_queues_are_the_commands_own,
    other_guards_are_out_of_reach,
    the_runtime_directory_is_private_but_keeps_programs,
);

/// Prints each of its arguments that accepts a connection. `@` begins an abstract name.
const REACH: &str = "python3 -c '
import socket, sys
for name in sys.argv[1:]:
    if socket.socket(socket.AF_UNIX).connect_ex(name.replace(\"@\", \"\\0\")) == 0: print(name)'";

fn listen(s: &Scratch, path: &Path) -> UnixListener {
    s.mkdir(path.parent().unwrap());
    let listener = UnixListener::bind(path).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).unwrap();
    listener
}

fn sockets_from_outside_are_out_of_reach_and_the_agents_own_work(who: Who) {
    let s = project(who);
    let (id, temporary) = (who.id(), s.mkdir(s.base.join("tmp")));
    let sockets = [
        PathBuf::from("/run/docker.sock"),
        "/run/podman/podman.sock".into(),
        "/run/containerd/containerd.sock".into(),
        "/run/systemd/private".into(),
        "/run/dbus/system_bus_socket".into(),
        format!("/run/user/{id}/bus").into(),
        format!("/run/user/{id}/systemd/private").into(),
        s.home.join(".docker/run/docker.sock"),
        temporary.join(format!("tmux-{id}/default")),
        temporary.join("vscode-ipc-1.sock"),
        temporary.join("ssh-abcdef/agent.1"),
        temporary.join(format!("codex-daemon-{id}/socket")),
        s.home.join("project/daemon.sock"),
        "/run/postgresql/.s.PGSQL.5432".into(),
    ];
    let _listeners = sockets.each_ref().map(|path| listen(&s, path));
    let script = format!("{REACH} {}", sockets.each_ref().map(|path| text(path)).join(" "));
    assert_eq!(s.sh(&script).ok().stdout.lines().count(), sockets.len());
    let run = |flags: &[&str], script: &str| s.confined(flags, script).env("TMPDIR", &temporary).run().ok().stdout;
    assert_eq!(run(&[], &script), "");
    assert_eq!(run(&["--writable", "/run/docker.sock"], &script), "/run/docker.sock\n");

    let own = "python3 -c '
import os, socket
for name in [os.environ[\"TMPDIR\"] + \"/own\", \"own\", \"\\0own\" + os.getcwd()]:
    (server := socket.socket(socket.AF_UNIX)).bind(name), server.listen(), socket.socket(socket.AF_UNIX).connect(name)'";
    run(&[], own);

    let (far, system) = (Scratch::of(who), crate::own_directory("/mnt"));
    let later = [temporary.join("later.sock"), far.base.join("later.sock"), system.join("later.sock")];
    let script = format!("echo ready; read; {REACH} {}", later.each_ref().map(|path| text(path)).join(" "));
    let mut agent = s.confined(&[], &script).env("TMPDIR", &temporary).start();
    agent.wait_for("ready\n");
    let _listeners = later.each_ref().map(|path| listen(&s, path));
    assert_eq!(agent.wait().ok().stdout, "ready\n");
}

fn shared_memory_and_queues_are_the_commands_own(who: Who) {
    let s = project(who);
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWIPC).unwrap();
    let (make, count) = ("ipcmk -M 4096 -Q -S 1 >/dev/null", "ipcs | grep -c ^0x");
    assert_eq!(s.sh(&format!("{make}; {count}")).ok().stdout, "3\n");
    assert_eq!(s.run(&[], &format!("{count}; ipcrm -a; {make}; {make}; {count}")).ok().stdout, "0\n6\n");
    assert_eq!(s.sh(count).ok().stdout, "3\n");
}

fn a_variable_hides_its_socket_unless_that_is_opened(who: Who) {
    let s = project(who);
    let path = s.base.join("engine.sock");
    let (_listener, path) = (listen(&s, &path), text(&path));
    let run = |flags: &[&str]| {
        let mut run = s.confined(flags, &format!("echo \"[$DOCKER_HOST]\"; {REACH} {path}"));
        run.env("DOCKER_HOST", format!("unix://{path}")).run().ok().stdout
    };
    assert_eq!(run(&[]), "[]\n");
    assert_eq!(run(&["--writable", path]), format!("[unix://{path}]\n{path}\n"));
}

fn abstract_sockets_from_outside_are_cut_off(who: Who) {
    let s = project(who);
    let name = text(&s.base);
    let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let script = format!("{REACH} @{name}");
    assert_eq!(s.sh(&script).ok().stdout, format!("@{name}\n"));
    // Landlock's interface 6 is the first that can. Before it, the documented limit is what must hold.
    let version = s.sh("python3 -c 'import ctypes; print(ctypes.CDLL(None).syscall(444, None, 0, 1))'").ok().stdout;
    let can_scope = version.trim().parse::<i32>().unwrap() >= 6;
    assert_eq!(s.run(&[], &script).ok().stdout.is_empty(), can_scope);
}

fn other_guards_are_out_of_reach(who: Who) {
    let s = project(who);
    let other = s.mkdir(s.base.join("other"));
    let (other_run, _) = running(&s, &["-C", text(&other)], "echo $SAFE_WORKFLOW_SOCKET; echo ready; read");
    let script = format!("{REACH} {}", other_run.stdout().lines().next().unwrap());
    assert_ne!(s.sh(&script).ok().stdout, "");
    assert_eq!(s.run(&[], &script).ok().stdout, "");
    s.run(&[], &format!("{REACH} $SAFE_WORKFLOW_SOCKET; ! mv ${{SAFE_WORKFLOW_SOCKET%/*}}{{,.old}}"))
        .ok()
        .says(".sock\n");
}

fn the_runtime_directory_is_private_but_keeps_programs(who: Who) {
    let s = project(who);
    let runtime = s.mkdir(s.base.join("runtime"));
    s.write(runtime.join("secret"), "").mkdir(runtime.join("versions"));
    s.write(s.home.join("tool/bin/tool"), "#!/bin/sh\necho found\n");
    let setup =
        "chmod +x ~/tool/bin/tool; export XDG_RUNTIME_DIR=$(realpath ../runtime); ln -s ~/tool ../runtime/versions/1";
    let inside = "tool; touch $XDG_RUNTIME_DIR/mine; ls $XDG_RUNTIME_DIR";
    let output =
        s.sh(&format!("{setup}; PATH=$XDG_RUNTIME_DIR/versions/1/bin:$PATH safe-workflow run -- sh -c '{inside}'"));
    assert_eq!(output.ok().stdout, "found\nmine\nversions\n");
    assert!(!s.exists(runtime.join("mine")));
}
