//! Shows a person the change that a question is about.

use std::fs::File;
use std::io::Read;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use safe_workflow_fs::{Kind, Stat, fd_path};
use safe_workflow_fuse::Subject;

use crate::text::shorten;

/// A larger file is not read, since this runs on the filesystem's request threads.
const MAX_BYTES: u64 = 1 << 20;
const MAX_LINES: usize = 60;
const MAX_LINE_CHARACTERS: usize = 200;
const MAX_DIFF_TIME: Duration = Duration::from_millis(100);

/// A yes covers only a change with the same `identity`, so that a retry cannot bring other content than was shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preview {
    /// Not yet escaped.
    pub lines: Vec<String>,
    pub identity: [u8; 32],
}

impl Preview {
    /// The content of `new` takes the place of that of `old`. Either may be absent. `None` unless they are plain files.
    pub fn of_files(old: Option<&Subject<'_>>, new: Option<&Subject<'_>>) -> Option<Self> {
        if old.iter().chain(&new).any(|file| file.stat.kind != Kind::File) {
            return None;
        }
        let size = |file: Option<&Subject<'_>>| file.map_or(0, |file| file.stat.size);
        let sizes = || Self::of_sizes(size(old), size(new));
        let read = |file: Option<&Subject<'_>>| file.map_or(Some(Vec::new()), |file| content(file.file, &file.stat));
        let Some((old, new)) = read(old).zip(read(new)) else { return Some(sizes()) };
        let text = |bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let lines =
            text(&old).zip(text(&new)).map_or_else(|| sizes().lines, |(old, new)| Self::of_texts(old, new).lines);
        Some(Self { lines, identity: blake3::hash(&new).into() })
    }

    /// `new` becomes all that `file` holds.
    pub fn of_rewrite(file: BorrowedFd<'_>, stat: &Stat, new: &str) -> Option<Self> {
        let old = String::from_utf8(content(file, stat)?);
        Some(old.map_or_else(|_| Self::of_sizes(stat.size, new.len() as u64), |old| Self::of_texts(&old, new)))
    }

    pub fn of_sizes(old: u64, new: u64) -> Self {
        let lines = vec![format!("The file goes from {old} bytes to {new}.")];
        Self { lines, identity: blake3::hash(&new.to_le_bytes()).into() }
    }

    pub fn of_texts(old: &str, new: &str) -> Self {
        let diff = similar::TextDiff::configure().timeout(MAX_DIFF_TIME).diff_lines(old, new);
        let patch = diff.unified_diff().context_radius(1).missing_newline_hint(false).to_string();
        let shown = patch.lines().take(MAX_LINES).map(|line| format!("  {}", shorten(line, MAX_LINE_CHARACTERS)));
        let more = patch.lines().count().saturating_sub(MAX_LINES);
        let lines = shown.chain((more > 0).then(|| format!("  and {more} more lines"))).collect();
        Self { lines, identity: blake3::hash(new.as_bytes()).into() }
    }
}

fn content(file: BorrowedFd<'_>, stat: &Stat) -> Option<Vec<u8>> {
    let opened = (stat.kind == Kind::File && stat.size <= MAX_BYTES).then(|| File::open(fd_path(&file)))?;
    let mut bytes = Vec::new();
    opened.ok()?.take(MAX_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}
