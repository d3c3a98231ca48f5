//! The runs that are under way on a workspace, and which of them a request is for.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::Run;
use crate::api::RunId;
use crate::error::{Code, Error, Result};
use crate::roster::{Belonging, Roster, RunKey};
use crate::store::Store;
use crate::task::file;

#[derive(Default)]
pub struct Runs {
    roster: Arc<Roster>,
    /// Those that are served.
    served: RwLock<BTreeMap<RunKey, Weak<Run>>>,
    /// Who has each contract's file.
    seats: Mutex<BTreeMap<usize, RunKey>>,
    /// Held while a run takes its seat, and by a request that borrows one.
    admission: Mutex<()>,
}

/// What a [`Run`] is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To work, or to serve one request. It takes over an open contract that no other run has.
    Work,
    /// To serve one request about a run that has ended.
    About(RunId),
    /// To show the past. It has no contract, and history does not list it.
    Past,
}

impl Runs {
    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub fn admitting<T>(&self, work: impl FnOnce() -> T) -> T {
        let _admission = self.admission.lock();
        work()
    }

    /// 0 is none.
    pub(super) fn take_seat(&self, run: RunKey, purpose: Purpose, store: &Store) -> usize {
        let mut seats = self.seats.lock();
        let mut free = file::seated(store).into_iter().filter(|(seat, _)| !seats.contains_key(seat));
        let seat = match purpose {
            Purpose::Past => None,
            Purpose::About(id) => {
                let is_its_own = |run: Option<RunId>| run.is_none_or(|run| run == id);
                free.rfind(|(_, it)| it.as_ref().is_some_and(|it| is_its_own(it.run))).map(|(seat, _)| seat)
            }
            Purpose::Work => {
                let open = free.find(|(_, contract)| contract.as_ref().is_none_or(|it| it.is_open()));
                open.map(|(seat, _)| seat).or_else(|| (1..).find(|seat| !seats.contains_key(seat)))
            }
        };
        seat.inspect(|seat| _ = seats.insert(*seat, run)).unwrap_or(0)
    }

    /// From here on its requests are served. Those with an id learn of each other.
    pub fn add(&self, run: &Arc<Run>) {
        self.served.write().insert(run.key(), Arc::downgrade(run));
        let working = self.working();
        working.iter().filter(|_| working.len() > 1).for_each(|run| run.note_company());
    }

    pub(super) fn remove(&self, run: RunKey) {
        self.served.write().remove(&run);
        self.seats.lock().retain(|_, holder| *holder != run);
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Run>> {
        self.served.read().values().filter_map(Weak::upgrade).collect()
    }

    /// Less those that only show the past.
    pub fn working(&self) -> Vec<Arc<Run>> {
        self.all().into_iter().filter(|run| run.id().is_some()).collect()
    }

    pub fn find(&self, id: RunId) -> Option<Arc<Run>> {
        self.all().into_iter().find(|run| run.id() == Some(id))
    }

    /// The run that started the process, or that it started.
    pub fn of_process(&self, pid: u32) -> Option<Arc<Run>> {
        let Belonging::Run(key) = self.roster.of(pid) else { return None };
        self.served.read().get(&key)?.upgrade()
    }
}

/// The error for a request that could mean any of `runs`.
pub fn ambiguous(runs: impl IntoIterator<Item = (RunId, String)>, example: impl Fn(RunId) -> String) -> Result<()> {
    let runs = Vec::from_iter(runs);
    let [(first, _), _, ..] = runs[..] else { return Ok(()) };
    let listed: Vec<_> =
        runs.iter().map(|(id, command)| format!("{id} ({})", crate::text::shorten(command, 40))).collect();
    let message = format!("this could mean any of the runs side by side: {}", listed.join(", "));
    Err(Error::new(Code::InvalidArgument, message, "Send it from inside one of them.")
        .for_operator(format!("Name one, as in {}.", example(first))))
}
