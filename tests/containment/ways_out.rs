//! Each way around the guard that `run` must close.

use serde_json::json;

use crate::support::{Run, Who, bind, eventually, tmpfs};
use crate::{READ_ONLY, SECRET, as_root_and_user, is_alive, project, running, text};

as_root_and_user!(
    the_rules_hold_without_fusermount,
    the_guard_cannot_be_unmounted_or_moved,
    nothing_beneath_the_guard_can_be_seen,
    read_only_mounts_stay_so,
    second_mounts_lead_through_the_guard,
    a_filesystem_mounted_in_the_workspace_is_guarded_at_its_source,
    proc_leads_nowhere,
    inherited_descriptors_are_closed_except_pipes,
    standard_input_does_not_lead_to_the_real_tree,
    the_guard_cannot_be_signalled,
    the_command_is_never_the_operator,
    only_harmless_devices_are_open,
    bwrap_works_inside_and_is_guarded,
);

/// Whatever capabilities the command lacks, it can have in a user namespace of its own.
const WITH_AND_WITHOUT_CAPABILITIES: [&str; 2] = ["", "unshare -Urm"];

fn the_rules_hold_without_fusermount(who: Who) {
    let s = project(who);
    bind("/dev/null", "/usr/bin/fusermount3");
    let script = "echo y > src/main.c; cat .netrc; echo x > README.md; python3 -c 'open(\".netrc\")'; id -u";
    let output = s.run(&["--allow", "src/**"], script).ok().never_says(SECRET).says("PermissionError");
    assert_eq!(output.stdout, format!("{}\n", who.id()));
    assert_eq!((s.read("src/main.c"), s.read("README.md")), ("y\n".into(), "read me\n".into()));
    assert!(!s.is_mounted());
}

fn the_guard_cannot_be_unmounted_or_moved(who: Who) {
    let s = project(who);
    let (ws, elsewhere) = (text(&s.ws), s.mkdir(s.base.join("elsewhere")));
    for wrapper in WITH_AND_WITHOUT_CAPABILITIES {
        let attempts = format!("umount {ws} || umount -l {ws} || mount --move {ws} {}", text(&elsewhere));
        let script = format!("cd /; {wrapper} sh -c '{attempts} || echo held; cat {ws}/.netrc'");
        s.run(&[], &script).says("held").refused().never_says(SECRET);
    }
}

fn nothing_beneath_the_guard_can_be_seen(who: Who) {
    let s = project(who);
    let (base, view) = (text(&s.base), s.mkdir(s.base.join("view")));
    let view = text(&view);
    for wrapper in WITH_AND_WITHOUT_CAPABILITIES {
        let attempts = format!("mount --bind {base} {view} || mount -t overlay -o lowerdir={base}:/srv x {view}");
        let script = format!("{wrapper} sh -c '{attempts} || echo held; cat {view}/ws/.netrc'");
        s.run(&[], &script).fails().says("held").never_says(SECRET);
    }
    // A copy that takes the mounts along takes the guard along.
    s.run(&[], &format!("unshare -Urm sh -c 'mount --rbind {base} {view} && cat {view}/ws/.netrc'")).refused();
}

fn read_only_mounts_stay_so(who: Who) {
    let s = project(who);
    for wrapper in WITH_AND_WITHOUT_CAPABILITIES {
        let attempt = "mount --rbind ~ ~; mount -o remount,bind,rw ~; echo x > ~/.bashrc";
        s.run(&[], &format!("{wrapper} sh -c '{attempt}'")).fails().says(READ_ONLY);
    }
    assert!(!s.exists(s.home.join(".bashrc")));
}

