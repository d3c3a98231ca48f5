//! `safe-workflow mcp`, through the official client.

use serde_json::{Value, json};

use crate::dsh::start;
use crate::support::{Process, Run, Scratch, Who, eventually};
use crate::{next_question, pending, project};

struct Client {
    process: Process,
    steps: usize,
}

impl Client {
    /// The client and the server both run after `prefix`.
    fn connect(s: &Scratch, prefix: &[&str]) -> Self {
        let script = s.base.join("client.mjs");
        s.write(&script, include_str!("js/mcp-client.mjs"));
        let entry = s.sw(&["setup", "mcp"]).ok().json()["mcpServers"]["safe-workflow"].clone();
        let mut command = s.command("env");
        command.args(prefix).arg("node").arg(script).arg(entry["command"].as_str().unwrap());
        command.args(entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap()));
        Self { process: command.start(), steps: 0 }
    }

    fn step(&mut self, step: &str, request: Value) -> Value {
        self.process.send_line(&json!([step, request]).to_string());
        self.steps += 1;
        eventually("the client answers", || {
            assert!(self.process.is_running(), "{}", self.process.stderr());
            self.process.stdout().matches('\n').count() == self.steps
        });
        serde_json::from_str(self.process.stdout().lines().last().unwrap()).unwrap()
    }

    fn call(&mut self, arguments: Value) -> Value {
        let result = self.step("call", tool(arguments));
        let content: Value = serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(result["isError"] == true, content.get("error").is_some(), "{result}");
        content
    }
}

fn tool(arguments: Value) -> Value {
    json!({"name": "safe_workflow", "arguments": arguments})
}

#[test]
fn serves_a_task_under_run() {
    let s = project(Who::User);
    let mut client = Client::connect(&s, &["safe-workflow", "run", "--approval-mode", "allow", "--"]);
    let list = client.step("list", json!({}));
    assert_eq!(
        (&list["server"]["name"], &list["tools"][0]["name"]),
        (&json!("safe-workflow"), &json!("safe_workflow"))
    );
    assert_eq!(list["tools"][0]["inputSchema"]["required"], json!(["action"]));

    assert_eq!(client.call(start(json!({"checks": ["test -e src/made"]})))["contract"]["status"], "active");
    assert_eq!(client.call(json!({"action": "verify"}))["verification"]["passed"], false);
    assert_eq!(client.call(json!({"action": "close"}))["error"]["code"], "unverified");
    client.call(json!({"action": "verify", "command": "touch src/made"}));
    assert_eq!(client.call(json!({"action": "verify"}))["verification"]["passed"], true);
    assert_eq!(client.call(json!({"action": "close"}))["contract"]["status"], "closed");
    client.process.wait().ok();
}

#[test]
fn is_always_the_agent_and_follows_the_guard() {
    let s = project(Who::Root);
    let mut client = Client::connect(&s, &["-C", "/", "sh", "-c", r#"exec "$@" -C "$0""#, s.ws.to_str().unwrap()]);
    let refusal = client.call(json!({"action": "status"}));
    assert_eq!(refusal["error"]["code"], "no_guard");
    assert!(refusal["error"]["hint"].as_str().unwrap().contains("run --"), "{refusal}");

    let guard = s.mount(&[]);
    client.call(start(json!({"checks": ["false"]})));
    assert_eq!(client.call(json!({"op": "close", "force": true}))["error"]["code"], "invalid_argument");
    assert_eq!(client.call(json!({"action": "close", "force": true}))["error"]["code"], "invalid_argument");
    let refusal = client.call(json!({"action": "close"}));
    assert_eq!((&refusal["error"]["code"], refusal["error"].get("operatorHint")), (&json!("unverified"), None));
    assert!(client.step("call", json!({"name": "other"}))["thrown"].as_str().unwrap().contains("safe_workflow"));

    guard.kill();
    assert_eq!(client.call(json!({"action": "status"}))["error"]["code"], "no_guard");
    let _guard = s.mount(&[]);
    assert_eq!(client.call(json!({"action": "status"}))["contract"]["status"], "active");
}

#[test]
fn a_long_call_reports_progress_blocks_no_other_and_can_be_cancelled() {
    let s = project(Who::Root);
    let _guard = s.mount(&["--approval-timeout", "3"]);
    let mut client = Client::connect(&s, &[]);
    client.call(start(json!({})));
    let unanswered = client.step("call", tool(json!({"action": "verify", "command": "true"})));
    assert!(unanswered["progress"][0].as_str().unwrap().contains("safe-workflow approve"), "{unanswered}");
    assert!(!unanswered["content"].to_string().contains("safe-workflow approve"), "{unanswered}");

    client.step("begin", tool(json!({"action": "verify", "command": "exec flock src/a.txt sleep 100"})));
    s.sw(&["approve", &next_question(&s)]).ok();
    let is_running = || s.outside("flock -n src/a.txt true").code != 0;
    eventually("the check runs", is_running);
    assert_eq!(client.call(json!({"action": "status"}))["action"], "status");
    client.step("cancel", json!({}));
    eventually("the check has ended", || !is_running());
    assert!(pending(&s).is_empty());
}

#[test]
fn bad_input_does_not_end_the_server() {
    let s = project(Who::Root);
    s.sw(&["mcp"]).ok();
    let client =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let mut server = s.binary(&["mcp"]).start();
    server.send_line(&format!(
        "\u{feff}{}\r",
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client})
    ));
    server.send_line(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
    for line in ["", "not json", "[]", r#"{"jsonrpc": "2.0", "id": 2, "method": "nothing"}"#] {
        server.send_line(line);
    }
    server.send_line(r#"{"jsonrpc": "2.0", "id": 3, "method": "tools/list"}"#);
    server.wait_for("inputSchema");
    server.wait().ok();
}
