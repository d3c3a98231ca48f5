//! The shapes of results, which are fixed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project};

/// Whether `actual` has all that `expected` has. The string `"*"` stands for any string.
fn assert_holds(actual: &Value, expected: &Value, at: &str) {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().for_each(|(name, field)| assert_holds(&actual[name], field, &format!("{at}.{name}")))
        }
        (Value::Array(items), Value::Array(wanted)) if items.len() == wanted.len() => {
            items.iter().zip(wanted).for_each(|(item, wanted)| assert_holds(item, wanted, at))
        }
        (Value::String(_), _) if expected == "*" => {}
        _ => assert_eq!(actual, expected, "at {at}"),
    }
}

#[test]
fn results_hold_every_field_of_the_old_plugins() {
    let p = Project::new(ALLOW);
    let call = |arguments: Value, mut expected: Value| {
        expected["action"] = arguments["action"].clone();
        let result = p.call(arguments);
        assert_holds(&result, &expected, "");
        result
    };
    let arguments = json!({"title": "Greet", "goal": "Only src", "acceptance": ["it says b"], "allowedPaths": ["src/**"], "requireApprovalFor": ["bash"]});
    let mut contract = json!({
        "id": "*", "status": "active", "createdAt": "*", "updatedAt": "*", "checkpoints": ["*"], "verifications": [],
        "forbiddenPaths": [".env", ".env.*", ".git/**", "node_modules/**"],
    });
    contract.as_object_mut().unwrap().extend(arguments.as_object().unwrap().clone());
    let started = call(crate::kit::start("action", arguments), json!({"contract": contract}));
    assert!(started["contract"]["id"].as_str().unwrap().starts_with("wf-2"));
    call(json!({"action": "status"}), json!({"contract": contract}));

    p.sh("echo b > src/a.txt").ok();
    let entries = |path: &str, exists: bool| json!({"id": "*", "label": "edited", "createdAt": "*", "entries": [{"path": path, "exists": exists}]});
    let taken =
        call(json!({"action": "checkpoint", "label": "edited"}), json!({"checkpoint": entries("src/a.txt", true)}));
    p.sh("touch src/extra").ok();
    let restore = json!({"action": "restore", "checkpointId": taken["checkpoint"]["id"]});
    call(restore, json!({"checkpoint": entries("src/extra", false), "undoCheckpointId": "*"}));
    let verification =
        json!({"command": "grep b src/a.txt", "exitCode": 0, "output": "b\n", "passed": true, "at": "*"});
    call(json!({"action": "verify", "command": "grep b src/a.txt"}), json!({"verification": verification}));
    (contract["status"], contract["verifications"], contract["checkpoints"]) =
        (json!("closed"), json!([verification]), json!(["*", "*", "*"]));
    call(json!({"action": "close"}), json!({"contract": contract}));

    assert_holds(
        &serde_json::from_str(&p.read(".dsh-safe-workflow/contract.json")).unwrap(),
        &contract,
        "contract.json",
    );
    p.ok(json!({"op": "session-event", "session": "s", "event": "turn/end", "seq": 3}));
    for (kind, fields) in [
        ("contract/start", json!({"id": "*", "title": "Greet"})),
        ("checkpoint", json!({"id": "*", "label": "*"})),
        ("verification", verification),
        ("restore", json!({"id": taken["checkpoint"]["id"], "paths": ["src/extra"]})),
        ("contract/close", json!({"id": "*"})),
        ("session/event", json!({"session": "s", "event": "turn/end", "seq": 3})),
    ] {
        assert_holds(&p.logged(kind)[0], &fields, kind);
    }
}

#[test]
fn the_tools_schema_is_flat_and_describes_every_field() {
    let tool = Project::new(&[]).ok(json!({"op": "hello"}))["tool"].take();
    assert_holds(
        &tool,
        &json!({"name": "safe_workflow", "parameters": {"type": "object", "required": ["action"]}}),
        "",
    );
    let fields = tool["parameters"]["properties"].as_object().unwrap();
    assert_eq!(
        fields["action"]["enum"],
        json!([
            "start",
            "status",
            "checkpoint",
            "restore",
            "verify",
            "close",
            "diff",
            "amend",
            "steps",
            "revert",
            "bisect"
        ])
    );
    assert_eq!(fields.len(), 18);
    for (name, field) in fields.iter().filter(|(name, _)| *name != "action") {
        assert!(
            field["type"].is_string() && field["description"].as_str().is_some_and(|text| !text.is_empty()),
            "{name}: {field}"
        );
        assert!(
            field
                .as_object()
                .unwrap()
                .keys()
                .all(|key| ["type", "description", "items", "minimum"].contains(&key.as_str())),
            "{name}: {field}"
        );
    }
}

#[test]
fn names_and_patches_that_are_not_utf8_keep_their_bytes() {
    let p = Project::new(ALLOW);
    let name = p.ws.join(OsStr::from_bytes(b"caf\xe9"));
    std::fs::write(&name, b"caf\xe9\n").unwrap();
    let change = p.status()["changes"][0].take();
    assert_holds(&change, &json!({"path": "caf\u{fffd}", "pathBytes": "Y2Fm6Q=="}), "");
    assert!(p.sw(&["diff"]).ok().stdout_bytes.ends_with(b"+caf\xe9\n"));
    p.ok(json!({"op": "restore", "checkpointId": "start", "paths": [change]}));
    assert!(!name.exists());
}
