//! The state of the agents that need no plugin.

use super::Closed::{Directory, File, IfPresent};
use super::{Plan, make_file, real};
use crate::error::Result;

pub fn claude(plan: &mut Plan) -> Result<()> {
    let named = plan.locate("CLAUDE_CONFIG_DIR", ".claude");
    let directory = plan.open(&named)?;
    let closed = [
        File("settings.json", "{}\n"),
        File("settings.local.json", "{}\n"),
        Directory("plugins"),
        Directory("hooks"),
        Directory("commands"),
        Directory("agents"),
        Directory("skills"),
        // An installation of Claude Code itself.
        Directory("local"),
        IfPresent("CLAUDE.md"),
    ];
    plan.close(&directory, &closed)?;

    let mut state = directory.join(".claude.json");
    if std::env::var_os("CLAUDE_CONFIG_DIR").is_none() {
        state = plan.home.join(".claude.json");
        make_file(&state, "{}\n")?;
        state = real(&state)?;
        plan.refuse_overlap(&state)?;
        plan.bind(&state, &state, true);
    }
    plan.disclose(format!("Claude Code must write {}, which also lists its MCP servers", plan.short(&state)));
    Ok(())
}

pub fn codex(plan: &mut Plan) -> Result<()> {
    let directory = plan.open(&plan.locate("CODEX_HOME", ".codex"))?;
    let closed = [
        File("config.toml", ""),
        File("hooks.json", "{}\n"),
        File(".env", ""),
        Directory("rules"),
        Directory("skills"),
        Directory("plugins"),
        IfPresent("AGENTS.md"),
    ];
    plan.close(&directory, &closed)
}

pub fn gemini(plan: &mut Plan) -> Result<()> {
    let directory = plan.open(&plan.home.join(".gemini"))?;
    let closed = [
        File("settings.json", "{}\n"),
        Directory("extensions"),
        Directory("commands"),
        Directory("skills"),
        Directory("policies"),
        IfPresent(".env"),
        IfPresent("GEMINI.md"),
    ];
    plan.close(&directory, &closed)
}

/// Its configuration and plugins are elsewhere, under the XDG config directory.
pub fn opencode(plan: &mut Plan) -> Result<()> {
    plan.open(&plan.locate("XDG_STATE_HOME", ".local/state").join("opencode"))?;
    let data = plan.open(&plan.locate("XDG_DATA_HOME", ".local/share").join("opencode"))?;
    plan.close(&data, &[Directory("bin")])
}
