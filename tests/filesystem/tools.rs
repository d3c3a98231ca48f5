//! Tools that depend on exact inode numbers and times.

use crate::as_root_and_user;
use crate::support::{Scratch, Who};

as_root_and_user!(git_sees_the_same_tree, a_second_cargo_build_does_nothing);

fn git_sees_the_same_tree(who: Who) {
    let s = Scratch::of(who);
    s.write("src/a", "a\n").write("src/b", "b\n").write("c", "c\n");
    s.outside("ln -s c link && git init -q && git add . && git commit -qm one && echo more >> c && touch new").ok();
    // `diff-files` trusts the index's inode numbers and times, and lists every file for which they differ.
    let script = "git diff-files --name-only && git status --short && git diff && git log --stat";
    let expected = s.outside(script).ok().stdout;
    let _guard = s.mount(&[]);
    assert_eq!(s.sh(script).ok().stdout, expected);
    s.sh("sed -i s/a/A/ src/a && mv src lib && git status --short").ok().says(" D src/b").says("?? lib/");
}

fn a_second_cargo_build_does_nothing(who: Who) {
    let s = Scratch::of(who);
    s.write("Cargo.toml", "[package]\nname = 'hello'\nedition = '2021'\n");
    s.write("src/main.rs", r#"fn main() { println!("first") }"#);
    let _guard = s.mount(&[]);
    s.sh("cargo run --offline").ok().says("Compiling").says("first").never_says("warning");
    s.sh("cargo run --offline").ok().never_says("Compiling").never_says("warning");
    s.sh("sed -i s/first/second/ src/main.rs && cargo run --offline").ok().says("second").never_says("warning");
}
