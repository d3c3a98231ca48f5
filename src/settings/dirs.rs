//! The user's directories.

use std::path::{Path, PathBuf};

/// The home directory's real path, if it exists.
pub fn home() -> Option<PathBuf> {
    std::env::home_dir()?.canonicalize().ok()
}

/// The directory that a variable names. A relative path counts as none, as the XDG specification has it.
pub fn dir_from_env(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// This program's directory in one of the XDG base directories, whose default is `in_home`.
pub fn xdg_dir(variable: &str, in_home: &str) -> Option<PathBuf> {
    let base = dir_from_env(variable).or_else(|| Some(std::env::home_dir()?.join(in_home)));
    Some(base.filter(|base| base.is_absolute())?.join("safe-workflow"))
}

pub fn expand_tilde(path: &Path) -> PathBuf {
    path.strip_prefix("~").ok().zip(std::env::home_dir()).map_or(path.to_owned(), |(rest, home)| home.join(rest))
}

/// For a person to read, with `~` for the home directory.
pub fn with_tilde(path: &Path) -> String {
    let home = home().filter(|home| home.parent().is_some() && home != path);
    let rest = home.and_then(|home| path.strip_prefix(home).ok());
    rest.map_or_else(|| path.display().to_string(), |rest| format!("~/{}", rest.display()))
}

/// An absolute path with no symlink in it, as far as it can be looked at. The rest is taken as it is spelled.
pub fn resolved(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut known, component| {
        if component == std::path::Component::ParentDir {
            known.pop();
        } else {
            known.push(component);
        }
        known.canonicalize().unwrap_or(known)
    })
}
