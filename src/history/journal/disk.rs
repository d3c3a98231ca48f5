//! The store's files: where they are, and the calls by which bytes reach them.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::{Mutex, RwLock};
use rustix::fs::OFlags;
use safe_workflow_fs::{Stat, WsPath};
use xxhash_rust::xxh3::xxh3_64;

use super::frame::{self, Fault, Frame, Scan};
use super::packs::Packs;
use super::record::Seq;
use super::usage::Usage;
use crate::error::{Code, Context, Error, Result};
use crate::store::{FORMAT_FILE, Store, StoreDir, format_line};

const HEAD_FILE: &str = "head";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SegmentId(pub u64);

impl SegmentId {
    pub fn name(self) -> String {
        format!("{:010}.log", self.0)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Only the journal's own files reach into this. To the rest of history it is a handle.
pub struct Disk {
    pub(super) checkpoints: StoreDir,
    pub(super) journal: StoreDir,
    pub(super) blobs: StoreDir,
    pub(super) packs: Packs,
    pub(super) usage: Usage,
    /// Held by a packer for all its work, since `gc` has one of its own. It comes before `upkeep`.
    pub(super) packing: Mutex<()>,
    /// Held while segments are rewritten or packs are made, by packing or by reclaiming. It comes before `retention`.
    pub(super) upkeep: Mutex<()>,
    /// Held for reading by each [`View`](super::View), and for writing while something is taken out of the store.
    /// It guards the oldest segment's id.
    pub(super) retention: RwLock<SegmentId>,
    /// The state directory's name, which no recorded path begins with.
    store_name: OsString,
}

impl Disk {
    pub fn exists(store: &Store) -> bool {
        matches!(store.existing_subdir("checkpoints"), Ok(Some(dir)) if !matches!(dir.read(FORMAT_FILE), Ok(None)))
    }

    /// Also says whether the store is new; then [`Disk::finish_creating`] must follow.
    pub(super) fn open(store: &Store, max_size: u64) -> Result<(Self, bool)> {
        let (disk, has_format) = Self::open_dirs(store, max_size)?;
        // A creation that was cut short has got no further than the first segment's header.
        if !has_format && disk.read_head().is_ok_and(|head| head > Seq(0)) {
            return Err(disk.damaged("its format file is missing"));
        }
        Ok((disk, !has_format))
    }

    /// Also says whether the store has its format file.
    pub(super) fn open_dirs(store: &Store, max_size: u64) -> Result<(Self, bool)> {
        let checkpoints = store.subdir("checkpoints")?;
        let format = checkpoints.read(FORMAT_FILE)?;
        let (journal, blobs) = (checkpoints.subdir("journal")?, checkpoints.subdir("blobs")?);
        let store_name = store.state_dir_name().into();
        let retention = RwLock::new(segments_in(&journal)?.first().copied().unwrap_or(SegmentId(1)));
        let (packs, usage) = (Packs::new(checkpoints.subdir("packs")?), Usage::new(max_size));
        let (packing, upkeep) = Default::default();
        let disk = Self { checkpoints, journal, blobs, packs, usage, packing, upkeep, retention, store_name };
        Ok((disk, format.is_some()))
    }

    pub fn finish_creating(&self) -> Result<()> {
        self.write_head(Seq(0)).and_then(|()| self.write_format())
    }

    pub(super) fn write_head(&self, seq: Seq) -> Result<()> {
        self.journal.replace(HEAD_FILE, &encode_word(seq.0))
    }

    pub(super) fn write_format(&self) -> Result<()> {
        self.checkpoints.replace(FORMAT_FILE, format_line().as_bytes())
    }

    /// Oldest first.
    pub fn segments(&self) -> Result<Vec<SegmentId>> {
        segments_in(&self.journal)
    }

    pub(super) fn is_state_dir(&self, path: &WsPath) -> bool {
        path.as_bytes() == self.store_name.as_encoded_bytes()
    }

    pub(super) fn has_segment(&self, id: SegmentId) -> bool {
        Stat::at(&self.journal, id.name()).is_ok()
    }

    /// The frame that begins at `at` in a segment's bytes, if one does that a guard could have written.
    pub(super) fn frame_at(&self, segment: &[u8], at: usize) -> Option<Frame> {
        frame::at(segment, at, &self.store_name)
    }

    pub fn open_segment(&self, id: SegmentId, flags: OFlags) -> Result<File> {
        self.journal.open(&id.name(), flags)?.ok_or_else(|| self.damaged(&format!("journal/{} is missing", id.name())))
    }

    /// Reads a segment that may end torn, up to `limit` bytes.
    pub fn scan(&self, id: SegmentId, limit: u64) -> Result<Scan> {
        let doing = || format!("read {}", self.journal.path().join(id.name()).display());
        let file = self.open_segment(id, OFlags::RDONLY)?;
        let length = Stat::of(&file).cannot(doing)?.size.min(limit);
        let scan = frame::scan(file, length, &self.store_name).cannot(doing)?;
        if scan.fault == Some(Fault::Forged) {
            let fault = format!("journal/{} holds a record that no guard wrote, at byte {}", id.name(), scan.end());
            return Err(self.damaged(&fault));
        }
        Ok(scan)
    }

    /// The last record that is known to have reached the disk. A journal that ends before it has lost something.
    pub fn read_head(&self) -> Result<Seq> {
        let bytes = self.journal.read(HEAD_FILE)?.unwrap_or_default();
        decode_word(&bytes).map(Seq).ok_or_else(|| self.damaged("journal/head is missing or altered"))
    }

    pub fn open_head(&self) -> Result<File> {
        self.journal.open(HEAD_FILE, OFlags::WRONLY)?.ok_or_else(|| self.damaged("journal/head is missing"))
    }

    pub fn damaged(&self, fault: &str) -> Error {
        damaged(self.checkpoints.path(), fault)
    }
}

pub fn damaged(checkpoints: &Path, fault: &str) -> Error {
    let message = format!("the store in {} is damaged: {fault}", checkpoints.display());
    Error::new(Code::StoreDamaged, message, "Nothing was changed. The person has to look at the store.").for_operator(
        "Nothing was changed. `safe-workflow fsck --repair` sets the damage aside, and says what was lost.",
    )
}

fn segments_in(journal: &StoreDir) -> Result<Vec<SegmentId>> {
    let parse = |name: String| name.strip_suffix(".log")?.parse().ok().map(SegmentId).filter(|id| id.name() == name);
    let mut ids: Vec<_> = journal.list()?.into_iter().filter_map(parse).collect();
    ids.sort();
    Ok(ids)
}

/// A number with its own checksum.
pub fn encode_word(number: u64) -> Vec<u8> {
    let word = number.to_le_bytes();
    [word, xxh3_64(&word).to_le_bytes()].concat()
}

pub fn decode_word(bytes: &[u8]) -> Option<u64> {
    bytes.first_chunk().map(|word| u64::from_le_bytes(*word)).filter(|number| bytes == encode_word(*number))
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    if let Err(error) = injected_fault() {
        file.write_all_at(&bytes[..bytes.len() / 2], offset)?;
        return Err(error);
    }
    file.write_all_at(bytes, offset)
}

pub fn sync(file: &File) -> io::Result<()> {
    injected_fault()?;
    file.sync_data()
}

pub fn sync_all(file: &File) -> io::Result<()> {
    injected_fault()?;
    file.sync_all()
}

/// In a debug build, `SAFE_WORKFLOW_FAIL_WRITE=N` fails the Nth write or sync of the store, and `N+` all from it on.
fn injected_fault() -> io::Result<()> {
    #[cfg(debug_assertions)]
    {
        use std::sync::LazyLock;
        use std::sync::atomic::{AtomicU64, Ordering};
        static CALLS: AtomicU64 = AtomicU64::new(0);
        static FAILING: LazyLock<Option<std::ops::RangeInclusive<u64>>> = LazyLock::new(|| {
            let setting = std::env::var("SAFE_WORKFLOW_FAIL_WRITE").ok()?;
            let first = setting.trim_end_matches('+').parse().ok()?;
            Some(first..=if setting.ends_with('+') { u64::MAX } else { first })
        });
        let call = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
        if FAILING.as_ref().is_some_and(|failing| failing.contains(&call)) {
            return Err(io::Error::other("injected fault"));
        }
    }
    Ok(())
}
