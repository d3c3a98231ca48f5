//! What `run` says before and after its command.

use serde_json::Value;

use crate::support::{Run, Who};
use crate::{project, text};

#[test]
fn the_banner_names_the_rules_the_contract_and_the_closed_files() {
    let s = project(Who::User);
    s.run(&["--approval-mode", "allow"], &format!("safe-workflow call '{}'", crate::verify::START)).ok();
    let output = s.run(&["--agent", "aider", "--allow", "src/**"], "echo mine").ok();
    assert_eq!(output.stdout, "mine\n");
    let output = output.says(&format!("Guarding {} for aider\n", text(&s.ws))).says("allowed    src/**");
    output.says("\"a task\" is still open").says(".netrc (to open one: --readable .netrc)").says("~/.aider");
}

#[test]
fn the_summary_ends_with_a_command_that_undoes_the_run() {
    let s = project(Who::User);
    let before = s.tree();
    let script = "cd ws; rm README.md; echo y > src/main.c; for i in $(seq 20); do touch z$i; done; cat .netrc";
    let output = s.confined(&["-C", "ws"], script).current_dir(&s.base).run().exits(1);
    let output = output.says("Changed 22 paths: 20 added, 1 modified, 1 deleted").says("  D README.md\n");
    let output = output.says("and 10 more").says("Refused 1 operation\n  read .netrc by cat");
    let undo = output.stderr.lines().last().unwrap().strip_prefix("To undo it: ").unwrap();
    s.command("sh").args(["-c", undo]).current_dir(&s.base).run().ok();
    s.tree().assert_same(&before);
    s.run(&[], "true").ok().says("No recorded changes").never_says("undo");
}

#[test]
fn names_cannot_drive_the_terminal() {
    let s = project(Who::User);
    s.write(".env.\x1b[2J", "");
    let output = s.run(&[], "touch $'a\\e[2J\\nTo undo it: rm'; cat .env.* 2>/dev/null").never_says("\x1b");
    output.never_says("\nTo undo it: rm").says("a\\u{1b}[2J");
}

#[test]
fn with_json_the_banner_and_the_summary_are_a_line_each() {
    let s = project(Who::User);
    let output = s.run(&["--json"], "touch new; exit 3").exits(3);
    let lines: Vec<Value> = output.stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((lines.len(), &lines[0]["workspace"]), (2, &text(&s.ws).into()));
    assert_eq!((&lines[1]["exitCode"], &lines[1]["summary"]["changes"][0]["path"]), (&3.into(), &"new".into()));
}

#[test]
fn what_cannot_be_guarded_is_refused_and_nothing_runs() {
    let s = project(Who::User);
    let refused = |flags: &[&str], cwd: &std::path::Path, cause: &str| {
        s.confined(flags, "echo it ran").current_dir(cwd).run().exits(125).says(cause).never_says("it ran");
    };
    refused(&[], &s.home, "is your home directory");
    refused(&[], "/".as_ref(), "cannot be a workspace");
    refused(&["-C", "missing"], &s.ws, "does not exist");
    refused(&["--allow", "src/["], &s.ws, "src/[");
    refused(&["--allow", "../other"], &s.ws, "../other");
    assert!(!s.exists(".dsh-safe-workflow") && !s.exists(s.home.join(".dsh-safe-workflow")));
    s.sw(&["run", "--no-such-flag"]).exits(2);
    s.confined(&["-C", "."], "touch new").current_dir(&s.home).run().ok().says("Changed 1 path");
}
