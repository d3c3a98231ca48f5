//! Making, removing and moving names.

use std::ffi::OsStr;
use std::path::Path;

use rustix::fs::{OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use super::lookup::{self, Found};
use super::open::{self, OpenRequest, Opened};
use super::resolve::{self, Directory, Located};
use super::route::{self, Permit};
use super::shadows::Backing;
use super::{Claimed, Fs, Need, NewMode, Operation};
use crate::handles::Handle;
use crate::nodes::{Cached, NodeId};
use crate::outside::Echo;
use crate::{Mutation, Shadow, Visibility};

/// Each request resolves its path from the root, so the time for a chain of directories grows with the square of its
/// depth. No directory is made below this level.
const MAX_DEPTH: usize = 1024;

/// A name in a directory, in use or not.
struct Place<'a> {
    dir: Directory<'a>,
    name: &'a OsStr,
    path: WsPath,
    visibility: Visibility,
    shadow: Option<Shadow<'a>>,
}

impl Place<'_> {
    fn backing(&self) -> Backing<'_> {
        Backing::new(self.shadow, &self.dir, self.name)
    }

    /// A hidden name passes for vacant, so that the warden gets to refuse it.
    fn require_vacant(&self) -> Result<()> {
        match self.backing().stat() {
            _ if self.visibility == Visibility::Hidden => Ok(()),
            Ok(_) => Err(Errno::EXIST),
            Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

fn place<'a>(fs: &'a Fs, claim: &Claimed, parent: NodeId, name: &'a OsStr) -> Result<Place<'a>> {
    let dir = resolve::directory(fs, claim, parent)?;
    let path = dir.path.join(name);
    Ok(Place { dir, name, visibility: fs.warden().visibility(&path), shadow: fs.warden().shadow(&path), path })
}

/// What is at `place`, with the other names that the kernel knows for it.
fn occupant(fs: &Fs, claim: &Claimed, place: &Place) -> Result<Option<Located>> {
    let file = match place.backing().open(OFlags::PATH) {
        _ if place.visibility == Visibility::Hidden => return Ok(None),
        Err(Errno::NOENT) => return Ok(None),
        opened => fs.budget().count(opened?),
    };
    let stat = Stat::of(&file)?;
    let node = fs.nodes().find(stat.id);
    let mut names = match node {
        Some(node) if stat.nlink > 1 && !stat.is_dir() => resolve::locate(fs, claim, node, Some(file.clone()))?.names,
        _ => Default::default(),
    };
    if !names.contains(&place.path) {
        names.push(place.path.clone());
    }
    let has_writer = node.is_some_and(|node| fs.handles().any(node, Handle::writes));
    Ok(Some(Located { file, stat, names, has_writer }))
}

/// [`route::mutate`] for a change of names, whose events the watcher is told to expect.
fn change_names<T>(
    fs: &Fs,
    claim: &Claimed,
    mutation: &Mutation<'_>,
    echoes: &[(&Place, Echo)],
    act: impl FnOnce(&Permit) -> Result<T>,
) -> Result<T> {
    route::mutate(fs, claim, mutation, |permit| {
        if echoes.iter().any(|(place, _)| place.visibility == Visibility::Hidden) {
            return Err(Errno::PERM);
        }
        let real = || echoes.iter().filter(|(place, _)| place.shadow.is_none());
        let echoes = || real().map(|(place, echo)| (place.dir.node, place.name, *echo));
        let is_watched = |event: &(NodeId, _, _)| fs.nodes().status(event.0).is_watched;
        echoes().filter(is_watched).for_each(|event| fs.watcher().announce(event));
        act(permit).inspect_err(|_| fs.watcher().withdraw(echoes()))
    })
}

fn note_created(fs: &Fs, place: &Place, stat: Stat) -> Found {
    let found = lookup::remember(fs, &place.dir, place.name, stat, place.visibility != Visibility::Listed);
    fs.nodes().with_cached(found.node, Cached::note_created);
    found
}

fn make(
    fs: &Fs,
    op: &Operation,
    (parent, name): (NodeId, &OsStr),
    (kind, mode): (Kind, u32),
    act: impl FnOnce(&Permit, &Backing) -> Result<()>,
) -> Result<Found> {
    let claim = op.claim(fs, &[Need::Entry(parent, name)])?;
    let place = place(fs, &claim, parent, name)?;
    place.require_vacant()?;
    if kind == Kind::Directory && place.path.components().count() > MAX_DEPTH {
        return Err(Errno::NAMETOOLONG);
    }
    let mutation = Mutation::Create { path: &place.path, kind, mode, exclusive: true, rewrites: false };
    change_names(fs, &claim, &mutation, &[(&place, Echo::Came)], |permit| act(permit, &place.backing()))?;
    // A directory that is made again is the real one from here on.
    let place = Place { shadow: place.shadow.and_then(|_| fs.warden().shadow(&place.path)), ..place };
    Ok(note_created(fs, &place, place.backing().stat()?))
}

pub(crate) fn make_node(
    fs: &Fs,
    op: &Operation,
    at: (NodeId, &OsStr),
    kind: Kind,
    new: NewMode,
    dev: u64,
) -> Result<Found> {
    make(fs, op, at, (kind, new.mode), |permit, at| permit.make_node(at, kind, new, dev))
}

pub(crate) fn symlink(fs: &Fs, op: &Operation, at: (NodeId, &OsStr), target: &Path) -> Result<Found> {
    make(fs, op, at, (Kind::Symlink, 0o777), |permit, at| permit.symlink(at, target))
}

pub(crate) fn create(
    fs: &Fs,
    op: &Operation,
    parent: NodeId,
    name: &OsStr,
    new: NewMode,
    open: OpenRequest,
) -> Result<(Found, Opened)> {
    let claim = op.claim(fs, &[Need::Entry(parent, name)])?;
    let place = place(fs, &claim, parent, name)?;
    let exclusive = open.flags.contains(OFlags::EXCL);
    let rewrites = open.flags.contains(OFlags::TRUNC) && !exclusive;
    let mutation = Mutation::Create { path: &place.path, kind: Kind::File, mode: new.mode, exclusive, rewrites };
    let created = place.require_vacant().and_then(|()| {
        change_names(fs, &claim, &mutation, &[(&place, Echo::Came)], |permit| {
            let file = permit.create(&place.backing(), open.access() | OFlags::CREATE | OFlags::EXCL, new)?;
            Ok((permit.look_at(&file), file))
        })
    });
    let (stat, file) = match created {
        // It came from outside. On this the kernel starts over, finds it, and sends an ordinary open: with its own
        // permission check, and without the directory locked.
        Err(Errno::EXIST) if !exclusive => return Err(Errno::STALE),
        created => created?,
    };
    let (stat, file) = (stat?, fs.budget().count(file));
    let found = note_created(fs, &place, stat);
    open::open_new(fs, &claim, found, Located { file, stat, names: [place.path].into(), has_writer: false }, open)
}

pub(crate) fn create_nameless(
    fs: &Fs,
    op: &Operation,
    parent: NodeId,
    new: NewMode,
    open: OpenRequest,
) -> Result<(Found, Opened)> {
    let claim = op.claim(fs, &[Need::Paths(parent)])?;
    let flags = open.access() | (open.flags & OFlags::EXCL);
    let file =
        fs.budget().count(route::make_nameless(fs, op.caller(), resolve::directory(fs, &claim, parent)?, flags, new)?);
    let stat = Stat::of(&file)?;
    let node = fs.nodes().remember_nameless(&stat);
    let generation = fs.nodes().status(node).generation;
    let found =
        Found { node, generation, attributes: lookup::shown_attributes(fs, node, stat), lifetime: Default::default() };
    open::open_new(fs, &claim, found, Located { file, stat, names: Default::default(), has_writer: false }, open)
}

pub(crate) fn link(fs: &Fs, op: &Operation, node: NodeId, parent: NodeId, name: &OsStr) -> Result<Found> {
    let claim = op.claim(fs, &[Need::Paths(node), Need::Content(node), Need::Entry(parent, name)])?;
    let (file, place) = (resolve::locate(fs, &claim, node, None)?, place(fs, &claim, parent, name)?);
    place.require_vacant()?;
    let mutation = Mutation::Link { file: file.subject(), to: &place.path };
    let act = |permit: &Permit| match place.shadow {
        Some(_) => permit.duplicate(&file, &place.backing()),
        None => permit.link(&file.file, &place.backing()),
    };
    change_names(fs, &claim, &mutation, &[(&place, Echo::Came)], act)?;
    let stat = route::note_own_change(fs, node, &file)?;
    Ok(note_created(fs, &place, place.shadow.map_or(Ok(stat), |_| place.backing().stat())?))
}

pub(crate) fn remove(fs: &Fs, op: &Operation, parent: NodeId, name: &OsStr, directory: bool) -> Result<()> {
    let claim = op.claim(fs, &[Need::Move(parent, name)])?;
    let place = place(fs, &claim, parent, name)?;
    let file = occupant(fs, &claim, &place)?.ok_or(Errno::NOENT)?;
    if file.stat.is_dir() != directory {
        return Err(Errno::STALE);
    }
    let mutation = Mutation::Remove { path: &place.path, file: file.subject() };
    let act = |permit: &Permit| permit.remove(&place.backing(), directory);
    change_names(fs, &claim, &mutation, &[(&place, Echo::Went)], act)?;
    note_unlinked(fs, &place, file);
    Ok(())
}

pub(crate) fn rename(
    fs: &Fs,
    op: &Operation,
    from: (NodeId, &OsStr),
    to: (NodeId, &OsStr),
    flags: RenameFlags,
) -> Result<()> {
    if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
        return Err(Errno::INVAL);
    }
    let exchange = flags.contains(RenameFlags::EXCHANGE);
    let claim = op.claim(fs, &[Need::Move(from.0, from.1), Need::Move(to.0, to.1)])?;
    let (from, to) = (place(fs, &claim, from.0, from.1)?, place(fs, &claim, to.0, to.1)?);
    let (file, other) = (occupant(fs, &claim, &from)?.ok_or(Errno::NOENT)?, occupant(fs, &claim, &to)?);
    match &other {
        None if exchange => return Err(Errno::NOENT),
        Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
        // The kernel settles this itself when its view is current.
        Some(other) if other.stat.id == file.stat.id => return Err(Errno::STALE),
        _ => {}
    }
    let mutation = Mutation::Rename {
        from: &from.path,
        to: &to.path,
        file: file.subject(),
        other: other.as_ref().map(Located::subject),
        exchange,
    };
    let is_shadowed = |place: &Place| place.shadow.is_some() || fs.warden().shadow_above(&place.path).is_some();
    let echoes = [(&from, Echo::Went), (&to, Echo::Came), (&to, Echo::Went), (&from, Echo::Came)];
    change_names(fs, &claim, &mutation, &echoes[..if exchange { 4 } else { 2 }], |permit| {
        let rename = |flags| match permit.rename(&from.backing(), &to.backing(), flags) {
            Err(Errno::XDEV) if !exchange && !file.stat.is_dir() && [&from, &to].into_iter().any(is_shadowed) => {
                move_by_copy(fs, permit, &file, &from, &to)
            }
            result => result,
        };
        if other.is_some() || !flags.is_empty() {
            return rename(flags);
        }
        // The warden was told that nothing would be replaced.
        match rename(RenameFlags::NOREPLACE) {
            Err(Errno::EXIST) => Err(Errno::STALE),
            Err(Errno::INVAL) => rename(flags),
            result => result,
        }
    })?;
    note_moved(fs, &file, &from, &to);
    match other {
        Some(other) if exchange => note_moved(fs, &other, &to, &from),
        Some(other) => note_unlinked(fs, &to, other),
        None => {}
    }
    Ok(())
}

/// Shadows can lie on another filesystem. The kernel then gives the new name to the old file's node, until it is told.
fn move_by_copy(fs: &Fs, permit: &Permit, file: &Located, from: &Place, to: &Place) -> Result<()> {
    permit.duplicate(file, &to.backing())?;
    permit.remove(&from.backing(), false)?;
    fs.watcher().expire_soon(to.dir.node, to.name.into());
    let shadow = to.shadow.filter(|_| file.has_writer).and_then(|_| to.backing().open(OFlags::WRONLY).ok());
    if let (Some(node), Some(shadow)) = (fs.nodes().find(file.stat.id), shadow) {
        fs.handles().write_through(node, &fs.budget().count(shadow));
    }
    Ok(())
}

fn note_moved(fs: &Fs, file: &Located, from: &Place, to: &Place) {
    let node = fs.nodes().find(file.stat.id);
    if !node.is_some_and(|id| fs.nodes().note_renamed(id, (from.dir.node, from.name), (to.dir.node, to.name))) {
        // The kernel had another file in mind, and has just given the new name to that one.
        fs.watcher().expire_soon(to.dir.node, to.name.into());
    }
    if let Some(id) = node {
        // If this fails, the file's pages are at worst read again.
        let _ = route::note_own_change(fs, id, file);
    }
}

fn note_unlinked(fs: &Fs, place: &Place, file: Located) {
    let Some(id) = fs.nodes().find(file.stat.id) else { return };
    let is_open = fs.handles().is_open(id);
    if is_open {
        let _ = route::note_own_change(fs, id, &file);
    }
    let pin = (is_open || fs.budget().is_ample()).then_some(&file.file);
    fs.nodes().note_unlinked(id, (place.dir.node, place.name), &file.stat, pin);
}
