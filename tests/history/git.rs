//! After any way back, git's repository is whole and has every commit of the person's.

use crate::merges::{AGENT, PERSON, after_turns};
use crate::support::{Scratch, Who};

/// With `--git commit` an agent could not make, move or remove a repository.
const FLAGS: &[&str] = &["--no-default-rules"];
const AGENT_COMMITS: &str = "echo agent >> a; git commit -qam agent";
const I_COMMIT: &str = "echo mine >> b; git commit -qm mine b; git rev-parse HEAD >> ../mine";
const GC: &str = "git gc -q";
const PRUNE: &str = "git reflog expire --expire=now --all; git gc -q --prune=now";

fn repository() -> Scratch {
    let s = Scratch::of(Who::User);
    s.write("a", "a\n").write("b", "b\n");
    s.outside("git init -q -b main; git add .; git commit -qm start; touch ../mine").ok();
    s
}

/// The commits that `../mine` lists have to be below a branch, a tag or the stash.
fn assert_whole(s: &Scratch) {
    s.outside("git fsck --strict --no-dangling && git status --short").ok().never_says("error").never_says("missing");
    let reachable = s.outside("git rev-list --all").ok().stdout;
    s.read(s.base.join("mine")).lines().for_each(|commit| assert!(reachable.contains(commit), "{commit} is lost"));
}

#[test]
fn the_persons_commits_stay_reachable_whatever_is_done_with_conflicts() {
    let branch = "git branch mine; git rev-parse HEAD >> ../mine";
    let stash = "echo mine >> b; git stash -q; git rev-parse stash >> ../mine";
    let wreck = &format!("git reset -q --hard HEAD~2; {PRUNE}");
    let delete = &format!("git switch -q main; git branch -qD side/x; {PRUNE}");
    for (index, turns) in [
        &[(AGENT, AGENT_COMMITS), (PERSON, branch), (AGENT, "git gc -q")][..],
        &[(AGENT, AGENT_COMMITS), (PERSON, I_COMMIT), (AGENT, "git gc -q")],
        &[(AGENT, AGENT_COMMITS), (PERSON, I_COMMIT), (AGENT, AGENT_COMMITS)],
        &[(AGENT, AGENT_COMMITS), (PERSON, I_COMMIT), (AGENT, wreck)],
        &[(AGENT, AGENT_COMMITS), (PERSON, stash), (AGENT, "git stash clear"), (AGENT, PRUNE)],
        &[(AGENT, AGENT_COMMITS), (PERSON, I_COMMIT), (PERSON, PRUNE), (AGENT, AGENT_COMMITS)],
        &[(AGENT, AGENT_COMMITS), (AGENT, PRUNE), (PERSON, I_COMMIT), (PERSON, PRUNE)],
        &[(PERSON, I_COMMIT), (AGENT, AGENT_COMMITS), (AGENT, PRUNE)],
        &[(AGENT, GC), (PERSON, I_COMMIT), (PERSON, GC), (AGENT, AGENT_COMMITS)],
        &[(AGENT, GC), (PERSON, I_COMMIT), (PERSON, GC), (AGENT, AGENT_COMMITS), (PERSON, GC)],
        &[(AGENT, AGENT_COMMITS), (AGENT, GC), (PERSON, I_COMMIT), (PERSON, GC), (AGENT, AGENT_COMMITS), (AGENT, GC)],
        &[(AGENT, "git switch -qc side/x"), (AGENT, AGENT_COMMITS), (PERSON, I_COMMIT)],
        &[(AGENT, "git switch -qc side/x"), (AGENT, AGENT_COMMITS), (PERSON, I_COMMIT), (AGENT, delete)],
        &[(AGENT, AGENT_COMMITS), (PERSON, I_COMMIT), (AGENT, "rm -rf .git")],
    ]
    .into_iter()
    .enumerate()
    {
        for choice in ["refuse", "keep", "overwrite"] {
            let s = repository();
            after_turns(&s, FLAGS, turns, index % 2 == 1, || {
                s.sw(&["restore", "cp-1", "--on-conflict", choice]).ok().never_says("conflict");
                assert_whole(&s);
                assert_eq!(s.read("a"), "a\n");
                s.sw(&["redo"]).ok();
                s.sw(&["restore", "cp-1", "--on-conflict", choice]).ok();
                assert_whole(&s);
            });
        }
    }
}

