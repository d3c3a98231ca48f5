//! From what is about to happen to the records that reverse it.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::OFlags;
use safe_workflow_fs::{FileId, Kind, Stat, WsPath};
use safe_workflow_fuse::{Edit, is_open_for_writing};

use super::ahead::Preparation;
use super::origins::Origins;
use super::tracked::TrackedFiles;
use crate::authors::Author;
use crate::error::{Context, Result};
use crate::history::journal::record::{Change, Extent, Image, Record, Stamp, Storage, is_git_object};
use crate::history::journal::{Coverage, Journal, Located, Saved, StagedBlob, allocated, read_padded};
use crate::history::request::Intent;
use crate::history::tree::{self, Found, Tree};

/// A file up to this size is saved whole at its first write, so it can be restored whatever else happens to it.
pub const SMALL_FILE: u64 = 256 << 10;
/// A larger one is saved in blocks of this size.
const BLOCK: u64 = 16 << 10;
/// More than this goes into a blob. The kernel's largest write, aligned to blocks, is less.
const MAX_INLINE: u64 = 2 << 20;
/// A directory's move can have any number of intents, and descriptors are bounded.
const MAX_WITNESSES: usize = 32;
/// Roughly what a record takes beside its content.
const RECORD_SIZE: u64 = 256;

/// One intent, as captured.
pub struct Captured<'a> {
    /// `None` if an earlier record already serves.
    pub record: Option<Located>,
    pub witness: Witness<'a>,
    /// The other file of an exchange.
    pub partner: Option<Witness<'a>>,
    /// The file as it was found, and once the change is made, as it was left.
    pub before: Option<Stamp>,
    pub after: Option<Stamp>,
}

/// How to see the file after the change.
pub enum Witness<'a> {
    Owned(OwnedFd),
    Borrowed(BorrowedFd<'a>),
    Created(&'a WsPath),
    /// It cannot change any more. Closing the descriptor frees its blocks, so that is left until the locks are free.
    Gone {
        file: FileId,
        _fd: Option<OwnedFd>,
    },
}

impl Witness<'_> {
    pub fn stamp(&self, tree: &Tree) -> Option<Stamp> {
        let stat = match self {
            Self::Owned(fd) => Stat::of(fd).ok(),
            Self::Borrowed(fd) => Stat::of(fd).ok(),
            Self::Created(path) => tree.stat(path).ok().flatten(),
            Self::Gone { .. } => None,
        };
        stat.as_ref().map(Stamp::from)
    }
}

/// Appends the records of one system call to the journal's open group.
pub struct Saver<'s> {
    pub tree: &'s Tree,
    pub journal: &'s mut Journal,
    pub tracked: &'s mut TrackedFiles,
    pub origins: &'s mut Origins,
    pub author: &'s Author,
    pub preparation: &'s mut Preparation,
}

