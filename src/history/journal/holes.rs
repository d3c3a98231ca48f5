//! Reading files without paying for their holes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use safe_workflow_fs::{Errno, Stat};
use xxhash_rust::xxh3::Xxh3;

use super::usage::allocated;

/// How much of a file is held in memory at a time.
pub const CHUNK: u64 = 1 << 20;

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

/// The parts of `range` that are not holes, in order.
pub fn data_in(file: &File, range: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    // Looking for a hole that is not there can take as long as the file is.
    let stat = Stat::of(file)?;
    if allocated(&stat) == stat.size {
        return Ok(std::iter::once(range.start..range.end.min(stat.size)).filter(|all| !all.is_empty()).collect());
    }
    let (mut data, mut at) = (Vec::new(), range.start);
    while at < range.end {
        match seek(file, SeekFrom::Data(at)).and_then(|start| Ok(start..seek(file, SeekFrom::Hole(start))?)) {
            Ok(part) if part.start < range.end => {
                at = part.end.max(part.start + 1).min(range.end);
                data.push(part.start..at);
            }
            Ok(_) | Err(Errno::NXIO) => break,
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(data)
}

/// Hashes each [`CHUNK`] of `range` that is not all zeros, with its place in the range. So the hash does not depend on
/// where the holes are. `each` is given the parts that were read, with their places.
pub fn hash(file: &File, range: Range<u64>, mut each: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<u64> {
    let (mut hasher, mut buffer) = (Xxh3::new(), vec![0; CHUNK.min(range.end - range.start) as usize]);
    let mut data = data_in(file, range.clone())?.into_iter().peekable();
    while let Some(first) = data.peek() {
        let start = first.start - (first.start - range.start) % CHUNK;
        let end = range.end.min(start.saturating_add(CHUNK));
        let chunk = &mut buffer[..(end - start) as usize];
        if first.start > start || first.end < end {
            chunk.fill(0);
        }
        let mut has_data = false;
        while let Some(part) = data.peek_mut().filter(|part| part.start < end) {
            let bytes = &mut chunk[(part.start - start) as usize..(part.end.min(end) - start) as usize];
            read_padded(file, bytes, part.start)?;
            if bytes.iter().any(|byte| *byte != 0) {
                has_data = true;
                each(part.start - range.start, bytes)?;
            }
            part.start = end;
            data.next_if(|part| part.end <= end);
        }
        if has_data {
            hasher.update(&(start - range.start).to_le_bytes());
            hasher.update(chunk);
        }
    }
    Ok(hasher.digest())
}
