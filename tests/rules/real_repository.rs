//! The whole promise, on a repository of thousands of real files: the sources of this project's own dependencies.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::observe::{changes, refusals};
use crate::support::{Run, Scratch};

const CRATES: [&str; 8] = ["libc", "rustix", "nix", "clap_builder", "jiff", "regex-automata", "tokio", "linux-raw-sys"];

fn copy_crates(to: &Path) {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--format-version=1", "--locked", "--offline", "--filter-platform=host-tuple"]);
    let metadata = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).run().ok().json();
    for package in metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|package| CRATES.iter().any(|name| package["name"] == *name))
    {
        let source = Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap();
        Command::new("cp").arg("-r").args([source, to]).run().ok();
    }
}

#[test]
fn edits_land_refusals_are_logged_a_test_run_is_recorded_and_restore_is_exact() {
    // A `Scratch` hides cargo's home from its thread, so the copy is made first.
    let crates = tempfile::tempdir().unwrap();
    copy_crates(crates.path());
    let s = Scratch::new();
    s.write("Cargo.toml", "[package]\nname = \"app\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    s.write("src/lib.rs", "#[test]\nfn answer() {\n    assert_eq!(6 * 9, 42);\n}\n");
    s.write("README.md", "# app\n").write(".gitignore", "/target\n.env\n").write(".env", "KEY=hunter2\n");
    s.command("cp").arg("-r").arg(crates.path()).arg("src/vendor").run().ok();
    s.sh("cargo generate-lockfile --offline && git init -q && git add -A && git commit -qm start").ok();
    let before = s.tree();
    assert!(s.sh("git ls-files").ok().stdout.lines().count() > 2000);

    let guard = s.mount(&["--approval-mode", "allow"]);
    s.call(json!({"action": "start", "title": "Fix", "goal": "42", "allowedPaths": ["src/**"]}));
    s.sh("set -e; sed -i 's/6 \\* 9/6 * 7/' src/lib.rs; cd src/vendor; rm -r libc-*; mv tokio-* renamed; chmod +x renamed/README.md
          find nix-* -name '*.rs' | xargs sed -i 's/fn /fn  /'; ln -s renamed link; mkdir empty")
        .ok();
    for script in [
        "echo x > README.md",
        "echo >> .env",
        "rm -rf .git",
        "python3 -c 'open(\"README.md\", \"w\")'",
        "python3 -c 'import shutil; shutil.rmtree(\".git\")'",
    ] {
        s.sh(script).refused();
    }
    s.sh("cat .env").stands_in();
    let verified = s.call(json!({"action": "verify", "command": "cargo test --offline --lib"}));
    assert_eq!(verified["verification"]["passed"], true, "{verified}");
    assert!(verified["verification"]["output"].as_str().unwrap().contains("1 passed"));
    assert!(changes(&s).len() > 1000 && changes(&s).iter().all(|change| change.contains(" src/")));

    let restored = s.call(json!({"action": "restore", "checkpointId": "start"}));
    assert!(restored["undoCheckpointId"].is_string(), "{restored}");
    s.tree().without("target").assert_same(&before);
    assert_eq!(s.sh("git status --porcelain").ok().stdout, "");
    guard.stop();

    let logged = refusals(&s);
    assert!(["write README.md", "read .env"].iter().all(|line| logged.contains(&line.to_string())), "{logged:?}");
    assert!(logged.iter().any(|line| line.starts_with("unlink .git/")));
    assert_eq!(s.audit_of("verification").len(), 1);
}
