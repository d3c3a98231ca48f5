//! Finding and listing names, and how long the kernel may remember the answers.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, RawDir, SeekFrom};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use super::resolve::{self, Directory};
use super::shadows::Backing;
use super::{Fs, Need, Operation};
use crate::Visibility;
use crate::nodes::{NodeId, NodeStatus};

/// For what we will hear of when it changes.
const WATCHED: Duration = Duration::from_secs(24 * 60 * 60);
const UNWATCHED: Duration = Duration::from_millis(50);

/// The least that an entry takes in a listing with attributes, and in one from the real filesystem.
const ENTRY_SIZES: (usize, usize) = (160, 24);

/// Shadowed names are listed after the real ones, with cookies from here on. ext4 ends a listing with `i64::MAX`.
const SHADOW_COOKIES: u64 = i64::MAX as u64 - (2 << 32);

fn lifetime(is_watched: bool, is_uncached: bool) -> Duration {
    match (is_watched, is_uncached) {
        (_, true) => Duration::ZERO,
        (true, _) => WATCHED,
        _ => UNWATCHED,
    }
}

/// A file as the mount shows it.
pub(crate) struct Attributes {
    pub ino: u64,
    pub stat: Stat,
    pub lifetime: Duration,
}

/// A name with its file. The kernel holds a reference to `node` once it is told.
pub(crate) struct Found {
    pub node: NodeId,
    pub generation: u32,
    pub attributes: Attributes,
    pub lifetime: Duration,
}

pub(crate) enum Listed {
    Found(Found),
    /// No attributes: `.`, `..`, or an entry of a directory that can be read but not searched.
    Bare {
        ino: u64,
        kind: Kind,
    },
}

/// `Ok(Err(_))` is an absence that the kernel may remember for so long.
pub(crate) fn lookup(
    fs: &Fs,
    op: &Operation,
    parent: NodeId,
    name: &OsStr,
) -> Result<std::result::Result<Found, Duration>> {
    let claim = op.claim(fs, &[Need::Entry(parent, name)])?;
    let dir = resolve::directory(fs, &claim, parent)?;
    let path = dir.path.join(name);
    let visibility = fs.warden().visibility(&path);
    // Read first: an absence seen before the watch began must not be remembered for long.
    let watched = fs.nodes().status(parent).is_watched;
    match (visibility, Backing::new(fs.warden().shadow(&path), &dir, name).stat()) {
        (Visibility::Hidden, _) => Err(Errno::NOENT),
        (Visibility::Listed, Err(Errno::NOENT)) => Ok(Err(lifetime(watched, false))),
        (_, stat) => Ok(Ok(remember(fs, &dir, name, stat?, visibility != Visibility::Listed))),
    }
}

/// Counts a reference of the kernel's to the file, and watches it if it is a directory.
pub(super) fn remember(fs: &Fs, dir: &Directory, name: &OsStr, mut stat: Stat, uncached: bool) -> Found {
    let id = fs.nodes().remember((dir.node, dir), name, &stat, uncached);
    let lifetime = lifetime(fs.nodes().status(dir.node).is_watched, uncached);
    let NodeStatus { generation, is_watched, .. } = fs.nodes().status(id);
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    if stat.is_dir()
        && !is_watched
        && !uncached
        && let Ok(opened) = rustix::fs::openat(dir, name, flags, Mode::empty())
        && Stat::of(&opened).is_ok_and(|now| now.id == stat.id)
        && fs.nodes().watch(id, &opened)
    {
        // Whatever changed before the watch began is in these.
        stat = Stat::of(&opened).unwrap_or(stat);
    }
    Found { node: id, generation, attributes: shown_attributes(fs, id, stat), lifetime }
}

