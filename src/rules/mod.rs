//! Path rules: from a path, and facts about the tree, to a verdict and the rule behind it. Pure.
//!
//! [`Rules`] is compiled once for each change of settings or contract, and is asked at every `open` and write.

mod defaults;
mod folded;
pub mod git;
pub mod held;
mod latest;
mod lift;
mod list;
mod reading;
mod rule;
mod scratch;
pub mod staging;
mod table;
#[cfg(test)]
mod tests;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::Candidate;
use safe_workflow_fs::WsPath;
use safe_workflow_fuse::Visibility;

pub use defaults::matches_shape;
pub use reading::{Reading, reading_by_name};
pub use rule::{Basis, Rule, RuleKind, remedy_outside};
pub use scratch::{Marked, marked_by, marked_in};

use crate::error::Result;
use crate::settings::{
    ApprovalMode, DEFAULT_FORBIDDEN, GitAccess, ListedPattern, Pattern, Repository, Settings, Source, WORKSPACE_FILE,
    parse_list,
};
use defaults::Zone;
use latest::Latest;
use list::{AllowedPaths, ListMatch, PatternList};
use reading::OutsideLists;

/// The files in the state directory that an agent may read.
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

/// What the rules need to know about the tree. Paths are relative to the workspace. By default the tree is empty.
pub trait Facts {
    /// Whether a directory that is scratch only beside a marker counts as scratch.
    fn is_marked(&self, _dir: &Marked<'_>) -> bool {
        false
    }

    /// Whether a repository at or above the directory `home` tracks `path`, or anything below it.
    fn is_tracked(&self, _path: &WsPath, _home: &[u8]) -> bool {
        false
    }

    fn has_file(&self, _dir: &[u8], _name: &str) -> bool {
        false
    }

    /// Whether the default rule for secret names is to be left out.
    fn waives_secrecy(&self) -> bool {
        false
    }

    /// Whether anything has that name, or a held change would give it to something.
    fn has_entry(&self, _dir: &[u8], _name: &str) -> bool {
        false
    }
}

/// For a path that need not exist, or whose name alone is to decide.
pub struct NoFacts;

impl Facts for NoFacts {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It can change, and history is kept.
    Recorded,
    /// It can change, and no history is kept.
    Scratch,
    /// It changes only when a person says so.
    Ask,
    /// Not among the allowed paths. A staging file, or the parent of an allowed path, can still be made here.
    Outside,
    /// Forbidden or protected.
    Closed,
}

/// Whether a path is a part of what a check's pass is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relevance {
    Counts,
    /// A directory that does not count itself, though something in it may.
    OnlyBelow,
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Verdict<'a> {
    pub read: bool,
    pub class: Class,
    pub basis: Basis<'a>,
}

pub struct Exemptions {
    pub read: bool,
    pub change: bool,
    pub hold: bool,
}

#[derive(Debug)]
pub struct Rules {
    settings: Settings,
    forbidden: PatternList,
    readable: PatternList,
    scratch: PatternList,
    ask: PatternList,
    held: PatternList,
    /// The hooks, scripts and included files that the repository's settings name.
    run_by_git: Vec<WsPath>,
    /// The repository's `.git`, index, settings and `info/exclude`, where the workspace holds them.
    git_entry: Option<WsPath>,
    git_index: Option<WsPath>,
    git_excludes: Option<WsPath>,
    /// One for each source that has any, the contract last. A path must be in all of them.
    allowed_lists: Vec<AllowedPaths>,
    contract_forbidden: PatternList,
    contract_readable: PatternList,
    /// What `allow --remember` has made readable. That holds against a contract, but not for the paths below.
    remembered: Vec<WsPath>,
    contract_is_closed: bool,
    outside: OutsideLists,
    /// The workspace's settings file, and the user's own if the workspace holds them.
    settings_files: Vec<WsPath>,
    /// Directories of stores that the workspace holds, as a home directory does.
    store_dirs: Vec<WsPath>,
    /// Git directories in the workspace that are not named `.git`.
    git_dirs: Vec<WsPath>,
    /// Only where the filesystem ignores case.
    folded: Option<Box<Rules>>,
    /// These are such a second set.
    folds_case: bool,
    latest_verdict: Latest<Verdict<'static>>,
    latest_not_held: Latest<()>,
}

