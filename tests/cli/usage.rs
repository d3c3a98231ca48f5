//! What holds for every command: help, wrong usage, the choice of workspace, pipes and colour.

use serde_json::Value;

use crate::project;
use crate::support::{Run, Scratch, Terminal};
use crate::transcript::Transcript;

#[test]
fn help() {
    Transcript::new(&Scratch::new()).type_in("safe-workflow --help\nsafe-workflow help approve").matches("help");
}

#[test]
fn wrong_usage() {
    Transcript::new(&project())
        .type_in(
            "safe-workflow stauts
             safe-workflow start
             safe-workflow --json start
             safe-workflow close --force --abandon
             safe-workflow approve first
             safe-workflow verify --timeout 0
             safe-workflow log --since yesterday
             safe-workflow log --verify --kind denied
             safe-workflow log --verify --head abc
             safe-workflow watch
             safe-workflow status -C missing
             safe-workflow status -C README.md --json
             SAFE_WORKFLOW_LOG=loud safe-workflow pending",
        )
        .matches("wrong_usage");
    Scratch::new().sw(&[]).exits(2).says("Guard a workspace:");
}

#[test]
fn slips_are_named() {
    let scratch = project();
    scratch.write("src/other", "");
    Transcript::new(&scratch)
        .type_in(
            "safe-workflow run touch x --allow 'src/**'
             safe-workflow run --allow src/* -- touch x
             safe-workflow run --allow 'src/**,tests/**' -- true
             safe-workflow run --allow 'scr/**' -- true 2>&1 | grep idle
             safe-workflow diff README.md
             safe-workflow restore src/other
             safe-workflow -C . unmount
             echo 'allow = []' > .safe-workflow.toml; safe-workflow why x",
        )
        .matches("slips");
    assert!(!scratch.exists("x"));
}

#[test]
fn a_large_tree_does_not_crowd_out_an_edit() {
    let scratch = project();
    scratch.write("node_modules/old/index.js", "");
    let script = "mkdir -p build node_modules/new; for n in $(seq 30); do touch build/$n node_modules/new/$n; done
        echo x > node_modules/old/index.js; echo x > src/new";
    let summary = "  A build/ (31 paths)\n  A src/new\n  M node_modules/ (32 paths)\n";
    scratch.run(&["--packages", "install"], script).ok().says(summary);
    scratch.sw(&["undo", "--dry-run"]).ok().says("build/17\n");
    scratch.sw(&["undo"]).ok().says("remove      build/ (31 paths)").says("src/new").never_says("more");
}

fn title(status: &Value) -> &str {
    status["contract"]["title"].as_str().unwrap_or("none")
}

#[test]
fn the_workspace_is_the_nearest_that_encloses_the_directory() {
    let scratch = project();
    scratch.write("src/inner/.safe-workflow.toml", "").write("src/inner/deep/file", "");
    scratch.sw(&["start", "outer"]).ok();
    scratch.sh("cd src/inner/deep && safe-workflow start inner").ok();
    scratch.sh("ln -s ws ../link").ok();
    assert!(scratch.exists("src/inner/.dsh-safe-workflow") && !scratch.exists("src/inner/deep/.dsh-safe-workflow"));
    let cases = [
        ("cd src && safe-workflow status --json", "outer"),
        ("cd src/inner && safe-workflow --json status", "inner"),
        ("cd src/inner && safe-workflow --json -C ../.. status", "outer"),
        ("cd .. && safe-workflow status -C link/ --json", "outer"),
        ("safe-workflow status -C src --json", "none"),
    ];
    for (script, expected) in cases {
        assert_eq!(title(&scratch.sh(script).ok().json()), expected, "{script}");
    }
    assert!(!scratch.exists("src/.dsh-safe-workflow"), "a command that only reads made a store");
}

#[test]
fn a_running_guard_comes_before_a_marker_inside_it() {
    let scratch = project();
    scratch.write("src/.safe-workflow.toml", "").sw(&["start", "outer"]).ok();
    let from_elsewhere = scratch.run(&[], "cd / && safe-workflow status --json").ok();
    assert_eq!(title(&from_elsewhere.json()), "outer");

    let status_in_src = || scratch.sh("cd src && safe-workflow status --json").ok().json();
    let mut running = scratch.confined(&[], "echo ready; read -r line").start();
    running.wait_for("ready");
    assert_eq!(title(&status_in_src()), "outer", "beside run");
    running.wait();

    let _guard = scratch.mount(&[]);
    assert_eq!(title(&status_in_src()), "outer", "under mount");
}

#[test]
fn a_dead_mount_does_not_hide_the_workspace() {
    let commands = ["safe-workflow unmount", "safe-workflow unmount -C ../../ws/", "safe-workflow restore start"];
    for command in commands {
        let scratch = project();
        let guard = scratch.mount(&[]);
        scratch.sh("echo changed > README.md").ok();
        let mut shell = scratch.command("sh").args(["-c", &format!("cd src; echo in; read -r go; {command}")]).start();
        shell.wait_for("in");
        guard.kill();
        shell.send_line("go");
        shell.wait().ok();
        assert!(!scratch.is_mounted(), "{command}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    scratch.sh("safe-workflow start task && seq 50000 > numbers").ok();
    for command in
        ["--help", "status", "diff", "log", "log --follow", "report", "completions zsh", "verify 'seq 99999'"]
    {
        // The reader has left before the command starts.
        let output = scratch.sh(&format!("exec > >(:); wait $!; safe-workflow {command}")).ok();
        assert_eq!(output.stderr, "", "{command}");
    }
    scratch.sh("safe-workflow status > /dev/full").exits(1).says("cannot write the output: No space left");
    scratch.sh("safe-workflow restore cp-999 2> /dev/full").exits(1);
    scratch.sh("echo still guarded > README.md && cat .env").stands_in();
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let scratch = project();
    scratch.sw(&["status"]).ok().never_says("\u{1b}");
    let terminal = Terminal::new(&scratch, 80, 24);
    for (prefix, is_coloured) in [("", true), ("NO_COLOR=1", false)] {
        terminal.enter(&format!("clear; {prefix} safe-workflow status; echo \"{is_coloured}\"-done"));
        terminal.wait_for(&format!("{is_coloured}-done"));
        assert_eq!(terminal.tmux(&["capture-pane", "-p", "-e"]).contains('\u{1b}'), is_coloured);
    }
}

#[test]
fn traces_go_to_standard_error_on_request() {
    let scratch = project();
    let output = scratch.confined(&[], "cat README.md").env("SAFE_WORKFLOW_LOG", "trace").run().ok();
    assert_eq!(output.stdout, "A greeter.\n");
    assert!(output.stderr.contains("DEBUG") || output.stderr.contains("TRACE"), "{output}");
}
