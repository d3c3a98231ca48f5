//! The table of what each operation in flight needs to stay as it is, and of the paths that a restore excludes.
//!
//! An operation makes one claim before it resolves anything, and never a second while it holds the first, so claims
//! cannot deadlock. It waits only for the claims that conflict with its own, in the order of their arrival.

#[cfg(test)]
mod tests;

use std::sync::PoisonError;
#[cfg(not(test))]
use std::sync::{Condvar, Mutex, MutexGuard};
use std::time::Duration;

use safe_workflow_fs::{PathSet, WsPath};

use crate::nodes::NodeId;

#[cfg(test)]
use shuttle::sync::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;

/// Most conflicts are over in microseconds, which is sooner than a thread could be started to wait for them.
const BRIEF: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Scope {
    /// Nothing at or above these paths is moved or removed meanwhile.
    pub paths: SmallVec<[WsPath; 2]>,
    /// The operation moves or removes the paths, so nobody else may use them or anything below them.
    pub moves: bool,
    /// No name anywhere is moved or removed meanwhile. This is for a file whose hard links could be anywhere.
    pub all_names: bool,
    /// Nobody else opens or changes this file meanwhile.
    pub content: Option<NodeId>,
}

impl Scope {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.content.is_some() && self.content == other.content) || self.disturbs(other) || other.disturbs(self)
    }

    fn disturbs(&self, other: &Self) -> bool {
        let is_moved = |path| self.paths.iter().any(|top| may_lie_in(path, top));
        self.moves && (other.all_names || other.paths.iter().any(is_moved))
    }

    fn is_excluded_by(&self, set: &PathSet) -> bool {
        let is_excluded = |path| if self.moves { set.overlaps(path) } else { set.covers(path) };
        (self.all_names && !set.is_empty()) || self.paths.iter().any(is_excluded)
    }
}

/// Case is ignored because some filesystems ignore it. On the others that costs at worst a needless wait.
fn may_lie_in(path: &WsPath, top: &WsPath) -> bool {
    let split = path.as_bytes().split_at_checked(top.as_bytes().len());
    split.is_some_and(|(head, tail)| matches!(tail, [] | [b'/', ..]) && head.eq_ignore_ascii_case(top.as_bytes()))
}

/// Identifies a claim or an exclusion. Later ones have higher numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

struct Entry {
    ticket: Ticket,
    scope: Scope,
    is_granted: bool,
}

#[derive(Default)]
struct Table {
    last: Ticket,
    /// The claims that are granted, and those that wait for another claim.
    entries: Vec<Entry>,
    exclusions: Vec<(Ticket, PathSet)>,
    /// How many threads wait for `released`.
    sleepers: usize,
}

impl Table {
    fn next_ticket(&mut self) -> Ticket {
        self.last.0 += 1;
        self.last
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Entry> {
        let index = self.entries.iter().position(|entry| entry.ticket == ticket)?;
        Some(self.entries.swap_remove(index))
    }

    fn excluded(&mut self, ticket: Ticket) -> Option<&mut PathSet> {
        self.exclusions.iter_mut().find(|(owner, _)| *owner == ticket).map(|(_, set)| set)
    }
}

#[derive(Default)]
pub(crate) struct Claims {
    table: Mutex<Table>,
    released: Condvar,
    exclusion_ended: Condvar,
}

/// Released when dropped.
pub(crate) struct Claim<'a> {
    claims: &'a Claims,
    ticket: Ticket,
}

