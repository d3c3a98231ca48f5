//! What a power failure may have taken.
//!
//! A change does not wait for its record to be synced, so it can reach the disk without it. A record can also outlive
//! the bytes that its change wrote. Both leave a file other than the journal says, with a ctime that tells when.
//! Only bytes that are written over need not move it, and a change of that kind does wait.

use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{CWD, major, minor};
use rustix::time::{ClockId, clock_getres, clock_gettime};
use safe_workflow_fs::{Stat, Time, WsPath};

use super::disk::Disk;
use super::record::{Record, Stamp};
use super::view::View;
use crate::error::Result;
use crate::history::capture::is_open_ended;
use crate::history::request::IsScratch;
use crate::history::tree::Tree;

const BOOT: &str = "boot";
/// For a clock that was set back.
const MAX_WAIT: Duration = Duration::from_millis(200);
/// Beyond this the list would not fit in a record, and the whole workspace is named.
const MAX_NAMED_BYTES: usize = 1 << 20;

/// The kernel has forgotten what it had not yet written of the store.
#[derive(Clone, Copy)]
pub struct Outage {
    /// When the machine started again, if it did. What changed later is not the dead guard's doing.
    until: Option<Time>,
}

/// Tells a power failure from a guard that was only killed, and prepares for the next time.
///
/// After one the machine has booted again, or at least the disk was mounted again.
pub fn find_outage(disk: &Disk) -> Option<Outage> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let now = format!("{boot}{}\n", mounting(disk).unwrap_or(0));
    let noted = disk.checkpoints.read(BOOT).ok().flatten();
    if noted.as_deref() == Some(now.as_bytes()) {
        return None;
    }
    // If this fails the old note stays, and a mere kill is taken for an outage.
    disk.checkpoints.replace(BOOT, now.as_bytes()).ok();
    let running = clock_gettime(ClockId::Boottime).tv_sec;
    let booted = Time { secs: Time::now().secs - running, nanos: 0 };
    noted.map(|noted| Outage { until: (!noted.starts_with(boot.as_bytes())).then_some(booted) })
}

/// A number that changes each time the store's filesystem is mounted afresh: the inode of its directory in sysfs.
fn mounting(disk: &Disk) -> Option<u64> {
    let device = Stat::of(&disk.checkpoints).ok()?.id.dev;
    let link = std::fs::read_link(format!("/sys/dev/block/{}:{}", major(device), minor(device))).ok()?;
    let name = link.file_name()?;
    let inode = |kind| Stat::at(CWD, Path::new("/sys/fs").join(kind).join(name)).ok().map(|stat| stat.id.ino);
    ["ext4", "xfs", "f2fs"].into_iter().find_map(inode)
}

/// No file that changes from now on gets an earlier time.
pub fn file_time() -> Time {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    Time { secs: now.tv_sec, nanos: now.tv_nsec as u32 }
}

/// How far [`file_time`] can be behind. It moves at each tick, by whole ticks only, and a tick can be late.
pub fn clock_lag() -> Duration {
    2 * Duration::from_nanos(clock_getres(ClockId::RealtimeCoarse).tv_nsec as u64) + Duration::from_millis(2)
}

/// Returns once a file that changes gets a time after `past`. That takes a tick or two.
pub fn wait_for_file_time(past: Time) {
    let limit = Instant::now() + MAX_WAIT;
    while file_time() <= past && Instant::now() < limit {
        std::thread::sleep(Duration::from_micros(250));
    }
}

/// What the newest records say of the workspace.
#[derive(Default)]
struct Known {
    /// Every change that gave a file a time before this has its record.
    synced: Option<i128>,
    /// The files were synced for the latest checkpoint. No name changes until files get a later time than it has.
    checkpoint: Option<i128>,
    /// How each file was last left, by inode number.
    left: FxHashMap<u64, Stamp>,
    /// The large files that were being written over, likewise.
    open_ended: FxHashSet<u64>,
    changed: FxHashSet<WsPath>,
}

