//! What `/proc` says of a process. Any of it can fail, since the process may be gone.

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::FxHashMap;

use crate::api::Role;

/// Pids can be reused during a walk up the tree, so it could go in a circle.
const MAX_DEPTH: usize = 4096;

/// A process, told from a later one with its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId {
    pub pid: u32,
    started: u64,
}

impl ProcessId {
    pub fn is_alive(self) -> bool {
        lineage(self.pid).next() == Some(self)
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

/// The child of `top` that `pid` is, or descends from. Unlike [`lineage`], this never waits for a process that is in
/// `exec`, and so perhaps waiting for the mount: request threads can call it.
pub fn ancestor_below(top: u32, mut pid: u32) -> Option<u32> {
    for _ in 0..MAX_DEPTH {
        match status_field(pid, "PPid")?.parse().ok()? {
            parent if parent == top => return Some(pid),
            parent => pid = parent,
        }
    }
    None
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
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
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

/// The process behind a change. The journal stores its fields by position.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Author {
    /// In the guard's namespace. 0 is the kernel, which writes mappings back, or the guard itself.
    pub pid: u32,
    /// Its process group, which a shell or an agent makes for each command. That is a step.
    pub step: u32,
    pub name: String,
}

impl Author {
    pub fn of(thread: u32) -> Self {
        let number = |field| status_field(thread, field)?.split_whitespace().next()?.parse().ok();
        Self { pid: number("Tgid").unwrap_or(thread), step: number("NSpgid").unwrap_or(0), name: name(thread) }
    }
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
