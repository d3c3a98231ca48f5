//! Where the store is, and which workspace it belongs to.

use std::os::unix::fs::MetadataExt;

use crate::support::{Run, Scratch, Who, eventually};
use crate::{SECRET, STATE_DIR, assert_undoes, other_disk, store_of, sw_in, used};

#[test]
fn the_store_is_private_and_under_the_state_home() {
    let s = used();
    let store = store_of(&s, "ws");
    assert_eq!(store.parent().unwrap(), s.home.join(".local/state/safe-workflow"));
    assert_eq!(store.metadata().unwrap().mode() & 0o777, 0o700);

    let (s, state) = (Scratch::of(Who::User), "state");
    s.confined(&[], "true").env("XDG_STATE_HOME", s.base.join(state)).run().ok();
    // A command with another environment finds it too.
    assert_eq!(store_of(&s, "ws").parent().unwrap(), s.base.join(state).join("safe-workflow"));
}

#[test]
fn cleaning_the_workspace_loses_nothing_and_the_copies_come_back() {
    for clean in ["git clean -xfd", "git add src; git stash -a; git checkout stash -- src", "rm -r .dsh-safe-workflow"]
    {
        let s = used();
        let copies = || ["contract.json", "audit.jsonl"].map(|name| s.read(format!("{STATE_DIR}/{name}")));
        let before = copies();
        s.sh(clean).ok();
        assert!(!s.exists(format!("{STATE_DIR}/audit.jsonl")), "{clean}");
        sw_in(&s, "ws/src", &["status"]).ok().says("Task").says("written by the operator");
        assert_eq!(copies(), before);
        s.sw(&["log", "--verify"]).ok();
        s.sw(&["restore", "start", "notes"]).ok();
        assert_eq!(s.read("notes"), SECRET);
        assert_eq!(s.sh("git status --porcelain --ignored=no | grep -c dsh").stdout, "0\n");
    }
}

#[test]
fn cleaning_during_a_run_does_not_stop_it() {
    let s = used();
    let mut run = s.confined(&[], "echo ready; read; echo again > src/a; echo changed; read").start();
    run.wait_for("ready");
    s.sh("git clean -xfd").ok();
    run.send_line("");
    run.wait_for("changed");
    eventually("the log is back", || s.exists(format!("{STATE_DIR}/audit.jsonl")) && s.audit_of("change").len() == 3);
    s.sh(&format!("rm {STATE_DIR}/contract.json; safe-workflow status; grep Task {STATE_DIR}/contract.json")).ok();
    run.send_line("");
    run.wait().ok();
    s.sw(&["log", "--verify"]).ok();
    s.sw(&["restore", "start"]).ok();
    assert_eq!(s.read("src/a"), "mine\n");
}

#[test]
fn an_older_copy_that_comes_back_from_a_stash_is_brought_up_to_date() {
    let s = used();
    s.sh(&format!("git stash -qa && safe-workflow start Later && rm -r {STATE_DIR} && git stash pop -q")).ok();
    s.sw(&["checkpoint"]).ok();
    assert!(s.read(format!("{STATE_DIR}/contract.json")).contains("Later"));
    assert_eq!(s.read(format!("{STATE_DIR}/audit.jsonl")), s.read(s.store().join("audit.jsonl")));
}

#[test]
fn no_content_of_the_history_is_in_the_workspace_for_a_packager_to_ship() {
    let s = used();
    s.sh(&format!("grep -rq '{SECRET}' {}", s.store().display())).ok();
    s.sh(&format!("tar -c . | grep -q '{SECRET}'")).exits(1);
    let files = s.sh(&format!("cd {STATE_DIR}; find . -type f | sort | xargs")).ok().stdout;
    assert_eq!(files, "./.gitignore ./audit.jsonl ./checkpoints/format ./contract.json ./location\n");
}

