//! Which objects a file of git's own names, and whether a repository has them.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::git::{hex, index as git_index};
use crate::history::snapshot::{ObjectId, Past, When};

/// A pack's index has a header, then for each first byte the count of the hashes up to it, then the hashes.
const COUNTS_AT: u64 = 8;
const HASHES_AT: u64 = COUNTS_AT + 256 * 4;

/// The hashes in an index, or in a ref, a log or other text, in hexadecimal.
pub fn named_in(file: &[u8]) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    match git_index::read(file, &mut |entry| ids.extend((!entry.is_submodule).then(|| hex(entry.id)))) {
        Ok(extensions) => ids.extend(extensions.trees.into_iter().map(hex)),
        Err(_) => {
            // What follows a tab in a log is a message.
            let lines = file.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b'\t').next());
            let words = lines.flat_map(|line| line.split(|byte| !byte.is_ascii_alphanumeric()));
            let is_hash = |word: &&[u8]| matches!(word.len(), 40 | 64) && word.iter().all(u8::is_ascii_hexdigit);
            ids.extend(words.filter(is_hash).map(|word| String::from_utf8_lossy(word).into_owned()));
        }
    }
    ids.retain(|id| id.bytes().any(|digit| digit != b'0'));
    ids
}

/// Whether the directory `objects` has the object `id` once the restore is done, or may find it in another repository.
pub fn is_present(past: &mut Past<'_>, objects: ObjectId, id: &str) -> Result<bool> {
    let mut find = |dir: &str, name: &str| match past.child(When::Older, objects, dir.as_ref())? {
        Some(dir) => past.child(When::Older, dir, name.as_ref()),
        None => Ok(None),
    };
    if find(&id[..2], &id[2..])?.is_some() || find("info", "alternates")?.is_some() {
        return Ok(true);
    }
    let (Some(packs), mut names) = (past.child(When::Older, objects, "pack".as_ref())?, BTreeSet::new()) else {
        return Ok(false);
    };
    past.collect_names(When::Older, packs, true, &mut names)?;
    for name in names.iter().filter(|name| name.as_encoded_bytes().ends_with(b".idx")) {
        if past.child(When::Older, packs, name)?.map(|index| lists(past, index, id)).transpose()? == Some(true) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn lists(past: &mut Past<'_>, index: ObjectId, id: &str) -> Result<bool> {
    let state = past.state(When::Older, index)?.into_owned();
    let mut read = |start: u64, end: u64| {
        let end = end.min(state.content.len());
        past.read(index, &state, start.min(end)..end)
    };
    let (first, length) = (u64::from_str_radix(&id[..2], 16).unwrap_or(0), id.len() as u64 / 2);
    let mut count_below = |byte: u64| -> Result<u64> {
        let count = if byte == 0 { Vec::new() } else { read(COUNTS_AT + 4 * byte - 4, COUNTS_AT + 4 * byte)? };
        Ok(count.try_into().map_or(0, u32::from_be_bytes).into())
    };
    let (start, end) = (count_below(first)?, count_below(first + 1)?);
    Ok(read(HASHES_AT + start * length, HASHES_AT + end * length)?.chunks(length as usize).any(|hash| hex(hash) == id))
}
