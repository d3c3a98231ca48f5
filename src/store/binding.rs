//! Which workspace a store belongs to.
//!
//! A workspace is known by the inode number and birth time of its root. Both survive a move and a `git clean`, and a copy
//! or a fresh clone has others.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use safe_workflow_fs::{FileId, Root, Stat};
use serde::{Deserialize, Serialize};

use super::state_dir::{self, StateDir};
use super::{StoreDir, damaged};
use crate::error::{Context, Result};
use crate::text::JsonPath;

pub const BINDING_FILE: &str = "workspace.json";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    /// Where the workspace was last seen.
    #[serde(flatten)]
    path: JsonPath,
    state_dir_name: String,
    device: u64,
    inode: u64,
    /// In nanoseconds, or 0 on a filesystem that keeps none.
    birth: i64,
    seal: String,
}

impl Binding {
    pub fn new(state_dir: &StateDir, seal: Option<String>) -> Result<Self> {
        let FileId { dev: device, ino: inode, birth } = state_dir.workspace_stat()?.id;
        let random = || RandomState::new().hash_one(());
        let seal = seal.unwrap_or_else(|| format!("{:016x}{:016x}", random(), random()));
        Ok(Self {
            path: state_dir.workspace().into(),
            state_dir_name: state_dir.name().into(),
            device,
            inode,
            birth,
            seal,
        })
    }

    pub fn read(store: &StoreDir) -> Result<Self> {
        let found = store.read(BINDING_FILE).ok().flatten().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        found.ok_or_else(|| damaged(format!("{} is missing or damaged", store.path().join(BINDING_FILE).display())))
    }

    pub fn write(&self, store: &StoreDir) -> Result<()> {
        store.replace(BINDING_FILE, &serde_json::to_vec_pretty(self).cannot(|| "describe the workspace")?)
    }

    /// Binds the store to the workspace as it is now, and returns its seal. Only the same directory keeps the old seal.
    pub fn renew(store: &StoreDir, state_dir: &StateDir) -> Result<String> {
        let old = Self::read(store)?;
        let is_same = old.has_inode_of(state_dir.workspace_stat()?.id);
        let new = Self::new(state_dir, is_same.then(|| old.seal.clone()))?;
        // A workspace that is reached by a second path, as through a bind mount, keeps its first.
        if new != old && !(is_same && old.path != new.path && old.workspace_exists(store.path())) {
            new.write(store)?;
        }
        Ok(new.seal)
    }

    pub fn workspace(&self) -> PathBuf {
        self.path.to_os_path()
    }

    fn has_inode_of(&self, id: FileId) -> bool {
        (self.inode, self.birth) == (id.ino, id.birth)
    }

    /// Whether `store` is that of the workspace at `path`. `is_pointed_to` if that workspace's state directory names it.
    pub fn is_for(&self, store: &Path, path: &Path, id: FileId, is_pointed_to: bool) -> bool {
        // With no birth time the inode's number says little, since numbers are reused at once.
        let is_same_inode = self.has_inode_of(id) && (id.birth != 0 || is_pointed_to);
        if self.workspace() == path {
            // Some filesystems number their inodes anew at each mount, and a restored backup has new ones too.
            return is_same_inode || is_pointed_to || id.birth == 0;
        }
        // A snapshot has the same inodes on another device. So has the workspace itself, once its disk is plugged in anew.
        is_same_inode && (self.device == id.dev || !self.workspace_exists(store))
    }

    /// Where the workspace is, if it was renamed or this process is in it.
    pub fn find_moved(&self) -> Option<PathBuf> {
        let (here, old) = (std::env::current_dir().unwrap_or_default(), self.workspace());
        let beside = old.parent().and_then(|dir| dir.read_dir().ok()).into_iter().flatten().flatten();
        let is_it = |path: &PathBuf| {
            self.birth != 0 && Root::new(path).and_then(Stat::of).is_ok_and(|stat| self.has_inode_of(stat.id))
        };
        here.ancestors().map(Path::to_owned).chain(beside.map(|entry| entry.path())).find(is_it)
    }

    /// Whether the workspace is still where it was last seen. If that cannot be told, it is.
    pub fn workspace_exists(&self, store: &Path) -> bool {
        let path = self.workspace();
        if safe_workflow_fuse::mounted_at(&path).is_some() {
            return true;
        }
        match Root::new(&path).and_then(Stat::of) {
            Ok(stat) => {
                let pointer =
                    StoreDir::at(&path.join(&self.state_dir_name)).ok().and_then(|dir| state_dir::pointer(&dir));
                self.is_for(store, &path, stat.id, pointer.as_deref() == Some(store))
            }
            Err(errno) => !matches!(errno, rustix::io::Errno::NOENT | rustix::io::Errno::NOTDIR),
        }
    }
}
