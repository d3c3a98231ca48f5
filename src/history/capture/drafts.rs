//! What the guard left in the files that it wrote.
//!
//! To take the agent's lines out of a file that a person has edited since, a restore needs the file as the agent left
//! it. The person's save destroys that, and can come at any instant. So each write is also made to a *draft* in memory.
//! Drafts go into the journal when a restore begins, when the guard ends, and when there are too many. So a file that is
//! written a thousand times is stored once, and a crash costs only a merge: the edit is then a conflict.

use std::io::Read;

use rustc_hash::FxHashMap;
use safe_workflow_fs::{FileId, Kind, Stat, WsPath};
use safe_workflow_fuse::Edit;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128};

use super::epoch::Epoch;
use super::large::LargeFiles;
use super::save::{Captured, SMALL_FILE};
use crate::error::Result;
use crate::history::journal::record::{Change, Extent, Record, Stamp};
use crate::history::journal::{Journal, Located, Saved};
use crate::history::request::Intent;
use crate::history::tree::Tree;

/// The largest file that can be merged.
pub const MAX_TEXT: u64 = 4 << 20;
/// A larger file that is written from start to end is hashed on the way, up to this size.
const MAX_HASHED: u64 = 64 << 20;
/// For the drafts of small files, and for those of large ones. A large file is not read again once its draft is gone.
const MAX_MEMORY: [usize; 2] = [2 << 20, 2 * (MAX_TEXT as usize + OVERHEAD)];
/// About this much is stored at a time.
const BATCH: usize = 512 << 10;
/// What a draft counts beside its bytes.
const OVERHEAD: usize = 1024;

#[derive(Default)]
pub struct Drafts {
    current: FxHashMap<FileId, Draft>,
    /// Those of files that something else has changed since.
    final_ones: Vec<Draft>,
    /// By [`Draft::class`].
    memory: [usize; 2],
    clock: u64,
    pub large: LargeFiles,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Maker {
    Call,
    /// A call that has many intents.
    Bulk,
    Restore,
}

struct Draft {
    stamp: Stamp,
    body: Body,
    /// Its path, if an edit from outside may have to be merged or told from the agent's lines. Otherwise a hash is enough.
    replaced: Option<WsPath>,
    /// History has only the parts that were written over, so the rest is of use even if it is no text.
    is_partly_saved: bool,
    touched: u64,
}

enum Body {
    Bytes(Vec<u8>),
    /// For a file that is too large to merge, or one of the many that a step unpacks.
    Hashed(Box<Xxh3Default>),
}

impl Drafts {
    /// Follows one intent of a change that was made.
    pub fn note(&mut self, tree: &Tree, epoch: &Epoch, intent: &Intent<'_>, captured: &Captured<'_>, maker: Maker) {
        let known = captured.before.and_then(|before| self.take(&before));
        let Some(after) = captured.after.filter(|after| matches!(after.kind, Kind::File | Kind::Symlink)) else {
            return;
        };
        let is_large = |before: Stamp| before.size > SMALL_FILE;
        let is_written_into = matches!(intent, Intent::Edit { edit: Edit::Write(_), .. }) && maker != Maker::Restore;
        let is_partly_saved = match &known {
            Some(draft) => draft.is_partly_saved,
            None => is_written_into && captured.before.is_some_and(is_large),
        };
        let (body, replaced) = known.map(|draft| (draft.body, draft.replaced)).unzip();
        let replaced = replaced.flatten();
        let is_text_wanted = |path: &WsPath| replaced.is_some() || epoch.is_worth_merging(path);
        let (body, path) = match *intent {
            Intent::Remove { path, .. } => {
                (body.filter(|_| captured.before.is_some_and(|it| it.has_other_names())), path)
            }
            Intent::Create { path } => ((maker != Maker::Bulk).then(|| read(tree, path, &after)).flatten(), path),
            Intent::Link { to, .. } | Intent::Rename { to, .. } => {
                (body.or_else(|| epoch.is_worth_merging(to).then(|| read(tree, to, &after))?), to)
            }
            // A restore sets the attributes last, and may have cloned the content or linked it from the store.
            Intent::Edit { path, edit: Edit::Attributes, .. } => {
                (body.or_else(|| (maker == Maker::Restore).then(|| read(tree, path, &after))?), path)
            }
            Intent::Edit { path, edit, data, .. } => {
                let size = captured.before.map_or(0, |before| before.size);
                let empty =
                    || if is_text_wanted(path) { Body::Bytes(Vec::new()) } else { Body::Hashed(Box::default()) };
                let body = body.or_else(|| (size == 0).then(empty));
                // A large file is read once for each checkpoint at most, however often its draft is dropped.
                let change = captured.record.as_ref().and_then(Located::change);
                let may_read =
                    after.size <= SMALL_FILE || matches!(change, Some(Change::Edit { attributes: Some(_), .. }));
                let edited = body.and_then(|body| body.edited(edit, data, size, after.size));
                (edited.or_else(|| may_read.then(|| read(tree, path, &after))?), path)
            }
        };
        let replaced = replaced.or_else(|| epoch.is_worth_merging(path).then(|| path.clone()));
        let body = match body {
            Some(Body::Hashed(_)) if replaced.is_some() => read(tree, path, &after).or(body),
            body => body,
        };
        if let Some(body) = body.filter(|_| after.size > 0) {
            self.clock += 1;
            let draft = Draft { stamp: after, body, replaced, is_partly_saved, touched: self.clock };
            self.memory[draft.class()] += draft.memory();
            self.final_ones.extend(self.current.insert(after.file, draft));
        } else {
            self.large.note(path, after);
        }
    }