impl Claims {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it would take more than a moment and the caller may not wait. `scope` is called with the table locked,
    /// and again after each wait, because whoever was waited for may have moved the paths.
    pub fn claim(&self, may_wait: bool, scope: impl Fn() -> Scope) -> Option<Claim<'_>> {
        let mut table = self.lock();
        let ticket = table.next_ticket();
        let give_up = (!may_wait).then(|| std::time::Instant::now() + BRIEF);
        loop {
            let scope = scope();
            // An excluded claim leaves the queue. Otherwise a rename of a directory above an excluded path would hold
            // up all else in that directory.
            let is_excluded = table.exclusions.iter().any(|(_, set)| scope.is_excluded_by(set));
            let is_ahead = |entry: &&Entry| entry.ticket != ticket && (entry.is_granted || entry.ticket < ticket);
            let is_granted = !table.entries.iter().filter(is_ahead).any(|entry| entry.scope.conflicts_with(&scope));
            let left = give_up.map(|end| end.saturating_duration_since(std::time::Instant::now()));
            let leaves = is_excluded || (!is_granted && left == Some(Duration::ZERO));
            // Those behind this claim may have been waiting for paths that it no longer asks for.
            if table.remove(ticket).is_some_and(|old| leaves || old.scope.paths != scope.paths) {
                self.released.notify_all();
            }
            if leaves && !may_wait {
                return None;
            }
            if is_excluded {
                table = self.exclusion_ended.wait(table).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            table.entries.push(Entry { ticket, scope, is_granted });
            if is_granted {
                return Some(Claim { claims: self, ticket });
            }
            table = self.wait_for_release(table, left);
        }
    }

    fn wait_for_release<'a>(&self, mut table: MutexGuard<'a, Table>, limit: Option<Duration>) -> MutexGuard<'a, Table> {
        table.sleepers += 1;
        table = match limit {
            Some(limit) => self.released.wait_timeout(table, limit).unwrap_or_else(PoisonError::into_inner).0,
            None => self.released.wait(table).unwrap_or_else(PoisonError::into_inner),
        };
        table.sleepers -= 1;
        table
    }

    /// Returns once the claims that are granted now have been released.
    pub fn wait_for_granted(&self) {
        let mut table = self.lock();
        let last = table.last;
        while table.entries.iter().any(|entry| entry.is_granted && entry.ticket <= last) {
            table = self.wait_for_release(table, None);
        }
    }

    pub fn begin_exclusion(&self) -> Ticket {
        let mut table = self.lock();
        let ticket = table.next_ticket();
        table.exclusions.push((ticket, PathSet::default()));
        ticket
    }

    /// No claim on these paths is granted from now on.
    pub fn exclude(&self, exclusion: Ticket, paths: impl IntoIterator<Item = WsPath>) {
        // In portions, so that other operations get the table in between.
        let mut paths = paths.into_iter().peekable();
        while paths.peek().is_some() {
            let portion: Vec<_> = paths.by_ref().take(256).collect();
            self.lock().excluded(exclusion).into_iter().for_each(|set| set.extend(portion.iter().cloned()));
        }
    }

    /// Returns once no granted claim is left on the excluded paths.
    pub fn wait_until_excluded(&self, exclusion: Ticket) {
        let is_in_use = |table: &Table| {
            let mut sets = table.exclusions.iter().filter(|(owner, _)| *owner == exclusion);
            sets.any(|(_, set)| table.entries.iter().any(|entry| entry.is_granted && entry.scope.is_excluded_by(set)))
        };
        let mut table = self.lock();
        while is_in_use(&table) {
            table = self.wait_for_release(table, None);
        }
    }

    pub fn end_exclusion(&self, exclusion: Ticket) {
        // Bound to a name, so that a large set is freed after the table is unlocked.
        let _ended: Vec<_> = self.lock().exclusions.extract_if(.., |(owner, _)| *owner == exclusion).collect();
        self.exclusion_ended.notify_all();
    }
}

impl Claim<'_> {
    /// Whether `names`, which are all the names of a file if `are_all`, are sure to stay as they are.
    pub fn holds(&self, names: &[WsPath], are_all: bool) -> bool {
        let holds = |scope: &Scope| scope.all_names || (are_all && names.iter().all(|name| scope.paths.contains(name)));
        self.claims.lock().entries.iter().any(|entry| entry.ticket == self.ticket && holds(&entry.scope))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut table = self.claims.lock();
        table.remove(self.ticket);
        if table.sleepers > 0 {
            self.claims.released.notify_all();
        }
    }
}
