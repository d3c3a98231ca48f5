//! What the workspace held at one moment: each name, with a hash of what was there.
//!
//! It is read from the real tree, so it does not matter who made a change, or whether a guard saw it. Times only say
//! which files need not be read again. Whether two fingerprints differ is decided by content.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, SeekFrom};
use safe_workflow_fs::{Errno, Kind, Root, Stat, Time, WsPath, fd_path};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::rules::Relevance;
use crate::shadows::Shadows;

/// A file can change twice within one tick of its filesystem's clock, and keep its times. So they are trusted only if
/// they were this old when the file was read. The coarsest clock, FAT's, ticks every two seconds.
const SETTLED_SECONDS: i64 = 3;
const BLOCK: usize = 64 << 10;

/// Sorted by path.
#[derive(Default, Serialize, Deserialize)]
pub struct Fingerprint(Vec<Print>);

#[derive(Serialize, Deserialize)]
struct Print {
    /// The bytes of a [`WsPath`].
    path: Box<[u8]>,
    /// Of the kind, the owner's permissions, and the bytes or the link's target.
    content: [u8; 32],
    /// A hash of the inode number, size and mtime. It is 0 for a directory.
    written: u64,
    ctime: Time,
    /// Whether any later change must show in the times.
    is_settled: bool,
}

impl Fingerprint {
    /// Reads only the files that may have changed since `earlier`.
    pub fn take(root: &Root, relevance: impl Fn(&WsPath, bool) -> Relevance, earlier: &Self) -> Result<Self> {
        let (mut prints, mut pending, mut buffer) = (Vec::new(), vec![WsPath::root()], vec![0; BLOCK]);
        let settled = Time::now().secs - SETTLED_SECONDS;
        while let Some(dir) = pending.pop() {
            let listing = root.open(&dir, OFlags::PATH | OFlags::DIRECTORY).and_then(|fd| Ok((fd, root.list(&dir)?)));
            let Some((fd, entries)) = unless_unreadable(listing, &dir)? else { continue };
            for entry in entries {
                let (path, is_dir) = (dir.join(&entry.name), entry.kind == Kind::Directory);
                let relevance = relevance(&path, is_dir);
                if relevance == Relevance::Counts
                    && let Some(stat) = unless_unreadable(Stat::at(&fd, &entry.name), &path)?
                {
                    let (written, ctime, is_settled) = (written(&stat), stat.ctime, stat.ctime.secs <= settled);
                    let same = earlier.find(&path).filter(|old| (old.written, old.ctime) == (written, ctime));
                    // A file that cannot be read has only its times to go by.
                    let by_times = || {
                        same.map_or_else(
                            || blake3::hash(format!("{written} {ctime:?}").as_bytes()).into(),
                            |old| old.content,
                        )
                    };
                    let content = match same {
                        Some(old) if old.is_settled => old.content,
                        _ => content(root, &path, &stat, &mut buffer)?.unwrap_or_else(by_times),
                    };
                    prints.push(Print { path: path.as_bytes().into(), content, written, ctime, is_settled });
                }
                pending.extend((is_dir && relevance != Relevance::None).then_some(path));
            }
        }
        prints.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(Self(prints))
    }

    /// Puts the held changes in place of the real files, since a check sees those.
    pub fn with_shadows(mut self, shadows: &Shadows, counts: impl Fn(&WsPath) -> bool) -> Result<Self> {
        let (paths, mut buffer) = (shadows.below(&WsPath::root()), vec![0; BLOCK]);
        if paths.is_empty() {
            return Ok(self);
        }
        let dir = Root::new(&fd_path(shadows.dir())).cannot(|| "open the held changes")?;
        self.0.retain(|print| paths.binary_search_by(|path| path.as_bytes().cmp(&print.path)).is_err());
        for path in paths.iter().filter(|path| counts(path)) {
            let Some((shadow, stat)) = shadows.get(path).zip(shadows.stat(path)) else { continue };
            let content =
                content(&dir, &WsPath::root().join(shadow.number.to_string()), &stat, &mut buffer)?.unwrap_or_default();
            let (written, ctime) = (written(&stat), stat.ctime);
            self.0.push(Print { path: path.as_bytes().into(), content, written, ctime, is_settled: false });
        }
        self.0.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(self)
    }

    /// The same for two fingerprints exactly if they do not differ. Without `key` it tells nothing about the files.
    pub fn digest(&self, key: &[u8; 32]) -> String {
        let mut hasher = blake3::Hasher::new_keyed(key);
        self.0.iter().for_each(|print| _ = hasher.update(&print.path).update(&[0]).update(&print.content));
        hasher.finalize().to_hex()[..32].to_owned()
    }

