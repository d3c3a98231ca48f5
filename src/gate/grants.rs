//! Questions to a person, and what their answers allow until the task ends.
//!
//! A yes for once belongs to one `open`, with all that is done through its handle, or to one retry of the operation
//! that failed. The lock is never held while the observer, a waiter or a withdrawal is called: each may call back.

use std::sync::Arc;

use globset::GlobSet;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use safe_workflow_fs::{FileId, WsPath};
use safe_workflow_fuse::{Caller, Subject, Waiter};

use super::{Answer, CheckRun, Observer, Op, Question, Refusal, Reply, Withdraw};
use crate::settings::Pattern;

/// What a question was about. A retry must be the same operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Asked(Op, WsPath, Option<WsPath>);

impl From<&Question> for Asked {
    fn from(question: &Question) -> Self {
        Self(question.op, question.path.clone(), question.to.clone())
    }
}

/// A run of a check, and the file that it wants.
type Reading = (u64, WsPath);

pub struct Grants {
    observer: Arc<dyn Observer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    answers: Answers,
    /// Operations that failed, and whose question still waits.
    queued: FxHashSet<Asked>,
    /// All the processes of a check share one question.
    readers: FxHashMap<Reading, Readers>,
    tickets: u64,
}

#[derive(Default)]
struct Answers {
    patterns: Vec<(Pattern, GlobSet)>,
    once: FxHashSet<Asked>,
    /// Yeses that were given ahead of a tool, when the operation was not yet known.
    saves: FxHashSet<WsPath>,
    /// Files that were opened with a yes, and whether that `open` may still have its `O_TRUNC` to do.
    handles: FxHashMap<FileId, bool>,
    /// By the check's command, so that they hold for its later runs.
    reads: FxHashSet<(String, WsPath)>,
    read_patterns: Vec<(String, GlobSet)>,
    refused_reads: FxHashSet<Reading>,
}

struct Readers {
    /// The ticket of the reader that raised the question.
    first: u64,
    waiting: Vec<(u64, Caller, Waiter)>,
    withdraw: Option<Withdraw>,
}

impl Grants {
    pub fn new(observer: Arc<dyn Observer>) -> Self {
        Self { observer, state: Mutex::default() }
    }

    pub fn forget(&self) {
        self.state.lock().answers = Answers::default();
    }

    /// Whether an answer for the task covers `path`.
    pub fn covers(&self, path: &WsPath) -> bool {
        self.state.lock().answers.patterns.iter().any(|(_, matcher)| matcher.is_match(path.as_path()))
    }

    /// Uses up a yes for this operation, if there is one.
    pub fn take_once(&self, asked: &Asked) -> bool {
        let Answers { once, saves, .. } = &mut self.state.lock().answers;
        let Asked(op, path, to) = asked;
        let is_parent = || *op == Op::Mkdir && saves.iter().any(|save| save != path && save.starts_with(path));
        once.remove(asked) || is_parent() || (to.is_none() && saves.remove(path))
    }

    pub fn allow_save(&self, path: &WsPath, answer: Answer) {
        let answers = &mut self.state.lock().answers;
        if answers.take_in(answer) {
            answers.saves.insert(path.clone());
        }
    }

    pub fn has_save(&self, path: &WsPath) -> bool {
        self.state.lock().answers.saves.contains(path)
    }

    pub fn approve_handle(&self, file: FileId, may_truncate: bool) {
        self.state.lock().answers.handles.insert(file, may_truncate);
    }

    /// Every `open` for writing is asked about, so while the file has a writer, that writer had a yes.
    pub fn is_open_with_approval(&self, file: &Subject<'_>, is_emptying: bool) -> bool {
        let handles = &mut self.state.lock().answers.handles;
        let Some(may_truncate) = handles.get_mut(&file.stat.id).map(std::mem::take) else { return false };
        let is_open = file.has_writer || (may_truncate && is_emptying);
        if !is_open {
            handles.remove(&file.stat.id);
        }
        is_open
    }

    /// Asks about an operation that has failed, unless that question waits already.
    pub fn queue(self: &Arc<Self>, caller: Caller, question: Question) {
        let asked = Asked::from(&question);
        if !self.state.lock().queued.insert(asked.clone()) {
            return;
        }
        let grants = Arc::clone(self);
        let reply = on_answer(move |answer| {
            let mut state = grants.state.lock();
            state.queued.remove(&asked);
            if state.answers.take_in(answer) {
                state.answers.once.insert(asked);
            }
        });
        drop(self.observer.ask(caller, question, reply));
    }

    pub fn ask_to_write(self: Arc<Self>, caller: Caller, question: Question, file: FileId, waiter: Waiter) -> Withdraw {
        let (grants, refusal) = (Arc::clone(&self), refusal_of(&question));
        let reply = on_answer(move |answer| {
            let is_yes = grants.state.lock().answers.take_in(answer);
            match is_yes {
                true => grants.approve_handle(file, true),
                false => grants.observer.refused(caller, &refusal),
            }
            waiter(is_yes);
        });
        self.observer.ask(caller, question, reply)
    }

