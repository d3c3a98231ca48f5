//! The budget of descriptors that clients may tie up, so that the rest of the process always has some left.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Never given to clients: for requests in progress, the warden and its connections.
const RESERVE: u64 = 256;

/// The limit on open files that this process was started with. A mount raises the soft limit, and children should get
/// this one back: programs that use `select` break above 1024.
pub fn original_file_limit() -> Rlimit {
    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
    *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile))
}

pub(crate) struct Budget {
    held: Arc<AtomicU64>,
    limit: u64,
}

/// A descriptor that counts against the budget until its last clone is dropped.
#[derive(Clone)]
pub(crate) struct Held(Arc<Counted>);

struct Counted {
    file: OwnedFd,
    held: Arc<AtomicU64>,
}

impl Budget {
    pub fn claim() -> Self {
        let maximum = original_file_limit().maximum;
        if let Err(errno) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
            tracing::debug!("the limit on open files stays as it is: {errno}");
        }
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { held: Arc::default(), limit: limit - RESERVE.min(limit / 2) }
    }

    pub fn hold(&self, file: OwnedFd) -> Held {
        self.held.fetch_add(1, Relaxed);
        Held(Arc::new(Counted { file, held: Arc::clone(&self.held) }))
    }

    /// Whether to keep a descriptor that we could do without.
    pub fn is_ample(&self) -> bool {
        self.held.load(Relaxed) < self.limit / 4 * 3
    }

    /// Whether to refuse even what cannot work without keeping a descriptor.
    pub fn is_spent(&self) -> bool {
        self.held.load(Relaxed) >= self.limit
    }
}

impl AsFd for Held {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.held.fetch_sub(1, Relaxed);
    }
}
