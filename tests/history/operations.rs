//! Random file operations. Each picks its targets by index among what exists, so a sequence stays valid as it shrinks.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use proptest::prelude::*;
use rustix::fs::{AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags, RenameFlags, XattrFlags};

/// Whatever has this name is scratch.
pub const SCRATCH: &str = "__pycache__";
const NAMES: [&[u8]; 6] = [b"a", b"b", b"c", b"d d", b"\xff\n\"", SCRATCH.as_bytes()];
/// Around each size at which history changes its method.
const SIZES: [u64; 12] = [0, 0, 1, 7, 100, 4096, 5000, 16384, 70_000, 262_144, 300_000, 700_000];

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Create,
    Overwrite,
    Write,
    Append,
    Truncate,
    Punch,
    Allocate,
    CopyRange,
    Mkdir,
    Symlink,
    Fifo,
    Link,
    Tmpfile,
    Remove,
    RemoveTree,
    Rename,
    RenameOver,
    Exchange,
    Chmod,
    Chown,
    Touch,
    SetXattr,
    RemoveXattr,
    Open,
    WriteOpen,
    TruncateOpen,
    Close,
}

/// A verb, and the numbers that choose its arguments.
#[derive(Clone, Copy, Debug)]
pub struct Operation(Verb, [u8; 4]);

pub fn operation() -> impl Strategy<Value = Operation> {
    use Verb::*;
    let all =
        [Create, Overwrite, Write, Append, Truncate, Punch, Allocate, CopyRange, Mkdir, Symlink, Fifo, Link, Tmpfile];
    let more = [Remove, RemoveTree, Rename, RenameOver, Exchange, Chmod, Chown, Touch, SetXattr, RemoveXattr];
    let handles = [Open, WriteOpen, WriteOpen, TruncateOpen, Close];
    let often = [Create, Create, Create, Mkdir, Mkdir, Mkdir, Rename, Rename, Link, Remove, Write];
    let verbs = [&all[..], &more, &handles, &often].concat();
    (prop::sample::select(verbs), any::<[u8; 4]>()).prop_map(|(verb, numbers)| Operation(verb, numbers))
}

/// A directory, and the files that are open in it.
pub struct Side {
    pub root: PathBuf,
    pub open: Vec<File>,
}

#[derive(Default)]
pub struct Listing {
    pub all: Vec<PathBuf>,
    files: Vec<PathBuf>,
    dirs: Vec<PathBuf>,
}

impl Listing {
    pub fn of(root: &Path) -> Self {
        let mut listing = Self { dirs: vec![PathBuf::new()], ..Self::default() };
        let mut next = 0;
        while let Some(dir) = listing.dirs.get(next).cloned() {
            let mut entries: Vec<_> = fs::read_dir(root.join(&dir)).into_iter().flatten().flatten().collect();
            entries.sort_by_key(fs::DirEntry::file_name);
            for entry in entries {
                let (path, kind) = (dir.join(entry.file_name()), entry.file_type().unwrap());
                listing.dirs.extend(kind.is_dir().then(|| path.clone()));
                listing.files.extend(kind.is_file().then(|| path.clone()));
                listing.all.push(path);
            }
            next += 1;
        }
        listing
    }
}

fn pick<T>(items: &[T], number: u8) -> io::Result<&T> {
    items.get(number as usize % items.len().max(1)).ok_or(io::ErrorKind::NotFound.into())
}

/// No two offsets and no two operations give the same bytes.
fn bytes(length: u64, seed: [u8; 4]) -> Vec<u8> {
    let mut bytes = [&seed[..], b"line of text\n"].concat().repeat(length as usize / 17 + 1);
    bytes.truncate(length as usize);
    bytes.iter_mut().step_by(4096).enumerate().for_each(|(page, byte)| *byte = page as u8);
    bytes
}