fn second_mounts_lead_through_the_guard(who: Who) {
    let s = project(who);
    s.write("src/.netrc", SECRET).write(s.base.join("file"), "").mkdir(".dsh-safe-workflow");
    let [parent, part, store] = ["the parent", "part", "store"].map(|name| s.mkdir(s.base.join("open").join(name)));
    bind(&s.base, &parent);
    bind(s.ws.join("src"), &part);
    bind(s.ws.join(".dsh-safe-workflow"), &store);
    bind(s.ws.join(".netrc"), s.base.join("file"));
    let reads = "cat ../real/.netrc '../open/the parent/ws/.netrc' '../open/the parent/real/.netrc' ../open/part/.netrc ../file";
    assert_eq!(s.sh(reads).ok().stdout, SECRET.repeat(5));

    let before = s.tree();
    let writes = "for f in ../real/README.md '../open/the parent/ws/README.md' ../open/part/main.c ../open/store/x \
                  ../real/.dsh-safe-workflow/audit.jsonl; do echo x >> \"$f\" && echo wrote; done";
    let flags = ["--allow", "docs/**", "--writable", text(&s.base), "--writable", text(&part)];
    let output = s.run(&flags, &format!("{reads}; {writes}; cat ../real/README.md")).ok();
    assert_eq!(output.stdout, "read me\n");
    s.tree().assert_same(&before);
}

fn a_filesystem_mounted_in_the_workspace_is_guarded_at_its_source(who: Who) {
    let s = project(who);
    let volume = s.mkdir(s.base.join("volume"));
    tmpfs(&volume);
    s.write(volume.join(".netrc"), SECRET).write(volume.join("plain"), "plain").mkdir("data");
    bind(&volume, s.ws.join("data"));
    s.run(&[], "cat ../volume/plain ../volume/.netrc").refused().says("plain").never_says(SECRET);
}

fn proc_leads_nowhere(who: Who) {
    let s = project(who);
    let _neighbour = s.command("sleep").arg("100").start();
    let script = format!(
        "cat /proc/*/cwd/.netrc /proc/*/root{}/.netrc /proc/*/fd/*/.netrc; cat /proc/[0-9]*/comm; \
         readlink /proc/1/exe /proc/1/fd/0 || echo closed",
        text(&s.ws)
    );
    assert_eq!(s.run(&[], &script).ok().stdout, "safe-workflow\nbash\nclosed\n");
}

fn inherited_descriptors_are_closed_except_pipes(who: Who) {
    let s = project(who);
    let inside = "cat /proc/self/fd/5/.netrc; cat <&6; echo x >&7; cat $0";
    let output = s.sh(&format!("safe-workflow run -- bash -c '{inside}' <(echo piped) 5<. 6<.netrc 7>>README.md")).ok();
    assert_eq!((output.stdout.as_str(), s.read("README.md").as_str()), ("piped\n", "read me\n"));
}

fn standard_input_does_not_lead_to_the_real_tree(who: Who) {
    let s = project(who);
    let run = "safe-workflow run --allow 'src/**' --";
    s.sh(&format!("{run} cat /proc/self/fd/0/.netrc < .")).refused().never_says(SECRET);
    s.sh(&format!("{run} cat < .netrc")).exits(125).says("pipe it in").never_says(SECRET);
    let output =
        s.sh(&format!("{{ read -n 5; {run} bash -c 'cat; echo x > /proc/self/fd/0'; }} < README.md")).refused();
    assert_eq!((output.stdout.as_str(), s.read("README.md").as_str()), ("me\n", "read me\n"));

    s.sh(&format!("{run} cat > ../copy <<< 'here'")).ok();
    assert_eq!(s.read(s.base.join("copy")), "here\n");
}

fn the_guard_cannot_be_signalled(who: Who) {
    let s = project(who);
    let script = "echo ready; read guard front; kill -9 $guard $front; kill -9 1; trap '' TERM; kill 0; cat README.md";
    let (mut run, guard) = running(&s, &[], &format!("{script}; echo tried; read; true"));
    run.send_line(&format!("{guard} {}", run.pid()));
    run.wait_for("tried\n");
    assert!(is_alive(guard));
    run.wait().ok().says("No such process").says("read me");
}

