//! What a person reads is short.

use crate::{agent, project};

#[test]
fn packages_and_ignored_files_fold_and_are_still_undone() {
    let s = project();
    s.write(".gitignore", "out/\n*.o\n").write("out/tracked", "1\n");
    s.sh("git init -q && git add -f a.txt .gitignore out/tracked && git commit -qm first").ok();
    let before = s.tree();
    let fill = "mkdir -p env/lib; touch env/pyvenv.cfg; for n in 1 2 3 4 5; do echo noise > env/lib/$n.py; echo noise > out/$n; echo noise > $n.o; done";
    agent(&s, &[], &[fill, "echo source >> a.txt; echo 2 > out/tracked"]);
    for command in [&["diff", "--stat"][..], &["report"], &["status"], &["undo", "--dry-run"]] {
        let output = s.sw(command).ok().says("env/ (8 paths)").says("out/ (5 paths)").says("5 paths that git ignores");
        output.says("out/tracked").never_says("3.py").never_says("3.o");
    }
    s.sw(&["steps"]).ok().says("env/ (6 paths)");
    s.sw(&["report"]).ok().says("nothing is verified").says("s-2 `echo source");
    s.sw(&["diff", "--source"]).ok().says("+source").never_says("noise");
    s.sw(&["diff"]).ok().says("+noise");
    s.sw(&["diff", "--stat", "--", "env"]).ok().says("3.py");
    s.sw(&["undo"]).ok();
    s.tree().assert_same(&before);
}
