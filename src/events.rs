//! Where events go: into the audit log, and to the connections that subscribed.
//!
//! The filesystem's request threads call this, so nothing here waits for a client.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::api::{Event, LogEvent};
use crate::audit::Audit;
use crate::roster::RunKey;

/// A subscriber that falls this far behind is dropped.
const BACKLOG: usize = 4096;
/// Activity is reported this late, because a subscriber then reads the log, which buffers a line for 100 ms.
const ACTIVITY_DELAY: Duration = Duration::from_millis(125);

/// One connection to the control socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionId(pub u64);

pub struct Events {
    audit: Audit,
    subscribers: Arc<Subscribers>,
    /// Wakes the thread that reports activity, which starts when a subscriber first asks for it.
    activity: OnceLock<Sender<()>>,
}

type Subscribers = Mutex<BTreeMap<SessionId, Subscriber>>;

struct Subscriber {
    sender: Sender<Event>,
    /// The one run of which it hears, if it is not all.
    only: Option<RunKey>,
    wants_activity: bool,
}

impl Events {
    pub fn new(audit: Audit) -> Self {
        Self { audit, subscribers: Arc::default(), activity: OnceLock::new() }
    }

    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    pub fn log(&self, event: impl Into<LogEvent>) {
        self.audit.log(event);
        self.note_activity();
    }

    /// Tells live views that what they show may have changed.
    pub fn note_activity(&self) {
        self.activity.get().map(|thread| thread.try_send(()));
    }

    pub fn publish(&self, run: RunKey, event: &Event) {
        publish(&self.subscribers, event, |it| it.only.is_none_or(|only| only == run));
    }

    pub fn has_subscribers(&self) -> bool {
        !self.subscribers.lock().is_empty()
    }

    /// A new subscriber gets the events of `first` before any other. `None` if it was subscribed already.
    pub fn subscribe(
        &self,
        id: SessionId,
        only: Option<RunKey>,
        wants_activity: bool,
        first: Vec<Event>,
    ) -> Option<Receiver<Event>> {
        if wants_activity {
            self.activity.get_or_init(|| report_activity(Arc::clone(&self.subscribers)));
        }
        let mut subscribers = self.subscribers.lock();
        if let Some(known) = subscribers.get_mut(&id) {
            known.wants_activity |= wants_activity;
            return None;
        }
        let (sender, receiver) = crossbeam_channel::bounded(BACKLOG);
        first.into_iter().for_each(|event| drop(sender.try_send(event)));
        subscribers.insert(id, Subscriber { sender, only, wants_activity });
        Some(receiver)
    }

    pub fn unsubscribe(&self, id: SessionId) {
        self.subscribers.lock().remove(&id);
    }
}

fn publish(subscribers: &Subscribers, event: &Event, is_told: impl Fn(&Subscriber) -> bool) {
    subscribers.lock().retain(|_, it| !is_told(it) || it.sender.try_send(event.clone()).is_ok());
}

fn report_activity(subscribers: Arc<Subscribers>) -> Sender<()> {
    let (sender, wakes) = crossbeam_channel::bounded(1);
    let report = move || {
        for () in &wakes {
            std::thread::sleep(ACTIVITY_DELAY);
            wakes.try_recv().ok();
            publish(&subscribers, &Event::Activity, |it| it.wants_activity);
        }
    };
    safe_workflow_fs::threads::spawn("activity", report).ok();
    sender
}
