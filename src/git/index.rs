//! Reads the entries out of a git index, of version 2, 3 or 4, and refreshes them. The file is untrusted.

use sha1::Digest;

use super::hex;

/// The fixed fields of an entry before its hash: two times, and six numbers.
const STAT_FIELDS: usize = 40;
const MTIME_AT: usize = 8;
const MODE_AT: usize = 24;
const SIZE_AT: usize = 36;
const GITLINK: u32 = 0o160_000;
const ASSUMED_UNCHANGED: u16 = 0x8000;
const SKIPPED_IN_WORK_TREE: u16 = 0x4000;
const HAS_MORE_FLAGS: u16 = 0x4000;
const LENGTH_MASK: u16 = 0x0fff;
/// Version 4 can spell a long name in a few bytes, which would let a small file cost much.
const MAX_NAME: usize = 8192;

#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

pub struct IndexEntry<'a> {
    pub name: &'a [u8],
    /// The object's hash.
    pub id: &'a [u8],
    pub is_submodule: bool,
    /// The file's size and time of modification as git last saw them, in 32 bits each. `None` if git does not look at it.
    pub seen: Option<[u32; 3]>,
    /// Where it begins in the file.
    pub offset: usize,
}

/// What follows the entries.
#[derive(Default)]
pub struct Extensions<'a> {
    /// The file name of the shared index, if it is split.
    pub shared: Option<String>,
    /// The hashes of the trees that it has cached.
    pub trees: Vec<&'a [u8]>,
}

