//! The latest refusals, for `status`, for the tool result that follows them, and for the summary.

use std::collections::VecDeque;
use std::fmt::Write;

use super::api::Refusal;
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
    /// Oldest first, each with the moment of its latest repeat.
    kept: VecDeque<(Mark, Refusal)>,
    now: Mark,
    /// All before this have been in a tool's result.
    reported: Mark,
}

impl Refusals {
    pub fn add(&mut self, mut refusal: Refusal) {
        let is_same = |old: &Refusal| {
            (&old.path, &old.op, &old.rule, &old.process)
                == (&refusal.path, &refusal.op, &refusal.rule, &refusal.process)
        };
        if let Some((_, old)) = self.kept.iter().rposition(|(_, old)| is_same(old)).and_then(|at| self.kept.remove(at))
        {
            refusal.count += old.count;
        } else if self.kept.len() == KEPT {
            self.kept.pop_front();
            self.now.forgotten += 1;
        }
        self.now.refused += 1;
        self.kept.push_back((self.now, refusal));
    }

    pub fn mark(&self) -> Mark {
        self.now
    }

    /// At most `limit` of those after `mark`, as `reader` may see them, and how many others there were.
    pub fn since(&self, mark: Mark, limit: usize, reader: Role) -> (Vec<Refusal>, usize) {
        let later: Vec<_> = self.kept.iter().filter(|(at, _)| *at > mark).map(|(_, refusal)| refusal).collect();
        let excess = later.len().saturating_sub(limit);
        // What was forgotten since the mark came after it only if nothing older is left.
        let forgotten = if later.len() == KEPT { self.now.forgotten - mark.forgotten } else { 0 };
        let most = usize::try_from(self.now.refused - mark.refused).unwrap_or(usize::MAX) - later.len();
        let shown = later[excess..].iter().map(|&refusal| Refusal {
            operator_hint: refusal.operator_hint.clone().filter(|_| reader == Role::Operator),
            ..refusal.clone()
        });
        (shown.collect(), excess + forgotten.min(most))
    }

    pub fn take_unreported(&mut self, limit: usize) -> (Vec<Refusal>, usize) {
        let mark = std::mem::replace(&mut self.reported, self.now);
        self.since(mark, limit, Role::Agent)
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
