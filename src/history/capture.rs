//! From what is about to happen to the records that reverse it.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::OFlags;
use safe_workflow_fs::{Kind, Stat, WsPath};
use safe_workflow_fuse::{Edit, is_open_for_writing};
use xxhash_rust::xxh3::xxh3_64;

use super::api::Intent;
use super::blobs;
use super::coverage::{Coverage, Gain};
use super::record::{Change, Extent, FileKey, Image, Record, Seq, Stamp, Storage};
use super::recorder::Recorder;
use super::tree::{self, Found};
use super::usage::allocated;
use crate::error::{Context, Result};

/// A file up to this size is saved whole at its first write, so it can be restored whatever else happens to it.
pub const SMALL_FILE: u64 = 256 << 10;
/// A larger one is saved in blocks of this size.
const BLOCK: u64 = 16 << 10;
/// More than this goes into a blob. The kernel's largest write, aligned to blocks, is less.
const MAX_INLINE: u64 = 2 << 20;
/// A directory's move can have any number of steps, and descriptors are bounded.
const MAX_WITNESSES: usize = 32;
/// Roughly what a record takes beside its content.
const RECORD_SIZE: u64 = 256;

/// One intent, as captured.
pub struct Step<'a> {
    /// `None` if an earlier record already serves.
    pub seq: Option<Seq>,
    pub witness: Witness<'a>,
    pub gain: Gain,
}

