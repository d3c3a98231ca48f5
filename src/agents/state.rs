//! Where an agent keeps its state outside the workspace, and what `run` lets it do there.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Agent;
use crate::error::{Code, Context, Error, Result};
use crate::rules::matches_shape;
use crate::sandbox::{Bind, Care, OwnPlace};
use crate::settings::{self, expand_tilde};

/// A directory in which an agent keeps its state.
pub struct StateDir {
    pub location: StateLocation,
    /// The shapes of its entries' names.
    pub entries: &'static [(Care, &'static [&'static str])],
    /// For all other entries. `None` if they are not the agent's.
    pub rest: Option<Care>,
}

/// Where a [`StateDir`] is. Each default is relative to the home directory.
pub enum StateLocation {
    InHome(&'static str),
    /// The directory that a variable names, or else a default.
    Variable(&'static str, &'static str),
    /// An entry of such a directory: the variable, its default, and the entry's name.
    InVariable(&'static str, &'static str, &'static str),
}

/// What one run of an agent needs outside the workspace.
pub struct AgentState {
    pub places: Vec<OwnPlace>,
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
        let (places, binds, notes) = Default::default();
        let mut state = Self { places, binds, notes, workspace, home, private_dir };
        let Some(facts) = agent.and_then(Agent::facts) else { return Ok(state) };
        for StateDir { location, entries, rest } in facts.state {
            let dir = state.locate(location);
            let dir = if rest.is_some_and(|rest| rest != Care::Closed) {
                state.make(&dir)?
            } else {
                settings::resolved(&dir)
            };
            let entries =
                entries.iter().flat_map(|(care, shapes)| shapes.iter().map(|shape| (shape.to_string(), *care)));
            let place = OwnPlace { dir: dir.clone(), entries: entries.collect(), rest: *rest };
            state.places.splice(..0, linked_from(&place));
            state.places.push(place);
            facts.prepare.map_or(Ok(()), |prepare| prepare(&mut state, &dir))?;
        }
        Ok(state)
    }

    /// The directories in which something can be changed.
    pub fn writable_dirs(&self) -> Vec<PathBuf> {
        let cares = |place: &OwnPlace| {
            place.entries.iter().map(|(_, care)| *care).chain(place.rest).any(|it| it != Care::Closed)
        };
        self.places.iter().filter(|place| cares(place)).map(|place| place.dir.clone()).collect()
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

/// Managers of dotfiles make an agent's settings symlinks. What one leads to gets the same care.
fn linked_from(place: &OwnPlace) -> Vec<OwnPlace> {
    let linked = |entry: std::fs::DirEntry| {
        let fits = |(shape, _): &&(String, Care)| matches_shape(shape, entry.file_name().as_encoded_bytes());
        let care = place.entries.iter().find(fits).map(|(_, care)| *care).or(place.rest);
        let care = care.filter(|care| matches!(care, Care::Closed | Care::Private) && entry.path().is_symlink())?;
        let target = entry.path().canonicalize().ok()?;
        Some(OwnPlace {
            dir: target.parent()?.into(),
            entries: vec![(target.file_name()?.to_str()?.into(), care)],
            rest: None,
        })
    };
    place.dir.read_dir().into_iter().flatten().flatten().filter_map(linked).collect()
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
