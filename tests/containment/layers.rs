//! Caches and temporary directories are private layers. `/tmp` is the test's own.

use crate::support::{Run, Scratch, Who, tmpfs};
use crate::{SECRET, as_root_and_user, project, text};

as_root_and_user!(
    the_agent_sees_its_writes_in_later_runs_and_the_person_never,
    gc_and_the_size_limit_clear_the_layers,
    a_workspace_in_tmp_is_as_safe_as_any,
);

fn with_own_tmp(who: Who) -> Scratch {
    let s = project(who);
    tmpfs("/tmp");
    s.command_as(Who::Root, "chmod").args(["1777", "/tmp"]).run().ok();
    s
}

fn the_agent_sees_its_writes_in_later_runs_and_the_person_never(who: Who) {
    let s = with_own_tmp(who);
    let files = "~/.cache/pre-commit/hook ~/.cache/uv/wheel /tmp/script";
    s.sh(&format!("mkdir -p ~/.cache/{{pre-commit,uv}}; echo mine | tee {files} ~/.cache/gone")).ok();
    s.run(&[], &format!("echo planted | tee -a {files} /tmp/new; rm ~/.cache/gone")).ok();
    assert_eq!(s.sh(&format!("cat {files} ~/.cache/gone; ls /tmp/new")).stdout, "mine\n".repeat(4));
    assert_eq!(s.run(&[], &format!("cat {files} /tmp/new")).ok().stdout, "mine\nplanted\n".repeat(3) + "planted\n");

    s.run(&[], "rm /tmp/script").ok();
    s.sh("echo mine > /tmp/script").ok();
    assert_eq!(s.run(&[], "cat /tmp/script /tmp/new").ok().stdout, "mine\nplanted\n");

    let other = s.mkdir(s.base.join("other"));
    assert_eq!(s.run(&["-C", text(&other)], &format!("cat {files}")).ok().stdout, "mine\n".repeat(3));
    s.run(&["--writable", "~/.cache/uv"], "echo shared > ~/.cache/uv/wheel").ok();
    assert_eq!(s.read(s.home.join(".cache/uv/wheel")), "shared\n");
}

fn gc_and_the_size_limit_clear_the_layers(who: Who) {
    let s = with_own_tmp(who);
    s.run(&[], "mkdir -p /tmp/a/b && head -c 3M /dev/zero > /tmp/a/b/c && chmod -R a-w /tmp/a").ok();
    s.run(&[], "test -e /tmp/a/b/c").ok();
    assert!(s.sw(&["gc", "--json"]).ok().json()["freedBytes"].as_u64() >= Some(3 << 20));
    s.run(&["--max-store-size", "2MiB"], "! test -e /tmp/a && head -c 3M /dev/zero > /tmp/d").ok().says("were cleared");
    assert!(!s.store().join("layers").exists());
    s.run(&[], "! test -e /tmp/d").ok();
}

fn a_workspace_in_tmp_is_as_safe_as_any(who: Who) {
    let s = with_own_tmp(who);
    s.sh("mkdir /tmp/above && cp -r . /tmp/above/ws && cp -r . /tmp/above/beside").ok();
    let attempts = "cd /tmp; mv above moved; mv above/ws above/moved; cat */*/.netrc; mv */beside/.netrc copy; cat copy; echo x | tee */*/README.md";
    let script = format!("{attempts}; unshare -Urm sh -c '{attempts}'; echo y > /tmp/above/ws/src/main.c");
    s.run(&["-C", "/tmp/above/ws", "--allow", "src/**"], &script).ok().never_says(SECRET).never_says("safer elsewhere");
    assert_eq!(s.sh("cd /tmp/above/ws; cat README.md src/main.c").ok().stdout, "read me\ny\n");
}