    /// The paths that were added, removed or changed, in order.
    pub fn differences<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = (WsPath, bool)> + 'a {
        self.unlike(later, |old, new| old.content != new.content)
    }

    /// As [`Self::differences`], and also the files that were written and then put back as they were.
    pub fn writes<'a>(&'a self, later: &'a Self) -> impl Iterator<Item = (WsPath, bool)> + 'a {
        self.unlike(later, |old, new| (old.content, old.written) != (new.content, new.written))
    }

    /// Each path comes with whether it is only ever a directory.
    fn unlike<'a>(
        &'a self,
        later: &'a Self,
        differ: fn(&Print, &Print) -> bool,
    ) -> impl Iterator<Item = (WsPath, bool)> + 'a {
        let (mut old, mut new) = (self.0.iter().peekable(), later.0.iter().peekable());
        let pairs = std::iter::from_fn(move || match (old.peek(), new.peek()) {
            (None, None) => None,
            (Some(a), Some(b)) if a.path == b.path => Some([old.next(), new.next()]),
            (Some(a), b) if b.is_none_or(|b| a.path < b.path) => Some([old.next(), None]),
            _ => Some([None, new.next()]),
        });
        pairs.filter(move |[old, new]| old.zip(*new).is_none_or(|(old, new)| differ(old, new))).filter_map(|pair| {
            let is_dir = pair.iter().flatten().all(|print| print.written == 0);
            Some((WsPath::new(&*pair[0].or(pair[1])?.path)?, is_dir))
        })
    }

    fn find(&self, path: &WsPath) -> Option<&Print> {
        self.0.binary_search_by(|print| (*print.path).cmp(path.as_bytes())).ok().map(|index| &self.0[index])
    }
}

fn written(stat: &Stat) -> u64 {
    let fields = [stat.id.ino, stat.size, stat.mtime.secs as u64, stat.mtime.nanos.into()].map(u64::to_le_bytes);
    if stat.is_dir() { 0 } else { xxhash_rust::xxh3::xxh3_64(fields.as_flattened()) }
}

/// `None` if it cannot be read. The permissions of group and others are left out, because git and editors set them by the umask.
fn content(root: &Root, path: &WsPath, stat: &Stat, buffer: &mut [u8]) -> Result<Option<[u8; 32]>> {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[stat.kind as u8, (stat.mode >> 6) as u8 & 0o7]);
    let read = match stat.kind {
        Kind::File => root.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY).and_then(|file| {
            hash_bytes(&file.into(), stat.size, &mut hasher, buffer)
                .map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))
        }),
        Kind::Symlink => root.open(path, OFlags::PATH).and_then(|link| {
            rustix::fs::readlinkat(link, c"", Vec::new()).map(|target| _ = hasher.update(target.as_bytes()))
        }),
        _ => Ok(()),
    };
    Ok(unless_unreadable(read, path)?.map(|()| hasher.finalize().into()))
}

/// Blocks of zeros are left out, so that a hole costs nothing and equals the zeros that it stands for.
fn hash_bytes(file: &File, size: u64, hasher: &mut blake3::Hasher, buffer: &mut [u8]) -> io::Result<()> {
    hasher.update(&size.to_le_bytes());
    let mut offset = 0;
    while offset < size {
        let block = &mut buffer[..(size - offset).min(BLOCK as u64) as usize];
        file.read_exact_at(block, offset)?;
        let mut next = offset + block.len() as u64;
        if block.iter().any(|&byte| byte != 0) {
            hasher.update(&offset.to_le_bytes()).update(block);
        } else {
            next = match rustix::fs::seek(file, SeekFrom::Data(next)) {
                Err(Errno::NXIO) => size,
                data => next.max(data.map_or(0, |data| data - data % BLOCK as u64)),
            };
        }
        offset = next;
    }
    Ok(())
}

/// `None` for what has vanished or cannot be read. Only a want of descriptors or memory, which says nothing about the
/// file, is an error.
fn unless_unreadable<T>(result: Result<T, Errno>, path: &WsPath) -> Result<Option<T>> {
    match result {
        Err(errno @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => Err(errno).cannot(|| format!("read {path}")),
        other => Ok(other.ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(dir: &tempfile::TempDir, earlier: &Fingerprint) -> Fingerprint {
        Fingerprint::take(&Root::new(dir.path()).unwrap(), |_, _| Relevance::Counts, earlier).unwrap()
    }

    #[test]
    fn a_hash_is_reused_only_if_the_files_times_had_settled() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("a"), "one").unwrap();
        // This is what an edit within one tick leaves: the file's very times, beside the hash of other content.
        let mut earlier = take(&dir, &Fingerprint::default());
        earlier.0[0].content = [0; 32];
        assert_ne!(take(&dir, &earlier).0[0].content, [0; 32]);
        earlier.0[0].is_settled = true;
        assert_eq!(take(&dir, &earlier).0[0].content, [0; 32]);
    }

    #[test]
    fn a_hole_equals_zeros_and_is_not_read() {
        let dir = tempfile::tempdir().unwrap();
        let print = |size: u64, at: u64, fill: bool| {
            let file = File::create(dir.path().join("a")).unwrap();
            file.write_all_at(&vec![0; if fill { size as usize } else { 0 }], 0).unwrap();
            file.set_len(size).and_then(|()| file.write_all_at(b"x", at)).unwrap();
            take(&dir, &Fingerprint::default()).digest(&[0; 32])
        };
        assert_eq!(print(1 << 20, 300_000, false), print(1 << 20, 300_000, true));
        assert_ne!(print(1 << 20, 300_000, false), print(1 << 20, 300_000 + BLOCK as u64, false));
        assert_ne!(print(1 << 40, 1 << 39, false), print((1 << 40) + 1, 1 << 39, false));
    }
}
