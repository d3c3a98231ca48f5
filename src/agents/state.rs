//! Where an agent keeps its state outside the workspace, and what `run` lets it do there.

use std::ffi::OsString;
use std::fs::{DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::agent::option_in;
use super::{Agent, reached, version};
use crate::error::{Code, Context, Error, Result};
use crate::sandbox::{Bind, Care, OwnDirs, OwnFiles, OwnPlace};
use crate::settings::{self, GitAccess, Settings, expand_tilde};

/// A directory in which an agent keeps its state.
pub struct StateDir {
    pub location: StateLocation,
    /// The shapes of its entries' names.
    pub entries: &'static [(Care, &'static [&'static str])],
    /// For all other entries. `None` if they are not the agent's.
    pub rest: Option<Care>,
}

/// The skills that several agents read.
pub const SHARED_SKILLS: StateDir =
    StateDir { location: StateLocation::InHome(".agents"), entries: &[], rest: Some(Care::Closed) };

/// Where a [`StateDir`] is. Each default is relative to the home directory.
#[derive(Clone, Copy)]
pub enum StateLocation {
    InHome(&'static str),
    /// The directory that a variable names, or else a default.
    Variable(&'static str, &'static str),
    /// An entry of such a directory: the variable, its default, and the entry's name.
    InVariable(&'static str, &'static str, &'static str),
}

/// What one run of an agent needs.
pub struct AgentState {
    pub files: OwnFiles,
    /// To be mounted in this order.
    pub binds: Vec<Bind>,
    pub env: Vec<(OsString, OsString)>,
    /// The variables that it gets though they look like secrets.
    pub keys: Vec<String>,
    /// What the banner should tell the person, a line each.
    pub notes: Vec<String>,
    /// Why it gets no hooks and no tool, if it does not.
    detached: Option<String>,
    /// Why it gets the hooks but no tool, if that is so.
    pub(super) toolless: Option<String>,
    /// What the banner says if its version may ignore them.
    doubt: Option<String>,
    may_commit: bool,
    workspace: PathBuf,
    home: PathBuf,
    private_dir: PathBuf,
}

const MISSING: &str =
    "no safe_workflow tool, no reasons for refusals, no approval of tool calls and no labels on checkpoints";

impl AgentState {
    /// `private_dir` belongs to this run, and is read-only inside the sandbox.
    pub fn prepare(
        agent: Option<Agent>,
        command: &[OsString],
        settings: &Settings,
        private_dir: &Path,
    ) -> Result<Self> {
        let (workspace, private_dir) = (settings.workspace.clone(), private_dir.to_owned());
        let (home, may_commit) =
            (settings::home().unwrap_or_else(|| "/nonexistent".into()), settings.git == GitAccess::Commit);
        let (files, (binds, env, keys, notes, detached, toolless, doubt)) = (Agent::own_files(), Default::default());
        let mut state = Self {
            files,
            binds,
            env,
            keys,
            notes,
            detached,
            toolless,
            doubt,
            may_commit,
            workspace,
            home,
            private_dir,
        };
        let Some(facts) = agent.and_then(Agent::facts) else { return Ok(state) };
        state.keys.extend(facts.keys.iter().map(ToString::to_string));
        let dirs = facts.state.iter().map(|dir| state.open(dir)).collect::<Result<Vec<_>>>()?;
        (!settings.attach).then(|| state.detach("attaching is switched off"));
        if let Some(option) = option_in(command, facts.bare_options) {
            state.detach(format!("{option} keeps hooks from loading"));
        }
        let closing = facts.protocol.and_then(|protocol| option_in(command, protocol.serverless_options));
        state.toolless = closing.map(|option| format!("{option} keeps other MCP servers out"));
        (facts.prepare)(&mut state, dirs.first().map_or(Path::new(""), PathBuf::as_path))?;
        let is_started = Agent::detect(command) == agent;
        (state.files.habits, state.files.has_hooks) = (facts.habits, state.attaches() && is_started);
        state.doubt = match version::of(facts, command).filter(|_| is_started) {
            Some(found) if version::numbers(&found) >= version::numbers(facts.tried) => None,
            Some(found) => Some(format!("version {found} is older than {}", facts.tried)),
            None => Some(format!("its version cannot be told; {} is known to work", facts.tried)),
        };
        Ok(state)
    }

    /// Returns its real path.
    fn open(&mut self, StateDir { location, entries, rest }: &StateDir) -> Result<PathBuf> {
        let dir = self.locate(location);
        let dir =
            if rest.is_some_and(|rest| rest != Care::Closed) { self.make(&dir)? } else { settings::resolved(&dir) };
        let entries = entries.iter().flat_map(|(care, shapes)| shapes.iter().map(|shape| (shape.to_string(), *care)));
        let place = OwnPlace { dir: dir.clone(), entries: entries.collect(), rest: *rest };
        // Only what exists can be mounted on.
        let is_shared = place.with_care(Care::Shared).next().is_some();
        for (name, care) in place.entries.iter().filter(|(_, care)| *care == Care::Layered || is_shared) {
            (*care != Care::Shared).then(|| self.make(&dir.join(name))).transpose()?;
        }
        if is_shared {
            // A mount point cannot be removed.
            let files = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let databases =
                files.filter(|it| place.care(it) == Some(Care::Shared) && it.extension() == Some("db".as_ref()));
            std::iter::once(dir.clone())
                .chain(databases.filter(|it| !it.is_symlink()))
                .for_each(|it| self.bind(&it, &it, true));
        }
        let reached = reached::from(&place).into_iter().filter(|it| !it.dir.starts_with(&self.workspace));
        self.files.places.splice(..0, reached.collect::<Vec<_>>());
        self.files.places.push(place);
        Ok(dir)
    }

    pub fn dirs(&self) -> OwnDirs {
        let mut dirs = OwnDirs::default();
        for place in &self.files.places {
            let mut cares = place.entries.iter().map(|(_, care)| *care).chain(place.rest);
            let paths = |care| place.with_care(care).map(|name| place.dir.join(name));
            dirs.layered.extend(paths(Care::Layered));
            if paths(Care::Shared).next().is_some() {
                dirs.judged.extend([Care::Closed, Care::Records, Care::Copied].into_iter().flat_map(paths));
            } else if cares.any(|care| care != Care::Closed) {
                dirs.judged.push(place.dir.clone());
            } else if place.rest.is_some() {
                dirs.read_only.push(place.dir.clone());
            }
        }
        dirs
    }

    /// For the banner: whether the agent gets its hooks and its tool, and what it lacks if not.
    pub fn attachment(&self) -> String {
        match (&self.detached, &self.toolless, &self.doubt) {
            (Some(why), ..) => format!("no hooks, since {why}: {MISSING}. The rules and undo hold"),
            (None, Some(why), _) => format!("hooks, but no safe_workflow tool, since {why}"),
            (None, None, Some(doubt)) => format!("hooks and tool, but {doubt}. If it ignores them, it has {MISSING}"),
            (None, None, None) => "hooks and the safe_workflow tool".into(),
        }
    }

    pub(super) fn attaches(&self) -> bool {
        self.detached.is_none()
    }

    /// `why` completes "no hooks, since …".
    pub(super) fn detach(&mut self, why: impl Into<String>) {
        self.detached.get_or_insert(why.into());
    }

    pub(super) fn may_commit(&self) -> bool {
        self.may_commit
    }

    pub(super) fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub(super) fn private_dir(&self) -> &Path {
        &self.private_dir
    }

    pub(super) fn locate(&self, location: &StateLocation) -> PathBuf {
        let named = |variable: &str, default: &str| {
            let value = std::env::var_os(variable).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty());
            value.map_or_else(|| self.home.join(default), |path| expand_tilde(path.as_ref()))
        };
        match *location {
            StateLocation::InHome(name) => self.home.join(name),
            StateLocation::Variable(variable, default) => named(variable, default),
            StateLocation::InVariable(variable, default, name) => named(variable, default).join(name),
        }
    }

    /// Returns its real path.
    fn make(&self, directory: &Path) -> Result<PathBuf> {
        self.refuse_overlap(directory)?;
        make_directory(directory)?;
        real(directory).and_then(|directory| self.refuse_overlap(&directory).map(|()| directory))
    }

    /// Fails if opening `directory` would lead around the guard, or would open the whole home directory.
    pub(super) fn refuse_overlap(&self, directory: &Path) -> Result<()> {
        let fault = if directory.starts_with(&self.workspace) {
            "is inside the workspace"
        } else if self.home.starts_with(directory) {
            "holds the whole home directory"
        } else {
            return Ok(());
        };
        let message = format!("the agent's own directory, {}, {fault}", directory.display());
        Err(Error::new(Code::Unsupported, message, "Give the agent a directory of its own, outside the workspace."))
    }

    pub(super) fn bind(&mut self, source: &Path, target: &Path, writable: bool) {
        self.binds.push(Bind { source: source.to_owned(), target: target.to_owned(), writable });
    }
}

pub fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().cannot(|| format!("find {}", path.display()))
}

pub fn make_directory(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).cannot(|| format!("create {}", path.display()))
}

/// Leaves an existing file as it is.
pub fn make_file(path: &Path, content: &str) -> Result<()> {
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        file => file.and_then(|mut file| file.write_all(content.as_bytes())),
    }
    .cannot(|| format!("create {}", path.display()))
}
