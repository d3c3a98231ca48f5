//! Staged saves with one allowed file. The real editors are in `tests/toolchains/`.

use serde_json::json;

use crate::observe::{NOTHING, all_refused, changes, exchange};
use crate::support::Scratch;

const ONE_FILE: &[&str] = &["--allow", "package.json"];

fn project() -> Scratch {
    let s = Scratch::new();
    s.write("package.json", "old\n").write("README.md", "text").write("docs/a.md", "");
    s
}

#[test]
fn each_way_of_saving_is_one_modification_with_no_leftovers() {
    for script in [
        "echo new > package.json.tmp && mv package.json.tmp package.json",
        "echo new > package.json.31415 && mv package.json.31415 package.json",
        "f=$(mktemp -p .) && echo new > $f && chmod 644 $f && mv $f package.json",
        "mv package.json package.json~ && echo new > package.json && rm package.json~",
        "ln package.json package.json~ && rm package.json && echo new > package.json && rm package.json~",
        "touch 4913 .package.json.swp && echo new > package.json && rm 4913 .package.json.swp",
        "perl -i -pe s/old/new/ package.json",
        &format!(
            "echo new > package.json.tmp && {} && rm package.json.tmp",
            exchange("package.json.tmp", "package.json")
        ),
    ] {
        let s = project();
        let before = s.tree();
        let _guard = s.mount(ONE_FILE);
        println!("{script}");
        s.sh(script).ok();
        assert_eq!(changes(&s), ["modified package.json"], "{script}");
        assert_eq!(
            (s.read("package.json"), s.tree().differences(&before)),
            ("new\n".into(), vec!["package.json".into()])
        );
        s.sw(&["restore", "start"]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn a_staging_file_can_become_an_allowed_path_and_nothing_else() {
    let s = project();
    s.write("package.json~", "the person's backup").mkdir("__pycache__");
    let _guard = s.mount(&[ONE_FILE, &["--forbid", "*.secret.tmp"]].concat());
    s.sh("echo x > package.json.tmp").ok();
    all_refused(
        &s,
        &[
            "mv package.json.tmp other.txt",
            "mv package.json.tmp README.md",
            "ln package.json.tmp other.txt",
            "mv package.json.tmp __pycache__/",
            "mv package.json.tmp package.json~",
            "mv package.json package.json~",
            "echo x > package.json~",
            "touch README.md.tmp",
            "touch package.json.secret.tmp",
            "mkdir package.json.tmp2",
            "ln -s README.md package.json.tmp2",
            "mktemp -p docs",
            "mkdir .README.md.1.tmpdir",
            "mkdir .package.json.1.tmpdir && mkdir .package.json.1.tmpdir/deeper",
        ],
    );
    assert_eq!(s.read("package.json~"), "the person's backup");
}

#[test]
fn mkstemp_works_beside_an_allowed_file_that_is_not_there_yet_and_not_beside_a_directory() {
    let s = project();
    s.mkdir("src");
    s.run(&["--allow", "src", "--allow", "lib/**"], "mktemp -p .").refused();
    s.run(&["--allow", "docs/new.md"], "mv $(mktemp -p docs) docs/new.md").ok();
}

#[test]
fn leftovers_move_into_history_at_the_exit_even_after_a_kill() {
    let s = project();
    let before = s.tree();
    let guard = s.mount(ONE_FILE);
    s.sh("echo draft > package.json.tmp && mkdir .package.json.1.tmpdir && touch .package.json.1.tmpdir/package.json.tmp").ok();
    guard.kill();
    let guard = s.mount(ONE_FILE);
    s.sh("echo more >> package.json.tmp").ok();
    guard.stop();
    s.tree().assert_same(&before);
    s.sw(&["undo"]).ok();
    assert_eq!(s.read("package.json.tmp"), "draft\nmore\n");
}

#[test]
fn a_live_staging_file_keeps_a_pass_from_being_fresh_and_a_deleted_one_does_not() {
    let s = project();
    let _guard = s.mount(&[ONE_FILE, &["--check", "true", "--approval-mode", "allow"]].concat());
    s.call(json!({"action": "start", "title": "t", "goal": "g"}));
    s.sw(&["verify"]).ok();
    s.sh("echo x > package.json.tmp").ok();
    let status = s.call(json!({"action": "status"}));
    assert!(status["blockers"].to_string().contains("package.json.tmp"), "{status}");
    s.sh("rm package.json.tmp").ok();
    assert_eq!(s.call(json!({"action": "close"}))["contract"]["status"], "closed");
}

#[test]
fn a_list_of_staging_files_that_came_with_a_clone_opens_nothing() {
    let (original, clone) = (project(), project());
    let guard = original.mount(ONE_FILE);
    original.sh("echo x > package.json.tmp").ok();
    let list = original.read(original.store().join("gate/staging"));
    guard.stop();
    assert!(list.contains("package.json.tmp"));
    clone.write(".dsh-safe-workflow/gate/staging", list.replace("package.json.tmp", "README.md"));
    clone.run(ONE_FILE, "echo x > README.md").refused();
    assert_eq!(clone.read("README.md"), "text");
    assert_eq!(changes(&clone), NOTHING);
}
