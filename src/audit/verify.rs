//! Checking the log against its own chain, and against heads that were kept elsewhere.
//!
//! The chain alone shows a line that was edited, removed or inserted. It takes a head to show that the end was cut off,
//! or that the chain was computed anew.

use std::ops::ControlFlow;

use blake3::Hash;
use serde::Serialize;

use super::chain::{ChainPoint, stated_prev};
use super::{LogReader, parse_line};
use crate::api::{AuditHead, LogEvent};
use crate::error::Result;

/// Further problems are only counted, so that a log full of garbage gets a short answer.
const MAX_PROBLEMS: usize = 20;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Integrity {
    pub intact: bool,
    pub lines: u64,
    /// How many lines, from the first, a head vouches for. The rest have only the chain.
    pub anchored_lines: u64,
    /// Lines with no `prev` of their own: the old plugin's, and those torn by a crash.
    pub unchained_lines: u64,
    /// Lines that a full disk kept from being written.
    pub lost_lines: u64,
    /// Bytes that are gone from the log's beginning, to the size limit or a repair.
    pub dropped_bytes: u64,
    /// Whether `fsck --repair` gave some of the lines a new chain.
    pub repaired: bool,
    /// The store's log is intact, and the problems are those of the workspace's copy.
    pub only_the_copy: bool,
    pub head: AuditHead,
    pub problems: Vec<IntegrityProblem>,
    pub problems_omitted: usize,
}

#[derive(Debug, Serialize)]
pub struct IntegrityProblem {
    /// Where it shows, counted from 1.
    pub line: u64,
    pub message: String,
}

impl Integrity {
    fn fault(&mut self, message: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(IntegrityProblem { line: self.lines, message });
        } else {
            self.problems_omitted += 1;
        }
    }
}

/// `checkpointed` is the head that history holds; read it before the log, which may be growing. `quoted` is a hash that
/// the person kept, as from a report.
pub fn verify(mut reader: LogReader, checkpointed: Option<&AuditHead>, quoted: Option<Hash>) -> Result<Integrity> {
    let origin = reader.origin()?;
    let checkpointed = checkpointed.filter(|head| head.length > origin.point.length);
    // Heads are found by hash, not by length, so that one edit is one problem however it shifts what follows.
    let mut wanted = checkpointed.map(|head| Hash::from_hex(&head.hash).ok());
    let mut quoted = quoted.filter(|hash| ![ChainPoint::START.hash, origin.point.hash].contains(hash));
    let mut integrity = Integrity { dropped_bytes: origin.point.length, ..Integrity::default() };
    let mut point = origin.point;
    // The first line that no later `prev` has vouched for.
    let mut unvouched = 1;

    let unfinished = reader.read(|line| {
        integrity.lines += 1;
        let number = integrity.lines;
        if number == 1 && origin.offset > 0 {
            return ControlFlow::Continue(());
        }
        if let Some(prev) = stated_prev(line) {
            if prev != point.hash {
                integrity.fault(mismatch(unvouched, number));
            }
            unvouched = number;
        } else {
            integrity.unchained_lines += 1;
        }
        match event_about_the_log(line) {
            Some(LogEvent::AuditBroken { .. }) => {
                integrity.fault(format!("line {number}: a guard found the log cut off or rewritten before this line"));
            }
            Some(LogEvent::AuditLost { count }) => integrity.lost_lines = integrity.lost_lines.saturating_add(count),
            Some(LogEvent::AuditRepaired { .. }) => integrity.repaired = true,
            _ => {}
        }
        point = point.after(line);
        let is_checkpointed = wanted.take_if(|hash| *hash == Some(point.hash)).is_some();
        if quoted.take_if(|hash| *hash == point.hash).is_some() || is_checkpointed {
            integrity.anchored_lines = number;
        }
        ControlFlow::Continue(())
    })?;

    if let Some(head) = checkpointed.filter(|_| wanted.is_some()) {
        let length = point.length + unfinished as u64;
        integrity.fault(if length < head.length {
            format!("the log is cut off: it has {length} bytes, and had {} bytes at the latest checkpoint", head.length)
        } else {
            "no line has the hash that the latest checkpoint holds: the log was edited or rewritten".into()
        });
    }
    if quoted.is_some() {
        let dropped = if origin.offset > 0 { ", or that line is among the oldest, which are gone" } else { "" };
        integrity
            .fault(format!("no line has the given hash: the log was cut off or rewritten, or is another's{dropped}"));
    }
    Ok(Integrity { intact: integrity.problems.is_empty(), head: point.into(), ..integrity })
}

/// Verifies the store's log, and if that is intact, the workspace's copy. A missing copy misleads nobody.
pub fn verify_with_copy(
    log: LogReader,
    copy: LogReader,
    checkpointed: Option<&AuditHead>,
    quoted: Option<Hash>,
) -> Result<Integrity> {
    // The copy is read first, since the log is written first.
    let copy = copy.exists().and_then(|exists| exists.then(|| verify(copy, checkpointed, None)).transpose());
    let log = verify(log, checkpointed, quoted)?;
    let mut copy = match copy {
        _ if !log.intact => return Ok(log),
        Ok(None) => return Ok(log),
        Ok(Some(copy)) => copy,
        Err(error) => {
            let mut unreadable = Integrity::default();
            unreadable.fault(error.message);
            unreadable
        }
    };
    if copy.intact
        && (copy.dropped_bytes > log.dropped_bytes || copy.head.length >= log.head.length && copy.head != log.head)
    {
        copy.fault("lines were added at its end, or removed from its beginning".into());
    }
    let Integrity { problems, problems_omitted, .. } = copy;
    Ok(Integrity {
        intact: problems.is_empty(),
        only_the_copy: !problems.is_empty(),
        problems,
        problems_omitted,
        ..log
    })
}

fn mismatch(unvouched: u64, number: u64) -> String {
    match number - unvouched {
        0 => "line 1 is not the log's first: lines before it were removed".into(),
        1 => format!("line {unvouched} was edited, or lines were removed or inserted between it and line {number}"),
        _ => format!("lines {unvouched} to {} were edited, or lines were removed or inserted among them", number - 1),
    }
}

/// What the writer said about the log itself. Parsing only these keeps verification as fast as hashing.
fn event_about_the_log(line: &[u8]) -> Option<LogEvent> {
    let kind = line.splitn(3, |&byte| byte == b',').nth(1)?;
    kind.starts_with(b"\"kind\":\"audit/").then(|| parse_line(line))?
}
