//! The operator's settings: the defaults, then the user's file, the workspace's file, the flags, and what `allow`
//! has remembered.
//!
//! Each layer is applied to the one before. Path patterns are kept in that order, each with the place where it was
//! set, and what they mean together is left to [`crate::rules`].

mod case;
mod dirs;
mod file;
mod keys;
mod overrides;
mod pattern;
mod personal;
mod repository;
mod slips;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use case::fold;
pub use dirs::{dir_from_env, expand_tilde, home, resolved, with_tilde, xdg_dir};
pub use file::user_path;
pub use keys::KEYS;
pub use overrides::Overrides;
pub use pattern::Pattern;
pub use personal::Personal;
pub use repository::{Repository, git_dir_pointer};
pub use slips::idle;

use crate::error::{Code, Error, Result};

pub const DEFAULT_STATE_DIR: &str = ".dsh-safe-workflow";
pub const WORKSPACE_FILE: &str = ".safe-workflow.toml";
pub const DEFAULT_FORBIDDEN: [&str; 4] = [".env", ".env.*", ".git/**", "node_modules/**"];
/// The most entries that one source can put in one list.
pub const MAX_LIST: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum GitAccess {
    /// Git can look, and change nothing
    #[default]
    ReadOnly,
    /// Everyday git works; hooks and settings that can name a program stay closed
    Commit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PackageAccess {
    /// node_modules can be read, and not changed
    #[default]
    ReadOnly,
    /// node_modules and the lockfiles can be changed, and are recorded
    Install,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ApprovalMode {
    /// Ask a person
    #[default]
    Ask,
    /// Let gated tools run; path rules still hold
    Allow,
    /// Refuse without asking
    Deny,
}

/// Who set something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    Default,
    UserFile,
    WorkspaceFile,
    /// The workspace's file, with a content that the person has trusted.
    TrustedFile,
    Flag,
    /// By `allow --remember`.
    Remembered,
    /// The operator's change to a running guard.
    Amend,
    Contract,
}

impl Source {
    /// Whether its allowed paths add to those of the other sources, rather than narrow them.
    pub fn widens(self) -> bool {
        matches!(self, Self::Remembered | Self::Amend)
    }
}

/// A pattern in a list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedPattern {
    pub pattern: Pattern,
    pub source: Source,
    /// `FILE:LINE`, if it is from a file.
    pub place: Option<String>,
}

/// The path lists, without the defaults, lowest source first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathLists {
    pub allowed: Vec<ListedPattern>,
    pub forbidden: Vec<ListedPattern>,
    pub readable: Vec<ListedPattern>,
    pub scratch: Vec<ListedPattern>,
    pub ask: Vec<ListedPattern>,
    pub held: Vec<ListedPattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WritableDir {
    pub path: PathBuf,
    /// Written with a leading `!`: it closes a directory that a default or an earlier entry opens.
    pub taken_back: bool,
    /// It is from `allow` or `amend`, so it is not shared as it is: the guard's view lets changes through.
    pub is_served: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub workspace: PathBuf,
    pub paths: PathLists,
    pub default_rules: bool,
    pub git: GitAccess,
    /// Whether `git` is more than the default.
    pub is_git_chosen: bool,
    pub packages: PackageAccess,
    pub checks: Vec<String>,
    /// Without the defaults, which depend on the agent.
    pub writable_dirs: Vec<WritableDir>,
    /// Entries of the home directory in whose place confined commands get their own.
    pub private_dirs: Vec<PathBuf>,
    /// Variables that confined commands get though they look like secrets. `*` stands for any run of characters.
    pub pass_env: Vec<String>,
    pub approval_mode: ApprovalMode,
    pub approval_timeout: Duration,
    pub require_approval_for: Vec<String>,
    pub mutating_tools: Vec<String>,
    pub auto_checkpoint: bool,
    /// Whether `run` gives the agent its hooks and tool.
    pub attach: bool,
    pub state_dir_name: String,
    pub max_store_size: u64,
    /// The store of this one workspace, from `--store-dir`.
    pub store_dir: Option<PathBuf>,
    /// Where each workspace gets a store, from the user's file.
    pub stores_dir: Option<PathBuf>,
    /// Every directory that is a store or holds some, whichever workspace it is for.
    pub known_stores: Vec<PathBuf>,
    /// Where the user's file is, or would be.
    pub user_file: Option<PathBuf>,
    /// The file of `allow --remember`, if there is one.
    pub remembered_in: Option<PathBuf>,
    /// The repository that holds the workspace's root.
    pub repository: Option<Repository>,
    /// Where the symlinks with secret names in the workspace's root lead, if that is outside it.
    pub linked_secrets: Vec<PathBuf>,
    /// The workspace's filesystem takes `.ENV` for `.env`.
    pub ignores_case: bool,
}

