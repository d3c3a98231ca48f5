//! Opening the journal, after a clean exit or a crash.
//!
//! All up to the head was synced, so a fault there is damage. After it, a fault is a write that was cut short, and
//! the journal ends there. Only the segments from the head on are read.

use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use safe_workflow_fs::{Stat, Time};

use super::disk::{self, Disk, SegmentId};
use super::frame::Frame;
use super::record::{Change, CheckpointId, Record, Seq};
use super::{ExtentReader, Journal, Outage, Position, Source, blobs, power, room, unless_damaged};
use crate::error::{Context, Result};
use crate::history::tree::Tree;
use crate::store::Store;

/// No write continues a record that is older than this. So a crash leaves only so long in doubt.
pub const MAX_UNSETTLED: Duration = Duration::from_secs(1);

/// How the store's last holder ended.
pub enum Ending {
    Clean,
    Killed,
    PowerFailure(Outage),
}

pub fn open(store: &Store, max_size: u64, tree: &Tree) -> Result<(Journal, Ending)> {
    let (disk, is_new) = Disk::open(store, max_size)?;
    if is_new {
        Journal::create(&disk)?;
    }
    let outage = power::find_outage(&disk);
    let head = disk.read_head()?;
    let ids = disk.segments()?;
    let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else {
        return Err(disk.damaged("the journal is missing"));
    };

    // Back to the segment that holds the head, and then forward to the first one that was not finished.
    let mut active = last;
    let mut scan = disk.scan(active, u64::MAX)?;
    let mut at = last;
    let mut starts_after_head = scan.frames.first().is_none_or(|header| header.entry.seq > head);
    while starts_after_head && at > first {
        at = SegmentId(at.0 - 1);
        let earlier = disk.scan(at, u64::MAX)?;
        starts_after_head = earlier.frames.first().is_none_or(|header| header.entry.seq > head);
        if !earlier.is_sealed() || scan.frames.is_empty() {
            (active, scan) = (at, earlier);
        }
    }
    let written = scan.end();
    let reached = scan.frames.last().map(|frame| frame.entry.seq);
    let Some(Record::Header { latest }) = scan.frames.first().map(|header| header.entry.record.clone()) else {
        return Err(disk.damaged(&format!("journal/{} has no header", active.name())));
    };
    if reached < Some(head) {
        return Err(disk.damaged(&format!("journal/{} is cut short or altered at byte {written}", active.name())));
    }

    let is_clean = active == last
        && scan.fault.is_none()
        && matches!(scan.frames.last().map(|frame| &frame.entry.record), Some(Record::Closed | Record::Header { .. }))
        && (scan.frames.len() > 1 || active == first);
    let mut frames = scan.frames;
    let mut crashed = None;
    if !is_clean {
        room::release_reserve(&disk);
        let durable =
            frames.iter().filter(|frame| frame.entry.seq <= head && frame.entry.record != Record::End).count();
        frames.truncate(length_that_happened(&frames, tree)?.max(durable));
        crashed = Some(cut(&disk, active, &ids, &frames)?);
    }

    let end = frames.last().map_or(0, |frame| frame.end);
    let next_seq = frames.last().map_or(head, |frame| frame.entry.seq).max(head).next();
    let latest =
        frames.iter().filter_map(|frame| Some(frame.entry.record.marker()?.id)).fold(latest, CheckpointId::max);
    let position = Position { offset: end, frames: frames.len(), next_seq };
    let mut journal = Journal::resume(Arc::new(disk), active, position, latest)?;
    if let Some(until) = crashed {
        blobs::remove_where(&journal.disk, |seq| seq >= next_seq)?;
        blobs::remove_staged(&journal.disk)?;
        journal.write(Record::Crashed { until })?;
        match outage {
            Some(_) => give_up_torn_content(&journal.disk, at, head)?,
            None => journal.touch_everything(),
        }
        // A killed guard's last records may not have been synced.
        journal.unsynced_segments.extend((at.0..active.0).map(SegmentId));
        journal.unsynced_blobs = blobs::after(&journal.disk, head)?;
    }
    room::take_reserve(&journal.disk);
    Ok((journal, if is_clean { Ending::Clean } else { outage.map_or(Ending::Killed, Ending::PowerFailure) }))
}

/// A record that was never synced can have reached the disk without its pre-image. That is no damage to the store.
fn give_up_torn_content(disk: &Disk, from: SegmentId, head: Seq) -> Result<()> {
    let mut reader = ExtentReader::new(disk);
    for id in disk.segments()?.into_iter().filter(|id| *id >= from) {
        let frames = disk.scan(id, u64::MAX)?.frames;
        for source in frames.iter().filter_map(|frame| Source::of(id, frame)).filter(|source| source.seq > head) {
            if unless_damaged(reader.check(&source))?.is_none() {
                blobs::give_up(disk, source.seq)?;
            }
        }
    }
    Ok(())
}

/// How many frames remain without a last group that is incomplete, or whose change was never made.
fn length_that_happened(frames: &[Frame], tree: &Tree) -> Result<usize> {
    let Some((last, earlier)) = frames.split_last() else { return Ok(0) };
    let start = earlier.iter().rposition(|frame| !frame.entry.more).map_or(0, |index| index + 1);
    if last.entry.more || last.entry.record == Record::End {
        return Ok(start);
    }
    // An edit's record does no harm if the edit never came. The first step that changes a name speaks for the group.
    let step = frames[start..].iter().find_map(|frame| match &frame.entry.record {
        Record::Change(change) if !matches!(change, Change::Edit { .. }) => Some(change),
        _ => None,
    });
    let Some(step) = step else { return Ok(frames.len()) };
    let found = tree.stat(step.path())?.map(|stat| stat.id);
    let happened = match step {
        Change::Remove { before, .. } | Change::Rename { before, .. } => {
            found.is_none_or(|file| (file.ino, file.birth) != (before.file.ino, before.file.birth))
        }
        _ => found.is_some(),
    };
    Ok(if happened { frames.len() } else { start })
}

/// Makes the journal end with `frames`. Returns the time after which the dead guard cannot have changed anything.
fn cut(disk: &Disk, active: SegmentId, ids: &[SegmentId], frames: &[Frame]) -> Result<Time> {
    let doing = || format!("repair {}", disk.journal.path().join(active.name()).display());
    let file = disk.open_segment(active, OFlags::RDWR)?;
    let last_write = Stat::of(&file).cannot(doing)?.mtime;
    for later in ids.iter().rev().take_while(|&&id| id > active) {
        disk.journal.remove(&later.name())?;
    }
    file.set_len(frames.last().map_or(0, |frame| frame.end)).and_then(|()| disk::sync(&file)).cannot(doing)?;
    // One more second is for the system call that was under way.
    let bound = Time { secs: last_write.secs.saturating_add(MAX_UNSETTLED.as_secs() as i64 + 1), ..last_write };
    Ok(bound.min(Time::now()))
}
