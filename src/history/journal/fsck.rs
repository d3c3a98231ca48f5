//! Reads the whole store and checks it against its checksums.

use super::blobs;
use super::extents::{ExtentReader, Source};
use super::record::{Record, Seq};
use super::view::View;
use crate::api::Checked;
use crate::error::{Code, Result};

pub fn check(view: &View<'_>) -> Result<Checked> {
    let disk = view.disk();
    let mut checked = Checked { store_bytes: disk.usage.measure(disk)?, ..Checked::default() };
    let mut expected: Option<Seq> = None;
    for segment in view.segments() {
        let frames = note_damage(&mut checked, view.read(segment), "")?.unwrap_or_default();
        if expected.zip(frames.first()).is_some_and(|(expected, header)| header.entry.seq != expected) {
            checked.problems.push(format!("journal/{} does not follow the segment before it", segment.name()));
        }
        expected = frames.last().map(|frame| frame.entry.seq.next());
        let mut reader = ExtentReader::new(disk);
        for frame in &frames {
            checked.checkpoints += usize::from(frame.entry.record.marker().is_some());
            checked.records += usize::from(matches!(frame.entry.record, Record::Change(_)));
            let Some((source, path)) = Source::of(segment, frame).zip(frame.entry.record.path()) else { continue };
            // What is known to be lost was reported when that was found.
            if let Err(error) = reader.check(&source)
                && !blobs::is_lost(disk, source.seq)
            {
                note_damage::<()>(&mut checked, Err(error), &format!(" (it holds {path})"))?;
            }
        }
    }
    let flawed = note_damage(&mut checked, disk.packs.flawed(), "")?.unwrap_or_default();
    let flaw = |name| disk.damaged(&format!("the table of packs/{name} is altered")).message;
    checked.problems.extend(flawed.iter().map(flaw));
    Ok(checked)
}

/// Damage is a finding. Any other error ends the check.
fn note_damage<T>(checked: &mut Checked, result: Result<T>, detail: &str) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.code, Code::StoreDamaged | Code::StoreForeign) => {
            checked.problems.push(error.message + detail);
            Ok(None)
        }
        other => other.map(Some),
    }
}
