//! Caches and temporary directories are private layers. `/tmp` is the test's own.

use crate::support::{Run, Scratch, Who, tmpfs};
use crate::{SECRET, as_root_and_user, project, text};

as_root_and_user!(
    the_agent_sees_its_writes_in_later_runs_and_the_person_never,
    a_tools_new_dot_entries_are_private_and_last,
    a_new_dot_entry_opens_nothing_of_the_persons,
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

fn a_tools_new_dot_entries_are_private_and_last(who: Who) {
    let s = project(who);
    s.write(s.home.join(".config/old/state"), "mine\n");
    let work = "cd; mkdir -p .tool/bin .config/tool .local/state/tool && printf '#!/bin/sh\\necho ran\\n' > .tool/bin/x \
                && chmod +x .tool/bin/x && .tool/bin/x && echo 1 > .state.tmp && mv .state.tmp .state && echo 2 >> .state \
                && ln .state .config/tool/link && ln -s ../../.state .config/tool/alias && mv .tool .kit \
                && mkdir .gone && touch .gone/x && rm -r .gone && echo 3 > .local/state/tool/n";
    let look = "cd; ls -Ad .kit/* .state* .gone .tool .config/*l; cat .config/tool/* .local/state/tool/n; .kit/bin/x";
    let (seen, before) = (s.run(&[], &format!("{work}; {look}")).ok().stdout, s.sh(look).stdout);
    assert_eq!((before.as_str(), s.audit_of("denied").len()), ("", 0));
    assert_eq!(format!("ran\n{}", s.run(&[], look).ok().stdout), seen);
    assert_eq!(s.sh(&format!("{work}; {look}")).ok().stdout, seen);

    // From now on they are the person's, and closed.
    s.run(&[], "cat ~/.state").fails().says("Operation not permitted");
    s.run(&["--max-store-size", "2MiB"], "head -c 3M /dev/zero > ~/.large").ok().says("were cleared");
    s.run(&[], "! test -e ~/.large && mkdir -p ~/.small/a && chmod -R a-w ~/.small").ok();
    s.sw(&["gc"]).ok();
    s.run(&[], "! test -e ~/.small").ok();
}

fn a_new_dot_entry_opens_nothing_of_the_persons(who: Who) {
    let s = project(who);
    s.write(s.home.join(".old/token"), SECRET).write(s.home.join("notes"), "mine\n");
    let attempts = "cd; mkdir .new; ln .old/token .new/a; mv .old/token .new/b; mv .old .new/c; mv .old .d; ln -s ../.old .new/e; \
                    cat .new/* .new/*/token .d/token; for to in notes plain .old/token .old/x .zshrc .netrc .env .ssh; do \
                    echo planted > .new/f; mv -f .new/f $to; ln .new/f $to; done; ls -A";
    let before = s.sh("cd; ls -A .old; cat notes .old/token").stdout;
    let seen = s.run(&[], attempts).ok().never_says(SECRET).stdout;
    assert!(!["plain", ".zshrc", ".netrc", ".env", ".ssh"].iter().any(|name| seen.contains(name)), "{seen}");
    assert_eq!(s.sh("cd; ls -A .old; cat notes .old/token; ls -d .new plain .d").stdout, before);

    let (mut agent, _) = crate::running(&s, &[], "echo own > ~/.both; echo ready; read; cat ~/.both ~/.later");
    s.write(s.home.join(".both"), SECRET).write(s.home.join(".later"), SECRET);
    assert_eq!(agent.wait().never_says(SECRET).stdout, "ready\nown\n");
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
