//! Carries out a restore's operations in the real workspace. Each goes through the writer like any other change, which is what
//! makes a restore undoable, and lets the next one go on wherever this one stops.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashSet;
use rustix::fs::{AtFlags, CWD, FallocateFlags, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid, XattrFlags};
use safe_workflow_fs::{Errno, Kind, Stat, Time, WsPath, fd_path};
use safe_workflow_fuse::{Edit, Exclusion};

use super::plan::Operation;
use super::room::Room;
use super::watch::Watch;
use crate::authors::Author;
use crate::error::{Code, Context, Error, Result};
use crate::history::capture::{Preparation, SMALL_FILE, Writer};
use crate::history::journal::record::ContentId;
use crate::history::journal::room::has_room_to_spare;
use crate::history::journal::{Disk, ExtentReader, View, data_in, read_padded};
use crate::history::request::{Intent, IsScratch, RecordError};
use crate::history::snapshot::{State, chunks};
use crate::history::tree::{self, Found, READ, Tree, WRITE};

/// So many files are saved before the first of them is written over, which syncs them all.
const SAVED_AHEAD: usize = 512;

type Outcome = rustix::io::Result<()>;

pub struct Applier<'a> {
    writer: &'a Writer,
    exclusion: &'a Exclusion,
    disk: &'a Disk,
    reader: ExtentReader<'a>,
    room: Room<'a>,
    /// The file that was made last, while it is not yet whole.
    unfinished: Option<WsPath>,
    watch: Watch,
    author: Author,
}

impl<'a> Applier<'a> {
    /// `view` keeps the saved bytes in place.
    pub fn new(writer: &'a Writer, exclusion: &'a Exclusion, view: &'a View<'_>) -> Self {
        let disk = view.disk();
        let (reader, room) = (ExtentReader::new(disk), Room::new(writer, disk, &|_| false));
        Self {
            writer,
            exclusion,
            disk,
            reader,
            room,
            unfinished: None,
            watch: Watch::default(),
            author: Author::restore(None),
        }
    }

    /// Its changes count as that run's.
    pub fn for_run(self, run: Option<crate::api::RunId>) -> Self {
        Self { author: Author::restore(run), ..self }
    }

    /// On a full disk, what `redo` needs of these paths may be given up.
    pub fn expending(self, is_expendable: &'a dyn Fn(&WsPath) -> bool) -> Self {
        Self { room: Room::new(self.writer, self.disk, is_expendable), ..self }
    }

    /// Leaves a file alone unless it is one of these, as the plan saw them.
    pub fn changing_only(self, planned_for: FxHashSet<ContentId>) -> Self {
        Self { watch: Watch::new(planned_for), ..self }
    }

    /// The paths that were saved from outside after the plan was made.
    pub fn left_alone(&self) -> &BTreeSet<WsPath> {
        self.watch.left_alone()
    }

    pub fn into_notes(self) -> Vec<String> {
        self.room.into_notes()
    }

