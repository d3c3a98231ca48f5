//! The latest refusals, for `status`, for the tool result that follows them, and for the summary.

use std::collections::VecDeque;
use std::fmt::Write;

use crate::api::Refusal;
use crate::text;
use crate::workflow::{Role, shorten};

const KEPT: usize = 200;

/// A moment in the sequence of refusals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    refused: u64,
    forgotten: usize,
}

#[derive(Default)]
pub struct Refusals {
    /// Oldest first.
    kept: VecDeque<Entry>,
    now: Mark,
    /// All before this have been in a tool's result.
    reported: Mark,
}

struct Entry {
    /// The moment of its latest repeat.
    at: Mark,
    refusal: Refusal,
    /// The model has had it in the result of the call itself.
    is_told: bool,
}

impl Refusals {
    pub fn add(&mut self, refusal: Refusal) {
        self.insert(refusal, false);
    }

    /// For a refusal that is the answer to a request, which no later result need repeat.
    pub fn add_told(&mut self, refusal: Refusal) {
        self.insert(refusal, true);
    }

    fn insert(&mut self, mut refusal: Refusal, mut is_told: bool) {
        let is_same = |Entry { refusal: old, .. }: &Entry| {
            (&old.path, &old.op, &old.rule, &old.process)
                == (&refusal.path, &refusal.op, &refusal.rule, &refusal.process)
        };
        if let Some(old) = self.kept.iter().rposition(is_same).and_then(|at| self.kept.remove(at)) {
            refusal.count += old.refusal.count;
            is_told &= old.is_told || old.at <= self.reported;
        } else if self.kept.len() == KEPT {
            self.kept.pop_front();
            self.now.forgotten += 1;
        }
        self.now.refused += 1;
        self.kept.push_back(Entry { at: self.now, refusal, is_told });
    }

    /// Those after `mark` have gone into a result.
    pub fn tell_since(&mut self, mark: Mark) {
        self.kept.iter_mut().filter(|entry| entry.at > mark).for_each(|entry| entry.is_told = true);
    }

    pub fn mark(&self) -> Mark {
        self.now
    }

    /// At most `limit` of those after `mark`, as `reader` may see them, and how many others there were.
    pub fn since(&self, mark: Mark, limit: usize, reader: Role) -> (Vec<Refusal>, usize) {
        self.select(mark, limit, reader, |_| true)
    }

    fn select(&self, mark: Mark, limit: usize, reader: Role, wanted: fn(&Entry) -> bool) -> (Vec<Refusal>, usize) {
        let mut later: Vec<_> = self.kept.iter().filter(|entry| entry.at > mark).collect();
        // What was forgotten since the mark came after it only if nothing older is left.
        let forgotten = if later.len() == KEPT { self.now.forgotten - mark.forgotten } else { 0 };
        let most = usize::try_from(self.now.refused - mark.refused).unwrap_or(usize::MAX) - later.len();
        later.retain(|entry| wanted(entry));
        let excess = later.len().saturating_sub(limit);
        let shown = later[excess..].iter().map(|Entry { refusal, .. }| Refusal {
            operator_hint: refusal.operator_hint.clone().filter(|_| reader == Role::Operator),
            ..refusal.clone()
        });
        (shown.collect(), excess + forgotten.min(most))
    }

    pub fn take_unreported(&mut self, limit: usize) -> (Vec<Refusal>, usize) {
        let mark = std::mem::replace(&mut self.reported, self.now);
        self.select(mark, limit, Role::Agent, |entry| !entry.is_told)
    }
}

/// For a model. `None` if there are none.
pub fn explain(refusals: &[Refusal], omitted: usize) -> Option<String> {
    let mut text = String::from("safe-workflow refused the following, whatever the output above says:");
    let mut hints: Vec<&str> = Vec::new();
    for Refusal { path, op, rule, process, hint, .. } in refusals {
        let line = format!("{op} {} by {process}: {rule}", shorten(&path.path, 300));
        write!(text, "\n- {}", text::line(&line)).ok();
        if !hints.contains(&hint.as_str()) {
            hints.push(hint);
        }
    }
    if omitted > 0 {
        write!(text, "\n- and {omitted} more").ok();
    }
    (!refusals.is_empty()).then(|| format!("{text}\n{}", hints.join("\n")))
}
