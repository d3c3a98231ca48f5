//! The one queue of questions that wait for a person.
//!
//! A question has any number of waiters, of a type that the queue never looks at, and ends exactly once. Its clock runs
//! only while nobody is being shown it, and starts afresh when the last viewer leaves. Time is an argument.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Question, QuestionId, Topic};

/// A connection that shows questions to a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Viewer(pub u64);

/// One waiter's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub question: QuestionId,
    waiter: u64,
}

pub struct Queue<W> {
    entries: BTreeMap<QuestionId, Entry<W>>,
    /// Those that show every question.
    viewers: BTreeSet<Viewer>,
    timeout: Duration,
    /// The most questions about files. Callers on the socket are bounded by its connections.
    file_questions: usize,
    asked: u64,
    waiters: u64,
}

struct Entry<W> {
    question: Question,
    waiters: BTreeMap<u64, W>,
    viewers: BTreeSet<Viewer>,
    deadline: Instant,
}

/// A question that has left the queue.
pub struct Ended<W> {
    pub question: Question,
    pub waiters: Vec<W>,
}

impl<W> Queue<W> {
    pub fn new(timeout: Duration, file_questions: usize) -> Self {
        Self { entries: BTreeMap::new(), viewers: BTreeSet::new(), timeout, file_questions, asked: 0, waiters: 0 }
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Also says whether the question is new. When the queue is full, the waiter comes back.
    pub fn ask(&mut self, question: Question, waiter: W, now: Instant) -> Result<(Ticket, bool), W> {
        // Each call of a tool acts once more, so only questions about files are folded.
        let is_about_file = |question: &Question| matches!(question.topic, Topic::Path | Topic::Read);
        let same = self.entries.values().map(|entry| &entry.question).find(|old| {
            is_about_file(old)
                && (old.topic, &old.path, &old.command) == (question.topic, &question.path, &question.command)
                && old.summary == question.summary
        });
        let folded = same.map(|old| old.id);
        if folded.is_none() {
            let waiting = self.entries.values().filter(|entry| is_about_file(&entry.question)).count();
            if is_about_file(&question) && waiting >= self.file_questions {
                return Err(waiter);
            }
            self.asked += 1;
        }
        let id = folded.unwrap_or(QuestionId(self.asked));
        let entry = self.entries.entry(id).or_insert_with(|| Entry {
            question: Question { id, ..question },
            waiters: BTreeMap::new(),
            viewers: BTreeSet::new(),
            deadline: now + self.timeout,
        });
        self.waiters += 1;
        entry.waiters.insert(self.waiters, waiter);
        Ok((Ticket { question: id, waiter: self.waiters }, folded.is_none()))
    }

    /// A waiter gives up. The question ends with it if nobody else has a use for the answer.
    pub fn withdraw(&mut self, ticket: Ticket) -> (Option<W>, Option<Ended<W>>) {
        let Some(entry) = self.entries.get_mut(&ticket.question) else { return (None, None) };
        let waiter = entry.waiters.remove(&ticket.waiter);
        let is_moot = entry.waiters.is_empty();
        (waiter, if is_moot { self.take(ticket.question) } else { None })
    }

    pub fn take(&mut self, id: QuestionId) -> Option<Ended<W>> {
        let Entry { question, waiters, .. } = self.entries.remove(&id)?;
        Some(Ended { question, waiters: waiters.into_values().collect() })
    }

    pub fn take_all(&mut self, mut wanted: impl FnMut(&Question) -> bool) -> Vec<Ended<W>> {
        let ids: Vec<_> = self.entries.iter().filter(|(_, entry)| wanted(&entry.question)).map(|(id, _)| *id).collect();
        ids.into_iter().filter_map(|id| self.take(id)).collect()
    }

    pub fn take_expired(&mut self, now: Instant) -> Vec<Ended<W>> {
        let is_due = |entry: &Entry<W>| self.deadline_of(entry).is_some_and(|deadline| deadline <= now);
        let due: Vec<_> = self.entries.values().filter(|entry| is_due(entry)).map(|entry| entry.question.id).collect();
        due.into_iter().filter_map(|id| self.take(id)).collect()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.entries.values().filter_map(|entry| self.deadline_of(entry)).min()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: QuestionId, now: Instant) -> Option<Question> {
        let entry = self.entries.get(&id)?;
        let left = self.deadline_of(entry).map(|deadline| deadline.saturating_duration_since(now));
        let expires_at = left.and_then(|left| Timestamp::now().checked_add(left).ok());
        Some(Question { expires_at, ..entry.question.clone() })
    }

    /// Oldest first.
    pub fn list(&self, now: Instant) -> Vec<Question> {
        self.entries.keys().filter_map(|id| self.get(*id, now)).collect()
    }

    pub fn show_all(&mut self, viewer: Viewer) {
        self.viewers.insert(viewer);
    }

    /// `false` if there is no such question.
    pub fn show(&mut self, viewer: Viewer, id: QuestionId, shown: bool, now: Instant) -> bool {
        let Some(entry) = self.entries.get_mut(&id) else { return false };
        if shown {
            entry.viewers.insert(viewer);
        } else if entry.viewers.remove(&viewer) {
            entry.deadline = now + self.timeout;
        }
        true
    }

    pub fn leave(&mut self, viewer: Viewer, now: Instant) {
        let showed_all = self.viewers.remove(&viewer);
        for entry in self.entries.values_mut() {
            if entry.viewers.remove(&viewer) || showed_all {
                entry.deadline = now + self.timeout;
            }
        }
    }

    fn deadline_of(&self, entry: &Entry<W>) -> Option<Instant> {
        (self.viewers.is_empty() && entry.viewers.is_empty()).then_some(entry.deadline)
    }
}

#[cfg(test)]
mod tests {
    use safe_workflow_fs::WsPath;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn about(path: &str) -> Question {
        Question { path: Some((&WsPath::new(path).unwrap()).into()), ..Question::new(Topic::Path, "write", "", "") }
    }

