//! Bad input gets a message that names the cause, and changes nothing.

use std::net::Shutdown;

use serde_json::{Value, json};

use crate::kit::{ALLOW, Project, failed, mentions, start, succeeded};

#[test]
fn each_fault_is_named_and_the_connection_goes_on() {
    let p = Project::new(ALLOW);
    let mut socket = p.connect();
    let raw: [(&[u8], _, _); 6] = [
        (b"{\"action\": \"status\"", "invalid_json", "EOF"),
        (b"status", "invalid_json", "column 1"),
        (b"{\"action\": \"\xff\"}", "invalid_json", "unicode"),
        (b"{\"action\":\"status\"}{\"action\":\"status\"}", "invalid_json", "trailing"),
        (b"[]", "invalid_argument", "not a JSON object"),
        (b"null", "invalid_argument", "not a JSON object"),
    ];
    for (line, code, cause) in raw {
        socket.write([line, b"\n"].concat());
        mentions(&failed(code, socket.result()), cause);
    }
    let starting = |fields| start("action", fields);
    for (line, code, cause) in [
        (json!({}), "invalid_argument", "action is required"),
        (json!({"action": "launch"}), "unknown_action", "launch"),
        (json!({"action": "pending"}), "unknown_action", "pending"),
        (json!({"action": 7}), "invalid_argument", "action: invalid type"),
        (json!({"op": "launch"}), "unknown_action", "launch"),
        (json!({"op": "answer", "id": "one", "approve": true}), "invalid_argument", "id: invalid type"),
        (json!({"op": "answer", "id": 1}), "invalid_argument", "approve"),
        (json!({"op": "answer", "id": 9, "approve": true}), "unknown_question", "9"),
        (json!({"op": "call", "arguments": {"op": "stop"}}), "invalid_argument", "action is required"),
        (json!({"op": "amend", "rules": {"allowed": []}}), "invalid_argument", "rules.allowed"),
        (json!({"action": "start", "goal": "g"}), "invalid_argument", "title"),
        (json!({"action": "start", "title": "t", "goal": " "}), "invalid_argument", "goal"),
        (starting(json!({"allowedPaths": "src/**"})), "invalid_argument", "allowedPaths: invalid type"),
        (starting(json!({"checks": ["true", 1]})), "invalid_argument", "checks[1]"),
        (starting(json!({"checks": ["a\0b"]})), "invalid_argument", "NUL"),
        (starting(json!({"allowedPaths": ["src/{a"]})), "invalid_pattern", "src/{a"),
        (starting(json!({"allowedPaths": [""]})), "invalid_pattern", "empty"),
        (starting(json!({"forbiddenPaths": ["../x"]})), "invalid_pattern", "leaves the workspace"),
        (starting(json!({"allowed_paths": ["src/**"]})), "invalid_argument", "the nearest is allowedPaths"),
        (starting(json!({"paths": ["src/**"]})), "invalid_argument", "takes no paths"),
        (json!({"action": "verify", "checks": ["false"]}), "invalid_argument", "takes no checks"),
        (starting(json!({"dryRun": true})), "invalid_argument", "takes no dryRun"),
        (starting(json!({"checks": ["true", " "]})), "invalid_argument", "a check is empty"),
        (json!({"action": "restore", "checkpointId": "start", "dry_run": true}), "invalid_argument", "is dryRun"),
        (json!({"action": "restore", "checkpointId": "start", "path": "a"}), "invalid_argument", "is paths"),
        (json!({"action": "restore", "checkpointId": "start", "allowedPaths": ["a"]}), "invalid_argument", "takes no"),
        (json!({"action": "checkpoint", "zzz": 1}), "invalid_argument", "unknown argument \"zzz\""),
        (json!({"action": "amend", "checks": [""]}), "invalid_argument", "a check is empty"),
        (json!({"action": "restore"}), "invalid_argument", "checkpointId"),
        (json!({"action": "restore", "checkpointId": "cp-999"}), "unknown_checkpoint", "cp-999"),
        (json!({"action": "restore", "checkpointId": "../.."}), "unknown_checkpoint", "../.."),
        (json!({"action": "restore", "checkpointId": "start", "paths": ["/etc"]}), "invalid_argument", "/etc"),
        (json!({"action": "restore", "checkpointId": "start", "paths": [""]}), "invalid_argument", "not a path"),
        (json!({"action": "restore", "checkpointId": "start", "dryRun": "yes"}), "invalid_argument", "dryRun"),
        (json!({"action": "diff", "checkpointId": "cp-999"}), "unknown_checkpoint", "cp-999"),
        (json!({"action": "verify", "command": "true", "timeoutMs": -1}), "invalid_argument", "timeoutMs"),
        (json!({"action": "verify", "command": "true", "timeoutMs": 1e30}), "limit_exceeded", "timeoutMs"),
        (json!({"action": "amend"}), "invalid_argument", "nothing to amend"),
        (json!({"action": "close"}), "no_contract", "no contract"),
    ] {
        let result = socket.ask(line.clone());
        assert!(line.get("action").is_none() || !result.to_string().contains("operatorHint"), "{result}");
        mentions(&failed(code, result), cause);
    }
    assert_eq!(p.status()["contract"], json!(null));
    assert_eq!(p.ok(json!({"op": "checkpoints"}))["checkpoints"].as_array().unwrap().len(), 1);
}

