//! What `run` opens for an agent outside the workspace.
//!
//! Agents save by renaming files in their own directory, so that directory must be writable. Whatever in it makes the
//! agent run code (plugins, profiles, hooks) is mounted read-only on top, or one guarded session could prepare the next
//! unguarded one. Only what exists can be mounted on, so a missing entry is first made, empty.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Agent;
use crate::error::{Code, Context, Error, Result};
use crate::sandbox::Bind;
use crate::settings::{self, expand_tilde, with_tilde};

/// A directory in which an agent keeps its state.
pub struct StateDir {
    pub location: StateLocation,
    pub closed: &'static [Closed],
}

/// Where a [`StateDir`] is. Each default is relative to the home directory.
pub enum StateLocation {
    InHome(&'static str),
    /// The directory that a variable names, or else a default.
    Variable(&'static str, &'static str),
    /// An entry of such a directory: the variable, its default, and the entry's name.
    InVariable(&'static str, &'static str, &'static str),
}

/// An entry of an agent's directory that stays read-only.
#[derive(Clone, Copy)]
pub enum Closed {
    Directory(&'static str),
    /// The name, and the content with which a missing file is created.
    File(&'static str, &'static str),
    /// This one is not created if it is missing.
    IfPresent(&'static str),
}

/// The mounts that give one run of an agent its state.
pub struct AgentState {
    /// To be mounted in this order.
    pub binds: Vec<Bind>,
    /// What the banner should tell the person, a line each.
    pub notes: Vec<String>,
    workspace: PathBuf,
    home: PathBuf,
    private_dir: PathBuf,
}

impl AgentState {
    /// `private_dir` belongs to this run, and is read-only inside the sandbox.
    pub fn prepare(agent: Option<Agent>, workspace: &Path, private_dir: &Path) -> Result<Self> {
        let (workspace, private_dir) = (workspace.to_owned(), private_dir.to_owned());
        let home = settings::home().unwrap_or_else(|| "/nonexistent".into());
        let mut state = Self { binds: Vec::new(), notes: Vec::new(), workspace, home, private_dir };
        let Some(facts) = agent.and_then(Agent::facts) else { return Ok(state) };
        for StateDir { location, closed } in facts.state {
            let directory = state.open(&state.locate(location))?;
            state.close(&directory, closed)?;
            facts.prepare.map_or(Ok(()), |prepare| prepare(&mut state, &directory))?;
        }
        for path in facts.settings.iter().filter_map(|it| state.locate(it).canonicalize().ok()).collect::<Vec<_>>() {
            state.bind(&path, &path, false);
        }
        Ok(state)
    }

    pub(super) fn home(&self) -> &Path {
        &self.home
    }

    pub(super) fn private_dir(&self) -> &Path {
        &self.private_dir
    }

    fn locate(&self, location: &StateLocation) -> PathBuf {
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

    /// Makes a directory writable, and returns its real path.
    fn open(&mut self, directory: &Path) -> Result<PathBuf> {
        self.refuse_overlap(directory)?;
        make_directory(directory)?;
        let directory = real(directory)?;
        self.refuse_overlap(&directory)?;
        self.bind(&directory, &directory, true);
        Ok(directory)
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

    fn close(&mut self, directory: &Path, entries: &[Closed]) -> Result<()> {
        for &entry in entries {
            let (Closed::Directory(name) | Closed::File(name, _) | Closed::IfPresent(name)) = entry;
            let path = directory.join(name);
            if path.is_symlink() {
                self.notes.push(format!("{} is a symlink, which the agent could replace", with_tilde(&path)));
            } else if let Closed::Directory(_) = entry {
                make_directory(&path)?;
            } else if let Closed::File(_, nothing) = entry {
                make_file(&path, nothing)?;
            }
            // If a symlink leads into the workspace, the guard's rules apply to its target.
            if let Some(path) = path.canonicalize().ok().filter(|path| !path.starts_with(&self.workspace)) {
                self.bind(&path, &path, false);
            }
        }
        Ok(())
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
