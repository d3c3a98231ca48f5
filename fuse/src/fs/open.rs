//! Opening and closing files, and reading symlinks: where the warden admits a reader, and where the kernel is told
//! whether its cached pages still hold.

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use safe_workflow_fs::{Kind, Stat};

use super::lookup::Found;
use super::resolve::{self, Located, reopen};
use super::route::{self, Permit};
use super::{Claimed, Fs, Need, Operation, attributes};
use crate::handles::{Handle, HandleId};
use crate::locks::sqlite;
use crate::nodes::{Cached, NodeId, fingerprint};
use crate::warden::Deferral;
use crate::{Access, Admission, Caller, Edit};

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

/// The outcome of a request that the warden may put to a person.
pub(crate) enum Asked<T> {
    Done(T),
    /// As [`Admission::Deferred`]. After a yes, repeat the call as `approved`.
    Deferred(Deferral),
}

fn ask<T>(
    fs: &Fs,
    (caller, access, approved): (Caller, Access, bool),
    file: Located,
    then: impl FnOnce(Located, Option<Vec<u8>>) -> Result<T>,
) -> Result<Asked<T>> {
    match if approved { Admission::Granted } else { fs.warden().open(caller, &file.subject(), access) } {
        Admission::Granted => then(file, None).map(Asked::Done),
        Admission::Substituted(bytes) if !access.write => then(file, Some(bytes)).map(Asked::Done),
        Admission::Substituted(_) => Err(Errno::PERM),
        Admission::Refused(errno) => Err(errno),
        Admission::Deferred(start) => Ok(Asked::Deferred(start)),
    }
}

pub(crate) fn read_link(fs: &Fs, op: &Operation, node: NodeId, approved: bool) -> Result<Asked<Vec<u8>>> {
    let claim = op.claim(fs, &[Need::Paths(node)])?;
    let asking = (op.caller(), Access { read: true, write: false }, approved);
    ask(fs, asking, resolve::locate(fs, &claim, node, None)?, |link, substitute| {
        substitute.map_or_else(|| Ok(rustix::fs::readlinkat(&link.file, c"", Vec::new())?.into_bytes()), Ok)
    })
}

pub(crate) fn open(
    fs: &Fs,
    op: &Operation,
    node: NodeId,
    request: OpenRequest,
    approved: bool,
) -> Result<Asked<Opened>> {
    let truncate = request.flags.contains(OFlags::TRUNC);
    let mode = request.access();
    let access = Access { read: mode != OFlags::WRONLY, write: mode != OFlags::RDONLY || truncate };
    fs.watcher().herald().wait_for(node);
    let claim = op.claim(fs, &[Need::Paths(node), Need::Content(node)])?;
    // Nothing is opened for writing before the warden agrees.
    let readable = if access.write { None } else { resolve::locate_for_reading(fs, &claim, node) };
    let is_open = readable.is_some();
    let file = readable.map_or_else(|| resolve::locate(fs, &claim, node, None), Ok)?;
    if file.stat.kind != Kind::File {
        return Err(Errno::STALE);
    }
    if access.write {
        claim.require_names_of(&file.subject())?;
    }
    // A repeat was admitted before its truncation was put off, and the truncation is judged again.
    ask(fs, (op.caller(), access, approved || op.is_repeat()), file, |mut file, substitute| {
        if let Some(bytes) = substitute {
            let handle = fs.handles().insert(Handle::substituting(node, bytes));
            return Ok(Opened { handle, keep_cache: false, direct: true, flush: false });
        }
        if !is_open {
            file.file = fs.budget().count(reopen(&file.file, mode)?);
        }
        open_admitted(fs, &claim, node, file, request, truncate)
    })
}

pub(super) fn open_new(
    fs: &Fs,
    claim: &Claimed,
    found: Found,
    file: Located,
    request: OpenRequest,
) -> Result<(Found, Opened)> {
    let opened = open_admitted(fs, claim, found.node, file, request, false);
    let opened = opened.inspect_err(|_| fs.nodes().forget([(found.node, 1)]))?;
    Ok((found, opened))
}

