//! A confined command can neither read nor write any store.

use serde_json::json;

use crate::support::{Run, Scratch, Who, bind};
use crate::{SECRET, assert_undoes, store_of, sw_in, used};

/// Tries to read each of `stores`, to add to it and to destroy it.
fn attempts(stores: &[String]) -> String {
    let attempt = |store| {
        format!(
            "grep -rh deleted {store}; touch {store}/x && echo wrote; rm -rf {store}/*; mv {store} {store}2 && echo wrote"
        )
    };
    stores.iter().map(attempt).collect::<Vec<_>>().join("; ")
}

#[test]
fn no_store_is_in_reach_of_a_run_or_a_check_whatever_is_writable() {
    let s = used();
    let placed = "echo deleted too > f && safe-workflow run --store-dir ../placed -- rm f";
    s.sh(&format!("mkdir ../second ../third && cd ../second && {placed}")).ok();
    sw_in(&s, "third", &["start", "Third"]).ok();
    bind(&s.home, s.mkdir(s.base.join("alias")));

    let mut stores = ["ws", "second", "third"].map(|name| store_of(&s, name).display().to_string()).to_vec();
    stores.push(stores[0].replace("/home/", "/alias/"));
    let script = attempts(&stores) + "; mv ~/.local ~/other && echo wrote; echo tried";
    let verify = json!({"action": "verify", "command": script}).to_string();
    let wide = ["--writable", "..", "--writable", "~", "--writable", &stores[0], "--writable", "../placed/checkpoints"];
    for flags in [&[][..], &wide] {
        for command in [&["sh", "-c", &script][..], &["safe-workflow", "call", &verify]] {
            let output =
                sw_in(&s, "third", &[&["run", "--approval-mode", "allow"], flags, &["--"], command].concat()).ok();
            let said = match command[0] {
                "sh" => output.stdout,
                _ => output.json()["verification"]["output"].as_str().unwrap().to_owned(),
            };
            assert!(said.ends_with("tried\n") && !said.contains("wrote") && !said.contains("deleted"), "{said}");
        }
    }
    sw_in(&s, "second", &["undo"]).ok();
    sw_in(&s, "third", &["fsck"]).ok();
    assert_undoes(&s, "ws");
}

#[test]
fn a_workspace_that_holds_the_stores_does_not_open_them() {
    let s = used();
    let script = attempts(&[s.store().display().to_string(), "~/.local/state/safe-workflow".into()]);
    let script = format!("cd; {script}; mv .local other && echo wrote; grep -rh deleted .; echo tried");
    s.sw(&["-C", s.home.to_str().unwrap(), "run", "--", "sh", "-c", &script])
        .ok()
        .says("tried")
        .never_says("wrote")
        .never_says(SECRET);
    assert_undoes(&s, "ws");
}

#[test]
fn the_agent_reads_the_log_from_the_copy() {
    used().run(&[], "safe-workflow log && safe-workflow log --verify && safe-workflow report").ok().says("notes");
}

#[test]
fn a_planted_location_leads_to_no_other_directory() {
    let (victim, s) = (used(), Scratch::of(Who::User));
    s.write(s.base.join("papers/thesis"), "mine");
    for target in [victim.store(), s.base.join("papers")] {
        s.sh("rm -rf ~/.local").ok();
        s.write(".dsh-safe-workflow/location", target.to_str().unwrap());
        s.sw(&["fsck", "--repair"]).ok();
        assert!(store_of(&s, "ws").starts_with(&s.home));
        s.command("safe-workflow").arg("log").run().ok().never_says("notes");
    }
    assert_eq!(s.sh("ls -A ../papers").ok().stdout, "thesis\n");
    assert_undoes(&victim, "ws");
}
