//! The questions that wait for a person, as plain data. Time is an argument.
//!
//! A question has any number of waiters, and ends exactly once. Its clock runs only while no session is showing it, and
//! starts afresh when the last one stops.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::{Grants, OnDecision};
use crate::api::{LIMITS, Question, QuestionId};
use crate::events::SessionId;
use crate::roster::RunKey;

/// One waiter's place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterId(QuestionId, u64);

#[derive(Default)]
pub struct QuestionQueue {
    questions: BTreeMap<QuestionId, Queued>,
    /// The sessions that show every question, or every one of one run.
    viewers: BTreeMap<SessionId, Option<RunKey>>,
    questions_asked: u64,
    waiters_added: u64,
}

/// A question, and those who have a use for its answer.
pub struct OpenQuestion {
    pub question: Question,
    /// Those of the run that asks.
    pub grants: Arc<Grants>,
    /// By the pid that waits. One with no callback was interrupted by a signal, and may well ask again.
    waiters: BTreeMap<WaiterId, (u32, Option<OnDecision>)>,
    /// An operation that could not wait has failed for want of this answer.
    has_failed: bool,
}

impl OpenQuestion {
    /// Whether someone who is not waiting now may come back for a yes.
    pub fn awaits_retry(&self) -> bool {
        let waits = |pid: &u32| self.waiters.values().any(|(other, waiter)| other == pid && waiter.is_some());
        self.has_failed || self.waiters.values().any(|(pid, _)| !waits(pid))
    }

    /// Whether nobody has a use for the answer any more.
    pub fn is_abandoned(&self) -> bool {
        !self.has_failed && self.waiters.is_empty()
    }

    pub fn into_waiters(self) -> impl Iterator<Item = OnDecision> {
        self.waiters.into_values().filter_map(|(_, waiter)| waiter)
    }
}

struct Queued {
    asked: OpenQuestion,
    viewers: BTreeSet<SessionId>,
    deadline: Instant,
    is_announced: bool,
}

impl QuestionQueue {
    pub fn after(taken: QuestionId) -> Self {
        Self { questions_asked: taken.0, ..Self::default() }
    }

    pub fn next_id(&mut self) -> QuestionId {
        self.questions_asked = self.questions_asked.saturating_add(1);
        QuestionId(self.questions_asked)
    }

    /// Returns the question's id and whether it is new, or `None` if the queue is full. Only questions about files are
    /// folded and counted: each call of a tool acts once more, and the socket's connections bound those.
    pub fn add(&mut self, question: Question, grants: &Arc<Grants>, now: Instant) -> Option<(QuestionId, bool)> {
        let is_alike = |old: &&OpenQuestion| old.question.is_about_files() && Arc::ptr_eq(&old.grants, grants);
        let about_files = || self.questions.values().map(|old| &old.asked).filter(is_alike);
        let is_same = |OpenQuestion { question: old, .. }: &&OpenQuestion| {
            (old.topic, &old.path, &old.command) == (question.topic, &question.path, &question.command)
                && (&old.summary, old.change_identity()) == (&question.summary, question.change_identity())
        };
        if let Some(old) = about_files().find(is_same) {
            return Some((old.question.id, false));
        }
        if question.is_about_files() && about_files().count() >= LIMITS.questions {
            return None;
        }
        let id = self.next_id();
        let (question, deadline, grants) = (Question { id, ..question }, now + grants.timeout(), Arc::clone(grants));
        let asked = OpenQuestion { question, grants, waiters: BTreeMap::new(), has_failed: false };
        self.questions.insert(id, Queued { asked, viewers: BTreeSet::new(), deadline, is_announced: false });
        Some((id, true))
    }

    /// With no waiter, the answer is kept for a retry.
    pub fn join(&mut self, id: QuestionId, pid: u32, waiter: Option<OnDecision>) -> WaiterId {
        self.waiters_added += 1;
        let waiter_id = WaiterId(id, self.waiters_added);
        if let Some(Queued { asked, .. }) = self.questions.get_mut(&id) {
            asked.has_failed |= waiter.is_none();
            asked.waiters.retain(|_, (other, waiter)| *other != pid || waiter.is_some());
            asked.waiters.extend(waiter.map(|waiter| (waiter_id, (pid, Some(waiter)))));
        }
        waiter_id
    }

    /// A waiter that `may_return` keeps its place.
    pub fn withdraw(&mut self, id: WaiterId, may_return: bool) -> Option<OnDecision> {
        let waiters = &mut self.questions.get_mut(&id.0)?.asked.waiters;
        if may_return { waiters.get_mut(&id)?.1.take() } else { waiters.remove(&id)?.1 }
    }

    /// Gives up the places of interrupted processes that have ended. Returns whether any others are left.
    pub fn forget_ended(&mut self, is_running: impl Fn(u32) -> bool) -> bool {
        let mut any_left = false;
        for Queued { asked, .. } in self.questions.values_mut() {
            asked.waiters.retain(|_, (pid, waiter)| waiter.is_some() || is_running(*pid));
            any_left |= asked.waiters.values().any(|(_, waiter)| waiter.is_none());
        }
        any_left
    }

    /// Removes the questions that are `wanted`, oldest first.
    pub fn take(&mut self, wanted: impl Fn(&OpenQuestion) -> bool) -> Vec<OpenQuestion> {
        self.questions.extract_if(.., |_, queued| wanted(&queued.asked)).map(|(_, queued)| queued.asked).collect()
    }

