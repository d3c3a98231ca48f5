//! Large pre-images. Each is a file named after its record, and holds the saved range from its first byte.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, CWD, OFlags, SeekFrom};
use safe_workflow_fs::{Errno, Stat, fd_path};
use xxhash_rust::xxh3::Xxh3;

use super::disk::{self, Disk};
use super::record::{Extent, Seq, Storage};
use super::usage::size_of_file;
use crate::error::{Context, Result};

pub const CHUNK: u64 = 1 << 20;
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
}

impl StagedBlob {
    fn new(disk: &Arc<Disk>, range: Range<u64>) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let name = format!("{STAGED}{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let extent = Extent { offset: range.start, length: range.end - range.start, storage: Storage::Shared, hash: 0 };
        Self { disk: disk.clone(), name, extent }
    }

    /// Keeps the inode itself. `None` if it cannot be linked, as from another filesystem.
    pub fn link(disk: &Arc<Disk>, source: &File, size: u64) -> Result<Option<Self>> {
        let mut blob = Self::new(disk, 0..size);
        if rustix::fs::linkat(CWD, fd_path(&source), &disk.blobs, &blob.name, AtFlags::SYMLINK_FOLLOW).is_err() {
            return Ok(None);
        }
        disk.usage.add(size_of_file(&disk.blobs, &blob.name));
        blob.extent.hash = hash_samples(source, size).cannot(|| "read the file to save it")?;
        Ok(Some(blob))
    }

    /// Saves `range` of a file of `size` bytes: as a reflink if it is all of it and the filesystem can, else as a copy.
    pub fn copy(disk: &Arc<Disk>, source: &File, range: Range<u64>, size: u64) -> Result<Self> {
        let mut blob = Self::new(disk, range.clone());
        let file = disk.blobs.create(&blob.name)?;
        let hash = if range == (0..size) && rustix::fs::ioctl_ficlone(&file, source).is_ok() {
            hash_samples(&file, size)
        } else {
            blob.extent.storage = Storage::Copied;
            let copy = |()| hash_chunks(source, range, |at, chunk| disk::write_at(&file, chunk, at));
            file.set_len(blob.extent.length).and_then(copy)
        };
        disk.usage.add(size_of_file(&disk.blobs, &blob.name));
        blob.extent.hash = hash.cannot(|| format!("save a pre-image in {}", disk.blobs.path().display()))?;
        Ok(blob)
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Makes it the blob of the record `seq`.
    pub(super) fn adopt(self, seq: Seq) -> Result<()> {
        self.disk.blobs.rename(&self.name, &name(seq))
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

/// Opens a record's blob, if it is there and as it was saved.
pub fn open_checked(disk: &Disk, seq: Seq, extent: &Extent) -> Result<File> {
    let doing = || format!("read {}", disk.blobs.path().join(name(seq)).display());
    let blob = open(disk, seq)?;
    let is_intact = Stat::of(&blob).cannot(doing)?.size == extent.length
        && extent.hash
            == match extent.storage {
                Storage::Shared => hash_samples(&blob, extent.length).cannot(doing)?,
                _ => hash_chunks(&blob, 0..extent.length, |_, _| Ok(())).cannot(doing)?,
            };
    if is_intact { Ok(blob) } else { Err(disk.damaged(&format!("blobs/{} is altered", name(seq)))) }
}

pub fn open(disk: &Disk, seq: Seq) -> Result<File> {
    disk.blobs.open(&name(seq), OFlags::RDONLY)?.ok_or_else(|| disk.damaged(&format!("blobs/{} is missing", name(seq))))
}

pub fn remove_where(disk: &Disk, unwanted: impl Fn(Seq) -> bool) -> Result<()> {
    let names = disk.blobs.list()?;
    names
        .iter()
        .filter(|name| name.parse().is_ok_and(|seq| unwanted(Seq(seq))))
        .try_for_each(|name| disk.blobs.remove(name))
}

/// Fills `buffer`, with zeros where the file has ended.
pub fn read_padded(file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !buffer.is_empty() {
        match file.read_at(buffer, offset)? {
            0 => break,
            read => (buffer, offset) = (&mut buffer[read..], offset + read as u64),
        }
    }
    buffer.fill(0);
    Ok(())
}

/// Hashes each chunk of `range` that is not all zeros, with its place in the range, and hands it to `each`.
/// Holes cost nothing, and the hash does not depend on where they are.
fn hash_chunks(file: &File, range: Range<u64>, mut each: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<u64> {
    let mut hasher = Xxh3::new();
    let mut buffer = vec![0; CHUNK as usize];
    let mut at = range.start;
    loop {
        at += match rustix::fs::seek(file, SeekFrom::Data(at)) {
            Ok(data) => data.saturating_sub(at) / CHUNK * CHUNK,
            Err(Errno::NXIO) => break,
            Err(errno) => return Err(errno.into()),
        };
        if at >= range.end {
            break;
        }
        let chunk = &mut buffer[..CHUNK.min(range.end - at) as usize];
        read_padded(file, chunk, at)?;
        if chunk.iter().any(|&byte| byte != 0) {
            hasher.update(&(at - range.start).to_le_bytes());
            hasher.update(chunk);
            each(at - range.start, chunk)?;
        }
        at += CHUNK;
    }
    Ok(hasher.digest())
}

/// Evenly spaced samples, the first and the last bytes among them.
fn hash_samples(file: &File, size: u64) -> io::Result<u64> {
    let mut hasher = Xxh3::new();
    let mut sample = [0; SAMPLE_SIZE as usize];
    let last = size.saturating_sub(SAMPLE_SIZE);
    for offset in (0..SAMPLES - 1).map(|index| last / (SAMPLES - 1) * index).chain([last]) {
        read_padded(file, &mut sample, offset)?;
        hasher.update(&sample);
    }
    Ok(hasher.digest())
}
