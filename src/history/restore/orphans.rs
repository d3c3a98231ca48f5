//! Lines that have left their file, where a restore cannot bring them back to it.
//!
//! The agent may have copied them first, as tools do that move a file by writing it anew. No record ties the copy to the
//! original, so it is recognised as git recognises a rename: by the lines that they share.

use rustc_hash::FxHashSet;
use safe_workflow_fs::Kind;
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Result;
use crate::history::capture::MAX_TEXT;
use crate::history::snapshot::{ObjectId, Past, When};

/// Each by its hash, with the count of its letters and digits.
type Lines = FxHashSet<(u64, usize)>;

/// As in `git blame -C`. Fewer letters and digits than this, as in an import, come together again by chance.
const MOVED: usize = 40;

pub struct Orphan {
    all: Lines,
    /// Those that are in none of the files that descend from it.
    missing: Lines,
    /// How much of those a copy has.
    least: usize,
}

impl Orphan {
    /// `None` if the real files `holders` have all of `saved`.
    pub fn new(past: &mut Past<'_>, saved: &[u8], holders: &[ObjectId]) -> Result<Option<Self>> {
        let all = lines(saved);
        let mut orphan = Some(Self { missing: all.clone(), all, least: 0 }).filter(|it| !it.all.is_empty());
        for holder in holders {
            let held = text(past, When::Now, Some(*holder))?;
            orphan = orphan.and_then(|it| it.beyond(&held));
        }
        Ok(orphan)
    }

    /// Without regard to the lines of `text`.
    pub fn beyond(self, text: &[u8]) -> Option<Self> {
        Some(Self { missing: &self.missing - &lines(text), ..self }).filter(|it| !it.missing.is_empty())
    }

    /// Without regard to a few short lines, as long as any are where they were.
    pub fn in_blocks(self) -> Self {
        Self { least: if self.missing.len() < self.all.len() { MOVED } else { 0 }, ..self }
    }

    fn is_copied_to(&self, gained: &Lines) -> bool {
        let moved = self.missing.intersection(gained).map(|(_, letters)| *letters).reduce(|sum, more| sum + more);
        moved.is_some_and(|letters| letters >= self.least)
            && 2 * self.all.intersection(gained).count() >= self.all.len().min(gained.len())
    }
}

/// `files` are the real ones that the guard has changed, each with the file that it descends from at the checkpoint.
/// Returns those that have gained an orphan's lines.
pub fn find_copies(
    past: &mut Past<'_>,
    orphans: &[Orphan],
    files: impl Iterator<Item = (ObjectId, Option<ObjectId>)>,
) -> Result<Vec<ObjectId>> {
    let mut copies = Vec::new();
    for (id, home) in files.filter(|_| !orphans.is_empty()) {
        let gained = &lines(&text(past, When::Now, Some(id))?) - &lines(&text(past, When::Older, home)?);
        copies.extend(orphans.iter().any(|orphan| orphan.is_copied_to(&gained)).then_some(id));
    }
    Ok(copies)
}

/// Whether the second has taken the place of the first, and is no edit of it.
pub fn are_unrelated(first: &[u8], second: &[u8]) -> bool {
    lines(first).is_disjoint(&lines(second))
}

/// Empty for anything but a file that is small enough to compare.
pub fn text(past: &mut Past<'_>, when: When, id: Option<ObjectId>) -> Result<Vec<u8>> {
    let Some(id) = id.filter(|id| past.kind(*id) == Kind::File) else { return Ok(Vec::new()) };
    Ok(past.bytes_at(when, id, MAX_TEXT)?.unwrap_or_default())
}

/// Blank lines and lone brackets are in every file, so they say nothing.
fn lines(text: &[u8]) -> Lines {
    let letters = |line: &[u8]| line.iter().filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()).count();
    let all = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    all.filter(|line| !line.iter().all(u8::is_ascii_punctuation)).map(|line| (xxh3_64(line), letters(line))).collect()
}
