//! Settings given as flags, to `run`, `mount`, `amend` and `why`. The comments on the fields are their help.

use serde::{Deserialize, Serialize};

use super::{ApprovalMode, GitAccess, PackageAccess, Settings, Source, at, parse_list};
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[command(next_help_heading = "Rules")]
pub struct Overrides {
    /// Let only matching paths change; repeat it for more. A leading ! takes a pattern back
    #[arg(long = "allow", value_name = "PATTERN")]
    pub allowed_paths: Vec<String>,
    /// Let matching paths be neither read nor changed
    #[arg(long = "forbid", value_name = "PATTERN")]
    pub forbidden_paths: Vec<String>,
    /// Let matching forbidden paths be read, or closed ones outside the workspace
    #[arg(long = "readable", value_name = "PATTERN")]
    pub readable_paths: Vec<String>,
    /// Let matching paths change freely, with no history kept of them
    #[arg(long = "scratch", value_name = "PATTERN")]
    pub scratch_paths: Vec<String>,
    /// Let matching paths change only when a person says so
    #[arg(long = "ask", value_name = "PATTERN")]
    pub ask_paths: Vec<String>,
    /// Keep changes to matching paths from the real files until a person accepts them
    #[arg(long = "hold", value_name = "PATTERN")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_paths: Vec<String>,
    /// Empty the default forbidden, readable, scratch and held lists
    #[arg(long)]
    pub no_default_rules: bool,
    /// What git may do [default: read-only]
    #[arg(long, value_name = "ACCESS")]
    pub git: Option<GitAccess>,
    /// What package managers may do [default: read-only]
    #[arg(long, value_name = "ACCESS")]
    pub packages: Option<PackageAccess>,
    /// A command that must pass before any task can close
    #[arg(long = "check", value_name = "CMD")]
    pub checks: Vec<String>,
    /// A directory outside the workspace that stays writable
    #[arg(long = "writable", value_name = "DIR", value_parser = absolute)]
    pub writable_dirs: Vec<String>,
    /// A tool's entry in the home directory, in whose place the agent gets one of its own
    #[arg(long = "private", value_name = "DIR", value_parser = absolute)]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub private_dirs: Vec<String>,
    /// Pass this variable on, though it looks like a secret; * may stand in the name
    #[arg(long = "env", value_name = "NAME")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pass_env: Vec<String>,
    /// What happens to a call that needs approval [default: ask]
    #[arg(long, value_name = "MODE")]
    pub approval_mode: Option<ApprovalMode>,
    /// How long a question waits; no answer is a no [default: 120]
    #[arg(long, value_name = "SECONDS")]
    pub approval_timeout: Option<u64>,
    /// How large the store may grow [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    pub max_store_size: Option<String>,
    /// Keep this workspace's history in DIR from now on [default: under ~/.local/state/safe-workflow]
    #[arg(long, value_name = "DIR", value_parser = absolute, value_hint = clap::ValueHint::DirPath)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store_dir: Option<String>,
}

impl Overrides {
    pub(super) fn apply(&self, settings: &mut Settings, source: Source) -> Result<()> {
        let paths = &mut settings.paths;
        for (flag, texts, list) in [
            ("--allow", &self.allowed_paths, &mut paths.allowed),
            ("--forbid", &self.forbidden_paths, &mut paths.forbidden),
            ("--readable", &self.readable_paths, &mut paths.readable),
            ("--scratch", &self.scratch_paths, &mut paths.scratch),
            ("--ask", &self.ask_paths, &mut paths.ask),
            ("--hold", &self.held_paths, &mut paths.held),
        ] {
            list.extend(parse_list(flag, texts, &settings.workspace, source)?);
        }
        settings.default_rules &= !self.no_default_rules;
        settings.git = self.git.unwrap_or(settings.git);
        settings.is_git_chosen |= self.git.is_some();
        settings.packages = self.packages.unwrap_or(settings.packages);
        settings.approval_mode = self.approval_mode.unwrap_or(settings.approval_mode);
        for command in &self.checks {
            settings.add_check(command).map_err(at("--check"))?;
        }
        for dir in &self.writable_dirs {
            settings.add_writable_dir(dir, source).map_err(at("--writable"))?;
        }
        for dir in &self.private_dirs {
            settings.add_private_dir(dir).map_err(at("--private"))?;
        }
        for name in &self.pass_env {
            settings.add_passed_variable(name).map_err(at("--env"))?;
        }
        if let Some(seconds) = self.approval_timeout {
            settings.set_approval_timeout(seconds).map_err(at("--approval-timeout"))?;
        }
        if let Some(size) = &self.max_store_size {
            settings.set_max_store_size(size).map_err(at("--max-store-size"))?;
        }
        if let Some(dir) = &self.store_dir {
            settings.store_dir = Some(super::resolved(&super::absolute_dir(dir).map_err(at("--store-dir"))?));
        }
        Ok(())
    }
}

/// A relative directory is made absolute here, because the guard that gets it has another current directory.
fn absolute(typed: &str) -> std::io::Result<String> {
    let (mark, dir) = typed.strip_prefix('!').map_or(("", typed), |dir| ("!", dir));
    if dir.starts_with(['/', '~']) {
        return Ok(typed.into());
    }
    let path = std::fs::canonicalize(dir).or_else(|_| std::path::absolute(dir))?;
    Ok(format!("{mark}{}", path.display()))
}
