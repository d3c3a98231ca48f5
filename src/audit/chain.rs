//! The hash chain: h(0) is zero, and h(n) = BLAKE3(h(n-1), line n with its line feed).
//!
//! Line n states h(n-1) as its last field, `prev`. So the last line alone gives the head, and one bad line does not
//! hide the state of those after it. A line with no `prev`, torn by a crash or written by the old plugin, is hashed
//! like any other, and the next line's `prev` vouches for it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use blake3::Hash;

use super::line::MAX_FIELDS;
use crate::api::AuditHead;

/// No more than this is held in memory as one line. The old plugin listed a whole tree in one.
const MAX_LINE: u64 = 64 << 20;
/// How far back from the end to look for a `prev`: the usual distance, one that spans a long line and a torn one, and
/// the whole file.
const TAILS: [u64; 3] = [8 << 10, 4 * MAX_FIELDS as u64, u64::MAX];

/// The chain after some number of bytes.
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
        Self { length: self.length + line.len() as u64, hash }
    }

    /// The chain at the last line end within the first `length` bytes, and the bytes after that.
    pub fn within(file: &File, length: u64) -> io::Result<(Self, Vec<u8>)> {
        let mut line = Vec::new();
        let mut point = Self::START;
        for tail in TAILS {
            let from = length.saturating_sub(tail);
            let mut reader = BufReader::new(file);
            reader.seek(SeekFrom::Start(from))?;
            let mut reader = reader.take(length - from);
            point = Self { length: from, ..Self::START };
            if from > 0 {
                point.length += reader.skip_until(b'\n')? as u64;
            }
            let mut is_anchored = from == 0;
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
