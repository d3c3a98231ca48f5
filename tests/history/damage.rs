//! Stores that are damaged, foreign, newer, or as an earlier release left them.

use std::fs;
use std::path::PathBuf;

use crate::operator::store;
use crate::support::{Run, Scratch, Tree};

fn used_workspace() -> Scratch {
    let s = Scratch::new();
    s.write("a", "the pre-image of a\n")
        .write("b", "b\n")
        .write("big", "x".repeat(400_000))
        .write("cut", "y".repeat(400_000));
    s.run(&[], "echo x > b; echo x > a; rm big; : > cut").ok();
    s
}

fn flip(file: &str, offset: &str) -> String {
    format!("printf '~' | dd of={file} bs=1 seek={offset} conv=notrunc status=none")
}

const SEGMENT: &str = "journal/0000000001.log";

fn damage(s: &Scratch, script: &str) {
    println!("{script}");
    s.command("bash").args(["-c", script]).current_dir(store(s)).run().ok();
    s.sw(&["fsck"]).exits(1).says("damaged");
}

#[test]
fn a_damaged_pre_image_is_named_and_its_file_alone_is_left_as_it_is() {
    for (script, name) in [
        (flip(SEGMENT, &format!("$(grep -abo 'the pre-image' {SEGMENT} | cut -d: -f1)")), "a"),
        (flip("$(ls blobs/*[0-9] | head -1)", "0"), "big"),
        (flip("$(ls blobs/*[0-9] | tail -1)", "123456"), "cut"),
        ("rm $(ls blobs/*[0-9] | head -1)".into(), "big"),
    ] {
        let s = used_workspace();
        let after = s.tree();
        damage(&s, &script);
        let error = s.sw(&["restore", "start", "--json"]).exits(1).json()["error"].clone();
        assert!(error["code"] == "store_damaged" && error["message"].as_str().unwrap().ends_with(name), "{error}");
        let restored: Vec<_> =
            ["a", "b", "big", "cut"].into_iter().filter(|it| *it != name).map(PathBuf::from).collect();
        assert_eq!(s.tree().differences(&after), restored);
    }
}

#[test]
fn a_damaged_journal_is_named_before_anything_is_touched() {
    let cut = format!("truncate -s 100 {SEGMENT}");
    for script in [&flip(SEGMENT, "60"), &cut, &format!("rm {SEGMENT}"), "rm journal/head", "rm format"] {
        let s = used_workspace();
        let after = s.tree();
        damage(&s, script);
        assert_eq!(s.sw(&["restore", "start", "--json"]).exits(1).json()["error"]["code"], "store_damaged");
        s.tree().assert_same(&after);
    }
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let s = used_workspace();
    fs::write(store(&s).join("format"), "safe-workflow store 3\n").unwrap();
    let before = Tree::of(&store(&s));
    s.sw(&["undo"]).exits(1).says("has format 3").says("Upgrade");
    s.run(&[], "touch ran").exits(125).says("has format 3");
    Tree::of(&store(&s)).assert_same(&before);
    assert!(!s.exists("ran"));
}

#[test]
fn a_store_that_came_with_a_clone_is_refused() {
    let s = Scratch::new();
    s.write("a", "mine\n").run(&["--store-dir", ".dsh-safe-workflow/store"], "echo x > a").ok();
    s.outside("git init -q && git add -f . && git commit -qm all && git clone -q . ../clone").ok();
    s.sw(&["-C", "../clone", "restore", "start", "--on-conflict", "overwrite"]).exits(1).says("as after a clone");
    assert_eq!(s.read(s.base.join("clone/a")), "x\n");
}

#[test]
fn no_link_in_a_store_leads_the_guard_outside() {
    let segment = "checkpoints/journal/0000000001.log";
    for planted in
        ["checkpoints", "checkpoints/journal", "checkpoints/blobs", "checkpoints/journal/head", segment, "audit.jsonl"]
    {
        println!("{planted}");
        let s = used_workspace();
        let path = format!("{}/{planted}", s.store().display());
        s.sh(&format!("mkdir ../outside && mv {path} ../outside/it && ln -s $PWD/../outside/it {path}")).ok();
        let outside = Tree::of(&s.base.join("outside"));
        s.run(&[], "echo more > b; rm cut").exits(125).says("not a store that the guard can use");
        s.sw(&["gc", "--all"]).exits(1);
        Tree::of(&s.base.join("outside")).assert_same(&outside);
    }
}

#[test]
fn root_restores_no_privilege_from_another_users_store() {
    let s = Scratch::of(crate::support::Who::User);
    let as_root = |script: &str| s.command_as(crate::support::Who::Root, "sh").args(["-c", script]).run().ok();
    as_root("echo program > tool; chmod 6755 tool; safe-workflow run -- rm tool; safe-workflow undo");
    assert_eq!(as_root("stat -c %a tool; cat tool").stdout, "755\nprogram\n");
}
