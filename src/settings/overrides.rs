//! Settings given as flags, at a guard's start or in the operator's `amend`.

use serde::{Deserialize, Serialize};

use super::{ApprovalMode, GitAccess, PackageAccess, Settings, Source, at, parse_list};
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Overrides {
    pub allowed_paths: Vec<String>,
    pub forbidden_paths: Vec<String>,
    pub readable_paths: Vec<String>,
    pub scratch_paths: Vec<String>,
    pub ask_paths: Vec<String>,
    pub no_default_rules: bool,
    pub git: Option<GitAccess>,
    pub packages: Option<PackageAccess>,
    pub checks: Vec<String>,
    pub writable_dirs: Vec<String>,
    pub approval_mode: Option<ApprovalMode>,
    /// In seconds.
    pub approval_timeout: Option<u64>,
    pub max_store_size: Option<String>,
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
        ] {
            list.extend(parse_list(flag, texts, &settings.workspace, source)?);
        }
        settings.default_rules &= !self.no_default_rules;
        settings.git = self.git.unwrap_or(settings.git);
        settings.packages = self.packages.unwrap_or(settings.packages);
        settings.approval_mode = self.approval_mode.unwrap_or(settings.approval_mode);
        for command in &self.checks {
            settings.add_check(command).map_err(at("--check"))?;
        }
        for dir in &self.writable_dirs {
            settings.add_writable_dir(dir).map_err(at("--writable"))?;
        }
        if let Some(seconds) = self.approval_timeout {
            settings.set_approval_timeout(seconds).map_err(at("--approval-timeout"))?;
        }
        if let Some(size) = &self.max_store_size {
            settings.set_max_store_size(size).map_err(at("--max-store-size"))?;
        }
        Ok(())
    }
}
