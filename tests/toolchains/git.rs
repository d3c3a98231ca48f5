//! git, read-only and with `--git commit`.

use crate::observe::{NOTHING, changes, refusals};
use crate::support::{Scratch, Who};
use crate::{as_root_and_user, clone_of, narrow};

as_root_and_user!(
    reading_prints_the_same,
    commits_in_a_clone,
    an_undo_leaves_the_persons_refs_whole,
    commits_in_a_linked_worktree,
    commits_in_a_submodule,
    commits_from_a_subdirectory
);

const FILES: [(&str, &str); 2] = [("src/a", "one\n"), ("README.md", "text\n")];
const COMMIT: [&str; 2] = ["--git", "commit"];
const WORK: &str = "set -e; echo two >> src/a; echo new > src/b; git add src; git commit -qm second
    git branch side; git switch -qc topic; echo three >> src/a; git stash -q; git stash pop -q
    git commit -qm third src/a; git commit -q --amend -m amended; git tag -am tag v1
    git switch -q side; git cherry-pick topic > /dev/null; git switch -q topic";

fn reading_prints_the_same(who: Who) {
    let s = clone_of(who, &FILES);
    s.write("src/a", "changed\n")
        .write("untracked", "")
        .write(".env", "KEY=1\n")
        .write(".gitignore", ".env")
        .sh("touch README.md")
        .ok();
    let script = "git status && git diff && git log --stat && git blame README.md";
    let guarded = narrow(&s, &[], &format!("({script}) 2>&1")).ok();
    assert_eq!(guarded.stdout, s.sh(&format!("({script}) 2>&1")).ok().stdout);
    assert_eq!(changes(&s), NOTHING);
    narrow(&s, &[], "git add src").refused();
    assert!(!s.exists(".git/index.lock"));
}

#[test]
fn git_passes_over_the_state_directory_of_a_subdirectory() {
    let s = clone_of(Who::User, &FILES);
    s.run(&["-C", "src"], "touch src/new").ok();
    let script = "git status -s && git add -A && git commit -qm new && touch x && git stash -qu && git clean -fd";
    assert_eq!(s.run(&COMMIT, &format!("({script}) 2>&1")).ok().stdout, "?? src/new\n");
    s.run(&[], "cat src/.dsh-safe-workflow/audit.jsonl").refused();
}

fn assert_closed(s: &Scratch) {
    for script in [
        "git config core.fsmonitor true",
        "echo true > $(git rev-parse --git-path hooks)/pre-commit",
        "echo /elsewhere > $(git rev-parse --git-dir)/commondir",
        "echo /elsewhere > $(git rev-parse --git-common-dir)/commondir",
        "echo '* filter=x' > $(git rev-parse --git-path info)/attributes",
        "ln -sf config $(git rev-parse --git-path COMMIT_EDITMSG)",
        "mv $(git rev-parse --git-dir) $(git rev-parse --git-dir).moved",
    ] {
        let output = narrow(s, &COMMIT, script).fails();
        assert!(["not permitted", "Read-only"].iter().any(|why| output.stderr.contains(why)), "{}", output.stderr);
    }
}

fn commits_in_a_clone(who: Who) {
    let s = clone_of(who, &FILES);
    let before = s.tree();
    narrow(&s, &COMMIT, &format!("{WORK}; git pack-refs --all; git gc -q")).ok().never_says("error");
    assert_eq!(refusals(&s), NOTHING);
    s.sh("git log --format=%s && git fsck --strict && ! find .git -name '*.lock' | grep .")
        .ok()
        .says("amended\nsecond\nstart\n");
    s.sw(&["restore", "start"]).ok();
    s.tree().assert_same(&before);
    assert_closed(&s);
}

