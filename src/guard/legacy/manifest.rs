//! An old checkpoint on disk: `manifest.json`, and under `files/` a copy of each file that it lists.
//!
//! It may have arrived in a cloned repository, so nothing in it is believed: not its id, its paths or where it says
//! that its copies are.

use std::collections::BTreeMap;
use std::fs::File;

use jiff::Timestamp;
use rustix::fs::OFlags;
use safe_workflow_fs::{Stat, WsPath};
use serde::Deserialize;

use crate::error::{Code, Context, Error, Result};
use crate::store::StoreDir;

pub const MANIFEST: &str = "manifest.json";
const MAX_PATH: usize = 4095;
const MAX_NAME: usize = 255;
/// The most of a manifest's own text that is repeated.
const QUOTED: usize = 200;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    #[serde(default)]
    label: String,
    #[serde(default)]
    pub created_at: Timestamp,
    pub entries: Vec<Entry>,
}

#[derive(Deserialize)]
pub struct Entry {
    pub path: String,
    pub exists: bool,
    file: Option<String>,
}

impl Manifest {
    pub fn read(directory: &StoreDir) -> Result<Self> {
        let bytes = directory.read(MANIFEST).map_err(|error| damaged(directory, &error.message))?.unwrap_or_default();
        let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
        serde_json::from_slice(json).map_err(|cause| damaged(directory, abridged(&cause.to_string())))
    }

    pub fn label(&self) -> &str {
        abridged(&self.label)
    }

    /// Each path, with the name of its copy, or `None` if it is to be deleted. One bad entry fails them all.
    pub fn validate(&self, directory: &StoreDir, id: &str, store: &WsPath) -> Result<BTreeMap<WsPath, Option<&str>>> {
        let prefix = format!("checkpoints/{id}/files/");
        let refuse = |path: &str, fault: &str| damaged(directory, &format!("{:?} {fault}", abridged(path)));
        let mut files = BTreeMap::new();
        for entry in &self.entries {
            let path = WsPath::new(entry.path.as_str()).filter(is_usable);
            let path = path.ok_or_else(|| refuse(&entry.path, "is not a path inside the workspace"))?;
            // In any letter case, for filesystems that ignore it.
            if path.components().next().is_some_and(|top| top.eq_ignore_ascii_case(store.name())) {
                return Err(refuse(&entry.path, "is in the state directory"));
            }
            let copy =
                entry.file.as_deref().and_then(|file| file.strip_prefix(&prefix)).filter(|name| !name.contains('/'));
            if entry.exists && copy.is_none() {
                return Err(refuse(&entry.path, "has no copy among the checkpoint's own files"));
            }
            if files.insert(path, copy.filter(|_| entry.exists)).is_some() {
                return Err(refuse(&entry.path, "is listed twice"));
            }
        }
        match files.keys().find(|path| path.ancestors().any(|above| files.contains_key(&above))) {
            Some(path) => Err(refuse(&path.to_string(), "lies below another entry")),
            None => Ok(files),
        }
    }
}

fn is_usable(path: &WsPath) -> bool {
    let bytes = path.as_bytes();
    !path.is_root()
        && bytes.len() <= MAX_PATH
        && !bytes.contains(&0)
        && path.components().all(|name| name.len() <= MAX_NAME)
}

/// The directory of a checkpoint's copies.
pub struct Copies<'a> {
    checkpoint: &'a StoreDir,
    files: Option<StoreDir>,
}

impl<'a> Copies<'a> {
    pub fn of(checkpoint: &'a StoreDir) -> Result<Self> {
        let files = checkpoint.existing_subdir("files").map_err(|_| damaged(checkpoint, "files is not a directory"))?;
        Ok(Self { checkpoint, files })
    }

    /// The copy has the permissions that the file had. Set-id bits are dropped.
    pub fn open(&self, name: &str, path: &WsPath) -> Result<(File, Stat)> {
        let refuse = |fault: &str| damaged(self.checkpoint, &format!("the copy of {:?} {fault}", path.to_string()));
        let file = self.files.as_ref().map_or(Ok(None), |files| files.open(name, OFlags::RDONLY));
        let file = file.map_err(|_| refuse("is not a readable, regular file"))?.ok_or_else(|| refuse("is missing"))?;
        let stat = Stat::of(&file).cannot(|| format!("read the copy of {path}"))?;
        if stat.nlink > 1 {
            return Err(refuse("is a hard link to a file elsewhere"));
        }
        Ok((file, Stat { mode: stat.mode & 0o777, ..stat }))
    }
}

fn abridged(text: &str) -> &str {
    &text[..text.floor_char_boundary(QUOTED)]
}

fn damaged(directory: &StoreDir, fault: &str) -> Error {
    let message = format!("the old checkpoint {} cannot be used: {fault}", directory.path().display());
    Error::new(
        Code::StoreDamaged,
        message,
        "Choose another checkpoint, or copy what you need from its files directory.",
    )
}
