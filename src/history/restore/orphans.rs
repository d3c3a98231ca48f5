//! Saves from outside into a file that the checkpoint does not have, and that is gone now.
//!
//! The agent may have copied such a file before it removed it, as tools do that move a file by writing it anew. No record
//! ties the copy to the original, so it is recognised as git recognises a rename: by the lines that they share.

use rustc_hash::FxHashSet;
use safe_workflow_fs::{Kind, WsPath};

use crate::error::Result;
use crate::history::capture::MAX_TEXT;
use crate::history::journal::record::Seq;
use crate::history::snapshot::{ObjectId, Past, When};

pub struct Orphan<'a> {
    pub path: &'a WsPath,
    pub version: Option<Seq>,
    /// What was saved, unless it is too large to compare.
    pub bytes: Option<Vec<u8>>,
}

type Versions = Vec<(WsPath, Seq)>;

/// `files` are the real ones that the guard has changed, each with the file that it descends from at the checkpoint.
/// Returns those that have gained an orphan's lines, and the orphans that are left only as versions.
pub fn find_copies(
    past: &mut Past<'_>,
    orphans: &[Orphan<'_>],
    files: impl Iterator<Item = (ObjectId, Option<ObjectId>)>,
) -> Result<(Vec<ObjectId>, Versions)> {
    let mut saved: Vec<_> = orphans.iter().map(|orphan| (lines(orphan.bytes.as_deref()), false)).collect();
    let mut copies = Vec::new();
    for (id, home) in files.filter(|_| !orphans.is_empty()) {
        let (now, then) = (text(past, When::Now, Some(id))?, text(past, When::Older, home)?);
        let gained = &lines(now.as_deref()) - &lines(then.as_deref());
        for (lines, is_copied) in &mut saved {
            let shared = lines.intersection(&gained).count();
            if shared > 0 && 2 * shared >= lines.len().min(gained.len()) {
                *is_copied = true;
                copies.push(id);
            }
        }
    }
    let left = orphans.iter().zip(saved).filter(|(_, (_, is_copied))| !is_copied);
    let mut versions: Vec<_> = left.filter_map(|(orphan, _)| Some((orphan.path.clone(), orphan.version?))).collect();
    versions.sort();
    Ok((copies, versions))
}

fn text(past: &mut Past<'_>, when: When, id: Option<ObjectId>) -> Result<Option<Vec<u8>>> {
    let Some(id) = id.filter(|id| past.kind(*id) == Kind::File) else { return Ok(None) };
    past.bytes(id, &past.state(when, id)?.into_owned(), MAX_TEXT)
}

/// Blank lines and lone brackets are in every file, so they say nothing.
fn lines(text: Option<&[u8]>) -> FxHashSet<&[u8]> {
    let all = text.unwrap_or_default().split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    all.filter(|line| !line.iter().all(u8::is_ascii_punctuation)).collect()
}
