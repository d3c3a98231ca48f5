//! Events that come in floods. Their callers leave them here, and whoever next writes the log spells and chains them.

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::api::LogEvent;

/// With this many waiting, the disk is slow, and a caller waits for it.
const MAX_WAITING: usize = 4096;

/// No other lock is taken under its own.
#[derive(Default)]
pub struct Inbox(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    events: Vec<(Timestamp, LogEvent)>,
    /// The log's thread will look in without being told.
    is_watched: bool,
}

/// What the caller has to do about the event that it left.
pub enum Duty {
    None,
    Announce,
    Write,
}

impl Inbox {
    pub fn add(&self, event: LogEvent) -> Duty {
        let mut waiting = self.0.lock();
        waiting.events.push((Timestamp::now(), event));
        match std::mem::replace(&mut waiting.is_watched, true) {
            _ if waiting.events.len() >= MAX_WAITING => Duty::Write,
            true => Duty::None,
            false => Duty::Announce,
        }
    }

    /// If this gives any, and the caller `comes_back`, the next event is not announced.
    pub fn take(&self, comes_back: bool) -> Vec<(Timestamp, LogEvent)> {
        let mut waiting = self.0.lock();
        waiting.is_watched = comes_back && !waiting.events.is_empty();
        std::mem::take(&mut waiting.events)
    }
}