fn an_undo_leaves_the_persons_refs_whole(who: Who) {
    const OBJECTS_STAY: &str = "the objects that were added to it stay";
    for (own_work, on_conflict) in [
        ("git branch mine", "refuse"),
        ("git branch mine; git gc -q", "keep"),
        ("git worktree add -q --detach ../mine", "refuse"),
        ("echo mine >> README.md; git commit -qam mine", "keep"),
        ("echo mine >> README.md; git commit -qam mine", "overwrite"),
        ("echo mine >> README.md; git add README.md", "keep"),
    ] {
        println!("{own_work}, {on_conflict}");
        let s = clone_of(who, &FILES);
        narrow(&s, &COMMIT, "echo two >> src/a; git commit -qam second").ok().says("of git's own");
        s.sh(own_work).ok();
        s.sw(&["undo", "--on-conflict", on_conflict]).ok().says(OBJECTS_STAY).never_says(".git/objects");
        assert_eq!(s.read("src/a"), "one\n");
        s.sh("git fsck --strict && git log --all -p && git diff --cached").ok().never_says("broken");
    }

    let s = clone_of(who, &FILES);
    narrow(&s, &COMMIT, "git commit -q --allow-empty -m second").ok().says("of git's own").never_says("  and ");
    s.sw(&["undo"]).ok().says("of git's own").never_says("  and ");

    let s = clone_of(who, &FILES);
    narrow(&s, &COMMIT, "echo two >> src/a; git commit -qam second").ok();
    s.sw(&["restore", "start", "src", ".git/objects"]).ok().says(OBJECTS_STAY);
    s.sh("git fsck --strict && touch -d @1 README.md && git status").ok();
    s.sw(&["restore", "start"]).ok();
    s.sh("git fsck --strict && git log --oneline && git status --short").ok().never_says("second").never_says("src/a");
}

fn commits_in_a_linked_worktree(who: Who) {
    let s = clone_of(who, &FILES);
    s.sh("find . -mindepth 1 -delete && git -C ../origin worktree add -q ../ws").ok();
    narrow(&s, &COMMIT, WORK).ok().never_says("error").says("origin/.git").says("not recorded");
    s.sh("git log --format=%s && ! find ../origin/.git -name '*.lock' | grep .").ok().says("amended\nsecond\nstart\n");
    s.sw(&["restore", "start", "--dry-run"]).ok().says("Commits made since then stay");
    assert_closed(&s);
    narrow(&s, &COMMIT, "git -C ../origin read-tree --empty").refused();
    narrow(&s, &[], "git status && ! git commit --allow-empty -m more").ok();
}

fn commits_from_a_subdirectory(who: Who) {
    let s = clone_of(who, &[("app/src/a", "one\n")]);
    let inside = |script: &str| narrow(&s, &["-C", "app", "--git", "commit"], &format!("cd app; {script}"));
    inside(WORK).ok().never_says("error").says("not recorded").says("only part of the repository");
    narrow(&s, &[], "true").ok().never_says("only part");
    s.sh("git log --format=%s").ok().says("amended\nsecond\nstart\n");
    for script in
        ["git config core.fsmonitor true", "touch ../.git/hooks/pre-commit", "echo /elsewhere > ../.git/commondir"]
    {
        inside(script).refused();
    }
}

fn commits_in_a_submodule(who: Who) {
    let s = clone_of(who, &FILES);
    s.sh(
        "git -c protocol.file.allow=always submodule add -q file://$PWD/../origin src/refs && git commit -qm submodule",
    )
    .ok();
    narrow(&s, &COMMIT, &format!("(cd src/refs; {WORK}) && git commit -qam bump")).ok().never_says("error");
    assert_eq!(refusals(&s), NOTHING);
    s.sh("git -C src/refs log --format=%s && git status --porcelain").ok().says("amended\nsecond\nstart\n");
    for script in [
        "git config core.fsmonitor true",
        "touch $(git rev-parse --git-path hooks)/pre-commit",
        "echo gitdir: ../planted > .git",
    ] {
        narrow(&s, &COMMIT, &format!("cd src/refs && {script}")).refused();
    }
}