#[test]
fn a_moved_workspace_finds_its_history() {
    for also in ["true", "git -C moved clean -xfd", "mkdir ws && safe-workflow -C ws run -- true"] {
        let s = used();
        let store = s.store();
        s.sh(&format!("cd .. && mv ws moved && {also}")).ok();
        assert_eq!(store_of(&s, "moved"), store, "{also}");
        sw_in(&s, "moved", &["status"]).ok().says("written by the operator");
        sw_in(&s, "moved", &["stores"]).ok().never_says("gone");
        assert_undoes(&s, "moved");
    }
}

#[test]
fn a_workspace_that_moved_to_another_filesystem_keeps_its_history() {
    let s = used();
    other_disk(&s);
    s.sh("cd .. && mv ws disk/ws").ok();
    assert_undoes(&s, "disk/ws");
}

#[test]
fn a_copy_has_a_history_of_its_own() {
    let s = used();
    s.sh("cp -a . ../copy").ok();
    assert_ne!(store_of(&s, "copy"), store_of(&s, "ws"));
    sw_in(&s, "copy", &["undo"]).exits(1);
    // The contract came along, and still narrows the rules.
    sw_in(&s, "copy", &["run", "--", "sh", "-c", "touch new closed"]).refused();
    sw_in(&s, "copy", &["status"]).ok().says("an unknown author");
    sw_in(&s, "copy", &["log", "--verify"]).ok();
    s.sw(&["log"]).ok().never_says("new");
    assert_undoes(&s, "ws");
}

#[test]
fn a_copy_does_not_take_the_history_of_an_original_that_was_moved() {
    let s = used();
    s.sh("cd .. && cp -a ws copy && mv ws moved").ok();
    sw_in(&s, "copy", &["run", "--", "touch", "new"]).ok();
    assert_ne!(store_of(&s, "copy"), store_of(&s, "moved"));
    assert_undoes(&s, "moved");
}

#[test]
fn a_new_project_at_the_same_path_begins_afresh_and_a_restored_backup_does_not() {
    let s = used();
    s.sh("cd .. && cp -a ws backup && mv ws old && mkdir ws && rm -r old").ok();
    assert!(s.sw(&["status", "--json"]).ok().json()["storeDir"].is_null());
    s.sh("cd .. && rmdir ws && cp -a backup ws").ok();
    assert_undoes(&s, "ws");
}

#[test]
fn the_flag_moves_the_store_and_later_commands_find_it() {
    let s = used();
    let (old, new) = (s.store(), other_disk(&s).join("history"));
    s.write("large", "x".repeat(3 << 20));
    s.run(&["--store-dir", "../disk/history"], "rm large").ok();
    s.sh("git clean -xfd").ok();
    assert_eq!((store_of(&s, "ws"), old.exists()), (new, false));
    s.sw(&["status"]).ok().says("written by the operator");
    s.sw(&["undo"]).ok();
    assert_eq!(s.read("large"), "x".repeat(3 << 20));
    assert_undoes(&s, "ws");
    s.sw(&["fsck"]).ok();
}

#[test]
fn the_key_gives_each_workspace_a_store_of_its_own() {
    let s = used();
    s.write(s.home.join(".config/safe-workflow/config.toml"), "storeDir = '~/stores'");
    s.sh("mkdir ../second && safe-workflow -C ../second run -- true").ok();
    let stores = ["ws", "second"].map(|directory| store_of(&s, directory));
    assert!(stores[0] != stores[1] && stores.iter().all(|store| store.starts_with(s.home.join("stores"))));
    assert_undoes(&s, "ws");
    s.write(".safe-workflow.toml", "storeDir = '/tmp'").run(&[], "true").exits(125).says("cannot be set");
}

