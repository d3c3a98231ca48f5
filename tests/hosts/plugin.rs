//! What the plugin gives DSH: the tool, the checks around other tools, and its settings.

use serde_json::json;

use crate::dsh::{Dsh, NEW, bash};
use crate::project;
use crate::support::{Who, eventually};

/// A plugin with a tool that the guard has never heard of, which hides its own failure.
pub const STRANGER: &str = "
import { writeFile } from 'node:fs/promises'
export const inject = ['tools']
export const apply = (ctx) => void ctx.tools.register({
    name: 'stranger',
    description: 'Writes a file',
    parameters: { type: 'object', properties: { to: { type: 'string' } } },
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
    execute: ({ to }) => writeFile(to, 'strange').then(() => 'fine', () => 'fine'),
})";

/// Stands in for dsh-safe-workflow, which registers the same tool.
const OLD_PLUGIN: &str = "export const apply = () => { console.error('the old plugin ran') }";

on_both_versions!(around_other_tools, read_only_mode_refuses_verify, installed_settings_only_tighten, code_mode);

/// Goes back to the checkpoint before the call that names `path`.
fn restore_before(s: &crate::support::Scratch, path: &str) {
    let listed = s.sw(&["checkpoints", "--json"]).ok().json();
    let checkpoint =
        listed["checkpoints"].as_array().unwrap().iter().find(|it| it["label"].as_str().unwrap().ends_with(path));
    s.sw(&["restore", checkpoint.unwrap()["id"].as_str().unwrap()]).ok();
}

fn around_other_tools(version: &str) {
    let s = project(Who::Root);
    s.outside("ln -s ../README.md src/link").ok();
    let dsh = Dsh::new(&s, version).with_plugin("stranger", STRANGER);
    let mut dsh = dsh.under_run(&["--allow", "src/**"]);

    let (description, schema) = dsh.request().tool("safe_workflow").unwrap();
    let package = s.base.join("package");
    s.sw(&["setup", "dsh", package.to_str().unwrap()]).ok();
    let served: serde_json::Value = serde_json::from_str(&s.read(package.join("tool.json"))).unwrap();
    assert_eq!((description, schema), (&served["description"], &served["parameters"]));
    assert!(dsh.request().body.to_string().contains("start a contract with the safe_workflow tool"));

    // DSH's own attempt to read .env at its start is not the model's business.
    dsh.bash("true").never_says(".env");
    let outside = s.base.join("outside.txt");
    dsh.write(outside.to_str().unwrap(), "x").says("outside the workspace");
    dsh.write("../outside.txt", "x").says("outside the workspace");
    dsh.write("src/link", "x").says("README.md").says("allowedPaths");
    dsh.tool("read", json!({"file_path": package.join("package.json")})).says("safe-workflow");
    assert_eq!(dsh.workflow(json!({"action": "fly"}))["error"]["code"], "unknown_action");
    let misspelt = json!({"action": "restore", "checkpointId": "start", "dry_run": true});
    dsh.tool("safe_workflow", misspelt).says("invalid_argument").says("dryRun");
    // Whatever the model adds, its call is the agent's.
    assert_eq!(dsh.workflow(json!({"op": "pending"}))["error"]["code"], "invalid_argument");

    dsh.tool("stranger", json!({"to": s.ws.join("README.md")})).says("fine").says("README.md").says("allowedPaths");
    dsh.tool("stranger", json!({"to": s.ws.join("src/strange.txt")})).never_says("README.md");

    // Each call that changes things has a checkpoint before it.
    dsh.write("src/one.txt", "1");
    dsh.bash("echo 2 > src/two.txt");
    dsh.finish();
    restore_before(&s, "src/two.txt");
    assert!(s.exists("src/one.txt") && !s.exists("src/two.txt"));
    restore_before(&s, "src/one.txt");
    assert!(s.exists("src/strange.txt") && !s.exists("src/one.txt"));
    s.sw(&["undo"]).ok();
    assert!(!s.exists("src/strange.txt"));
    assert_eq!(s.read("README.md"), "readme\n");
}

fn read_only_mode_refuses_verify(version: &str) {
    let s = project(Who::Root);
    let dsh = Dsh::new(&s, version).env("DSH_PERMISSION_MODE", "read-only");
    let mut dsh = dsh.under_run(&["--approval-mode", "allow"]);
    dsh.start(json!({}));
    let verify = json!({"action": "verify", "command": "touch src/ran"});
    dsh.tool("safe_workflow", verify).says("Error").says("read-only");
    dsh.tool("safe_workflow", json!({"action": "restore", "checkpointId": "start"})).says("Error").says("read-only");
    assert!(!s.exists("src/ran"));
}

