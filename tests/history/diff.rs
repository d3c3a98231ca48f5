//! `diff`, judged by git.

use serde_json::json;

use crate::operator::checkpoint;
use crate::support::{Run, Scratch};

#[test]
fn git_apply_takes_the_patch_in_both_directions() {
    let s = Scratch::new();
    let numbers: String = (1..200).map(|n| format!("{n}\n")).collect();
    s.write("long.txt", numbers)
        .write("crlf.txt", "a\r\nb\rc\r\n")
        .write("no newline", "end")
        .write("latin1.txt", b"caf\xe9\n");
    s.write("binary", b"\0\x01\x02".repeat(500))
        .write("dir/moved", "moved\n")
        .write("tool", "x\n")
        .write("empty", "")
        .write("file", "f\n");
    s.outside("ln -s tool link; cp -a . ../copy").ok();
    let before = s.tree();
    let script = r#"set -e; sed -i -e '1i top' -e 50,52d -e 's/^120$/-- x/' -e '$a bottom' long.txt; sed -i s/b/B/ crlf.txt
        printf ' more' >> 'no newline'; printf '\xe8\n' >> latin1.txt; printf '\0new' >> binary; printf '\0' > new.bin; mv dir renamed
        chmod +x tool; rm empty link file; touch blank; ln -s blank link; ln -s tool file; echo x > $'odd "\\\t\n\xff name'"#;
    s.run(&[], script).ok();

    let apply = |args: &[&str], patch: Vec<u8>| {
        s.command("git").arg("apply").args(args).current_dir(s.base.join("copy")).run_with_input(patch).ok();
        crate::support::Tree::of(&s.base.join("copy"))
    };
    let patch = s.sw(&["diff"]).ok().stdout_bytes;
    apply(&[], patch.clone()).assert_same(&s.tree());
    let end =
        s.run(&[], "safe-workflow checkpoint --json").ok().json()["checkpoint"]["id"].as_str().unwrap().to_owned();
    s.run(&[], "echo later >> long.txt; rm binary").ok();
    assert_eq!(s.sw(&["diff", "cp-1", &end]).ok().stdout_bytes, patch);
    apply(&[], s.sw(&["diff", &end, "cp-1"]).ok().stdout_bytes).assert_same(&before);
}

#[test]
fn stat_counts_lines_and_paths_narrow_it() {
    let s = Scratch::new();
    s.write("src/a.txt", "1\n2\n3\n").write("b", "b\n");
    s.run(&[], "sed -i -e 2d -e '$a 4\\n5' src/a.txt; chmod 600 b; mkdir empty; printf '\\0' > bin").ok();
    let expected = "M b         | attributes\nA bin       | binary\nA empty/    | directory\nM src/a.txt | 3 ++-\n\
                    4 paths changed, 2 insertions, 1 deletion\n";
    assert_eq!(s.sw(&["diff", "--stat"]).ok().stdout, expected);
    let patch =
        "diff --git a/src/a.txt b/src/a.txt\n--- a/src/a.txt\n+++ b/src/a.txt\n@@ -1,3 +1,4 @@\n 1\n-2\n 3\n+4\n+5\n";
    assert_eq!(s.sw(&["diff", "--", "src/"]).ok().stdout, patch);
    s.sw(&["diff"]).ok().says("not in the patch: empty (directory)");
}

#[test]
fn scratch_that_moves_with_its_directory_is_not_listed() {
    let s = Scratch::new();
    s.write("old/Cargo.toml", "").write("old/target/debug/program", "built");
    s.run(&[], "mv old new").ok();
    s.sw(&["diff", "--stat"]).ok().says("new/Cargo.toml").never_says("target");
    s.sw(&["undo"]).ok().says("old/Cargo.toml").never_says("target");
    assert_eq!(s.read("old/target/debug/program"), "built");
}

#[test]
fn on_a_terminal_the_patch_is_coloured_and_inert() {
    let s = Scratch::new();
    s.run(&[], r"printf 'plain \033]0;title\007\n' > file").ok();
    let shown = s.command("script").args(["-qec", "safe-workflow diff", "/dev/null"]).env("TERM", "xterm").run().ok();
    shown.says("\x1b[32m+plain \\u{1b}]0;title").never_says("\x1b]0");
}

#[test]
fn the_agent_gets_no_forbidden_content_from_history() {
    let s = Scratch::new();
    s.write("secrets/key", "old-secret\n").write(".env", "old-secret\n").write("secrets/moved", "old-secret\n");
    s.run(
        &["--no-default-rules"],
        "echo new-secret | tee secrets/key .env; mv secrets/moved secrets/here; echo public > note",
    )
    .ok();
    let guard = s.mount(&["--forbid", "secrets"]);
    let end = checkpoint(&s);
    let result = s.call(json!({"action": "diff", "checkpointId": "cp-1"})).to_string();
    assert!(result.contains("+public") && result.contains("secrets/key") && !result.contains("-secret\\n"), "{result}");
    s.sw(&["diff", "cp-1"]).ok().says("+new-secret");
    drop(guard);
    let inside = s.run(&["--forbid", "secrets"], &format!("safe-workflow diff cp-1 {end}")).ok();
    inside.says("+public").says("secrets/key").never_says("-secret\n");
}

#[test]
fn a_patch_that_comes_in_parts_is_the_one_that_comes_whole() {
    let s = Scratch::new();
    let _guard = s.mount(&[]);
    s.sh("for name in a b c; do seq 50000 > $name; done").ok();
    let whole = s.sw(&["diff", "--json"]).ok().json();
    assert!(whole["patch"].as_str().unwrap().len() > 1_000_000 && s.sw(&["diff"]).ok().stdout == whole["patch"]);
}