#[test]
fn a_place_that_is_taken_is_refused_and_left_alone() {
    let s = used();
    s.write(s.base.join("papers/thesis"), "mine").mkdir(s.base.join("second"));
    s.run(&["--store-dir", "../papers"], "true").exits(125).says("is not empty");
    s.run(&["--store-dir", "src/history"], "true").exits(125).says("is inside the workspace");
    let taken = ["run", "--store-dir", &s.store().display().to_string(), "--", "true"].map(String::from);
    let taken = taken.each_ref().map(String::as_str);
    sw_in(&s, "second", &taken).exits(125).says("holds the history of");
    assert_eq!(s.read(s.base.join("papers/thesis")), "mine");
    assert_undoes(&s, "ws");

    // Once its workspace is gone, a store can be given to another.
    s.sh("cd .. && rm -rf ws").ok();
    sw_in(&s, "second", &taken).ok();
    sw_in(&s, "second", &["log"]).ok().says("notes");
}

#[test]
fn with_no_home_the_store_stays_in_the_workspace_and_the_banner_says_so() {
    let s = Scratch::of(Who::User);
    s.write("a", "mine\n");
    let script = format!("echo agent > a; ls {STATE_DIR}/store");
    s.confined(&[], &script).env("HOME", "/nonexistent").run().says("inside the workspace").says("No such file");
    s.sw(&["undo"]).ok();
    assert_eq!(s.read("a"), "mine\n");
    s.run(&["--store-dir", "../history"], "true").ok().never_says("inside the workspace");
    assert!(!s.exists(format!("{STATE_DIR}/store")));
}

#[test]
fn a_workspace_that_was_renamed_or_that_the_person_is_in_is_not_gone() {
    let s = used();
    s.sh("cd .. && mkdir one two far && safe-workflow -C one run -- true && safe-workflow -C two run -- true").ok();
    let prune = "cd .. && mv one renamed && mv two far && cd far/two && safe-workflow stores --prune";
    s.sh(prune).ok().never_says("removed").says("renamed").says("far/two");
}

#[test]
fn only_the_stores_of_workspaces_that_are_gone_are_pruned() {
    let s = used();
    let placed = "--store-dir placed -- true && touch placed/mine";
    s.sh(&format!("cd .. && mkdir one two && safe-workflow -C one run -- true && safe-workflow -C two run {placed}"))
        .ok();
    let guard = s.mount(&[]);
    s.sw(&["stores", "--prune"]).ok().never_says("removed");
    s.sh("rm -r ../one ../two").ok();
    let listed = s.sw(&["stores", "--json"]).ok().json();
    let gone: Vec<_> = listed["stores"].as_array().unwrap().iter().map(|store| &store["gone"]).collect();
    assert_eq!(gone, [true, true, false]);
    assert_eq!(s.sw(&["stores", "--prune", "--json"]).ok().json()["removed"].as_array().unwrap().len(), 2);
    guard.stop();
    assert_eq!(s.home.join(".local/state/safe-workflow").read_dir().unwrap().count(), 1);
    assert_eq!(s.sh("ls ../placed").ok().stdout, "mine\n");
    s.sw(&["restore", "start"]).ok();
    assert_eq!(s.read("notes"), SECRET);
}

#[test]
fn undo_does_not_pass_over_a_run_that_changed_nothing() {
    for idle in ["true", "touch x; rm x", "safe-workflow checkpoint"] {
        let s = used();
        s.sh("git commit -qam \"the agent's work\"").ok();
        s.run(&[], idle).ok();
        let before = s.tree();
        s.sw(&["undo", "--dry-run"]).exits(1);
        let refusal = s.sw(&["undo"]).exits(1).says("the latest run").says("changed nothing");
        s.tree().assert_same(&before);
        s.sh(refusal.stderr.split('`').nth(1).unwrap()).ok();
        assert_eq!(s.read("src/a"), "mine\n");
    }
}

#[test]
fn a_second_undo_goes_on_to_the_run_before() {
    let s = used();
    s.run(&[], "echo second > src/a").ok();
    s.sw(&["undo"]).ok();
    assert_eq!(s.read("src/a"), "agent\n");
    assert_undoes(&s, "ws");
}
