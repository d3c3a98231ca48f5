//! A workspace that holds the state of dsh-safe-workflow 0.1.0.

use std::os::unix::fs::MetadataExt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::support::{Run, Scratch, Who};
use crate::{SECRET, project};

const STORE: &str = ".dsh-safe-workflow";
const ID: &str = "cp-m9x2k4ab";
const AT: &str = "2026-03-01T10:00:00.000Z";
const LOG: &str = concat!(
    r#"{"at":"2026-03-01T10:00:00.000Z","kind":"contract/start","id":"wf-20260301100000","title":"Old task"}"#,
    "\n",
    r#"{"at":"2026-03-01T10:00:01.000Z","kind":"session/event","session":"s","event":"tool/call","seq":3}"#,
    "\n",
);

fn copy_path(path: &str) -> String {
    format!("checkpoints/{ID}/files/{}", URL_SAFE_NO_PAD.encode(path))
}

/// Stores a copy as the plugin did, and returns its entry.
fn copied(s: &Scratch, path: &str, content: &str) -> Value {
    s.write(format!("{STORE}/{}", copy_path(path)), content);
    json!({"path": path, "exists": true, "file": copy_path(path)})
}

fn write_manifest(s: &Scratch, entries: Value) {
    let manifest = json!({"id": ID, "label": "before bash", "createdAt": AT, "entries": entries});
    s.write(checkpoint_dir(s).join("manifest.json"), format!("{manifest:#}\n"));
}

/// The first command moves it out of the workspace.
fn checkpoint_dir(s: &Scratch) -> std::path::PathBuf {
    let top = if s.exists(format!("{STORE}/location")) { s.store() } else { s.real.join(STORE) };
    top.join("checkpoints").join(ID)
}

/// A task that was left with this `status`.
fn old_workspace(status: &str) -> Scratch {
    let s = project(Who::Root);
    let contract = json!({
        "id": "wf-20260301100000", "title": "Old task", "goal": "Change src", "acceptance": ["it works"],
        "allowedPaths": ["src/**"], "forbiddenPaths": [".env", ".env.*", ".git/**", "node_modules/**", "private/**"],
        "requireApprovalFor": ["bash"], "status": status, "createdAt": AT, "updatedAt": AT, "checkpoints": [ID],
        "verifications": [{"command": "true", "exitCode": 0, "output": "", "passed": true, "at": AT}],
    });
    s.write(format!("{STORE}/contract.json"), format!("{contract:#}\n")).write(format!("{STORE}/audit.jsonl"), LOG);
    s.write("private/key", "key\n").write("src/later.txt", "later\n").write("src/unlisted.txt", "unlisted\n");
    let entries = [
        copied(&s, ".env", "TOKEN=older\n"),
        copied(&s, "README.md", "readme\n"),
        copied(&s, "src/a.txt", "first\n"),
        copied(&s, "tools/run.sh", "true\n"),
        json!({"path": "src/later.txt", "exists": false}),
    ];
    write_manifest(&s, json!(entries));
    s.outside(&format!("chmod 4755 {STORE}/{}", copy_path("tools/run.sh"))).ok();
    s
}

#[test]
fn an_open_contract_is_honoured_and_its_log_continued() {
    for status in ["active", "passed", "failed"] {
        let s = old_workspace(status);
        let _guard = s.mount(&["--approval-mode", "allow"]);
        s.sh("echo x > README.md").refused();
        s.sh("cat private/key").refused();
        s.sh("echo new > src/a.txt").ok();
        assert_eq!(s.call(json!({"action": "status"}))["contract"]["title"], "Old task");
        // The old pass says nothing about the files as they are now.
        assert_eq!(s.call(json!({"action": "close"}))["error"]["code"], "unverified");
        s.call(json!({"action": "verify", "command": "true"}));
        let closed = s.call(json!({"action": "close"}))["contract"].clone();
        assert_eq!((&closed["status"], &closed["checkpoints"][0].is_string()), (&json!("closed"), &true));
        s.sw(&["log", "--verify"]).ok();
        assert!(s.read(format!("{STORE}/audit.jsonl")).starts_with(LOG));
        assert_eq!(s.audit_of("contract/close").len(), 1);
    }
}

#[test]
fn nothing_of_it_is_lost() {
    let s = old_workspace("closed");
    let listing = || {
        let list = "find . -type f -printf '%p %T@ ' -exec cksum {} ';' | sort";
        s.command("sh").args(["-c", list]).current_dir(checkpoint_dir(&s)).run().ok().stdout
    };
    let before = listing();
    s.run(&[], "echo x > README.md").ok();
    s.sw(&["start", "New", "--goal", "More"]).ok();
    s.sw(&["restore", ID]).ok();
    s.sw(&["gc", "--all"]).ok();
    s.sw(&["fsck"]).ok();
    assert_eq!(listing(), before);
    assert!(!s.exists(format!("{STORE}/checkpoints/{ID}")));
    s.outside(&format!("grep -r --exclude=audit.jsonl 'it works' {}", s.store().display())).ok();
    s.sw(&["log"]).ok().says("Old task");
}