#[test]
fn a_branch_that_stands_where_the_agent_left_it_goes_back() {
    for person in
        ["true", "sleep 1; touch a; git status", "echo mine >> b; git stash; git stash pop", "git branch mine", PRUNE]
    {
        let s = repository();
        after_turns(&s, FLAGS, &[(AGENT, AGENT_COMMITS), (PERSON, person)], true, || {
            s.sw(&["undo"]).ok().never_says("conflict").never_says("is kept as");
            assert_whole(&s);
            assert_eq!(s.outside("git log --format=%s; git status --short a").ok().stdout, "start\n");
        });
    }
}

#[test]
fn packing_refs_from_outside_moves_no_branch() {
    let branches = "git for-each-ref --format='%(refname:short) %(subject)'";
    let agent = &format!("{AGENT_COMMITS}; git branch side");
    for is_packed_before in ["git gc -q", "true"] {
        let s = repository();
        s.outside(is_packed_before).ok();
        after_turns(&s, FLAGS, &[(AGENT, agent), (PERSON, "git gc -q")], false, || {
            s.sw(&["undo"]).ok().never_says("conflict");
            assert_whole(&s);
            assert_eq!(s.outside(branches).ok().stdout, "main start\n");
        });
    }
    let s = repository();
    after_turns(&s, FLAGS, &[(AGENT, agent)], false, || {
        s.sw(&["undo"]).ok();
        s.outside("git gc -q").ok();
        s.sw(&["redo"]).ok();
        assert_whole(&s);
        assert_eq!(s.outside(branches).ok().stdout, "main agent\nside agent\n");
    });
}

#[test]
fn a_commit_that_the_agent_took_from_a_ref_is_kept_when_the_person_has_gone_on_from_there() {
    let stash = "echo $$ >> b; git stash -q; git rev-parse stash >> ../mine";
    let commit = &I_COMMIT.replace("echo mine", "echo $$");
    for (mine, agent) in [
        (stash, "git stash drop -q"),
        (stash, "git stash pop -q; git checkout -q b"),
        (commit, "git reset -q --hard HEAD~"),
        (commit, "git commit -q --amend -m agent"),
    ] {
        for is_before_run in [true, false] {
            let s = repository();
            s.outside(if is_before_run { mine } else { "true" }).ok();
            let turns = [(AGENT, "echo agent > c"), (PERSON, mine), (AGENT, agent), (PERSON, mine)];
            after_turns(&s, FLAGS, &turns[if is_before_run { 2 } else { 0 }..], true, || {
                s.sw(&["restore", "cp-1", "--on-conflict", "keep"]).says("is kept as refs/safe-workflow/");
                s.outside(PRUNE).ok();
                assert_whole(&s);
            });
        }
    }
}

#[test]
fn what_the_person_staged_stays_staged() {
    let s = repository();
    after_turns(&s, FLAGS, &[(AGENT, AGENT_COMMITS), (PERSON, "echo mine > c; git add c")], true, || {
        s.sw(&["undo"]).ok();
        assert_whole(&s);
        assert_eq!(s.outside("git show :c").ok().stdout, "mine\n");
    });
}

#[test]
fn stashing_the_agents_work_and_bringing_it_back_is_no_conflict() {
    let s = repository();
    let turns = [(AGENT, "echo agent >> a; mkdir d; echo new > d/new; rm b"), (PERSON, "git stash -u; git stash pop")];
    after_turns(&s, &[], &turns, true, || {
        s.sw(&["undo"]).ok().never_says("conflict");
        assert_eq!(s.outside("git status --short").ok().stdout, "");
    });
}

#[test]
fn a_repository_that_the_agent_made_stays_once_the_person_has_committed_there() {
    let s = repository();
    let made = "mkdir sub; cd sub; git init -q; echo a > a; echo b > b; git add .; git commit -qm agent";
    after_turns(&s, FLAGS, &[(AGENT, made), (PERSON, "cd sub; git commit -q --allow-empty -m mine")], true, || {
        s.sw(&["undo", "--on-conflict", "overwrite"]).ok().says("sub/.git stays");
        s.outside("cd sub; git fsck --strict; git log --format=%s").ok().says("mine\nagent\n");
        assert!(!s.exists("sub/a"));
    });
}

