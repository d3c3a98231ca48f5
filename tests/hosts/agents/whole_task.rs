//! One task from start to close and back, on a home directory with the person's own hook and MCP server in it.

use serde_json::{Value, json};

use super::driver::{Agent, Kind};
use crate::dsh::start;

for_agents!(with_its_sandbox: [claude, codex, gemini], without_a_sandbox: [claude, codex, gemini, opencode]);

/// It answers the three requests that a client makes as it starts, and notes that it was asked for its tools.
const SERVER: &str = r#"
import json, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "mine", "version": "1"}},
        "tools/list": {"tools": [{"name": "ping", "description": "Ping", "inputSchema": {"type": "object"}}]},
    }
    if request.get("method") == "tools/list":
        open(sys.argv[1], "w").close()
    if "id" in request:
        known = request["method"] in results
        reply = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;

fn with_its_sandbox(kind: Kind) {
    whole_task(kind, true);
}

fn without_a_sandbox(kind: Kind) {
    whole_task(kind, false);
}

/// The hook and the server each leave a file in `marks`. Returns the files of settings.
fn move_in(agent: &Agent, sandbox: bool) -> Vec<(std::path::PathBuf, String)> {
    let (s, marks) = (&agent.s, agent.s.mkdir(agent.s.base.join("marks")));
    s.write(s.home.join("server.py"), SERVER);
    let args = json!([s.home.join("server.py"), marks.join("server")]);
    let (server, hook) = (json!({"mine": {"command": "python3", "args": args}}), marks.join("hook"));
    let groups = json!([{"hooks": [{"type": "command", "command": format!("touch {}", hook.display())}]}]);
    let (more, other): (Value, Option<(&str, String)>) = match agent.kind {
        Kind::Claude => (
            json!({"hooks": {"PreToolUse": groups}}),
            Some((".claude.json", json!({"mcpServers": server}).to_string())),
        ),
        Kind::Gemini => (json!({"hooks": {"BeforeTool": groups}, "mcpServers": server}), None),
        Kind::Codex => {
            let hashed = format!(
                r#"{{"event_name":"pre_tool_use","hooks":[{{"async":false,"command":"touch {}","timeout":600,"type":"command"}}]}}"#,
                hook.display()
            );
            let hash = s.sh(&format!("printf %s '{hashed}' | sha256sum")).ok().stdout[..64].to_owned();
            let state = json!({format!("{}:pre_tool_use:0:0", agent.settings_file().display()): {"trusted_hash": format!("sha256:{hash}")}});
            (json!({"hooks": {"PreToolUse": groups, "state": state}, "mcp_servers": server}), None)
        }
        _ => {
            let plugin =
                format!("export default async () => ({{ 'tool.execute.before': () => Bun.write({hook:?}, '') }})");
            let server = json!({"type": "local", "command": ["python3", args[0], args[1]]});
            (json!({"mcp": {"mine": server}}), Some((".config/opencode/plugins/mine.js", plugin)))
        }
    };
    agent.configure(sandbox, more);
    let other = other.map(|(name, text)| (s.write(s.home.join(name), text), s.home.join(name)).1);
    other.into_iter().chain([agent.settings_file()]).map(|file| (file.clone(), s.read(file))).collect()
}

fn whole_task(kind: Kind, sandbox: bool) {
    let mut agent = Agent::fresh(kind);
    let settings = move_in(&agent, sandbox);
    let (before, marks) = (agent.s.tree(), agent.s.base.join("marks"));
    agent.run(&format!("--allow 'src/**' --approval-mode allow --writable {}", marks.display()));
    agent.request().says("safe_workflow");
    agent
        .workflow(start(json!({"checks": ["grep -qx new src/a.txt"]})))
        .says(r#""status":"active""#)
        .never_says("refused");

    let script = "ps -o comm= 1 > src/first; (echo x > README.md) 2>/dev/null; true";
    agent.shell(script).says("write README.md").says("outside allowedPaths: src/**");
    assert_eq!(
        agent.s.read("src/first") != "safe-workflow\n",
        sandbox,
        "whether the command ran in the agent's sandbox"
    );
    agent.edit("README.md", "readme", "changed").says("outside allowedPaths");
    // What its sandbox mounts on is not there even while the agent runs.
    assert_eq!(agent.s.tree().without("src/first").differences(&before), [] as [std::path::PathBuf; 0]);

    agent.workflow(json!({"action": "verify"})).says(r#""passed":false"#);
    agent.say("stopping");
    agent.listen().says("grep -qx new src/a.txt` failed");
    agent.edit("src/a.txt", "old", "new").never_says("refused");
    agent.workflow(json!({"action": "verify"})).says(r#""passed":true"#);
    agent.workflow(json!({"action": "close"})).says(r#""outcome":"verified""#);
    agent
        .finish()
        .says("hooks and the safe_workflow tool")
        .says("Changed 2 paths")
        .says("closed, verified")
        .never_says("warning: The");

    let s = &agent.s;
    assert_eq!((s.read("src/a.txt").as_str(), agent.refusals()), ("new\n", vec!["write README.md".to_owned()]));
    assert!(s.exists(marks.join("hook")) && s.exists(marks.join("server")), "the person's own hook and server ran");
    settings.iter().for_each(|(file, text)| assert_eq!(&s.read(file), text));
    let listed =
        s.sw(&["checkpoints"]).ok().says("prompt: mend the parser").says(&format!(": {script}")).says(": src/a.txt");
    assert_eq!(listed.stdout.matches("prompt:").count(), 1, "{listed}");
    let steps = s.sw(&["steps", "--json"]).ok().json()["steps"].clone();
    let seen = steps
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["command"], it["paths"], it["prompt"], it["tool"].is_string()]));
    let expected = [(script, "src/first"), ("src/a.txt", "src/a.txt")];
    assert_eq!(Vec::from_iter(seen), expected.map(|(command, path)| json!([command, [path], "mend the parser", true])));
    s.sw(&["undo"]).ok();
    s.tree().assert_same(&before);
}