#[test]
fn the_operator_restores_an_old_checkpoint_and_can_take_that_back() {
    for guarded in [false, true] {
        let s = old_workspace("active");
        s.write(s.base.join("target"), "outside\n");
        s.outside("ln -sf ../../target src/a.txt; ln -s ../home tools").ok();
        let _guard = guarded.then(|| s.mount(&[]));
        let (before, untouched) = (s.tree(), s.real.join("README.md").metadata().unwrap().ino());
        s.sw(&["checkpoints"]).ok().says(ID).says("before bash");

        s.sw(&["restore", ID, "--dry-run"]).ok().says("src/later.txt").says("tools/run.sh").never_says("README.md");
        s.tree().assert_same(&before);
        s.sw(&["restore", ID, "src"]).ok();
        assert_eq!((s.sh("cat src/a.txt").ok().stdout.as_str(), s.read(".env").as_str()), ("first\n", SECRET));
        s.sw(&["redo"]).ok();
        s.tree().assert_same(&before);

        s.sw(&["restore", ID]).ok();
        assert_eq!((s.read(".env").as_str(), s.read(s.base.join("target")).as_str()), ("TOKEN=older\n", "outside\n"));
        assert!(!s.exists("src/later.txt") && s.exists("src/unlisted.txt") && !s.home.join("run.sh").exists());
        assert_eq!(s.real.join("tools/run.sh").metadata().unwrap().mode() & 0o7777, 0o755);
        assert_eq!(s.real.join("README.md").metadata().unwrap().ino(), untouched);
        s.sw(&["redo"]).ok();
        s.tree().assert_same(&before);
    }
}

#[test]
fn the_agent_never_gets_at_the_copies() {
    let s = old_workspace("active");
    let script = format!(
        r#"cat {STORE}/{copy}; grep -r TOKEN {STORE} {STORE}/checkpoints; safe-workflow restore {ID}
        safe-workflow call '{{"action": "restore", "checkpointId": "{ID}"}}'
        safe-workflow call '{{"action": "diff", "checkpointId": "{ID}"}}'"#,
        copy = copy_path(".env"),
    );
    let before = s.tree();
    s.run(&["--approval-mode", "allow"], &script).fails().never_says("TOKEN=");
    s.tree().assert_same(&before);

    // Nor through the difference that the operator's restore makes.
    s.sw(&["restore", ID]).ok();
    s.run(&[], "safe-workflow diff cp-1; safe-workflow call '{\"action\": \"diff\"}'").never_says("TOKEN=");
}

#[test]
fn a_hostile_manifest_changes_nothing() {
    let s = old_workspace("closed");
    let victim = s.base.join("victim");
    s.write(&victim, "victim\n");
    let (good, file) = (copied(&s, "src/a.txt", "first\n"), copy_path("src/a.txt"));
    let files = format!("checkpoints/{ID}/files");
    s.outside(&format!("cd {STORE}/{files}; ln -s {0} soft; mkfifo pipe; mkdir dir", victim.display())).ok();
    s.command("ln").arg(&victim).arg(s.ws.join(format!("{STORE}/{files}/hard"))).run().ok();
    let before = s.tree();

    let to = |path: &str| json!({"path": path, "exists": true, "file": file});
    let from = |file: &str| json!({"path": "stolen", "exists": true, "file": file});
    let delete = |path: &str| json!({"path": path, "exists": false});
    let mut hostile = vec![json!({"path": "x", "exists": true}), json!({"path": 3, "exists": false}), json!(null)];
    for path in
        ["../victim", victim.to_str().unwrap(), "", ".", "src/../../victim", "a\0b", &"n".repeat(300), STORE, "src"]
    {
        hostile.extend([to(path), delete(path)]);
    }
    hostile.extend([to(".dsh-safe-workflow/contract.json"), delete(".DSH-safe-workflow/audit.jsonl"), to("src/a.txt")]);
    hostile.extend(["../../victim", victim.to_str().unwrap(), "../.env", "contract.json"].map(from));
    hostile.extend(
        ["soft", "hard", "pipe", "dir", "missing", "..", "", "../manifest.json"]
            .map(|name| from(&format!("{files}/{name}"))),
    );
    for entry in hostile {
        write_manifest(&s, json!([good, entry]));
        s.sw(&["restore", ID]).exits(1).says("cannot be used");
        s.tree().assert_same(&before);
    }
    assert_eq!(s.read(&victim), "victim\n");

    let manifest = checkpoint_dir(&s).join("manifest.json").display().to_string();
    for damage in ["echo '{' >", "truncate -s 1T", "ln -sf /dev/zero"] {
        s.outside(&format!("{damage} {manifest}")).ok();
        s.sw(&["restore", ID]).exits(1).says("cannot be used");
        s.sw(&["checkpoints"]).ok().says("(damaged)");
    }
    s.sw(&["restore", &format!("{ID}/../{ID}")]).exits(1);
}

#[test]
fn what_configures_git_or_the_guard_is_restored_only_by_name() {
    let s = old_workspace("closed");
    write_manifest(
        &s,
        json!([
            copied(&s, "lib/.git/hooks/pre-commit", "x"),
            copied(&s, ".safe-workflow.toml", ""),
            copied(&s, "lib/a", "a")
        ]),
    );
    s.sw(&["restore", ID]).says("lib/.git/hooks/pre-commit");
    s.sw(&["restore", ID, "lib"]);
    assert!(s.exists("lib/a") && !s.exists("lib/.git") && !s.exists(".safe-workflow.toml"));
    s.sw(&["restore", ID, "lib/.git"]).ok();
    assert!(s.exists("lib/.git/hooks/pre-commit"));
}

#[test]
fn a_checkpoint_may_list_more_files_than_can_be_open() {
    let s = old_workspace("closed");
    write_manifest(&s, (0..600).map(|n| copied(&s, &format!("many/{n}"), "x")).collect());
    s.sh(&format!("ulimit -n 256; safe-workflow restore {ID}")).ok();
    assert_eq!(s.real.join("many").read_dir().unwrap().count(), 600);
}