    pub(super) fn writer(&self) -> &'a Writer {
        self.writer
    }

    pub(super) fn disk(&self) -> &'a Disk {
        self.disk
    }

    pub fn tree(&self) -> &'a Tree {
        self.writer.tree()
    }

    /// `progress` is told how many operations are done.
    pub fn apply_all(
        &mut self,
        operations: &[Operation],
        is_scratch: IsScratch<'_>,
        progress: impl Fn(usize),
    ) -> Result<()> {
        // Within a stretch of amendments, each path already names the file that is meant.
        let stretches = operations.chunk_by(|one, next| one.is_amendment() && next.is_amendment());
        let mut done = 0;
        for batch in stretches.flat_map(|stretch| stretch.chunks(SAVED_AHEAD)) {
            batch.iter().filter(|_| batch.len() > 1).for_each(|operation| self.save_ahead(operation));
            for operation in batch {
                progress(done);
                self.apply(operation, is_scratch)?;
                done += 1;
            }
        }
        Ok(())
    }

    fn save_ahead(&self, operation: &Operation) {
        if let Operation::Amend { path, ranges, .. } = operation
            && !ranges.is_empty()
            && has_room_to_spare(self.disk)
            && let Ok(Some(Found { fd, stat })) = self.tree().find(path)
            && stat.kind == Kind::File
            && (1..=SMALL_FILE).contains(&stat.size)
        {
            self.writer.save_ahead(&self.author, path, fd.as_fd());
        }
    }

    fn apply(&mut self, operation: &Operation, is_scratch: IsScratch<'_>) -> Result<()> {
        let path = match operation {
            Operation::Remove { path, .. }
            | Operation::Create(path, _)
            | Operation::Amend { path, .. }
            | Operation::Touch(path) => path,
            _ => return self.carry_out(operation, is_scratch),
        };
        let found = self.tree().find(path)?;
        let may_go_on = match (operation, found.as_ref().map(|found| &found.stat)) {
            _ if self.left_alone().contains(path) => false,
            (Operation::Create(..), stat) => stat.is_none(),
            (Operation::Amend { .. } | Operation::Touch(_), None) => false,
            (_, None) => true,
            (_, Some(stat)) => {
                self.watch.begin(stat, self.unfinished.as_ref() == Some(path))
                    || matches!(operation, Operation::Touch(_))
            }
        };
        let done = if may_go_on { self.carry_out(operation, is_scratch) } else { Ok(()) };
        if self.watch.end(path, may_go_on) { done } else { Ok(()) }
    }

    fn carry_out(&mut self, operation: &Operation, is_scratch: IsScratch<'_>) -> Result<()> {
        match operation {
            Operation::Purge(path) => self.purge(path, is_scratch),
            Operation::Remove { path, alias } => self.remove(path, alias.as_ref()),
            Operation::Rename { from, to } => {
                let rename = |old: BorrowedFd<'_>, new: BorrowedFd<'_>| {
                    match rustix::fs::renameat_with(old, from.name(), new, to.name(), RenameFlags::NOREPLACE) {
                        // Network filesystems take no flags.
                        Err(Errno::INVAL) => rustix::fs::renameat(old, from.name(), new, to.name()),
                        other => other,
                    }
                };
                self.change(to, Intent::Rename { from, to, exchange: false }, |tree| tree.between(from, to, rename))
                    .inspect(|()| self.exclusion.moved(to))
            }
            Operation::Link { from, to } => {
                let link = |old: BorrowedFd<'_>, new: BorrowedFd<'_>| {
                    rustix::fs::linkat(old, from.name(), new, to.name(), AtFlags::empty())
                };
                self.change(to, Intent::Link { from, to }, |tree| tree.between(from, to, link))
                    .inspect(|()| self.exclusion.moved(to))
            }
            Operation::Create(path, state) => {
                self.unfinished = Some(path.clone());
                self.create(path, state.kind, &state.target, state.device)
            }
            Operation::Amend { path, state, ranges, base, keeps_mtime } => {
                let found = self.tree().get(path)?;
                if found.stat.kind != state.kind {
                    return Err(Errno::STALE).cannot(|| format!("restore {path}"));
                }
                let is_new = self.unfinished.take().is_some_and(|made| made == *path);
                if state.kind == Kind::File {
                    // No file is better than a part of one, which could be taken for all of it.
                    let written = self.write_content(path, &found, state, ranges, base.as_ref());
                    let is_partial = |error: &Error| is_new && error.code == Code::StoreFull;
                    if let Some(blob) =
                        written.inspect_err(|it| drop(is_partial(it).then(|| self.remove(path, None))))?
                    {
                        return self.set_attributes(path, blob.as_fd(), state, *keeps_mtime);
                    }
                }
                self.set_attributes(path, found.fd.as_fd(), state, *keeps_mtime)
            }
            Operation::Touch(path) => {
                let now = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
                let file = self.tree().get(path)?.fd;
                self.edit(path, file.as_fd(), Edit::Write(0..0), |_| best_effort(set_times(file.as_fd(), now, now)))
            }
        }
    }

    pub(super) fn change(
        &self,
        path: &WsPath,
        intent: Intent<'_>,
        mut act: impl FnMut(&Tree) -> Outcome,
    ) -> Result<()> {
        let mut preparation = Preparation::exempt();
        let mut may_forgo = matches!(intent, Intent::Edit { edit: Edit::Truncate(_), .. });
        loop {
            let intents = std::slice::from_ref(&intent);
            let (failed, is_act) = match self
                .writer
                .record(&self.author, intents, &mut preparation, &mut || act(self.tree()).map(|()| None))
            {
                Ok(Some(_)) => return Ok(()),
                Ok(None) => {
                    self.writer.prepare(&mut preparation);
                    continue;
                }
                Err(RecordError::Act(errno)) => (Err(errno).cannot(|| format!("restore {path}")), true),
                Err(RecordError::Store(error)) => (Err(error), false),
            };
            preparation = match &failed {
                Err(error) if error.code != Code::StoreFull => return failed,
                _ if self.room.make(is_act)? => Preparation::exempt(),
                _ if !is_act && std::mem::take(&mut may_forgo) && self.room.may_forgo(path)? => Preparation::forgoing(),
                _ => return failed,
            };
        }
    }

    pub fn edit(
        &self,
        path: &WsPath,
        file: BorrowedFd<'_>,
        edit: Edit,
        act: impl FnMut(&Tree) -> Outcome,
    ) -> Result<()> {
        self.edit_with(path, file, (edit, None), act)
    }

    fn edit_with(
        &self,
        path: &WsPath,
        file: BorrowedFd<'_>,
        (edit, data): (Edit, Option<&[u8]>),
        mut act: impl FnMut(&Tree) -> Outcome,
    ) -> Result<()> {
        self.change(path, Intent::Edit { path, file, edit: &edit, data }, |tree| self.watch.around(file, || act(tree)))
    }

    /// One name. A directory that has gained something meanwhile stays.
    pub fn remove(&self, path: &WsPath, alias: Option<&WsPath>) -> Result<()> {
        let Some(stat) = self.tree().stat(path)? else { return Ok(()) };
        if stat.is_dir() && !self.tree().list(path)?.is_empty() {
            return Ok(());
        }
        let intent = Intent::Remove { path, lives_on: false, alias };
        self.change(path, intent, |tree| {
            tree.in_parent(path, |dir, name| self.watch.check(&Stat::at(dir, name)?))?;
            unlink(tree, path, stat.is_dir()).inspect(|()| self.watch.forget())
        })
    }

    /// A name and all below it.
    pub fn remove_tree(&self, top: &WsPath) -> Result<()> {
        self.subtree(top, &|_, _| true)?.iter().rev().try_for_each(|(path, _)| self.remove(path, None))
    }

    /// What will not go stays, and so does its directory.
    fn purge(&self, top: &WsPath, is_scratch: IsScratch<'_>) -> Result<()> {
        for (path, is_dir) in self.subtree(top, is_scratch)?.iter().rev() {
            unlink(self.tree(), path, *is_dir).ok();
        }
        Ok(())
    }

    /// The wanted paths at and below `top`, each directory before its content, and whether each is a directory.
    fn subtree(&self, top: &WsPath, wanted: IsScratch<'_>) -> Result<Vec<(WsPath, bool)>> {
        let mut paths: Vec<_> = self.tree().stat(top)?.map(|stat| (top.clone(), stat.is_dir())).into_iter().collect();
        let mut next = 0;
        while let Some((path, is_dir)) = paths.get(next).cloned() {
            let entries = if is_dir { self.tree().list(&path)? } else { Vec::new() };
            let below = entries.into_iter().map(|entry| (path.join(entry.name), entry.kind == Kind::Directory));
            paths.extend(below.filter(|(path, is_dir)| wanted(path, *is_dir)));
            next += 1;
        }
        Ok(paths)
    }

    pub fn create(&self, path: &WsPath, kind: Kind, target: &[u8], device: u64) -> Result<()> {
        // Recovery takes a recorded name that exists for one that was made.
        let is_device = matches!(kind, Kind::CharDevice | Kind::BlockDevice);
        let refusal = match self.tree().stat(path)? {
            Some(_) => Err(Errno::EXIST),
            None if is_device && self.tree().untrusted_owner().is_some() => Err(Errno::PERM),
            None => Ok(()),
        };
        refusal.cannot(|| format!("restore {path}"))?;
        self.change(path, Intent::Create { path }, |tree| {
            tree.in_parent(path, |dir, name| match kind {
                Kind::Directory => rustix::fs::mkdirat(dir, name, Mode::RWXU),
                Kind::Symlink => rustix::fs::symlinkat(target, dir, name),
                _ => rustix::fs::mknodat(dir, name, kind.file_type(), Mode::RUSR | Mode::WUSR, device),
            })
        })
    }

    /// Recorded, because lending a permission moves the ctime.
    pub fn open_for_writing(&self, path: &WsPath, file: BorrowedFd<'_>) -> Result<File> {
        let mut opened = tree::reopen(file, OFlags::RDWR);
        if matches!(opened, Err(Errno::ACCESS)) {
            self.edit(path, file, Edit::Attributes, |tree| {
                opened = tree.lending(&[path], READ | WRITE, || tree::reopen(file, OFlags::RDWR));
                Ok(())
            })?;
        }
        opened.cannot(|| format!("restore {path}"))
    }

    /// Writes only the chunks that differ, so holes stay holes and an equal file keeps its mtime. Returns the file that
    /// has taken the place of `found`, if one has.
    fn write_content(
        &mut self,
        path: &WsPath,
        found: &Found,
        state: &State,
        ranges: &[Range<u64>],
        base: Option<&WsPath>,
    ) -> Result<Option<File>> {
        let content = &state.content;
        if ranges.is_empty() && found.stat.size == content.len() {
            return Ok(None);
        }
        let file = self.open_for_writing(path, found.fd.as_fd())?;
        let whole = content.whole().map(|source| self.reader.blob(source).map(|blob| Some(source).zip(blob)));
        if let Some((source, blob)) = whole.transpose()?.flatten()
            && self.hand_back(path, &found.stat, source, &blob)?
        {
            return Ok(Some(blob));
        }
        if found.stat.size != content.len() {
            let length = content.len();
            self.edit(path, file.as_fd(), Edit::Truncate(length), |_| rustix::fs::ftruncate(&file, length))?;
        }
        if let Some(blob) = content.whole().map(|source| self.reader.blob(source)).transpose()?.flatten() {
            let mut is_cloned = false;
            self.edit(path, file.as_fd(), Edit::Write(0..content.len()), |_| {
                is_cloned = rustix::fs::ioctl_ficlone(&file, &blob).is_ok();
                Ok(())
            })?;
            if is_cloned {
                return Ok(None);
            }
        }
        let (tree, base) = (self.tree(), base.unwrap_or(path));
        let data_of = |file: &File| data_in(file, 0..content.len()).cannot(|| format!("read {path}"));
        let needs_base = ranges != content.saved_ranges();
        let base_data = || if needs_base { data_of(&tree.open_regular(base)?) } else { Ok(Vec::new()) };
        let mut data = content.data(&mut self.reader, base_data)?;
        data_of(&file)?.into_iter().for_each(|part| data.insert(part));
        for chunk in ranges.iter().flat_map(|range| data.within(range.clone())).flat_map(chunks) {
            let read_base = |buffer: &mut [u8]| {
                read_padded(&tree.open_regular(base)?, buffer, chunk.start).cannot(|| format!("read {base}"))?;
                Ok(Vec::new())
            };
            let wanted = content.read(&mut self.reader, chunk.clone(), read_base)?;
            let mut present = vec![0; wanted.len()];
            read_padded(&file, &mut present, chunk.start).cannot(|| format!("read {path}"))?;
            if wanted != present {
                self.write(path, &file, chunk.start, &wanted)?;
            }
        }
        Ok(None)
    }

    pub fn write(&self, path: &WsPath, file: &File, offset: u64, bytes: &[u8]) -> Result<()> {
        self.edit_with(path, file.as_fd(), (Edit::Write(offset..offset + bytes.len() as u64), Some(bytes)), |_| {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let is_hole = bytes.iter().all(|byte| *byte == 0) && Stat::of(file)?.size >= offset + bytes.len() as u64;
            if is_hole && rustix::fs::fallocate(file, punch, offset, bytes.len() as u64).is_ok() {
                return Ok(());
            }
            file.write_all_at(bytes, offset).map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))
        })
    }

    /// In this order, because a new owner clears set-id bits and capabilities, and an ACL sets the mode.
    fn set_attributes(&self, path: &WsPath, file: BorrowedFd<'_>, state: &State, keeps_mtime: bool) -> Result<()> {
        let wanted = &state.attributes;
        self.edit(path, file, Edit::Attributes, |tree| {
            let stat = Stat::of(file)?;
            let (uid, gid) = (wanted.uid.filter(|uid| *uid != stat.uid), wanted.gid.filter(|gid| *gid != stat.gid));
            for (uid, gid) in [(uid, None), (None, gid)].into_iter().filter(|ids| *ids != (None, None)) {
                let (uid, gid) = (uid.map(Uid::from_raw_unchecked), gid.map(Gid::from_raw_unchecked));
                best_effort(rustix::fs::chownat(file, c"", uid, gid, AtFlags::EMPTY_PATH))?;
            }
            tree.lending(&[path], READ | WRITE, || set_xattrs(tree, file, &wanted.xattrs))?;
            let mode = tree.safe_mode(state.kind == Kind::Directory, state.mode, wanted.uid);
            if state.kind != Kind::Symlink && Stat::of(file)?.mode != mode {
                tree::chmod(file, mode)?;
            }
            let time = |time: Time| Timespec { tv_sec: time.secs, tv_nsec: time.nanos.into() };
            if keeps_mtime { Ok(()) } else { best_effort(set_times(file, time(wanted.atime), time(state.mtime))) }
        })
    }
}

