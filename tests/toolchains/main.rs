//! Real tools inside a narrow contract: each from a fresh clone with no build output, under `run`, with default
//! settings and only `src/**` and `package.json` allowed.

#[path = "../rules/observe.rs"]
mod observe;
#[path = "../support/mod.rs"]
mod support;

mod builds;
mod caches;
mod editors;
mod env_files;
mod everyday_git;
mod git;
mod owners;
mod packages;

use support::{Output, Scratch, Who};

const NARROW: [&str; 4] = ["--allow", "src/**", "--allow", "package.json"];

/// A workspace that is a fresh clone of a repository with these files.
fn clone_of(who: Who, files: &[(&str, &str)]) -> Scratch {
    let s = Scratch::of(who);
    for (path, content) in files {
        s.write(s.base.join("origin").join(path), content);
    }
    s.sh("export GIT_{AUTHOR,COMMITTER}_DATE='2020-01-01 12:00Z'; cd ../origin && git init -qb main && git add -A && git commit -qm start && git clone -q --no-local . ../ws")
        .ok();
    s
}

#[track_caller]
fn narrow(s: &Scratch, more_flags: &[&str], script: &str) -> Output {
    s.run(&[&NARROW, more_flags].concat(), script)
}

/// Runs `script` in two projects that `make` makes: with no guard, and under `run` with `flags`. Both must pass and print the
/// same. Returns the guarded project.
#[track_caller]
fn as_with_no_guard(make: impl Fn() -> Scratch, flags: &[&str], script: &str) -> Scratch {
    let script = format!("export GIT_{{AUTHOR,COMMITTER}}_DATE='2020-01-01 12:00Z'; set -e; {script}");
    let [plain, guarded] = [make(), make()];
    let printed = |s: &Scratch, output: Output| output.ok().stdout.replace(s.base.to_str().unwrap(), "BASE");
    assert_eq!(printed(&guarded, guarded.run(flags, &script)), printed(&plain, plain.sh(&script)), "{script}");
    guarded
}
