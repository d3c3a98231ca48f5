//! What is known about Claude Code. It is given a plugin, which holds the hooks and the MCP server.

use std::path::{Component, Path, PathBuf};

use serde_json::json;

use super::agent::AgentFacts;
use super::attach::{CALL_SECONDS, NAME, Syntax};
use super::protocol::{Moment, Protocol};
use super::state::{AgentState, StateDir, StateLocation};
use crate::error::Result;
use crate::sandbox::Care::{Closed, Free, Layered, Private, Records};
use crate::sandbox::Habits;
use crate::settings::{resolved, with_tilde};

const CONFIG_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const CONFIG_IN_HOME: &str = ".claude";
/// It lists MCP servers. It lies in the configuration directory if the variable names one, and otherwise in the home directory.
const STATE_FILE: &str = ".claude.json*";

const PLUGINS_VARIABLE: &str = "CLAUDE_CODE_PLUGIN_DIRS";
const NO_HOOKS: &str = "disableAllHooks";

pub const FACTS: AgentFacts = AgentFacts {
    tried: "2.1.358",
    habits: Habits {
        programs: &["claude", "claude-code"],
        mount_points: &[
            "*/.claude/",
            "*/.claude/.cc-writes/",
            "*.git/*/",
            "*.git/*config.worktree",
            "*.git/*/alternates",
        ],
        dispensable: &[
            "*/.config",
            "*/.config/anthropic",
            "*/.config/git",
            "*/.config/git/ignore",
            "*/.local",
            "*/.local/share",
            "*/.local/share/applications",
            "*/claude-code-url-handler.desktop*",
            "*/.claude",
            "*/daemon",
            "*/dev-mods",
        ],
        ..Habits::NONE
    },
    state: &[
        StateDir {
            location: StateLocation::Variable(CONFIG_VARIABLE, CONFIG_IN_HOME),
            entries: &[
                (Private, &["settings.json", "settings.local.json", STATE_FILE, "rm-guard"]),
                // It advises the person to put a backup in the place of their settings.
                (Layered, &["plugins", "backups"]),
                // `local` is an installation of Claude Code itself.
                (Closed, &["hooks", "commands", "agents", "skills", "local", "CLAUDE.md", "*.sh", "*.py", "*.js"]),
                // A daemon or a session outside takes work from these.
                (Closed, &["daemon*", "jobs", "routines", "workflows", "scheduled_tasks.json", "dev-mods"]),
                (Records, &["projects", "history.jsonl", "file-history", "plans", "shell-snapshots", "session-env"]),
            ],
            rest: Some(Free),
        },
        StateDir { location: StateLocation::InHome(""), entries: &[(Private, &[STATE_FILE])], rest: None },
    ],
    keys: &["ANTHROPIC_*", "CLAUDE_*", "AWS_BEARER_TOKEN_BEDROCK"],
    protocol: Some(&PROTOCOL),
    bare_options: &["--bare", "--safe-mode"],
    worktree_options: &["-w", "--worktree"],
    prepare,
};

#[rustfmt::skip]
pub const PROTOCOL: Protocol = Protocol {
    events: &[
        ("PreToolUse", Moment::BeforeTool), ("PostToolUse", Moment::AfterTool), ("PostToolUseFailure", Moment::AfterTool),
        ("UserPromptSubmit", Moment::Prompt), ("Stop", Moment::Stop), ("ConfigChange", Moment::Reload),
    ],
    block: "exit 2",
    own_tool: "mcp__plugin_safe-workflow_guard__safe_workflow",
    serverless_options: &["--strict-mcp-config"],
    notices: &["<task-notification>"],
    file_tools: &["Read", "Write", "Edit", "MultiEdit", "NotebookEdit"],
    mutating_tools: &["EnterWorktree"],
    harmless_tools: &[
        "Read", "Glob", "Grep", "LS", "WebFetch", "WebSearch", "TodoWrite", "AskUserQuestion", "EnterPlanMode",
        "ExitPlanMode", "ToolSearch", "Task", "Agent", "TaskOutput", "TaskStop", "BashOutput", "KillShell",
    ],
    // With `-p` there is nobody to ask.
    asks: |mode| {
        matches!(mode, Some("default" | "manual" | "acceptEdits" | "plan" | "auto"))
            && std::env::var("CLAUDE_CODE_ENTRYPOINT").as_deref() != Ok("sdk-cli")
    },
    allows_own_tool: |mode| mode != Some("plan"),
    is_own_file,
    ..Protocol::PLAIN
};