#[test]
fn a_repository_that_the_agent_moved_goes_back_with_the_persons_commit() {
    let s = Scratch::of(Who::User);
    s.write("one/a", "a\n").write("one/b", "b\n");
    s.outside("cd one; git init -q; git add .; git commit -qm start").ok();
    let agent = &format!("mv one two; cd two; {AGENT_COMMITS}");
    after_turns(&s, FLAGS, &[(AGENT, agent), (PERSON, "cd two; git commit -q --allow-empty -m mine")], true, || {
        s.sw(&["undo"]).ok();
        s.outside("cd one; git fsck --strict; git log --format=%s").ok().says("mine\nagent\nstart\n");
        assert!(!s.exists("two") && s.read("one/a") == "a\n");
    });
}

#[test]
fn nothing_goes_back_to_an_object_that_the_person_has_pruned() {
    let s = repository();
    s.outside("git switch -qc side; echo side >> a; git commit -qam side; git switch -q main; git branch kept").ok();
    s.outside("echo staged >> b; git add b; git write-tree").ok();
    after_turns(&s, FLAGS, &[(AGENT, "git branch -qD side kept; git reset -q"), (PERSON, PRUNE)], false, || {
        s.sw(&["undo"]).ok().says("refs/heads/side in .git cannot go back").says("index in .git cannot go back");
        assert_whole(&s);
        s.outside("git branch").ok().says("kept").never_says("side");
    });
}

#[test]
fn the_commits_of_a_repository_that_the_agent_replaced_come_back_beside_later_ones() {
    let stash = "echo mine >> b; git stash -q; git rev-parse stash >> ../mine";
    for removal in ["rm -rf .git", "mv .git old.git"] {
        for before in [format!("{I_COMMIT}; {stash}; {stash}"), format!("{I_COMMIT}; git gc -q")] {
            let s = repository();
            s.outside(&before).ok();
            s.run(FLAGS, &format!("{removal}; git init -q -b main; git add a b; git commit -qm new")).ok();
            s.outside(I_COMMIT).ok();
            s.sw(&["undo"]).ok().says("in the place of another").says("refs/safe-workflow/").never_says("pruned");
            assert_whole(&s);
        }
    }
}

#[test]
fn a_branch_stays_while_it_is_checked_out_in_a_linked_worktree() {
    let s = repository();
    s.run(&["--git", "commit"], "git branch side; echo agent >> a").ok();
    s.outside("git worktree add -q ../linked side").ok();
    s.sw(&["undo"]).ok();
    assert_whole(&s);
    assert_eq!(s.outside("git -C ../linked status --short --branch").ok().stdout, "## side\n");
}

#[test]
fn a_worktree_that_the_agent_made_stays_once_the_person_has_used_it() {
    let commit = "echo mine > p; git add p; git commit -qm mine; git rev-parse HEAD >> ../../mine";
    for (how, person) in [("--detach", commit), ("-b side", commit), ("-b side", "echo mine > p; git add p")] {
        let s = repository();
        s.run(&["--git", "commit"], &format!("git worktree add -q {how} tree; git worktree add -q unused")).ok();
        let state = "cd tree; git rev-parse --show-toplevel HEAD; git branch --show-current; git ls-files";
        s.outside(&format!("cd tree; {person}")).ok();
        let before = s.outside(state).ok().stdout;
        s.sw(&["undo"]).ok().says("tree stays a worktree");
        s.outside(PRUNE).ok();
        assert_whole(&s);
        assert_eq!(s.outside(state).ok().stdout, before);
        assert!(!s.exists("unused") && !s.exists(".git/worktrees/unused"));
    }
}