fn unlink(tree: &Tree, path: &WsPath, is_dir: bool) -> Outcome {
    let flags = if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    tree.in_parent(path, |dir, name| rustix::fs::unlinkat(dir, name, flags))
}

fn set_xattrs(tree: &Tree, file: BorrowedFd<'_>, wanted: &[(Vec<u8>, Vec<u8>)]) -> Outcome {
    let (path, present) = (fd_path(&file), tree::read_xattrs(file)?);
    for (name, _) in present.iter().filter(|(name, _)| !wanted.iter().any(|(wanted, _)| wanted == name)) {
        best_effort(rustix::fs::removexattr(&path, &name[..]))?;
    }
    let is_safe =
        |name: &[u8]| tree.untrusted_owner().is_none() || name.starts_with(b"user.") || name.starts_with(b"system.");
    for (name, value) in wanted.iter().filter(|xattr| !present.contains(xattr) && is_safe(&xattr.0)) {
        best_effort(rustix::fs::setxattr(&path, &name[..], value, XattrFlags::empty()))?;
    }
    Ok(())
}

pub(super) fn set_times(file: BorrowedFd<'_>, last_access: Timespec, last_modification: Timespec) -> Outcome {
    rustix::fs::utimensat(CWD, fd_path(&file), &Timestamps { last_access, last_modification }, AtFlags::empty())
}

/// For what takes a privilege, or a filesystem's support: without it, the rest is still worth restoring.
fn best_effort(outcome: Outcome) -> Outcome {
    match outcome {
        Err(Errno::PERM | Errno::INVAL | Errno::NOTSUP) => Ok(()),
        other => other,
    }
}
