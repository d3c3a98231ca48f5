//! Appending to the log.
//!
//! A line joins the chain and the [`Backlog`] under one lock. A thread writes what was left waiting; with nothing
//! waiting, it sleeps with no timer.

use std::fs::File;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};

use super::backlog::Backlog;
use super::chain::{ChainPoint, Origin};
use super::copy::LogCopy;
use super::inbox::{Duty, Inbox};
use super::line::EncodedEvent;
use super::repeats::RepeatCounter;
use super::rewrite;
use crate::api::{AuditHead, Denied, LogEvent};
use crate::error::{Context, Result};
use crate::store::{LOG_FILE, Store};

/// How long a buffered line waits, so that several are written at once.
const BUFFER_TIME: Duration = Duration::from_millis(50);
/// The pause after a write has failed.
const RETRY: Duration = Duration::from_secs(1);

/// The log's writer. It calls nothing but the store while it holds a lock, so it may be called under any other
/// lock. Of its own, `durable` is taken before `state`, and `thread` is held only while the thread is joined.
pub struct Audit {
    log: Arc<LogFile>,
    /// The end of what is known to survive a power cut.
    durable: Mutex<ChainPoint>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What [`Audit`] shares with its thread.
struct LogFile {
    store: Arc<Store>,
    inbox: Inbox,
    state: Mutex<WriteQueue>,
    wake: Condvar,
}

struct WriteQueue {
    /// Shared so that it can be synced without the lock.
    file: Arc<File>,
    copy: LogCopy,
    is_copy_behind: bool,
    backlog: Backlog,
    repeats: RepeatCounter,
    /// When the thread is to write the backlog.
    write_at: Option<Instant>,
    /// A head that history holds and the log lacks. The next line is preceded by `audit/broken`.
    missing_head: Option<AuditHead>,
    is_closed: bool,
}

impl Audit {
    /// Starts a thread, so call it after any fork.
    pub fn open(store: &Arc<Store>) -> Result<Self> {
        let file = Arc::new(rewrite::open(store)?);
        let found = file.metadata().and_then(|stat| ChainPoint::within(&file, stat.len()));
        let (point, torn) = found.cannot(|| format!("read {}", store.path().join(LOG_FILE).display()))?;

        let backlog = Backlog::new(point, torn);
        let state = WriteQueue {
            file,
            copy: LogCopy::default(),
            is_copy_behind: false,
            backlog,
            repeats: RepeatCounter::default(),
            write_at: None,
            missing_head: None,
            is_closed: false,
        };
        let log = Arc::new(LogFile {
            store: Arc::clone(store),
            inbox: Inbox::default(),
            state: Mutex::new(state),
            wake: Condvar::new(),
        });
        log.write(&mut log.state.lock()).ok();
        log.bring_back_copy();
        let for_thread = Arc::clone(&log);
        let thread = std::thread::Builder::new().name("audit".into()).spawn(move || for_thread.write_when_due());
        let thread = thread.cannot(|| "start a thread")?;
        Ok(Self { log, durable: Mutex::new(ChainPoint::START), thread: Mutex::new(Some(thread)) })
    }

    /// Checks that the log still holds `head`, history's latest. If not, the next line to be written says so: the next
    /// checkpoint would otherwise vouch for a log that was cut short. A command that only reads leaves no trace.
    pub fn confirm(&self, head: &AuditHead) {
        // The lock also keeps appends from moving the file's offset.
        let mut state = self.log.state.lock();
        let origin = Origin::of(&state.file).ok().filter(|origin| head.length > origin.point.length);
        let found = origin.and_then(|origin| ChainPoint::within(&state.file, origin.offset_of(head.length)?).ok());
        if found.is_some_and(|(point, _)| AuditHead::from(point) != *head) {
            state.missing_head = Some(head.clone());
        }
    }

    /// Appends one event. Changes and session events come in floods, so they reach the file within about 100 ms, and
    /// repeated refusals are folded into a count. All else is written now. A line that the disk does not take is kept
    /// for when it does.
    pub fn log(&self, event: impl Into<LogEvent>) {
        use LogEvent::*;
        match event.into() {
            Denied(denied) => self.denied(denied.latest),
            event @ (Change(_) | Session(_)) => self.write_soon(event),
            event => {
                let is_boundary = matches!(
                    event,
                    GuardStart { .. }
                        | GuardStop { .. }
                        | ContractStart { .. }
                        | ContractAmend(_)
                        | ContractClose { .. }
                        | ContractLift { .. }
                );
                self.write_now(&EncodedEvent::new(&event), is_boundary);
            }
        }
    }

    /// At the boundary of a task or a run, the counts of refusals are written first, since they belong to what came before.
    fn write_now(&self, event: &EncodedEvent, is_boundary: bool) {
        let mut state = self.log.state.lock();
        self.log.empty_inbox(&mut state);
        if is_boundary {
            state.push_counts();
        }
        state.push(Timestamp::now(), event);
        self.log.write(&mut state).ok();
    }

    fn write_soon(&self, event: LogEvent) {
        let (duty, mut state) = match self.log.inbox.add(event) {
            Duty::None => return,
            duty => (duty, self.log.state.lock()),
        };
        if state.is_closed || matches!(duty, Duty::Write) {
            self.log.write(&mut state).ok();
        }
        state.write_at.get_or_insert_with(|| Instant::now() + BUFFER_TIME);
        self.log.wake.notify_one();
    }