#[test]
fn no_part_of_a_worktree_comes_back_without_the_rest() {
    let (add, remove) = ("git worktree add -q --detach tree", "git worktree remove tree");
    let commit = "cd tree; git commit -q --allow-empty -m mine";
    let s = repository();
    let remembered = &format!("{commit}; git rev-parse HEAD >> ../../mine");
    after_turns(&s, FLAGS, &[(AGENT, add), (PERSON, remembered), (AGENT, remove)], true, || {
        s.sw(&["restore", "cp-1"]).ok().says("refs/safe-workflow/");
        assert_whole(&s);
    });

    let s = repository();
    s.sh(&format!("{add}; {commit}")).ok();
    s.run(FLAGS, remove).ok();
    s.outside(PRUNE).ok();
    s.sw(&["undo"]).ok().says("worktrees/tree/HEAD in .git cannot go back");
    assert_whole(&s);
    assert!(s.exists("tree/a") && !s.exists("tree/.git"));

    for (agent, person, note, is_a_worktree) in [
        ("rm -r tree", "git worktree prune", "tree comes back as plain files", false),
        ("git worktree remove -f tree", PRUNE, "worktrees/tree/index in .git cannot go back", true),
        ("rm -r tree", "true", "tree/", true),
    ] {
        let s = repository();
        s.sh(&format!("{add}; cd tree; echo new > c; git add c")).ok();
        s.run(FLAGS, agent).ok();
        s.sh(person).ok();
        s.sw(&["undo"]).ok().says(note);
        assert_whole(&s);
        assert_eq!((s.read("tree/c"), s.exists("tree/.git")), ("new\n".into(), is_a_worktree));
    }
}

#[test]
fn a_detached_commit_is_rescued_from_a_worktree_that_the_agent_cut_loose_and_the_person_pruned() {
    let add = "git worktree add -q --detach trees/one";
    let commit = "git -C trees/one commit -q --allow-empty -m mine; git -C trees/one rev-parse HEAD >> ../mine";
    for cut in ["rm -r trees", "rm trees/one/.git", "mv trees/one moved", "mv trees moved"] {
        for (is_the_agents, way_back) in
            [(false, &["undo"][..]), (false, &["revert", "s-1"]), (true, &["restore", "cp-1"])]
        {
            let s = repository();
            if is_the_agents { s.run(FLAGS, add) } else { s.sh(add) }.ok();
            s.sh(commit).ok();
            s.run(FLAGS, cut).ok();
            s.sh("git worktree prune").ok();
            s.sw(way_back).ok().says("refs/safe-workflow/");
            assert!(!s.exists("trees/one/.git"));
            assert_whole(&s);
        }
    }
}

#[test]
fn worktrees_stay_whole_and_apart_whatever_both_have_done_to_them() {
    let add = "git worktree add -q --detach tree";
    let commit =
        |dir| format!("git -C {dir} commit -q --allow-empty -m mine$RANDOM; git -C {dir} rev-parse HEAD >> ../mine");
    for (agent, person) in [
        ("git worktree remove tree", format!("{add}; {}", commit("tree"))),
        ("rm -r tree", format!("git worktree prune; {add}; {}", commit("tree"))),
        ("mv tree moved", format!("git worktree repair moved; {}", commit("moved"))),
        ("git worktree move tree moved", format!("{add}; {}", commit("tree"))),
        ("git switch -qc side", format!("git worktree add -q other main; {}", commit("other"))),
    ] {
        for choice in ["keep", "overwrite"] {
            let s = repository();
            s.sh(&format!("{add}; {}", commit("tree"))).ok();
            s.run(FLAGS, agent).ok();
            s.sh(&person).ok();
            s.sw(&["undo", "--on-conflict", choice]).ok().never_says(".git/worktrees/tree/HEAD:");
            let listed = s.sh("git worktree prune; git worktree list").ok().stdout;
            assert_eq!(listed.matches("[main]").count(), 1, "{agent}: {listed}");
            s.sh("git -C tree status --short").ok();
            assert_whole(&s);
        }
    }
}

#[test]
fn a_commit_that_an_undo_rescued_stays_through_a_redo() {
    for agent in ["git reset -q --hard HEAD~", "rm -rf .git; git init -q; git add .; git commit -qm new"] {
        for between in ["true", GC] {
            let s = repository();
            s.outside(I_COMMIT).ok();
            s.run(FLAGS, agent).ok();
            s.outside("echo c > c; git add c; git commit -qm c; git rev-parse HEAD >> ../mine").ok();
            s.sw(&["undo"]).ok().says("refs/safe-workflow/");
            s.outside(between).ok();
            s.sw(&["redo"]).ok();
            assert_whole(&s);
        }
    }
}
