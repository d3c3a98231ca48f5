//! The configuration that connects a harness, on its own or merged into a file of the person's.

mod document;
mod hooks;
mod server;

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use serde_json::Value;

use self::document::Document;
use super::attach::NAME;
use crate::error::{Code, Context, Error, Result};

const MAX_FILE: u64 = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub enum Configuration {
    /// Claude Code's settings.
    Hooks,
    /// An MCP client's list of servers.
    Server,
}

impl Configuration {
    /// Relative to the workspace.
    pub fn usual_file(self) -> &'static str {
        match self {
            Self::Hooks => ".claude/settings.local.json",
            Self::Server => ".mcp.json",
        }
    }

    /// With `workspace`, the command names it; without, it finds the workspace from where the harness runs.
    pub fn alone(self, workspace: Option<&Path>) -> Result<Value> {
        Ok(self.merged("", Path::new(""), workspace)?.value())
    }

    /// Whether the file changed. An entry for safe-workflow that is there already stays as it is.
    pub fn merge_into(self, file: &Path, workspace: Option<&Path>) -> Result<bool> {
        let old = read(file)?;
        let merged = self.merged(&old, file, workspace)?;
        // A new file gets exactly the text that `setup` prints.
        let new = if old.trim().is_empty() { format!("{:#}\n", merged.value()) } else { merged.text() };
        let changed = new != old;
        if changed {
            replace(file, &new).cannot(|| format!("write {}", file.display()))?;
        }
        Ok(changed)
    }

    fn merged(self, text: &str, file: &Path, workspace: Option<&Path>) -> Result<Document> {
        let mut words = vec![program()?];
        words.extend(workspace.into_iter().flat_map(|workspace| ["-C".into(), workspace.to_owned()]));
        let merge = |text: &str| {
            let mut document = Document::parse(text).map_err(|cause| format!("is not plain JSON: {cause}"))?;
            match self {
                Self::Hooks => hooks::add(&mut document, &words),
                Self::Server => server::add(&mut document, &words, file),
            }
            .map(|()| document)
        };
        merge(text).map_err(|fault| match (unusable(file, fault), Document::parse(text).is_err(), merge("")) {
            // Without --write, the entry would be printed in the common shape, which this file's reader may ignore.
            (error, true, Ok(entry)) => {
                Error { hint: format!("It was left as it is. Add this to it yourself: {}", entry.value()), ..error }
            }
            (error, ..) => error,
        })
    }

    /// What keeps the entry in `file` from working as it should.
    pub fn warnings(self, file: &Path) -> Vec<String> {
        match self {
            Self::Hooks => hooks::warnings(file),
            Self::Server => Vec::new(),
        }
    }
}

/// Whether `words` start this program, by whatever path or wrapper, with that subcommand.
fn runs<'a>(words: impl IntoIterator<Item = &'a str>, subcommand: &str) -> bool {
    words.into_iter().skip_while(|word| !Path::new(word).ends_with(NAME)).any(|word| word == subcommand)
}

/// The bare name if that finds this program, since the file may be shared between machines.
fn program() -> Result<PathBuf> {
    let this = std::env::current_exe().cannot(|| "find this program")?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).find_map(|directory| directory.join(NAME).canonicalize().ok());
    Ok(if found.as_ref() == Some(&this) { NAME.into() } else { this })
}

fn read(file: &Path) -> Result<String> {
    match file.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound && file.is_symlink() => {
            Err(unusable(file, "is a symlink to nothing".into()))
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
        Ok(stat) if !stat.is_file() => Err(unusable(file, "is not a regular file".into())),
        Ok(stat) if stat.len() > MAX_FILE => Err(unusable(file, format!("is larger than {} MiB", MAX_FILE >> 20))),
        _ => fs::read_to_string(file).cannot(|| format!("read {}", file.display())),
    }
}

/// Replaces the file atomically. A symlink to it stays a symlink, and the file keeps its owner and mode.
fn replace(file: &Path, content: &str) -> std::io::Result<()> {
    let Ok(file) = file.canonicalize() else {
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        return fs::write(file, content);
    };
    let old = file.metadata()?;
    let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    // Only root can give a file away, and for anyone else the content matters more.
    fchown(&new, Some(old.uid()), Some(old.gid())).ok();
    new.write_all(content.as_bytes())?;
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    Ok(new.persist(file).map(drop)?)
}

fn unusable(file: &Path, fault: String) -> Error {
    let hint = "It was left as it is. Correct it, or leave out --write and add the printed lines yourself.";
    Error::new(Code::InvalidSettings, format!("{} {fault}", file.display()), hint)
}
