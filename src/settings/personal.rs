//! What the person has decided about one workspace: which content of its settings file they trust, and what they have told
//! `allow` to remember. Both lie beside their own settings file, where no clone and no confined command can put anything.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{Overrides, Settings, Source, WORKSPACE_FILE, file, invalid};
use crate::error::{Context, Result};

pub struct Personal {
    workspace: PathBuf,
    /// A settings file.
    remembered: PathBuf,
    /// A copy of the workspace's file.
    trusted: PathBuf,
}

impl Personal {
    pub fn of(workspace: &Path) -> Result<Self> {
        let user_file =
            file::user_path().ok_or_else(|| invalid("there is no home directory to keep it in", "Set HOME."))?;
        Ok(Self::beside(&user_file, workspace))
    }

    pub(super) fn beside(user_file: &Path, workspace: &Path) -> Self {
        let name = workspace.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
        let hash = blake3::hash(workspace.as_os_str().as_bytes()).to_hex();
        let stem = user_file.with_file_name("workspaces").join(format!("{name}-{}", &hash[..16]));
        let (remembered, trusted) = (stem.with_extension("toml"), stem.with_extension("trusted"));
        Self { workspace: workspace.to_owned(), remembered, trusted }
    }

    pub fn remembered_in(&self) -> &Path {
        &self.remembered
    }

    pub(super) fn trusted_text(&self) -> Option<String> {
        std::fs::read_to_string(&self.trusted).ok()
    }

    /// Trusts the workspace's file as it is now, and returns that.
    pub fn trust(&self) -> Result<String> {
        let path = self.workspace.join(WORKSPACE_FILE);
        let missing = || invalid(format!("there is no {}", path.display()), "Put the project's settings there first.");
        let text = file::read(&path, Source::WorkspaceFile)?.ok_or_else(missing)?;
        file::apply_text(&mut Settings::defaults(&self.workspace), &path, &text, Source::TrustedFile)?;
        save(&self.trusted, &text).map(|()| text)
    }

    /// Says whether any content was trusted.
    pub fn revoke(&self) -> Result<bool> {
        let was_trusted = self.trusted.exists();
        was_trusted.then(|| std::fs::remove_file(&self.trusted)).transpose().cannot(|| "revoke the trust")?;
        Ok(was_trusted)
    }

    /// Adds what a lifted refusal comes to.
    pub fn remember(&self, flags: &Overrides) -> Result<()> {
        let text = file::read(&self.remembered, Source::Remembered)?.unwrap_or_default();
        let check = |text: &str| {
            file::apply_text(&mut Settings::defaults(&self.workspace), &self.remembered, text, Source::Remembered)
        };
        check(&text)?;
        let mut table: toml::Table = text.parse().unwrap_or_default();
        // The flags' fields have the keys' names.
        for (key, value) in toml::Table::try_from(flags).unwrap_or_default() {
            match (value, table.get_mut(&key)) {
                (toml::Value::Array(new), Some(toml::Value::Array(known))) => {
                    known.retain(|entry| !new.contains(entry));
                    known.extend(new);
                }
                (toml::Value::Boolean(false), _) => {}
                (toml::Value::Array(new), _) if new.is_empty() => {}
                (value, _) => drop(table.insert(key, value)),
            }
        }
        let workspace = crate::text::line(&self.workspace.to_string_lossy()).into_owned();
        let text = format!("# What `safe-workflow allow --remember` has opened in {workspace}\n{table}");
        check(&text).and_then(|()| save(&self.remembered, &text))
    }
}

fn save(path: &Path, text: &str) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let write = || {
        std::fs::create_dir_all(dir)?;
        let draft = tempfile::NamedTempFile::new_in(dir)?;
        std::fs::write(&draft, text)?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().cannot(|| format!("write {}", path.display()))
}