    /// A failed edit may have been made in part.
    pub fn forget(&mut self, file: &Stamp) {
        self.take(file);
    }

    /// Takes the file's draft out, unless something else has changed the file since.
    fn take(&mut self, found: &Stamp) -> Option<Draft> {
        let draft = self.current.remove(&found.file)?;
        if !draft.stamp.continues(found) {
            self.final_ones.push(draft);
            return None;
        }
        self.memory[draft.class()] -= draft.memory();
        Some(draft)
    }

    pub fn is_over_limit(&self) -> bool {
        self.overfull_class().is_some()
    }

    fn overfull_class(&self) -> Option<usize> {
        self.memory.iter().zip(MAX_MEMORY).position(|(memory, limit)| *memory > limit)
    }

    /// Moves a batch of the oldest drafts into the journal, and says whether any are left. Those that do not fit or
    /// cannot be written are dropped. With `is_exempt`, the size limit does not apply.
    pub fn store_some(&mut self, journal: &mut Journal, is_exempt: bool) -> bool {
        let overfull = self.overfull_class();
        let due = self.current.values().filter(|draft| overfull.is_none_or(|class| class == draft.class()));
        let mut ages: Vec<_> = due.map(|draft| (draft.touched, draft.stamp.file)).collect();
        ages.sort_unstable_by_key(|(touched, _)| *touched);
        let mut batch = std::mem::take(&mut self.final_ones);
        let mut memory: usize = batch.iter().map(Draft::memory).sum();
        for (_, file) in ages {
            if memory < BATCH {
                batch.extend(self.current.remove(&file).inspect(|draft| memory += draft.memory()));
            }
        }
        batch.iter().for_each(|draft| self.memory[draft.class()] -= draft.memory());
        if let Err(error) = store(batch, journal, is_exempt) {
            tracing::debug!(%error, "how files were left could not be stored");
            journal.roll_back();
        }
        !self.current.is_empty()
    }
}

fn store(batch: Vec<Draft>, journal: &mut Journal, is_exempt: bool) -> Result<()> {
    let mut hashes = Vec::with_capacity(batch.len());
    for Draft { stamp, body, replaced, is_partly_saved, .. } in batch {
        let of = stamp.content_id();
        match body {
            Body::Hashed(hasher) => hashes.push((of, hasher.digest128())),
            Body::Bytes(bytes) => {
                hashes.push((of, xxh3_128(&bytes)));
                let is_wanted = stamp.kind == Kind::File && (is_partly_saved || !bytes.contains(&0));
                if let Some(path) =
                    replaced.filter(|_| is_wanted && (is_exempt || journal.admit(bytes.len() as u64).is_ok()))
                {
                    let record = Record::LeftText { of, path, saved: Extent::inline(0, &bytes) };
                    journal.append(record, Saved::Inline(bytes), true)?;
                }
            }
        }
    }
    if hashes.is_empty() { Ok(()) } else { journal.write(Record::LeftHashes(hashes)) }
}

/// `None` unless the file is still as `stamp` says afterwards.
fn read(tree: &Tree, path: &WsPath, stamp: &Stamp) -> Option<Body> {
    let mut bytes = Vec::new();
    if stamp.kind == Kind::Symlink {
        bytes = tree.target(path, &tree.get(path).ok()?).ok()?;
    } else if stamp.size > 0 {
        let file = (stamp.size <= MAX_TEXT).then(|| tree.open_regular(path).ok())??;
        bytes.reserve_exact(stamp.size as usize);
        (&file).take(stamp.size).read_to_end(&mut bytes).ok()?;
        Stat::of(&file).ok().filter(|stat| Stamp::from(stat) == *stamp)?;
    }
    Some(Body::Bytes(bytes))
}

impl Draft {
    fn class(&self) -> usize {
        usize::from(self.stamp.size > SMALL_FILE)
    }

    fn memory(&self) -> usize {
        OVERHEAD + if let Body::Bytes(bytes) = &self.body { bytes.capacity() } else { 0 }
    }
}

impl Body {
    /// `None` if the content after the edit is not known.
    fn edited(self, edit: &Edit, data: Option<&[u8]>, size: u64, new_size: u64) -> Option<Self> {
        let (start, data) = match edit {
            Edit::Write(range) if !range.is_empty() => (range.start, data?),
            Edit::Truncate(length) => (*length, &[][..]),
            _ => return (size == new_size).then_some(self),
        };
        let end = start.checked_add(data.len() as u64)?;
        // Any other size means a short write, or someone else's.
        if new_size != if data.is_empty() { end } else { end.max(size) } {
            return None;
        }
        match self {
            Self::Bytes(mut bytes) if new_size <= MAX_TEXT => {
                if new_size as usize > bytes.capacity() {
                    let room = (2 * bytes.capacity()).clamp(new_size as usize, MAX_TEXT as usize);
                    bytes.reserve_exact(room - bytes.len());
                }
                bytes.resize(new_size as usize, 0);
                bytes[start as usize..end as usize].copy_from_slice(data);
                Some(Self::Bytes(bytes))
            }
            body if start == size && new_size <= MAX_HASHED => {
                let (mut hasher, earlier) = match body {
                    Self::Hashed(hasher) => (hasher, Vec::new()),
                    Self::Bytes(bytes) => (Box::default(), bytes),
                };
                [&earlier[..], data].into_iter().for_each(|bytes| hasher.update(bytes));
                Some(Self::Hashed(hasher))
            }
            _ => None,
        }
    }
}
