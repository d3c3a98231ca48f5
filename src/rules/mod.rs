//! Path rules: from a path, and facts about the tree, to a verdict and the rule behind it. Pure.
//!
//! [`Rules::judge`] is the table in `docs/rules.md`, row by row. The operator's rules decide first, and a contract can
//! then only refuse more. Nothing here allocates on the way to a yes.

mod defaults;
pub mod git;
mod list;
mod rule;
mod scratch;
pub mod staging;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use globset::Candidate;
use safe_workflow_fuse::{Visibility, WsPath};

pub use rule::{Basis, Rule, RuleKind};
pub use scratch::{Marked, marked_by, marked_in};

use crate::error::Result;
use crate::settings::{
    ApprovalMode, DEFAULT_FORBIDDEN, DEFAULT_STATE_DIR, GitAccess, Listed, PackageAccess, Pattern, Settings, Source,
    WORKSPACE_FILE, parse_list,
};
use defaults::Zone;
use list::{Allowance, Found, List, Reach};

/// The files in the store that an agent may read.
const PUBLIC_STORE_FILES: [&[u8]; 2] = [b"contract.json", b"audit.jsonl"];

/// What a contract says about paths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub allowed_paths: Vec<String>,
    pub forbidden_paths: Vec<String>,
    /// Forbidden paths that a person agreed to open for reading.
    pub readable_paths: Vec<String>,
    /// The agent closed the contract, and its rules still hold.
    pub closed: bool,
}

