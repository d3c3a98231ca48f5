//! Copying the guard's files from one directory to another, on any filesystem.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{AtFlags, OFlags, SeekFrom};
use safe_workflow_fs::{Errno, Kind, Stat};

use super::{HELD_DIR, StoreDir};
use crate::error::{Context, Result};

/// What becomes of the source afterwards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceFate {
    Removed,
    Kept,
}

/// Copies an entry durably, with all that is below it. Only a shadow can be a symlink, so other links are left out, and
/// so are special files.
pub fn tree(from: &StoreDir, to: &StoreDir, name: &str, fate: SourceFate) -> Result<()> {
    let Ok(stat) = Stat::at(from, name) else { return Ok(()) };
    // Blobs are large and never written again, so they need no second copy. A file that has another name already must
    // keep it, since that is a reason to distrust it.
    let may_link = fate == SourceFate::Removed && (from.path().ends_with("blobs") || stat.nlink > 1);
    match stat.kind {
        Kind::File if may_link && rustix::fs::linkat(from, name, to, name, AtFlags::empty()).is_ok() => Ok(()),
        Kind::File => file(from, to, name),
        Kind::Directory => {
            let (from, to) = (from.subdir(name)?, to.subdir(name)?);
            from.list()?.iter().try_for_each(|name| tree(&from, &to, name, fate))?;
            to.sync()
        }
        Kind::Symlink if from.path().ends_with(HELD_DIR) => rustix::fs::readlinkat(from, name, Vec::new())
            .and_then(|target| rustix::fs::symlinkat(target, to, name))
            .cannot(|| format!("copy {}", from.path().join(name).display())),
        _ => Ok(()),
    }
}

/// Copies a file, if there is one, all at once.
pub fn file(from: &StoreDir, to: &StoreDir, name: &str) -> Result<()> {
    file_as(from, name, to, name)
}

pub fn file_as(from: &StoreDir, name: &str, to: &StoreDir, new_name: &str) -> Result<()> {
    let Some(source) = from.open(name, OFlags::RDONLY)? else { return Ok(()) };
    let staged = &format!("{}.new", &new_name[..new_name.floor_char_boundary(200)]);
    let copied = fill(&to.create(staged)?, &source)
        .cannot(|| format!("copy {} to {}", from.path().join(name).display(), to.path().display()));
    copied.and_then(|()| to.rename(staged, new_name)).inspect_err(|_| drop(to.remove(staged)))
}

/// Keeps holes, and the time of the last write, by which recovery tells how long a dead guard ran.
fn fill(mut target: &File, source: &File) -> io::Result<()> {
    let (stat, mut end) = (source.metadata()?, 0);
    loop {
        let start = match rustix::fs::seek(source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        end = rustix::fs::seek(source, SeekFrom::Hole(start))?;
        target.seek(io::SeekFrom::Start(start))?;
        copy_range(source, start..end, target)?;
    }
    target.set_len(stat.len())?;
    // Some shared filesystems have no modes.
    target.set_permissions(Permissions::from_mode(stat.permissions().mode() & 0o777)).ok();
    target.set_modified(stat.modified()?)?;
    target.sync_all()
}

/// Writes a range of `source` where `target` stands. It moves both files' offsets.
pub fn copy_range(mut source: &File, range: Range<u64>, mut target: &File) -> io::Result<()> {
    source.seek(io::SeekFrom::Start(range.start))?;
    io::copy(&mut source.take(range.end.saturating_sub(range.start)), &mut target).map(drop)
}