fn open_admitted(
    fs: &Fs,
    claim: &Claimed,
    id: NodeId,
    mut file: Located,
    request: OpenRequest,
    truncate: bool,
) -> Result<Opened> {
    let access = request.access();
    let shared_memory = sqlite::reserve(fs, claim.caller(), id, &file, access)?;
    let park = !fs.budget().is_ample() && can_reopen(fs, &file, access);
    if !park && fs.budget().is_spent() {
        return Err(Errno::NFILE);
    }
    if truncate {
        attributes::clear_set_id(fs, claim, id, &mut file, request.unprivileged)?;
        let act = |permit: &Permit, file: &Located| permit.truncate(&file.file, 0);
        route::edit(fs, claim, id, &mut file, Edit::Truncate(0), None, act)?;
    }

    let (is_only, status) = (!fs.handles().is_open(id), fs.nodes().status(id));
    // Copying what is only written into the page cache costs time, and a request for the file's capabilities.
    // The kernel does not honour `O_SYNC` on that path.
    let streams = access == OFlags::WRONLY && is_only && !request.flags.intersects(OFlags::SYNC | OFlags::DSYNC);
    // Whoever was given a substitute could map the pages that this handle reads.
    let is_withheld = !is_only && fs.handles().any(id, |other| other.substitute().is_some());
    let direct = status.is_uncached || is_withheld || (streams && fs.notices().direct_writes_invalidate());
    let note_opened = |cached: &mut Cached| {
        let (current, had_pages) = (cached.is_current(&file.stat), cached.may_have_pages());
        // The kernel drops its pages at this open, unless they are current and the open does not truncate.
        cached.note_opened(&file.stat, access != OFlags::RDONLY, !direct || (had_pages && current && !truncate));
        (current, had_pages)
    };
    let (current, had_pages) = fs.nodes().with_cached(id, note_opened).ok_or(Errno::STALE)?;

    if !current {
        fs.notices().drop_attributes(id);
    }
    let wants_pages = is_only && !(had_pages && current) && !direct && access == OFlags::RDONLY;
    let keep_cache = (!wants_pages || prefill(fs, id, &file)) && current;
    let handle = Handle::new(id, access, direct, shared_memory).truncated(truncate);
    if !park {
        handle.keep_file(file.file);
    }
    let handle = fs.handles().insert(handle);
    if !status.is_watched && !direct {
        fs.watcher().wake();
    }
    // A record lock ends at the first `close` by its owner. Programs that lock open for both reading and writing.
    Ok(Opened { handle, keep_cache, direct, flush: access == OFlags::RDWR || fs.locks().any_on(id) })
}

fn can_reopen(fs: &Fs, file: &Located, access: OFlags) -> bool {
    let needed = if access == OFlags::RDONLY { 0o400 } else { 0o600 };
    !file.names.is_empty() && (fs.own_ids.0 == 0 || file.stat.mode & needed == needed)
}

/// Sends a small file to the kernel, and says whether the pages are still right. The content is claimed and no handle is open, so no
/// write can overtake this and no request holds a page that it would wait for.
///
/// That also gives the kernel the length of a file that has grown. It discards any attributes that cross a notice of ours, and
/// would then end a read at the old length. So of a large file it gets the last byte.
fn prefill(fs: &Fs, node: NodeId, file: &Located) -> bool {
    let from = if file.stat.size > PREFILL_LIMIT { file.stat.size - 1 } else { 0 };
    let length = (file.stat.size - from) as usize;
    let mut content = Vec::with_capacity(length);
    if length == 0 || rustix::io::pread(&file.file, rustix::buffer::spare_capacity(&mut content), from) != Ok(length) {
        return true;
    }
    fs.notices().store(node, from, &content);
    let unchanged = Stat::of(&file.file).is_ok_and(|now| fingerprint(&now) == fingerprint(&file.stat));
    if !unchanged {
        fs.notices().drop_attributes(node);
    }
    unchanged
}

pub(crate) fn release(fs: &Fs, id: HandleId) {
    if let Some(handle) = fs.handles().remove(id) {
        fs.locks().handle_closed(id, &handle);
        // A mapping or a splice fills the page cache even so.
        if handle.substitute().is_some() {
            fs.later(move |fs| fs.notices().drop_pages(handle.node()));
        } else if let Some(file) = handle.file().filter(|_| handle.was_truncated())
            && fs.budget().can_linger(file)
            && fs.watcher().has_little_to_close()
        {
            // ext4, XFS and btrfs begin to write such a file out when it is closed.
            fs.watcher().close_soon(file.clone());
        }
    }
}
