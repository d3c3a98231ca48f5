//! What is known about Claude Code.

use std::path::{Component, Path, PathBuf};

use super::agent::AgentFacts;
use super::state::{StateDir, StateLocation};
use crate::sandbox::Care::{Closed, Free, Private, Records};

const CONFIG_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const CONFIG_IN_HOME: &str = ".claude";
/// It lists MCP servers. It lies in the configuration directory if the variable names one, and otherwise in the home directory.
const STATE_FILE: &str = ".claude.json*";

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["claude", "claude-code"],
    state: &[
        StateDir {
            location: StateLocation::Variable(CONFIG_VARIABLE, CONFIG_IN_HOME),
            entries: &[
                (Private, &["settings.json", "settings.local.json", STATE_FILE]),
                // `local` is an installation of Claude Code itself.
                (
                    Closed,
                    &["plugins", "hooks", "commands", "agents", "skills", "local", "CLAUDE.md", "*.sh", "*.py", "*.js"],
                ),
                (Records, &["projects", "history.jsonl", "file-history", "plans", "shell-snapshots", "session-env"]),
            ],
            rest: Some(Free),
        },
        StateDir { location: StateLocation::InHome(""), entries: &[(Private, &[STATE_FILE])], rest: None },
    ],
    keys: &["ANTHROPIC_*", "CLAUDE_*", "AWS_BEARER_TOKEN_BEDROCK"],
    prepare: None,
};

/// Tools that change things, beside those that the guard knows by name.
pub const MUTATING_TOOLS: &[&str] = &["EnterWorktree"];
pub const FILE_TOOLS: &[&str] = &["Read", "Write", "Edit", "MultiEdit", "NotebookEdit"];
/// The only tools that may run with no guard. A sub-agent is harmless, because the hook sees each of its calls too.
pub const HARMLESS_TOOLS: &[&str] = &[
    "Read",
    "Glob",
    "Grep",
    "LS",
    "WebFetch",
    "WebSearch",
    "TodoWrite",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "ToolSearch",
    "Task",
    "Agent",
    "TaskOutput",
    "TaskStop",
    "BashOutput",
    "KillShell",
];
/// The permission modes in which Claude Code puts a hook's question to the person.
pub const ASKING_MODES: &[&str] = &["default", "acceptEdits", "plan"];

pub fn config_directory() -> Option<PathBuf> {
    from_env(CONFIG_VARIABLE).or_else(|| Some(std::env::home_dir()?.join(CONFIG_IN_HOME)))
}

/// The directory in which the session began.
pub fn project_directory() -> Option<PathBuf> {
    from_env("CLAUDE_PROJECT_DIR")
}

/// Whether `path` is one of the files that Claude Code keeps outside the workspace and writes with its ordinary tools:
/// a plan, a memory, or a file in a session's scratchpad.
pub fn is_own_file(path: &str) -> bool {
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
