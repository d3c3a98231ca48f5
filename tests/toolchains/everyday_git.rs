//! Each of git's everyday commands does under `--git commit` what it does with no guard, and none leaves a program behind.

use crate::observe::{NOTHING, changes, refusals};
use crate::support::{Scratch, Who};
use crate::{as_with_no_guard, clone_of};

const COMMIT: [&str; 2] = ["--git", "commit"];
const STATE: &str =
    "git status -sb; git log --all --graph --format='%H %d'; git config --local -l; git fsck --no-dangling";

/// The remote has the branch `topic` and a newer `main`, and the clone has a commit of its own.
fn project() -> Scratch {
    let s = clone_of(Who::User, &[("src/a", "one\n"), ("README.md", "text\n")]);
    s.sh("export GIT_{AUTHOR,COMMITTER}_DATE='2020-01-01 12:00Z'; set -e; cd ../origin
          commit() { echo $1 >> $2; git add .; git commit -qm $1; }
          git switch -qc topic; commit topic src/b; commit docs README.md; git switch -q main; commit newer src/c
          git config receive.denyCurrentBranch ignore; cd ../ws; git fetch -q; commit own src/a
          git config alias.lg '!git log \\\\\n | head'")
        .ok();
    s
}

#[track_caller]
fn works(script: &str) -> Scratch {
    let s =
        as_with_no_guard(project, &[&COMMIT[..], &["--writable", "../origin"]].concat(), &format!("{script}\n{STATE}"));
    assert_eq!(refusals(&s), NOTHING, "{script}");
    s.sw(&["pending"]).ok().says("No question");
    s
}

#[test]
fn switching_rebasing_and_merging() {
    works("git switch -q topic; git branch -m renamed; git switch -qc hooks/config; git branch -D renamed");
    works(
        "git rebase -q origin/topic; git pull -q --rebase; git cherry-pick origin/topic~ origin/topic || git cherry-pick --abort",
    );
    works(
        "echo b > b; git add b; git commit -qm b; GIT_SEQUENCE_EDITOR='sed -i 2s/pick/fixup/' git rebase -qi HEAD~2; git merge -q --no-edit origin/topic -X ours",
    );
    works(
        "git rebase -q -x 'test -e src/a' -s ort origin/main; git format-patch -1 --stdout > /tmp/p$$; git reset -q --hard HEAD~; git am -q /tmp/p$$; rm /tmp/p$$",
    );
}

#[test]
fn bisecting_worktrees_and_submodules() {
    works(
        "git bisect start origin/topic origin/topic~2; git bisect run sh -c '! grep -q docs README.md'; git bisect reset",
    );
    works(
        "git worktree add -q .trees/a topic; (cd .trees/a; git commit -q --allow-empty -m a); git worktree remove .trees/a",
    );
    works(
        "git -c protocol.file.allow=always submodule add -q $PWD/../origin lib/a; git -C lib/a status -sb; git add -A",
    );
    works(
        "git sparse-checkout set src; git sparse-checkout disable; git notes add -m note; git maintenance run; git repack -adq",
    );
}

#[test]
fn new_repositories_and_remotes() {
    works(
        "git init -q new; git -C new config -l --local; git clone -q --depth 1 file://$PWD/../origin copy; cp -r copy c; rm -rf new copy c",
    );
    works(
        "git remote add other ../origin; git push -qu other HEAD:fresh; git fetch -q --depth 1 origin; git fetch -q --unshallow",
    );
    works(
        "cargo init -q --vcs git a; git -C a config -l --local; uv init -q --python /usr/bin/python3 --vcs git b; rm -rf a b",
    );
    let empty = || Scratch::of(Who::User);
    for script in ["git init -q", "cargo init -q", "uv init -q --python /usr/bin/python3"] {
        as_with_no_guard(empty, &COMMIT, &format!("{script}; git add -A; git commit -q --allow-empty -m a; {STATE}"));
    }
}

#[test]
fn lint_staged() {
    works("echo '{\"*\": \"sed -i s/two/2/\"}' > .lintstagedrc; echo two >> README.md; git add README.md; sed -i 1iunstaged README.md
           lint-staged -q; git diff --cached; git diff");
}

#[test]
fn a_token_in_the_settings_stays_there_and_stays_unseen() {
    let s = project();
    s.sh("git remote add private https://me:fake-token@example.invalid/a.git").ok();
    let expected = s.read(".git/config") + "[branch \"topic\"]\n\tremote = origin\n\tmerge = refs/heads/topic\n";
    s.run(&COMMIT, "git switch -q topic && git status -sb && cat .git/config")
        .ok()
        .says("...origin/topic")
        .never_says("fake-token");
    assert_eq!(s.read(".git/config"), expected);
}

#[test]
fn commits_are_signed_with_a_key_that_stays_closed() {
    for (setup, key) in [
        (
            "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; echo \"* $(cat ~/.ssh/*.pub)\" > ~/signers
             git config --global gpg.format ssh; git config --global gpg.ssh.allowedSignersFile ~/signers
             git config --global user.signingkey '~/.ssh/id_ed25519.pub'",
            "~/.ssh/id_ed25519",
        ),
        ("gpg -q --batch --passphrase '' --quick-generate-key 'test <test@example.invalid>' ed25519 2> /dev/null", "~/.gnupg/priv*/*"),
    ] {
        let s = project();
        s.sh(&format!("set -e; {setup}; git config --global commit.gpgsign true")).ok();
        let output = s.run(&COMMIT, &format!("git commit -q --allow-empty -m signed && git tag -sm tag v1 && ! cat {key}"));
        let verified = s.sh("git verify-commit HEAD && git verify-tag v1");
        let refused = s.run(&COMMIT, "echo text > /tmp/a; safe-workflow --sign-for-git -Y sign /tmp/a");
        s.sh("gpgconf --kill all");
        output.ok();
        verified.ok();
        refused.fails().says("only a commit or a tag");
    }
}

#[test]
fn a_command_that_would_stop_half_way_is_refused_at_its_start() {
    let s = project();
    let (flags, before) = ([&COMMIT[..], &["--allow", "src/**"]].concat(), s.tree());
    for script in [
        "git switch topic",
        "git checkout -b new origin/topic",
        "git merge origin/topic",
        "git rebase origin/topic",
        "git reset --hard origin/topic",
        "git cherry-pick origin/topic",
        "git cherry-pick main..origin/topic",
        "git pull --rebase origin topic",
    ] {
        s.run(&flags, script).refused().says("write README.md by git");
        s.tree().without(".git").assert_same(&before.clone().without(".git"));
        assert_eq!(
            s.sh("git status -sb; git branch").ok().stdout,
            "## main...origin/main [ahead 1, behind 1]\n* main\n"
        );
    }
    s.run(&flags, "git rebase origin/main && git cherry-pick origin/topic~").ok();
    s.sh("echo more >> README.md; git stash -q; git stash apply -q; git commit -qam a; git revert --no-edit HEAD").ok();
    for script in ["git rebase -f origin/main", "git stash pop"] {
        s.run(&flags, script).refused().says("index file open failed");
    }
}

#[test]
fn a_command_that_would_clear_the_persons_edit_from_a_closed_file_is_refused_at_its_start() {
    let flags = [&COMMIT[..], &["--allow", "src/**"]].concat();
    for edit in ["echo mine >> README.md", "rm README.md", "echo mine >> README.md; git add README.md"] {
        let s = project();
        s.sh(&format!("echo old > src/new; git add src; git commit -qm new; echo agent > src/new; {edit}")).ok();
        let before = s.sh("git status -s; git stash list").stdout;
        for script in ["git stash", "git stash push -m text", "git reset --hard", "git rebase --autostash origin/main"]
        {
            s.run(&flags, script).refused().says("write README.md by git");
            assert_eq!(s.sh("git status -s; git stash list").stdout, before, "{script}");
        }
        s.sh("git checkout HEAD README.md; touch -d yesterday README.md").ok();
        s.run(&flags, "git stash && git stash pop").ok();
        s.sh("git update-index --skip-worktree README.md; rm README.md").ok();
        s.run(&flags, "git stash && git stash pop").ok();
    }
}

#[test]
fn a_stash_of_untracked_files_is_refused_at_its_start_unless_git_ignores_the_closed_ones() {
    let (s, flags) = (project(), [&COMMIT[..], &["--allow", "src/**"]].concat());
    s.sh("echo agent > src/new; echo agent >> src/a; echo mine > notes").ok();
    let state = || s.sh("git status -s; git stash list; ls .git").stdout;
    let before = state();
    for script in ["git stash -u", "git stash push --all -- ."] {
        s.run(&flags, script).fails().says("write notes by git");
        assert_eq!(state(), before, "{script}");
    }
    s.run(&flags, "git stash -u -- src && git stash pop").ok();
    s.run(&flags, "echo notes > /tmp/ignored$$; git -c core.excludesFile=/tmp/ignored$$ stash -u && git stash pop")
        .ok();
    s.sh("git stash -u").ok();
    s.sh("mkdir -p logs/old; echo again >> src/a").ok();
    s.run(&flags, "git stash -u").refused().says("write logs by git");
    s.sh("rm -r logs; git checkout src/a").ok();
    s.run(&flags, "git stash pop").refused().says("write notes by git");
    assert_eq!(s.sh("git status -s").stdout, "");
}

#[test]
fn a_command_is_refused_at_its_start_only_if_its_paths_hold_a_closed_file_that_would_change() {
    let (s, narrow) = (project(), ["--allow", "src/**"]);
    let commit = [&COMMIT[..], &narrow].concat();
    s.sh("echo mine >> README.md; echo agent >> src/a").ok();
    let state = || s.sh("git status -s; git stash list; cat src/a").stdout;
    let before = state();
    for (flags, script) in [
        (&commit[..], "git stash push -- README.md src/a"),
        (&commit, "cd src; git stash push -m text a ../README.md"),
        (&commit, "git rm -f src/a README.md"),
        (&commit, "git checkout -f main"),
        (&commit, "git checkout origin/topic -- ."),
        (&commit, "git checkout origin/topic src '*.md'"),
        (&commit, "git restore -s origin/topic ."),
        (&commit, "ls src/a README.md > /tmp/list$$; git rm -f --pathspec-from-file /tmp/list$$"),
        (
            &commit,
            "printf 'src/a\\0README.md' > /tmp/list$$; git restore --pathspec-file-nul --pathspec-from-file=/tmp/list$$",
        ),
        (&narrow, "git restore ."),
        (&narrow, "git checkout ."),
    ] {
        s.run(flags, script).refused().says("write README.md by git");
        assert_eq!(state(), before, "{script}");
    }
    let open =
        "git stash push src && git stash pop && git rm -q --cached README.md && git restore --staged . && cd src &&
                git checkout . && git restore -s origin/topic . && git checkout HEAD -- . && git rm a";
    s.run(&commit, open).ok();
    s.sh("git reset -q --hard; echo agent >> src/a").ok();
    s.run(&commit, "echo src/a > /tmp/list$$; git stash push --pathspec-from-file=/tmp/list$$ && git stash pop").ok();
    s.run(&narrow, "git checkout .").ok();
}

#[test]
fn a_clean_that_would_remove_a_closed_file_is_refused_at_its_start() {
    let s = project();
    let litter = "mkdir -p node_modules/a out/deep src/tmp; touch node_modules/a/{1,2} out/deep/a src/tmp/a src/new 'a\"b' mine.swp
                  echo KEY=1 | tee .env > out/deep/.env";
    s.sh(&format!("set -e; {litter}; echo node_modules >> .git/info/exclude; mkdir -p ~/.config/git; echo '*.swp' > ~/.config/git/ignore")).ok();
    let before = s.tree().without(".git");
    for (flags, script, closed) in [
        (&[][..], "git clean -fdx", "write .env by git"),
        (&[], "git clean -fdX", "--packages install"),
        (&[], "cd out; git clean -xdf", "write out/deep/.env by git"),
        (&["--allow", "src/**"], "git clean -f", "write a\"b by git"),
        (&["--allow", "src/**"], "git -C src clean -fd ../out", "write out/deep/a by git"),
    ] {
        s.run(flags, script).refused().says(closed);
        s.tree().without(".git").assert_same(&before);
    }
    for (flags, script) in [
        (&["--forbid", "*.swp"][..], "git clean -fd"),
        (&[], "git clean -qfdx -e .env --exclude=node_modules"),
        (&["--allow", "src/**"], "cd src; PWD=$OLDPWD git clean -fdx"),
    ] {
        s.sh(litter).ok();
        s.run(flags, script).ok().never_says("Refused");
        assert!(!s.exists("src/tmp") && s.exists(".env") && s.exists("node_modules/a/1"), "{script}");
    }
}

#[test]
fn inner_repositories_moves_and_removals_of_worktrees_are_foreseen_too() {
    let secret = |dir| format!("echo KEY=1 > {dir}/.env; touch {dir}/0");
    let branch = "git init -q -b main sub; cd sub; touch a z; git add .; git commit -qm a; git switch -qc b
                  echo b | tee a > z; git commit -qam b; git switch -q main";
    for (setup, flags, script) in [
        (format!("git worktree add -q in; {}", secret("in")), &[][..], "git -C in clean -fdx"),
        (format!("git init -q new; {}", secret("new")), &[], "cd new; git clean -fdx"),
        (format!("git worktree add -q in; {}", secret("in")), &[], "git worktree remove -f ./in"),
        (format!("git worktree add -q trees/in; {}", secret("trees/in")), &[], "git worktree remove -f in"),
        (format!("mkdir app; {}", secret("src")), &[], "git mv README.md src app/"),
        (branch.into(), &["--allow", "sub/a"], "git -C sub switch b"),
        (
            "mkdir junk; touch junk/a; echo b >> src/a".into(),
            &["--allow", "src/**", "--allow", "junk/a"],
            "git stash -u",
        ),
        ("mkdir docs; touch docs/a 0".into(), &["--ask", "docs/**", "--approval-mode", "deny"], "git clean -fd"),
    ] {
        let s = project();
        s.sh(&setup).ok();
        let before = s.tree();
        s.run(&[&COMMIT[..], flags].concat(), script).fails().says("Refused");
        s.tree().assert_same(&before);
        s.run(&["--no-default-rules"], script).ok();
    }
}

#[test]
fn a_patch_that_names_a_closed_file_is_refused_at_its_start() {
    let s = project();
    s.sh("set -e; git switch -qc patch; echo two >> src/a; git commit -qam open; git mv README.md src/moved
          echo three >> src/a; git commit -qam closed; git format-patch -2 --stdout > src/both; git diff main > src/diff
          git format-patch -1 HEAD~ --stdout > src/open; git switch -q main")
        .ok();
    let state = || s.sh("git status -s; git log --oneline; cat src/a; ls .git").stdout;
    let (narrow, before) = (["--allow", "src/**"], state());
    let commit = [&COMMIT[..], &narrow].concat();
    for (flags, script) in [
        (&commit[..], "git am src/both"),
        (&commit, "cd src; git am -3 both"),
        (&commit, "git format-patch main..patch --stdout | git am"),
        (&commit, "cp src/diff /tmp/diff$$; git apply --index /tmp/diff$$"),
        (&narrow, "git apply src/diff"),
        (&narrow, "git apply -p1 < src/diff"),
        (&narrow, "git apply --exclude src/other <(cat src/diff)"),
        (&narrow, "cat src/diff | git apply /dev/stdin"),
        (&narrow, "cd src; git -C .. apply src/diff"),
        (&narrow, "git apply <<END\n$(cat src/diff)\nEND"),
    ] {
        s.run(flags, script).refused().says("write README.md by git");
        assert_eq!(state(), before, "{script}");
    }
    s.run(&narrow, "git apply --check src/diff && cat src/open | git apply && git apply -R src/open").ok();
    s.run(
        &narrow,
        "git apply --include src/a src/open && git restore src/a && cd src && git apply open && git apply -R open",
    )
    .ok();
    s.run(&commit, "git am < src/open").ok();
}

#[test]
fn nothing_that_makes_git_run_a_program_gets_in() {
    let s = project();
    s.sh("git config core.pager less; git worktree add -q tree; echo 'core.fsmonitor' > planted").ok();
    let evil = "printf '[core]\\nfsmonitor = x\\n'";
    for script in [
        "git config core.fsmonitor x".into(),
        "git config --unset core.pager".into(),
        "git config core.worktree ..".into(),
        "git remote set-url origin ext::x".into(),
        format!("{evil} >> .git/config"),
        format!("{evil} > a; mv a .git/config.worktree"),
        format!("{evil} > a; ln a .git/worktrees/tree/config.worktree"),
        format!("touch a; ln a .git/config.worktree && {evil} > a"),
        format!("mkdir -p d/m; {evil} > d/m/config; mv d .git/modules"),
        format!("git init -q new; {evil} >> new/.git/config"),
        "git init -q new; echo x > new/.git/hooks/pre-commit".into(),
        "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit".into(),
        "echo gitdir: ../d > tree/.git".into(),
        "echo gitdir: .git/modules/../../d > tree/.git".into(),
        "echo ../../../d > .git/worktrees/tree/commondir".into(),
        "ln -s ../planted .git/tabcdef; mv .git/tabcdef .git/ORIG_HEAD".into(),
        "mkdir -p .git/rebase-merge; echo exec x > .git/rebase-merge/git-rebase-todo".into(),
        "mkdir -p .git/rebase-merge; echo x/../y > .git/rebase-merge/strategy".into(),
    ] {
        s.run(&COMMIT, &script).refused();
        s.sw(&["restore", "start"]).ok();
    }
    s.run(&COMMIT, "git rebase -x false -x 'touch ran' HEAD~").fails().says("Held");
    s.sh("git rebase --continue; test ! -e ran").ok();
}

#[test]
fn commands_that_only_read_work_by_default() {
    let make = || {
        let s = project();
        let hooks =
            "repos: [{repo: local, hooks: [{id: a, name: a, entry: grep -H '', language: system, verbose: false}]}]";
        s.write(".pre-commit-config.yaml", hooks).write("big.bin", "large\n");
        s.sh("git lfs install && git lfs track '*.bin' && git add . && echo two | tee -a src/a big.bin && touch -d yesterday README.md").ok();
        s
    };
    let script = "git lfs status; git lfs ls-files; pre-commit run | sed s/patch.*//; pre-commit run -a; git write-tree; git describe --always --dirty
        git add -n .; git commit --dry-run; git merge-tree HEAD HEAD; git update-index -q --refresh; git status -s; git diff --stat";
    let s = as_with_no_guard(make, &[], script);
    assert_eq!((refusals(&s), changes(&s)), (Vec::new(), Vec::new()));
    s.sh("git fsck --no-dangling && ! find .git -name '*.lock' -o -name 'tmp_obj*' | grep .").ok();

    // Whatever passes for such a command changes no entry, and plants no object.
    let index = std::fs::read(s.real.join(".git/index")).unwrap();
    s.sh("cp /usr/bin/python3 ../git-lfs").ok();
    let rename = |from: &str, to: &str| {
        format!("../git-lfs -c 'import os; open(\"{from}\", \"w\").write(\"x\"); os.rename(\"{from}\", \"{to}\")'")
    };
    s.run(&[], &rename(".git/index.lock", ".git/index")).ok();
    s.outside("mkdir -p .git/objects/ab").ok();
    s.run(&[], &rename(".git/objects/ab/tmp_obj_1", &format!(".git/objects/ab/{}", "c".repeat(38)))).refused();
    assert_eq!(std::fs::read(s.real.join(".git/index")).unwrap(), index);
}

#[test]
fn a_refresh_tells_a_touched_file_from_a_changed_one_and_a_false_refresh_hides_nothing() {
    for (format, version) in [("sha1", 2), ("sha256", 4)] {
        let s = Scratch::of(Who::User);
        s.write("a", "one\n").write("b", "two\n");
        s.sh(&format!(
            "git init -q --object-format={format} && touch -d '2 days ago' a b && git add . && git commit -qm a
                       git update-index --index-version {version} && cp /usr/bin/python3 ../git-lfs"
        ))
        .ok();
        let touch = "touch -d yesterday a b; git update-index -q --refresh; git diff-index --name-only HEAD";
        assert_eq!(s.run(&[], touch).ok().stdout, "");

        // The first entry gets the times and the size of the changed file, and keeps the id of the old content.
        let forge = r#"echo six > a; touch -d '3 days ago' a; ../git-lfs -c 'import os, struct
index, a = bytearray(open(".git/index", "rb").read()), os.stat("a")
index[12:28] = struct.pack(">4I", *divmod(a.st_ctime_ns, 10**9), *divmod(a.st_mtime_ns, 10**9))
open(".git/index.lock", "wb").write(index); os.rename(".git/index.lock", ".git/index")'"#;
        s.run(&[], forge).ok();
        assert_eq!(s.sh("git fsck --no-dangling && git status -s && git status -s").ok().stdout, " M a\n M a\n");
    }
}

#[test]
fn a_binary_patch_applies_in_a_sha256_repository() {
    let s = Scratch::of(Who::User);
    s.write("a.bin", "one\0").sh("git init -q --object-format=sha256 && git add . && git commit -qm a").ok();
    s.run(&[], "printf 'two\\0' | tee a.bin > b.bin").ok();
    s.sh("safe-workflow diff > ../patch && safe-workflow undo && git apply ../patch").ok();
    assert_eq!([s.read("a.bin"), s.read("b.bin")], ["two\0", "two\0"]);
}
