//! Getting a damaged journal to work again.
//!
//! Every record that can still be read stays. Where some cannot, a [`Record::Gap`] takes their place, so that no restore
//! passes there in silence. The damaged files are kept in a directory of their own.

use rustix::fs::{AtFlags, OFlags};
use safe_workflow_fs::{Time, WsPath};

use super::disk::{Disk, SegmentId};
use super::extents::{ExtentReader, Source};
use super::frame::{self, Frame};
use super::packer::unless_damaged;
use super::record::{CheckpointId, GapCause, JournalEntry, Record, Seq};
use super::{blobs, rewrite, room};
use crate::error::{Context, Result};
use crate::store::{Store, StoreDir};

const SET_ASIDE: &str = "damaged";
/// More missing segments in a row than this mean that the later name is not a segment's.
const MAX_MISSING: u64 = 10_000;

/// Returns what it found and did, in sentences. No guard may hold the store.
pub fn repair(store: &Store) -> Result<Vec<String>> {
    let (disk, has_format) = Disk::open_dirs(store, u64::MAX)?;
    let disk = &disk;
    if !has_format && disk.segments()?.is_empty() {
        return Ok(Vec::new());
    }
    room::release_reserve(disk);
    let head = unless_damaged(disk.read_head())?;
    let mut repair = Repair { disk, head, latest: CheckpointId(0), last: None, open: None, report: Vec::new() };
    repair.mend_segments()?;
    repair.set_damaged_content_aside()?;
    if !has_format {
        disk.write_format()?;
        repair.report.push("The store's format file was written anew.".into());
    }
    Ok(repair.report)
}

pub fn remove_what_was_set_aside(disk: &Disk) -> Result<()> {
    let Some(aside) = disk.checkpoints.existing_subdir(SET_ASIDE)? else { return Ok(()) };
    aside.list()?.iter().try_for_each(|name| aside.remove(name))
}

struct Repair<'a> {
    disk: &'a Disk,
    head: Option<Seq>,
    latest: CheckpointId,
    /// The last record that is kept.
    last: Option<Seq>,
    /// The segment that it is in.
    open: Option<Segment>,
    report: Vec<String>,
}

struct Segment {
    id: SegmentId,
    frames: Vec<Frame>,
    is_changed: bool,
}

