//! The log's copy in the state directory, which agents and scripts read.
//!
//! A copy that was removed is made again at once. One that differs from the log stays as it is until there is a new line
//! to write, so that `log --verify` can still point it out. It is then set aside.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::OFlags;

use crate::error::{Context, Result};
use crate::store::{LOG_FILE, Store, copy_range};

/// Every line holds a hash of all before it, so two logs that agree on this much before some offset share their chain.
const COMPARED: u64 = 4096;

#[derive(Default)]
pub struct LogCopy {
    /// With the length that it was left at.
    open: Option<(File, u64)>,
}

impl LogCopy {
    /// Adds to the copy what it lacks of `log`.
    pub fn update(&mut self, store: &Store, log: &File) -> Result<()> {
        let doing = || "copy the log into the workspace";
        let is_as_left =
            |(file, length): &(File, u64)| file.metadata().is_ok_and(|it| it.nlink() == 1 && it.len() == *length);
        let (mut file, length) = match self.open.take().filter(is_as_left) {
            Some(open) => open,
            None => reopen(store, log)?,
        };
        let end = log.metadata().cannot(doing)?.len();
        file.seek(SeekFrom::Start(length)).and_then(|_| copy_range(log, length..end, &file)).cannot(doing)?;
        self.open = Some((file, end));
        Ok(())
    }

    pub fn bring_back(&mut self, store: &Store, log: &File) -> Result<()> {
        if store.state_dir()?.has(LOG_FILE) { Ok(()) } else { self.replace(store, log) }
    }

    pub fn replace(&mut self, store: &Store, log: &File) -> Result<()> {
        self.open = None;
        store.state_dir()?.remove(LOG_FILE)?;
        self.update(store, log)
    }
}

/// A copy that holds a beginning of `log`, with its length.
fn reopen(store: &Store, log: &File) -> Result<(File, u64)> {
    let dir = store.state_dir()?;
    if let Ok(Some(file)) = dir.open(LOG_FILE, OFlags::RDWR) {
        if let Ok(Some(length)) = common_length(&file, log) {
            return Ok((file, length));
        }
        store.set_aside(&dir, LOG_FILE)?;
    }
    Ok((dir.create(LOG_FILE)?, 0))
}

/// The length of `copy`, if it ends as `log` reads at that place.
fn common_length(copy: &File, log: &File) -> io::Result<Option<u64>> {
    let length = copy.metadata()?.len();
    let end_of = |file: &File| {
        let mut bytes = vec![0; length.min(COMPARED) as usize];
        file.read_exact_at(&mut bytes, length.saturating_sub(COMPARED)).map(|()| bytes)
    };
    Ok((end_of(copy)? == end_of(log)?).then_some(length))
}
