//! The workspace as it was: what differed then, as a layer over the guard's mount. What is written goes when this does.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use safe_workflow_fs::WsPath;

use super::User;
use super::layers;
use crate::error::{Context, Result};
use crate::store::layers::{MERGED, remove_layer};

const FILES: &str = "files";
/// The paths that were not there yet, each ended by a zero byte.
const GONE: &str = "gone";

/// Its directory lies among the private layers, so `gc` clears one that a killed command left.
pub struct PastLayer {
    dir: PathBuf,
    /// Keeps `gc` away. Without it, the directory is another process's.
    lock: Option<File>,
}

impl PastLayer {
    pub fn create(layers: &Path) -> Result<Self> {
        let create = || {
            fs::create_dir_all(layers)?;
            let dir = tempfile::Builder::new().prefix("past-").tempdir_in(layers)?.keep();
            fs::create_dir(dir.join(FILES)).map(|()| dir)
        };
        create().cannot(|| format!("create a directory in {}", layers.display())).and_then(Self::take_over)
    }

    pub fn take_over(dir: PathBuf) -> Result<Self> {
        let lock = File::open(&dir).and_then(|lock| lock.lock().map(|()| lock));
        Ok(Self { lock: Some(lock.cannot(|| format!("lock {}", dir.display()))?), dir })
    }

    pub fn hand_over(mut self) {
        self.lock = None;
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn files(&self) -> PathBuf {
        self.dir.join(FILES)
    }

    pub fn set_gone(&self, paths: &[WsPath]) -> Result<()> {
        let list: Vec<_> = paths.iter().flat_map(|path| [path.as_bytes(), b"\0"]).collect();
        fs::write(self.dir.join(GONE), list.concat()).cannot(|| format!("write in {}", self.dir.display()))
    }
}

impl Drop for PastLayer {
    fn drop(&mut self) {
        if self.lock.is_some() {
            remove_layer(&self.dir);
        }
    }
}

/// Mounts the layer in `dir` over `workspace`, and returns where.
pub(super) fn mount(dir: &Path, workspace: &Path, user: User) -> io::Result<PathBuf> {
    let (files, gone, merged) = (dir.join(FILES), fs::read(dir.join(GONE))?, dir.join(MERGED));
    let mount_in = |top: &Path| {
        let upper = top.join("upper");
        layers::make_upper(&upper, workspace, user)?;
        for path in gone.split(|byte| *byte == 0).filter(|path| !path.is_empty()) {
            hide(Path::new(OsStr::from_bytes(path)), &upper, &files)?;
        }
        layers::overlay(&[&files, workspace], top, &merged)
    };
    mount_in(dir).or_else(|_| mount_in(&layers::in_memory(dir)?)).map(|()| merged)
}

/// An overlay takes a device numbered 0 for a name that was removed.
fn hide(path: &Path, upper: &Path, files: &Path) -> io::Result<()> {
    let above: Vec<_> = path.ancestors().skip(1).take_while(|dir| !upper.join(dir).exists()).collect();
    for dir in above.into_iter().rev() {
        let (like, made) = (files.join(dir).metadata()?, upper.join(dir));
        fs::create_dir(&made).and_then(|()| fs::set_permissions(&made, like.permissions()))?;
        lchown(&made, Some(like.uid()), Some(like.gid())).ok();
    }
    Ok(rustix::fs::mknodat(CWD, upper.join(path), FileType::CharacterDevice, Mode::empty(), 0)?)
}
