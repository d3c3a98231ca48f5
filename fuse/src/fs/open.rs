//! Opening and closing files, and reading symlinks: where the warden admits a reader, and where the kernel is told
//! whether its cached pages still hold.

use std::sync::atomic::AtomicBool;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat};

use super::resolve::{Located, reopen};
use super::{Claimed, Found, Fs, Handle, HandleId, Need, NodeId, Operation, Stamp};
use crate::{Access, Admission, Caller, Edit, Waiter};

/// A file up to this size is sent to the kernel when it is first opened for reading, which saves two requests.
const PREFILL_LIMIT: u64 = 128 * 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenRequest {
    pub flags: OFlags,
    /// A truncation clears the set-id bits.
    pub unprivileged: bool,
}

impl OpenRequest {
    pub(super) fn access(&self) -> OFlags {
        // Linux takes both bits together as a request for both permissions.
        match self.flags & OFlags::ACCMODE {
            access if access.contains(OFlags::RDWR) => OFlags::RDWR,
            access => access & OFlags::WRONLY,
        }
    }
}

pub(crate) struct Opened {
    pub handle: HandleId,
    pub keep_cache: bool,
    pub direct: bool,
    /// Whether we need to hear of each `close`.
    pub flush: bool,
}

pub(crate) enum Asked<T> {
    Done(T),
    /// As [`Admission::Deferred`]. After a yes, repeat the call as `approved`.
    Deferred(Box<dyn FnOnce(Waiter) -> Box<dyn FnOnce() + Send> + Send>),
}

impl Fs {
    fn ask<T>(
        &self,
        (caller, access, approved): (Caller, Access, bool),
        file: Located,
        then: impl FnOnce(Located) -> Result<T>,
    ) -> Result<Asked<T>> {
        match if approved { Admission::Granted } else { self.warden.open(caller, &file.subject(), access) } {
            Admission::Granted => then(file).map(Asked::Done),
            Admission::Refused(errno) => Err(errno),
            Admission::Deferred(start) => Ok(Asked::Deferred(start)),
        }
    }

    pub fn read_link(&self, op: &Operation, node: NodeId, approved: bool) -> Result<Asked<Vec<u8>>> {
        let held = self.claim(op, &[Need::Paths(node)])?;
        let asking = (op.caller(), Access { read: true, write: false }, approved);
        self.ask(asking, self.locate(&held, node, None)?, |link| {
            Ok(rustix::fs::readlinkat(&link.file, c"", Vec::new())?.into_bytes())
        })
    }

    pub fn open(&self, op: &Operation, node: NodeId, request: OpenRequest, approved: bool) -> Result<Asked<Opened>> {
        let truncate = request.flags.contains(OFlags::TRUNC);
        let mode = request.access();
        let access = Access { read: mode != OFlags::WRONLY, write: mode != OFlags::RDONLY || truncate };
        let held = self.claim(op, &[Need::Paths(node), Need::Content(node)])?;
        // Nothing is opened for writing before the warden agrees.
        let readable = if access.write { None } else { self.locate_for_reading(&held, node) };
        let is_open = readable.is_some();
        let file = readable.map_or_else(|| self.locate(&held, node, None), Ok)?;
        if file.stat.kind != Kind::File {
            return Err(Errno::STALE);
        }
        if access.write {
            held.require_names_of(&file.subject())?;
        }
        // A repeat was admitted before its truncation was put off, and the truncation is judged again.
        self.ask((op.caller(), access, approved || op.is_repeat()), file, |mut file| {
            if !is_open {
                file.file = self.budget.hold(reopen(&file.file, mode)?);
            }
            self.open_admitted(&held, node, file, request, truncate)
        })
    }

    pub(super) fn open_new(
        &self,
        held: &Claimed,
        found: Found,
        file: Located,
        request: OpenRequest,
    ) -> Result<(Found, Opened)> {
        let opened = self.open_admitted(held, found.node, file, request, false);
        let opened = opened.inspect_err(|_| self.forget([(found.node, 1)]))?;
        Ok((found, opened))
    }

    fn open_admitted(
        &self,
        held: &Claimed,
        id: NodeId,
        mut file: Located,
        request: OpenRequest,
        truncate: bool,
    ) -> Result<Opened> {
        let access = request.access();
        let claim = self.claim_shared_memory(held.caller(), id, &file, access)?;
        let park = !self.budget.is_ample() && self.can_reopen(&file, access);
        if !park && self.budget.is_spent() {
            return Err(Errno::NFILE);
        }
        if truncate {
            self.clear_set_id(held, id, &mut file, request.unprivileged)?;
            let act = |permit: &super::route::Permit, file: &Located| permit.truncate(&file.file, 0);
            self.edit(held, id, &mut file, Edit::Truncate(0), None, act)?;
        }

        let alone = self.handles.lock().of(id).is_empty();
        let mut nodes = self.nodes.lock();
        let watched = nodes.is_watched(id);
        let node = nodes.get_mut(id).ok_or(Errno::STALE)?;
        // Copying what is only written into the page cache costs time, and a request for the file's capabilities.
        // The kernel does not honour `O_SYNC` on that path.
        let streams = access == OFlags::WRONLY && alone && !request.flags.intersects(OFlags::SYNC | OFlags::DSYNC);
        let direct = node.unlisted || (streams && self.notices().direct_writes_invalidate());
        let current = node.is_current(&file.stat);
        let prefill = current && alone && !node.paged && !direct && access == OFlags::RDONLY;
        node.paged = !direct || (node.paged && current && !truncate);
        node.stamp = Stamp::of(&file.stat);
        node.own_change |= access != OFlags::RDONLY;
        drop(nodes);

        if !current {
            self.notices().drop_attributes(id);
        }
        let keep_cache = current && (!prefill || self.prefill(id, &file));
        let file = if park { Default::default() } else { file.file.into() };
        let handle = Handle { node: id, access, direct, file, flocked: AtomicBool::new(false), _claim: claim };
        let handle = self.handles.lock().insert(handle);
        if !watched && !direct {
            self.watcher.wake();
        }
        // A record lock ends at the first `close` by its owner. Programs that lock open for both reading and writing.
        Ok(Opened { handle, keep_cache, direct, flush: access == OFlags::RDWR || self.locks.any_on(id) })
    }

    fn can_reopen(&self, file: &Located, access: OFlags) -> bool {
        let needed = if access == OFlags::RDONLY { 0o400 } else { 0o600 };
        !file.names.is_empty() && (self.own_ids.0 == 0 || file.stat.mode & needed == needed)
    }

    /// Says whether the kernel's pages are still right. The caller holds the content and no handle is open, so no
    /// write can overtake this and no request holds a page that it would wait for.
    fn prefill(&self, node: NodeId, file: &Located) -> bool {
        if !(1..=PREFILL_LIMIT).contains(&file.stat.size) {
            return true;
        }
        let mut content = Vec::with_capacity(file.stat.size as usize);
        if rustix::io::pread(&file.file, rustix::buffer::spare_capacity(&mut content), 0) != Ok(file.stat.size as usize)
        {
            return true;
        }
        self.notices().store(node, &content);
        let unchanged = Stat::of(&file.file).is_ok_and(|now| Stamp::of(&now) == Stamp::of(&file.stat));
        if !unchanged {
            self.notices().drop_attributes(node);
        }
        unchanged
    }

    pub fn release(&self, id: HandleId) {
        let handle = self.handles.lock().remove(id);
        if let Some(handle) = handle {
            self.locks.handle_closed(id, &handle);
        }
    }
}
