//! The hash chain: h(0) is zero, and h(n) = BLAKE3(h(n-1), line n with its line feed).
//!
//! Line n states h(n-1) as its last field, `prev`. So the last line alone gives the head, and one bad line does not
//! hide the state of those after it. A line with no `prev`, torn by a crash or written by the old plugin, is hashed
//! like any other, and the next line's `prev` vouches for it.
//!
//! A log whose beginning was dropped opens with an `audit/continued` line. That line is not hashed. It only states the
//! chain at that point, so the heads that were given out earlier stay valid.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use blake3::Hash;

use super::line::{EncodedEvent, MAX_FIELDS, parse_line};
use crate::api::{AuditHead, LogEvent};

/// No more than this is held in memory as one line. The old plugin listed a whole tree in one.
const MAX_LINE: u64 = 64 << 20;
/// How far back from the end to look for a `prev`: the usual distance, one that spans a long line and a torn one, and
/// the whole file.
const TAILS: [u64; 3] = [8 << 10, 4 * MAX_FIELDS as u64, u64::MAX];

/// The chain after some number of bytes, those that were dropped included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainPoint {
    pub length: u64,
    pub hash: Hash,
}

impl ChainPoint {
    pub const START: Self = Self { length: 0, hash: Hash::from_bytes([0; 32]) };

    pub fn after(self, line: &[u8]) -> Self {
        let prev = stated_prev(line).unwrap_or(self.hash);
        let hash = blake3::Hasher::new().update(prev.as_bytes()).update(line).finalize();
        Self { length: self.length.saturating_add(line.len() as u64), hash }
    }

    /// The chain at the last line end within the first `length` bytes of the file, and the bytes after that.
    pub fn within(file: &File, length: u64) -> io::Result<(Self, Vec<u8>)> {
        let origin = Origin::of(file)?;
        let length = length.max(origin.offset);
        let mut line = Vec::new();
        let mut point = Self::START;
        for tail in TAILS {
            let from = length.saturating_sub(tail).max(origin.offset);
            let mut reader = BufReader::new(file);
            reader.seek(SeekFrom::Start(from))?;
            let mut reader = reader.take(length - from);
            point = Self { length: origin.length_at(from), ..origin.point };
            if from > origin.offset {
                point.length += reader.skip_until(b'\n')? as u64;
            }
            let mut is_anchored = from == origin.offset;
            while read_line(&mut reader, &mut line)? {
                is_anchored |= stated_prev(&line).is_some();
                point = point.after(&line);
            }
            if is_anchored {
                break;
            }
        }
        Ok((point, line))
    }
}

/// Where the chain begins in a file.
#[derive(Clone, Copy)]
pub struct Origin {
    pub point: ChainPoint,
    /// The length of the `audit/continued` line, if there is one.
    pub offset: u64,
}

impl Origin {
    pub const WHOLE: Self = Self { point: ChainPoint::START, offset: 0 };

    pub fn of(file: &File) -> io::Result<Self> {
        let mut start = [0; 256];
        let length = file.read_at(&mut start, 0)?;
        let line = start[..length].split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
        Ok(match (parse_line(line), stated_prev(line)) {
            (Some(LogEvent::AuditContinued { bytes }), Some(hash)) if bytes < 1 << 62 => {
                Self { point: ChainPoint { length: bytes, hash }, offset: line.len() as u64 }
            }
            _ => Self::WHOLE,
        })
    }

    /// The line that opens a file which goes on from `point`.
    pub fn line_for(point: ChainPoint) -> String {
        EncodedEvent::new(&LogEvent::AuditContinued { bytes: point.length }).line(jiff::Timestamp::now(), point.hash)
    }

    /// The chain's length at an offset in the file.
    pub fn length_at(self, offset: u64) -> u64 {
        self.point.length + offset.saturating_sub(self.offset)
    }

    /// The offset in the file at which the chain has `length`. `None` if that part was dropped.
    pub fn offset_of(self, length: u64) -> Option<u64> {
        Some(length.checked_sub(self.point.length)?.saturating_add(self.offset))
    }
}

impl From<ChainPoint> for AuditHead {
    fn from(point: ChainPoint) -> Self {
        Self { length: point.length, hash: point.hash.to_hex().to_string() }
    }
}

pub fn stated_prev(line: &[u8]) -> Option<Hash> {
    let (before, hex) = line.strip_suffix(b"\"}\n")?.split_last_chunk::<64>()?;
    before.ends_with(b",\"prev\":\"").then(|| Hash::from_hex(hex).ok())?
}

/// Replaces `line` with the next one, line feed included. `false` at the end, where `line` is what lacks a line feed.
pub fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let length = reader.take(MAX_LINE).read_until(b'\n', line)?;
    Ok(line.ends_with(b"\n") || length as u64 == MAX_LINE)
}
