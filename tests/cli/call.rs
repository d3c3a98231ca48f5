//! `call`: the same request, however it was saved, gives the same result; a bad one gets JSON that says why.

use serde_json::{Value, json};

use crate::project;
use crate::support::Run;
use crate::transcript::Transcript;

#[test]
fn a_request_means_the_same_however_it_is_spelled() {
    let scratch = project();
    let _guard = scratch.mount(&[]);
    let request = json!({ "action": "checkpoint", "label": "naïve 检查点" });
    let pretty = serde_json::to_string_pretty(&request).unwrap();
    let spellings = [
        request.to_string(),
        pretty.clone(),
        pretty.replace('\n', "\r\n") + "\r\n",
        pretty.replace('\n', "\r").replace("  ", "\t"),
        format!("\u{feff}{pretty}"),
        format!("\n\n  {pretty}\n\n"),
        pretty.replace('ï', "\\u00ef"),
    ];
    for spelling in spellings {
        let piped = scratch.binary(&["call", "-"]).run_with_input(&spelling);
        for output in [piped, scratch.sw(&["call", &spelling])] {
            assert_eq!(output.ok().json()["checkpoint"]["label"], request["label"], "{spelling:?}");
        }
    }
}

#[test]
fn bad_requests() {
    Transcript::new(&project())
        .type_in(
            r#"
            safe-workflow call ''
            safe-workflow call status
            safe-workflow call '{"action": "status",}'
            safe-workflow call '{"action": "status"} {"action": "close"}'
            safe-workflow call '[]'
            safe-workflow call '{"action": "stats"}'
            safe-workflow call '{"action": "start", "title": 3}'
            safe-workflow call '{"action": "verify", "command": "true"}'
            printf '{"action": "status"}' | iconv -t UTF-16 | safe-workflow call -
            printf '{"action": "checkpoint", "label": "caf\xe9"}' | safe-workflow call -
            printf '```json\n{"action": "status"}\n```\n' | safe-workflow call -
            yes | safe-workflow call -
            safe-workflow call -C missing '{"action": "status"}'
            "#,
        )
        .matches("call_errors");
}

#[test]
fn call_is_the_agent_even_when_the_operator_runs_it() {
    let scratch = project();
    let _guard = scratch.mount(&["--approval-mode", "deny"]);
    scratch.sw(&["start", "Fix it", "--check", "false"]).ok();
    for request in [json!({ "op": "close", "force": true }), json!({ "action": "close", "abandon": true })] {
        let error = &scratch.call(request)["error"];
        assert!(error["code"].is_string() && error["hint"].is_string(), "{error}");
        assert_eq!(error["operatorHint"], Value::Null);
    }
    assert_eq!(scratch.call(json!({ "action": "status" }))["contract"]["status"], "active");
}
