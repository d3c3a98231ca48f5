//! What a power failure may have taken.
//!
//! A change does not wait for its record to be synced, so it can reach the disk without it. A record can also outlive
//! the bytes that its change wrote. Both leave a file other than the journal says, with a ctime that tells when.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{CWD, major, minor};
use safe_workflow_fs::{Stat, Time, WsPath};

use super::disk::Disk;
use super::record::{Change, Record, Stamp};
use super::view::View;
use crate::error::Result;
use crate::history::request::IsScratch;
use crate::history::tree::Tree;

const BOOT: &str = "boot";
/// The clock that stamps files lags by up to this many nanoseconds.
const TICK: i128 = 10_000_000;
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
    let running = rustix::time::clock_gettime(rustix::time::ClockId::Boottime).tv_sec;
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

/// What the newest records say of the workspace.
#[derive(Default)]
struct Known {
    /// Every change before this has its record.
    synced: Option<i128>,
    /// The files were synced for the latest checkpoint.
    checkpoint: Option<i128>,
    /// How each file was last left, by inode number.
    left: FxHashMap<u64, Stamp>,
    changed: FxHashSet<WsPath>,
    dirs: FxHashSet<WsPath>,
}

impl Known {
    fn read(view: &View<'_>) -> Result<Self> {
        let mut known = Self::default();
        for located in view.backward() {
            match located?.record {
                Record::Synced { at } => known.synced = known.synced.or(Some(nanoseconds(at))),
                Record::Marker(marker) => {
                    let at = nanoseconds(marker.at);
                    known.synced = known.synced.or(Some(at));
                    if at < *known.checkpoint.get_or_insert(at) - TICK {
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
                    for path in change.paths() {
                        known.dirs.extend(path.parent().filter(|_| !matches!(change, Change::Edit { .. })));
                        known.changed.insert(path.clone());
                    }
                }
                _ => {}
            }
        }
        Ok(known)
    }

    fn doubts(&self, path: &WsPath, stat: &Stat) -> bool {
        let Some((synced, checkpoint)) = self.synced.zip(self.checkpoint) else { return false };
        let (ctime, left) = (nanoseconds(stat.ctime), self.left.get(&stat.id.ino));
        let is_ours = self.changed.contains(path) || left.is_some();
        if stat.is_dir() {
            // A name that went without a record shows only here.
            return ctime > synced || (ctime > synced - TICK && !is_ours && !self.dirs.contains(path));
        }
        let is_as_left = left.is_some_and(|left| left.file.birth == stat.id.birth && left.continues(&stat.into()));
        !is_as_left && ctime > if is_ours { checkpoint } else { synced } - TICK
    }
}

impl Outage {
    /// The paths that may not be as the journal says. It walks the workspace, except for what `is_passed_over`.
    pub fn doubtful_paths(self, view: &View<'_>, tree: &Tree, is_passed_over: IsScratch<'_>) -> Result<Vec<WsPath>> {
        let known = Known::read(view)?;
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

fn nanoseconds(time: Time) -> i128 {
    i128::from(time.secs) * 1_000_000_000 + i128::from(time.nanos)
}
