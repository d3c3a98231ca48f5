//! What is known about Claude Code.

use std::path::{Component, Path, PathBuf};

use super::agent::AgentFacts;
use super::state::Closed::{Directory, File, IfPresent};
use super::state::{AgentState, StateDir, StateLocation, make_file, real};
use crate::error::Result;
use crate::settings::with_tilde;

const CONFIG_VARIABLE: &str = "CLAUDE_CONFIG_DIR";
const CONFIG_IN_HOME: &str = ".claude";

pub const FACTS: AgentFacts = AgentFacts {
    programs: &["claude", "claude-code"],
    state: &[StateDir {
        location: StateLocation::Variable(CONFIG_VARIABLE, CONFIG_IN_HOME),
        closed: &[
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
        ],
    }],
    settings: &[],
    keys: &["ANTHROPIC_*", "CLAUDE_*", "AWS_BEARER_TOKEN_BEDROCK"],
    prepare: Some(open_state_file),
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

/// `.claude.json` lies in the configuration directory if the variable names one, and otherwise in the home directory.
fn open_state_file(state: &mut AgentState, directory: &Path) -> Result<()> {
    let mut file = directory.join(".claude.json");
    if std::env::var_os(CONFIG_VARIABLE).is_none() {
        file = state.home().join(".claude.json");
        make_file(&file, "{}\n")?;
        file = real(&file)?;
        state.refuse_overlap(&file)?;
        state.bind(&file, &file, true);
    }
    state.notes.push(format!("Claude Code must write {}, which also lists its MCP servers", with_tilde(&file)));
    Ok(())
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
