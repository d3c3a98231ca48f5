//! Scratch paths, and the ways in which a recorded file might be made to pass for one.

use crate::observe::{NOTHING, all_refused, changes, exchange};
use crate::support::{Scratch, eventually};

const ONLY_SRC: &[&str] = &["--allow", "src/**"];

#[test]
fn target_is_scratch_only_beside_its_marker() {
    let s = Scratch::new();
    s.write("Cargo.toml", "").write("docs/a", "").write("targetgroups/mine", "");
    let _guard = s.mount(ONLY_SRC);
    s.sh("mkdir targetAb12Cd && touch targetAb12Cd/TAG && mv targetAb12Cd target && echo x > target/out").ok();
    s.sh("mkdir -p node_modules/.cache/tool && touch node_modules/.cache/tool/x").ok();
    all_refused(
        &s,
        &["mkdir docs/target", "echo x > targetgroups/mine", "touch node_modules/x", "mkdir node_modules/x"],
    );
    assert_eq!(changes(&s), NOTHING);
}

#[test]
fn a_planted_marker_takes_nothing_out_of_history_in_this_run_or_the_next() {
    for plant in [
        "touch src/Cargo.toml",
        "touch src/x && mv src/x src/Cargo.toml",
        "touch src/x && ln src/x src/pom.xml",
        "ln -s missing src/Cargo.toml",
        "mv src/target src/t && touch src/Cargo.toml && mv src/t src/target",
        "touch src/Cargo.toml && mv src elsewhere && mv elsewhere src",
    ] {
        let s = Scratch::new();
        s.write("src/target/a.rs", "a").write("src/target/b.rs", "b");
        let before = s.tree();
        let guard = s.mount(&[]);
        let start = s.sw(&["checkpoint", "--json"]).ok().json()["checkpoint"]["id"].as_str().unwrap().to_owned();
        s.sh(&format!("{plant} && echo spoilt > src/target/a.rs")).ok();
        guard.kill();
        let _guard = s.mount(&[]);
        s.sh("rm src/target/b.rs").ok();
        assert_eq!(changes(&s), ["deleted src/target/b.rs"], "{plant}");
        s.sw(&["restore", &start]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn a_planted_marker_opens_no_directory_outside_the_allowed_paths() {
    let s = Scratch::new();
    s.write("docs/target/page.md", "page");
    let _guard = s.mount(&["--allow", "*/Cargo.toml"]);
    s.sh("touch docs/Cargo.toml").ok();
    s.sh("echo x > docs/target/page.md").refused();
}

#[test]
fn a_directory_that_a_restore_brings_back_is_still_recorded() {
    let s = Scratch::new();
    s.write("src/target/a.rs", "a");
    let before = s.tree();
    let _guard = s.mount(&[]);
    for _ in 0..2 {
        s.sh("rm -r src/target && touch src/Cargo.toml && mkdir src/target && touch src/target/new").ok();
        s.sw(&["restore", "start"]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn scratch_stays_scratch_when_its_marker_goes_and_when_its_crate_moves() {
    let s = Scratch::new();
    s.write("a/Cargo.toml", "").write("a/target/out", "").write("b/Cargo.toml", "").write("b/target/out", "");
    let _guard = s.mount(&[]);
    s.sh("rm a/Cargo.toml && mv b c").ok();
    let moved = s.sw(&["checkpoint", "--json"]).ok().json();
    s.sh("echo x > a/target/out && echo x > c/target/out").ok();
    assert_eq!(s.sw(&["diff", moved["checkpoint"]["id"].as_str().unwrap()]).ok().stdout, "");
}

#[test]
fn what_moves_into_or_out_of_scratch_is_restored() {
    for script in [
        "mv src/a target/a && echo spoilt > target/a".into(),
        "mv src target/src && echo spoilt > target/src/lib/b && rm target/src/a".into(),
        "mv src/lib src/__pycache__ && echo spoilt > src/__pycache__/b".into(),
        "mv target/out src/a".into(),
        "mv target/dir src/dir && echo more >> src/dir/c".into(),
        "mv src gen && echo spoilt > gen/lib/b && echo spoilt > gen/a".into(),
        "mv src gen && echo spoilt > gen/lib/b && mv gen src".into(),
        format!("{} && echo spoilt > target/out", exchange("src/a", "target/out")),
        format!("{} && echo spoilt > target/dir/b", exchange("src/lib", "target/dir")),
        format!("mkdir gen && {} && echo spoilt > gen/lib/b", exchange("src", "gen")),
    ] {
        let script: String = script;
        let s = Scratch::new();
        s.write("Cargo.toml", "")
            .write("src/a", "a")
            .write("src/lib/b", "b")
            .write("target/out", "")
            .write("target/dir/c", "");
        let before = s.tree().without("target");
        let _guard = s.mount(&["--scratch", "gen/lib/**"]);
        s.sh(&script).ok();
        assert_ne!(changes(&s), NOTHING, "{script}");
        println!("{script}");
        s.sw(&["restore", "start"]).ok();
        s.tree().without("target").without("src/__pycache__").assert_same(&before);
    }
}

#[test]
fn what_git_tracks_is_never_scratch_by_default() {
    for (init, workspace) in [
        ("git init -q && git add -A", "."),
        ("git init -q --object-format=sha256 && git add -A && git update-index --index-version 4 --split-index", "."),
        ("git init -q --separate-git-dir ~/repository && git add -A", "."),
        ("git init -q && git add -A", "app"),
        ("cd app && git init -q && git add -A", "."),
        ("cd app && git init -q --separate-git-dir ~/repository && git add -A", "."),
        ("git init -q && git add -A && cd app && git init -q", "."),
    ] {
        let s = Scratch::new();
        s.write("app/Cargo.toml", "").write("app/target/keep", "keep").write("app/a.tsbuildinfo", "keep");
        s.sh(init).ok();
        let script = "cd app; touch target/new b.tsbuildinfo && ! rm target/keep && ! touch a.tsbuildinfo";
        println!("{init}");
        s.run(&["-C", workspace, "--allow", "src/**"], script).ok();
        assert!(s.exists("app/target/keep") && s.exists("app/target/new"));
    }
}

#[test]
fn untracking_a_file_does_not_make_it_scratch_and_tracking_one_ends_that() {
    let s = Scratch::new();
    s.write("Cargo.toml", "").write("target/keep", "keep").sh("git init -q && git add -A").ok();
    let _guard = s.mount(&["--allow", "src/**", "--git", "commit"]);
    s.sh("git rm -q --cached target/keep && touch target/inside target/outside && git add target/inside").ok();
    all_refused(&s, &["rm target/keep", "rm target/inside"]);
    s.outside("git add target/outside").ok();
    eventually("the new index counts", || s.sw(&["why", "--json", "target/outside"]).json()["change"] == "refused");
}

#[test]
fn an_index_that_cannot_be_read_keeps_everything_recorded() {
    for spoil in ["head -c 999 /dev/urandom > .git/index", "mkfifo .git/index", "ln -s /dev/zero .git/index"] {
        let s = Scratch::new();
        s.write("__pycache__/a", "").sh(&format!("git init -q && {spoil}")).ok();
        let _guard = s.mount(&[]);
        s.sh("echo x > __pycache__/a").ok();
        assert_eq!(changes(&s), ["modified __pycache__/a"], "{spoil}");
    }
}

#[test]
fn the_workspaces_file_makes_no_scratch_of_a_tracked_or_forbidden_path() {
    let s = Scratch::new();
    s.write(".safe-workflow.toml", "scratchPaths = ['**']")
        .write("tracked", "")
        .sh("git init -q && git add tracked")
        .ok();
    let _guard = s.mount(&[]);
    s.sh("echo x > tracked && echo x > untracked").ok();
    all_refused(&s, &["touch .env", "touch .git/config", "mkdir -p node_modules/x", "echo > .safe-workflow.toml"]);
    assert_eq!(changes(&s), ["modified tracked"]);
}

#[test]
fn the_summary_suggests_a_rule_for_a_refused_directory_that_git_ignores() {
    let s = Scratch::new();
    s.write(".gitignore", "\u{feff}dist/\r\n")
        .write("web/.gitignore", "/out\n!dist\n")
        .write("web/out/old", "")
        .mkdir("docs");
    let script = "mkdir dist; echo x > web/out/old; mkdir web/dist docs/new; true";
    let output = s.run(ONLY_SRC, script).ok().says("--scratch 'dist/**'").says("--scratch 'web/out/**'");
    assert_eq!(output.stderr.matches("--scratch").count(), 2, "{}", output.stderr);
    s.run(
        &[ONLY_SRC, &["--scratch", "dist/**", "--scratch", "web/out/**"]].concat(),
        "mkdir dist && echo x > web/out/old",
    )
    .ok();
}
