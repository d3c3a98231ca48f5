//! Fills the private entry that replaces one of the person's: with its directories, so that a refused call works when it is
//! tried again, and with copies of the files that the agent may read.

use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, Mode, OFlags};
use safe_workflow_fs::{Kind, Root, Stat, WsPath, open_beneath};

use crate::error::Result;
use crate::shadows::Shadows;

/// No more of an entry's files and directories are looked at.
const MAX_ENTRIES: usize = 10_000;
/// It has an empty file for each copy, which tells that from the agent's own files.
const COPIED_DIR: &str = "copied";

/// A copy follows the real file, and goes once that is closed again. What cannot be copied is left out.
pub fn mirror(
    shadows: &Shadows,
    root: &Root,
    top: &WsPath,
    is_readable: &dyn Fn(&WsPath, &Stat) -> bool,
) -> Result<()> {
    let (Some(shadow), copied) = (shadows.get(top), shadows.dir().subdir(COPIED_DIR)?) else { return Ok(()) };
    let (own_top, mut left) = (WsPath::root().join(shadow.number.to_string()), MAX_ENTRIES);
    // `Some` if `path` is a directory to enter. The agent may have put symlinks anywhere in its own.
    let mut visit = |path: &WsPath| {
        left = left.checked_sub(1)?;
        let (real, own) = (root.stat(path).ok()??, path.rebase(top, &own_top)?);
        let above = own.parent().filter(|above| !above.is_root());
        let dir = open_beneath(shadow.dir, above.as_ref().map_or(b".", WsPath::as_bytes), OFlags::PATH).ok()?;
        if real.is_dir() {
            rustix::fs::mkdirat(dir, own.name(), Mode::from_raw_mode(real.mode & 0o777 | 0o700)).ok();
            return Some(());
        }
        let mark = format!("{}-{}", shadow.number, blake3::hash(path.as_bytes()).to_hex());
        if real.kind != Kind::File || !is_readable(path, &real) {
            if copied.has(&mark) {
                rustix::fs::unlinkat(dir, own.name(), AtFlags::empty()).ok().and(copied.remove(&mark).ok());
            }
        } else if Stat::at(&dir, own.name()).ok().is_none_or(|own| own.ctime < real.ctime || !copied.has(&mark)) {
            copied.create(&mark).ok()?;
            copy(root.open(path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?, real.mode, &dir, &own).ok();
        }
        None
    };
    if visit(top).is_some() {
        root.walk(top, |path, _| visit(path).is_some()).ok();
    }
    Ok(())
}

fn copy(source: OwnedFd, mode: u32, dir: &OwnedFd, to: &WsPath) -> std::io::Result<u64> {
    rustix::fs::unlinkat(dir, to.name(), AtFlags::empty()).ok();
    let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let copy = rustix::fs::openat(dir, to.name(), how, Mode::from_raw_mode(mode & 0o777))?;
    std::io::copy(&mut File::from(source), &mut File::from(copy))
}
