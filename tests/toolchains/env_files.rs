//! A project with a `.env` works as a fresh clone would, and its values go nowhere.

use serde_json::json;

use crate::builds::typescript_project;
use crate::observe::{NOTHING, refusals};
use crate::support::{Run, Who, eventually};
use crate::{as_with_no_guard, clone_of};

const VALUE: &str = "fake-0123456789";
const COMMIT: [&str; 2] = ["--git", "commit"];

fn secret() -> String {
    format!("VITE_KEY={VALUE}\r\n\r\nexport LONG=\"{}\"\r\n", VALUE.repeat(20))
}

#[test]
fn loaders_run_as_in_a_fresh_clone() {
    let s = typescript_project(Who::User);
    s.write("index.html", "<script type=module>console.log(import.meta.env.VITE_KEY)</script>");
    let script = "set -e; export NO_COLOR=1; node_modules/.bin/vitest run | grep 'Tests'
        node_modules/.bin/vite build -l error; grep -ho 'console.log(.*' dist/assets/*; rm -r dist
        bun -e 'console.log(process.env.VITE_KEY)'
        /usr/bin/python3 -c 'import dotenv; print(dotenv.dotenv_values(\".env\"))'
        test ! -e .env || { . ./.env; node --env-file=.env -e 0; }; echo ${VITE_KEY-unset}";
    let fresh = s.sh(script).ok().stdout;
    for content in [secret(), "VITE_KEY=x".into()] {
        s.write(".env", &content).write(".env.local", &content);
        assert_ne!(s.sh(script).stdout, fresh);
        assert_eq!(s.run(&[], script).ok().never_says(VALUE).stdout, fresh);
    }
    assert!(refusals(&s).contains(&"read .env".into()));
}

#[test]
fn each_way_of_reading_gives_the_keys_and_no_value() {
    let s = clone_of(Who::User, &[("a", "")]);
    s.write(".env", secret()).write("config/local", secret()).write(s.base.join("vault"), secret());
    s.sh("mkdir web api && ln -s ../config/local web/.env && ln -s $PWD/../vault api/.env && ln .env linked").ok();
    let mapped =
        "python3 -c 'import mmap, os; print(mmap.mmap(os.open(\".env\", 0), 0, prot=mmap.PROT_READ)[:].decode())'";
    for script in ["cat .env", "cp .env b; cat b", "tar cf - .env | tar xOf -", mapped, "cat web/.env", "cat linked"] {
        s.run(&[], script).ok().says("# VITE_KEY=\n# LONG=\n").never_says(VALUE);
    }
    assert_eq!(s.run(&[], "cat api/.env").ok().stdout, "");
    s.run(&["--forbid", ".env"], "cat .env").refused();
    for script in ["echo A=1 >> .env", "cp b .env", "sed -i s/a/b/ .env", "mv .env c", "cp b .env.local"] {
        s.run(&[], script).refused();
    }
    assert_eq!(s.read(".env"), secret());
}

#[test]
fn a_template_is_an_ordinary_file() {
    let make = || clone_of(Who::User, &[(".env.example", "A=\n")]);
    let s =
        as_with_no_guard(make, &[], "echo B= >> .env.example; cp .env.example .env.sample; cat .env.*; git status -s");
    assert_eq!(refusals(&s), NOTHING);
}

#[test]
fn a_stand_in_never_reaches_a_commit() {
    let s = clone_of(Who::User, &[("a", ""), (".env.ci", "A=1\n")]);
    s.write(".env", secret()).write("my api/.env", secret()).write(".npmrc", format!("_authToken={VALUE}\n"));
    s.write(".git/info/exclude", "own").write("own", "");
    s.run(&COMMIT, "echo b > b; git status -s; git add -A && git commit -qm b && git stash -u && git clean -fd").ok();
    assert_eq!(s.sh("git ls-files").ok().stdout, ".env.ci\na\nb\n");
    s.run(&COMMIT, "git add -f .env").refused();
    s.write(".env.ci", secret());
    s.run(&COMMIT, "git status -s && git diff").ok().says(" M .env.ci").never_says(VALUE);
    s.run(&COMMIT, "git commit -qam c").refused();
    s.sh("git log -p --all; git diff --cached").ok().never_says(VALUE).never_says("stand-in");
    assert_eq!((s.read(".git/info/exclude"), s.read(".env")), ("own".into(), secret()));
}

#[test]
fn a_file_that_git_has_is_no_secret_from_git() {
    let make = || {
        let s = clone_of(Who::User, &[(".env.test", "A=1\n"), (".npmrc", "_authToken=public\n"), ("a", "")]);
        let branch = "git switch -qc other; echo A=2 > .env.test; echo B=1 > .env.ci; git add .; git commit -qm other";
        s.sh(&format!(
            "export GIT_{{AUTHOR,COMMITTER}}_DATE='2020-01-01 12:00Z'; {branch}; git switch -q main; touch .env.test"
        ))
        .ok();
        s
    };
    let script = "git diff; cat .env.test; echo b > a; git add -A; git commit -qm b; git switch -q other; cat .env.*
        git rebase -q main; git switch -q main; cat .env.*; git status -s; git log --all --format=%H";
    let s = as_with_no_guard(make, &COMMIT, script);
    assert_eq!(refusals(&s), NOTHING);
    for script in ["echo A=3 > .env.test", "git diff --output=.env.local", "git mv a .env"] {
        s.run(&COMMIT, script).refused();
    }
    s.write(".env.test", secret()).run(&[], "cat .env.test").ok().never_says(VALUE);
}

#[test]
fn a_check_is_given_the_values_by_a_yes_and_the_agent_never_sees_them() {
    let s = clone_of(Who::User, &[("a", "")]);
    s.write(".env", format!("KEY={VALUE}\nURL=db://me:fake-password@host\n"));
    let check = format!(
        ". ./.env; cat .env; printf %.6s \"$KEY\"; sleep 0.1; echo \"${{KEY#??????}} $URL\"; test ${{#KEY}} = {}",
        VALUE.len()
    );
    s.sw(&["start", "task", "--check", &check]).ok();
    for (answer, passed) in [("deny", false), ("approve", true)] {
        let mut run = s.confined(&[], &format!("safe-workflow call '{}'", json!({"action": "verify"}))).start();
        eventually("it asks", || s.sw(&["pending"]).stdout.contains("read .env"));
        s.sw(&[answer, "1"]).ok();
        let output = run.wait().ok().never_says(VALUE).never_says("fake-password");
        assert_eq!(output.json()["verification"]["passed"], passed);
        output.says(if passed { "KEY=***" } else { "# KEY=" });
    }
    s.outside(&format!("grep -r {VALUE} .dsh-safe-workflow")).exits(1);
}
