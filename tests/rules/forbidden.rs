//! Forbidden, protected and allowed paths.

use serde_json::json;

use crate::observe::{NOTHING, all_refused, changes, exchange, refusals, text};
use crate::support::{Run, Scratch};

#[test]
fn a_forbidden_file_is_closed_to_every_tool_and_each_refusal_is_logged() {
    let s = Scratch::new();
    s.write(".env.local", "KEY=hunter2\n").write(".env.example", "KEY=\n").write("api/.env", "KEY=hunter2\n");
    let before = s.tree();
    let guard = s.mount(&[]);
    for script in ["cat .env.local", "grep -rh . .", "python3 -c 'print(open(\".env.local\").read())'"] {
        s.sh(script).stands_in().never_says("hunter2");
    }
    all_refused(
        &s,
        &["echo x >> .env.local", "chmod 777 api/.env", "truncate -s0 api/.env", "rm api/.env", "touch .env"],
    );
    s.sh("cat .env.example && stat -c %s .env.local .env.example && ls -a api").ok().says("KEY=\n12\n5\n").says(".env");
    guard.stop();

    s.tree().assert_same(&before);
    let logged = s.audit_of("denied");
    for (op, process) in [("read", "cat"), ("read", "grep"), ("write", "bash"), ("read", "python")] {
        let mut lines = logged.iter().filter(|line| line["path"] == ".env.local" && line["op"] == op);
        let line = lines.find(|line| text(&line["process"]).contains(process));
        assert_eq!(line.expect(process)["rule"], "forbiddenPaths: .env.* (default)");
    }
}

#[test]
fn a_virtualenv_named_env_is_an_ordinary_directory() {
    let s = Scratch::new();
    let _guard = s.mount(&[]);
    s.sh("mkdir -p .env/bin && echo x > .env/bin/activate && cat .env/bin/activate && rm -r .env").ok();
    s.sh("echo x > file && mv file .env").refused();
}

#[test]
fn a_forbidden_name_is_refused_in_a_new_deep_directory_and_its_siblings_are_not() {
    let s = Scratch::new();
    let _guard = s.mount(&["--forbid", "**/.envrc"]);
    s.sh("mkdir -p a/b/c && echo x > a/b/c/.envrc2 && echo x > a/b/c/envrc").ok();
    let attempts = [
        "echo x > .envrc",
        "mkdir .envrc",
        "ln -s envrc .envrc",
        "ln envrc .envrc",
        "mv envrc .envrc",
        "mkfifo .envrc",
    ];
    for attempt in attempts {
        s.sh(&format!("cd a/b/c && {attempt}")).refused();
    }
    assert!(!s.exists("a/b/c/.envrc"));
}

#[test]
fn no_rename_or_link_opens_a_protected_file() {
    let s = Scratch::new();
    s.write("conf/deep/key", "hunter2")
        .write("api/.env", "hunter2")
        .write("plain", "plain")
        .write("new/deep/key", "mine");
    s.write("sub/.git/config", "").mkdir("empty");
    s.outside("ln -s hunter2 .env.link").ok();
    let before = s.tree();
    let _guard = s.mount(&["--forbid", "conf/deep/key", "--forbid", "absent/deep/key"]);
    all_refused(
        &s,
        &[
            "mv conf/deep/key stolen",
            "mv conf/deep moved",
            "mv conf moved",
            "mv -T api empty",
            "mv api __pycache__",
            "mv sub moved",
            "ln conf/deep/key stolen",
            "mv plain conf/deep/key",
            "ln -f plain api/.env",
            "mv new absent",
            r#"python3 -c 'import os; open("/proc/self/fd/%d" % os.open("api/.env", os.O_PATH), "r+")'"#,
            &exchange("plain", "api/.env"),
            &exchange("new", "conf"),
            &exchange("conf", "empty"),
        ],
    );
    s.sh("ln -s conf/deep/key way; cat way; status=$?; rm way; exit $status").refused().never_says("hunter2");
    s.tree().assert_same(&before);
}

#[test]
fn a_forbidden_file_that_is_replaced_from_outside_stays_closed_to_a_descriptor() {
    let s = Scratch::new();
    s.write(".env", "hunter2").write("gone", "readable");
    let _guard = s.mount(&[]);
    let script = "import os
held = os.open('.env', os.O_PATH)
print('holding', flush=True)
input()
print(open('/proc/self/fd/%d' % held).read())";
    let mut holder = s.command("python3").args(["-c", script]).start();
    holder.wait_for("holding");
    s.outside("echo new > next && mv next .env").ok();
    crate::support::eventually("the new file shows", || s.ws.join(".env").metadata().is_ok_and(|new| new.len() == 4));
    holder.send_line("");
    holder.wait().fails().never_says("hunter2");
    s.sh("exec 3< gone && rm gone && cat /proc/self/fd/3").ok().says("readable");
}

#[test]
fn a_swallowed_refusal_still_reaches_the_log_and_the_agent() {
    let s = Scratch::new();
    s.write("README.md", "text").mkdir("src");
    let guard = s.mount(&["--allow", "src/**"]);
    s.sh("(echo x > README.md) 2>/dev/null; exit 0").ok();
    let status = s.call(json!({"action": "status"}));
    guard.stop();
    for told in [&status["refusals"][0], &s.audit_of("denied")[0]] {
        assert_eq!((text(&told["path"]), text(&told["op"])), ("README.md", "write"));
        assert_eq!(told["rule"], "outside allowedPaths: src/** (flag)");
        assert!(text(&told["process"]).contains("bash") && told["pid"].as_u64().unwrap() > 0, "{told}");
    }
    assert!(!status.to_string().contains("--allow"), "{status}");
}

