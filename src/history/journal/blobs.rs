//! Large pre-images. Each is a file named after its record, and holds the saved range from its first byte.
//!
//! Two kinds of note can stand beside one. `.hash` has the hash of all its bytes, where the record has only that of
//! samples. `.lost` says that the pre-image is known to be gone, wherever it was stored.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, CWD, OFlags};
use safe_workflow_fs::{Stat, fd_path};
use xxhash_rust::xxh3::Xxh3;

use super::disk::{self, Disk};
use super::extents::Source;
use super::holes::{self, read_padded};
use super::record::{Extent, Seq, Storage};
use super::usage::size_of_file;
use crate::error::{Context, Result};

const HASH: &str = ".hash";
const LOST: &str = ".lost";
/// Begins the name of a blob that no record has taken yet.
const STAGED: &str = "staged-";
const SAMPLES: u64 = 16;
const SAMPLE_SIZE: u64 = 4096;

pub fn name(seq: Seq) -> String {
    format!("{:012}", seq.0)
}

/// A blob that no record has taken yet. It is removed when this is dropped.
pub struct StagedBlob {
    disk: Arc<Disk>,
    name: String,
    extent: Extent,
    is_lost: bool,
}

impl StagedBlob {
    fn new(disk: &Arc<Disk>, range: Range<u64>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = format!("{STAGED}{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let extent = Extent { offset: range.start, length: range.end - range.start, storage: Storage::Kept, hash: 0 };
        Self { disk: disk.clone(), name, extent, is_lost: false }
    }

    /// Keeps the inode itself. `None` if it cannot be linked, as from another filesystem.
    pub fn link(disk: &Arc<Disk>, source: &File, size: u64) -> Result<Option<Self>> {
        let mut blob = Self::new(disk, 0..size);
        if rustix::fs::linkat(CWD, fd_path(&source), &disk.blobs, &blob.name, AtFlags::SYMLINK_FOLLOW).is_err() {
            return Ok(None);
        }
        disk.usage.add(size_of_file(&disk.blobs, &blob.name));
        blob.extent.hash = hash_samples(source, size, Storage::Kept).cannot(|| "read the file to save it")?;
        Ok(Some(blob))
    }

    /// Saves `range` of a file of `size` bytes: as a reflink if it is all of it and the filesystem can, else as a copy.
    pub fn copy(disk: &Arc<Disk>, source: &File, range: Range<u64>, size: u64) -> Result<Self> {
        let mut blob = Self::new(disk, range.clone());
        let file = disk.blobs.create(&blob.name)?;
        let hash = if range == (0..size) && rustix::fs::ioctl_ficlone(&file, source).is_ok() {
            hash_samples(&file, size, Storage::Kept)
        } else {
            blob.extent.storage = Storage::Copied;
            let copy = |()| holes::hash(source, range, |at, chunk| disk::write_at(&file, chunk, at));
            file.set_len(blob.extent.length).and_then(copy)
        };
        disk.usage.add(size_of_file(&disk.blobs, &blob.name));
        blob.extent.hash = hash.cannot(|| format!("save a pre-image in {}", disk.blobs.path().display()))?;
        Ok(blob)
    }

    /// Stands for a pre-image that there is no room for.
    pub fn lost(disk: &Arc<Disk>, range: Range<u64>) -> Result<Self> {
        let mut blob = Self::new(disk, range);
        blob.is_lost = true;
        disk.blobs.create(&blob.name).map(|_| blob)
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Makes it the blob of the record `seq`.
    pub(super) fn adopt(self, seq: Seq) -> Result<()> {
        self.disk.blobs.rename(&self.name, &(name(seq) + if self.is_lost { LOST } else { "" }))
    }
}

impl Drop for StagedBlob {
    fn drop(&mut self) {
        remove(&self.disk, &self.name);
    }
}

/// A blob that will not go is an orphan, which the next `gc` removes.
pub fn remove(disk: &Disk, name: &str) {
    let size = size_of_file(&disk.blobs, name);
    if disk.blobs.remove(name).is_ok() {
        disk.usage.release(size);
    }
}

/// Removes what a dead guard had staged.
pub fn remove_staged(disk: &Disk) -> Result<()> {
    disk.blobs.list()?.iter().filter(|name| name.starts_with(STAGED)).try_for_each(|name| disk.blobs.remove(name))
}

pub fn remove_with_notes(disk: &Disk, seq: Seq) {
    ["", HASH, LOST].into_iter().for_each(|note| remove(disk, &(name(seq) + note)));
}

/// Blobs and their notes.
pub fn remove_where(disk: &Disk, unwanted: impl Fn(Seq) -> bool) -> Result<()> {
    let is_unwanted = |name: &&String| {
        let number = [HASH, LOST].iter().find_map(|note| name.strip_suffix(note)).unwrap_or(name);
        number.parse().is_ok_and(|seq| unwanted(Seq(seq)))
    };
    disk.blobs.list()?.iter().filter(is_unwanted).try_for_each(|name| disk.blobs.remove(name))
}

/// The records after `seq` that have a blob.
pub fn after(disk: &Disk, seq: Seq) -> Result<Vec<Seq>> {
    Ok(disk.blobs.list()?.iter().filter_map(|name| name.parse().ok().map(Seq)).filter(|blob| *blob > seq).collect())
}

pub fn exists(disk: &Disk, source: &Source) -> bool {
    source.extent.storage.is_blob() && Stat::at(&disk.blobs, name(source.seq)).is_ok()
}

pub fn is_lost(disk: &Disk, seq: Seq) -> bool {
    Stat::at(&disk.blobs, name(seq) + LOST).is_ok()
}

/// Notes that the pre-image is gone, and removes its blob if it has one. It works on a full disk.
pub fn give_up(disk: &Disk, seq: Seq) -> Result<()> {
    let (note, size) = (name(seq) + LOST, size_of_file(&disk.blobs, &name(seq)));
    if disk.blobs.rename(&name(seq), &note).is_ok() {
        disk.usage.release(size);
    }
    remove(disk, &(name(seq) + HASH));
    // A blob that has another name is refused here. One that has none gives its blocks back at once.
    if disk.blobs.open(&note, OFlags::WRONLY).ok().flatten().is_none_or(|file| file.set_len(0).is_err()) {
        disk.blobs.create(&note)?;
    }
    Ok(())
}

/// Fails unless `blob` is as it was saved.
pub fn check(disk: &Disk, source: &Source, blob: &File) -> Result<()> {
    let Source { seq, extent, .. } = *source;
    let doing = || format!("read {}", disk.blobs.path().join(name(seq)).display());
    let whole = if extent.storage == Storage::Copied { Some(extent.hash) } else { noted_hash(disk, source) };
    let is_intact = Stat::of(blob).cannot(doing)?.size == extent.length
        && match whole {
            Some(hash) => hash == holes::hash(blob, 0..extent.length, |_, _| Ok(())).cannot(doing)?,
            None => extent.hash == hash_samples(blob, extent.length, extent.storage).cannot(doing)?,
        };
    if is_intact { Ok(()) } else { Err(disk.damaged(&format!("blobs/{} is altered", name(seq)))) }
}

/// Hashes all bytes of a blob whose record has only the hash of samples, unless that is done already.
pub fn note_hash(disk: &Disk, source: &Source, go_on: &dyn Fn() -> Result<()>) -> Result<()> {
    let name = name(source.seq);
    if source.extent.storage == Storage::Copied || noted_hash(disk, source).is_some() {
        return Ok(());
    }
    let Some(blob) = disk.blobs.open(&name, OFlags::RDONLY)? else { return Ok(()) };
    let doing = || format!("hash {}", disk.blobs.path().join(&name).display());
    let hash = holes::hash(&blob, 0..source.extent.length, |_, _| go_on().map_err(io::Error::other));
    let hash = go_on().and(hash.cannot(doing))?;
    // After the reading, so that a write during it shows in the mtime.
    check(disk, source, &blob)?;
    // A note that a power failure tears is made again, so it needs no sync.
    let note = [hash, source.extent.hash].map(disk::encode_word).concat();
    disk::write_at(&disk.blobs.create(&(name.clone() + HASH))?, &note, 0).cannot(doing)
}

fn noted_hash(disk: &Disk, source: &Source) -> Option<u64> {
    let note = disk.blobs.read(&(name(source.seq) + HASH)).ok()??;
    let (hash, of_record) = note.split_at(note.len() / 2);
    disk::decode_word(hash).filter(|_| disk::decode_word(of_record) == Some(source.extent.hash))
}

/// Evenly spaced samples, the first and the last bytes among them. A write between them shows in the mtime.
fn hash_samples(file: &File, size: u64, storage: Storage) -> io::Result<u64> {
    let mut hasher = Xxh3::new();
    let mut sample = [0; SAMPLE_SIZE as usize];
    let last = size.saturating_sub(SAMPLE_SIZE);
    for offset in (0..SAMPLES - 1).map(|index| last / (SAMPLES - 1) * index).chain([last]) {
        read_padded(file, &mut sample, offset)?;
        hasher.update(&sample);
    }
    if storage == Storage::Kept {
        let mtime = Stat::of(file)?.mtime;
        hasher.update(&[mtime.secs, mtime.nanos.into()].map(i64::to_le_bytes).concat());
    }
    Ok(hasher.digest())
}
