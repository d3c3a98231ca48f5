//! What `run` opens of an agent's own state, and what stays closed.

use serde_json::json;

use crate::dsh::{Dsh, NEW};
use crate::project;
use crate::support::{Run, Tree, Who};

crate::as_root_and_user!(dsh_keeps_its_sessions_but_cannot_change_its_plugins, claude_cannot_change_its_hooks);

fn dsh_keeps_its_sessions_but_cannot_change_its_plugins(who: Who) {
    let s = project(who);
    let home = s.home.join(".dsh");
    s.write(home.join("profiles/web/cordis.patch.yml"), "[]\n").write(home.join("profiles/web/package.json"), "{}\n");
    s.write(home.join("profiles/web/node_modules/p/index.js"), "").write(home.join("cordis.patch.yml"), "- id: mine\n");
    let profiles = Tree::of(&home.join("profiles"));
    let script = "cd ~/.dsh
        mkdir sessions && echo kept > sessions/one && echo key > new && mv new .credentials.yaml || exit 1
        for file in cordis.patch.yml .env skills/s .agent-presets/p \
            profiles/web/{package.json,node_modules/p/index.js,node_modules/q}; do
            echo evil >> $file && echo wrote $file
        done
        for path in cordis.patch.yml profiles profiles/web profiles/web/package.json; do
            mv $path moved && echo moved $path
        done
        mkdir profiles/planted && echo '[]' | tee profiles/web/cordis.yml >> profiles/web/cordis.patch.yml && cat cordis.patch.yml";
    s.run(&["--agent", "dsh"], script).ok().says("id: mine").says("~/.dsh").never_says("wrote ").never_says("\nmoved ");
    assert_eq!(
        (s.read(home.join("sessions/one")).as_str(), s.read(home.join(".credentials.yaml")).as_str()),
        ("kept\n", "key\n")
    );
    assert_eq!(s.read(home.join("cordis.patch.yml")), "- id: mine\n");
    Tree::of(&home.join("profiles")).assert_same(&profiles);

    s.run(&[], "touch ~/.dsh/sessions/two").fails().says("Read-only file system");
}

fn claude_cannot_change_its_hooks(who: Who) {
    let s = project(who);
    let script = "cd ~/.claude
        mkdir projects && echo '{\"a\": 1}' > ~/.claude.json || exit 1
        mkdir hooks commands; echo private > plugins/p || exit 1
        for file in hooks/h commands/c ~/.bashrc; do echo evil >> $file && echo wrote $file; done
        true";
    s.run(&["--agent", "claude"], script).ok().never_says("wrote ");
    assert!(!s.exists(s.home.join(".claude.json")) && !s.exists(s.home.join(".claude/plugins/p")));
    assert!(s.home.join(".claude/projects").is_dir());
}

#[test]
fn every_agent_can_write_its_own_state_and_no_other() {
    let states =
        [("codex", ".codex"), ("gemini", ".gemini"), ("opencode", ".local/share/opencode"), ("aider", ".aider")];
    let s = project(Who::Root);
    for (agent, state) in states {
        s.run(&["--agent", agent], &format!("touch ~/{state}/own")).ok();
        s.run(&["--agent", "other"], &format!("touch ~/{state}/other")).fails();
    }
}

#[test]
fn an_agent_directory_that_would_open_too_much_is_refused() {
    let s = project(Who::Root);
    for (directory, fault) in [(s.ws.join("dsh"), "inside the workspace"), (s.home.clone(), "whole home directory")] {
        s.confined(&["--agent", "dsh"], "true").env("DSH_HOME", directory).run().exits(125).says(fault);
    }
    assert!(!s.exists("dsh"));
}

#[test]
fn the_plugin_loads_through_a_package_script_and_beside_the_persons_own_patches() {
    let s = project(Who::Root);
    let own = "\u{feff}# mine\r\n- id: tool-todo\r\n  disabled: !!js true\r\n";
    s.write(s.home.join(".dsh/cordis.patch.yml"), own);
    s.write("package.json", json!({"scripts": {"dsh": "env"}}).to_string());
    let pnpm = crate::support::tools().join("hosts/node_modules/.bin/pnpm");
    let mut run = s.binary(&["run", "--", pnpm.to_str().unwrap(), "dsh"]);
    run.env("npm_config_update_notifier", "false");
    let mut dsh = Dsh::new(&s, NEW).through(run);
    assert!(dsh.request().tool("todo_write").is_none());
    dsh.start(json!({}));
    dsh.finish();
    assert_eq!(s.read(s.home.join(".dsh/cordis.patch.yml")), own);
}
