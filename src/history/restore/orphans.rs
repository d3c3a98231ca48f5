//! Saves from outside into a file that is gone now, which cannot be made again to a file of the checkpoint.
//!
//! The agent may have copied such a file before it removed it, as tools do that move a file by writing it anew. No record
//! ties the copy to the original, so it is recognised as git recognises a rename: by the lines that they share.

use rustc_hash::FxHashSet;
use safe_workflow_fs::Kind;

use crate::error::Result;
use crate::history::capture::MAX_TEXT;
use crate::history::snapshot::{ObjectId, Past, When};

/// `orphans` are what was saved. `files` are the real ones that the guard has changed, each with the file that it descends
/// from at the checkpoint. Returns those that have gained an orphan's lines.
pub fn find_copies(
    past: &mut Past<'_>,
    orphans: &[Vec<u8>],
    files: impl Iterator<Item = (ObjectId, Option<ObjectId>)>,
) -> Result<Vec<ObjectId>> {
    let (saved, mut copies): (Vec<_>, _) = (orphans.iter().map(|bytes| lines(bytes)).collect(), Vec::new());
    for (id, home) in files.filter(|_| !orphans.is_empty()) {
        let (now, then) = (text(past, When::Now, Some(id))?, text(past, When::Older, home)?);
        let gained = &lines(&now) - &lines(&then);
        let is_copied = |saved: &FxHashSet<_>| {
            let shared = saved.intersection(&gained).count();
            shared > 0 && 2 * shared >= saved.len().min(gained.len())
        };
        copies.extend(saved.iter().any(is_copied).then_some(id));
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
fn lines(text: &[u8]) -> FxHashSet<&[u8]> {
    let all = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    all.filter(|line| !line.iter().all(u8::is_ascii_punctuation)).collect()
}