/// How to see the file after the change.
pub enum Witness<'a> {
    Owned(OwnedFd),
    Borrowed(BorrowedFd<'a>),
    Created(&'a WsPath),
    Gone(FileKey),
}

/// A record to be, with its inline bytes.
type Captured = (Change, Vec<u8>);

impl Recorder {
    /// Writes one group to the journal, and leaves it open. Returns a step for each intent, and then one for the
    /// other file of each exchange.
    pub(super) fn capture<'a>(&mut self, intents: &[Intent<'a>]) -> Result<Vec<Step<'a>>> {
        let mut steps = Vec::with_capacity(intents.len());
        let mut partners = Vec::new();
        let mut has_begun = false;
        for (index, intent) in intents.iter().enumerate() {
            let more = index + 1 < intents.len();
            let partner = match intent {
                Intent::Rename { to, exchange: true, .. } => Some(self.tree.get(to)?),
                _ => None,
            };
            partner.as_ref().map(|partner| self.arrive_at(&partner.stat, &has_begun)).transpose()?;
            let (captured, witness) = self.capture_one(intent, index, intents.len() == 1, &mut has_begun)?;
            let mut step = Step { seq: None, witness, gain: Gain::default() };
            if let Some((change, data)) = captured {
                step.gain = Gain::of(&change);
                step.seq = Some(self.append(change, &data, more)?);
            }
            let gain = Gain::default();
            partners.extend(partner.map(|partner| Step { seq: step.seq, witness: Witness::Owned(partner.fd), gain }));
            steps.push(step);
        }
        steps.append(&mut partners);
        if has_begun {
            self.journal.flush()?;
        }
        Ok(steps)
    }

    fn append(&mut self, change: Change, data: &[u8], more: bool) -> Result<Seq> {
        self.usage.admit(RECORD_SIZE + data.len() as u64)?;
        let seq = self.journal.next_seq();
        let length = self.journal.append(Record::Change(change), data, more)?;
        self.usage.add(length);
        Ok(seq)
    }

    fn capture_one<'a>(
        &mut self,
        intent: &Intent<'a>,
        index: usize,
        is_alone: bool,
        has_begun: &mut bool,
    ) -> Result<(Option<Captured>, Witness<'a>)> {
        let plain = |change| Some((change, Vec::new()));
        let watch = |found: Found| match index < MAX_WITNESSES {
            true => Witness::Owned(found.fd),
            false => Witness::Gone(Stamp::from(&found.stat).file),
        };
        Ok(match *intent {
            Intent::Create { path } => {
                self.begin(has_begun)?;
                (plain(Change::Create { path: path.into() }), Witness::Created(path))
            }
            Intent::Link { from, to } => {
                let found = self.tree.get(from)?;
                let before = self.arrive_at(&found.stat, has_begun)?;
                self.begin(has_begun)?;
                (plain(Change::Link { path: to.into(), before }), watch(found))
            }
            Intent::Rename { from, to, exchange } => {
                let found = self.tree.get(from)?;
                let before = self.arrive_at(&found.stat, has_begun)?;
                self.begin(has_begun)?;
                let exchanged = exchange.then(|| self.tree.get(to)).transpose()?.map(|other| Stamp::from(&other.stat));
                (
                    plain(Change::Rename { from: from.into(), to: to.into(), before, exchanged }),
                    Witness::Owned(found.fd),
                )
            }
            Intent::Remove { path, lives_on, alias } => {
                let found = self.tree.get(path)?;
                let before = self.arrive_at(&found.stat, has_begun)?;
                let may_keep_inode = index == 0 && !lives_on && !before.has_other_names();
                self.begin(has_begun)?;
                let (image, data) = self.image(path, &found, may_keep_inode)?;
                let change = Change::Remove { path: path.into(), before, alias: alias.map(Into::into), image };
                let keeps_inode = change.extent().is_some_and(|extent| extent.storage == Storage::Shared);
                let witness =
                    if before.has_other_names() || keeps_inode { watch(found) } else { Witness::Gone(before.file) };
                (Some((change, data)), witness)
            }
            Intent::Edit { path, file, edit } => {
                let stat = Stat::of(file).cannot(|| format!("read {path}"))?;
                (self.edit(path, file, &stat, edit, is_alone, has_begun)?, Witness::Borrowed(file))
            }
        })
    }

    fn begin(&mut self, has_begun: &mut bool) -> Result<()> {
        if !std::mem::replace(has_begun, true) { self.journal.begin() } else { Ok(()) }
    }

    /// If something else has changed the file since the guard did, what is saved of it no longer serves.
    fn arrive_at(&mut self, stat: &Stat, has_begun: &bool) -> Result<Stamp> {
        let stamp = Stamp::from(stat);
        if let Some(tracked) = self.tracked.get(&stamp.file).filter(|tracked| !tracked.stamp.continues(&stamp)) {
            if let Some(seq) = tracked.unsettled {
                let outcome = Record::Settled(vec![(seq, tracked.stamp)]);
                match has_begun {
                    true => self.journal.append(outcome, &[], true).map(|length| self.usage.add(length))?,
                    false => self.write(outcome)?,
                }
            }
            self.tracked.remove(&stamp.file);
        }
        Ok(stamp)
    }

    fn edit(
        &mut self,
        path: &WsPath,
        file: BorrowedFd<'_>,
        stat: &Stat,
        edit: &Edit,
        is_alone: bool,
        has_begun: &mut bool,
    ) -> Result<Option<Captured>> {
        let before = self.arrive_at(stat, has_begun)?;
        let nothing = Coverage::default();
        let tracked = self.tracked.get(&before.file);
        let coverage = tracked.map_or(&nothing, |tracked| &tracked.coverage);
        let range = match edit {
            _ if stat.kind != Kind::File => None,
            Edit::Attributes => None,
            Edit::Write(range) if range.is_empty() => Some(0..0),
            _ if stat.size <= SMALL_FILE => Some(0..stat.size),
            Edit::Write(range) if range.start >= stat.size => Some(0..0),
            Edit::Write(range) => Some(range.start / BLOCK * BLOCK..range.end.min(stat.size).next_multiple_of(BLOCK)),
            Edit::Truncate(length) => Some(*length..stat.size),
        };
        let wrote = range.is_some();
        let unsaved = range.and_then(|range| coverage.needs(range, stat.size));
        let needs_attributes = coverage.needs_attributes();
        let continues = is_alone && tracked.is_some_and(|tracked| tracked.unsettled.is_some());
        if continues && unsaved.is_none() && !needs_attributes && !(wrote && coverage.needs_size()) {
            return Ok(None);
        }

        self.begin(has_begun)?;
        let attributes = needs_attributes.then(|| self.tree.attributes(path, file, stat)).transpose()?;
        let (saved, data) = match unsaved {
            Some(range) => self.save_range(path, &self.tree.reader(path, file)?, stat, range)?,
            None => (None, Vec::new()),
        };
        Ok(Some((Change::Edit { path: path.into(), before, attributes, wrote, saved }, data)))
    }

    fn image(&mut self, path: &WsPath, found: &Found, may_keep_inode: bool) -> Result<(Option<Image>, Vec<u8>)> {
        let Found { fd, stat } = found;
        let coverage = self.tracked.get(&Stamp::from(stat).file).map(|tracked| &tracked.coverage);
        if coverage.is_some_and(Coverage::is_born) {
            return Ok((None, Vec::new()));
        }
        let is_saved = coverage.is_some_and(|coverage| coverage.needs(0..stat.size, stat.size).is_none());
        let needs_content = stat.kind == Kind::File && stat.size > 0 && !is_saved;
        let reader = needs_content.then(|| self.tree.reader(path, fd.as_fd())).transpose()?;
        let attributes = self.tree.attributes(path, reader.as_ref().map_or(fd.as_fd(), File::as_fd), stat)?;
        let (saved, data) = match reader {
            None => (None, Vec::new()),
            Some(reader) => {
                match may_keep_inode.then(|| self.keep_inode(path, found, &reader)).transpose()?.flatten() {
                    Some(extent) => (Some(extent), Vec::new()),
                    None => self.save_range(path, &reader, stat, 0..stat.size)?,
                }
            }
        };
        Ok((Some(Image { attributes, target: self.tree.target(path, found)?, device: stat.rdev, saved }), data))
    }

    /// Links a large file into the store, if nothing can write to it any more. The group is still empty.
    fn keep_inode(&mut self, path: &WsPath, found: &Found, reader: &File) -> Result<Option<Extent>> {
        let stat = &found.stat;
        let is_readable = || tree::reopen(found.fd.as_fd(), OFlags::RDONLY).is_ok();
        if stat.size <= SMALL_FILE || !is_readable() || is_open_for_writing(reader) == Some(true) {
            return Ok(None);
        }
        self.usage.admit(allocated(stat) + 2 * RECORD_SIZE)?;
        // The link moves the ctime. This record accounts for that if the removal then fails, or the guard dies.
        let touch =
            Change::Edit { path: path.into(), before: stat.into(), attributes: None, wrote: false, saved: None };
        let seq = Some(self.append(touch, &[], false)?);
        self.journal.flush()?;
        self.commit();
        let seq_of_blob = self.journal.next_seq();
        self.group_blobs.push(seq_of_blob);
        let linked = blobs::link(&self.journal.disk, seq_of_blob, reader, stat.size);
        self.usage.add_blob(seq_of_blob);
        self.track(Step { seq, witness: Witness::Borrowed(found.fd.as_fd()), gain: Gain::default() });
        if matches!(linked, Ok(None)) {
            self.group_blobs.pop();
        }
        linked
    }

    fn save_range(
        &mut self,
        path: &WsPath,
        reader: &File,
        stat: &Stat,
        range: Range<u64>,
    ) -> Result<(Option<Extent>, Vec<u8>)> {
        let (offset, length) = (range.start, range.end - range.start);
        if length <= if length == stat.size { SMALL_FILE } else { MAX_INLINE } {
            let mut data = vec![0; length as usize];
            blobs::read_padded(reader, &mut data, offset).cannot(|| format!("read {path} to save it"))?;
            return Ok((Some(Extent { offset, length, storage: Storage::Inline, hash: xxh3_64(&data) }), data));
        }
        self.usage.admit(length.min(allocated(stat)) + RECORD_SIZE)?;
        let seq = self.journal.next_seq();
        self.group_blobs.push(seq);
        let saved = blobs::save(&self.journal.disk, seq, reader, range, stat.size);
        self.usage.add_blob(seq);
        Ok((Some(saved?), Vec::new()))
    }
}
