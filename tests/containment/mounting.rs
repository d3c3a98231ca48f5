//! `mount` and `unmount`.

use std::os::unix::fs::MetadataExt;

use rustix::process::Signal;

use crate::support::{Run, Who, eventually};
use crate::{SECRET, as_root_and_user, is_alive, kill, project, running, text};

as_root_and_user!(
    mount_returns_once_it_serves_and_unmount_ends_it,
    mount_names_the_processes_that_bypass_it,
    unmount_succeeds_while_the_workspace_is_in_use,
    a_killed_guard_fails_closed_and_its_mount_is_cleared,
    a_second_guard_is_refused,
);

fn mount_returns_once_it_serves_and_unmount_ends_it(who: Who) {
    let s = project(who);
    // The pipe of a command substitution closes only if the guard lets go of it.
    let mounted = s.sh("echo \"$(safe-workflow mount --json --allow 'src/**' 2>&1 3>&1)\"").ok().json();
    s.sh("echo y > src/main.c; cat .netrc").refused();
    s.sw(&["unmount"])
        .ok()
        .says("M src/main.c")
        .says("read .netrc")
        .says("safe-workflow restore cp-")
        .never_says("lost their place");
    assert!(!s.is_mounted());
    s.sh("cat .netrc").ok().says(SECRET);
    eventually("the guard has ended", || !is_alive(mounted["pid"].as_u64().unwrap() as u32));
    s.sw(&["unmount"]).exits(1).says("is not mounted");
}

fn mount_names_the_processes_that_bypass_it(who: Who) {
    let s = project(who);
    let start = |script: &str| {
        let mut process = s.command("sh").args(["-c", script]).start();
        process.wait_for("ready");
        process
    };
    let inside = start("cd src; echo ready; read x");
    let reader = start("exec 3< README.md; cd /; echo ready; read x");
    let stranger = start("cd /; echo ready; read x");
    let output = s.sh("safe-workflow mount; cd \"$PWD\"; cat .netrc").refused().says("cd \"$PWD\"");
    let output = output.says("which ran this command").never_says(&format!("(pid {})", stranger.pid()));
    output.says(&format!("sh (pid {})", inside.pid())).says(&format!("sh (pid {})", reader.pid()));

    s.sw(&["unmount"]).ok();
    drop((inside, reader));
    s.binary(&["mount", "-C", text(&s.ws)]).current_dir("/").run().ok().never_says("bypass");
}

fn unmount_succeeds_while_the_workspace_is_in_use(who: Who) {
    let s = project(who);
    let mut guard = s.mount(&[]);
    let mut user = s.command("bash").args(["-c", "exec 3>> README.md; echo ready; read; echo late >&3"]).start();
    user.wait_for("ready");
    s.sw(&["unmount"]).ok().says(&format!("bash (pid {})", user.pid()));
    guard.process.wait().ok();
    user.wait().fails();
    assert_eq!(s.read("README.md"), "read me\n");
}

fn a_killed_guard_fails_closed_and_its_mount_is_cleared(who: Who) {
    let s = project(who);
    let ws = text(&s.ws);
    let from_beside = |args: &[&str]| s.binary(&[&["-C", ws], args].concat()).current_dir(&s.base).run();
    for clearing in [&["unmount"][..], &["run", "--", "true"], &["mount"]] {
        s.mount(&[]).kill();
        let mut write = s.command("sh");
        write.args(["-c", "echo x > ws/README.md"]).current_dir(&s.base).run().fails().says("not connected");
        from_beside(clearing).ok();
        assert_eq!(s.sh("cat README.md").ok().stdout, "read me\n");
        assert_eq!(s.is_mounted(), clearing == ["mount"]);
    }
    from_beside(&["unmount"]).ok();

    // From a shell that is still in the dead mount.
    let pid = s.sw(&["mount", "--json"]).ok().json()["pid"].as_u64().unwrap() as u32;
    let mut shell = s.command("bash").args(["-c", "echo ready; read; safe-workflow unmount"]).start();
    shell.wait_for("ready");
    kill(pid, Signal::KILL);
    eventually("the guard is dead", || !is_alive(pid));
    shell.wait().ok().says("dead guard");
    assert!(!s.is_mounted());
}

fn a_second_guard_is_refused(who: Who) {
    let s = project(who);
    let assert_refused = |places: &[&str]| {
        s.sw(&["mount"]).exits(1).says("guarded already");
        for place in places {
            s.run(&["-C", place], "echo it ran").exits(125).says("guarded already").never_says("it ran");
        }
    };
    let guard = s.mount(&[]);
    assert_refused(&[".", "src", ".."]);
    guard.stop();
    let _run = running(&s, &[], "echo ready; read");
    assert_refused(&["src", ".."]);
}

#[test]
fn with_allow_other_users_keep_their_permissions_and_own_what_they_make() {
    let s = project(Who::Root);
    s.sh("mkdir -m 1777 shared; mkdir -m 2777 group; chgrp 77 group; echo private > private; chmod 600 private").ok();
    let as_user = |script: &str| {
        s.command_as(Who::User, "bash").args(["-c", &format!("cd ws && {script}")]).current_dir(&s.base).run()
    };
    let guard = s.mount(&[]);
    as_user("true").fails().says("Permission denied");
    guard.stop();

    let _guard = s.mount(&["--allow-other"]);
    as_user("cd shared; touch file; mkdir dir; ln -s file link; mkfifo fifo; touch ../group/file").ok();
    let owner = |path: &str| s.real.join(path).symlink_metadata().map(|found| (found.uid(), found.gid())).unwrap();
    assert_eq!(["shared/file", "shared/dir", "shared/link", "shared/fifo"].map(owner), [(4242, 4242); 4]);
    assert_eq!(owner("group/file"), (4242, 77));
    for forbidden in ["cat private", "echo x >> README.md", "touch new", "rm README.md"] {
        as_user(forbidden).fails().says("Permission denied");
    }
    for operators in ["safe-workflow unmount", "safe-workflow gc", "fusermount3 -u -z $PWD", "umount -l $PWD"] {
        as_user(operators).fails();
    }
    as_user("safe-workflow call '{\"action\": \"status\"}' && cat .netrc").refused();
}