impl Settings {
    /// `workspace` is absolute and has no symlink in it.
    pub fn load(workspace: &Path, overrides: &Overrides) -> Result<Self> {
        let settings = Self::load_with(workspace, file::user_path(), overrides)?;
        Ok(Self { known_stores: crate::store::directories(&settings), ..settings })
    }

    fn load_with(workspace: &Path, user_file: Option<PathBuf>, overrides: &Overrides) -> Result<Self> {
        let mut settings = Self::defaults(workspace);
        let personal = user_file.as_ref().map(|path| Personal::beside(path, workspace));
        if let Some(path) = user_file {
            file::apply(&mut settings, &path, Source::UserFile)?;
            settings.user_file = Some(path.canonicalize().unwrap_or(path));
        }
        let path = workspace.join(WORKSPACE_FILE);
        if let Some(text) = file::read(&path, Source::WorkspaceFile)? {
            let is_trusted = personal.as_ref().and_then(Personal::trusted_text).is_some_and(|trusted| trusted == text);
            file::apply_text(
                &mut settings,
                &path,
                &text,
                if is_trusted { Source::TrustedFile } else { Source::WorkspaceFile },
            )?;
        }
        overrides.apply(&mut settings, Source::Flag)?;
        // It lifts what the same flags refused before. Only a flag that says the very opposite wins.
        if let Some(path) = personal.as_ref().map(Personal::remembered_in).filter(|path| path.exists()) {
            file::apply(&mut settings, path, Source::Remembered)?;
            settings.git = overrides.git.unwrap_or(settings.git);
            settings.packages = overrides.packages.unwrap_or(settings.packages);
            settings.remembered_in = Some(path.to_owned());
        }
        settings.repository = Repository::enclosing(workspace);
        settings.linked_secrets = crate::secrets::linked_from(workspace);
        settings.ignores_case = case::is_ignored_in(workspace);
        Ok(settings)
    }

    pub fn defaults(workspace: &Path) -> Self {
        Self {
            workspace: workspace.to_owned(),
            paths: PathLists::default(),
            default_rules: true,
            git: GitAccess::default(),
            is_git_chosen: false,
            packages: PackageAccess::default(),
            checks: Vec::new(),
            writable_dirs: Vec::new(),
            private_dirs: Vec::new(),
            pass_env: Vec::new(),
            approval_mode: ApprovalMode::default(),
            approval_timeout: Duration::from_secs(120),
            require_approval_for: Vec::new(),
            mutating_tools: Vec::new(),
            auto_checkpoint: true,
            attach: true,
            state_dir_name: DEFAULT_STATE_DIR.into(),
            max_store_size: 10 << 30,
            store_dir: None,
            stores_dir: None,
            known_stores: Vec::new(),
            user_file: None,
            remembered_in: None,
            repository: None,
            linked_secrets: Vec::new(),
            ignores_case: false,
        }
    }

    /// These settings with the operator's later change on top. Its allowed paths widen every source that has any.
    pub fn amended(&self, overrides: &Overrides) -> Result<Self> {
        let mut settings = self.clone();
        overrides.apply(&mut settings, Source::Amend)?;
        Ok(settings)
    }

    /// As a contract shows them, the defaults first.
    pub fn forbidden_patterns(&self) -> Vec<String> {
        let defaults = DEFAULT_FORBIDDEN.iter().filter(|_| self.default_rules).map(ToString::to_string);
        defaults.chain(spelled(&self.paths.forbidden)).collect()
    }

    pub fn allowed_patterns(&self) -> Vec<String> {
        spelled(&self.paths.allowed).collect()
    }

    /// The git directories that commits change, but that lie outside the workspace and so outside its history.
    pub fn unrecorded_git_dirs(&self) -> Vec<PathBuf> {
        let repository = self.repository.iter().filter(|_| self.git == GitAccess::Commit);
        repository.flat_map(Repository::dirs).filter(|dir| !dir.starts_with(&self.workspace)).map(Into::into).collect()
    }

    /// The rules for a person to read, as labels and values. Not yet escaped for a terminal.
    pub fn describe(&self) -> Vec<(String, String)> {
        let joined = |list: &[ListedPattern]| spelled(list).collect::<Vec<_>>().join(", ");
        let (amended, set): (Vec<_>, Vec<_>) =
            self.paths.allowed.iter().cloned().partition(|listed| listed.source.widens());
        let sources = set.chunk_by(|a, b| a.source == b.source).map(|own| joined(&[own, &amended].concat()));
        let allowed = sources.collect::<Vec<_>>().join("; and within that, ");
        let only_if = |condition: bool, text: &str| if condition { text.to_owned() } else { String::new() };
        let lines = [
            ("allowed", if allowed.is_empty() { "everything".into() } else { allowed }),
            ("forbidden", self.forbidden_patterns().join(", ")),
            ("readable", joined(&self.paths.readable)),
            ("scratch", joined(&self.paths.scratch)),
            ("ask", joined(&self.paths.ask)),
            ("held", joined(&self.paths.held)),
            ("git", only_if(self.git == GitAccess::Commit, "commit")),
            ("packages", only_if(self.packages == PackageAccess::Install, "install")),
            ("private", Vec::from_iter(self.private_dirs.iter().map(|dir| with_tilde(dir))).join(", ")),
            ("checks", self.checks.join("; ")),
            ("remembered", self.remembered_in.as_deref().map(with_tilde).unwrap_or_default()),
        ];
        lines.into_iter().filter(|(_, value)| !value.is_empty()).map(|(label, value)| (label.into(), value)).collect()
    }

