//! The workspace's files that have changed since they were last synced.
//!
//! A checkpoint holds no content, so it survives a power failure only if the files themselves do.

use std::collections::BTreeSet;
use std::os::fd::AsFd;

use rustc_hash::FxHashSet;
use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, FileId, Kind, WsPath};

use super::record::Change;
use crate::error::{Context, Result};
use crate::history::tree::{self, Tree};

/// Syncing a whole filesystem waits for other programs' writes too, so it is only for more paths than this.
const MAX_LISTED: usize = 128;

#[derive(Default)]
pub struct Touched {
    paths: BTreeSet<WsPath>,
    /// Edited files with other names, under which their bytes live on if the listed one goes.
    shared: FxHashSet<FileId>,
    /// There were too many, or they moved with their directory.
    is_everything: bool,
}

impl Touched {
    /// What a dead guard left unsynced is not known.
    pub fn everything() -> Self {
        Self { is_everything: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && !self.is_everything
    }

    pub fn note(&mut self, change: &Change) {
        if self.is_everything {
            return;
        }
        for path in change.paths() {
            self.paths.insert(path.clone());
            self.paths.extend(path.parent().filter(|_| !matches!(change, Change::Edit { .. })));
        }
        let moves_a_directory = matches!(change, Change::Rename { before, exchanged, .. }
            if before.kind == Kind::Directory || exchanged.is_some());
        let leaves_a_name = match change {
            Change::Edit { before, .. } if before.has_other_names() => {
                self.shared.insert(before.file);
                false
            }
            Change::Remove { before, .. } => self.shared.contains(&before.file),
            _ => false,
        };
        self.is_everything = self.paths.len() > MAX_LISTED || moves_a_directory || leaves_a_name;
    }

    pub fn sync(&self, tree: &Tree) -> Result<()> {
        let doing = || "sync the workspace";
        if !self.is_everything && self.sync_each(tree).cannot(doing)? {
            return Ok(());
        }
        let root = tree.get(&WsPath::root())?;
        tree.reader(&WsPath::root(), root.fd.as_fd()).and_then(|root| rustix::fs::syncfs(root).cannot(doing))
    }

    /// False if a file cannot be opened.
    fn sync_each(&self, tree: &Tree) -> rustix::io::Result<bool> {
        let mut files = Vec::new();
        for path in &self.paths {
            let Ok(found) = tree.find(path) else { return Ok(false) };
            let Some(found) = found.filter(|found| matches!(found.stat.kind, Kind::File | Kind::Directory)) else {
                continue;
            };
            let Ok(file) = tree::reopen(found.fd.as_fd(), OFlags::RDONLY) else { return Ok(false) };
            // With all the writing begun first, the filesystem commits its own log once, and not for each file.
            if found.stat.kind == Kind::File {
                safe_workflow_fs::start_writeback(&file)?;
            }
            files.push(file);
        }
        for file in files {
            match rustix::fs::fsync(file) {
                // Some filesystems cannot sync a directory.
                Err(Errno::INVAL | Errno::NOTSUP) => {}
                synced => synced?,
            }
        }
        Ok(true)
    }
}