impl Rules {
    pub fn new(settings: &Settings, scope: Option<&Scope>) -> Result<Self> {
        let scope = scope.cloned().unwrap_or_default();
        let folded = settings.ignores_case.then(|| folded::rules(settings, &scope)).transpose()?;
        Ok(Self { folded: folded.map(Box::new), ..Self::compile(settings, &scope, false)? })
    }

    fn compile(settings: &Settings, scope: &Scope, folds_case: bool) -> Result<Self> {
        let paths = &settings.paths;
        let of_contract = |key, texts| {
            let mut list = parse_list(key, texts, &settings.workspace, Source::Contract)?;
            list.iter_mut().filter(|_| folds_case).for_each(|listed| listed.pattern.fold_case());
            Result::<_>::Ok(list)
        };

        // A contract that restates the operator's list must not close `.git`, which the operator's leaves readable.
        let defaults = DEFAULT_FORBIDDEN.iter().map(|text| Pattern::parse(text, &settings.workspace));
        let mut known = defaults.collect::<Result<Vec<_>>>()?;
        known.extend(paths.forbidden.iter().map(|listed| listed.pattern.clone()));
        let restated = settings.forbidden_patterns();
        let is_its_own = |text: &&String| text.starts_with('!') || !restated.contains(text);
        let added: Vec<_> = scope.forbidden_paths.iter().filter(is_its_own).cloned().collect();
        let mut added = of_contract("forbiddenPaths", &added)?;
        added.retain(|it| it.pattern.is_taken_back() || !known.iter().any(|known| known.is_restated_by(&it.pattern)));

        let mut allowed_lists = AllowedPaths::by_source(&paths.allowed)?;
        allowed_lists.extend(AllowedPaths::by_source(&of_contract("allowedPaths", &scope.allowed_paths)?)?);

        let inside = |path: &Path| WsPath::new(path.strip_prefix(&settings.workspace).ok()?.as_os_str().as_bytes());
        let git_dirs = settings.repository.iter().flat_map(|repository| repository.dirs()).filter_map(inside);
        let programs = settings.repository.iter().flat_map(|repository| &repository.programs);
        let programs = programs.filter_map(|path| WsPath::from_typed(path, &settings.workspace, &settings.workspace));
        let programs = programs.filter(|path| !matches!(Zone::of(path.as_bytes()), Zone::Packages { .. }));
        let in_repository = |path: &dyn Fn(&Repository) -> PathBuf| inside(&path(settings.repository.as_ref()?));
        let opened = of_contract("readablePaths", &scope.readable_paths)?;
        let remembered = paths.readable.iter().filter(|it| it.source == Source::Remembered && !it.pattern.is_outside());
        let part = |lists: &[&[ListedPattern]], is_outside| {
            PatternList::floating(
                lists.concat().into_iter().filter(|it| it.pattern.is_outside() == is_outside).collect(),
            )
        };
        // A contract's `!` must not take back what the operator forbids.
        let narrowing: Vec<_> = added.iter().filter(|listed| !listed.pattern.is_taken_back()).cloned().collect();
        Ok(Self {
            outside: OutsideLists {
                forbidden: part(&[&paths.forbidden, &narrowing], true)?,
                readable: part(&[&paths.readable, &opened], true)?,
            },
            forbidden: part(&[&paths.forbidden], false)?,
            readable: part(&[&paths.readable], false)?,
            scratch: PatternList::rooted(paths.scratch.clone())?.knowing_ancestors(false)?,
            ask: PatternList::rooted(paths.ask.clone())?,
            held: PatternList::floating(paths.held.clone())?.knowing_ancestors(false)?,
            run_by_git: programs.filter(|path| !path.is_root()).collect(),
            git_entry: in_repository(&|it| it.work_tree.join(".git")),
            git_index: in_repository(&|it| it.git_dir.join("index")),
            git_excludes: in_repository(&|it| it.common_dir.join("info/exclude")),
            allowed_lists,
            contract_forbidden: part(&[&added], false)?,
            contract_readable: part(&[&opened], false)?,
            remembered: remembered.filter_map(|it| it.pattern.single_file()).collect(),
            contract_is_closed: scope.closed,
            settings_files: WsPath::new(WORKSPACE_FILE)
                .into_iter()
                .chain(
                    settings
                        .user_file
                        .iter()
                        .flat_map(|file| [file.clone(), file.with_file_name("workspaces")])
                        .filter_map(|it| inside(&it)),
                )
                .collect(),
            store_dirs: settings
                .known_stores
                .iter()
                .filter_map(|dir| inside(dir))
                .filter(|dir| !dir.is_root())
                .collect(),
            git_dirs: git_dirs.filter(|dir| !dir.is_root() && !dir.components().any(|name| name == ".git")).collect(),
            settings: settings.clone(),
            folded: None,
            folds_case,
            latest_verdict: Latest::new(),
            latest_not_held: Latest::new(),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn approval_mode(&self) -> ApprovalMode {
        self.settings.approval_mode
    }

    pub fn visibility(&self, path: &WsPath) -> Visibility {
        if let Some(folded) = &self.folded {
            return folded.visibility(&folded::path(path));
        }
        match path.as_bytes().strip_prefix(self.settings.state_dir_name.as_bytes()) {
            Some(b"") => Visibility::Unlisted,
            Some([b'/', name @ ..]) if PUBLIC_STORE_FILES.contains(&name) => Visibility::Unlisted,
            Some([b'/', ..]) => Visibility::Hidden,
            _ if self.store_dirs.iter().any(|dir| path.starts_with(dir) && path != dir) => Visibility::Hidden,
            _ => Visibility::Listed,
        }
    }

    /// The rule that keeps a file's content from being read, if any. Every `open` asks this.
    pub fn read_refusal(&self, path: &WsPath, facts: &dyn Facts) -> Option<Basis<'_>> {
        let folded = || self.folded.as_ref()?.read_refusal(&folded::path(path), facts);
        self.read_refusal_as_spelled(path, facts).or_else(folded)
    }

    /// False only for a file whose name neither makes it secret or masked nor is matched by a forbidden pattern.
    pub fn may_withhold(&self, path: &WsPath) -> bool {
        let (name, candidate) = (path.name().as_bytes(), Candidate::new(path.as_path()));
        crate::secrets::secret_file(name).is_some()
            || crate::secrets::may_hold_tokens(name)
            || [&self.forbidden, &self.contract_forbidden].iter().any(|list| list.has_match(&candidate))
            || self.folded.as_ref().is_some_and(|rules| rules.may_withhold(&folded::path(path)))
    }

    /// All that [`Rules::may_withhold`] depends on.
    pub fn withholding(&self) -> (Vec<&Pattern>, bool) {
        (self.forbidden.patterns().chain(self.contract_forbidden.patterns()).collect(), self.folded.is_some())
    }

    pub fn judge(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Verdict<'_> {
        let judge = |facts: &dyn Facts| {
            let folded = self.folded.iter().map(|rules| rules.judge(&folded::path(path), is_dir, facts));
            folded.fold(self.judge_as_spelled(path, is_dir, facts), folded::stricter)
        };
        let to_keep = |it: &Verdict<'_>| {
            let basis = Basis { source: it.basis.source, ..Basis::built_in(it.basis.kind, None) };
            (!is_dir && it.basis.pattern.or(it.basis.place).is_none()).then_some(Verdict {
                read: it.read,
                class: it.class,
                basis,
            })
        };
        let known = self.latest_verdict.get(path).filter(|_| !is_dir);
        known.unwrap_or_else(|| self.latest_verdict.find((path, facts), judge, to_keep))
    }

    /// Whether `dir`, which is outside the allowed paths, is on the way to one.
    pub fn leads_to_allowed(&self, dir: &WsPath) -> bool {
        let candidate = Candidate::new(dir.as_path());
        self.allowed_lists.iter().all(|allowed| allowed.is_reached_through(&candidate))
    }

    /// Whether `dir`, which `verdict` refuses, is on the way to a scratch path.
    pub fn leads_to_scratch(&self, dir: &WsPath, verdict: &Verdict<'_>) -> bool {
        match verdict.class {
            Class::Outside => self.scratch.is_reached_through(&Candidate::new(dir.as_path())),
            Class::Closed if (verdict.basis.kind, verdict.basis.source) == (RuleKind::ReadOnly, Source::Default) => {
                matches!(self.zone(dir), Zone::Packages { is_top: true })
            }
            _ => false,
        }
    }

    /// The files in `dir` that an allowed pattern names one by one, whether they exist or not.
    pub fn files_named_in(&self, dir: &WsPath) -> impl Iterator<Item = WsPath> {
        let named = self.allowed_lists.iter().flat_map(AllowedPaths::patterns).filter_map(Pattern::single_file);
        named.filter(move |path| path.parent().as_ref() == Some(dir))
    }

    /// Whether a verdict on `path` can depend on git tracking it. This is the same for all rules of one guard.
    pub fn minds_tracking_of(&self, path: &WsPath) -> bool {
        scratch::has_default_name(path.as_bytes()) || self.scratch.has_match(&Candidate::new(path.as_path()))
    }

    pub fn is_git_index(&self, path: &WsPath) -> bool {
        self.git_index.as_ref() == Some(path)
    }

    /// Whether `path` is the repository's `info/exclude`, and cannot be changed.
    pub fn is_git_excludes(&self, path: &WsPath) -> bool {
        self.git_excludes.as_ref() == Some(path) && self.judge(path, false, &NoFacts).class == Class::Closed
    }

    /// The rest of `path` after the git directory that it lies in.
    pub fn in_git_dir<'p>(&self, path: &'p WsPath) -> Option<&'p [u8]> {
        let Zone::Git { end } = self.zone(path) else { return None };
        path.as_bytes().get(end + 1..)
    }

    /// Whether the default rules take `path` for a git directory or a part of one, in whichever case it is spelled.
    pub fn is_gits(&self, path: &WsPath) -> bool {
        (self.settings.default_rules && matches!(self.zone(path), Zone::Git { .. }))
            || self.folded.as_ref().is_some_and(|rules| rules.is_gits(&folded::path(path)))
    }

    /// What `path` is to git, if it is a git directory or lies in one.
    pub fn git_part(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Option<git::Part> {
        let Zone::Git { end } = self.zone(path) else { return None };
        let is_closed = [&self.git_entry, &self.git_excludes].into_iter().any(|own| own.as_ref() == Some(path))
            || self.run_by_git.iter().any(|program| path.starts_with(program) && program.name() != "hooks");
        Some(if is_closed { git::Part::Closed } else { git::part(path.as_bytes(), end, is_dir, facts) })
    }

    /// How `path` is judged by its content, if it is. What the operator has opened by name is not.
    pub fn git_format(&self, path: &WsPath, is_dir: bool, facts: &dyn Facts) -> Option<git::Format> {
        let folded = || self.folded.as_ref()?.git_format(&folded::path(path), is_dir, facts);
        let is_guarded = self.settings.default_rules && self.settings.git == GitAccess::Commit;
        match is_guarded.then(|| self.git_part(path, is_dir, facts)).flatten() {
            Some(git::Part::Judged(format)) if !self.exemptions(path).change => Some(format),
            _ => folded(),
        }
    }

    /// Whether tools fill `dir`, rather than the person: it is git's, the guard's, a package's or a build's.
    pub fn is_foreign_ground(&self, dir: &WsPath) -> bool {
        self.zone(dir) != Zone::Plain || self.is_bookkeeping(dir) || self.minds_tracking_of(dir)
    }

    /// What the operator or the contract opens of this very path, whatever other names its file has.
    pub fn exemptions(&self, path: &WsPath) -> Exemptions {
        let candidate = Candidate::new(path.as_path());
        let is_taken_back = |list: &PatternList| matches!(list.find(&candidate), ListMatch::TakenBack);
        let is_readable =
            [&self.readable, &self.contract_readable].iter().any(|list| list.find(&candidate).listed().is_some());
        let change = is_taken_back(&self.forbidden);
        Exemptions { read: change || is_readable, change, hold: is_taken_back(&self.held) }
    }

    /// The rule in a form that can be kept and shown.
    pub fn rule(&self, basis: Basis<'_>) -> Rule {
        Rule { contract_closed: basis.source == Source::Contract && self.contract_is_closed, ..basis.into() }
    }
}