/// Calls `entry` for each.
pub fn read<'a>(index: &'a [u8], entry: &mut dyn FnMut(IndexEntry<'_>)) -> Result<Extensions<'a>, Malformed> {
    // The file does not say whether its hashes are SHA-1 or SHA-256, but only one length lets it add up.
    let hash_length = [20, 32].into_iter().find(|&length| parse(index, length, &mut |_| ()).is_some());
    hash_length.and_then(|length| parse(index, length, entry)).ok_or(Malformed)
}

/// Gives the entries of `index` the times and sizes that they have in `fresh`, and changes nothing else. Returns the earliest
/// time of modification among those that changed, in seconds.
///
/// Git reads a file whose entry is no older than the index itself. So with that time on the index, a false entry hides nothing.
pub fn refresh(index: &mut [u8], fresh: &[u8], now: i64) -> Option<u32> {
    let entries = |bytes: &[u8]| {
        let mut all = Vec::new();
        read(bytes, &mut |entry| all.push((entry.offset, entry.id.to_vec()))).ok().map(|_| all)
    };
    let (own, others) = (entries(index)?, entries(fresh)?);
    let mut earliest = None;
    for ((at, _), (from, _)) in own.iter().zip(&others).filter(|(own, other)| own.1 == other.1) {
        let (old, new) = (&mut index[*at..][..STAT_FIELDS], &fresh[*from..][..STAT_FIELDS]);
        let (changed, time) = (Reader(new).u32()?, Reader(&new[MTIME_AT..]).u32()?);
        // A change that is yet to be made could be hidden. Git takes an index with the time 0 for one with no time.
        if old != new && old[MODE_AT..][..4] == new[MODE_AT..][..4] && i64::from(changed) <= now && time > 0 {
            old.copy_from_slice(new);
            earliest = Some(time.min(earliest.unwrap_or(time)));
        }
    }
    let (content, sum) = index.split_at_mut(index.len() - earliest.and(own.first())?.1.len());
    match sum.len() {
        20 => sum.copy_from_slice(&sha1::Sha1::digest(content)),
        _ => sum.copy_from_slice(&sha2::Sha256::digest(content)),
    }
    earliest
}

fn parse<'a>(index: &'a [u8], hash_length: usize, entry: &mut dyn FnMut(IndexEntry<'_>)) -> Option<Extensions<'a>> {
    let mut rest = Reader(index.get(..index.len().checked_sub(hash_length)?)?.strip_prefix(b"DIRC")?);
    let version = rest.u32().filter(|version| (2..=4).contains(version))?;
    let mut name = Vec::new();
    for _ in 0..rest.u32()? {
        let start = rest.0.len();
        let (fields, id, flags) = (rest.take(STAT_FIELDS)?, rest.take(hash_length)?, rest.u16()?);
        let field = |at: usize| Reader(&fields[at..]).u32();
        let (mode, seen) = (field(MODE_AT)?, [field(SIZE_AT)?, field(MTIME_AT)?, field(MTIME_AT + 4)?]);
        let more_flags = if flags & HAS_MORE_FLAGS != 0 { rest.u16()? } else { 0 };
        let is_looked_at = flags & ASSUMED_UNCHANGED == 0 && more_flags & SKIPPED_IN_WORK_TREE == 0;
        let dropped = if version == 4 { rest.varint()? } else { name.len() };
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(rest.until(0)?);
        if name.len() > MAX_NAME || name.len().min(LENGTH_MASK.into()) != usize::from(flags & LENGTH_MASK) {
            return None;
        }
        if version < 4 {
            let length = start - rest.0.len();
            rest.take(length.next_multiple_of(8) - length).filter(|padding| padding.iter().all(|&byte| byte == 0))?;
        }
        // In a split index, an entry with no name replaces a shared one.
        if !name.is_empty() {
            entry(IndexEntry {
                name: &name,
                id,
                is_submodule: mode == GITLINK,
                seen: is_looked_at.then_some(seen),
                offset: index.len() - hash_length - start,
            });
        }
    }
    let mut extensions = Extensions::default();
    while !rest.0.is_empty() {
        let signature = rest.take(4).filter(|signature| signature.iter().all(u8::is_ascii_alphabetic))?;
        let size = rest.u32()?;
        let mut data = Reader(rest.take(size.try_into().ok()?)?);
        if signature == b"link" {
            let hash = Some(data.take(hash_length)?).filter(|hash| hash.iter().any(|&byte| byte != 0));
            extensions.shared = hash.map(|hash| format!("sharedindex.{}", hex(hash)));
        }
        // Each tree has a name, a line that begins with -1 if it is out of date, and otherwise a hash.
        while signature == b"TREE" && data.until(0).is_some() {
            if !data.until(b'\n')?.starts_with(b"-") {
                extensions.trees.push(data.take(hash_length)?);
            }
        }
    }
    Some(extensions)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn u16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes(self.take(2)?.try_into().ok()?))
    }

    fn u32(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.take(4)?.try_into().ok()?))
    }

    /// Seven bits to a byte, highest first, with one added for each byte that follows.
    fn varint(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let byte = self.take(1)?[0];
            value = value.checked_add((byte & 0x7f).into())?;
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(0x80)?;
        }
    }

    fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let length = self.0.iter().position(|&byte| byte == end)?;
        Some(&self.take(length + 1)?[..length])
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use super::*;

    fn git(dir: &Path, arguments: &str) {
        let mut git = Command::new("git");
        git.current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        let output = git.args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "git {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// A repository made by git itself, and the names in it.
    fn repository(hash: &str, version: u8, is_split: bool) -> (tempfile::TempDir, Vec<String>) {
        let dir = tempfile::tempdir().unwrap();
        let long = format!("target/{}", "x".repeat(200));
        let names = ["a", "target/keep", "target/keep2", &long, "zz"].map(String::from);
        std::fs::create_dir(dir.path().join("target")).unwrap();
        names.iter().for_each(|name| std::fs::write(dir.path().join(name), "").unwrap());
        git(dir.path(), &format!("init -q --object-format={hash}"));
        git(dir.path(), "add a target");
        git(dir.path(), &format!("update-index --index-version {version}"));
        if is_split {
            git(dir.path(), "-c splitIndex.maxPercentChange=100 update-index --split-index");
        }
        git(dir.path(), "write-tree");
        let only_intend = if version == 2 { "" } else { " -N" };
        git(dir.path(), &format!("-c splitIndex.maxPercentChange=100 add{only_intend} zz"));
        (dir, names.into())
    }

    #[test]
    fn reads_every_form_that_git_writes() {
        for (hash, version) in ["sha1", "sha256"].into_iter().flat_map(|hash| [2, 3, 4].map(|version| (hash, version)))
        {
            for is_split in [false, true] {
                let (dir, expected) = repository(hash, version, is_split);
                let (mut names, mut files, mut next) = (Vec::new(), 0, Some("index".to_owned()));
                while let Some(file) = next {
                    let bytes = std::fs::read(dir.path().join(".git").join(file)).unwrap();
                    next = read(&bytes, &mut |entry| names.push(String::from_utf8(entry.name.into()).unwrap()))
                        .unwrap()
                        .shared;
                    files += 1;
                }
                names.sort();
                assert_eq!((names, files), (expected, 1 + usize::from(is_split)), "{hash} version {version}");
            }
        }
    }

    #[test]
    fn damage_is_an_error_or_harmless() {
        for version in [2, 4] {
            let (dir, names) = repository("sha1", version, false);
            let whole = std::fs::read(dir.path().join(".git/index")).unwrap();
            for at in 0..whole.len() {
                let mut count = 0;
                let cut = read(&whole[..at], &mut |_| count += 1);
                assert!(cut.is_err() || count == names.len(), "a cut at {at} lost names quietly");
                let mut flipped = whole.clone();
                flipped[at] ^= 0xff;
                assert!(read(&flipped, &mut |_| ()).is_err() || at >= 12, "a damaged header was accepted");
            }
        }
    }
}