impl Operation {
    pub fn apply(self, side: &mut Side, listing: &Listing) -> io::Result<()> {
        let Self(verb, numbers @ [a, b, c, d]) = self;
        let at = |paths: &[PathBuf], number| Ok::<_, io::Error>(side.root.join(pick(paths, number)?));
        let (any, file) = (|number| at(&listing.all, number), |number| at(&listing.files, number));
        let new = || Ok::<_, io::Error>(at(&listing.dirs, b)?.join(OsStr::from_bytes(pick(&NAMES, c)?)));
        // Another writer may have put a FIFO there meanwhile.
        let options = || File::options().custom_flags(OFlags::NONBLOCK.bits() as i32).clone();
        let writer = || options().write(true).open(file(a)?);
        let (offset, length) = (*pick(&SIZES, c)?, *pick(&SIZES, d)?);
        let data = || bytes(length, numbers);
        let xattr = *pick(&["user.x", "user.y"], b)?;
        let file_or_dir = || if c % 3 == 0 { at(&listing.dirs[1..], a) } else { file(a) };
        match verb {
            Verb::Create => File::create_new(new()?)?.write_all(&data()),
            Verb::Overwrite => options().write(true).truncate(true).open(file(a)?)?.write_all(&data()),
            Verb::Write => writer()?.write_all_at(&data(), offset),
            Verb::Append => options().append(true).open(file(a)?)?.write_all(&data()),
            Verb::Truncate => writer()?.set_len(length),
            Verb::Punch => {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                Ok(rustix::fs::fallocate(writer()?, flags, offset, length + 1)?)
            }
            Verb::Allocate => Ok(rustix::fs::fallocate(writer()?, FallocateFlags::empty(), offset, length + 1)?),
            Verb::CopyRange => {
                let (from, to, mut offset) = (options().read(true).open(file(b)?)?, writer()?, offset);
                Ok(rustix::fs::copy_file_range(from, Some(&mut 0), to, Some(&mut offset), length as usize).map(drop)?)
            }
            Verb::Mkdir => fs::create_dir(new()?),
            Verb::Symlink => symlink(format!("nowhere-{d}"), new()?),
            Verb::Fifo => Ok(rustix::fs::mknodat(CWD, new()?, FileType::Fifo, Mode::from_raw_mode(0o640), 0)?),
            Verb::Link => fs::hard_link(any(a)?, new()?),
            Verb::Tmpfile => {
                let mut unnamed = File::from(rustix::fs::open(&side.root, OFlags::TMPFILE | OFlags::RDWR, Mode::RUSR)?);
                unnamed.write_all(&data())?;
                rustix::fs::linkat(&unnamed, c"", CWD, new()?, AtFlags::EMPTY_PATH)?;
                side.open.push(unnamed);
                Ok(())
            }
            Verb::Remove => fs::remove_file(any(a)?).or_else(|_| fs::remove_dir(any(a)?)),
            Verb::RemoveTree => fs::remove_dir_all(at(&listing.dirs[1..], a)?),
            Verb::Rename => fs::rename(any(a)?, new()?),
            Verb::RenameOver => fs::rename(any(a)?, any(b)?),
            Verb::Exchange => Ok(rustix::fs::renameat_with(CWD, any(a)?, CWD, any(b)?, RenameFlags::EXCHANGE)?),
            Verb::Chmod => {
                fs::set_permissions(file_or_dir()?, Permissions::from_mode(u32::from(b) << 4 | u32::from(d & 15)))
            }
            Verb::Chown => lchown(any(a)?, Some((b % 3).into()), Some((c % 3).into())),
            Verb::Touch => {
                writer()?.set_times(FileTimes::new().set_modified(UNIX_EPOCH + Duration::from_secs(b.into())))
            }
            Verb::SetXattr => Ok(rustix::fs::setxattr(file_or_dir()?, xattr, &[d], XattrFlags::empty())?),
            Verb::RemoveXattr => Ok(rustix::fs::removexattr(file_or_dir()?, xattr)?),
            Verb::Open => writer().map(|file| side.open.push(file)),
            Verb::WriteOpen => pick(&side.open, a)?.write_all_at(&data(), offset),
            Verb::TruncateOpen => pick(&side.open, a)?.set_len(length),
            Verb::Close => side.open.pop().map(drop).ok_or(io::ErrorKind::NotFound.into()),
        }
    }

    pub fn uses_a_handle(self) -> bool {
        matches!(self.0, Verb::WriteOpen | Verb::TruncateOpen)
    }
}

/// The tree without scratch, where a hard link's first name may have been.
pub fn recorded_part(tree: crate::support::Tree) -> crate::support::Tree {
    let mut first_names = std::collections::HashMap::new();
    let kept = tree.0.into_iter().filter(|(path, _)| !path.iter().any(|name| name == SCRATCH));
    let relink = |(path, facts): (PathBuf, String)| {
        let own = format!("{path:?}");
        let (facts, file) =
            facts.rsplit_once(" = \"").map_or((&facts[..], own.clone()), |(facts, file)| (facts, format!("\"{file}")));
        let facts = format!("{facts} = {}", first_names.entry(file).or_insert(own));
        (path, facts)
    };
    crate::support::Tree(kept.map(relink).collect())
}