impl Known {
    fn read(newest_first: impl Iterator<Item = Result<Record>>) -> Result<Self> {
        let mut known = Self::default();
        for record in newest_first {
            match record? {
                Record::Synced { at } => known.synced = known.synced.or(Some(nanoseconds(at))),
                Record::Marker(marker) => {
                    let at = nanoseconds(marker.at);
                    if at < *known.checkpoint.get_or_insert(at) - lag() {
                        break;
                    }
                }
                Record::Settled(outcomes) => {
                    outcomes
                        .into_iter()
                        .rev()
                        .for_each(|(_, left)| _ = known.left.entry(left.file.ino).or_insert(left));
                }
                Record::Change(change) => {
                    let is_open = |ino: &u64| known.checkpoint.is_none() && !known.left.contains_key(ino);
                    let file = change.before().filter(|_| is_open_ended(&change)).map(|before| before.file.ino);
                    known.open_ended.extend(file.filter(is_open));
                    known.changed.extend(change.paths().cloned());
                }
                _ => {}
            }
        }
        Ok(known)
    }

    fn doubts(&self, path: &WsPath, stat: &Stat) -> bool {
        let Some(checkpoint) = self.checkpoint else { return false };
        let (ctime, left) = (nanoseconds(stat.ctime), self.left.get(&stat.id.ino));
        let is_unsynced = self.synced.is_none_or(|synced| ctime >= synced);
        if stat.is_dir() {
            // A name that went without a record shows only here.
            return is_unsynced && ctime > checkpoint;
        }
        let is_ours = self.changed.contains(path) || left.is_some();
        let is_as_left = left.is_some_and(|left| left.file.birth == stat.id.birth && left.continues(&stat.into()));
        let is_recent = ctime >= checkpoint - lag() && (is_ours || is_unsynced);
        (is_recent && !is_as_left) || self.open_ended.contains(&stat.id.ino)
    }
}

impl Outage {
    /// The paths that may not be as the journal says. It walks the workspace, except for what `is_passed_over`.
    pub fn doubtful_paths(self, view: &View<'_>, tree: &Tree, is_passed_over: IsScratch<'_>) -> Result<Vec<WsPath>> {
        let known = Known::read(view.backward().map(|located| Ok(located?.record)))?;
        let (mut doubtful, mut pending) = (Vec::new(), vec![WsPath::root()]);
        while let Some(path) = pending.pop() {
            // What cannot be reached, a restore cannot change either.
            let Ok(Some(stat)) = tree.stat(&path) else { continue };
            if !path.is_root() && (view.disk().is_state_dir(&path) || is_passed_over(&path, stat.is_dir())) {
                continue;
            }
            if stat.is_dir() {
                pending.extend(tree.list(&path).unwrap_or_default().into_iter().map(|entry| path.join(entry.name)));
            }
            if self.until.is_none_or(|until| stat.ctime <= until) && known.doubts(&path, &stat) {
                doubtful.push(path);
            }
        }
        doubtful.sort();
        let fits = doubtful.iter().map(|path| path.as_bytes().len() + 2).sum::<usize>() <= MAX_NAMED_BYTES;
        Ok(if fits { doubtful } else { vec![WsPath::root()] })
    }
}

fn lag() -> i128 {
    clock_lag().as_nanos() as i128
}

fn nanoseconds(time: Time) -> i128 {
    i128::from(time.secs) * 1_000_000_000 + i128::from(time.nanos)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{AuditHead, CheckpointKind};
    use crate::history::journal::record::{Change, CheckpointId, Marker};

    fn at(millis: u32) -> Time {
        Time { secs: 1000, nanos: millis * 1_000_000 }
    }

    fn marker(millis: u32) -> Record {
        Record::Marker(Marker {
            id: CheckpointId(1),
            kind: CheckpointKind::BeforeRestore,
            label: String::new(),
            at: at(millis),
            audit: AuditHead::default(),
            entries: Vec::new(),
            entries_omitted: 0,
            restore: None,
        })
    }

    #[test]
    fn the_wait_outlasts_the_lag_of_the_clock() {
        for _ in 0..10 {
            let now = Time::now();
            wait_for_file_time(now);
            assert!(file_time() > now);
        }
    }

    #[test]
    fn a_directory_is_in_doubt_from_the_tick_of_the_last_sync_even_if_it_has_records() {
        let (dir, stat) = (WsPath::root().join("dir"), Stat::at(CWD, "/").unwrap());
        let made = || Record::Change(Change::Create { path: dir.join("file") });
        for newest in [marker(498), Record::Synced { at: at(499) }] {
            let known = Known::read([newest, made(), marker(100)].into_iter().map(Ok)).unwrap();
            let doubts = |millis| known.doubts(&dir, &Stat { ctime: at(millis), ..stat });
            assert_eq!([400, 499, 501].map(doubts), [false, true, true]);
        }
    }
}
