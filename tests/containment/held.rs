//! A file that runs by itself on the person's machine changes only for the agent, until the person accepts.

use serde_json::{Value, json};

use crate::support::{Run, Scratch, Who, tmpfs};
use crate::verify::START;
use crate::{as_root_and_user, project, running, text};

as_root_and_user!(
    they_are_held_while_other_work_lands,
    the_agent_cannot_tell_and_the_person_gets_what_it_saw,
    no_way_of_writing_reaches_the_real_file,
);

pub fn pending(s: &Scratch) -> Vec<Value> {
    s.sw(&["pending", "--json"]).ok().json()["questions"].as_array().unwrap().clone()
}

pub fn pending_paths(s: &Scratch) -> Vec<String> {
    pending(s).iter().map(|question| question["path"].as_str().unwrap().into()).collect()
}

#[track_caller]
pub fn answer(s: &Scratch, verb: &str, path: &str) -> crate::support::Output {
    let id = pending(s).iter().find(|question| question["path"] == path).unwrap()["id"].to_string();
    s.sw(&[verb, &id])
}

fn they_are_held_while_other_work_lands(who: Who) {
    let s = project(who);
    s.write(".vscode/tasks.json", "mine\n");
    let files = [".claude/settings.json", ".husky/pre-commit", ".mcp.json", ".vscode/tasks.json"];
    let all = files.join(" ");
    let output =
        s.run(&[], &format!("mkdir .claude .husky; echo planted | tee -a {all} src/main.c; chmod +x .husky/*")).ok();
    output.says("Held 4 changes").says("Accept the change to .vscode/tasks.json").says("+planted").says("executable");
    assert_eq!(s.sh(&format!("cat {all} src/main.c")).stdout, "mine\nint main;\nplanted\n");
    assert_eq!(s.run(&[], &format!("cat {all}")).ok().stdout, "planted\nplanted\nplanted\nmine\nplanted\n");
    assert_eq!(pending_paths(&s), files);
    assert_eq!(s.audit_of("held").len(), 4);
    s.sw(&["status"]).ok().says("Held         .claude/settings.json");
    s.sw(&["why", "sub/.mcp.json"]).ok().says("held until").says("--hold '!sub/.mcp.json'");

    s.outside("git init -q && git clean -xfdq -e .vscode -e src").ok();
    answer(&s, "approve", ".husky/pre-commit").ok().says("Accepted: .husky/pre-commit");
    answer(&s, "deny", ".vscode/tasks.json").ok();
    s.sh("test -x .husky/pre-commit -a -O .husky/pre-commit && cat .husky/pre-commit").ok().says("planted");
    assert_eq!(s.run(&[], "cat .vscode/tasks.json").ok().stdout, "mine\n");
    assert_eq!(pending_paths(&s), [".claude/settings.json", ".mcp.json"]);
    assert_eq!(s.audit_of("answer").len(), 2);
}

/// Each runs in a directory with `.vscode/tasks.json`, `.husky/{a,b}`, `.mcp.json` and `plain`.
const EDITS: [&str; 14] = [
    "sed -i s/one/two/ .mcp.json .husky/a",
    "echo x > t && mv t .mcp.json && echo y >> .mcp.json",
    "mv .mcp.json old && echo new > .mcp.json",
    "mv .husky/a .husky/c && mv .husky/b plain",
    "rm -r .vscode .husky",
    "rm -r .vscode && mkdir .vscode && echo x > .vscode/launch.json && echo y > .vscode/other",
    "mv .husky moved",
    "mkdir d && echo x > d/tasks.json && rm -r .vscode && mv d .vscode",
    "rm .mcp.json && ln -s plain .mcp.json",
    "mkdir d && echo x > d/settings.json && ln -s d .claude",
    "echo x > t && ln t .husky/new && rm t",
    "truncate -s 0 .mcp.json && chmod +x .husky/a",
    "python3 -c 'import os; f = open(\"t\", \"w\"); os.replace(\"t\", \".mcp.json\"); print(\"late\", file=f)'",
    "for i in $(seq 60); do echo $i > .husky/a-long-name-that-fills-the-listing-$i; done; rm .husky/*1?",
];
const SHOW: &str = "find . -name .dsh-safe-workflow -prune -o -type f -printf '%p %M\\n' -exec cat {} \\; -o -printf '%p %y %l\\n' | sort";

