//! Finding and listing names, and how long the kernel may remember the answers.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::fs::{Mode, OFlags, RawDir, SeekFrom};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use super::resolve::Directory;
use super::{Fs, Need, NodeId, Operation};
use crate::Visibility;
use crate::descriptors::Held;

/// For what we will hear of when it changes.
const WATCHED: Duration = Duration::from_secs(24 * 60 * 60);
const UNWATCHED: Duration = Duration::from_millis(50);

/// The least that an entry takes in a listing with attributes, and in one from the real filesystem.
const ENTRY_SIZES: (usize, usize) = (160, 24);

fn lifetime(watched: bool) -> Duration {
    if watched { WATCHED } else { UNWATCHED }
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

impl Fs {
    /// `Ok(Err(_))` is an absence that the kernel may remember for so long.
    pub fn lookup(&self, op: &Operation, parent: NodeId, name: &OsStr) -> Result<std::result::Result<Found, Duration>> {
        let held = self.claim(op, &[Need::Entry(parent, name)])?;
        let dir = self.directory(&held, parent)?;
        let visibility = self.warden.visibility(&dir.path.join(name));
        // Read first: an absence seen before the watch began must not be remembered for long.
        let watched = self.nodes.lock().is_watched(parent);
        match (visibility, Stat::at(&dir, name)) {
            (Visibility::Hidden, _) => Err(Errno::NOENT),
            (Visibility::Listed, Err(Errno::NOENT)) => Ok(Err(lifetime(watched))),
            (_, stat) => Ok(Ok(self.found(&dir, name, stat?, visibility == Visibility::Unlisted))),
        }
    }

    pub(super) fn found(&self, dir: &Directory, name: &OsStr, mut stat: Stat, unlisted: bool) -> Found {
        let mut nodes = self.nodes.lock();
        let (id, node) = nodes.remember(&stat);
        node.unlisted = unlisted;
        let (generation, wants_watch) = (node.generation, stat.is_dir() && node.watch.is_none() && !unlisted);
        // A directory has one name. If a restore has moved it since `stat` was read, the old name must not come back.
        let is_renamed = stat.is_dir() && node.names.iter().any(|known| !known.is(dir.node, name));
        if !is_renamed || Stat::at(dir, name).is_ok_and(|now| now.id == stat.id) {
            nodes.add_name(id, dir.node, name);
        }
        let lifetime = if unlisted { Duration::ZERO } else { lifetime(nodes.is_watched(dir.node)) };
        self.tidy(nodes);

        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if wants_watch
            && let Ok(opened) = rustix::fs::openat(dir, name, flags, Mode::empty())
            && Stat::of(&opened).is_ok_and(|now| now.id == stat.id)
            && self.watch(id, &opened)
        {
            // Whatever changed before the watch began is in these.
            stat = Stat::of(&opened).unwrap_or(stat);
        }
        Found { node: id, generation, attributes: self.show(id, stat), lifetime }
    }

    /// If the kernel knows what is at `path`, gives it that name. The directories on the way get nodes if need be.
    pub fn rebind(&self, path: &WsPath) -> Result<()> {
        if self.root.stat(path)?.and_then(|stat| self.nodes.lock().find(stat.id)).is_none() {
            return Ok(());
        }
        let (mut dir, mut visited) = (Directory::root(&self.root), Vec::new());
        let bound = path.components().try_for_each(|name| {
            let visibility = self.warden.visibility(&dir.path.join(name));
            if visibility == Visibility::Hidden {
                return Err(Errno::NOENT);
            }
            let file =
                rustix::fs::openat(&dir, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            let node = self.found(&dir, name, Stat::of(&file)?, visibility == Visibility::Unlisted).node;
            visited.push((node, 1));
            dir.enter(name, node, file);
            Ok(())
        });
        self.forget(visited);
        bound
    }

    pub(super) fn show(&self, id: NodeId, mut stat: Stat) -> Attributes {
        let nodes = self.nodes.lock();
        let (dead, unlisted) = nodes.get(id).map_or((false, false), |node| (node.dead, node.unlisted));
        if dead {
            // The warden may keep a link of its own.
            stat.nlink = 0;
        }
        if self.single_id {
            (stat.uid, stat.gid) = self.own_ids;
        }
        let lifetime = if unlisted { Duration::ZERO } else { lifetime(nodes.is_watched(id)) };
        Attributes { ino: if id == NodeId::ROOT { stat.id.ino } else { id.0 }, stat, lifetime }
    }

    pub fn forget(&self, references: impl IntoIterator<Item = (NodeId, u64)>) {
        let mut nodes = self.nodes.lock();
        references.into_iter().for_each(|(node, count)| nodes.forget(node, count));
        self.tidy(nodes);
    }

    /// Unlocks the table, and lets go of what it no longer needs.
    pub fn tidy(&self, mut nodes: parking_lot::MutexGuard<super::Nodes>) {
        // Under the lock, or a directory that is looked up again could be given the watch that is being removed.
        nodes.remains.watches.drain(..).for_each(|watch| self.watcher.remove(watch));
        let pins = std::mem::take(&mut nodes.remains.pins);
        drop(nodes);
        // Freeing an inode takes as long as the rest of an unlink, so that is left to another thread, unless someone
        // may be waiting for the descriptor or the space.
        let can_wait = |pin: &Held| self.budget.is_ample() && Stat::of(pin).is_ok_and(|stat| stat.size < 1 << 20);
        pins.into_iter().filter(can_wait).for_each(|pin| self.watcher.close_soon(pin));
    }

    /// Lists from `cookie` on, into about `room` bytes. `add` takes a name, the cookie after it and the entry, and says
    /// whether they fitted. Cookies are the real filesystem's, so no state is kept between calls.
    pub fn list(
        &self,
        op: &Operation,
        node: NodeId,
        cookie: u64,
        room: usize,
        mut add: impl FnMut(&OsStr, u64, &Listed) -> bool,
    ) -> Result<()> {
        let held = self.claim(op, &[Need::Paths(node)])?;
        let dir = self.open_directory(&held, node, OFlags::RDONLY)?;
        if cookie != 0 {
            rustix::fs::seek(&dir, SeekFrom::Start(cookie))?;
        }
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let wanted = (room / ENTRY_SIZES.0 * ENTRY_SIZES.1 * 2).clamp(1024, buffer.len());
        let mut entries = RawDir::new(&dir, &mut buffer[..wanted]);
        let mut any = false;
        while let Some(entry) = entries.next() {
            let entry = match entry {
                // The kernel takes no references from a failed reply. It will ask again from here.
                Err(_) if any => break,
                entry => entry?,
            };
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let listed = if name == "." || name == ".." {
                Listed::Bare { ino: entry.ino(), kind: Kind::Directory }
            } else if self.warden.visibility(&dir.path.join(name)) != Visibility::Listed {
                continue;
            } else {
                match Stat::at(&dir, name) {
                    Ok(stat) => Listed::Found(self.found(&dir, name, stat, false)),
                    Err(Errno::NOENT) => continue,
                    // The kernel lists an entry with the root's id, and caches nothing for it.
                    Err(_) => Listed::Bare {
                        ino: NodeId::ROOT.0,
                        kind: Kind::from_file_type(entry.file_type()).unwrap_or(Kind::File),
                    },
                }
            };
            if !add(name, entry.next_entry_cookie(), &listed) {
                if let Listed::Found(found) = listed {
                    self.forget([(found.node, 1)]);
                }
                break;
            }
            any = true;
        }
        Ok(())
    }
}
