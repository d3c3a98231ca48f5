//! The one route to a change: resolve, ask the warden, act, note.
//!
//! Whatever changes the real directory is a method of [`Permit`], and only this module can make one.

use std::cell::Cell;
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use safe_workflow_fs::Stat;

use super::resolve::Located;
use super::shadows::Backing;
use super::{Claimed, Fs, NewMode};
use crate::nodes::NodeId;
use crate::outside::invalidate;
use crate::{Caller, Edit, Mutation};

pub(super) struct Permit {
    /// The owner of a new file, where that is not us.
    pub owner: Option<(u32, u32)>,
    /// The changed file's attributes, so that the warden need not read them again.
    left: Cell<Option<Stat>>,
}

impl Permit {
    /// Call it last. A failure here is none of the change's.
    pub fn look_at(&self, changed: impl AsFd) -> Result<Stat> {
        Stat::of(changed).inspect(|stat| self.left.set(Some(*stat)))
    }
}

pub(super) fn mutate<T>(
    fs: &Fs,
    claim: &Claimed,
    mutation: &Mutation<'_>,
    act: impl FnOnce(&Permit) -> Result<T>,
) -> Result<T> {
    let (mut act, mut done) = (Some(act), None);
    let verdict = claim.ask(fs.warden(), mutation, &mut || {
        let permit = permit(fs, claim.caller());
        done = Some(act.take().ok_or(Errno::IO)?(&permit)?);
        Ok(permit.left.get())
    });
    // What was done must be reported as done, or the kernel's caches would part from the directory.
    done.ok_or(verdict.err().unwrap_or(Errno::IO))
}

/// `O_TMPFILE` alone needs no verdict: the tree is the same until the file is linked, and that is a mutation.
pub(super) fn make_nameless(fs: &Fs, caller: Caller, dir: impl AsFd, open: OFlags, new: NewMode) -> Result<OwnedFd> {
    permit(fs, caller).create(&Backing { dir: dir.as_fd(), name: OsStr::new(".").into() }, open | OFlags::TMPFILE, new)
}

fn permit(fs: &Fs, caller: Caller) -> Permit {
    let foreign = fs.own_ids.0 == 0 && !fs.single_id && (caller.uid, caller.gid) != fs.own_ids;
    Permit { owner: foreign.then_some((caller.uid, caller.gid)), left: Cell::default() }
}

/// A change in place. `claim` covers the node's content. The `stat` of `file` is brought up to date.
pub(super) fn edit<T>(
    fs: &Fs,
    claim: &Claimed,
    node: NodeId,
    file: &mut Located,
    edit: Edit,
    data: Option<&[u8]>,
    act: impl FnOnce(&Permit, &Located) -> Result<T>,
) -> Result<T> {
    let mutation = Mutation::Edit { file: file.subject(), edit, data };
    let (done, after) = mutate(fs, claim, &mutation, |permit| Ok((act(permit, file)?, permit.look_at(&file.file))))?;
    file.stat = note_left(fs, node, file, after?);
    Ok(done)
}

/// Returns the attributes that the file has after a change through the mount.
pub(super) fn note_own_change(fs: &Fs, id: NodeId, before: &Located) -> Result<Stat> {
    Ok(note_left(fs, id, before, Stat::of(&before.file)?))
}

fn note_left(fs: &Fs, id: NodeId, before: &Located, after: Stat) -> Stat {
    if fs.nodes().with_cached(id, |cached| cached.note_own_change(&before.stat, &after)) == Some(true) {
        fs.later(move |fs| invalidate::finish(fs, id));
    }
    after
}
