//! What `run` opens for an agent outside the workspace.
//!
//! Agents save by renaming files in their own directory, so that directory must be writable. Whatever in it makes the
//! agent run code (plugins, profiles, hooks) is mounted read-only on top, or one guarded session could prepare the next
//! unguarded one. Only what exists can be mounted on, so a missing entry is first made, empty.

mod agent;
mod dsh;
mod others;

use std::fs::{DirBuilder, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::agent::Agent;
use crate::error::{Code, Context, Error, Result};

/// `source`, as it is outside the confinement, appears at `target`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

#[derive(Debug, Default)]
pub struct Launch {
    /// To be mounted in this order.
    pub binds: Vec<Bind>,
    /// What the person should know, a line each.
    pub disclosures: Vec<String>,
}

impl Launch {
    /// `private_dir` belongs to this run, and is read-only inside the confinement.
    pub fn prepare(agent: Option<Agent>, workspace: &Path, home: &Path, private_dir: &Path) -> Result<Self> {
        let mut plan = Plan { launch: Self::default(), workspace, home };
        match agent {
            Some(Agent::Dsh) => dsh::prepare(&mut plan, private_dir)?,
            Some(Agent::Claude) => others::claude(&mut plan)?,
            Some(Agent::Codex) => others::codex(&mut plan)?,
            Some(Agent::Gemini) => others::gemini(&mut plan)?,
            Some(Agent::Opencode) => others::opencode(&mut plan)?,
            Some(Agent::Aider) => drop(plan.open(&home.join(".aider"))?),
            Some(Agent::Other) | None => {}
        }
        Ok(plan.launch)
    }
}

/// An entry of an agent's directory that stays closed.
#[derive(Clone, Copy)]
enum Closed {
    Directory(&'static str),
    /// With the content that means "nothing".
    File(&'static str, &'static str),
    /// Instructions for the model, which are no code.
    IfPresent(&'static str),
}

struct Plan<'a> {
    launch: Launch,
    workspace: &'a Path,
    home: &'a Path,
}

impl Plan<'_> {
    /// The directory that `variable` names, else `default` in the home directory.
    fn locate(&self, variable: &str, default: &str) -> PathBuf {
        match std::env::var_os(variable).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty()) {
            Some(value) => Path::new(&value).strip_prefix("~").map_or((&value).into(), |rest| self.home.join(rest)),
            None => self.home.join(default),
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

    /// Opening it would lead around the guard, or open the whole home directory.
    fn refuse_overlap(&self, directory: &Path) -> Result<()> {
        let fault = if directory.starts_with(self.workspace) {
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
                self.disclose(format!("{} is a symlink, which the agent could replace", self.short(&path)));
            } else if let Closed::Directory(_) = entry {
                make_directory(&path)?;
            } else if let Closed::File(_, nothing) = entry {
                make_file(&path, nothing)?;
            }
            // What a link leads to in the workspace is the guard's to judge.
            if let Some(path) = path.canonicalize().ok().filter(|path| !path.starts_with(self.workspace)) {
                self.bind(&path, &path, false);
            }
        }
        Ok(())
    }

    fn bind(&mut self, source: &Path, target: &Path, writable: bool) {
        self.launch.binds.push(Bind { source: source.to_owned(), target: target.to_owned(), writable });
    }

    fn disclose(&mut self, line: String) {
        self.launch.disclosures.push(line);
    }

    fn short(&self, path: &Path) -> String {
        path.strip_prefix(self.home).map_or(path.to_owned(), |rest| Path::new("~").join(rest)).display().to_string()
    }
}

fn real(path: &Path) -> Result<PathBuf> {
    path.canonicalize().cannot(|| format!("find {}", path.display()))
}

fn make_directory(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).cannot(|| format!("create {}", path.display()))
}

/// Leaves an existing file as it is.
fn make_file(path: &Path, content: &str) -> Result<()> {
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        file => file.and_then(|mut file| file.write_all(content.as_bytes())),
    }
    .cannot(|| format!("create {}", path.display()))
}
