//! Checking the log against its own chain, and against heads that were kept elsewhere.
//!
//! The chain alone shows a line that was edited, removed or inserted. It takes a head to show that the end was cut off,
//! or that the chain was computed anew.

use std::ops::ControlFlow;

use blake3::Hash;
use serde::Serialize;

use super::chain::{Link, stated_prev};
use super::{Reader, Record};
use crate::api::AuditHead;
use crate::error::Result;

/// A log of garbage is not answered at its own length.
const MAX_PROBLEMS: usize = 20;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub intact: bool,
    pub lines: u64,
    /// How many lines, from the first, a head vouches for. The rest have only the chain.
    pub anchored_lines: u64,
    /// Lines with no `prev` of their own: the old plugin's, and those torn by a crash.
    pub unchained_lines: u64,
    /// Lines that a full disk kept from being written.
    pub lost_lines: u64,
    pub head: AuditHead,
    pub problems: Vec<Problem>,
    pub problems_omitted: usize,
}

#[derive(Debug, Serialize)]
pub struct Problem {
    /// Where it shows, counted from 1.
    pub line: u64,
    pub message: String,
}

impl Verdict {
    fn fault(&mut self, message: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { line: self.lines, message });
        } else {
            self.problems_omitted += 1;
        }
    }
}

/// `checkpointed` is the head that history holds; read it before the log, which may be growing. `quoted` is a hash that
/// the person kept, as from a report.
pub fn verify(mut reader: Reader, checkpointed: Option<&AuditHead>, quoted: Option<Hash>) -> Result<Verdict> {
    let checkpointed = checkpointed.filter(|head| head.length > 0);
    // Heads are found by hash, not by length, so that one edit is one problem however it shifts what follows.
    let mut wanted = checkpointed.map(|head| Hash::from_hex(&head.hash).ok());
    let mut quoted = quoted.filter(|hash| *hash != Link::START.hash);
    let mut verdict = Verdict::default();
    let mut link = Link::START;
    // The first line that no later `prev` has vouched for.
    let mut doubted = 1;

    let unfinished = reader.read(|line| {
        verdict.lines += 1;
        let number = verdict.lines;
        match stated_prev(line) {
            Some(prev) if prev != link.hash => verdict.fault(mismatch(doubted, number)),
            Some(_) => {}
            None => verdict.unchained_lines += 1,
        }
        if stated_prev(line).is_some() {
            doubted = number;
        }
        match own_note(line) {
            Some(note) if note.kind == "audit/broken" => {
                verdict.fault(format!("line {number}: a guard found the log cut off or rewritten before this line"));
            }
            Some(note) if note.kind == "audit/lost" => verdict.lost_lines += note.count(),
            _ => {}
        }
        link = link.after(line);
        let is_checkpointed = wanted.take_if(|hash| *hash == Some(link.hash)).is_some();
        if quoted.take_if(|hash| *hash == link.hash).is_some() || is_checkpointed {
            verdict.anchored_lines = number;
        }
        ControlFlow::Continue(())
    })?;

    if let Some(head) = checkpointed.filter(|_| wanted.is_some()) {
        let length = link.length + unfinished as u64;
        verdict.fault(if length < head.length {
            format!("the log is cut off: it has {length} bytes, and had {} bytes at the latest checkpoint", head.length)
        } else {
            "no line has the hash that the latest checkpoint holds: the log was edited or rewritten".into()
        });
    }
    if quoted.is_some() {
        verdict.fault("no line has the given hash: the log was cut off or rewritten, or is another's".into());
    }
    Ok(Verdict { intact: verdict.problems.is_empty(), head: link.into(), ..verdict })
}

fn mismatch(doubted: u64, number: u64) -> String {
    match number - doubted {
        0 => "line 1 is not the log's first: lines before it were removed".into(),
        1 => format!("line {doubted} was edited, or lines were removed or inserted between it and line {number}"),
        _ => format!("lines {doubted} to {} were edited, or lines were removed or inserted among them", number - 1),
    }
}

/// What the writer said about the log itself. Parsing only these keeps verification as fast as hashing.
fn own_note(line: &[u8]) -> Option<Record> {
    let kind = line.splitn(3, |&byte| byte == b',').nth(1)?;
    kind.starts_with(b"\"kind\":\"audit/").then(|| Record::parse(line))?
}
