//! Settings files and flags, as people write them.

use crate::observe::all_refused;
use crate::support::Scratch;

const USER_FILE: &str = ".config/safe-workflow/config.toml";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "allowedPaths = [\n  \"src/**\",\n]\nforbiddenPaths = [\"key\"]\n";
    for saved in [
        clean.to_owned(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n\n# rules\n{}", clean.replace('\n', "  \n\n").replace("src/**", "./src/")),
        clean.trim_end().replace('"', "'"),
    ] {
        let s = Scratch::new();
        s.write(".safe-workflow.toml", &saved).write("src/key", "");
        let _guard = s.mount(&[]);
        s.sh("touch src/a && cat .safe-workflow.toml").ok();
        all_refused(&s, &["touch a", "cat src/key", "rm .safe-workflow.toml"]);
    }
}

#[test]
fn the_sources_add_up_and_a_clone_cannot_loosen_them() {
    let s = Scratch::new();
    s.write(
        s.home.join(USER_FILE),
        "allowedPaths = ['src', 'docs']\nforbiddenPaths = ['*.pem']\nreadablePaths = ['.env.test']",
    );
    s.write(".safe-workflow.toml", "allowedPaths = ['**']\nforbiddenPaths = ['!*.pem', '!.env', 'notes']");
    for file in ["src/a.pem", "src/b.pem", "src/notes", ".env", ".env.test", "docs/a"] {
        s.write(file, "");
    }
    let _guard = s.mount(&["--allow", "!docs", "--forbid", "!b.pem"]);
    s.sh("touch src/new && cat .env.test src/b.pem").ok();
    all_refused(&s, &["touch new", "touch docs/a", "cat src/a.pem", "touch .env", "cat src/notes", "touch .env.test"]);
}

#[test]
fn bad_settings_stop_the_guard_before_anything_runs_or_changes() {
    for (file, flags, message) in [
        (
            "\napprovalMode = 'allow'",
            &[][..],
            ".safe-workflow.toml:2: approvalMode cannot be set in the workspace's file",
        ),
        ("allowPaths = []", &[], "Did you mean allowedPaths?"),
        ("askPaths = ['a',\n'[']", &[], ".safe-workflow.toml:2: askPaths: the pattern \"[\" is not a valid glob"),
        ("\"\\u001b[2J\" = 1", &[], "unknown key"),
        ("", &["--allow", "../other"], "--allow: the pattern \"../other\" leaves the workspace"),
        ("", &["--max-store-size", "lots"], "--max-store-size: \"lots\" is not a size"),
    ] {
        let s = Scratch::new();
        s.write(".safe-workflow.toml", file);
        s.run(flags, "touch ran").exits(125).says(message).never_says("\u{1b}");
        assert!(!s.exists("ran") && !s.exists(".dsh-safe-workflow"), "{message}");
    }
}

#[test]
fn the_operators_amend_changes_the_rules_of_a_running_guard() {
    let s = Scratch::new();
    s.write(".safe-workflow.toml", "allowedPaths = ['src']").write("src/key", "").mkdir("docs");
    let _guard = s.mount(&["--allow", "src"]);
    s.sh("cat src/key && touch docs/a").refused();
    s.sw(&["amend", "--allow", "docs", "--forbid", "key"]).ok();
    s.sh("touch docs/a").ok();
    all_refused(&s, &["cat src/key", "touch other"]);
}

#[test]
fn a_store_by_another_name_is_protected_too() {
    let s = Scratch::new();
    s.write(s.home.join(USER_FILE), "stateDirName = '.history/'");
    let _guard = s.mount(&[]);
    assert!(s.exists(".history/audit.jsonl"));
    all_refused(&s, &["rm .history/audit.jsonl", "mkdir .dsh-safe-workflow"]);
}
