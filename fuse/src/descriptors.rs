//! The budget of descriptors that clients may tie up, so that the rest of the process always has some left.

use std::cell::RefCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use safe_workflow_fs::Stat;
use smallvec::SmallVec;

/// Never given to clients: for requests in progress, the warden and its connections.
const RESERVE: u64 = 256;
/// For each request. They come out of the reserve.
const MAX_SPENT: usize = 2;

/// The limit on open files that this process was started with. A mount raises the soft limit, and children should get
/// this one back: programs that use `select` break above 1024.
pub fn original_file_limit() -> Rlimit {
    static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();
    *ORIGINAL.get_or_init(|| getrlimit(Resource::Nofile))
}

thread_local!(static SPENT: RefCell<Option<SmallVec<[CountedFd; MAX_SPENT]>>> = const { RefCell::new(None) });

/// Descriptors that were [spent](close_soon) during `serve` are closed after it, when the client no longer waits.
pub(crate) fn closing_after(serve: impl FnOnce()) {
    SPENT.set(Some(SmallVec::new()));
    serve();
    SPENT.take();
}

/// For one that only named a file, so that nothing depends on when it is closed.
pub(crate) fn close_soon(file: CountedFd) {
    SPENT.with_borrow_mut(|spent| spent.as_mut().filter(|spent| spent.len() < MAX_SPENT).map(|spent| spent.push(file)));
}

#[derive(Clone)]
pub(crate) struct Budget {
    in_use: Arc<AtomicU64>,
    limit: u64,
}

/// A descriptor that counts against the budget until its last clone is dropped.
#[derive(Clone)]
pub(crate) struct CountedFd(Arc<Counted>);

struct Counted {
    file: OwnedFd,
    in_use: Arc<AtomicU64>,
}

impl Budget {
    /// Raises the limit on open files as far as it goes, and makes a budget of it.
    pub fn raise_limit() -> Self {
        let maximum = original_file_limit().maximum;
        if let Err(errno) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
            tracing::debug!("the limit on open files stays as it is: {errno}");
        }
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { in_use: Arc::default(), limit: limit - RESERVE.min(limit / 2) }
    }

    pub fn count(&self, file: OwnedFd) -> CountedFd {
        self.in_use.fetch_add(1, Relaxed);
        CountedFd(Arc::new(Counted { file, in_use: Arc::clone(&self.in_use) }))
    }

    /// Whether to keep a descriptor that we could do without.
    pub fn is_ample(&self) -> bool {
        self.in_use.load(Relaxed) < self.limit / 4 * 3
    }

    /// Whether nobody can be waiting for the descriptor or for the file's space, and closing it cannot take long.
    pub fn can_linger(&self, file: &CountedFd) -> bool {
        self.is_ample() && Stat::of(file).is_ok_and(|stat| stat.size < 1 << 20)
    }

    /// Whether to refuse even what cannot work without keeping a descriptor.
    pub fn is_spent(&self) -> bool {
        self.in_use.load(Relaxed) >= self.limit
    }
}

impl AsFd for CountedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.in_use.fetch_sub(1, Relaxed);
    }
}
