//! `why`: the deciding rule, where it was set, and what would change it.

use serde_json::json;

use crate::support::Scratch;

#[test]
fn it_names_the_rule_its_place_and_the_flag_with_no_guard_and_writes_nothing() {
    let s = Scratch::new();
    s.write(".safe-workflow.toml", "forbiddenPaths = ['*.pem']\naskPaths = ['db']\nallowedPaths = ['src/**', 'a.txt']");
    s.write("Cargo.toml", "");
    let paths = [
        ".env",
        "src/my key.pem",
        ".git/index",
        "node_modules/x",
        "target",
        "db/a",
        "README.md",
        "src/a",
        ".safe-workflow.toml",
    ];
    let answers = paths.map(|path| s.sw(&["why", path]).ok().stdout).join("\n");
    insta::assert_snapshot!("answers", answers.replace(s.ws.to_str().unwrap(), "/project"));
    assert!(!s.exists(".dsh-safe-workflow"));
}

#[test]
fn the_flag_that_it_names_does_change_the_verdict() {
    let s = Scratch::new();
    for (flags, path) in [
        (&[][..], "api/.env"),
        (&["--git", "commit"], ".git/hooks/x"),
        (&["--allow", "src"], "it's [a] -*file"),
        (&["--allow", "src"], "-x"),
    ] {
        let why = |more: &str| {
            s.sh(&format!("safe-workflow why --json {} {more} -- \"{path}\"", flags.join(" "))).ok().json()
        };
        let refused = why("");
        assert_eq!(refused["change"], "refused");
        let hint = refused["operatorHint"].as_str().unwrap();
        let flag = &hint[hint.rfind("--forbid").or(hint.find("--allow")).unwrap()..hint.rfind(" would").unwrap()];
        assert_eq!(why(flag)["change"], "recorded", "{hint}");
    }
}

#[test]
fn it_answers_for_the_running_guard_and_its_contract() {
    let s = Scratch::new();
    s.mkdir("src");
    let _guard = s.mount(&["--forbid", "key", "--approval-mode", "allow"]);
    s.call(json!({"action": "start", "title": "t", "goal": "g", "allowedPaths": ["src/**"]}));
    let why = |path: &str| s.sh(&format!("cd src && safe-workflow why --json {path}")).ok().json();
    assert_eq!(why("key")["rule"], json!({"kind": "forbidden", "pattern": "key", "source": "flag"}));
    assert_eq!(why("../a")["rule"], json!({"kind": "outside", "pattern": "src/**", "source": "contract"}));
    s.sw(&["amend", "--allow", "a"]).ok();
    assert_eq!(why("../a")["change"], "recorded");
    s.call(json!({"action": "close"}));
    s.sw(&["why", "b"]).ok().says("(closed contract)");
    s.sw(&["why", "../elsewhere"]).ok().says("outside the workspace").never_says("..");
}

#[test]
fn an_agent_is_told_no_flag() {
    let s = Scratch::new();
    let output = s.run(&[], "safe-workflow why .env; safe-workflow why --json .env").ok();
    assert!(
        output.stdout.contains("forbiddenPaths: .env (default)") && !output.stdout.contains("--"),
        "{}",
        output.stdout
    );
}
