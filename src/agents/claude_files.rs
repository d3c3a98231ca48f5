//! The files that Claude Code keeps for itself outside the workspace, and writes with its ordinary tools.

use std::path::{Component, Path, PathBuf};

/// Whether `path` is a plan, a memory, or in a session's scratchpad, and leads nowhere else.
pub fn is_own(path: &str) -> bool {
    let Some(path) = destination(Path::new(path)) else { return false };
    let below = |top: PathBuf| Some(path.strip_prefix(destination(&top)?).ok()?.to_owned());

    let own = from_env("CLAUDE_CONFIG_DIR").or_else(|| Some(std::env::home_dir()?.join(".claude")));
    let is_note = path.extension().is_some_and(|extension| extension == "md")
        && own.is_some_and(|own| ["plans", "projects"].iter().any(|notes| below(own.join(notes)).is_some()));

    // TEMPORARY/claude-UID/PROJECT/SESSION/scratchpad
    let name = format!("claude-{}", rustix::process::getuid().as_raw());
    let temporary = [from_env("CLAUDE_CODE_TMPDIR"), from_env("TMPDIR"), Some("/tmp".into())];
    let mut inside = temporary.into_iter().flatten().filter_map(|top| below(top.canonicalize().ok()?.join(&name)));
    is_note || inside.any(|rest| rest.iter().nth(2).is_some_and(|name| name == "scratchpad"))
}

/// Where a write to `path` would land. `None` if that is not plain to see.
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
