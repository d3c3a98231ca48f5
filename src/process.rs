//! What `/proc` says of a process. Any of it can fail, since the process may be gone.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use safe_workflow_fs::Time;

use crate::api::Role;

/// Pids can be reused during a walk up the tree, so it could go in a circle.
const MAX_DEPTH: usize = 4096;
const MAX_LINE: u64 = 16 << 10;
/// `/proc` counts time in these.
const TICK_NANOSECONDS: i128 = 10_000_000;

/// A process, told from a later one with its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    started: u64,
}

impl ProcessId {
    pub fn is_alive(self) -> bool {
        lineage(self.pid).next() == Some(self)
    }

    pub fn is_older_than_guard(self) -> bool {
        static GUARD: LazyLock<Option<ProcessId>> = LazyLock::new(|| lineage(std::process::id()).next());
        GUARD.is_some_and(|guard| self.started < guard.started)
    }

    pub fn leads_session(self) -> bool {
        let pid = nix::unistd::Pid::from_raw(self.pid.cast_signed());
        nix::unistd::getsid(Some(pid)) == Ok(pid)
    }

    /// The end of the tick in which it began.
    pub fn start_time(self) -> Time {
        let [now, up] = [ClockId::Realtime, ClockId::Boottime]
            .map(clock_gettime)
            .map(|time| i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec));
        let time = now - up + (i128::from(self.started) + 1) * TICK_NANOSECONDS;
        Time { secs: time.div_euclid(1_000_000_000) as i64, nanos: time.rem_euclid(1_000_000_000) as u32 }
    }
}

/// The process at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    pub role: Role,
    /// In the guard's namespace, or 0.
    pub pid: u32,
    pub uid: u32,
    pub gid: u32,
    pub process: String,
    /// Present if it is the operator's own process, though it may have become a host since.
    pub trusted_as: Option<ProcessId>,
}

impl Peer {
    /// Whoever could open the store is its operator.
    pub fn this_process() -> Self {
        let pid = std::process::id();
        let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        Self { role: Role::Operator, pid, uid, gid, process: name(pid), trusted_as: None }
    }
}

/// The process or thread `pid`, then its ancestors.
pub fn lineage(pid: u32) -> impl Iterator<Item = ProcessId> {
    std::iter::successors(stat(pid), |(_, parent)| stat(*parent)).map(|(identity, _)| identity).take(MAX_DEPTH)
}

/// As [`lineage`], but this never waits for a process that is in `exec`, and so perhaps waiting for the mount: request
/// threads can call it.
pub fn ancestry(pid: u32) -> impl Iterator<Item = u32> {
    let mut latest = None;
    let next = move || {
        latest = Some(latest.map_or(Some(pid), |child| status_field(child, "PPid")?.parse().ok())?);
        latest
    };
    std::iter::from_fn(next).take(MAX_DEPTH)
}

/// The child of `top` that `pid` is, or descends from.
pub fn ancestor_below(top: u32, pid: u32) -> Option<u32> {
    let mut child = None;
    ancestry(pid).find(|&ancestor| ancestor == top || (child = Some(ancestor), false).1).and(child)
}

fn stat(pid: u32) -> Option<(ProcessId, u32)> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before it is the process's own choice, and may hold anything.
    let rest = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(rest).ok()?.split_whitespace();
    let parent = fields.nth(1)?.parse().ok()?;
    Some((ProcessId { pid, started: fields.nth(17)?.parse().ok()? }, parent))
}

fn status_field(pid: u32, name: &str) -> Option<String> {
    // It says that it is empty, and would be read in ever larger pieces.
    let mut status = Vec::with_capacity(2048);
    File::open(format!("/proc/{pid}/status")).ok()?.take(u64::MAX).read_to_end(&mut status).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(|value| value.trim().to_owned())
}

/// Whether the process or thread exists, and is no zombie.
pub fn is_running(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

/// In how many pid namespaces it is seen.
pub fn namespace_depth(pid: u32) -> Option<usize> {
    status_field(pid, "NSpid").map(|pids| pids.split_whitespace().count())
}

pub fn groups(pid: u32) -> Vec<u32> {
    status_field(pid, "Groups").unwrap_or_default().split_whitespace().filter_map(|gid| gid.parse().ok()).collect()
}

/// The process that `thread` belongs to.
pub fn of_thread(thread: u32) -> u32 {
    status_field(thread, "Tgid").and_then(|pid| pid.parse().ok()).unwrap_or(thread)
}

/// Its command line, or the beginning of a long one.
pub fn arguments(pid: u32) -> Vec<OsString> {
    let mut line = Vec::new();
    File::open(format!("/proc/{pid}/cmdline")).and_then(|file| file.take(MAX_LINE).read_to_end(&mut line)).ok();
    let words = line.split(|byte| *byte == 0).filter(|word| !word.is_empty());
    words.map(|word| OsStr::from_bytes(word).to_owned()).collect()
}

/// Whether it is the first process of a sandbox that this one's guard serves.
pub fn is_sandbox(pid: u32) -> bool {
    pid_in_sandbox(pid) == Some(1)
}

/// Whether it is the command that such a sandbox was made for. Under root, one other process has come and gone before it.
pub fn is_first_in_sandbox(pid: u32) -> bool {
    matches!(pid_in_sandbox(pid), Some(2 | 3))
        && status_field(pid, "PPid").and_then(|it| it.parse().ok()).is_some_and(is_sandbox)
}

fn pid_in_sandbox(pid: u32) -> Option<u32> {
    static DEPTH: LazyLock<Option<usize>> = LazyLock::new(|| namespace_depth(std::process::id()));
    status_field(pid, "NSpid")?.split_whitespace().nth((*DEPTH)?)?.parse().ok()
}

/// The name of the process that `pid` is, or is a thread of.
pub fn name(pid: u32) -> String {
    if pid == 0 {
        return "kernel".into();
    }
    let leader = status_field(pid, "Tgid").unwrap_or_else(|| pid.to_string());
    let name = std::fs::read(format!("/proc/{leader}/comm"));
    let name =
        name.map_or_else(|_| "unknown".into(), |name| String::from_utf8_lossy(name.trim_ascii_end()).into_owned());
    // Node gives its first thread this name, whatever the program is.
    let program =
        name.ends_with("MainThread").then(|| std::fs::read_link(format!("/proc/{leader}/exe")).ok()).flatten();
    program.as_deref().and_then(Path::file_name).map_or(name, |program| program.to_string_lossy().into_owned())
}

/// Remembers something about each pid for a moment: long enough for a burst of requests, too short for the pid to be
/// reused.
pub struct PidCache<T> {
    lifetime: Duration,
    known: Mutex<(Instant, FxHashMap<u32, T>)>,
}

impl<T: Clone> PidCache<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, known: Mutex::new((Instant::now(), FxHashMap::default())) }
    }

    pub fn get(&self, pid: u32, find: impl FnOnce() -> T) -> T {
        let mut known = self.known.lock();
        if known.0.elapsed() > self.lifetime {
            *known = (Instant::now(), FxHashMap::default());
        }
        if let Some(value) = known.1.get(&pid) {
            return value.clone();
        }
        let value = MutexGuard::unlocked(&mut known, find);
        known.1.insert(pid, value.clone());
        value
    }

    pub fn forget(&self) {
        self.known.lock().1.clear();
    }
}
