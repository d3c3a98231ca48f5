//! SQLite's `-shm` file, which only one side of the mount may use at a time.
//!
//! Connections to a database in WAL mode share their index by mapping that file, and the two sides have separate page
//! caches. Every connection holds a shared lock on one byte of it. While the file is open on the mount we hold that
//! byte exclusively, so a connection outside finds the database busy; the locks of those inside go to a stand-in. While
//! it is held outside, the open is refused.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::fs::{MemfdFlags, OFlags};
use rustix::io::{Errno, Result};
use safe_workflow_fs::WsPath;

use super::{LockKind, LockRange};
use crate::Caller;
use crate::descriptors::CountedFd;
use crate::fs::Fs;
use crate::fs::resolve::{Located, reopen};
use crate::nodes::NodeId;

const IN_USE: LockRange = LockRange { first: 128, last: 128, kind: LockKind::Exclusive };

const REASON: &str = "a process outside the guard has this SQLite database open in WAL mode, and its shared memory \
                      cannot be shared across the mount; close it there, or use another database file";

/// The mount's reservation of a `-shm` file. It ends with the last handle.
pub(crate) struct SharedMemory {
    real: Arc<CountedFd>,
    stand_in: CountedFd,
    database: WsPath,
    is_new: AtomicBool,
}

struct Reservation {
    shared: Weak<SharedMemory>,
    /// Outlives `shared` until the lock is released.
    real: Weak<CountedFd>,
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let _ = LockRange::RELEASE_ALL.set(&*self.real);
    }
}

impl SharedMemory {
    /// The file that takes the locks of the connections on the mount.
    pub(super) fn stand_in(&self) -> CountedFd {
        self.stand_in.clone()
    }

    /// The nodes of the database and its log, at the first call only. The other side may have written to them until the reservation began.
    pub(super) fn take_companions(&self, fs: &Fs) -> Vec<NodeId> {
        if !self.is_new.swap(false, Relaxed) {
            return Vec::new();
        }
        let node = |suffix: &[u8]| {
            let stat = fs.root().stat(&WsPath::new([self.database.as_bytes(), suffix].concat())?).ok()??;
            fs.nodes().find(stat.id)
        };
        node(b"").into_iter().chain(node(b"-wal")).collect()
    }
}

#[derive(Default)]
pub(super) struct Reservations(Mutex<FxHashMap<NodeId, Reservation>>);

impl Reservations {
    pub fn get(&self, node: NodeId) -> Option<Arc<SharedMemory>> {
        self.0.lock().get(&node)?.shared.upgrade()
    }

    fn get_or_make(
        &self,
        node: NodeId,
        make: impl FnOnce() -> Result<Option<Arc<SharedMemory>>>,
    ) -> Result<Option<Arc<SharedMemory>>> {
        let mut table = self.0.lock();
        table.retain(|_, reservation| reservation.real.strong_count() > 0);
        if let Some(reservation) = table.get(&node) {
            if let Some(shared) = reservation.shared.upgrade() {
                return Ok(Some(shared));
            }
            // Another thread is ending it just now, and must not pass for a user outside.
            reservation.real.upgrade().map_or(Ok(()), |real| LockRange::RELEASE_ALL.set(&*real))?;
        }
        Ok(make()?.inspect(|shared| {
            table.insert(node, Reservation { shared: Arc::downgrade(shared), real: Arc::downgrade(&shared.real) });
        }))
    }
}

/// `None` if the file is no `-shm` file, and for a mere reader while nobody uses it.
pub(crate) fn reserve(
    fs: &Fs,
    caller: Caller,
    node: NodeId,
    file: &Located,
    access: OFlags,
) -> Result<Option<Arc<SharedMemory>>> {
    let Some(path) = file.names.iter().find(|path| path.name().as_bytes().ends_with(b"-shm")) else { return Ok(None) };
    let Some(database) = path.as_bytes().strip_suffix(b"-shm").and_then(WsPath::new) else { return Ok(None) };
    let reserved = fs.locks().shared_memory.get_or_make(node, || {
        if access != OFlags::RDWR {
            return IN_USE.obstacle(&file.file)?.map_or(Ok(None), |_| Err(Errno::AGAIN));
        }
        let stand_in = fs.budget().count(rustix::fs::memfd_create(c"shm-locks", MemfdFlags::CLOEXEC)?);
        // The handle's own description serves where a new file's mode forbids opening it again.
        let real = reopen(&file.file, OFlags::RDWR).map_or_else(|_| file.file.clone(), |real| fs.budget().count(real));
        IN_USE.set(&real)?;
        Ok(Some(Arc::new(SharedMemory { real: real.into(), stand_in, database, is_new: AtomicBool::new(true) })))
    });
    if matches!(reserved, Err(Errno::AGAIN)) {
        fs.warden().declined(caller, path, REASON);
        return Err(Errno::PERM);
    }
    reserved
}