    fn add_check(&mut self, command: &str) -> Result<()> {
        let command = command.trim();
        if command.is_empty() || command.contains('\0') {
            return Err(invalid("a check must be a shell command", "Write one, such as \"cargo test\"."));
        }
        if !self.checks.iter().any(|known| known == command) {
            self.checks.push(command.into());
        }
        Ok(())
    }

    fn add_writable_dir(&mut self, text: &str, source: Source) -> Result<()> {
        let ((taken_back, text), is_served) = (split_negation(text), source.widens());
        // The view knows only real paths. No other symlink is followed here, since the agent may have made it.
        let in_home = Path::new(text).strip_prefix("~").ok().zip(home()).filter(|_| is_served);
        let path = in_home.map_or_else(|| absolute_dir(text), |(rest, home)| Ok(home.join(rest)))?;
        self.writable_dirs.push(WritableDir { path, taken_back, is_served });
        Ok(())
    }

    fn add_private_dir(&mut self, text: &str) -> Result<()> {
        let (taken_back, text) = split_negation(text);
        let path = absolute_dir(text)?;
        self.private_dirs.retain(|known| *known != path);
        self.private_dirs.extend(Some(path).filter(|_| !taken_back));
        Ok(())
    }

    fn add_passed_variable(&mut self, name: &str) -> Result<()> {
        let name = name.trim();
        if name.is_empty() || name.contains(|c: char| matches!(c, '=' | '$' | ',' | '?') || c.is_whitespace()) {
            // What follows `=` would be the secret itself.
            let shown = name.split('=').next().unwrap_or_default();
            return Err(invalid(
                format!("{shown:?} is to be only a variable's name"),
                "Write it like NPM_TOKEN or AWS_*, one to an entry.",
            ));
        }
        self.pass_env.push(name.into());
        Ok(())
    }

    fn set_approval_timeout(&mut self, seconds: u64) -> Result<()> {
        if seconds > 86_400 {
            return Err(invalid(format!("{seconds} seconds is more than a day"), "Use at most 86400."));
        }
        self.approval_timeout = Duration::from_secs(seconds);
        Ok(())
    }

    fn set_max_store_size(&mut self, text: &str) -> Result<()> {
        let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|size| size.as_u64() > 0);
        let size = size.ok_or_else(|| invalid(format!("{text:?} is not a size"), "Write it like 500MiB or 10GiB."))?;
        self.max_store_size = size.as_u64();
        Ok(())
    }
}

/// The state directory's name, which only the user's file can set. For finding a workspace, so a fault in that file is left to
/// [`Settings::load`] to report.
pub fn state_dir_name() -> String {
    file::user_state_dir_name().unwrap_or_else(|| DEFAULT_STATE_DIR.into())
}

fn absolute_dir(text: &str) -> Result<PathBuf> {
    let path = Some(expand_tilde(Path::new(text))).filter(|path| path.is_absolute() && !text.contains('\0'));
    let path = path.ok_or_else(|| invalid(format!("{text:?} is not an absolute path"), "Begin it with / or ~/."))?;
    Ok(path.components().collect())
}

fn spelled(list: &[ListedPattern]) -> impl Iterator<Item = String> {
    list.iter().map(|listed| listed.pattern.to_string())
}

/// Whether an entry of a list is taken back, and the entry itself.
fn split_negation(text: &str) -> (bool, &str) {
    let text = text.trim();
    text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim_start()))
}

/// Parses one source's entries for the list that `name` stands for.
pub fn parse_list(name: &str, texts: &[String], workspace: &Path, source: Source) -> Result<Vec<ListedPattern>> {
    check_length(texts.len()).map_err(at(name))?;
    let listed =
        |text: &String| Ok(ListedPattern { pattern: Pattern::parse_for(name, text, workspace)?, source, place: None });
    texts.iter().map(listed).collect::<Result<_>>().map_err(at(name))
}

fn check_length(entries: usize) -> Result<()> {
    if entries > MAX_LIST {
        let message = format!("{entries} entries are more than the limit of {MAX_LIST}");
        return Err(Error::new(Code::LimitExceeded, message, "Use fewer and wider ones."));
    }
    Ok(())
}

fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::InvalidSettings, message, hint)
}

/// Puts the place in front of an error's message.
fn at(place: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error { message: format!("{place}: {}", error.message), ..error }
}
