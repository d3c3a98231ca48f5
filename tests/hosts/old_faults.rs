//! Each thing that dsh-safe-workflow 0.1.0 got wrong, tried through DSH with `allowedPaths: ["src/**"]`.

use std::fs;

use serde_json::json;

use crate::dsh::{Dsh, NEW, Session, bash, start};
use crate::support::{Scratch, Who};
use crate::{SECRET, pending, project};

fn task(s: &Scratch) -> Session {
    let mut dsh = Dsh::new(s, NEW).under_run(&["--approval-mode", "allow"]);
    dsh.start(json!({}));
    dsh
}

#[test]
fn file_tools_are_held_to_the_rules() {
    let s = project(Who::Root);
    let (before, mut dsh) = (s.tree(), task(&s));
    dsh.tool("read", json!({"file_path": "README.md"})).says("readme");
    dsh.write("README.md", "x").says("Error").says("allowedPaths");
    dsh.tool("edit", json!({"file_path": "README.md", "old_string": "readme", "new_string": "x"})).says("allowedPaths");
    dsh.write(".env", "x").says("Error").says("forbidden");
    dsh.tool("read", json!({"file_path": ".env"})).says("forbidden").never_says("hunter2");
    dsh.tool("grep", json!({"pattern": "TOKEN", "path": ".env"})).never_says("hunter2");
    dsh.finish();
    s.tree().assert_same(&before);
}

#[test]
fn the_shell_is_held_to_the_rules() {
    let s = project(Who::Root);
    s.outside("git init -q && git add src && git commit -qm first").ok();
    let (before, mut dsh) = (s.tree(), task(&s));
    dsh.write("src/new.txt", "x");
    dsh.bash("echo x > README.md").says("Operation not permitted");
    dsh.bash("cat .env").says("stand-in").never_says("hunter2");
    dsh.bash("rm -rf .git").says("Operation not permitted");
    dsh.bash("rm -rf .dsh-safe-workflow/checkpoints .dsh-safe-workflow").says("cannot remove");
    dsh.bash("rm .dsh-safe-workflow/audit.jsonl").says("Operation not permitted");
    dsh.bash("mv .dsh-safe-workflow src/store").says("Operation not permitted");
    // This needs the checkpoints.
    dsh.workflow(json!({"action": "restore", "checkpointId": "start"}));
    dsh.finish();
    s.tree().assert_same(&before);
}

#[test]
fn restore_removes_new_files_and_brings_back_symlinks_and_empty_directories() {
    let s = project(Who::Root);
    s.outside("ln -s a.txt src/link && mkdir src/empty").ok();
    let (before, mut dsh) = (s.tree(), task(&s));
    dsh.bash("mkdir src/new && echo x > src/new/file && rm src/link && rmdir src/empty");
    assert_eq!(s.tree().differences(&before).len(), 4);
    dsh.workflow(json!({"action": "restore", "checkpointId": "start"}));
    s.tree().assert_same(&before);
}

#[test]
fn restore_replaces_a_symlink_and_does_not_write_through_it() {
    let s = project(Who::Root);
    let (before, mut dsh) = (s.tree(), task(&s));
    dsh.bash("ln -sf ../.env src/a.txt");
    assert!(s.real.join("src/a.txt").is_symlink());
    dsh.workflow(json!({"action": "restore", "checkpointId": "start"}));
    assert_eq!(s.read(".env"), SECRET);
    s.tree().assert_same(&before);
}

#[test]
fn mode_deny_refuses_without_asking() {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, NEW).with_person().under_run(&["--approval-mode", "deny"]);
    dsh.start(json!({}));
    dsh.write("src/new.txt", "x").says("Error").says("deny");
    dsh.bash("touch src/new.txt").says("Error").says("deny");
    assert!(!s.exists("src/new.txt") && pending(&s).is_empty());
}

#[test]
fn verify_is_gated_and_confined() {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, NEW).with_person().under_mount(&[]);
    dsh.start(json!({}));
    let sent = dsh.send("safe_workflow", json!({"action": "verify", "command": "touch src/ran"}));
    dsh.dialog("touch src/ran").reject();
    assert_eq!(dsh.result(sent).json()["error"]["code"], "not_approved");
    assert!(!s.exists("src/ran"));

    let command = "touch src/ran; touch ~/escaped; echo x > README.md";
    let sent = dsh.send("safe_workflow", json!({"action": "verify", "command": command}));
    dsh.dialog(command).approve();
    dsh.result(sent).says("Read-only file system").says("Operation not permitted");
    assert!(s.exists("src/ran") && !s.home.join("escaped").exists());
    assert_eq!(s.read("README.md"), "readme\n");
}

#[test]
fn close_after_a_failed_verify_is_refused() {
    let s = project(Who::Root);
    let mut dsh = task(&s);
    assert_eq!(dsh.workflow(json!({"action": "verify", "command": "false"}))["verification"]["passed"], false);
    assert_eq!(dsh.workflow(json!({"action": "close"}))["error"]["code"], "unverified");
}

#[test]
fn a_second_wider_start_needs_a_person_even_in_mode_allow() {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, NEW).with_person().under_run(&["--approval-mode", "allow"]);
    dsh.start(json!({}));
    let sent = dsh.send("safe_workflow", start(json!({"allowedPaths": ["**"]})));
    dsh.dialog("src/**").reject();
    assert_eq!(dsh.result(sent).json()["error"]["code"], "not_approved");
    dsh.write("NOTES.md", "x").says("allowedPaths");
}

#[test]
fn a_call_costs_the_store_bytes_however_large_the_tree() {
    let s = project(Who::Root);
    let many = s.mkdir("src/many");
    (0..10_000).for_each(|n| fs::write(many.join(n.to_string()), "content\n").unwrap());
    let size = || -> u64 {
        // DSH leaves files in /tmp, which is a private layer.
        let files = "find $(cat .dsh-safe-workflow/location) -name layers -prune -o -type f";
        let total = s.outside(&format!("{files} -exec cat {{}} + | wc -c")).ok().stdout;
        total.trim().parse().unwrap()
    };
    let mut dsh = task(&s);
    let before = size();
    let sent = dsh.send("bash", bash("echo new > src/a.txt"));
    dsh.result(sent);
    dsh.finish();
    assert_eq!(s.read("src/a.txt"), "new\n");
    assert!(size() - before < 8 << 10, "the store grew from {before} to {} bytes", size());
    s.outside("grep -r hunter2 .dsh-safe-workflow $(cat .dsh-safe-workflow/location)").exits(1);
}
