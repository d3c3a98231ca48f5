//! The table in `docs/rules.md`, row by row. The operator's rules decide first, and a contract can only refuse more.

use std::os::unix::ffi::OsStrExt;

use globset::Candidate;
use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Visibility;

use super::defaults::{self, Zone};
use super::list::{AllowedPaths, Inclusion, ListMatch};
use super::{Basis, Class, Facts, Relevance, RuleKind, Rules, Verdict, git, scratch};
use crate::settings::{DEFAULT_STATE_DIR, GitAccess, ListedPattern, PackageAccess, Source};

impl Rules {
    pub(super) fn read_refusal_as_spelled(&self, path: &WsPath, facts: &dyn Facts) -> Option<Basis<'_>> {
        if self.is_in_a_store(path) {
            return (!self.is_public_in_a_store(path)).then(|| Basis::built_in(RuleKind::Store, None));
        }
        let candidate = Candidate::new(path.as_path());
        let opened = || self.opening_setting(path, false, facts).is_some() || facts.waives_secrecy();
        match self.prohibition(path, &candidate, false, &opened) {
            Some(verdict) if !verdict.read => Some(verdict.basis),
            _ => {
                self.contract_prohibition(path, &candidate).filter(|verdict| !verdict.read).map(|verdict| verdict.basis)
            }
        }
    }

    pub(super) fn judge_as_spelled(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Verdict<'_> {
        let verdict = |class, basis| Verdict { read: true, class, basis };
        if self.is_in_a_store(path) {
            let read = self.is_public_in_a_store(path);
            return Verdict { read, class: Class::Closed, basis: Basis::built_in(RuleKind::Store, None) };
        }
        let candidate = Candidate::new(path.as_path());
        let zone = self.zone(path);
        let opened = self.opening_setting(path, is_dir, facts);
        let mut prohibition =
            self.prohibition(path, &candidate, is_dir, &|| opened.is_some() || facts.waives_secrecy());
        if let Some(closed) =
            prohibition.as_mut().filter(|it| it.basis.is_for_git() && self.settings.git == GitAccess::Commit)
        {
            closed.basis = git::CLOSED;
        }
        match (prohibition, self.contract_prohibition(path, &candidate)) {
            (Some(refusal), _) if !refusal.read => return refusal,
            (_, Some(refusal)) => return refusal,
            _ => {}
        }
        if self.settings_files.iter().any(|file| path.starts_with(file)) {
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
        // An ask path need not be among the operator's allowed paths, but it must be among the contract's.
        // So must a new repository, unless it is the workspace's own.
        let is_exempt =
            opened.is_some() && (zone != Zone::Git { end: path.as_bytes().len() } || path.as_bytes() == b".git");
        let binds = |allowed: &&AllowedPaths| !is_exempt && (ask.is_none() || allowed.is_contract());
        let mut inclusion = None;
        for allowed in self.allowed_lists.iter().filter(binds) {
            match allowed.inclusion(&candidate) {
                Inclusion::Inside(basis) => inclusion = basis.or(inclusion),
                Inclusion::Outside(basis) => return verdict(Class::Outside, basis),
            }
        }
        let is_worth_asking = |listed: &ListedPattern| git::is_worth_asking(path, zone, listed.pattern.as_str(), facts);
        match ask.and_then(|_| self.ask.find_where(&candidate, is_worth_asking).listed()) {
            Some(listed) => verdict(Class::Ask, Basis::of(RuleKind::Ask, listed)),
            None => verdict(Class::Recorded, opened.or(inclusion).unwrap_or(Basis::built_in(RuleKind::Open, None))),
        }
    }

    /// Whether `path` lies in a store or a git directory, which change without the project changing.
    pub fn is_bookkeeping(&self, path: &WsPath) -> bool {
        self.is_in_a_store(path) || matches!(self.zone(path), Zone::Git { .. })
    }

    pub fn relevance(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Relevance {
        if self.is_bookkeeping(path) {
            return Relevance::None;
        }
        let has_exceptions = || self.settings.paths.scratch.iter().any(|listed| listed.pattern.is_taken_back());
        let is_made_for_scratch = || {
            self.zone(path) == Zone::Packages { is_top: true }
                || self.scratch.is_reached_through(&Candidate::new(path.as_path()))
        };
        match self.judge(path, is_dir, facts).class {
            Class::Scratch if is_dir && has_exceptions() => Relevance::OnlyBelow,
            Class::Scratch => Relevance::None,
            _ if is_dir && is_made_for_scratch() => Relevance::OnlyBelow,
            _ => Relevance::Counts,
        }
    }

    /// Git lists the state directory of a subdirectory, and passes over it only if it can read that it should.
    fn is_public_in_a_store(&self, path: &WsPath) -> bool {
        let is_outermost = |dir: WsPath| dir.parent().is_some_and(|above| !self.is_in_a_store(&above));
        self.visibility(path) == Visibility::Unlisted
            || (path.name() == ".gitignore" && path.parent().is_some_and(is_outermost))
    }

    /// A state directory is protected at any depth, as one planted in a subdirectory would pass for that directory's history.
    fn is_in_a_store(&self, path: &WsPath) -> bool {
        path.components().any(|name| name == self.settings.state_dir_name.as_str() || name == DEFAULT_STATE_DIR)
            || self.store_dirs.iter().any(|dir| path.starts_with(dir))
    }

    pub(super) fn zone(&self, path: &WsPath) -> Zone {
        match self.git_dirs.iter().find(|dir| path.starts_with(dir)) {
            Some(dir) => Zone::Git { end: dir.as_bytes().len() },
            None => Zone::of(path.as_bytes()),
        }
    }

    /// The setting that opens `path`, exempting it from the allowed paths and the default forbidden ones.
    fn opening_setting(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Option<Basis<'static>> {
        let zone = self.zone(path);
        let (is_open, kind) = match zone {
            Zone::Git { .. } => {
                let may_commit = self.settings.git == GitAccess::Commit;
                let is_open = || match self.git_part(path, is_dir, facts) {
                    Some(git::Part::Judged(_)) => !self.exemptions(path).change,
                    part => part != Some(git::Part::Closed),
                };
                (may_commit && is_open(), RuleKind::Git)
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
            ListMatch::Listed(listed) => (Basis::of(RuleKind::Forbidden, listed), false),
            ListMatch::Nothing if self.settings.default_rules => {
                let (pattern, read) = defaults::forbidden(path, is_dir, self.zone(path)).filter(|_| !is_opened())?;
                (Basis::built_in(RuleKind::Forbidden, Some(pattern)), read)
            }
            ListMatch::Nothing | ListMatch::TakenBack => return None,
        };
        match self.readable.find(candidate) {
            ListMatch::Listed(_) => read = true,
            ListMatch::TakenBack => read = false,
            ListMatch::Nothing => {}
        }
        if read || self.contract_readable.find(candidate).listed().is_some() {
            (basis.kind, read) = (RuleKind::ReadOnly, true);
        }
        Some(Verdict { read, class: Class::Closed, basis })
    }

    fn contract_prohibition(&self, path: &WsPath, candidate: &Candidate<'_>) -> Option<Verdict<'_>> {
        let listed = self.contract_forbidden.find(candidate).listed()?;
        let read = self.contract_readable.find(candidate).listed().is_some() || self.remembered.contains(path);
        let kind = if read { RuleKind::ReadOnly } else { RuleKind::Forbidden };
        Some(Verdict { read, class: Class::Closed, basis: Basis::of(kind, listed) })
    }

    /// The rule that makes `path` scratch, if any. A pattern of the operator's always holds. One from the workspace's
    /// file or from the defaults, and a bare name below the root, do not hold for a path that git tracks or that is forbidden.
    fn scratch_rule(
        &self,
        path: &WsPath,
        candidate: &Candidate<'_>,
        is_dir: bool,
        zone: Zone,
        forbidden_by: Option<Source>,
        facts: &dyn Facts,
    ) -> Option<Basis<'_>> {
        let fits = |listed: &ListedPattern| {
            (listed.source != Source::WorkspaceFile && !listed.pattern.reaches_down_to(path))
                || (forbidden_by.is_none()
                    && zone == Zone::Plain
                    && self.ask.find(candidate).listed().is_none()
                    && !facts.is_tracked(path, defaults::parent(path.as_bytes())))
        };
        match self.scratch.find_where(candidate, fits) {
            ListMatch::Listed(listed) => Some(Basis::of(RuleKind::Scratch, listed)),
            ListMatch::Nothing
                if self.settings.default_rules && forbidden_by.is_none_or(|by| by == Source::Default) =>
            {
                let within = if let Zone::Git { end } = zone { end } else { usize::MAX };
                scratch::by_default(path, is_dir, within, facts)
                    .map(|name| Basis::built_in(RuleKind::Scratch, Some(name)))
            }
            ListMatch::Nothing | ListMatch::TakenBack => None,
        }
    }
}
