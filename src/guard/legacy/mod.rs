//! The checkpoints of dsh-safe-workflow 0.1.0, which lie in `checkpoints/` beside history's own files.
//!
//! They are only ever read, and only for the operator: they hold copies of forbidden files. Restoring one means what it
//! meant to that plugin. The files that it lists come back, those that it lists as absent go, and all else stays.

mod manifest;

use std::fs::File;
use std::io::Read;

use jiff::Timestamp;
use rustix::fs::OFlags;
use safe_workflow_fs::{Kind, Root, Stat, WsPath};

use self::manifest::{Copies, MANIFEST, Manifest};
use crate::api::{AuditHead, ChangeKind, ChangedPath, Checkpoint, CheckpointKind, Conflict, Difference, Restored};
use crate::error::{Code, Context, Error, Result};
use crate::history::{History, Imported};
use crate::settings::WORKSPACE_FILE;
use crate::store::{Store, StoreDir};
use crate::text::JsonPath;

/// How many of a checkpoint's entries a result names.
const LISTED: usize = 20;

/// The newest `limit` of them. One that cannot be read is listed too, and says so.
pub fn list(store: &StoreDir, limit: usize) -> Result<Vec<Checkpoint>> {
    let Some(checkpoints) = store.existing_subdir("checkpoints")? else { return Ok(Vec::new()) };
    // An id is the time in base 36.
    let ids = checkpoints.list()?.into_iter().rev();
    let found = ids.filter_map(|id| Some((directory_of(store, &id)?, id)));
    let describe = |(directory, id): (StoreDir, String)| match Manifest::read(&directory) {
        Ok(manifest) => {
            let entries = manifest.entries.iter().map(|entry| ChangedPath {
                path: JsonPath { path: entry.path.clone(), path_bytes: None },
                exists: entry.exists,
            });
            checkpoint(&id, manifest.label(), manifest.created_at, entries)
        }
        Err(_) => checkpoint(&id, "(damaged)", Timestamp::UNIX_EPOCH, std::iter::empty()),
    };
    Ok(found.take(limit).map(describe).collect())
}

pub fn is_checkpoint(store: &StoreDir, id: &str) -> bool {
    directory_of(store, id).is_some()
}

/// Restores those of its entries that lie at or below `paths`, or all of them. History can take it back.
pub fn restore(
    store: &Store,
    root: &Root,
    history: &History,
    id: &str,
    paths: &[WsPath],
    dry_run: bool,
    audit_head: AuditHead,
) -> Result<Restored> {
    let unknown = || Error::new(Code::UnknownCheckpoint, format!("there is no checkpoint {id}"), "Name another.");
    let directory = directory_of(store, id).ok_or_else(unknown)?;
    let (manifest, copies) = (Manifest::read(&directory)?, Copies::of(&directory)?);
    let store_path = WsPath::root().join(store.state_dir_name());
    let files = manifest.validate(&directory, id, &store_path)?;

    let (mut changes, mut conflicts, mut imported) = (Vec::new(), Vec::new(), Vec::new());
    for (path, name) in
        files.iter().filter(|(path, _)| paths.is_empty() || paths.iter().any(|top| path.starts_with(top)))
    {
        let copy = name.map(|name| copies.open(name, path)).transpose()?;
        let Some(change) = difference(root, path, copy).cannot(|| format!("read {path}"))? else { continue };
        if is_configuration(path) && !paths.iter().any(|top| path.starts_with(top) && is_configuration(top)) {
            let reason = "it configures git or the guard, so it is restored only when named".into();
            conflicts.push(Conflict { path: path.into(), reason, kept: true, sides: None });
        } else {
            changes.push(change);
            imported.push(Imported { path: path.clone(), exists: name.is_some() });
        }
    }

    let mut undo_checkpoint_id = None;
    if !dry_run && !imported.is_empty() {
        let open = |path: &WsPath| {
            let name = files.get(path).copied().flatten().unwrap_or_default();
            copies.open(name, path).map(|(file, stat)| (file, stat.mode))
        };
        let restored = history.import(id, &imported, &open, audit_head)?;
        (changes, undo_checkpoint_id) = (restored.changes, restored.undo_checkpoint_id);
    }
    let entries = changes
        .iter()
        .map(|change| ChangedPath { path: change.path.clone(), exists: change.status != ChangeKind::Deleted });
    let checkpoint = checkpoint(id, manifest.label(), manifest.created_at, entries);
    Ok(Restored {
        is_selective: false,
        checkpoint,
        undo_checkpoint_id,
        changes,
        conflicts,
        merged: Vec::new(),
        notes: Vec::new(),
    })
}

fn directory_of(store: &StoreDir, id: &str) -> Option<StoreDir> {
    let stamp = id.strip_prefix("cp-")?;
    // History's own ids are decimal, and nothing planted here may stand in for one.
    let is_old =
        stamp.bytes().all(|byte| byte.is_ascii_alphanumeric()) && stamp.bytes().any(|byte| byte.is_ascii_alphabetic());
    let directory = is_old.then(|| store.existing_subdir("checkpoints").ok()??.existing_subdir(id).ok()?)??;
    Stat::at(&directory, MANIFEST).is_ok().then_some(directory)
}

fn checkpoint(
    id: &str,
    label: &str,
    created_at: Timestamp,
    entries: impl ExactSizeIterator<Item = ChangedPath>,
) -> Checkpoint {
    Checkpoint {
        id: id.to_owned(),
        label: label.to_owned(),
        created_at,
        kind: if label.starts_with("before ") { CheckpointKind::Auto } else { CheckpointKind::Manual },
        entries_omitted: entries.len().saturating_sub(LISTED),
        entries: entries.take(LISTED).collect(),
    }
}

/// A clone cannot bring a git hook along, and a manifest in the clone must not do it either.
fn is_configuration(path: &WsPath) -> bool {
    path.components().any(|name| name.eq_ignore_ascii_case(".git") || name.eq_ignore_ascii_case(WORKSPACE_FILE))
}

/// From now to the checkpoint. `None` if they agree.
fn difference(root: &Root, path: &WsPath, copy: Option<(File, Stat)>) -> std::io::Result<Option<Difference>> {
    let (status, kind) = match (root.stat(path)?, copy) {
        (None, None) => return Ok(None),
        (None, Some(_)) => (ChangeKind::Added, Kind::File),
        (Some(now), None) => (ChangeKind::Deleted, now.kind),
        (Some(now), Some((copy, then))) => {
            let is_alike = (now.kind, now.size, now.mode) == (Kind::File, then.size, then.mode);
            if is_alike && hash(File::from(root.open(path, OFlags::RDONLY | OFlags::NONBLOCK)?))? == hash(copy)? {
                return Ok(None);
            }
            (ChangeKind::Modified, Kind::File)
        }
    };
    let kind = match kind {
        Kind::File => "file",
        Kind::Directory => "directory",
        Kind::Symlink => "symlink",
        Kind::Fifo => "fifo",
        Kind::Socket => "socket",
        _ => "device",
    };
    Ok(Some(Difference {
        folded: None,
        path: path.into(),
        status,
        kind: kind.into(),
        insertions: None,
        deletions: None,
        withheld: None,
    }))
}

fn hash(content: impl Read) -> std::io::Result<blake3::Hash> {
    Ok(blake3::Hasher::new().update_reader(content)?.finalize())
}
