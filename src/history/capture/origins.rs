//! Writes down who makes each change. An `Origin` record holds for all changes up to the next one, so a process that
//! changes many files in a row costs one record.

use rustc_hash::FxHashMap;
use safe_workflow_fs::FileId;

use crate::error::Result;
use crate::history::journal::record::{CheckpointId, Record};
use crate::history::journal::{Journal, MAX_TRACKED, Saved};
use crate::process::Author;

#[derive(Default)]
pub struct Origins {
    run: Option<CheckpointId>,
    /// The author in the journal's latest `Origin` record.
    announced: Option<Author>,
    /// The step that made each file's latest record.
    steps: FxHashMap<FileId, u32>,
}

impl Origins {
    pub fn of_run(start: CheckpointId) -> Self {
        Self { run: Some(start), ..Self::default() }
    }

    /// Call it before each record of a change. What it appends belongs to that change's group.
    pub fn announce(&mut self, journal: &mut Journal, author: &Author) -> Result<()> {
        if self.announced.as_ref() != Some(author) {
            journal.append(Record::Origin { run: self.run, author: author.clone() }, Saved::Nothing, true)?;
            self.announced = Some(author.clone());
        }
        Ok(())
    }

    /// The open group was cut off, and the latest `Origin` may have been in it.
    pub fn forget(&mut self) {
        self.announced = None;
    }

    /// The announced author has made a record about `file`.
    pub fn note(&mut self, file: FileId) {
        if self.steps.len() >= MAX_TRACKED {
            self.steps.clear();
        }
        self.steps.extend(self.announced.as_ref().map(|author| (file, author.step)));
    }

    /// Whether a further write by `author` may count as a part of the file's latest record. The processes of one step
    /// share a record, since they often write to one file in turns. The kernel only writes back what one of them mapped.
    pub fn continues(&self, file: FileId, author: &Author) -> bool {
        author.pid == 0 || self.steps.get(&file) == Some(&author.step)
    }
}