    pub fn take_expired(&mut self, now: Instant) -> Vec<OpenQuestion> {
        let expired = self.running_clocks().filter(|(_, deadline)| *deadline <= now);
        let expired: Vec<_> = expired.map(|(id, _)| id).collect();
        self.take(|asked| expired.contains(&asked.question.id))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.running_clocks().map(|(_, deadline)| deadline).min()
    }

    /// The questions that no session shows. Each is returned once.
    pub fn take_unannounced(&mut self) -> Vec<(RunKey, Question)> {
        let unseen: Vec<_> = self.running_clocks().map(|(id, _)| id).collect();
        let announce = |id| {
            let Queued { asked, is_announced, .. } = self.questions.get_mut(&id)?;
            (!std::mem::replace(is_announced, true)).then(|| (asked.grants.run(), asked.question.clone()))
        };
        unseen.into_iter().filter_map(announce).collect()
    }

    pub fn get(&self, id: QuestionId, now: Instant) -> Option<(Question, &Arc<Grants>)> {
        let queued = self.questions.get(&id)?;
        let left = self.deadline_of(queued).map(|deadline| deadline.saturating_duration_since(now));
        let expires_at = left.and_then(|left| Timestamp::now().checked_add(left).ok());
        let OpenQuestion { question, grants, .. } = &queued.asked;
        Some((Question { expires_at, run: grants.named_run(), ..question.clone() }, grants))
    }

    /// Oldest first.
    pub fn list(&self, only: Option<RunKey>, now: Instant) -> Vec<Question> {
        let all = self.questions.keys().filter_map(|id| self.get(*id, now));
        all.filter(|(_, grants)| grants.is_among(only)).map(|(question, _)| question).collect()
    }

    pub fn show_all(&mut self, viewer: SessionId, only: Option<RunKey>) {
        self.viewers.insert(viewer, only);
    }

    /// `None` if there is no such question.
    pub fn show(&mut self, viewer: SessionId, id: QuestionId, shown: bool, now: Instant) -> Option<()> {
        let queued = self.questions.get_mut(&id)?;
        if shown {
            queued.viewers.insert(viewer);
        } else if queued.viewers.remove(&viewer) {
            queued.deadline = now + queued.asked.grants.timeout();
        }
        Some(())
    }

    pub fn leave(&mut self, viewer: SessionId, now: Instant) {
        let showed_all = self.viewers.remove(&viewer);
        for queued in self.questions.values_mut() {
            if queued.viewers.remove(&viewer) || showed_all.is_some_and(|only| queued.asked.grants.is_among(only)) {
                queued.deadline = now + queued.asked.grants.timeout();
            }
        }
    }

    fn running_clocks(&self) -> impl Iterator<Item = (QuestionId, Instant)> {
        self.questions.iter().filter_map(|(id, queued)| Some((*id, self.deadline_of(queued)?)))
    }

    fn deadline_of(&self, queued: &Queued) -> Option<Instant> {
        let is_shown = self.viewers.values().any(|only| queued.asked.grants.is_among(*only));
        (!is_shown && queued.viewers.is_empty()).then_some(queued.deadline)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::api::Topic;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn question(topic: Topic, summary: impl ToString) -> Question {
        Question::new(topic, "write", &summary.to_string(), "")
    }

    #[test]
    fn one_run_s_questions_about_a_file_are_folded_and_leave_room_for_others() {
        let (mut queue, grants, now) = (QuestionQueue::default(), Arc::default(), Instant::now());
        let mut add = |question, grants| queue.add(question, grants, now);
        let another_run = Arc::default();
        assert_eq!(add(question(Topic::Path, "a"), &grants), Some((QuestionId(1), true)));
        assert_eq!(add(question(Topic::Path, "a"), &grants), Some((QuestionId(1), false)));
        assert_eq!(add(question(Topic::Path, "a"), &another_run), Some((QuestionId(2), true)));
        let admitted = (0..LIMITS.questions).filter_map(|n| add(question(Topic::Path, n), &grants)).count();
        assert_eq!(admitted, LIMITS.questions - 1);
        assert!(add(question(Topic::Path, "b"), &another_run).is_some());
        assert!((0..2).all(|_| add(question(Topic::Tool, "bash"), &grants).unwrap().1));
    }

    #[test]
    fn the_clock_stops_while_a_question_is_shown_and_then_starts_afresh() {
        let (mut queue, start) = (QuestionQueue::default(), Instant::now());
        let grants = Arc::new(Grants::default());
        grants.set_timeout(TIMEOUT);
        let (id, _) = queue.add(question(Topic::Path, "a"), &grants, start).unwrap();
        queue.show(SessionId(1), id, true, start);
        queue.show_all(SessionId(2), None);
        queue.show_all(SessionId(3), Some(RunKey(7)));
        queue.leave(SessionId(1), start);
        let later = start + TIMEOUT * 5;
        assert!(queue.next_deadline().is_none() && queue.take_expired(later).is_empty());
        queue.leave(SessionId(2), later);
        assert!(queue.take_expired(later + TIMEOUT / 2).is_empty());
        assert_eq!(queue.take_expired(later + TIMEOUT).len(), 1);
    }
}
