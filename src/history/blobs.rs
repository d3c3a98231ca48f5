//! Large pre-images. Each is a file named after its record, and holds the saved range from its first byte.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{AtFlags, CWD, OFlags, SeekFrom};
use safe_workflow_fs::{Errno, Stat, fd_path};
use xxhash_rust::xxh3::Xxh3;

use super::disk::{self, Disk};
use super::record::{Extent, Seq, Storage};
use crate::error::{Context, Result};

pub const CHUNK: u64 = 1 << 20;
const SAMPLES: u64 = 16;
const SAMPLE_SIZE: u64 = 4096;

pub fn name(seq: Seq) -> String {
    format!("{:012}", seq.0)
}

/// Keeps the inode itself. `None` if it cannot be linked, as from another filesystem.
pub fn link(disk: &Disk, seq: Seq, source: &File, size: u64) -> Result<Option<Extent>> {
    disk.blobs.remove(&name(seq))?;
    if rustix::fs::linkat(CWD, fd_path(&source), &disk.blobs, name(seq), AtFlags::SYMLINK_FOLLOW).is_err() {
        return Ok(None);
    }
    let hash = hash_samples(source, size).cannot(|| "read the file to save it")?;
    Ok(Some(Extent { offset: 0, length: size, storage: Storage::Shared, hash }))
}

/// Saves `range` of a file of `size` bytes: as a reflink if it is all of it and the filesystem can, else as a copy.
pub fn save(disk: &Disk, seq: Seq, source: &File, range: Range<u64>, size: u64) -> Result<Extent> {
    let doing = || format!("save a pre-image in {}", disk.blobs.path().display());
    let blob = disk.blobs.create(&name(seq))?;
    let (offset, length) = (range.start, range.end - range.start);
    if length == size && rustix::fs::ioctl_ficlone(&blob, source).is_ok() {
        return Ok(Extent { offset, length, storage: Storage::Shared, hash: hash_samples(&blob, size).cannot(doing)? });
    }
    blob.set_len(length).cannot(doing)?;
    let hash = hash_chunks(source, range, |at, chunk| disk::write_at(&blob, chunk, at)).cannot(doing)?;
    Ok(Extent { offset, length, storage: Storage::Copied, hash })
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
