//! The FUSE session. Only this module names fuser's types.

mod callbacks;
mod deferred;
mod notices;
mod pacing;
mod placement;
mod replies;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use fuser::{Config, InitFlags, KernelConfig, Session, SessionACL};
use safe_workflow_fs::Root;

pub(crate) use notices::Notices;

use crate::fs::Fs;
use crate::{Caches, Options, Warden};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(u64);

/// Also the most that the kernel allows by default.
const MAX_WRITE: u32 = 1 << 20;

/// Each is used if the kernel has it. Left out on purpose: skipping OPEN, the writeback cache and kernel passthrough,
/// under each of which a write can succeed without the warden's word; and asynchronous direct I/O, which would let the
/// parts of an append overtake each other.
const WANTED: [InitFlags; 11] = [
    InitFlags::FUSE_ATOMIC_O_TRUNC,
    InitFlags::FUSE_CACHE_SYMLINKS,
    InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP,
    InitFlags::FUSE_DONT_MASK,
    InitFlags::FUSE_DO_READDIRPLUS,
    InitFlags::FUSE_FLOCK_LOCKS,
    InitFlags::FUSE_HANDLE_KILLPRIV_V2,
    InitFlags::FUSE_NO_OPENDIR_SUPPORT,
    InitFlags::FUSE_PARALLEL_DIROPS,
    InitFlags::FUSE_POSIX_ACL,
    InitFlags::FUSE_POSIX_LOCKS,
];

struct Server {
    fs: Arc<Fs>,
    pacer: Arc<pacing::Pacer>,
    deferred: Arc<deferred::Unanswered>,
    requests: Arc<AtomicU64>,
    offered: Arc<std::sync::OnceLock<InitFlags>>,
}

impl Server {
    fn negotiate(&self, config: &mut KernelConfig) {
        self.offered.get_or_init(|| config.capabilities());
        for capability in WANTED {
            let _ = config.add_capabilities(capability);
        }
        let _ = config.set_max_write(MAX_WRITE);
        // Releases are background requests, and must not queue behind a burst of reads.
        let _ = config.set_max_background(256);
    }
}

/// Greets the kernel and starts the threads. `on_end` is called when the connection is gone.
pub(crate) fn serve(
    connection: OwnedFd,
    root: Arc<Root>,
    at: &Path,
    warden: Arc<dyn Warden>,
    options: &Options,
    on_end: impl FnOnce() + Send + 'static,
) -> std::io::Result<Caches> {
    let fs = Arc::new(Fs::new(root, at, warden, options.single_id)?);
    let requests = Arc::default();
    let pacer = Arc::new(pacing::Pacer::new(connection.try_clone()?));
    let mut config = Config::default();
    config.n_threads = Some(pacer.threads());
    let offered = Arc::default();
    let server = Server {
        fs: Arc::clone(&fs),
        pacer,
        deferred: Arc::default(),
        requests: Arc::clone(&requests),
        offered: Arc::clone(&offered),
    };
    // The kernel decides who may enter.
    let session = Session::from_fd(server, connection, SessionACL::All, config)?;
    fs.set_notices(Notices::new(session.notifier(), offered.get().copied().unwrap_or(InitFlags::empty())));

    let helpers = [
        ("fs-jobs", Fs::run_jobs as fn(&Fs)),
        ("fs-locks", crate::locks::requests::serve_waiting),
        ("fs-outside", crate::outside::follow),
    ];
    let started = helpers.into_iter().try_for_each(|(name, work)| {
        let fs = Arc::clone(&fs);
        spawn(name, move || work(&fs))
    });
    let served = Arc::clone(&fs);
    let run = move || {
        if let Err(error) = session.run() {
            tracing::error!("the FUSE session failed: {error}");
        }
        served.stop();
        on_end();
    };
    started.and_then(|()| spawn("fs-session", run)).inspect_err(|_| fs.stop())?;
    Ok(Caches::new(Arc::downgrade(&fs), requests))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    safe_workflow_fs::threads::spawn(name, work).map(drop)
}