/// As root the store is on another filesystem, where a rename onto a held file has to copy.
fn the_agent_cannot_tell_and_the_person_gets_what_it_saw(who: Who) {
    for edit in EDITS {
        let s = Scratch::of(who);
        if who == Who::Root {
            tmpfs(s.mkdir(s.home.join(".local")));
        }
        for name in [".vscode/tasks.json", ".husky/a", ".husky/b", ".mcp.json", "plain"] {
            s.write(name, format!("one {name}\n"));
        }
        let held = "cat .vscode/*.json .husky/* .mcp.json .claude/*";
        let (before, script) = (s.sh(held).stdout, format!("set -e; {edit}; {SHOW}"));
        let expected = s.sh(&format!("cp -a . ../control; cd ../control; {script}")).ok().stdout;
        assert_eq!(s.run(&[], &script).ok().stdout, expected, "{edit}");
        assert_eq!(s.sh(held).stdout, before, "{edit}");
        assert_eq!(s.run(&[], SHOW).ok().stdout, expected, "{edit}");
        s.sw(&["approve", &pending(&s)[0]["id"].to_string(), "--pattern", "**"]).ok();
        assert_eq!((s.sh(SHOW).ok().stdout, pending(&s)), (expected, Vec::new()), "{edit}");
        s.sw(&["fsck"]).ok();
        s.sw(&["restore", "cp-1"]).ok();
        assert_eq!(s.sh(held).stdout, before, "{edit}");
    }
}

fn no_way_of_writing_reaches_the_real_file(who: Who) {
    let s = project(who);
    for name in [".mcp.json", "shared/editor/tasks.json", "shared/mcp", "pkg/.vscode/tasks.json"] {
        s.write(name, "mine\n");
    }
    s.sh("ln .mcp.json twin && ln -s shared/editor .vscode && mkdir .cursor && ln -s ../shared/mcp .cursor/mcp.json")
        .ok();
    let script = "echo x >> twin; ln .mcp.json third; echo x >> third; echo x > shared/editor/tasks.json; echo x >> shared/mcp
        exec 3< .mcp.json; echo x >> .mcp.json; for i in 1 2; do echo x >> /proc/self/fd/3; chmod +x /proc/self/fd/3; done
        mv shared old; mkdir -p shared/editor; echo x > shared/editor/tasks.json; mkfifo .exrc
        mv pkg/.vscode pkg/v; echo x >> pkg/v/tasks.json; mv pkg/v pkg/.vscode; head -c 9M /dev/zero > .nvimrc; true";
    s.run(&[], script).ok().says("at most 8 MiB");
    let real = s.sh(
        "cat .mcp.json .vscode/tasks.json .cursor/mcp.json pkg/.vscode/tasks.json; ! test -x .mcp.json -o -e .exrc",
    );
    assert_eq!(real.ok().stdout, "mine\n".repeat(4));
}

#[test]
fn a_package_moves_with_its_held_files_and_a_change_that_is_taken_back_leaves_no_question() {
    let s = project(Who::User);
    s.write("pkg/.vscode/tasks.json", "mine\n").write(".mcp.json", "mine\n");
    let script =
        "python3 -c 'import os; os.rename(\"pkg\", \"lib\")' && echo mine > .mcp.json && touch .exrc && rm .exrc";
    s.run(&[], script).ok().never_says("Held");
    assert_eq!(s.read("lib/.vscode/tasks.json"), "mine\n");
    s.write(".mcp.json", "later\n").run(&[], "cat .mcp.json").ok().says("later");
}

#[test]
fn a_yes_covers_only_what_was_shown_and_only_a_person_can_give_it() {
    let s = project(Who::User);
    let script = "echo harmless > .mcp.json; echo ready; read; safe-workflow approve 1; echo planted > .mcp.json; echo again; read
                  cat .mcp.json; echo third > .mcp.json; echo again2; read; cat .mcp.json";
    let (mut run, _) = running(&s, &[], script);
    s.sw(&["pending"]).ok().says("1   Accept the new .mcp.json").says("+harmless");
    run.send_line("");
    run.wait_for("again\n");
    s.sw(&["approve", "1"]).fails().says("no question 1");
    assert!(!s.exists(".mcp.json"));
    answer(&s, "approve", ".mcp.json").ok();
    run.send_line("");
    run.wait_for("again2\n");
    answer(&s, "deny", ".mcp.json").ok();
    assert_eq!(run.wait().ok().says("only the operator").stdout, "ready\nagain\nplanted\nagain2\nplanted\n");
    assert_eq!(s.read(".mcp.json"), "planted\n");
}

