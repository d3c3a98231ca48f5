//! Reads the whole store and checks it against its checksums.

use super::content::{Reader, Source};
use super::journal::Location;
use super::record::{Record, Seq};
use super::recorder::Recorder;
use crate::api::Checked;
use crate::error::{Code, Result};

impl Recorder {
    pub fn check(&mut self) -> Result<Checked> {
        self.journal.check_present()?;
        let mut checked = Checked { store_bytes: self.usage.measure()?, ..Checked::default() };
        let mut expected: Option<Seq> = None;
        for segment in self.journal.segments() {
            let frames = checked.note(self.journal.read(segment))?.unwrap_or_default();
            if expected.zip(frames.first()).is_some_and(|(expected, header)| header.entry.seq != expected) {
                checked.problems.push(format!("journal/{} does not follow the segment before it", segment.name()));
            }
            expected = frames.last().map(|frame| frame.entry.seq.next());
            let mut reader = Reader::default();
            for frame in frames {
                match &frame.entry.record {
                    Record::Marker(_) => checked.checkpoints += 1,
                    Record::Change(change) => {
                        checked.records += 1;
                        let Some(&extent) = change.extent() else { continue };
                        let source = Source {
                            seq: frame.entry.seq,
                            location: Location { segment, offset: frame.data_start },
                            extent,
                        };
                        let verdict = reader.check_source(&self.journal.disk, &source).map_err(|mut error| {
                            error.message += &format!(" (it holds {})", change.path());
                            error
                        });
                        checked.note(verdict)?;
                    }
                    _ => {}
                }
            }
        }
        Ok(checked)
    }
}

impl Checked {
    /// Damage is a finding. Any other error ends the check.
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if matches!(error.code, Code::StoreDamaged | Code::StoreForeign) => {
                self.problems.push(error.message);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
