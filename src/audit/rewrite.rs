//! The two occasions on which the log's file is replaced: it has outgrown its share of the store, or it is damaged.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};

use jiff::Timestamp;
use rustix::fs::OFlags;
use safe_workflow_fs::Errno;

use super::chain::{self, ChainPoint, Origin};
use super::copy::LogCopy;
use super::line::EncodedEvent;
use super::{LogLine, LogReader, parse_line, verify, verify_with_copy};
use crate::api::{AuditHead, LogEvent};
use crate::error::{Context, Result};
use crate::store::{LOG_FILE, Store, copy_range};
use crate::text::counted;

pub fn open(store: &Store) -> Result<File> {
    let file = store.open(LOG_FILE, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE)?;
    file.ok_or(Errno::NOENT).cannot(|| format!("open {}", store.path().join(LOG_FILE).display()))
}

/// Replaces the log, all at once, by what `fill` writes.
fn replace<T>(store: &Store, fill: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
    let staged = &format!("{LOG_FILE}.new");
    let file = store.create(staged)?;
    let filled = fill(&file).and_then(|value| file.sync_data().map(|()| value));
    let filled = filled.cannot(|| format!("write {}", store.path().join(staged).display()));
    filled.and_then(|value| store.rename(staged, LOG_FILE).map(|()| value)).inspect_err(|_| drop(store.remove(staged)))
}

/// Drops the oldest lines, so that about `kept` bytes remain. Returns the new file, open for appending, if there were any to drop.
pub fn trim(store: &Store, log: &File, kept: u64) -> Result<Option<File>> {
    let doing = || format!("read {}", store.path().join(LOG_FILE).display());
    let (origin, end) = (Origin::of(log).cannot(doing)?, log.metadata().cannot(doing)?.len());
    let (point, _) = ChainPoint::within(log, end.saturating_sub(kept)).cannot(doing)?;
    let Some(from) = origin.offset_of(point.length).filter(|from| *from > origin.offset) else { return Ok(None) };
    replace(store, |mut file| {
        file.write_all(Origin::line_for(point).as_bytes())?;
        copy_range(log, from..end, file)?;
        rustix::fs::fcntl_setfl(file, OFlags::APPEND)?;
        file.try_clone().map(Some)
    })
}

/// Leaves a log and a copy that `log --verify` accepts, and says what it did. `checkpointed` is history's latest head.
pub fn repair(store: &Store, checkpointed: Option<&AuditHead>) -> Result<Option<String>> {
    let state_dir = store.state_dir()?;
    let (log, copy) = (|| LogReader::in_store(store.path()), || LogReader::in_store(state_dir.path()));
    let integrity = verify_with_copy(log(), copy(), checkpointed, None)?;
    if integrity.intact {
        return Ok(None);
    }
    let said = if integrity.only_the_copy {
        // What is not even a file holds no lines to keep.
        store.set_aside(&state_dir, LOG_FILE).ok();
        "The workspace's copy of the log differed, and was written anew from the store. Nothing was lost.".into()
    } else {
        let kept = store.set_aside(store, LOG_FILE)?;
        let copy = verify(copy(), checkpointed, None).ok();
        if copy.is_some_and(|copy| copy.intact && copy.lines > 0 && copy.head.length >= integrity.head.length) {
            store.adopt(LOG_FILE)?;
            format!(
                "The log was damaged, and was replaced by the workspace's intact copy. The old one is {}.",
                kept.display()
            )
        } else {
            let problems = integrity.problems.into_iter().map(|problem| problem.message).collect();
            let length = checkpointed.map_or(0, |head| head.length).max(integrity.head.length);
            let old = open(store)?;
            let lost = counted(replace(store, |file| chain_anew(&old, file, length, problems))?, "line");
            format!(
                "The log was damaged, and has a new chain, less {lost} that could not be read. The old one is {}.",
                kept.display()
            )
        }
    };
    LogCopy::default().replace(store, &open(store)?)?;
    store.sync().map(|()| Some(said))
}

/// Writes the lines of `old` that can be read, in a chain that begins beyond every head of the old one. Returns how many
/// it left out.
fn chain_anew(old: &File, new: &File, length: u64, problems: Vec<String>) -> io::Result<usize> {
    let (mut reader, mut writer) = (BufReader::new(old), BufWriter::new(new));
    reader.seek(SeekFrom::Start(Origin::of(old)?.offset))?;
    let mut point = ChainPoint { length, ..ChainPoint::START };
    writer.write_all(Origin::line_for(point).as_bytes())?;
    let mut write = |event: EncodedEvent, at| {
        let line = event.line(at, point.hash);
        point = point.after(line.as_bytes());
        writer.write_all(line.as_bytes())
    };
    let (mut line, mut unreadable) = (Vec::new(), 0);
    while chain::read_line(&mut reader, &mut line)? || !line.is_empty() {
        match parse_line::<LogLine>(&line).map(LogLine::without_prev) {
            // The last line takes its place, and names it among the problems.
            Some(line) if matches!(line.event(), Some(LogEvent::AuditBroken { .. })) => {}
            Some(line) => write(EncodedEvent::new(&line), line.at)?,
            None => unreadable += 1,
        }
    }
    write(EncodedEvent::new(&LogEvent::AuditRepaired { problems, unreadable }), Timestamp::now())?;
    writer.flush().map(|()| unreadable)
}