/// What the rules need to know about the tree. Paths are relative to the workspace.
pub trait Facts {
    /// Whether a directory that is scratch only beside a marker counts as scratch.
    fn is_marked(&self, dir: &Marked<'_>) -> bool;
    /// Whether a repository at or above the directory `home` tracks `path`, or anything below it.
    fn is_tracked(&self, path: &WsPath, home: &[u8]) -> bool;
    fn has_file(&self, dir: &[u8], name: &str) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Recorded,
    Scratch,
    Ask,
    /// Not among the allowed paths. A staging file, or the parent of an allowed path, can still be made here.
    Outside,
    /// Forbidden or protected.
    Closed,
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict<'a> {
    pub read: bool,
    pub class: Class,
    pub basis: Basis<'a>,
}

#[derive(Debug)]
pub struct Rules {
    settings: Settings,
    forbidden: List,
    readable: List,
    scratch: List,
    ask: List,
    /// One for each source that has any, the contract last. A path must be in all of them.
    allowances: Vec<Allowance>,
    contract_forbidden: List,
    contract_readable: List,
    contract_is_closed: bool,
    /// The workspace's settings file, and the user's if the workspace holds it.
    settings_files: Vec<WsPath>,
    /// Git directories in the workspace that are not named `.git`.
    git_dirs: Vec<WsPath>,
}

impl Rules {
    pub fn new(settings: &Settings, scope: Option<&Scope>) -> Result<Self> {
        let no_scope = Scope::default();
        let scope = scope.unwrap_or(&no_scope);
        let paths = &settings.paths;
        let of_contract = |key, texts| parse_list(key, texts, &settings.workspace, Source::Contract);

        // A contract that restates the operator's list must not close `.git`, which the operator's leaves readable.
        let defaults = DEFAULT_FORBIDDEN.iter().map(|text| Pattern::parse(text, &settings.workspace));
        let mut known = defaults.collect::<Result<Vec<_>>>()?;
        known.extend(paths.forbidden.iter().map(|listed| listed.pattern.clone()));
        let restated = settings.forbidden_patterns();
        let added: Vec<_> = scope.forbidden_paths.iter().filter(|text| !restated.contains(text)).cloned().collect();
        let mut added = of_contract("forbiddenPaths", &added)?;
        added.retain(|listed| !known.iter().any(|pattern| pattern.means(&listed.pattern)));

        let mut allowances = Allowance::by_source(&paths.allowed)?;
        allowances.extend(Allowance::by_source(&of_contract("allowedPaths", &scope.allowed_paths)?)?);

        let inside = |path: &Path| WsPath::new(path.strip_prefix(&settings.workspace).ok()?.as_os_str().as_bytes());
        let git_dirs = settings.repository.iter().flat_map(|repository| repository.dirs()).filter_map(inside);
        Ok(Self {
            forbidden: List::floating(paths.forbidden.clone())?,
            readable: List::floating(paths.readable.clone())?,
            scratch: List::with_approaches(paths.scratch.clone(), false)?,
            ask: List::rooted(paths.ask.clone())?,
            allowances,
            contract_forbidden: List::floating(added)?,
            contract_readable: List::floating(of_contract("readablePaths", &scope.readable_paths)?)?,
            contract_is_closed: scope.closed,
            settings_files: WsPath::new(WORKSPACE_FILE)
                .into_iter()
                .chain(settings.user_file.as_deref().and_then(inside))
                .collect(),
            git_dirs: git_dirs.filter(|dir| !dir.is_root() && !dir.components().any(|name| name == ".git")).collect(),
            settings: settings.clone(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn approval_mode(&self) -> ApprovalMode {
        self.settings.approval_mode
    }

    pub fn visibility(&self, path: &WsPath) -> Visibility {
        match path.as_bytes().strip_prefix(self.settings.state_dir_name.as_bytes()) {
            Some(b"") => Visibility::Unlisted,
            Some([b'/', name @ ..]) if PUBLIC_STORE_FILES.contains(&name) => Visibility::Unlisted,
            Some([b'/', ..]) => Visibility::Hidden,
            _ => Visibility::Listed,
        }
    }

    /// The rule that keeps a file's content from being read, if any. Every `open` asks this.
    pub fn read_refusal(&self, path: &WsPath, facts: &dyn Facts) -> Option<Basis<'_>> {
        if self.is_in_a_store(path) {
            return (self.visibility(path) != Visibility::Unlisted).then(|| Basis::built_in(RuleKind::Store, None));
        }
        let candidate = Candidate::new(path.as_path());
        let opened = || self.opened(path, self.zone(path), facts).is_some();
        match self.prohibition(path, &candidate, false, &opened) {
            Some(verdict) if !verdict.read => Some(verdict.basis),
            _ => self.contract_prohibition(&candidate).filter(|verdict| !verdict.read).map(|verdict| verdict.basis),
        }
    }

    pub fn judge(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Verdict<'_> {
        let verdict = |class, basis| Verdict { read: true, class, basis };
        if self.is_in_a_store(path) {
            let read = self.visibility(path) == Visibility::Unlisted;
            return Verdict { read, class: Class::Closed, basis: Basis::built_in(RuleKind::Store, None) };
        }
        let candidate = Candidate::new(path.as_path());
        let zone = self.zone(path);
        let opened = self.opened(path, zone, facts);
        let prohibition = self.prohibition(path, &candidate, is_dir, &|| opened.is_some());
        match (prohibition, self.contract_prohibition(&candidate)) {
            (Some(refusal), _) if !refusal.read => return refusal,
            (_, Some(refusal)) => return refusal,
            _ => {}
        }
        if self.settings_files.contains(path) {
            return verdict(Class::Closed, Basis::built_in(RuleKind::SettingsFile, None));
        }
        let forbidden_by = prohibition.map(|refusal| refusal.basis.source);
        if let Some(basis) = self.scratch_rule(path, &candidate, is_dir, zone, forbidden_by, facts) {
            return verdict(Class::Scratch, basis);
        }
        if let Some(refusal) = prohibition {
            return refusal;
        }
        let ask = self.ask.find(&candidate).listed();
        // An ask path stands in for the operator's allowed paths, but not for the contract's.
        let binds = |allowance: &&Allowance| opened.is_none() && (ask.is_none() || allowance.is_contract());
        let mut inclusion = None;
        for allowance in self.allowances.iter().filter(binds) {
            match allowance.reach(&candidate) {
                Reach::Inside(basis) => inclusion = basis.or(inclusion),
                Reach::Outside(basis) => return verdict(Class::Outside, basis),
            }
        }
        match ask {
            Some(listed) => verdict(Class::Ask, Basis::of(RuleKind::Ask, listed)),
            None => verdict(Class::Recorded, opened.or(inclusion).unwrap_or(Basis::built_in(RuleKind::Open, None))),
        }
    }

    /// Whether `dir`, which is outside the allowed paths, is on the way to one.
    pub fn leads_to_allowed(&self, dir: &WsPath) -> bool {
        let candidate = Candidate::new(dir.as_path());
        self.allowances.iter().all(|allowance| allowance.is_approached_by(&candidate))
    }

    /// Whether `dir`, which `verdict` refuses, is on the way to a scratch path.
    pub fn leads_to_scratch(&self, dir: &WsPath, verdict: &Verdict<'_>) -> bool {
        match verdict.class {
            Class::Outside => self.scratch.is_approached_by(&Candidate::new(dir.as_path())),
            Class::Closed if (verdict.basis.kind, verdict.basis.source) == (RuleKind::ReadOnly, Source::Default) => {
                matches!(self.zone(dir), Zone::Packages { is_top: true })
            }
            _ => false,
        }
    }

    /// The files in `dir` that an allowed pattern names one by one, whether they exist or not.
    pub fn files_named_in(&self, dir: &WsPath) -> impl Iterator<Item = WsPath> {
        let named = self.allowances.iter().flat_map(Allowance::patterns).filter_map(Pattern::single_file);
        named.filter(move |path| path.parent().as_ref() == Some(dir))
    }

    /// Whether a verdict on `path` can depend on git tracking it. This is the same for all rules of one guard.
    pub fn minds_tracking_of(&self, path: &WsPath) -> bool {
        scratch::has_default_name(path.as_bytes()) || self.scratch.has_match(&Candidate::new(path.as_path()))
    }

    /// The rule in a form that can be kept and shown.
    pub fn rule(&self, basis: Basis<'_>) -> Rule {
        Rule { contract_closed: basis.source == Source::Contract && self.contract_is_closed, ..basis.into() }
    }

    /// A store is protected at any depth, as one planted in a subdirectory would pass for that directory's history.
    fn is_in_a_store(&self, path: &WsPath) -> bool {
        path.components().any(|name| name == self.settings.state_dir_name.as_str() || name == DEFAULT_STATE_DIR)
    }

    fn zone(&self, path: &WsPath) -> Zone {
        match self.git_dirs.iter().find(|dir| path.starts_with(dir)) {
            Some(dir) => Zone::Git { end: dir.as_bytes().len() },
            None => Zone::of(path.as_bytes()),
        }
    }

    /// The setting that opens `path`, exempting it from the allowed paths and the default forbidden ones.
    fn opened(&self, path: &WsPath, zone: Zone, facts: &dyn Facts) -> Option<Basis<'static>> {
        let (is_open, kind) = match zone {
            Zone::Git { end } => {
                let may_commit = self.settings.git == GitAccess::Commit;
                (may_commit && git::is_needed_to_commit(path.as_bytes(), end, facts), RuleKind::Git)
            }
            _ => {
                let is_installed = zone != Zone::Plain || defaults::is_install_file(path.name().as_bytes());
                (self.settings.packages == PackageAccess::Install && is_installed, RuleKind::Packages)
            }
        };
        is_open.then(|| Basis::built_in(kind, None))
    }

    /// What the operator's forbidden and readable lists say, if they forbid `path`.
    fn prohibition(
        &self,
        path: &WsPath,
        candidate: &Candidate<'_>,
        is_dir: bool,
        is_opened: &dyn Fn() -> bool,
    ) -> Option<Verdict<'_>> {
        let (mut basis, mut read) = match self.forbidden.find(candidate) {
            Found::Listed(listed) => (Basis::of(RuleKind::Forbidden, listed), false),
            Found::Nothing if self.settings.default_rules => {
                let (pattern, read) = defaults::forbidden(path, is_dir, self.zone(path)).filter(|_| !is_opened())?;
                (Basis::built_in(RuleKind::Forbidden, Some(pattern)), read)
            }
            Found::Nothing | Found::TakenBack => return None,
        };
        match self.readable.find(candidate) {
            Found::Listed(_) => read = true,
            Found::TakenBack => read = false,
            Found::Nothing => {}
        }
        if read || self.contract_readable.find(candidate).listed().is_some() {
            (basis.kind, read) = (RuleKind::ReadOnly, true);
        }
        Some(Verdict { read, class: Class::Closed, basis })
    }

    fn contract_prohibition(&self, candidate: &Candidate<'_>) -> Option<Verdict<'_>> {
        let listed = self.contract_forbidden.find(candidate).listed()?;
        let read = self.contract_readable.find(candidate).listed().is_some();
        let kind = if read { RuleKind::ReadOnly } else { RuleKind::Forbidden };
        Some(Verdict { read, class: Class::Closed, basis: Basis::of(kind, listed) })
    }

    /// The operator's own patterns are taken at their word. The workspace's and the defaults yield to git and to
    /// the forbidden list.
    fn scratch_rule(
        &self,
        path: &WsPath,
        candidate: &Candidate<'_>,
        is_dir: bool,
        zone: Zone,
        forbidden_by: Option<Source>,
        facts: &dyn Facts,
    ) -> Option<Basis<'_>> {
        let fits = |listed: &Listed| {
            listed.source != Source::WorkspaceFile
                || (forbidden_by.is_none()
                    && zone == Zone::Plain
                    && self.ask.find(candidate).listed().is_none()
                    && !facts.is_tracked(path, defaults::parent(path.as_bytes())))
        };
        match self.scratch.find_where(candidate, fits) {
            Found::Listed(listed) => Some(Basis::of(RuleKind::Scratch, listed)),
            Found::Nothing if self.settings.default_rules && forbidden_by.is_none_or(|by| by == Source::Default) => {
                let within = if let Zone::Git { end } = zone { end } else { usize::MAX };
                scratch::by_default(path, is_dir, within, facts)
                    .map(|name| Basis::built_in(RuleKind::Scratch, Some(name)))
            }
            Found::Nothing | Found::TakenBack => None,
        }
    }
}