    fn denied(&self, denied: Denied) {
        let mut state = self.log.state.lock();
        if state.repeats.due().is_none() {
            self.log.wake.notify_one();
        }
        if state.repeats.admit(&denied, Instant::now()) {
            self.log.empty_inbox(&mut state);
            state.push(Timestamp::now(), &EncodedEvent::new(&LogEvent::from(denied)));
            self.log.write(&mut state).ok();
        }
    }

    /// Makes all lines so far durable, and gives the end of those that are.
    pub fn head(&self) -> AuditHead {
        self.log.write(&mut self.log.state.lock()).ok();
        self.sync().ok();
        (*self.durable.lock()).into()
    }

    /// Writes all that waits, counts of repeated refusals included.
    pub fn flush(&self) -> Result<()> {
        let mut state = self.log.state.lock();
        self.log.empty_inbox(&mut state);
        state.push_counts();
        self.log.write(&mut state)
    }

    /// Puts back what was removed from the state directory.
    pub fn bring_back_copies(&self) {
        self.log.bring_back_copy();
    }

    /// Flushes, syncs and ends the thread. Dropping does the same, but cannot report.
    pub fn close(&self) -> Result<()> {
        self.log.state.lock().is_closed = true;
        self.log.wake.notify_one();
        if let Some(thread) = self.thread.lock().take() {
            thread.join().ok();
        }
        self.flush().and(self.sync())
    }

    fn sync(&self) -> Result<()> {
        let mut durable = self.durable.lock();
        let state = self.log.state.lock();
        let (written, file) = (state.backlog.written(), Arc::clone(&state.file));
        drop(state);
        if written != *durable {
            file.sync_data().cannot(|| format!("sync {}", self.log.store.path().join(LOG_FILE).display()))?;
            *durable = written;
        }
        Ok(())
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.close().ok();
    }
}

impl LogFile {
    /// Call it before any other line is added, and write afterwards. Says whether there was anything.
    fn empty_inbox(&self, state: &mut WriteQueue) -> bool {
        let events = self.inbox.take(!state.is_closed);
        events.iter().for_each(|(at, event)| state.push(*at, &EncodedEvent::of_flood(event)));
        !events.is_empty()
    }

    fn write(&self, state: &mut WriteQueue) -> Result<()> {
        let is_flooded = self.empty_inbox(state);
        state.is_copy_behind |= state.backlog.size() > 0;
        let outcome = state
            .backlog
            .write_to(&*state.file)
            .cannot(|| format!("write {}", self.store.path().join(LOG_FILE).display()));
        // The copy may be on a disk of its own. A line is written once it is in the store, whatever becomes of the copy.
        let copied =
            outcome.clone().and_then(|()| if state.is_copy_behind { self.trim_and_copy(state) } else { Ok(()) });
        state.is_copy_behind &= copied.is_err();
        let pause = if copied.is_err() { Some(RETRY) } else { is_flooded.then_some(BUFFER_TIME) };
        state.write_at = pause.map(|pause| Instant::now() + pause);
        if let Err(error) = copied {
            tracing::warn!(%error, waiting = state.backlog.size());
            self.wake.notify_one();
        }
        outcome
    }

    fn trim_and_copy(&self, state: &mut WriteQueue) -> Result<()> {
        let limit = self.store.log_limit();
        let is_too_long = state.file.metadata().is_ok_and(|stat| stat.len() > limit);
        // If there is no room for that now, the next line tries again.
        let trimmed = is_too_long.then(|| rewrite::trim(&self.store, &state.file, limit / 2).ok()?);
        let Some(file) = trimmed.flatten() else { return state.copy.update(&self.store, &state.file) };
        state.file = Arc::new(file);
        self.store.sync()?;
        state.copy.replace(&self.store, &state.file)
    }

    fn bring_back_copy(&self) {
        let WriteQueue { file, copy, .. } = &mut *self.state.lock();
        if let Err(error) = copy.bring_back(&self.store, file) {
            tracing::warn!(%error, "the state directory is incomplete");
        }
    }

    fn write_when_due(&self) {
        let mut state = self.state.lock();
        while !state.is_closed {
            let now = Instant::now();
            match [state.write_at, state.repeats.due()].into_iter().flatten().min() {
                None => self.wake.wait(&mut state),
                Some(due) if due > now => drop(self.wake.wait_until(&mut state, due)),
                Some(_) => {
                    if state.repeats.due().is_some_and(|due| due <= now) {
                        self.empty_inbox(&mut state);
                        state.push_counts();
                    }
                    self.write(&mut state).ok();
                }
            }
        }
    }
}

impl WriteQueue {
    fn push(&mut self, at: Timestamp, event: &EncodedEvent) {
        if let Some(expected) = self.missing_head.take() {
            self.backlog.push(at, &EncodedEvent::new(&LogEvent::AuditBroken { expected }));
        }
        self.backlog.push(at, event);
    }

    /// Adds the counts of repeated refusals to the backlog.
    fn push_counts(&mut self) {
        for tally in self.repeats.drain(Instant::now()) {
            self.backlog.push(Timestamp::now(), &EncodedEvent::new(&LogEvent::Denied(tally)));
        }
    }
}
