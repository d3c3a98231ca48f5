//! Making, removing and moving names.

use std::ffi::OsStr;
use std::path::Path;

use rustix::fs::{Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat, WsPath};

use super::resolve::{Directory, Located};
use super::route::Permit;
use super::{Claimed, Found, Fs, Need, NodeId, OpenRequest, Opened, Operation, Template};
use crate::outside::Echo;
use crate::{Mutation, Visibility};

/// A name in a directory, in use or not.
struct Place<'a> {
    dir: Directory<'a>,
    name: &'a OsStr,
    path: WsPath,
    visibility: Visibility,
}

impl Place<'_> {
    /// A hidden name passes for vacant, so that the warden gets to refuse it.
    fn vacant(&self) -> Result<()> {
        match Stat::at(&self.dir, self.name) {
            _ if self.visibility == Visibility::Hidden => Ok(()),
            Ok(_) => Err(Errno::EXIST),
            Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno),
        }
    }
}

impl Fs {
    fn place<'a>(&'a self, held: &Claimed, parent: NodeId, name: &'a OsStr) -> Result<Place<'a>> {
        let dir = self.directory(held, parent)?;
        let path = dir.path.join(name);
        Ok(Place { dir, name, visibility: self.warden.visibility(&path), path })
    }

    /// What is at `place`, with the other names that the kernel knows for it.
    fn occupant(&self, held: &Claimed, place: &Place) -> Result<Option<Located>> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(&place.dir, place.name, flags, Mode::empty()) {
            _ if place.visibility == Visibility::Hidden => return Ok(None),
            Err(Errno::NOENT) => return Ok(None),
            opened => self.budget.hold(opened?),
        };
        let stat = Stat::of(&file)?;
        let node = self.nodes.lock().find(stat.id);
        let mut names = match node {
            Some(node) if stat.nlink > 1 && !stat.is_dir() => self.locate(held, node, Some(file.clone()))?.names,
            _ => Default::default(),
        };
        if !names.contains(&place.path) {
            names.push(place.path.clone());
        }
        let has_writer = node.is_some_and(|node| self.handles.lock().has_writer(node));
        Ok(Some(Located { file, stat, names, has_writer }))
    }

    /// [`Fs::mutate`] for a change of names, whose events the watcher is told to expect.
    fn change_names<T>(
        &self,
        held: &Claimed,
        mutation: &Mutation<'_>,
        echoes: &[(&Place, Echo)],
        act: impl FnOnce(&Permit) -> Result<T>,
    ) -> Result<T> {
        self.mutate(held, mutation, |permit| {
            if echoes.iter().any(|(place, _)| place.visibility == Visibility::Hidden) {
                return Err(Errno::PERM);
            }
            let echoes = || echoes.iter().map(|(place, echo)| (place.dir.node, place.name, *echo));
            self.expect_echoes(echoes());
            act(permit).inspect_err(|_| self.watcher.withdraw(echoes()))
        })
    }

    fn made(&self, place: &Place, stat: Stat) -> Found {
        let found = self.found(&place.dir, place.name, stat, place.visibility == Visibility::Unlisted);
        if let Some(node) = self.nodes.lock().get_mut(found.node) {
            node.own_change = true;
        }
        found
    }

    fn make(
        &self,
        op: &Operation,
        (parent, name): (NodeId, &OsStr),
        (kind, mode): (Kind, u32),
        act: impl FnOnce(&Permit, &Directory) -> Result<()>,
    ) -> Result<Found> {
        let held = self.claim(op, &[Need::Entry(parent, name)])?;
        let place = self.place(&held, parent, name)?;
        place.vacant()?;
        let mutation = Mutation::Create { path: &place.path, kind, mode, exclusive: true };
        self.change_names(&held, &mutation, &[(&place, Echo::Came)], |permit| act(permit, &place.dir))?;
        Ok(self.made(&place, Stat::at(&place.dir, name)?))
    }

    pub fn make_node(
        &self,
        op: &Operation,
        at: (NodeId, &OsStr),
        kind: Kind,
        new: Template,
        dev: u64,
    ) -> Result<Found> {
        self.make(op, at, (kind, new.mode), |permit, dir| permit.make_node(dir, at.1, kind, new, dev))
    }

    pub fn symlink(&self, op: &Operation, at: (NodeId, &OsStr), target: &Path) -> Result<Found> {
        self.make(op, at, (Kind::Symlink, 0o777), |permit, dir| permit.symlink(dir, at.1, target))
    }

    pub fn create(
        &self,
        op: &Operation,
        parent: NodeId,
        name: &OsStr,
        new: Template,
        open: OpenRequest,
    ) -> Result<(Found, Opened)> {
        let held = self.claim(op, &[Need::Entry(parent, name)])?;
        let place = self.place(&held, parent, name)?;
        let exclusive = open.flags.contains(OFlags::EXCL);
        let mutation = Mutation::Create { path: &place.path, kind: Kind::File, mode: new.mode, exclusive };
        let created = place.vacant().and_then(|()| {
            self.change_names(&held, &mutation, &[(&place, Echo::Came)], |permit| {
                permit.create(&place.dir, name, open.access() | OFlags::CREATE | OFlags::EXCL, new)
            })
        });
        let file = match created {
            // It came from outside. On this the kernel starts over, finds it, and sends an ordinary open: with its own
            // permission check, and without the directory locked.
            Err(Errno::EXIST) if !exclusive => return Err(Errno::STALE),
            created => self.budget.hold(created?),
        };
        let stat = Stat::of(&file)?;
        let found = self.made(&place, stat);
        self.open_new(&held, found, Located { file, stat, names: [place.path].into(), has_writer: false }, open)
    }

    pub fn create_nameless(
        &self,
        op: &Operation,
        parent: NodeId,
        new: Template,
        open: OpenRequest,
    ) -> Result<(Found, Opened)> {
        let held = self.claim(op, &[Need::Paths(parent)])?;
        let flags = open.access() | (open.flags & OFlags::EXCL);
        let file = self.budget.hold(self.make_nameless(op.caller(), self.directory(&held, parent)?, flags, new)?);
        let stat = Stat::of(&file)?;
        let mut nodes = self.nodes.lock();
        let (node, known) = nodes.remember(&stat);
        let generation = known.generation;
        self.tidy(nodes);
        let found = Found { node, generation, attributes: self.show(node, stat), lifetime: Default::default() };
        self.open_new(&held, found, Located { file, stat, names: Default::default(), has_writer: false }, open)
    }

    pub fn link(&self, op: &Operation, node: NodeId, parent: NodeId, name: &OsStr) -> Result<Found> {
        let held = self.claim(op, &[Need::Paths(node), Need::Content(node), Need::Entry(parent, name)])?;
        let (file, place) = (self.locate(&held, node, None)?, self.place(&held, parent, name)?);
        place.vacant()?;
        let mutation = Mutation::Link { file: file.subject(), to: &place.path };
        let act = |permit: &Permit| permit.link(&file.file, &place.dir, name);
        self.change_names(&held, &mutation, &[(&place, Echo::Came)], act)?;
        Ok(self.made(&place, self.note_own_change(node, &file)?))
    }

    pub fn remove(&self, op: &Operation, parent: NodeId, name: &OsStr, directory: bool) -> Result<()> {
        let held = self.claim(op, &[Need::Move(parent, name)])?;
        let place = self.place(&held, parent, name)?;
        let file = self.occupant(&held, &place)?.ok_or(Errno::NOENT)?;
        if file.stat.is_dir() != directory {
            return Err(Errno::STALE);
        }
        let mutation = Mutation::Remove { path: &place.path, file: file.subject() };
        let act = |permit: &Permit| permit.remove(&place.dir, name, directory);
        self.change_names(&held, &mutation, &[(&place, Echo::Went)], act)?;
        self.note_unlinked(&place, file);
        Ok(())
    }

    pub fn rename(
        &self,
        op: &Operation,
        from: (NodeId, &OsStr),
        to: (NodeId, &OsStr),
        flags: RenameFlags,
    ) -> Result<()> {
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let held = self.claim(op, &[Need::Move(from.0, from.1), Need::Move(to.0, to.1)])?;
        let (from, to) = (self.place(&held, from.0, from.1)?, self.place(&held, to.0, to.1)?);
        let (file, other) = (self.occupant(&held, &from)?.ok_or(Errno::NOENT)?, self.occupant(&held, &to)?);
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
        let echoes = [(&from, Echo::Went), (&to, Echo::Came), (&to, Echo::Went), (&from, Echo::Came)];
        self.change_names(&held, &mutation, &echoes[..if exchange { 4 } else { 2 }], |permit| {
            let rename = |flags| permit.rename((&from.dir, from.name), (&to.dir, to.name), flags);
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
        self.note_moved(&file, &from, &to);
        match other {
            Some(other) if exchange => self.note_moved(&other, &to, &from),
            Some(other) => self.note_unlinked(&to, other),
            None => {}
        }
        Ok(())
    }

    fn note_moved(&self, file: &Located, from: &Place, to: &Place) {
        let mut nodes = self.nodes.lock();
        let node = nodes.find(file.stat.id);
        let names = node.and_then(|node| nodes.get(node)).map(|node| &node.names[..]).unwrap_or_default();
        if !names.iter().any(|known| known.is(from.dir.node, from.name)) {
            // The kernel had another file in mind, and has just given the new name to that one.
            self.watcher.expire_soon(to.dir.node, to.name.into());
        }
        let Some(node) = node else { return };
        nodes.add_name(node, to.dir.node, to.name);
        nodes.remove_name(node, from.dir.node, from.name);
        self.tidy(nodes);
        // At worst the file's pages are read again.
        let _ = self.note_own_change(node, file);
    }

    fn note_unlinked(&self, place: &Place, file: Located) {
        let Some(id) = self.nodes.lock().find(file.stat.id) else { return };
        let is_open = !self.handles.lock().of(id).is_empty();
        if is_open {
            let _ = self.note_own_change(id, &file);
        }
        let mut nodes = self.nodes.lock();
        nodes.remove_name(id, place.dir.node, place.name);
        if let Some(node) = nodes.get_mut(id) {
            node.dead = file.stat.is_dir() || file.stat.nlink <= 1;
            if (node.dead || node.names.is_empty()) && (is_open || self.budget.is_ample()) {
                nodes.pin(id, file.file);
            }
        }
        self.tidy(nodes);
    }
}
