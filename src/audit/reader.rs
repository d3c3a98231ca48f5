//! Reading the log while someone else may be writing it.
//!
//! The file is opened afresh for each pass. So a reader that waits holds nothing open in the mount, which would keep it
//! from being unmounted, and it outlives the guard's start and end.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use safe_workflow_fs::{Errno, Root, WsPath};

use super::chain::{self, Origin};
use crate::error::{Code, Context, Error, Result};
use crate::store::LOG_FILE;

pub struct LogReader {
    /// Links on the way here are followed, and none below it.
    top: PathBuf,
    below: String,
    /// The chain's length at the first line not yet given out.
    position: u64,
}

impl LogReader {
    pub fn in_store(store: &Path) -> Self {
        Self { top: store.to_owned(), below: LOG_FILE.into(), position: 0 }
    }

    /// Reads the copy, which also works through the mount.
    pub fn in_workspace(workspace: &Path, state_dir: &str) -> Self {
        Self { top: workspace.to_owned(), below: format!("{state_dir}/{LOG_FILE}"), position: 0 }
    }

    pub fn path(&self) -> PathBuf {
        self.top.join(&self.below)
    }

    pub(super) fn origin(&self) -> Result<Origin> {
        self.open()?.map_or(Ok(Origin::WHOLE), |(file, _)| Origin::of(&file).cannot(|| self.reading()))
    }

    pub fn exists(&self) -> Result<bool> {
        Ok(self.open()?.is_some())
    }

    /// Passes over all but the lines that begin in the last `bytes` bytes.
    pub fn skip_to_last(&mut self, bytes: u64) -> Result<()> {
        let Some((file, length)) = self.open()? else { return Ok(()) };
        if let Some(from) = length.checked_sub(bytes + 1) {
            let mut reader = BufReader::new(file);
            let skipped = reader.seek(SeekFrom::Start(from)).and_then(|_| reader.skip_until(b'\n'));
            self.position = self.origin()?.length_at(from + skipped.cannot(|| self.reading())? as u64);
        }
        Ok(())
    }

    /// Gives `each` the whole lines that it has not had yet, line feeds included. A missing log has none, and one that
    /// was cut short is read from its start. Returns the length of an unfinished last line.
    pub fn read(&mut self, mut each: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<usize> {
        let Some((file, length)) = self.open()? else { return Ok(0) };
        let origin = Origin::of(&file).cannot(|| self.reading())?;
        let mut offset =
            origin.offset_of(self.position).filter(|offset| self.position > 0 && *offset <= length).unwrap_or(0);
        let mut reader = BufReader::with_capacity(128 << 10, file);
        reader.seek(SeekFrom::Start(offset)).cannot(|| self.reading())?;
        let mut line = Vec::new();
        while chain::read_line(&mut reader, &mut line).cannot(|| self.reading())? {
            offset += line.len() as u64;
            self.position = origin.length_at(offset);
            if each(&line).is_break() {
                return Ok(0);
            }
        }
        Ok(line.len())
    }

    /// The state directory may have come with a clone, so no link is followed and a FIFO is not waited for.
    fn open(&self) -> Result<Option<(File, u64)>> {
        let foreign = || {
            let message = format!("{} is not a regular file", self.path().display());
            Error::new(Code::StoreForeign, message, "Move it away, and a new one will be made.")
        };
        let path = WsPath::new(self.below.as_str()).ok_or_else(foreign)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = match Root::new(&self.top).and_then(|root| root.open(&path, flags)) {
            Ok(file) => File::from(file),
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP | Errno::NOTDIR | Errno::NXIO) => return Err(foreign()),
            Err(errno) => return Err(errno).cannot(|| self.reading()),
        };
        let stat = file.metadata().cannot(|| self.reading())?;
        if stat.is_file() { Ok(Some((file, stat.len()))) } else { Err(foreign()) }
    }

    fn reading(&self) -> String {
        format!("read {}", self.path().display())
    }
}