impl Repair<'_> {
    fn mend_segments(&mut self) -> Result<()> {
        let mut has_lost_bytes = false;
        'all: for id in self.disk.segments()? {
            if self.open.as_ref().is_some_and(|open| id.0 - open.id.0 > MAX_MISSING) {
                self.move_aside(&self.disk.journal, &id.name())?;
                continue;
            }
            let mut bytes = self.disk.journal.read(&id.name())?.unwrap_or_default();
            let (mut at, mut is_changed) = (0, false);
            while at < bytes.len() {
                let mut found = self.frame_at(&bytes, at);
                // After the head a fault is a write that was cut short, which the next start sees to.
                if found.is_none()
                    && !has_lost_bytes
                    && self.head.is_some_and(|head| self.last >= Some(head))
                    && self.is_only_torn(id)?
                {
                    break 'all;
                }
                if found.is_none() && !has_lost_bytes && frame::correct_one_byte(&mut bytes[at..]) {
                    found = self.frame_at(&bytes, at);
                    let fixed = format!("One wrong byte in journal/{} was put right, and nothing was lost.", id.name());
                    self.report.extend(found.is_some().then_some(fixed));
                    is_changed = true;
                }
                let Some(frame) = found else {
                    (at, has_lost_bytes, is_changed) = (at + 1, true, true);
                    continue;
                };
                at = frame.end as usize;
                has_lost_bytes = !self.keep(id, frame, has_lost_bytes)?;
                is_changed |= has_lost_bytes;
                self.open.iter_mut().filter(|open| open.id == id).for_each(|open| open.is_changed |= is_changed);
            }
            self.open.iter_mut().filter(|open| open.id == id).for_each(|open| open.is_changed |= is_changed);
        }
        self.end_journal(has_lost_bytes)
    }

    /// Whether the segments from `from` on hold nothing that a start would refuse.
    fn is_only_torn(&self, from: SegmentId) -> Result<bool> {
        let mut later = self.disk.segments()?.into_iter().filter(|id| *id >= from);
        later.try_fold(true, |all, id| Ok(all && unless_damaged(self.disk.scan(id, u64::MAX))?.is_some()))
    }

    fn frame_at(&self, bytes: &[u8], at: usize) -> Option<Frame> {
        self.disk.frame_at(bytes, at).filter(|frame| Some(frame.entry.seq) > self.last)
    }

    /// Adds a frame of the segment `id`, after whatever has to stand before it. False if it cannot stand there.
    fn keep(&mut self, id: SegmentId, frame: Frame, has_lost_bytes: bool) -> Result<bool> {
        let (seq, is_header) = (frame.entry.seq, matches!(frame.entry.record, Record::Header { .. }));
        let (Some(open), Some(last)) = (&self.open, self.last) else {
            if !is_header {
                let Some(before) = seq.0.checked_sub(1) else { return Ok(false) };
                self.invent(id, Seq(before), Record::Header { latest: self.latest })?;
                self.report.push("The oldest records were lost, and any checkpoint among them.".into());
            }
            return self.push(id, frame).map(|()| true);
        };
        let is_sealed = open.frames.last().is_some_and(|last| last.entry.record == Record::End);
        if (open.id == id && (is_header || is_sealed)) || seq.0 == u64::MAX {
            return Ok(false);
        }
        // The ends and the headers that are missing between the two.
        let mut missing: Vec<_> = (open.id.0..id.0).flat_map(|at| [(at, false), (at + 1, true)]).collect();
        missing.truncate(missing.len() - usize::from(is_header));
        missing.drain(..usize::from(is_sealed).min(missing.len()));
        let Some(spare) = (seq.0 - last.0 - 1).checked_sub(missing.len() as u64) else { return Ok(false) };
        if is_sealed && is_header && missing.is_empty() && spare > 0 {
            return Ok(false);
        }
        let mut has_gap = spare > 0 && (has_lost_bytes || !missing.is_empty());
        if !has_gap && !missing.is_empty() {
            self.report.push(format!("The edge of journal/{} was written anew, and nothing was lost.", id.name()));
        }
        let count = missing.len() as u64;
        for (index, (at, is_header)) in missing.into_iter().enumerate() {
            if !is_header && std::mem::take(&mut has_gap) {
                self.invent_gap()?;
            }
            // Each header follows its end at once, so the spare numbers fall within a segment.
            let number = if is_header { self.last.unwrap_or(last).next() } else { Seq(seq.0 - count + index as u64) };
            let record = if is_header { Record::Header { latest: self.latest } } else { Record::End };
            self.invent(SegmentId(at), number, record)?;
        }
        if has_gap {
            self.invent_gap()?;
        }
        self.push(id, frame).map(|()| true)
    }

    fn invent_gap(&mut self) -> Result<()> {
        let (Some(open), Some(last)) = (&self.open, self.last) else { return Ok(()) };
        self.report.push(format!(
            "Records after {} were lost from journal/{}. A restore to that checkpoint or an earlier one may miss the \
             changes that they held, and says so.",
            self.latest,
            open.id.name()
        ));
        self.invent(open.id, last.next(), Record::Gap { cause: GapCause::Damage, paths: vec![WsPath::root()] })
    }

    fn invent(&mut self, id: SegmentId, seq: Seq, record: Record) -> Result<()> {
        self.push(id, Frame { entry: JournalEntry { seq, more: false, record }, data_start: 0, end: 0 })?;
        self.open.iter_mut().for_each(|open| open.is_changed = true);
        Ok(())
    }

    fn push(&mut self, id: SegmentId, frame: Frame) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.id != id) {
            self.write_open()?;
        }
        self.latest = self.latest.max(match &frame.entry.record {
            Record::Header { latest } => *latest,
            record => record.marker().map(|marker| marker.id).unwrap_or_default(),
        });
        self.last = Some(frame.entry.seq);
        self.open.get_or_insert(Segment { id, frames: Vec::new(), is_changed: false }).frames.push(frame);
        Ok(())
    }

    fn write_open(&mut self) -> Result<()> {
        let Some(Segment { id, frames, .. }) = self.open.take().filter(|open| open.is_changed) else { return Ok(()) };
        let staged = rewrite::stage(self.disk, id, &frames)?;
        self.link_aside(&self.disk.journal, &id.name())?;
        staged.replace(self.disk.retention.write())
    }

    /// A journal that ends before its head has lost its end. New records get numbers that no lost one had.
    fn end_journal(&mut self, has_lost_bytes: bool) -> Result<()> {
        let ids = self.disk.segments()?;
        let id = self.open.as_ref().map_or(ids.first().copied().unwrap_or(SegmentId(1)), |open| open.id);
        let is_short = has_lost_bytes || self.last.is_none() || self.last < self.head;
        if is_short {
            let last = self.open.as_ref().and_then(|open| open.frames.last());
            let id = if last.is_some_and(|last| last.entry.record == Record::End) { id.next() } else { id };
            let seq = Seq(self.head.max(self.last).unwrap_or_default().0.saturating_add(4));
            let entry = JournalEntry { seq, more: false, record: Record::Crashed { until: Time::now() } };
            if !self.keep(id, Frame { entry, data_start: 0, end: 0 }, true)? {
                return Err(self.disk.damaged("its numbers are used up"));
            }
            self.open.iter_mut().for_each(|open| open.is_changed = true);
            for later in ids.iter().filter(|later| **later > id) {
                self.move_aside(&self.disk.journal, &later.name())?;
            }
        }
        self.write_open()?;
        if self.head.is_none() {
            self.report.push("The journal's head was written anew.".into());
        }
        if is_short || self.head.is_none() {
            self.disk.write_head(self.last.unwrap_or_default())?;
        }
        // Only segments without one whole record can lie before the first that was kept.
        for id in self.disk.segments()? {
            if unless_damaged(self.disk.scan(id, u64::MAX))?.is_some_and(|scan| !scan.frames.is_empty()) {
                break;
            }
            self.report.push(format!("journal/{}, the oldest segment, was lost with its checkpoints.", id.name()));
            self.move_aside(&self.disk.journal, &id.name())?;
        }
        Ok(())
    }

    fn set_damaged_content_aside(&mut self) -> Result<()> {
        let disk = self.disk;
        let flawed = disk.packs.flawed()?;
        for name in disk.packs.disown_unreadable()? {
            self.move_aside(disk.packs.dir(), &name)?;
        }
        self.report.extend(flawed.iter().map(|name| format!("packs/{name} had a damaged table.")));
        let (mut latest, mut needed) = (CheckpointId(0), rustc_hash::FxHashSet::default());
        for id in disk.segments()? {
            let mut reader = ExtentReader::new(disk);
            for frame in unless_damaged(disk.scan(id, u64::MAX))?.unwrap_or_default().frames {
                latest = frame.entry.record.marker().map_or(latest, |marker| marker.id);
                let Some((source, path)) = Source::of(id, &frame).zip(frame.entry.record.path()) else { continue };
                if unless_damaged(reader.check(&source))?.is_some() {
                    needed.insert(source.key());
                } else if !blobs::is_lost(disk, source.seq) {
                    self.link_aside(&disk.blobs, &blobs::name(source.seq))?;
                    blobs::give_up(disk, source.seq)?;
                    self.report.push(format!("The saved copy of {path} from after {latest} is damaged, and is lost."));
                }
            }
        }
        disk.blobs.sync()?;
        if flawed.is_empty() { Ok(()) } else { disk.packs.sweep(&|key| needed.contains(&key), true) }
    }

    fn move_aside(&self, dir: &StoreDir, name: &str) -> Result<()> {
        self.link_aside(dir, name).and_then(|()| dir.remove(name))
    }

    /// A file that is missing is no error.
    fn link_aside(&self, dir: &StoreDir, name: &str) -> Result<()> {
        let Some(mut file) = dir.open(name, OFlags::RDONLY)? else { return Ok(()) };
        let (aside, kept) = (self.disk.checkpoints.subdir(SET_ASIDE)?, format!("{}-{name}", Time::now().secs));
        if rustix::fs::linkat(dir, name, &aside, &kept, AtFlags::empty()).is_err() {
            std::io::copy(&mut file, &mut aside.create(&kept)?).cannot(|| format!("set {name} aside"))?;
        }
        Ok(())
    }
}