    /// `None` if nobody has said. A no holds for that run of the check.
    pub fn may_check_read(&self, check: &CheckRun, path: &WsPath) -> Option<bool> {
        self.state.lock().answers.on_reading(check, path)
    }

    pub fn ask_to_read(
        self: Arc<Self>,
        caller: Caller,
        check: CheckRun,
        question: Question,
        waiter: Waiter,
    ) -> Withdraw {
        let reading = (check.id, question.path.clone());
        let mut state = self.state.lock();
        if let Some(is_yes) = state.answers.on_reading(&check, &question.path) {
            drop(state);
            self.release(vec![(0, caller, waiter)], is_yes, &refusal_of(&question));
            return Box::new(|| ());
        }
        state.tickets += 1;
        let ticket = state.tickets;
        let new = || Readers { first: ticket, waiting: Vec::new(), withdraw: None };
        let readers = state.readers.entry(reading.clone()).or_insert_with(new);
        readers.waiting.push((ticket, caller, waiter));
        let is_first = readers.first == ticket;
        drop(state);

        if is_first {
            let (grants, refusal) = (Arc::clone(&self), refusal_of(&question));
            let reply = on_answer(move |answer| grants.answer_readers(check, ticket, answer, &refusal));
            let withdraw = self.observer.ask(caller, question, reply);
            let mut state = self.state.lock();
            if let Some(readers) = state.readers.get_mut(&reading).filter(|readers| readers.first == ticket) {
                readers.withdraw = Some(withdraw);
            }
        }
        Box::new(move || self.leave(&reading, ticket))
    }

    fn answer_readers(&self, check: CheckRun, first: u64, answer: Answer, refusal: &Refusal) {
        let reading = (check.id, refusal.path.clone());
        let mut state = self.state.lock();
        // A question that was withdrawn gets a no that is nobody's word.
        if state.readers.get(&reading).is_none_or(|readers| readers.first != first) {
            return;
        }
        let readers = state.readers.remove(&reading);
        let is_yes = answer != Answer::No;
        if let Answer::Task(pattern) = answer {
            state.answers.read_patterns.push((check.command.clone(), pattern.matcher()));
        }
        match is_yes {
            true => state.answers.reads.insert((check.command, reading.1)),
            false => state.answers.refused_reads.insert(reading),
        };
        drop(state);
        self.release(readers.map(|readers| readers.waiting).unwrap_or_default(), is_yes, refusal);
    }

    fn release(&self, waiting: Vec<(u64, Caller, Waiter)>, is_yes: bool, refusal: &Refusal) {
        for (_, caller, waiter) in waiting {
            if !is_yes {
                self.observer.refused(caller, refusal);
            }
            waiter(is_yes);
        }
    }

    /// A reader was interrupted. The question goes with the last one.
    fn leave(&self, reading: &Reading, ticket: u64) {
        let mut state = self.state.lock();
        let Some(readers) = state.readers.get_mut(reading) else { return };
        let left: Vec<_> = readers.waiting.extract_if(.., |(own, ..)| *own == ticket).collect();
        let abandoned = if readers.waiting.is_empty() { state.readers.remove(reading) } else { None };
        drop(state);
        drop(left);
        if let Some(withdraw) = abandoned.and_then(|readers| readers.withdraw) {
            withdraw();
        }
    }
}

impl Answers {
    /// Whether it is a yes.
    fn take_in(&mut self, answer: Answer) -> bool {
        // One answer is given to every waiting question that it covers.
        if let Answer::Task(pattern) = &answer
            && !self.patterns.iter().any(|(known, _)| known.is_same_as(pattern))
        {
            self.patterns.push((pattern.clone(), pattern.matcher()));
        }
        answer != Answer::No
    }

    fn on_reading(&self, check: &CheckRun, path: &WsPath) -> Option<bool> {
        let covers =
            |(command, pattern): &(String, GlobSet)| *command == check.command && pattern.is_match(path.as_path());
        let is_yes =
            self.reads.contains(&(check.command.clone(), path.clone())) || self.read_patterns.iter().any(covers);
        (is_yes || self.refused_reads.contains(&(check.id, path.clone()))).then_some(is_yes)
    }
}

fn refusal_of(question: &Question) -> Refusal {
    Refusal { path: question.path.clone(), op: question.op, rule: question.rule.clone() }
}

/// A reply that runs exactly once: with a no, if it is dropped.
fn on_answer(then: impl FnOnce(Answer) + Send + 'static) -> Reply {
    struct Pending(Option<Reply>);
    impl Pending {
        fn answer(&mut self, answer: Answer) {
            if let Some(then) = self.0.take() {
                then(answer);
            }
        }
    }
    impl Drop for Pending {
        fn drop(&mut self) {
            self.answer(Answer::No);
        }
    }
    let mut pending = Pending(Some(Box::new(then)));
    Box::new(move |answer| pending.answer(answer))
}
