//! What the guard is told of the agent's own files, in the workspace and outside it.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::rules::matches_shape;

#[derive(Clone, Default)]
pub struct OwnFiles {
    /// The first that says anything about a path counts.
    pub places: Vec<OwnPlace>,
    pub amendments: Vec<Amendment>,
    pub habits: Habits,
    /// Those of every agent that is known, since a shell may start any.
    pub known_agents: Vec<Habits>,
    /// Whether the agent has been given hooks, so that their silence is a fault.
    pub has_hooks: bool,
}

/// A directory that holds state of the agent's own.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct OwnPlace {
    /// It has no symlink in it.
    pub dir: PathBuf,
    /// By the shapes of the names that lead to an entry. The first that fits counts, for all that is below it too.
    pub entries: Vec<(String, Care)>,
    /// For all other entries. `None` if they are not the agent's.
    pub rest: Option<Care>,
}

/// What the agent can do to a part of its own state. It can read all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Care {
    Free,
    /// Nothing: later sessions, unguarded ones too, run what is there.
    Closed,
    /// Change a private copy, which lasts for the workspace. For settings that can name a program.
    Private,
    /// Write to a private layer. For a directory that it fills by itself with what later sessions run.
    Layered,
    /// Add files, and add to logs. It keeps them for all projects, and only this project's directory in it is free.
    Records,
    /// As `Records`, for what it rewrites in place. That is allowed, once the store has a copy.
    Copied,
    /// As `Copied`, for a SQLite database that sessions outside have open too. They can share it only with no mount between
    /// them, so its directory is bound as it is, and the copy is made when the run begins.
    Shared,
}

/// A change that is made to the agent's private copy of a file before the run. The person's file stays as it is.
#[derive(Clone)]
pub struct Amendment {
    /// It has no symlink in it, and need not exist.
    pub file: PathBuf,
    pub edit: Arc<TextEdit>,
}

/// Gives `None` if it cannot read the text. Its own result comes back unchanged.
pub type TextEdit = dyn Fn(&str) -> Option<String> + Send + Sync;

/// What an agent does to files by itself, with no model asking for it. Each entry is a shape.
#[derive(Clone, Copy, Default)]
pub struct Habits {
    /// The names of its program and its package.
    pub programs: &'static [&'static str],
    /// The paths in the workspace at which its own process makes empty mount points. A directory's ends in `/`.
    pub mount_points: &'static [&'static str],
    /// Its logs and caches in the workspace, at any depth. The first name begins with a dot.
    pub logs: &'static [&'static str],
    /// As `logs`, but one that the project has is an ordinary file.
    pub by_products: &'static [&'static str],
    /// The paths outside that it tries to change, and does as well without.
    pub dispensable: &'static [&'static str],
}

impl OwnPlace {
    /// `path` is absolute. `None` if it is no part of this place.
    pub fn care(&self, path: &Path) -> Option<Care> {
        let inside = path.strip_prefix(&self.dir).ok().filter(|inside| !inside.as_os_str().is_empty())?;
        let fits = |shape: &str| {
            let mut names = inside.iter();
            shape.split('/').all(|shape| names.next().is_some_and(|name| matches_shape(shape, name.as_bytes())))
        };
        self.entries.iter().find(|(shape, _)| fits(shape)).map(|(_, care)| *care).or(self.rest)
    }

    pub fn with_care(&self, wanted: Care) -> impl Iterator<Item = &str> {
        self.entries.iter().filter(move |(_, care)| *care == wanted).map(|(shape, _)| shape.as_str())
    }
}

impl Habits {
    pub const NONE: Self = Self { programs: &[], mount_points: &[], logs: &[], by_products: &[], dispensable: &[] };

    /// Whether `pid` is the agent's own program, and no command that it runs. Any program can pass for that.
    pub fn is_own_process(&self, pid: u32) -> bool {
        self.is_own_line(&crate::process::arguments(pid))
    }

    pub fn is_own_line(&self, words: &[OsString]) -> bool {
        // The second word is the script that an interpreter runs.
        words.iter().filter(|word| !word.as_bytes().starts_with(b"-")).take(2).any(|word| {
            let stem = Path::new(word).file_stem().unwrap_or_default();
            self.programs.iter().any(|name| matches_shape(name, stem.as_bytes()))
        })
    }
}