#[test]
fn line_endings_a_bom_blank_lines_and_split_writes_make_no_difference() {
    let p = Project::new(ALLOW);
    let clean = p.status();
    let mut socket = p.connect();
    socket.write("\u{feff}{\"action\":\"status\"}\r\n\r\n\n  \t\n {\"action\": \"status\"} \n");
    "{\"action\":\"status\"}".bytes().for_each(|byte| socket.write([byte]));
    socket.stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(std::iter::from_fn(|| socket.line()).collect::<Vec<_>>(), [clean.clone(), clean.clone(), clean]);
}

#[test]
fn a_model_may_fill_in_every_field_with_nothing() {
    let p = Project::new(ALLOW);
    let schema = p.ok(json!({"op": "hello"}))["tool"]["parameters"]["properties"].take();
    let empty = |field: &Value| match field["type"].as_str().unwrap() {
        "array" => json!([]),
        "boolean" => json!(false),
        "integer" => json!(0),
        _ => json!(""),
    };
    for nothing in [&empty as &dyn Fn(&Value) -> Value, &|_| json!(null)] {
        for given in [
            json!({"action": "start", "title": "t", "goal": "g", "checks": ["true"]}),
            json!({"action": "checkpoint"}),
            json!({"action": "diff"}),
            json!({"action": "restore", "checkpointId": "start"}),
            json!({"action": "verify"}),
            json!({"action": "close"}),
        ] {
            let filled = schema
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, field)| (name.clone(), given.get(name).cloned().unwrap_or_else(|| nothing(field))));
            p.ok(Value::Object(filled.collect()));
        }
    }
}

#[test]
fn each_stated_limit_is_exact() {
    let p = Project::new(ALLOW);
    let limits = p.ok(json!({"op": "hello"}))["limits"].take();
    let names = |count: usize| (0..count).map(|n| format!("p{n}")).collect::<Vec<_>>();
    let lines: [(&str, &dyn Fn(usize) -> String); 6] = [
        ("requestBytes", &|bytes| format!("{{\"action\":\"status\"}}{}", " ".repeat(bytes - 20))),
        ("nesting", &|depth| {
            format!("{{\"op\":\"status\",\"x\":{}\"[[[\"{}}}", "[".repeat(depth - 1), "]".repeat(depth - 1))
        }),
        ("patterns", &|count| start("op", json!({"allowedPaths": names(count)})).to_string()),
        ("listItems", &|count| start("op", json!({"checks": names(count)})).to_string()),
        ("paths", &|count| json!({"action": "diff", "paths": names(count)}).to_string()),
        ("textBytes", &|bytes| start("op", json!({"goal": "g".repeat(bytes)})).to_string()),
    ];
    let mut socket = p.connect();
    for (name, line) in lines {
        let limit = limits[name].as_u64().unwrap() as usize;
        socket.write(line(limit + 1) + "\n");
        mentions(&failed("limit_exceeded", socket.result()), &limit.to_string());
        socket.write(line(limit) + "\n");
        succeeded(socket.result());
    }
}

#[test]
fn a_line_far_past_the_limit_is_refused_before_it_ends_and_its_rest_is_no_request() {
    let p = Project::new(ALLOW);
    let mut socket = p.connect();
    socket.write(" ".repeat(8 << 20));
    failed("limit_exceeded", socket.result());
    socket.write("{\"action\":\"checkpoint\"}\n");
    assert_eq!(socket.ask(json!({"action": "status"}))["action"], "status");
}
