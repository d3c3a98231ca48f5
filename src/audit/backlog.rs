//! Lines that are chained but not yet in the file.
//!
//! Bytes leave the backlog in order and only once the file has taken them, so a write that a full disk cuts short is
//! simply continued later. When the backlog itself is full, lines are dropped before they join the chain, and an
//! `audit/lost` line says how many.

use std::io::{self, Write};

use jiff::Timestamp;

use super::chain::ChainPoint;
use super::line::EncodedEvent;
use crate::api::LogEvent;

pub const MAX_BACKLOG: usize = 8 << 20;

pub struct Backlog {
    bytes: Vec<u8>,
    /// The chain with all of `bytes` in it.
    end: ChainPoint,
    /// The chain when `bytes` was last empty.
    written: ChainPoint,
    lost: u64,
}

impl Backlog {
    /// Continues a file that holds `torn` after `point`. The torn line is ended and kept.
    pub fn new(point: ChainPoint, mut torn: Vec<u8>) -> Self {
        let mut backlog = Self { bytes: Vec::new(), end: point, written: point, lost: 0 };
        if !torn.is_empty() {
            torn.push(b'\n');
            backlog.bytes.push(b'\n');
            backlog.end = point.after(&torn);
            backlog.push(Timestamp::now(), &EncodedEvent::new(&LogEvent::AuditTorn { bytes: torn.len() - 1 }));
        }
        backlog
    }

    pub fn push(&mut self, at: Timestamp, event: &EncodedEvent) {
        if self.bytes.len() >= MAX_BACKLOG || self.lost > 0 {
            self.lost += 1;
            return;
        }
        let line = event.line(at, self.end.hash);
        self.end = self.end.after(line.as_bytes());
        self.bytes.extend_from_slice(line.as_bytes());
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// A line end that is in the file.
    pub fn written(&self) -> ChainPoint {
        self.written
    }

    pub fn write_to(&mut self, mut file: impl Write) -> io::Result<()> {
        while !self.bytes.is_empty() {
            match file.write(&self.bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(taken) => drop(self.bytes.drain(..taken)),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
            if self.bytes.is_empty() {
                self.written = self.end;
                if let count @ 1.. = std::mem::take(&mut self.lost) {
                    self.push(Timestamp::now(), &EncodedEvent::new(&LogEvent::AuditLost { count }));
                }
            }
        }
        Ok(())
    }
}