    #[test]
    fn a_folded_question_lasts_until_its_last_waiter_leaves() {
        let (mut queue, now) = (Queue::new(TIMEOUT, 8), Instant::now());
        let (first, _) = queue.ask(about("a"), 1, now).unwrap();
        let (second, is_new) = queue.ask(about("a"), 2, now).unwrap();
        assert!(!is_new && first.question == second.question);
        assert!(matches!(queue.withdraw(first), (Some(1), None)));
        assert!(matches!(queue.withdraw(second), (Some(2), Some(_))));
        assert!(matches!(queue.withdraw(second), (None, None)));
    }

    #[test]
    fn a_flood_of_files_leaves_room_for_other_questions() {
        let (mut queue, now) = (Queue::new(TIMEOUT, 1), Instant::now());
        queue.ask(about("a"), 6, now).unwrap();
        assert_eq!(queue.ask(about("b"), 7, now), Err(7));
        for _ in 0..2 {
            assert!(queue.ask(Question::new(Topic::Tool, "bash", "", ""), 8, now).unwrap().1);
        }
    }

    #[test]
    fn the_clock_stops_while_a_question_is_shown_and_then_starts_afresh() {
        let (mut queue, start) = (Queue::new(TIMEOUT, 8), Instant::now());
        let (ticket, _) = queue.ask(about("a"), (), start).unwrap();
        queue.show(Viewer(1), ticket.question, true, start);
        queue.show_all(Viewer(2));
        queue.leave(Viewer(1), start);
        let later = start + TIMEOUT * 5;
        assert!(queue.next_deadline().is_none() && queue.take_expired(later).is_empty());
        queue.leave(Viewer(2), later);
        assert!(queue.take_expired(later + TIMEOUT / 2).is_empty());
        assert_eq!(queue.take_expired(later + TIMEOUT).len(), 1);
    }
}