/// If the kernel knows what is at `path`, gives it that name. The directories on the way get nodes if need be.
pub(crate) fn rebind(fs: &Fs, path: &WsPath) -> Result<()> {
    if fs.root().stat(path)?.and_then(|stat| fs.nodes().find(stat.id)).is_none() {
        return Ok(());
    }
    let (mut dir, mut visited) = (Directory::root(fs.root()), Vec::new());
    let bound = path.components().try_for_each(|name| {
        let visibility = fs.warden().visibility(&dir.path.join(name));
        if visibility == Visibility::Hidden {
            return Err(Errno::NOENT);
        }
        let file = rustix::fs::openat(&dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        let node = remember(fs, &dir, name, Stat::of(&file)?, visibility != Visibility::Listed).node;
        visited.push((node, 1));
        dir.enter(name, node, fs.budget().count(file));
        Ok(())
    });
    fs.nodes().forget(visited);
    bound
}

pub(super) fn shown_attributes(fs: &Fs, id: NodeId, mut stat: Stat) -> Attributes {
    let status = fs.nodes().status(id);
    if status.is_deleted {
        // The warden may keep a link of its own.
        stat.nlink = 0;
    }
    if fs.single_id {
        (stat.uid, stat.gid) = fs.own_ids;
    }
    let lifetime = lifetime(status.is_watched, status.is_uncached);
    Attributes { ino: if id == NodeId::ROOT { stat.id.ino } else { id.0 }, stat, lifetime }
}

/// Lists from `cookie` on, into about `room` bytes. `add` takes a name, the cookie after it and the entry, and says
/// whether they fitted. Cookies are the real filesystem's, so no state is kept between calls.
pub(crate) fn list(
    fs: &Fs,
    op: &Operation,
    node: NodeId,
    cookie: u64,
    room: usize,
    mut add: impl FnMut(&OsStr, u64, &Listed) -> bool,
) -> Result<()> {
    let claim = op.claim(fs, &[Need::Paths(node)])?;
    // The kernel retries no listing after `ESTALE`, and programs expect `ENOENT` of a directory that is gone.
    let gone = |errno| if errno == Errno::STALE && fs.nodes().has_lost_watch(node) { Errno::NOENT } else { errno };
    let dir = resolve::open_directory(fs, &claim, node, OFlags::RDONLY).map_err(gone)?;
    let mut offer = |name: &OsStr, cookie, listed: Listed| {
        let fits = add(name, cookie, &listed);
        if let (false, Listed::Found(found)) = (fits, listed) {
            fs.nodes().forget([(found.node, 1)]);
        }
        fits
    };
    let shadowed = fs.warden().shadowed_in(&dir.path);
    let after = cookie.checked_sub(SHADOW_COOKIES).and_then(|number| u32::try_from(number).ok());
    if after.is_none() && !list_real(fs, &dir, cookie, room, &shadowed, &mut offer)? {
        return Ok(());
    }
    let mut shadows: Vec<_> =
        shadowed.iter().filter_map(|name| Some((fs.warden().shadow(&dir.path.join(name))?, name))).collect();
    shadows.sort_by_key(|(shadow, _)| shadow.number);
    for (shadow, name) in shadows.into_iter().filter(|(shadow, _)| Some(shadow.number) > after) {
        let Ok(stat) = Backing::from(shadow).stat() else { continue };
        if !offer(name, SHADOW_COOKIES + u64::from(shadow.number), Listed::Found(remember(fs, &dir, name, stat, false)))
        {
            break;
        }
    }
    Ok(())
}

/// Says whether it reached the end.
fn list_real(
    fs: &Fs,
    dir: &Directory,
    cookie: u64,
    room: usize,
    except: &[OsString],
    offer: &mut impl FnMut(&OsStr, u64, Listed) -> bool,
) -> Result<bool> {
    if cookie != 0 {
        rustix::fs::seek(dir, SeekFrom::Start(cookie))?;
    }
    let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
    let wanted = (room / ENTRY_SIZES.0 * ENTRY_SIZES.1 * 2).clamp(1024, buffer.len());
    let mut entries = RawDir::new(dir, &mut buffer[..wanted]);
    let mut any = false;
    while let Some(entry) = entries.next() {
        let entry = match entry {
            // The kernel takes no references from a failed reply. It will ask again from here.
            Err(_) if any => return Ok(false),
            entry => entry?,
        };
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let listed = if name == "." || name == ".." {
            Listed::Bare { ino: entry.ino(), kind: Kind::Directory }
        } else {
            let visibility = fs.warden().visibility(&dir.path.join(name));
            if matches!(visibility, Visibility::Unlisted | Visibility::Hidden) || except.iter().any(|it| it == name) {
                continue;
            }
            match Stat::at(dir, name) {
                Ok(stat) if visibility == Visibility::Uncached => Listed::Bare { ino: NodeId::ROOT.0, kind: stat.kind },
                Ok(stat) => Listed::Found(remember(fs, dir, name, stat, false)),
                Err(Errno::NOENT) => continue,
                // The kernel lists an entry with the root's id, and caches nothing for it.
                Err(_) => Listed::Bare {
                    ino: NodeId::ROOT.0,
                    kind: Kind::from_file_type(entry.file_type()).unwrap_or(Kind::File),
                },
            }
        };
        if !offer(name, entry.next_entry_cookie(), listed) {
            return Ok(false);
        }
        any = true;
    }
    Ok(true)
}
