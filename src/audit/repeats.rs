//! Keeps a loop of refusals from flooding the log, and loses no count in doing so.
//!
//! A refusal is written when first seen. Its repeats are counted, and the count is written once a period. Such lines
//! draw on a budget that refills slowly. Once it is spent, as by a loop over ever new paths, refusals are only
//! counted by rule. Time is an argument, so none of this needs a clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::api::{Denied, DeniedCount};

pub const PERIOD: Duration = Duration::from_secs(5);
/// The budget when full, in lines.
pub const BURST: u32 = 500;
/// The time that one line of the budget takes to come back.
const REFILL: Duration = Duration::from_secs(1);
/// Rules beyond this many share one count.
const MAX_RULES: usize = 32;

/// `count` refusals that are not in the log yet, of which `latest` is the last.
struct Tally {
    latest: Denied,
    count: u64,
}

impl Tally {
    fn into_line(self, various: bool) -> DeniedCount {
        DeniedCount { latest: self.latest, count: Some(self.count), various }
    }
}

#[derive(Default)]
pub struct RepeatCounter {
    /// The refusals of this period. The key leaves out the pid, since a shell's loop has a new one each time round.
    repeats: BTreeMap<([String; 5], Option<crate::api::RunId>), Tally>,
    /// The refusals for which no budget was left, by rule.
    overflow: BTreeMap<Option<String>, Tally>,
    /// When the budget will be full again.
    full_at: Option<Instant>,
    due: Option<Instant>,
}

impl RepeatCounter {
    /// Whether `denied` is to be written now. If not, it has been counted.
    pub fn admit(&mut self, denied: &Denied, now: Instant) -> bool {
        self.due.get_or_insert(now + PERIOD);
        let bytes = denied.path.path_bytes.clone().unwrap_or_default();
        let key = [denied.path.path.clone(), bytes, denied.op.clone(), denied.rule.clone(), denied.process.clone()];
        let key = (key, denied.run);
        if let Some(tally) = self.repeats.get_mut(&key) {
            tally.count += 1;
            tally.latest.pid = denied.pid;
            return false;
        }
        let is_allowed = self.spend(now);
        if is_allowed {
            self.repeats.insert(key, Tally { latest: denied.clone(), count: 0 });
        } else {
            self.overflow(denied.clone(), 1);
        }
        is_allowed
    }

    /// When [`Self::drain`] is next needed.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Ends the period, and gives the counts to write. Only a refusal that was repeated is remembered.
    pub fn drain(&mut self, now: Instant) -> Vec<DeniedCount> {
        let mut lines = Vec::new();
        for (key, tally) in std::mem::take(&mut self.repeats).into_iter().filter(|(_, tally)| tally.count > 0) {
            if self.spend(now) {
                self.repeats.insert(key, Tally { latest: tally.latest.clone(), count: 0 });
                lines.push(tally.into_line(false));
            } else {
                self.overflow(tally.latest, tally.count);
            }
        }
        lines.extend(std::mem::take(&mut self.overflow).into_values().map(|tally| tally.into_line(true)));
        self.due = (!self.repeats.is_empty()).then(|| now + PERIOD);
        lines
    }

    fn spend(&mut self, now: Instant) -> bool {
        let full_at = self.full_at.map_or(now, |full_at| full_at.max(now)) + REFILL;
        let is_allowed = full_at <= now + REFILL * BURST;
        if is_allowed {
            self.full_at = Some(full_at);
        }
        is_allowed
    }

    fn overflow(&mut self, latest: Denied, count: u64) {
        let rule = Some(latest.rule.clone());
        let key = if self.overflow.len() < MAX_RULES || self.overflow.contains_key(&rule) { rule } else { None };
        let count = count + self.overflow.get(&key).map_or(0, |tally| tally.count);
        self.overflow.insert(key, Tally { latest, count });
    }
}