impl Saver<'_> {
    /// `intent` is number `index` of `count`.
    pub fn capture<'a>(&mut self, intent: &Intent<'a>, index: usize, count: usize) -> Result<Captured<'a>> {
        let gone =
            |found: Found| Witness::Gone { file: found.stat.id, _fd: (index < MAX_WITNESSES).then_some(found.fd) };
        let watch = |found: Found| if index < MAX_WITNESSES { Witness::Owned(found.fd) } else { gone(found) };
        let mut partner = None;
        let (change, saved, witness) = match *intent {
            Intent::Create { path } => (Change::Create { path: path.clone() }, Saved::Nothing, Witness::Created(path)),
            Intent::Link { from, to } => {
                let (found, before) = self.find(from)?;
                (Change::Link { path: to.clone(), before }, Saved::Nothing, watch(found))
            }
            Intent::Rename { from, to, exchange } => {
                let (other, exchanged) = exchange.then(|| self.find(to)).transpose()?.unzip();
                let (found, before) = self.find(from)?;
                partner = other.map(|other| Witness::Owned(other.fd));
                let change = Change::Rename { from: from.clone(), to: to.clone(), before, exchanged };
                (change, Saved::Nothing, Witness::Owned(found.fd))
            }
            Intent::Remove { path, lives_on, alias } => {
                let (found, before) = self.find(path)?;
                let (image, saved) = self.image(path, &found, index == 0 && !lives_on && !before.has_other_names())?;
                let change = Change::Remove { path: path.clone(), before, alias: alias.cloned(), image };
                let keeps_inode = change.extent().is_some_and(|extent| extent.storage == Storage::Kept);
                (change, saved, if before.has_other_names() || keeps_inode { watch(found) } else { gone(found) })
            }
            Intent::Edit { path, file, edit, .. } => {
                let stat = Stat::of(file).cannot(|| format!("read {path}"))?;
                let witness = Witness::Borrowed(file);
                let Some((change, saved)) = self.edit(path, (file, stat), edit, count == 1)? else {
                    return Ok(Captured { record: None, witness, partner, before: Some((&stat).into()), after: None });
                };
                (change, saved, witness)
            }
        };
        let before = change.before().copied();
        let record = Some(self.append(change, saved, index + 1 < count)?);
        Ok(Captured { record, witness, partner, before, after: None })
    }

    fn append(&mut self, change: Change, saved: Saved, more: bool) -> Result<Located> {
        let inline = if let Saved::Inline(bytes) = &saved { bytes.len() as u64 } else { 0 };
        self.preparation.admit(self.journal, RECORD_SIZE + inline)?;
        self.origins.announce(self.journal, self.author)?;
        self.journal.append(Record::Change(change), saved, more)
    }

    fn find(&mut self, path: &WsPath) -> Result<(Found, Stamp)> {
        let found = self.tree.get(path)?;
        self.stamp_before(&found.stat).map(|stamp| (found, stamp))
    }

    /// Settles the file's last outcome first, if something else has changed it since.
    fn stamp_before(&mut self, stat: &Stat) -> Result<Stamp> {
        let stamp = Stamp::from(stat);
        match self.tracked.forget_if_changed(&stamp).map(|outcome| Record::Settled(vec![outcome])) {
            Some(settled) if self.journal.has_open_group() => {
                drop(self.journal.append(settled, Saved::Nothing, true)?)
            }
            Some(settled) => self.journal.write(settled)?,
            None => self.tracked.hand_over(stamp.file),
        }
        Ok(stamp)
    }

    /// `None` if the file's latest record serves for this edit too.
    fn edit(
        &mut self,
        path: &WsPath,
        (file, stat): (BorrowedFd<'_>, Stat),
        edit: &Edit,
        is_alone: bool,
    ) -> Result<Option<(Change, Saved)>> {
        let before = self.stamp_before(&stat)?;
        let nothing = Coverage::default();
        let coverage = self.tracked.coverage(stat.id).unwrap_or(&nothing);
        let range = match edit {
            _ if stat.kind != Kind::File => None,
            Edit::Attributes => None,
            Edit::Write(range) if range.is_empty() => Some(0..0),
            Edit::Write(range) if range.start >= stat.size && (stat.size > SMALL_FILE || coverage.is_renewed()) => {
                Some(0..0)
            }
            _ if stat.size <= SMALL_FILE => Some(0..stat.size),
            Edit::Write(range) => Some(range.start / BLOCK * BLOCK..range.end.min(stat.size).next_multiple_of(BLOCK)),
            Edit::Truncate(length) => Some(*length..stat.size),
        };
        let wrote = range.is_some();
        let unsaved = range.and_then(|range| coverage.needs(range, stat.size));
        let needs_attributes = coverage.needs_attributes();
        let is_covered = unsaved.is_none() && !needs_attributes && !(wrote && coverage.needs_size());
        if is_alone && is_covered && self.tracked.can_continue(stat.id) {
            return Ok(None);
        }

        let attributes = needs_attributes.then(|| self.tree.attributes(path, file, &stat)).transpose()?;
        let (extent, saved) = match unsaved {
            Some(range) => self.save_range(path, &self.tree.reader(path, file)?, &stat, range)?,
            None => (None, Saved::Nothing),
        };
        Ok(Some((Change::Edit { path: path.clone(), before, attributes, wrote, saved: extent }, saved)))
    }

    fn image(&mut self, path: &WsPath, found: &Found, may_keep_inode: bool) -> Result<(Option<Image>, Saved)> {
        let Found { fd, stat } = found;
        let coverage = self.tracked.coverage(stat.id).filter(|_| !is_git_object(path));
        if coverage.is_some_and(Coverage::is_born) {
            return Ok((None, Saved::Nothing));
        }
        let is_saved = coverage.is_some_and(|coverage| coverage.needs(0..stat.size, stat.size).is_none());
        let needs_content = stat.kind == Kind::File && stat.size > 0 && !is_saved;
        let reader = needs_content.then(|| self.tree.reader_of(path, found)).transpose()?;
        let attributes = self.tree.attributes(path, reader.as_ref().map_or(fd.as_fd(), File::as_fd), stat)?;
        let (extent, saved) = match reader {
            None => (None, Saved::Nothing),
            Some(reader) => match may_keep_inode.then(|| self.keep_inode(path, found, &reader)).transpose()? {
                Some(Some(blob)) => (Some(blob.extent()), Saved::Blob(blob)),
                _ => self.save_range(path, &reader, stat, 0..stat.size)?,
            },
        };
        let target = self.tree.target(path, found)?;
        Ok((Some(Image { attributes, target, device: stat.rdev, saved: extent }), saved))
    }

    /// Links a large file into the store, if nothing can write to it any more. The group is still empty.
    fn keep_inode(&mut self, path: &WsPath, found: &Found, reader: &File) -> Result<Option<StagedBlob>> {
        let stat = &found.stat;
        let is_readable = || tree::reopen(found.fd.as_fd(), OFlags::RDONLY).is_ok();
        let is_copied = self.preparation.has_copy_of(stat);
        if stat.size <= SMALL_FILE || is_copied || !is_readable() || is_open_for_writing(reader) == Some(true) {
            return Ok(None);
        }
        self.preparation.admit(self.journal, allocated(stat) + 2 * RECORD_SIZE)?;
        // The link moves the ctime. This record accounts for that if the removal then fails, or the guard dies.
        let before = stat.into();
        let touch = Change::Edit { path: path.clone(), before, attributes: None, wrote: false, saved: None };
        let record = self.append(touch, Saved::Nothing, false)?;
        self.journal.flush()?;
        self.journal.commit();
        self.origins.commit();
        let linked = StagedBlob::link(self.journal.disk(), reader, stat.size);
        self.tracked.note(Stat::of(reader).as_ref().map_or(before, Stamp::from), Some(&record), false);
        linked
    }

    fn save_range(
        &mut self,
        path: &WsPath,
        file: &File,
        stat: &Stat,
        range: Range<u64>,
    ) -> Result<(Option<Extent>, Saved)> {
        let (offset, length) = (range.start, range.end - range.start);
        if length > if length == stat.size { SMALL_FILE } else { MAX_INLINE } {
            let blob = self.preparation.blob(self.journal, (path, file, stat), range)?;
            return Ok((blob.as_ref().map(StagedBlob::extent), blob.map_or(Saved::Nothing, Saved::Blob)));
        }
        let mut bytes = vec![0; length as usize];
        read_padded(file, &mut bytes, offset).cannot(|| format!("read {path} to save it"))?;
        Ok((Some(Extent::inline(offset, &bytes)), Saved::Inline(bytes)))
    }
}
