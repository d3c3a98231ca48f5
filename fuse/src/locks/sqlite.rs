//! SQLite's `-shm` file, which only one side of the mount may use at a time.
//!
//! Connections to a database in WAL mode share their index by mapping that file, and the two sides have separate page
//! caches. Every connection holds a shared lock on one byte of it. While the file is open on the mount we hold that
//! byte exclusively, so a connection outside finds the database busy; the locks of those inside go to a stand-in. While
//! it is held outside, the open is refused.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rustix::fs::{MemfdFlags, OFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::WsPath;

use super::{Hold, Span};
use crate::Caller;
use crate::descriptors::Held;
use crate::fs::{Fs, Located, NodeId, reopen};

const IN_USE: Span = Span { first: 128, last: 128, hold: Hold::Exclusive };

const REASON: &str = "a process outside the guard has this SQLite database open in WAL mode, and its shared memory \
                      cannot be shared across the mount; close it there, or use another database file";

/// The mount's claim on a `-shm` file. It ends with the last handle.
pub(crate) struct SharedMemory {
    real: Arc<Held>,
    pub(super) stand_in: Held,
    database: WsPath,
    fresh: AtomicBool,
}

pub(super) struct Claim {
    pub shared: Weak<SharedMemory>,
    /// Outlives `shared` until the lock is released.
    real: Weak<Held>,
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let _ = Span::RELEASE_ALL.set(&*self.real);
    }
}

impl SharedMemory {
    /// The database and its log, the first time: the other side may have written to them until the claim began.
    pub(super) fn take_companions(&self, fs: &Fs) -> Vec<NodeId> {
        if !self.fresh.swap(false, Relaxed) {
            return Vec::new();
        }
        let node = |suffix: &[u8]| {
            let stat = fs.root.stat(&WsPath::new([self.database.as_bytes(), suffix].concat())?).ok()??;
            fs.nodes.lock().find(stat.id)
        };
        node(b"").into_iter().chain(node(b"-wal")).collect()
    }
}

impl Fs {
    /// `None` for any other file, and for a mere reader while nobody uses it.
    pub fn claim_shared_memory(
        &self,
        caller: Caller,
        node: NodeId,
        file: &Located,
        access: OFlags,
    ) -> Result<Option<Arc<SharedMemory>>> {
        let Some(path) = file.names.iter().find(|path| path.name().as_bytes().ends_with(b"-shm")) else {
            return Ok(None);
        };
        let Some(database) = path.as_bytes().strip_suffix(b"-shm").and_then(WsPath::new) else { return Ok(None) };
        let mut claims = self.locks.claims.lock();
        claims.retain(|_, claim| claim.real.strong_count() > 0);
        if let Some(claim) = claims.get(&node) {
            if let Some(shared) = claim.shared.upgrade() {
                return Ok(Some(shared));
            }
            // Another thread is ending it just now, and must not pass for a user outside.
            claim.real.upgrade().map_or(Ok(()), |real| Span::RELEASE_ALL.set(&*real))?;
        }
        let claim = if access == OFlags::RDWR {
            self.take_shared_memory(file, database).map(Some)
        } else {
            IN_USE.obstacle(&file.file).and_then(|user| user.map_or(Ok(None), |_| Err(Errno::AGAIN)))
        };
        if let Ok(Some(claim)) = &claim {
            claims.insert(node, Claim { shared: Arc::downgrade(claim), real: Arc::downgrade(&claim.real) });
        }
        drop(claims);
        if matches!(claim, Err(Errno::AGAIN)) {
            self.warden.declined(caller, path, REASON);
            return Err(Errno::PERM);
        }
        claim
    }

    fn take_shared_memory(&self, file: &Located, database: WsPath) -> Result<Arc<SharedMemory>> {
        let stand_in = self.budget.hold(rustix::fs::memfd_create(c"shm-locks", MemfdFlags::CLOEXEC)?);
        // The handle's own description serves where a new file's mode forbids opening it again.
        let real = reopen(&file.file, OFlags::RDWR).map_or_else(|_| file.file.clone(), |real| self.budget.hold(real));
        IN_USE.set(&real)?;
        Ok(Arc::new(SharedMemory { real: real.into(), stand_in, database, fresh: AtomicBool::new(true) }))
    }
}