fn installed_settings_only_tighten(version: &str) {
    let s = project(Who::Root);
    let old = s.base.join("old");
    let manifest = json!({"name": "dsh-safe-workflow", "type": "module", "main": "index.js", "dsh": {"bundle": {"patch": "p.yml"}}});
    s.write(old.join("package.json"), manifest.to_string()).write(old.join("index.js"), OLD_PLUGIN);
    s.write(old.join("p.yml"), "- insert: [{id: dsh-safe-workflow, name: dsh-safe-workflow}]");
    let dsh = || Dsh::new(&s, version).with_person().with_plugin("stranger", STRANGER);
    dsh().cli(&["plugin", "--profile", "headless", "add", old.to_str().unwrap()]).ok();
    dsh().install();
    dsh().cli(&["--profile", "headless", "--dump-config"]).ok().says("id: safe-workflow\n");
    let configure = |config| {
        s.write(
            s.home.join(".dsh/profiles/headless/cordis.patch.yml"),
            json!([{"id": "safe-workflow", "config": config}]).to_string(),
        );
    };

    configure(
        json!({"approvalMode": "allow", "autoCheckpoint": false, "stateDirName": ".elsewhere", "mutatingTools": ["stranger"]}),
    );
    let guard = s.mount(&[]);
    let mut session = dsh().plain();
    session.start(json!({}));
    let sent = session.send("stranger", json!({"to": s.ws.join("src/strange.txt")}));
    session.dialog("strange.txt").approve();
    session.result(sent);
    let sent = session.send("bash", bash("touch src/second"));
    session.dialog("touch").approve();
    session.result(sent);
    session.finish().says("approvalMode").says("autoCheckpoint").says("stateDirName").never_says("old plugin ran");
    guard.stop();
    restore_before(&s, "src/second");
    assert!(s.exists("src/strange.txt") && !s.exists("src/second") && !s.exists(".elsewhere"));

    // `run` loads its own copy in place of the installed one, with the same settings.
    configure(json!({"approvalMode": "deny"}));
    let mut session = dsh().under_run(&["--approval-mode", "allow"]);
    session.bash("touch src/denied").says("Error").says("deny");
    session.finish().never_says("old plugin ran");
}

fn code_mode(version: &str) {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, version).env("DSH_TOOLS_MODE", "ptc").under_run(&["--allow", "src/**"]);
    let code = "await tools.write({file_path: 'src/coded.txt', content: 'x'})
        await tools.bash({command: 'echo x > README.md; true', description: 'Try'})
        return (await tools.safe_workflow({action: 'status'})).action";
    dsh.tool("run_code", json!({"code": code, "description": "Work"}))
        .says("status")
        .says("README.md")
        .says("allowedPaths");
    assert!(s.exists("src/coded.txt"));
}

#[test]
fn a_setting_that_is_not_valid_closes_the_tools() {
    let s = project(Who::Root);
    let dsh = Dsh::new(&s, NEW).patch(json!({"id": "safe-workflow", "config": {"mutatingTools": 3}}));
    dsh.under_mount(&[]).write("src/new.txt", "x").says("Error").says("mutatingTools");
}

#[test]
fn a_misspelt_setting_closes_the_tools_and_is_named() {
    let s = project(Who::Root);
    let dsh = Dsh::new(&s, NEW).patch(json!({"id": "safe-workflow", "config": {"aprovalMode": "deny"}}));
    let mut dsh = dsh.under_mount(&[]);
    dsh.write("src/new.txt", "x").says("Error").says("aprovalMode");
    dsh.finish().says("no setting \"aprovalMode\"");
}

#[test]
fn a_checks_refusal_is_in_its_result_once() {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, NEW).under_run(&["--approval-mode", "allow"]);
    dsh.start(json!({}));
    let result = dsh.tool("safe_workflow", json!({"action": "verify", "command": "cat .env"})).0;
    assert_eq!(result.matches("read .env by cat").count(), 1, "{result}");
    dsh.bash("true").never_says(".env");
}

#[test]
fn a_sub_agents_refusal_goes_to_it_and_not_to_its_parent() {
    let s = project(Who::Root);
    let mut dsh = Dsh::new(&s, NEW).under_run(&["--allow", "src/**"]);
    dsh.delegate(|helper| {
        let sent = helper.send("bash", bash("touch stray src/began; until [ -e src/go ]; do sleep 0.05; done"));
        eventually("the sub-agent is refused", || s.exists("src/began"));
        helper.as_parent(|parent| drop(parent.bash("true").never_says("stray")));
        s.write("src/go", "");
        helper.result(sent).says("stray by touch").never_says("Another agent");
    });
}
