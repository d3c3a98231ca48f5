//! Which files run by themselves on the person's machine, so that a change to one must wait for the person.

use std::os::unix::ffi::OsStrExt;

use globset::Candidate;
use safe_workflow_fs::WsPath;

use super::defaults::{Zone, matches_shape, names};
use super::list::ListMatch;
use super::{Basis, Facts, RuleKind, Rules, folded};
use crate::settings::Source;

/// Each is held at any depth, with all that is below it.
#[rustfmt::skip]
const DEFAULTS: &[&str] = &[
    // Agents.
    ".mcp.json", ".claude/settings*.json", ".claude/hooks", ".claude/agents", ".claude/commands", ".claude/skills", ".codex",
    ".gemini/settings.json", ".gemini/hooks", ".gemini/commands", ".gemini/extensions", ".gemini/policies",
    ".opencode/opencode.json*", ".opencode/plugin*", ".opencode/tool*", ".aider.conf.yml", ".cursor/mcp.json",
    ".cursor/hooks*", ".windsurf/hooks*", ".roo/mcp.json", ".kiro/hooks", ".kiro/settings", ".github/hooks",
    // Editors.
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", ".devcontainer",
    ".devcontainer.json", ".zed/settings.json", ".zed/tasks.json", ".idea/workspace.xml", ".idea/watcherTasks.xml",
    ".idea/startup.xml", ".idea/runConfigurations", ".helix/languages.toml", ".nvim.lua", ".nvimrc", ".exrc", ".lazy.lua",
    ".dir-locals*.el",
    // Managers of git's hooks.
    ".husky", ".githooks", ".pre-commit-config.y*ml", ".lefthook*",
    // Shells and package managers.
    ".envrc", ".mise*.toml", ".mise/config.toml", ".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs",
];
/// These are files, and have no dot before their names.
const DEFAULT_FILES: &[&str] = &[
    "opencode.json",
    "opencode.jsonc",
    "*.code-workspace",
    "lefthook*.y*ml",
    "lefthook*.toml",
    "mise.toml",
    "mise.*.toml",
];

/// Git takes any directory with a `HEAD` for a repository, and these in it can then make it run a program.
pub const GIT_SETTINGS: [&str; 2] = ["config", "config.worktree"];
pub const GIT_PROGRAMS: [&str; 2] = ["hooks", "commondir"];
const BY_GIT: &str = "it can make git run a program";

#[derive(Clone, Copy, Debug)]
pub struct Hold<'a> {
    pub basis: Basis<'a>,
    /// So many bytes at the start of the path play no part in it.
    pub anchor: usize,
}

impl Rules {
    /// Why a change to the file at `path` is held, if it is, given that the rules let it change.
    pub fn hold(&self, path: &WsPath, facts: &dyn Facts) -> Option<Hold<'_>> {
        let hold = |facts: &dyn Facts| {
            let basis = &|| self.judge(path, false, facts).basis;
            let folded = || self.folded.as_ref()?.hold_as_spelled(&folded::path(path), basis, facts);
            self.hold_as_spelled(path, basis, facts).or_else(folded)
        };
        let find = || self.latest_not_held.find((path, facts), hold, |hold| hold.is_none().then_some(()));
        self.latest_not_held.get(path).is_none().then(find)?
    }

    /// `basis` gives that of the verdict on the path, which few paths need.
    fn hold_as_spelled<'b>(&self, path: &WsPath, basis: &dyn Fn() -> Basis<'b>, facts: &dyn Facts) -> Option<Hold<'_>> {
        let (candidate, bytes) = (Candidate::new(path.as_path()), path.as_bytes());
        let by_default = |(pattern, anchor)| Hold { basis: Basis::built_in(RuleKind::Held, Some(pattern)), anchor };
        match self.held.find(&candidate) {
            ListMatch::Listed(listed) => return Some(Hold { basis: Basis::of(RuleKind::Held, listed), anchor: 0 }),
            ListMatch::TakenBack => return None,
            ListMatch::Nothing if self.held.is_reached_through(&candidate) => {
                return Some(by_default(("it stands where held files would be", 0)));
            }
            ListMatch::Nothing if !self.settings.default_rules => return None,
            ListMatch::Nothing => {}
        }
        let is_run_by_git = self.run_by_git.iter().any(|program| {
            (path.starts_with(program) || program.starts_with(path)) && self.zone(program) == Zone::Plain
        });
        let by_git = || is_run_by_git.then_some(0).or_else(|| in_repository(bytes, self.folds_case, facts));
        // Nobody opens build output or an installed package as a project. But a prompt runs git wherever the person goes.
        let is_output = |basis: Basis<'_>| basis.kind == RuleKind::Scratch && basis.source != Source::WorkspaceFile;
        let named = by_name(bytes, self.folds_case).filter(|_| self.zone(path) == Zone::Plain && !is_output(basis()));
        named.or_else(|| Some((BY_GIT, by_git()?))).filter(|_| basis().kind != RuleKind::Git).map(by_default)
    }
}

/// A file or a symlink in place of one of the directories on the way counts too.
fn by_name(path: &[u8], folds_case: bool) -> Option<(&'static str, usize)> {
    let fits =
        |shape: &str, name| matches_shape(shape, name) || (folds_case && matches_shape(&shape.to_lowercase(), name));
    names(path).find_map(|(name, end)| {
        let start = end - name.len();
        let is_match =
            |pattern: &&&str| pattern.split('/').zip(names(&path[start..])).all(|(shape, (name, _))| fits(shape, name));
        let patterns = if name.starts_with(b".") { DEFAULTS } else { &[] };
        let files = if end == path.len() { DEFAULT_FILES } else { &[] };
        Some((*patterns.iter().find(is_match).or_else(|| files.iter().find(|shape| fits(shape, name)))?, start))
    })
}

/// Where the name of the directory ends that is a repository, or that `path` would make one.
fn in_repository(path: &[u8], folds_case: bool, facts: &dyn Facts) -> Option<usize> {
    names(path).find_map(|(name, end)| {
        let start = end - name.len();
        let (dir, is_last) = (&path[..start.saturating_sub(1)], end == path.len());
        let is = |known: &str| name == known.as_bytes() || (folds_case && name.eq_ignore_ascii_case(known.as_bytes()));
        let is_held = if is("HEAD") {
            let has_settings = || GIT_SETTINGS.iter().any(|name| facts.has_file(dir, name));
            is_last
                && !facts.has_file(dir, "HEAD")
                && (has_settings() || GIT_PROGRAMS.iter().any(|it| facts.has_entry(dir, it)))
        } else if is("hooks") {
            !path.ends_with(b".sample") && facts.has_entry(dir, "HEAD")
        } else {
            // A `.git` that is no directory leads git to one elsewhere.
            is_last
                && (is(".git")
                    || (GIT_SETTINGS.into_iter().chain(GIT_PROGRAMS).any(is) && facts.has_entry(dir, "HEAD")))
        };
        is_held.then_some(start)
    })
}

/// Whether `path` is held only for being such a file of a repository's own.
pub fn is_of_repository(path: &WsPath, hold: &Hold<'_>) -> bool {
    hold.basis.pattern == Some(BY_GIT) && hold.anchor + path.name().as_bytes().len() == path.as_bytes().len()
}
