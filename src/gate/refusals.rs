//! The latest refusals, for `status`, for the tool result that follows them, and for the summary.

use std::collections::VecDeque;
use std::fmt::Write;

use parking_lot::Mutex;

use crate::api::{Refusal, Role};
use crate::text::{self, shorten};

const KEPT: usize = 200;

/// A moment in the sequence of refusals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RefusalCursor {
    refused: u64,
    forgotten: usize,
}

#[derive(Default)]
pub struct Refusals(Mutex<RefusalList>);

#[derive(Default)]
struct RefusalList {
    /// Oldest first.
    kept: VecDeque<KeptRefusal>,
    now: RefusalCursor,
    /// All before this have been in a tool's result.
    reported: RefusalCursor,
}

struct KeptRefusal {
    /// The moment of its latest repeat.
    at: RefusalCursor,
    refusal: Refusal,
    /// The model has had it in the result of the call itself.
    is_told: bool,
}

impl Refusals {
    /// `is_told` if the refusal is the answer to a request, so that no later result need repeat it.
    pub fn add(&self, mut refusal: Refusal, mut is_told: bool) {
        let RefusalList { kept, now, reported } = &mut *self.0.lock();
        let is_same = |KeptRefusal { refusal: old, .. }: &KeptRefusal| {
            (&old.path, &old.op, &old.rule, &old.process)
                == (&refusal.path, &refusal.op, &refusal.rule, &refusal.process)
        };
        if let Some(old) = kept.iter().rposition(is_same).and_then(|at| kept.remove(at)) {
            refusal.count += old.refusal.count;
            is_told &= old.is_told || old.at <= *reported;
        } else if kept.len() == KEPT {
            kept.pop_front();
            now.forgotten += 1;
        }
        now.refused += 1;
        kept.push_back(KeptRefusal { at: *now, refusal, is_told });
    }

    /// Notes that those after `cursor` have gone into a result.
    pub fn mark_told(&self, cursor: RefusalCursor) {
        self.0.lock().kept.iter_mut().filter(|entry| entry.at > cursor).for_each(|entry| entry.is_told = true);
    }

    pub fn cursor(&self) -> RefusalCursor {
        self.0.lock().now
    }

    /// At most `limit` of those after `cursor`, as `reader` may see them, and how many others there were.
    pub fn since(&self, cursor: RefusalCursor, limit: usize, reader: Role) -> (Vec<Refusal>, usize) {
        self.0.lock().select(cursor, limit, reader, |_| true)
    }

    pub fn take_unreported(&self, limit: usize) -> (Vec<Refusal>, usize) {
        let list = &mut *self.0.lock();
        let cursor = std::mem::replace(&mut list.reported, list.now);
        list.select(cursor, limit, Role::Agent, |entry| !entry.is_told)
    }
}

impl RefusalList {
    fn select(
        &self,
        cursor: RefusalCursor,
        limit: usize,
        reader: Role,
        wanted: fn(&KeptRefusal) -> bool,
    ) -> (Vec<Refusal>, usize) {
        let mut later: Vec<_> = self.kept.iter().filter(|entry| entry.at > cursor).collect();
        // What was forgotten since the cursor came after it only if nothing older is left.
        let forgotten = if later.len() == KEPT { self.now.forgotten - cursor.forgotten } else { 0 };
        let most = usize::try_from(self.now.refused - cursor.refused).unwrap_or(usize::MAX) - later.len();
        later.retain(|entry| wanted(entry));
        let excess = later.len().saturating_sub(limit);
        let shown = later[excess..].iter().map(|KeptRefusal { refusal, .. }| Refusal {
            operator_hint: refusal.operator_hint.clone().filter(|_| reader == Role::Operator),
            lift: refusal.lift.clone().filter(|_| reader == Role::Operator),
            ..refusal.clone()
        });
        (shown.collect(), excess + forgotten.min(most))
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