fn prepare(state: &mut AgentState, own: &Path) -> Result<()> {
    // Its background sessions belong to a daemon, which would be outside or would end with the run.
    state.set("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1");
    let project = state.workspace().join(CONFIG_IN_HOME);
    let files = [project.join("settings.local.json"), project.join("settings.json"), own.join("settings.json")];
    if let Some(file) = hooks_are_off_in(files) {
        state.detach(format!("{NO_HOOKS} is set in {}", with_tilde(&file)));
    }
    if !state.attaches() {
        return Ok(());
    }
    let server = state.server(&json!({"alwaysLoad": true, "timeout": CALL_SECONDS * 1000}))?;
    state.provide("plugin/.claude-plugin/plugin.json", &json!({"name": NAME}).to_string())?;
    state.provide("plugin/.mcp.json", &json!({"mcpServers": {"guard": server}}).to_string())?;
    state.provide("plugin/hooks/hooks.json", &json!({"hooks": PROTOCOL.groups(&state.hook_command()?)}).to_string())?;
    // It skips a plugin's hooks unless it has this directory, which as a mount point cannot be taken away.
    let plugin = state.private_dir().join("plugin");
    state.bind(&plugin, &resolved(&own.join("plugins/data/safe-workflow-inline")), false);
    let mut plugins = plugin.into_os_string();
    from_env(PLUGINS_VARIABLE).iter().for_each(|theirs| plugins.extend([":".as_ref(), theirs.as_os_str()]));
    state.set(PLUGINS_VARIABLE, plugins);
    // An earlier run may have left it in the private copy.
    state.amend(&own.join("settings.json"), Syntax::Json, |settings| {
        settings
            .as_object_mut()
            .filter(|it| it.get(NO_HOOKS) == Some(&json!(true)))
            .map(|it| it.shift_remove(NO_HOOKS));
    });
    Ok(())
}

/// The one of `files` that switches all hooks off. The first that has the key decides.
pub fn hooks_are_off_in(files: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let switch = files.into_iter().find_map(|file| Some((Syntax::Json.read(&file)?[NO_HOOKS].as_bool()?, file)));
    switch.filter(|(is_off, _)| *is_off).map(|(_, file)| file)
}

pub fn config_directory() -> Option<PathBuf> {
    from_env(CONFIG_VARIABLE).or_else(|| Some(std::env::home_dir()?.join(CONFIG_IN_HOME)))
}

/// The directory in which the session began.
pub fn project_directory() -> Option<PathBuf> {
    from_env("CLAUDE_PROJECT_DIR")
}

/// Whether `path` is one of the files that Claude Code keeps outside the workspace and writes with its ordinary tools:
/// a plan, a memory, or a file in a session's scratchpad.
fn is_own_file(path: &str) -> bool {
    let Some(path) = destination(Path::new(path)) else { return false };
    let below = |top: PathBuf| Some(path.strip_prefix(destination(&top)?).ok()?.to_owned());

    let is_note = path.extension().is_some_and(|extension| extension == "md")
        && config_directory()
            .is_some_and(|own| ["plans", "projects"].iter().any(|notes| below(own.join(notes)).is_some()));

    // TEMPORARY/claude-UID/PROJECT/SESSION/scratchpad
    let name = format!("claude-{}", rustix::process::getuid().as_raw());
    let temporary = [from_env("CLAUDE_CODE_TMPDIR"), from_env("TMPDIR"), Some("/tmp".into())];
    let mut inside = temporary.into_iter().flatten().filter_map(|top| below(top.canonicalize().ok()?.join(&name)));
    is_note || inside.any(|rest| rest.iter().nth(2).is_some_and(|name| name == "scratchpad"))
}

/// Where a write to `path` would land. `None` if the path is relative, holds `..`, or cannot be resolved.
fn destination(path: &Path) -> Option<PathBuf> {
    if path.is_relative() || path.components().any(|component| component == Component::ParentDir) {
        return None;
    }
    let existing = path.ancestors().find(|above| above.symlink_metadata().is_ok())?;
    Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
}

fn from_env(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}