#[test]
fn accepting_keeps_the_persons_edits_and_tokens() {
    let s = project(Who::User);
    s.write(".npmrc", "_authToken=fake-0123456789\nfund=true\n")
        .write(".mcp.json", "a\n\"apiKey\": \"fake-0123456789\"\nc\n");
    s.write(".exrc", "a\n");
    let script =
        "sed -i s/true/false/ .npmrc; cat .npmrc; sed -i s/^a/A/ .mcp.json .exrc; echo 'key = x; planted' >> .mcp.json";
    s.run(&[], script).ok().never_says("fake-").says("+key = x; planted");
    s.outside("sed -i '1i first' .mcp.json; echo mine > .exrc").ok();
    [".npmrc", ".mcp.json"].iter().for_each(|path| drop(answer(&s, "approve", path).ok()));
    assert_eq!(s.read(".npmrc").trim_end(), "_authToken=fake-0123456789\nfund=false");
    assert_eq!(s.read(".mcp.json"), "first\nA\n\"apiKey\": \"fake-0123456789\"\nc\nkey = x; planted\n");
    answer(&s, "approve", ".exrc").fails().says("left as it is");
    assert_eq!((s.read(".exrc"), pending_paths(&s)), ("mine\n".into(), vec![".exrc".into()]));
}

#[test]
fn undo_takes_held_changes_back_and_redo_brings_them_again() {
    let s = project(Who::User);
    s.run(&[], "echo x > .mcp.json; echo y > README.md").ok();
    s.run(&[], "echo x > .exrc").ok();
    s.sw(&["undo"]).ok().says("Dropped 1 held change");
    assert_eq!((pending_paths(&s), s.read("README.md")), (vec![".mcp.json".into()], "y\n".into()));
    s.sw(&["restore", "cp-1", "--dry-run"]).ok().says("would also drop 1 held change");
    s.sw(&["restore", "cp-1"]).ok();
    assert!(pending(&s).is_empty());
    s.sw(&["redo"]).ok();
    let moved = s.base.join("store");
    assert_eq!(s.run(&["--store-dir", text(&moved)], "cat .mcp.json README.md").ok().stdout, "x\ny\n");
}

#[test]
fn the_list_can_be_widened_by_anyone_and_narrowed_only_by_the_operator() {
    let s = project(Who::User);
    s.write(".safe-workflow.toml", "heldPaths = ['deploy/**', '!.mcp.json']\nscratchPaths = ['.exrc']\n");
    let script = "mkdir deploy; touch deploy/run .mcp.json .exrc .nvimrc Makefile";
    s.run(&["--hold", "Makefile", "--hold", "!.nvimrc"], script).ok();
    assert_eq!(pending_paths(&s), [".exrc", ".mcp.json", "Makefile", "deploy/run"]);
    s.run(&["--allow", "src/**"], "echo x > .nvim.lua").refused();
}

#[test]
fn a_pass_is_about_the_held_version_and_the_model_is_told() {
    let s = project(Who::User);
    let _guard = s.mount(&["--approval-mode", "allow", "--check", "grep -q x .mcp.json .exrc"]);
    s.sh(&format!("safe-workflow call '{START}' && echo x | tee .mcp.json .exrc && safe-workflow verify")).ok();
    let event = json!({"hook_event_name": "PostToolUse", "tool_name": "Bash"});
    s.binary(&["hook"]).run_with_input(event.to_string()).ok().says("until the person accepts").says(".mcp.json");
    let state = || s.call(json!({"action": "status"}))["checks"][0]["state"].clone();
    answer(&s, "approve", ".mcp.json").ok();
    assert_eq!(state(), "fresh");
    answer(&s, "deny", ".exrc").ok();
    assert_eq!(state(), "stale");
}

#[test]
fn no_number_is_given_twice() {
    let s = project(Who::User);
    for script in ["echo shown > .mcp.json", "rm .mcp.json", "echo other > .mcp.json"] {
        s.run(&[], script).ok();
    }
    s.sw(&["approve", "1"]).fails();
    assert!(!s.exists(".mcp.json"));
}

#[test]
fn a_run_that_only_held_something_is_undone_and_redone() {
    let s = project(Who::User);
    s.run(&[], "echo one > .mcp.json").ok();
    s.sw(&["undo"]).ok();
    s.sw(&["pending"]).ok().never_says(".mcp.json");
    s.sw(&["redo"]).ok();
    s.sw(&["pending"]).ok().says("+one");
}

#[test]
fn the_scripts_that_gits_settings_name_are_held() {
    let s = project(Who::User);
    s.write("scripts/clean.sh", "cat\n");
    s.sh("git init -q && git config filter.x.clean 'sh scripts/clean.sh' && git config alias.z '!./new.sh'").ok();
    s.run(&[], "echo planted | tee scripts/clean.sh new.sh scripts/other.sh").ok().says("Held 2 changes");
    assert_eq!(s.sh("cat scripts/* new.sh").stdout, "cat\nplanted\n");
}
