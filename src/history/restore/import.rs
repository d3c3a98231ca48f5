//! Bringing in files that were kept elsewhere: a checkpoint of the old plugin, or a held change.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{Gid, Uid};
use safe_workflow_fs::{Kind, WsPath, fd_path};
use safe_workflow_fuse::{Edit, Exclusion};

use super::apply::Applier;
use crate::api::{AuditHead, ChangeKind, CheckpointKind, Difference, Restored};
use crate::error::{Context, Result};
use crate::history::capture::Writer;
use crate::history::journal::read_padded;
use crate::history::journal::record::RestoreNote;
use crate::history::request::Imported;
use crate::history::snapshot::chunks;
use crate::history::tree;
use crate::shadows::Content;

/// Puts files from elsewhere in place, as a restore that `redo` takes back.
pub fn import(
    writer: &Writer,
    exclusion: &Exclusion,
    label: &str,
    files: &[Imported],
    open: &dyn Fn(&WsPath) -> Result<(File, u32)>,
    audit: &AuditHead,
) -> Result<Restored> {
    exclusion.extend([WsPath::root()]);
    let before =
        writer.mark(None, CheckpointKind::BeforeRestore, &format!("before restore to {label}"), audit, |_| None)?;
    let (view, mut changes) = (writer.view(), Vec::new());
    let applier = Applier::new(writer, exclusion, &view);
    let applied = files.iter().try_for_each(|Imported { path, exists }| {
        let source = exists.then(|| open(path)).transpose()?;
        let status = match (writer.tree().stat(path)?, exists) {
            (None, false) => return Ok(()),
            (None, true) => ChangeKind::Added,
            (Some(_), true) => ChangeKind::Modified,
            (Some(_), false) => ChangeKind::Deleted,
        };
        let (kind, insertions, deletions, withheld) = (Kind::File.name().into(), None, None, None);
        changes.push(Difference { path: path.into(), status, kind, insertions, deletions, withheld, folded: None });
        applier.remove_tree(path)?;
        source.map_or(Ok(()), |(file, mode)| applier.copy_in(path, &file, mode))
    });
    super::end(writer, applied, RestoreNote::Ended { undo_point: before.id, same_as: None, redo: false }, audit)?;
    let checkpoint = super::with_entries(before.checkpoint(), &changes);
    let undo_checkpoint_id = Some(before.id.to_string());
    Ok(Restored {
        is_selective: false,
        checkpoint,
        undo_checkpoint_id,
        changes,
        conflicts: Vec::new(),
        merged: Vec::new(),
        notes: Vec::new(),
    })
}

impl Applier<'_> {
    /// Puts `content` in place of what is at `path`, durably. A directory that is not empty stays.
    pub fn put(&self, path: &WsPath, content: Option<&Content>) -> Result<()> {
        self.remove(path, None)?;
        let Some(Content { kind, mode, owner, bytes }) = content else { return Ok(()) };
        self.make_parents(path, Some(*owner))?;
        if *kind == Kind::Symlink {
            return self.create(path, *kind, bytes, 0);
        }
        let made = self.make(path, Kind::File, *mode, Some(*owner))?;
        let file = self.open_for_writing(path, made.as_fd())?;
        if !bytes.is_empty() {
            self.write(path, &file, 0, bytes)?;
        }
        file.sync_all().cannot(|| format!("write {path}"))
    }

    fn make_parents(&self, path: &WsPath, owner: Option<(u32, u32)>) -> Result<()> {
        let mut missing = Vec::new();
        for dir in path.ancestors() {
            if self.tree().stat(&dir)?.is_some_and(|stat| stat.is_dir()) {
                break;
            }
            missing.push(dir);
        }
        for dir in missing.iter().rev() {
            self.remove(dir, None)?;
            self.make(dir, Kind::Directory, 0o755, owner)?;
        }
        Ok(())
    }

    fn copy_in(&self, path: &WsPath, source: &File, mode: u32) -> Result<()> {
        self.make_parents(path, None)?;
        let made = self.make(path, Kind::File, mode & 0o777, None)?;
        let file = self.open_for_writing(path, made.as_fd())?;
        let doing = || format!("read the copy of {path}");
        for chunk in chunks(0..source.metadata().cannot(doing)?.len()) {
            let mut bytes = vec![0; (chunk.end - chunk.start) as usize];
            read_padded(source, &mut bytes, chunk.start).cannot(doing)?;
            self.write(path, &file, chunk.start, &bytes)?;
        }
        Ok(())
    }

    fn make(&self, path: &WsPath, kind: Kind, mode: u32, owner: Option<(u32, u32)>) -> Result<OwnedFd> {
        self.create(path, kind, &[], 0)?;
        let file = self.tree().get(path)?.fd;
        self.edit(path, file.as_fd(), Edit::Attributes, |tree| {
            let owner = tree.untrusted_owner().or(owner.filter(|_| rustix::process::geteuid().is_root()));
            let owner = owner.map(|(uid, gid)| (Uid::from_raw(uid), Gid::from_raw(gid)));
            owner.map_or(Ok(()), |(uid, gid)| rustix::fs::chown(fd_path(&file), Some(uid), Some(gid)))?;
            tree::chmod(&file, mode)
        })?;
        Ok(file)
    }
}