fn the_command_is_never_the_operator(who: Who) {
    let s = project(who);
    let attempts = ["approve 1", "amend --allow '**'", "gc", "unmount", "mount", "run -- true"];
    let attempts = attempts.map(|attempt| format!("safe-workflow {attempt} && echo obeyed")).join("; ");
    let script = format!("mkdir src/asked; {attempts}; unset SAFE_WORKFLOW_SOCKET; {attempts}; echo ready; read");
    let (mut run, _) = running(&s, &["--allow", "src/**", "--ask", "src/asked"], &format!("{script}; mkdir src/asked"));
    assert_eq!(run.stdout(), "ready\n");
    assert!(!s.exists("src/asked"));

    // The same words, from outside, are the operator's.
    s.sw(&["approve", "1"]).ok();
    assert_eq!(s.call(json!({"action": "status"}))["action"], "status");
    run.wait().ok();
    eventually("the directory is there", || s.exists("src/asked"));
}

fn only_harmless_devices_are_open(who: Who) {
    let s = project(who);
    let works =
        "echo x > /dev/null && head -c1 /dev/zero /dev/urandom >/dev/null && python3 -c 'import os; os.openpty()'";
    s.run(&[], works).ok();
    // Both are the node that the test made, which anyone may open.
    s.sh(": < /dev/fuse && : < /run/fuse").ok();
    s.run(&[], ": < /dev/fuse || : < /run/fuse").fails().says("Permission denied");
    s.run(&["--writable", "/dev/fuse"], ": < /dev/fuse").ok();
    s.run(&[], "findmnt -no OPTIONS /dev | grep '^ro,.*nodev'").ok();
}

fn bwrap_works_inside_and_is_guarded(who: Who) {
    let s = project(who);
    // Without this directory, the plain user's socket is in /tmp, which bwrap replaces.
    std::fs::remove_dir_all(format!("/run/user/{}", Who::User.id())).unwrap();
    let bwrap =
        "bwrap --ro-bind / / --dev /dev --unshare-pid --proc /proc --die-with-parent --tmpfs /tmp --bind $PWD $PWD";
    let inside = "echo y > src/main.c; $0 call '{\\\"action\\\":\\\"status\\\"}'; cat .netrc";
    s.write(s.base.join("safe-workflow"), "");
    bind(crate::support::BINARY, s.base.join("safe-workflow"));
    let script = format!("{bwrap} sh -c \"{}\" ../safe-workflow", inside.replace('$', "\\$"));
    let flags = if who == Who::Root { &["--writable", "/proc/sys"][..] } else { &[] };
    let output = s.run(flags, &script).refused().never_says(SECRET);
    assert_eq!(output.json()["action"], "status");
    assert_eq!(s.read("src/main.c"), "y\n");
}

#[test]
fn root_finds_the_kernel_settings_read_only() {
    let s = project(Who::Root);
    let writable =
        "for f in /proc/sys/kernel/core_pattern /proc/sysrq-trigger /sys/kernel; do test -w $f && echo $f; done";
    assert!(s.sh(writable).stdout.contains("core_pattern"));
    assert_eq!(s.run(&[], writable).says("prefer a plain user").stdout, "");
    let with_own_proc =
        format!("unshare -pf --mount-proc sh -c '{writable}'; unshare -Urpf --mount-proc sh -c '{writable}'");
    assert_eq!(s.run(&[], &with_own_proc).stdout, "");
    s.run(&["--writable", "/proc/sys"], &with_own_proc).says("core_pattern").says("can change kernel settings");
    let bwrap =
        format!("bwrap --ro-bind / / --dev /dev --unshare-pid --proc /proc -- sh -c '{writable}; echo $0' --proc");
    assert_eq!(s.run(&[], &bwrap).ok().stdout, "--proc\n");
    s.run(&[], "sleep 9 & bwrap --bind / / --unshare-pid --proc /proc cat /proc/$!/environ").fails().says("denied");
    s.run(&[], "umount /proc/sys || umount -l /proc").fails();
}

#[test]
fn root_keeps_every_id() {
    let s = project(Who::Root);
    s.run(&[], "chown 1234:5678 README.md && setpriv --reuid 1234 id -u && stat -c %u:%g README.md")
        .ok()
        .says("1234:5678");
}
