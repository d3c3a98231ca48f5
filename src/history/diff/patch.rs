//! One file's change, in the format that `git apply` takes.

use std::time::{Duration, Instant};

use safe_workflow_fs::WsPath;
use similar::{Algorithm, DiffOp, DiffTag};

const SYMLINK: u32 = 0o120000;
const CONTEXT_LINES: usize = 3;
/// After this the comparison settles for a longer patch.
const PATIENCE: Duration = Duration::from_secs(1);
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

pub struct Side {
    /// As git has it.
    mode: u32,
    bytes: Vec<u8>,
}

impl Side {
    pub fn file(mode: u32, bytes: Vec<u8>) -> Self {
        Self { mode: if mode & 0o100 == 0 { 0o100644 } else { 0o100755 }, bytes }
    }

    pub fn symlink(target: Vec<u8>) -> Self {
        Self { mode: SYMLINK, bytes: target }
    }
}

#[derive(Default)]
pub struct FilePatch {
    /// Empty if git would see no change.
    pub text: Vec<u8>,
    /// Insertions and deletions, unless the file is binary.
    pub lines: Option<(usize, usize)>,
}

impl FilePatch {
    fn line(&mut self, line: &str) {
        self.text.extend(line.bytes().chain([b'\n']));
    }
}

/// With no `id_digits`, a binary file is only named.
pub fn file(path: &WsPath, before: Option<&Side>, after: Option<&Side>, id_digits: Option<usize>) -> FilePatch {
    if before.zip(after).is_some_and(|(before, after)| (before.mode == SYMLINK) != (after.mode == SYMLINK)) {
        let (removal, addition) = (file(path, before, None, id_digits), file(path, None, after, id_digits));
        let lines = addition.lines.zip(removal.lines).map(|(added, removed)| (added.0, removed.1));
        return FilePatch { text: [removal.text, addition.text].concat(), lines };
    }
    let [old, new] = [before, after].map(|side| side.map_or(&[][..], |side| &side.bytes));
    let mut patch = FilePatch { text: Vec::new(), lines: Some((0, 0)) };
    let modes = match (before.map(|side| side.mode), after.map(|side| side.mode)) {
        (None, Some(mode)) => Some(format!("new file mode {mode:o}")),
        (Some(mode), None) => Some(format!("deleted file mode {mode:o}")),
        (Some(old), Some(new)) if old != new => Some(format!("old mode {old:o}\nnew mode {new:o}")),
        _ if old == new => return patch,
        _ => None,
    };
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    patch.line(&format!("diff --git {a} {b}"));
    modes.inspect(|modes| patch.line(modes));
    if old == new {
        return patch;
    }

    let [a, b] = [(before, a), (after, b)].map(|(side, name)| side.map_or("/dev/null".to_owned(), |_| name));
    if !old.contains(&0) && !new.contains(&0) {
        // The tab tells `patch` where a name with a space ends.
        let end = |name: &str| if name.contains(' ') { "\t" } else { "" };
        patch.line(&format!("--- {a}{}\n+++ {b}{}", end(&a), end(&b)));
        hunks(&mut patch, old, new);
        return patch;
    }
    patch.lines = None;
    if let Some(digits) = id_digits {
        patch.line(&format!("index {}..{}\nGIT binary patch", blob_id(before, digits), blob_id(after, digits)));
        literal(&mut patch, new);
        literal(&mut patch, old);
    } else {
        patch.line(&format!("Binary files {a} and {b} differ"));
    }
    patch
}

fn hunks(patch: &mut FilePatch, old: &[u8], new: &[u8]) {
    // Only a line feed ends a line for git.
    let [old, new] = [old, new].map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
    let ops = similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + PATIENCE));
    let (mut insertions, mut deletions) = (0, 0);
    // How far the new text has run ahead of the old.
    let mut lead = 0;
    for group in similar::group_diff_ops(ops, CONTEXT_LINES) {
        let total =
            |range: fn(&DiffOp) -> std::ops::Range<usize>| group.iter().map(|op| range(op).len()).sum::<usize>();
        let (old_length, new_length) = (total(DiffOp::old_range), total(DiffOp::new_range));
        let start = group.iter().map(DiffOp::old_range).find(|range| !range.is_empty()).map_or(0, |range| range.start);
        let span = |start: usize, length| match length {
            0 => format!("{start},0"),
            1 => format!("{}", start + 1),
            _ => format!("{},{length}", start + 1),
        };
        patch.line(&format!(
            "@@ -{} +{} @@",
            span(start, old_length),
            span(start.saturating_add_signed(lead), new_length)
        ));
        lead += new_length as isize - old_length as isize;
        for op in &group {
            let (removed, added) = (&old[op.old_range()], &new[op.new_range()]);
            if op.tag() == DiffTag::Equal {
                marked(patch, b' ', removed);
                continue;
            }
            marked(patch, b'-', removed);
            marked(patch, b'+', added);
            (insertions, deletions) = (insertions + added.len(), deletions + removed.len());
        }
    }
    patch.lines = Some((insertions, deletions));
}

fn marked(patch: &mut FilePatch, mark: u8, lines: &[&[u8]]) {
    for line in lines {
        patch.text.push(mark);
        patch.text.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            patch.line("\n\\ No newline at end of file");
        }
    }
}

/// A name as git writes it: in C's quotes if it has anything but printable ASCII.
fn quoted(prefix: &str, path: &WsPath) -> String {
    let mut name = prefix.to_owned();
    for &byte in path.as_bytes() {
        match byte {
            b'"' | b'\\' => name.extend(['\\', byte as char]),
            b' '..=b'~' => name.push(byte as char),
            _ => name.push_str(&format!("\\{byte:03o}")),
        }
    }
    if name.contains('\\') { format!("\"{name}\"") } else { name }
}

fn blob_id(side: Option<&Side>, digits: usize) -> String {
    side.map_or_else(|| "0".repeat(digits), |side| crate::git::object_id("blob", &side.bytes, digits))
}

/// Deflated, in lines of base 85 that each begin with their length as a letter.
fn literal(patch: &mut FilePatch, bytes: &[u8]) {
    patch.line(&format!("literal {}", bytes.len()));
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 6).chunks(52) {
        let length = line.len() as u8;
        patch.text.push(if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 });
        for group in line.chunks(4) {
            let word = u32::from_be_bytes(std::array::from_fn(|index| group.get(index).copied().unwrap_or(0)));
            patch.text.extend((0..5).rev().map(|digit| BASE85[(word / 85u32.pow(digit) % 85) as usize]));
        }
        patch.text.push(b'\n');
    }
    patch.text.push(b'\n');
}
