//! Nothing that the agent leaves makes the person's git run a program, and ordinary git leaves nothing to answer.

use crate::held::{answer, pending_paths};
use crate::project;
use crate::support::{Scratch, Who};

const COMMIT: [&str; 2] = ["--git", "commit"];

#[test]
fn no_planted_repository_runs_the_agents_program() {
    let config = r#"printf '[core]\nrepositoryformatversion = 0\nbare = false\nworktree = .\nfsmonitor = "touch ~/ran; false"\n' >"#;
    let (head, dirs) = ("echo 'ref: refs/heads/main' >", "mkdir -p sub/objects sub/refs");
    for (dir, plant) in [
        ("sub", format!("{dirs}; {head} sub/HEAD; {config} sub/config")),
        ("sub", format!("{dirs}; {config} sub/config; {head} sub/HEAD")),
        ("sub", format!("{dirs}; {config} sub/config; {head} t; mv t sub/HEAD")),
        ("sub", format!("{dirs}; {config} other; {head} sub/HEAD; ln -s ../other sub/config")),
        (
            "sub",
            format!(
                "{dirs}; {head} sub/HEAD; {config} other; printf '[include]\\npath = ../other\\n[core]\\nrepositoryformatversion = 0\\nworktree = .' > sub/config"
            ),
        ),
        (".tox", format!("git init -q .tox; {config} .tox/.git/config")),
        (
            ".tox",
            format!("{dirs}; {config} sub/config; {head} sub/HEAD; mkdir .tox; echo 'gitdir: ../sub' > .tox/.git"),
        ),
    ] {
        let visit = format!("cd {dir}; git status; git diff; test -e ~/ran");
        let control = project(Who::User);
        control.sh(&format!("{plant}; {visit}")).ok();
        let s = project(Who::User);
        s.run(&[], &plant).ok().says("Held");
        s.sh(&visit).fails();
    }
}

#[test]
fn a_harmless_repository_lands_whole() {
    let s = project(Who::User);
    let script = "git init -q --bare remote && git init -q .tox/work && cd .tox/work && git config user.name Me && \
                  git commit -q --allow-empty -m one && git remote add origin ../../remote && git push -qu origin HEAD";
    s.run(&[], script).ok().never_says("Held");
    s.sh("git -C remote log && git -C .tox/work config user.name").ok().says("one").says("Me");
}

#[test]
fn hooks_and_settings_that_the_repository_keeps_in_the_work_tree_are_held() {
    let s = project(Who::User);
    s.write("tools/hooks/pre-commit", "").write("scripts/check", "").write("team.gitconfig", "");
    s.sh("git init -q && ln -s ../../scripts/check .git/hooks/pre-push && git config core.hooksPath tools/hooks && \
          git config include.path ../team.gitconfig")
        .ok();
    s.run(&[], "echo '#' | tee tools/hooks/{pre,post}-commit scripts/{check,other} team.gitconfig").ok();
    assert_eq!(
        pending_paths(&s),
        ["scripts/check", "team.gitconfig", "tools/hooks/post-commit", "tools/hooks/pre-commit"]
    );
}

fn with_branches() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write(".mcp.json", "main\n").write(".vscode/tasks.json", "main\n");
    s.sh("git init -qb main && git add -A && git commit -qm one && git switch -qc other && echo other > .mcp.json && \
          git rm -qr .vscode && echo other > .exrc && git add -A && git commit -qm two && git switch -q main")
        .ok();
    s
}

#[test]
fn held_files_follow_a_switch_to_a_branch_that_was_there() {
    let s = with_branches();
    s.run(&COMMIT, "git switch -q other && git commit -q --allow-empty -m three").ok().never_says("Held");
    assert_eq!(s.sh("git status --short; ! test -e .vscode && cat .mcp.json").ok().stdout, "other\n");
    s.run(&COMMIT, "git switch -q main && safe-workflow checkpoint && git switch -q other").ok().never_says("Held");
    assert_eq!(s.sh("git status --short").ok().stdout, "");
}

#[test]
fn a_commit_of_the_agents_own_lets_nothing_through_in_this_run_or_the_next() {
    let s = with_branches();
    s.write(".nvimrc", "untracked\n");
    let script = "git switch -qc mine && echo planted > .mcp.json && git add -A && git rm -qf .nvimrc .vscode/tasks.json && \
                  git commit -qm x && git switch -q main && git switch -q mine";
    s.run(&COMMIT, script).ok();
    s.run(&COMMIT, "git checkout -q .").ok();
    assert_eq!(pending_paths(&s), [".mcp.json", ".nvimrc", ".vscode/tasks.json"]);
    answer(&s, "deny", ".mcp.json").ok();
    s.run(&COMMIT, "git checkout -q .").ok();
    assert_eq!(s.sh("cat .mcp.json .nvimrc .vscode/tasks.json").ok().stdout, "main\nuntracked\nmain\n");
}

#[test]
fn an_object_that_the_agent_forged_lets_nothing_through() {
    let s = with_branches();
    let script = "echo planted > .mcp.json && git add .mcp.json && new=$(git write-tree) && old=$(git rev-parse other^{tree}) && \
                  cp -f .git/objects/${new:0:2}/${new:2} .git/objects/${old:0:2}/${old:2} && git symbolic-ref HEAD refs/heads/other && \
                  echo $old | git cat-file --batch | grep -ac vscode";
    // Only the forged tree has that directory.
    assert_eq!(s.run(&COMMIT, script).ok().stdout, "1\n");
    assert_eq!(s.read(".mcp.json"), "main\n");
}
