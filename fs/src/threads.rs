//! Starting threads, and choosing their cores.

use std::thread::JoinHandle;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The thread may run on any core of the process, though its starter may be [confined](confine_to) to one.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    std::thread::Builder::new().name(name.into()).spawn(|| {
        confine_to(None);
        work()
    })
}

/// Keeps the calling thread on the cores of the process's first thread, and on `core` if that is one of them.
pub fn confine_to(core: Option<usize>) {
    let Ok(mut cores) = sched_getaffinity(Some(rustix::process::getpid())) else { return };
    if let Some(core) = core.filter(|&core| core < CpuSet::MAX_CPU && cores.is_set(core)) {
        cores = CpuSet::new();
        cores.set(core);
    }
    let _ = sched_setaffinity(None, &cores);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confined_thread_starts_free_ones() {
        let cores = || sched_getaffinity(None).unwrap();
        let all = cores();
        let last = (0..CpuSet::MAX_CPU).rfind(|&core| all.is_set(core));
        let confined = spawn("confined", move || {
            confine_to(last);
            (cores().count(), spawn("free", cores).unwrap().join().unwrap())
        });
        assert_eq!(confined.unwrap().join().unwrap(), (1, all));
    }
}