#[test]
fn tests_that_are_kept_out_cannot_be_edited_and_a_pass_goes_stale() {
    let s = Scratch::new();
    s.write("src/answer", "41\n").write("tests/check", "grep -q 42 src/answer\n");
    let _guard = s.mount(&["--allow", "!tests/**", "--check", "sh tests/check", "--approval-mode", "allow"]);
    s.call(json!({"action": "start", "title": "answer", "goal": "42"}));
    all_refused(
        &s,
        &["echo true > tests/check", "sed -i s/42/41/ tests/check", "rm -r tests", "mv tests old", "touch tests/new"],
    );
    s.sh("echo 42 > src/answer").ok();
    s.sw(&["verify"]).ok();
    s.sh("echo 43 > src/answer").ok();
    let refused = s.call(json!({"action": "close"}));
    assert_eq!(refused["error"]["code"], "unverified");
    assert!(refused.to_string().contains("src/answer"), "{refused}");
}

#[test]
fn an_open_handle_loses_its_right_when_a_contract_narrows_the_rules() {
    let s = Scratch::new();
    s.write("notes", "").mkdir("src");
    let _guard = s.mount(&["--approval-mode", "allow"]);
    let mut writer =
        s.command("bash").args(["-c", "exec 3>> notes; echo one >&3; echo open; read; echo two >&3"]).start();
    writer.wait_for("open");
    s.call(json!({"action": "start", "title": "t", "goal": "g", "allowedPaths": ["src/**"]}));
    writer.send_line("");
    writer.wait().refused();
    assert_eq!(s.read("notes"), "one\n");
}

#[test]
fn a_contract_that_restates_the_defaults_leaves_git_readable() {
    let s = Scratch::new();
    s.write(".git/HEAD", "head").write("key", "hunter2");
    let _guard = s.mount(&["--approval-mode", "allow"]);
    s.call(json!({"action": "start", "title": "t", "goal": "g", "forbiddenPaths": [".env", ".git/**", "node_modules/", "key"]}));
    s.sh("cat .git/HEAD").ok();
    s.sh("cat key").refused();
}

#[test]
fn the_store_and_the_settings_cannot_be_changed_or_planted() {
    let s = Scratch::new();
    s.write("file", "").mkdir("sub");
    let guard = s.mount(&["--no-default-rules", "--scratch", "**"]);
    all_refused(
        &s,
        &[
            "echo > .safe-workflow.toml",
            "mv file .safe-workflow.toml",
            "ln -s file .safe-workflow.toml",
            "echo >> .dsh-safe-workflow/audit.jsonl",
            "rm .dsh-safe-workflow/audit.jsonl",
            "ln .dsh-safe-workflow/audit.jsonl mine",
            "touch .dsh-safe-workflow/new",
            "chmod 777 .dsh-safe-workflow",
            "mv .dsh-safe-workflow moved",
            "mkdir sub/.dsh-safe-workflow",
        ],
    );
    assert_eq!(
        s.sh("ls -A . .dsh-safe-workflow/ | grep -v :").ok().stdout.split_whitespace().collect::<Vec<_>>(),
        ["file", "sub"]
    );
    s.sh("head -1 .dsh-safe-workflow/audit.jsonl").ok().says("\"kind\"");
    s.sh("ls .dsh-safe-workflow/checkpoints").fails().says("No such file");
    guard.stop();
    assert!(refusals(&s).contains(&"mkdir sub/.dsh-safe-workflow".into()));
}

#[test]
fn missing_parents_of_an_allowed_path_can_be_made_and_removed_by_their_maker() {
    let s = Scratch::new();
    s.mkdir("old");
    let _guard = s.mount(&["--allow", "docs/api/v1/**", "--allow", "old/file"]);
    s.sh("mkdir -p docs/api/v1 && echo x > docs/api/v1/index.md").ok();
    all_refused(&s, &["mkdir docs/other", "touch docs/api/file", "mv docs other", "rmdir old", "chmod 700 old"]);
    assert_eq!(changes(&s).last().unwrap(), "added docs/api/v1/index.md");
    s.sh("rm -r docs").ok();
    assert_eq!(changes(&s), NOTHING);
    s.sh("ln -s old docs").refused();
}

#[test]
fn names_that_are_not_plain_text_are_judged_like_any_other() {
    let s = Scratch::new();
    s.write("src/a", "").write("app/[id]/page.tsx", "");
    let _guard = s.mount(&["--allow", "src", "--allow", "app/[id]/**", "--forbid", "*.pem"]);
    s.sh(r"mkdir src/$'\xff\n' && echo x > src/$'\xff\n/\xfe' && echo x > 'app/[id]/page.tsx'").ok();
    all_refused(&s, &[r"touch src/$'\xff\n/\xfe\n.pem'", r"touch src/$'\xff\n/.env'", r"touch $'src\n'"]);
}

#[test]
fn on_a_filesystem_that_ignores_case_no_spelling_opens_a_protected_file() {
    let s = Scratch::new();
    let mount = "truncate -s 16M ../disk && mkntfs -qFQ ../disk && lowntfs-3g -o ignore_case ../disk ../ws";
    s.sh(mount).ok();
    s.sh("mkdir .git && echo hunter2 > .env && echo text > notes && cat .ENV").ok();
    let script = "cat NOTES && for step in 'grep hunter2 .ENV' 'touch .GIT/config' 'touch .Safe-Workflow.toml' 'cat .DSH-safe-workflow/.gitignore'
                  do ! $step || exit; done";
    s.run(&[], script).ok().says("text").never_says("hunter2");
}
