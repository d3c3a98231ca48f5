//! Dropping a hunk of a patch from the file as it is today.

use safe_workflow_fs::Kind;

use super::wish::{SAME_LINES, Wish};
use crate::api::Hunk;
use crate::error::{Code, Error, Result};
use crate::history::capture::MAX_TEXT;
use crate::history::snapshot::When;

/// Its lines are looked for whole, as near as can be to where they were.
pub fn drop(wish: &mut Wish<'_, '_>, hunk: &Hunk) -> Result<()> {
    let gone =
        || Error::new(Code::Conflict, format!("{} is no longer a file", hunk.path), "Look at the changes again.");
    let path = hunk.path.to_path().ok_or_else(gone)?;
    let id = wish.past.lookup(When::Now, &path)?.filter(|id| wish.past.kind(*id) == Kind::File).ok_or_else(gone)?;
    let mut state = wish.state(id)?;
    let text = wish.past.bytes(id, &state, MAX_TEXT)?;
    let (bytes, now) = (text.as_deref().unwrap_or_default(), hunk.now.as_bytes());
    let ends = bytes.iter().enumerate().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at + 1);
    let fits = |(_, at): &(usize, usize)| {
        if now.ends_with(b"\n") { bytes[*at..].starts_with(now) } else { bytes[*at..] == *now }
    };
    let found = (1..).zip(std::iter::once(0).chain(ends)).filter(fits).min_by_key(|(line, _)| line.abs_diff(hunk.line));
    match found.filter(|_| text.is_some()) {
        Some((_, at)) => {
            state.set_bytes([&bytes[..at], hunk.before.as_bytes(), &bytes[at + now.len()..]].concat());
            state.was_written = true;
            wish.states.insert(id, state);
        }
        None => wish.block(id, &path, SAME_LINES, None, true),
    }
    Ok(())
}
