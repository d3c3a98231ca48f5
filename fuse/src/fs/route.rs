//! The one route to a change: resolve, ask the warden, act, note.
//!
//! Whatever changes the real directory is a method of [`Permit`], and only this module can make one.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use safe_workflow_fs::Stat;

use super::resolve::Located;
use super::{Claimed, Fs, NodeId, Stamp, Template};
use crate::{Caller, Edit, Mutation};

pub(super) struct Permit {
    /// Whose a new file is to be, where that is not us.
    pub owner: Option<(u32, u32)>,
    _sealed: (),
}

impl Fs {
    pub(super) fn mutate<T>(
        &self,
        held: &Claimed,
        mutation: &Mutation<'_>,
        act: impl FnOnce(&Permit) -> Result<T>,
    ) -> Result<T> {
        let (mut act, mut done) = (Some(act), None);
        let verdict = held.ask(&*self.warden, mutation, &mut || {
            done = Some(act.take().ok_or(Errno::IO)?(&self.permit(held.caller()))?);
            Ok(())
        });
        // What was done must be reported as done, or the kernel's caches would part from the directory.
        done.ok_or(verdict.err().unwrap_or(Errno::IO))
    }

    /// `O_TMPFILE` alone needs no verdict: the tree is the same until the file is linked, and that is a mutation.
    pub(super) fn make_nameless(&self, caller: Caller, dir: impl AsFd, open: OFlags, new: Template) -> Result<OwnedFd> {
        self.permit(caller).create(dir, ".".as_ref(), open | OFlags::TMPFILE, new)
    }

    fn permit(&self, caller: Caller) -> Permit {
        let foreign = self.own_ids.0 == 0 && !self.single_id && (caller.uid, caller.gid) != self.own_ids;
        Permit { owner: foreign.then_some((caller.uid, caller.gid)), _sealed: () }
    }

    /// A change in place. The caller holds the node's content from before it located `file`, whose `stat` is renewed.
    pub(super) fn edit<T>(
        &self,
        held: &Claimed,
        node: NodeId,
        file: &mut Located,
        edit: Edit,
        data: Option<&[u8]>,
        act: impl FnOnce(&Permit, &Located) -> Result<T>,
    ) -> Result<T> {
        let mutation = Mutation::Edit { file: file.subject(), edit, data };
        let done = self.mutate(held, &mutation, |permit| act(permit, file))?;
        file.stat = self.note_own_change(node, file)?;
        Ok(done)
    }

    /// The kernel follows the changes that it asked for, so its caches stay current if they were so before.
    pub(super) fn note_own_change(&self, id: NodeId, before: &Located) -> Result<Stat> {
        let after = Stat::of(&before.file)?;
        if let Some(node) = self.nodes.lock().get_mut(id) {
            if node.stamp != Stamp::of(&before.stat) && !after.is_dir() {
                node.dropping += 1;
                self.later(move |fs| fs.finish_dropping(id));
            }
            (node.stamp, node.own_change) = (Stamp::of(&after), true);
        }
        Ok(after)
    }
}
