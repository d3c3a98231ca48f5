//! Hard links: one file, judged by all of its names.

use crate::observe::{NOTHING, all_refused, changes};
use crate::support::{Run, Scratch};

#[test]
fn a_name_that_nobody_looked_up_still_protects_its_file() {
    let s = Scratch::new();
    s.write("deep/er/.env", "secret").write("README.md", "text").write(s.home.join("profile"), "profile").mkdir("src");
    std::fs::hard_link(s.home.join("profile"), s.ws.join("src/profile")).unwrap();
    s.outside("ln deep/er/.env src/env && ln README.md src/readme").ok();
    let before = s.tree();
    let guard = s.mount(&["--allow", "src/**"]);
    for name in ["env", "readme", "profile"] {
        for change in ["echo x >>", "truncate -s0", "chmod 777"] {
            s.sh(&format!("{change} src/{name}")).refused();
        }
    }
    s.tree().assert_same(&before);

    // The name itself is allowed, so it can be replaced or removed.
    s.sh("sed -i s/profile/mine/ src/profile && rm src/readme").ok();
    assert_eq!((s.read(s.home.join("profile")), s.read("README.md")), ("profile".into(), "text".into()));
    guard.stop();
    let rules: Vec<_> = s.audit_of("denied").iter().map(|line| format!("{} {}", line["path"], line["rule"])).collect();
    assert!(rules.contains(&r#""deep/er/.env" "forbiddenPaths: .env (default)""#.into()), "{rules:?}");
    assert!(rules.contains(&r#""src/profile" "hard link outside the workspace""#.into()), "{rules:?}");
}

#[test]
fn a_known_forbidden_name_closes_the_others() {
    let s = Scratch::new();
    s.write(".env", "hunter2").outside("ln .env copy").ok();
    let _guard = s.mount(&[]);
    s.sh("stat .env > /dev/null && cat copy").stands_in().never_says("hunter2");
    all_refused(&s, &["ln copy third"]);
}

#[test]
fn a_read_only_file_gets_no_writable_name() {
    let s = Scratch::new();
    s.write("README.md", "text").write(".git/config", "").write("src/a", "");
    let _guard = s.mount(&["--allow", "src/**"]);
    all_refused(
        &s,
        &[
            "ln README.md src/b",
            "ln .git/config src/b",
            "mkdir __pycache__ && ln README.md __pycache__/b",
            "ln src/a b",
        ],
    );
}

#[test]
fn a_write_through_a_scratch_name_is_recorded_in_this_run_and_the_next() {
    let s = Scratch::new();
    s.write("src/a", "first").mkdir("__pycache__");
    let guard = s.mount(&[]);
    s.sh("ln src/a __pycache__/a").ok();
    assert_eq!(changes(&s), NOTHING);
    s.sh("echo second > __pycache__/a && mv __pycache__/a __pycache__/b").ok();
    assert_eq!(changes(&s), ["modified src/a"]);
    guard.stop();

    let _guard = s.mount(&[]);
    s.sh("echo third > __pycache__/b && rm __pycache__/b").ok();
    assert_eq!(changes(&s), ["modified src/a"]);
    s.sw(&["restore", "start"]).ok();
    assert_eq!(s.read("src/a"), "second\n");
}

#[test]
fn a_removed_file_comes_back_as_it_was_whatever_is_done_through_what_is_left_of_it() {
    let s = Scratch::new();
    s.write("linked", "linked").write("open", "open").write("held", "held").mkdir("__pycache__");
    let before = s.tree();
    let _guard = s.mount(&[]);
    s.sh("ln linked __pycache__/x && rm linked && echo spoilt > __pycache__/x && rm __pycache__/x").ok();
    s.sh("exec 3<> open && rm open && echo spoilt >&3").ok();
    s.sh("exec 3< held && rm held; echo spoilt > /proc/self/fd/3; chmod 0 /proc/self/fd/3; ln -L /proc/self/fd/3 back; echo spoilt > back; true").ok();
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
}

#[test]
fn one_scan_serves_every_linked_file() {
    let s = Scratch::new();
    s.write("Cargo.toml", "").mkdir(s.home.join("store"));
    let make = "mkdir -p target/a vendor && (cd target/a && touch {1..200}) && cp -al target/a target/b";
    s.sh(&format!("{make} && (cd ~/store && touch {{1..200}}) && cp -al ~/store vendor/ && sleep 0.1")).ok();
    let script =
        "for f in target/a/*; do echo x >> $f || exit; done; chmod 600 vendor/store/* 2>&1 | grep -c permitted";
    let output = s.confined(&[], script).env("SAFE_WORKFLOW_LOG", "debug").run().ok();
    assert_eq!(output.stdout.trim(), "200");
    let scans = output.stderr.matches("looked for hard links").count();
    assert!((1..10).contains(&scans), "{scans} scans");
    assert_eq!((s.read("target/b/200"), changes(&s)), ("x\n".into(), vec![]));
}
