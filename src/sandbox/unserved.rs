//! The places outside the workspace that a confined command reaches past the guard, so that no rule is asked there.

use std::path::Path;

use super::{Home, User, places, programs};
use crate::settings::{Settings, resolved};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unserved {
    Shared,
    Cache,
    Programs,
}

impl Unserved {
    /// For a command that starts with `settings`. `path` has no symlink in it.
    pub fn at(path: &Path, settings: &Settings) -> Option<Self> {
        let home = Home::of(User::current());
        let mut forbidden = settings.paths.forbidden.iter().filter_map(|listed| listed.pattern.top_outside());
        let mut bound = settings.writable_dirs.iter().filter(|dir| !dir.is_served);
        let writable = bound.rfind(|dir| path.starts_with(resolved(&dir.path)));
        let is_beside =
            || settings.workspace.parent().is_some_and(|dir| places::is_served_beside(dir) && path.starts_with(dir));
        let is_in_home = home.as_ref().is_some_and(|home| path.starts_with(home.dir()));
        let hidden = places::secrets_in_cache(home.as_ref().map(Home::dir));
        if forbidden.any(|top| path.starts_with(top)) || hidden.iter().any(|top| path.starts_with(top)) {
            None
        } else if writable.is_some_and(|dir| !dir.taken_back) {
            Some(Self::Shared)
        } else if places::caches(home.as_ref().map(Home::dir)).any(|cache| path.starts_with(resolved(&cache))) {
            Some(Self::Cache)
        } else {
            let is_installed = programs::installed(home.as_ref()).iter().any(|top| path.starts_with(top));
            (is_installed || (programs::is_the_systems(path) && !is_in_home && !is_beside())).then_some(Self::Programs)
        }
    }

    /// It follows "outside the workspace".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Shared => ", in a directory that --writable shares as it is",
            Self::Cache => ", in a cache that shows through as it is",
            Self::Programs => ", among the programs, which are shown as they are",
        }
    }
}
