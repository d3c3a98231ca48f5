//! How entries lie in a segment file: two lengths, a checksum, the entry, and its inline bytes.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read, Seek};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::record::{JournalEntry, Record, Storage};

const HEADER: usize = 16;
/// Neither part of a frame is longer, so a damaged length cannot exhaust memory.
pub const MAX_PART: u64 = 4 << 20;
/// Correcting an entry takes time by the square of its length.
const MAX_CORRECTED: usize = 8 << 10;

/// An entry, and where it was read.
#[derive(Clone, Debug)]
pub struct Frame {
    pub entry: JournalEntry,
    pub data_start: u64,
    pub end: u64,
}

pub fn encode(entry: &JournalEntry, data: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.extend([0; HEADER]);
    postcard::to_io(entry, &mut *out).map_err(io::Error::other)?;
    let entry_length = (out.len() - start - HEADER) as u64;
    if entry_length > MAX_PART || data.len() as u64 > MAX_PART {
        out.truncate(start);
        return Err(io::Error::other("the record is too large"));
    }
    let lengths = entry_length | (data.len() as u64) << 32;
    let checksum = xxh3_64_with_seed(&out[start + HEADER..], lengths);
    out[start..start + 8].copy_from_slice(&lengths.to_le_bytes());
    out[start + 8..start + HEADER].copy_from_slice(&checksum.to_le_bytes());
    out.extend_from_slice(data);
    Ok(())
}

/// The frames of a segment, as far as they are whole.
#[derive(Debug, Default)]
pub struct Scan {
    pub frames: Vec<Frame>,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// As a crash could leave it.
    Torn,
    /// The checksum holds, but no guard wrote this.
    Forged,
}

impl Scan {
    /// Where the whole frames end.
    pub fn end(&self) -> u64 {
        self.frames.last().map_or(0, |frame| frame.end)
    }

    /// Whether this is all of a segment that has a successor.
    pub fn is_sealed(&self) -> bool {
        self.fault.is_none() && self.frames.last().is_some_and(|frame| frame.entry.record == Record::End)
    }
}

/// Inline bytes are skipped: their hash is checked when they are used. `store` is the state directory's name.
pub fn scan(segment: impl Read + Seek, length: u64, store: &OsStr) -> io::Result<Scan> {
    let mut reader = BufReader::with_capacity(32 * 1024, segment);
    let mut scan = Scan::default();
    let mut bytes = Vec::new();
    while scan.end() < length {
        match read_frame(&mut reader, scan.end(), length, &mut bytes)? {
            Ok(frame) if is_possible(&frame, scan.frames.last(), store) => scan.frames.push(frame),
            other => {
                scan.fault = Some(other.err().unwrap_or(Fault::Forged));
                break;
            }
        }
    }
    Ok(scan)
}

fn read_frame(
    reader: &mut BufReader<impl Read + Seek>,
    start: u64,
    length: u64,
    bytes: &mut Vec<u8>,
) -> io::Result<Result<Frame, Fault>> {
    if length - start < HEADER as u64 {
        return Ok(Err(Fault::Torn));
    }
    let mut words = [[0; 8]; 2];
    reader.read_exact(words.as_flattened_mut())?;
    let [lengths, checksum] = words.map(u64::from_le_bytes);
    let (entry_length, data_length) = (lengths & 0xffff_ffff, lengths >> 32);
    let data_start = start + HEADER as u64 + entry_length;
    let end = data_start + data_length;
    if entry_length > MAX_PART || data_length > MAX_PART || end > length {
        return Ok(Err(Fault::Torn));
    }
    bytes.resize(entry_length as usize, 0);
    reader.read_exact(bytes)?;
    if xxh3_64_with_seed(bytes, lengths) != checksum {
        return Ok(Err(Fault::Torn));
    }
    reader.seek_relative(data_length as i64)?;
    Ok(postcard::from_bytes(bytes).map(|entry| Frame { entry, data_start, end }).or(Err(Fault::Forged)))
}

fn is_possible(frame: &Frame, previous: Option<&Frame>, store: &OsStr) -> bool {
    is_possible_alone(frame, store)
        && matches!(frame.entry.record, Record::Header { .. }) == previous.is_none()
        && previous.is_none_or(|previous| previous.entry.seq < frame.entry.seq)
}

fn is_possible_alone(frame: &Frame, store: &OsStr) -> bool {
    let record = &frame.entry.record;
    let inline = record.extent().filter(|extent| extent.storage == Storage::Inline);
    inline.map_or(0, |extent| extent.length) == frame.end - frame.data_start
        && !matches!(record, Record::Change(change) if !change.is_possible(store))
}

/// The frame that begins at `start`, wherever that is in the segment.
pub fn at(segment: &[u8], start: usize, store: &OsStr) -> Option<Frame> {
    let (entry, data_length) = whole_entry(&segment[start..])?;
    let data_start = (start + HEADER + entry.len()) as u64;
    let frame = Frame { entry: postcard::from_bytes(entry).ok()?, data_start, end: data_start + data_length };
    Some(frame).filter(|frame| is_possible_alone(frame, store))
}

/// The entry of the frame at the start of `bytes`, if its checksum holds, and the length of its inline bytes.
fn whole_entry(bytes: &[u8]) -> Option<(&[u8], u64)> {
    let (lengths, rest) = bytes.split_first_chunk().map(|(word, rest)| (u64::from_le_bytes(*word), rest))?;
    let (checksum, rest) = rest.split_first_chunk().map(|(word, rest)| (u64::from_le_bytes(*word), rest))?;
    let (entry_length, data_length) = (lengths & 0xffff_ffff, lengths >> 32);
    let fits = entry_length.max(data_length) <= MAX_PART && entry_length + data_length <= rest.len() as u64;
    let entry = fits.then(|| &rest[..entry_length as usize])?;
    (xxh3_64_with_seed(entry, lengths) == checksum).then_some((entry, data_length))
}

/// Finds the one byte of the frame at the start of `bytes` whose change makes its checksum hold, and changes it.
pub fn correct_one_byte(bytes: &mut [u8]) -> bool {
    let Some(length) = bytes.first_chunk().map(|word| u32::from_le_bytes(*word) as usize) else { return false };
    let searched = HEADER + if length <= MAX_CORRECTED { length } else { 0 };
    for at in 0..searched.min(bytes.len()) {
        let original = bytes[at];
        for value in (0..=u8::MAX).filter(|value| *value != original) {
            bytes[at] = value;
            if whole_entry(bytes).is_some() {
                return true;
            }
        }
        bytes[at] = original;
    }
    false
}
