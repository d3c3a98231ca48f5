//! The names under which tools prepare a save, beside the file that they are about to replace.

use super::defaults::matches_shape;

/// vim makes and removes this to learn whether it can write in a directory.
const VIM_PROBE: &[u8] = b"4913";
/// `mkstemp` fills in at least this many characters.
const RANDOM_RUN: usize = 6;

/// Whether a new file could be staging for any file beside it, as its name does not say which.
/// `is_private` if it is made with `O_EXCL` and mode 0600.
pub fn is_anonymous(name: &[u8], is_private: bool) -> bool {
    let mut runs = name.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_');
    name == VIM_PROBE || (is_private && runs.any(|run| run.len() >= RANDOM_RUN))
}

/// The files for which `name` could be staging. Names have dots in them, so there may be several.
pub fn targets(name: &[u8], is_dir: bool) -> Vec<&[u8]> {
    let hidden = name.strip_prefix(b".").unwrap_or_default();
    let mut targets = Vec::new();
    if is_dir {
        targets.extend(cut(hidden, |tail| matches_shape("*.tmpdir", tail)));
    } else {
        targets.extend(name.strip_suffix(b"~"));
        targets.extend(cut(name, |tail| matches_shape("*tmp*", tail) || is_number(tail) || is_random(tail)));
        targets
            .extend(cut(hidden, |tail| matches_shape("sw?", tail) || tail == b"swpx" || matches_shape("*tmp*", tail)));
        // vim adds no second dot to the swap file of `.NAME`.
        targets.extend(cut(name, |tail| !hidden.is_empty() && matches_shape("sw?", tail)));
    }
    targets.retain(|target| !matches!(*target, b"" | b"." | b".."));
    targets
}

/// The file of which `name` would be a backup, and so perhaps meant to stay.
pub fn backed_up(name: &[u8]) -> Option<&[u8]> {
    let numbered = || cut(name, is_number).next();
    name.strip_suffix(b"~").or_else(numbered).filter(|file| !matches!(*file, b"" | b"." | b".."))
}

/// Whether `name` ends as the copies do that people number, and not in a process id or a random number.
pub fn is_numbered_copy(name: &[u8]) -> bool {
    cut(name, |tail| is_number(tail) && (tail.len() == 1 || matches_shape("20??????", tail))).next().is_some()
}

/// A UUID, or as many random bytes as `crypto` is usually asked for.
fn is_random(tail: &[u8]) -> bool {
    tail.len() >= 12 && tail.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
}

fn is_number(tail: &[u8]) -> bool {
    !tail.is_empty() && tail.iter().all(u8::is_ascii_digit)
}

/// Each `HEAD` for which `name` is `HEAD.TAIL` with a fitting tail.
fn cut(name: &[u8], is_tail: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = &[u8]> {
    (0..name.len()).filter(move |&at| name[at] == b'.' && is_tail(&name[at + 1..])).map(|at| &name[..at])
}
