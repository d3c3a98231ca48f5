//! The flags that set the operator's rules, shared by `run`, `mount`, `amend` and `why`.

use crate::error::{Context, Result};
use crate::settings::{ApprovalMode, GitAccess, Overrides, PackageAccess};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Rules")]
pub struct RuleFlags {
    /// Let only matching paths change; repeat it for more. A leading ! takes a pattern back
    #[arg(long, value_name = "PATTERN")]
    allow: Vec<String>,
    /// Let matching paths be neither read nor changed
    #[arg(long, value_name = "PATTERN")]
    forbid: Vec<String>,
    /// Let matching forbidden paths be read
    #[arg(long, value_name = "PATTERN")]
    readable: Vec<String>,
    /// Let matching paths change freely, with no history kept of them
    #[arg(long, value_name = "PATTERN")]
    scratch: Vec<String>,
    /// Let matching paths change only when a person says so
    #[arg(long, value_name = "PATTERN")]
    ask: Vec<String>,
    /// Empty the default forbidden, readable and scratch lists
    #[arg(long)]
    no_default_rules: bool,
    /// What git may do [default: read-only]
    #[arg(long, value_name = "ACCESS")]
    git: Option<GitAccess>,
    /// What package managers may do [default: read-only]
    #[arg(long, value_name = "ACCESS")]
    packages: Option<PackageAccess>,
    /// A command that must pass before any task can close
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    /// A directory outside the workspace that stays writable
    #[arg(long, value_name = "DIR")]
    writable: Vec<String>,
    /// What happens to a call that needs approval [default: ask]
    #[arg(long, value_name = "MODE")]
    approval_mode: Option<ApprovalMode>,
    /// How long a question waits; no answer is a no [default: 120]
    #[arg(long, value_name = "SECONDS")]
    approval_timeout: Option<u64>,
    /// How large history may grow [default: 10GiB]
    #[arg(long, value_name = "SIZE")]
    max_store_size: Option<String>,
}

impl RuleFlags {
    pub fn overrides(&self) -> Result<Overrides> {
        Ok(Overrides {
            allowed_paths: self.allow.clone(),
            forbidden_paths: self.forbid.clone(),
            readable_paths: self.readable.clone(),
            scratch_paths: self.scratch.clone(),
            ask_paths: self.ask.clone(),
            no_default_rules: self.no_default_rules,
            git: self.git,
            packages: self.packages,
            checks: self.check.clone(),
            writable_dirs: self.writable.iter().map(|dir| absolute(dir)).collect::<Result<_>>()?,
            approval_mode: self.approval_mode,
            approval_timeout: self.approval_timeout,
            max_store_size: self.max_store_size.clone(),
        })
    }
}

/// A relative directory is made absolute here, because the guard that gets it has another current directory.
fn absolute(typed: &str) -> Result<String> {
    let (mark, dir) = typed.strip_prefix('!').map_or(("", typed), |dir| ("!", dir));
    if dir.starts_with(['/', '~']) {
        return Ok(typed.into());
    }
    let path = std::fs::canonicalize(dir).or_else(|_| std::path::absolute(dir)).cannot(|| format!("find {dir:?}"))?;
    Ok(format!("{mark}{}", path.display()))
}
