//! Judges a change to one of git's files by the content that it would leave.

use std::os::fd::AsFd;

use safe_workflow_fs::{Errno, Kind, WsPath};
use safe_workflow_fuse::{Edit, Mutation};

use super::rejection::{Judged, Rejection};
use crate::rules::Rules;
use crate::rules::git::Format;
use crate::secrets;
use crate::shadows::{Content, MAX_SIZE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Harmless,
    /// It must not replace the real file as it is, but can be held: it lacks that file's tokens, or is a rebase's list.
    ToHold,
    Harmful,
}

/// `old` is what the file at `path` has now, if it exists.
pub fn examine(
    rules: &Rules,
    mutation: &Mutation<'_>,
    path: &WsPath,
    format: Format,
    old: Option<Content>,
) -> Judged<Finding> {
    let old = old.map(|old| old.bytes).unwrap_or_default();
    // Git replaces these whole. A shell's `>` would empty one before its write is refused.
    let is_cut = matches!(mutation, Mutation::Edit { edit: Edit::Truncate(size), .. } if *size < old.len() as u64);
    if is_cut && (format.is_settings() || format == Format::CommonDir) {
        return Ok(Finding::Harmful);
    }
    let Some(new) = content_after(mutation, path, &old)? else { return Ok(Finding::Harmful) };
    let shown = if format.is_settings() { secrets::mask(&old, b"") } else { old.clone() };
    let replaces = matches!(mutation, Mutation::Rename { to, exchange: false, .. } if *to == path);
    Ok(
        match format.is_harmless(&shown, &new, rules.settings().workspace.as_os_str().as_encoded_bytes()) || new == old
        {
            true if shown != old && replaces => Finding::ToHold,
            true => Finding::Harmless,
            false if replaces && matches!(format, Format::List | Format::Options) => Finding::ToHold,
            false => Finding::Harmful,
        },
    )
}

/// `None` if it is too large to judge.
fn content_after(mutation: &Mutation<'_>, path: &WsPath, old: &[u8]) -> Judged<Option<Vec<u8>>> {
    let of = |file: &dyn AsFd| Content::of(file).ok().filter(|it| it.kind == Kind::File).map(|it| it.bytes);
    let resized = |size: u64| {
        let mut bytes = Some(old.to_vec()).filter(|_| size <= MAX_SIZE)?;
        bytes.resize(size as usize, 0);
        Some(bytes)
    };
    Ok(match mutation {
        Mutation::Create { .. } | Mutation::Remove { .. } => Some(Vec::new()),
        Mutation::Link { file, to } | Mutation::Rename { file, to, .. } if *to == path => of(&file.file),
        Mutation::Rename { from, other: Some(other), exchange: true, .. } if *from == path => of(&other.file),
        Mutation::Rename { from, .. } if *from == path => Some(Vec::new()),
        Mutation::Edit { edit: Edit::Truncate(size), .. } => resized(*size),
        Mutation::Edit { edit: Edit::Write(range), data: Some(data), .. } => resized(range.end.max(old.len() as u64))
            .and_then(|mut bytes| {
                bytes.get_mut(range.start as usize..range.start as usize + data.len())?.copy_from_slice(data);
                Some(bytes)
            }),
        // On this a copy is made again by plain writes.
        Mutation::Edit { edit: Edit::Write(_), .. } => return Err(Rejection::Failed(Errno::OPNOTSUPP)),
        Mutation::Link { .. } | Mutation::Rename { .. } | Mutation::Edit { .. } => Some(old.to_vec()),
    })
}
