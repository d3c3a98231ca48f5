//! `setup`: printing, and merging into files that are the person's.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::{BINARY, Run, Scratch};

const SETTINGS: &str = ".claude/settings.local.json";

fn parse(text: &str) -> Value {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap()
}

#[test]
fn printing_changes_nothing_and_writing_makes_the_same_file() {
    for (what, file) in [("claude", SETTINGS), ("mcp", ".mcp.json")] {
        let s = Scratch::new();
        let printed = s.sw(&["setup", what]).ok().stdout;
        assert_eq!(s.ws.read_dir().unwrap().count(), 0);
        s.sw(&["setup", what, "--write"]).ok().says(file);
        assert_eq!(s.read(file), printed);
    }
}

#[test]
fn merging_keeps_every_byte_and_twice_is_once() {
    let s = Scratch::new();
    let theirs = "\u{feff}{\r\n\t\"z\": 1.50,\r\n\t\"hooks\": {\r\n\t\t\"PreToolUse\": [\r\n\t\t\t{\"matcher\": \"Bash\", \
                  \"hooks\": [{\"type\": \"command\", \"command\": \"lint hook\"}]}\r\n\t\t]\r\n\t},\r\n\
                  \t\"mcpServers\": {\"other\": {}},\r\n\t\"a\": \"\\u00e9\"\r\n}";
    s.write("dotfiles/settings.json", theirs);
    s.outside(&format!(
        "mkdir .claude; ln -s ../dotfiles/settings.json {SETTINGS}; chmod 640 {SETTINGS}; chown 7:7 {SETTINGS}"
    ))
    .ok();
    for expected in [true, false] {
        for what in ["claude", "mcp"] {
            assert_eq!(s.sw(&["setup", what, "--write", SETTINGS, "--json"]).ok().json()["changed"], expected);
        }
    }

    let merged = s.read("dotfiles/settings.json");
    let mut rest = merged.chars();
    assert!(theirs.chars().all(|kept| rest.any(|c| c == kept)), "{merged}");
    assert_eq!(merged.matches('\n').count(), merged.matches("\r\n\t").count() + 1, "{merged}");
    let merged = parse(&merged);
    assert_eq!(merged["hooks"]["PreToolUse"][0], parse(theirs)["hooks"]["PreToolUse"][0]);
    assert_eq!(merged["hooks"]["PreToolUse"][1], merged["hooks"]["PostToolUse"][0]);
    assert_eq!(
        merged["mcpServers"],
        json!({"other": {}, "safe-workflow": {"command": "safe-workflow", "args": ["mcp"]}})
    );
    let stat = s.real.join(SETTINGS).metadata().unwrap();
    assert!(s.real.join(SETTINGS).is_symlink() && (stat.mode() & 0o777, stat.uid()) == (0o640, 7));
}

#[test]
fn a_file_that_cannot_be_merged_is_left_alone() {
    let s = Scratch::new();
    for (text, fault) in [
        (&b"{\n// mine\n}"[..], "line 2"),
        (b"[]", "hooks"),
        (br#"{"hooks": {"PostToolUse": {}}}"#, "hooks.PostToolUse"),
        (b"{\"a\": \"\xff\"}", "UTF-8"),
    ] {
        s.write(SETTINGS, text);
        s.sw(&["setup", "claude", "--write"]).exits(1).says(fault).says("settings.local.json");
        assert_eq!(std::fs::read(s.real.join(SETTINGS)).unwrap(), text);
    }
    s.outside("mkfifo pipe").ok();
    s.sw(&["setup", "mcp", "--write", "pipe"]).exits(1).says("not a regular file");
}

#[test]
fn the_command_names_what_the_harness_could_not_find() {
    let s = Scratch::new();
    s.mkdir("my project");
    let setup = |what| s.binary(&["setup", what, "-C", "my project/"]).env("PATH", "/missing").run().ok().json();
    let program = std::fs::canonicalize(BINARY).unwrap();
    assert_eq!(
        setup("mcp")["mcpServers"]["safe-workflow"],
        json!({"command": program, "args": ["-C", s.ws.join("my project"), "mcp"]})
    );
    let command = setup("claude")["hooks"]["PreToolUse"][0]["hooks"][0]["command"].to_string();
    assert!(command.contains("/my project' hook"), "{command}");
}

#[test]
fn the_plugin_is_written_over_itself_and_over_nothing_else() {
    let s = Scratch::new();
    for _ in 0..2 {
        s.sw(&["setup", "dsh", "plugin/"])
            .ok()
            .says(&format!("dsh plugin --profile web add {}/plugin\n", s.ws.display()));
    }
    let manifest = parse(&s.read("plugin/package.json"));
    assert_eq!((&manifest["name"], manifest.get("dependencies")), (&json!("safe-workflow"), None));

    s.write("package.json", "{}");
    s.sw(&["setup", "dsh", "."]).exits(1).says("something other than the plugin");
    assert_eq!(s.read("package.json"), "{}");
}

#[test]
fn each_client_gets_its_own_shape_once_under_whatever_name() {
    let s = Scratch::new();
    let command = "safe-workflow";
    for (file, key, entry) in [
        (".mcp.json", "mcpServers", json!({"command": command, "args": ["mcp"]})),
        (".vscode/mcp.json", "servers", json!({"type": "stdio", "command": command, "args": ["mcp"]})),
        ("opencode.json", "mcp", json!({"type": "local", "command": [command, "mcp"]})),
    ] {
        s.sw(&["setup", "mcp", "--write", file]).ok();
        assert_eq!(parse(&s.read(file)), json!({key: {"safe-workflow": entry}}));
        let renamed = json!({key: {"guard": entry}}).to_string();
        s.write(file, &renamed).sw(&["setup", "mcp", "--write", file]).ok().says("already");
        assert_eq!(s.read(file), renamed);
    }
    s.sw(&["setup", "mcp", "--write", ".vscode/settings.json"]).exits(1).says("mcp.json");
    assert!(!s.exists(".vscode/settings.json"));
    s.write(".vscode/mcp.json", "// mine\n{}");
    s.sw(&["setup", "mcp", "--write", ".vscode/mcp.json"]).exits(1).says(r#"{"servers":{"safe-workflow":{"type""#);
}

#[test]
fn a_hook_for_some_tools_is_not_enough_and_one_that_cannot_run_is_pointed_out() {
    let s = Scratch::new();
    let narrow = json!({"matcher": "Bash", "hooks": [{"type": "command", "command": "safe-workflow hook"}]});
    s.write(SETTINGS, json!({"hooks": {"PreToolUse": [narrow]}}).to_string());
    s.sw(&["setup", "claude", "--write"]).ok().says("only some tools").never_says("disableAllHooks");
    assert_eq!(parse(&s.read(SETTINGS))["hooks"]["PreToolUse"][1]["matcher"], "*");

    for file in [s.home.join(".claude/settings.json"), s.ws.join(".claude/settings.json"), s.ws.join(SETTINGS)] {
        s.write(&file, r#"{"disableAllHooks": true}"#);
        s.sw(&["setup", "claude", "--write"]).ok().says(&format!("disableAllHooks is set in {}", file.display()));
    }
}
