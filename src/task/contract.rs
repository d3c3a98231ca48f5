//! How a contract grows, and how it is kept small.

use jiff::Timestamp;

use crate::api::{Author, Contract, ContractStatus, Verification};
use crate::secrets::redact;

/// Older verifications leave the contract. The audit log has them all.
const KEPT_VERIFICATIONS: usize = 50;
/// Older checkpoint ids leave the contract, except the first. History has them all.
const KEPT_CHECKPOINTS: usize = 200;
/// What a copy of the contract in a result holds of the above, and of each output.
const SHOWN_VERIFICATIONS: usize = 5;
const SHOWN_CHECKPOINTS: usize = 20;
const SHOWN_OUTPUT: usize = 2_000;

impl Author {
    pub fn is_person_backed(self) -> bool {
        matches!(self, Self::Operator | Self::AgentApproved)
    }
}

impl Contract {
    pub fn is_open(&self) -> bool {
        self.status != ContractStatus::Closed
    }

    pub fn start_checkpoint(&self) -> Option<&str> {
        self.checkpoints.first().map(String::as_str)
    }

    /// Takes what looks like a secret out of its words and commands, which then no longer run.
    pub fn redact(&mut self) {
        let ended = self.ended.iter_mut().flat_map(|ending| &mut ending.checks).map(|check| &mut check.command);
        let run = self.verifications.iter_mut().map(|verification| &mut verification.command);
        let texts = [&mut self.title, &mut self.goal].into_iter().chain(&mut self.checks).chain(ended).chain(run);
        texts.for_each(|text| *text = redact(text));
        self.check_authors = self.check_authors.iter().map(|(command, author)| (redact(command), *author)).collect();
    }

    pub fn note_checkpoint(&mut self, id: &str) {
        self.checkpoints.push(id.to_owned());
        self.keep_checkpoints(KEPT_CHECKPOINTS);
    }

    pub fn note_verification(&mut self, verification: Verification) {
        self.updated_at = Timestamp::now();
        self.verifications.push(verification);
        // A check's latest run is its evidence, so other runs go first.
        while self.verifications.len() > KEPT_VERIFICATIONS {
            let is_evidence = |index: &usize| {
                let command = &self.verifications[*index].command;
                self.checks.contains(command) && !self.verifications[index + 1..].iter().any(|v| v.command == *command)
            };
            let Some(oldest) = (0..self.verifications.len() - 1).find(|index| !is_evidence(index)) else { break };
            self.verifications.remove(oldest);
            self.verifications_omitted = self.verifications_omitted.saturating_add(1);
        }
    }

    /// Adds to `allowedPaths`, such that a pattern that allows never makes them allow less.
    pub fn allow(&mut self, patterns: &[String]) {
        let takes_back = |pattern: &String| pattern.starts_with('!');
        if patterns.is_empty() || (self.allowed_paths.is_empty() && !patterns.iter().any(takes_back)) {
            return;
        }
        if self.allowed_paths.iter().all(takes_back) {
            self.allowed_paths.insert(0, "**".into());
        }
        // The last match wins, so a repeated pattern moves to the end.
        self.allowed_paths.retain(|old| !patterns.contains(old));
        self.allowed_paths.extend_from_slice(patterns);
    }

    /// Takes back from `forbiddenPaths` those of `patterns` that begin with `!`.
    pub fn unforbid(&mut self, patterns: &[String]) {
        for pattern in patterns.iter().filter(|pattern| pattern.starts_with('!')) {
            self.forbidden_paths.retain(|old| old != pattern);
            self.forbidden_paths.push(pattern.clone());
        }
    }

    pub fn add_checks(&mut self, commands: &[String], author: Author) {
        for command in commands {
            if !self.checks.contains(command) {
                self.checks.push(command.clone());
            }
            let known = self.check_authors.entry(command.clone()).or_default();
            if *known != Author::Operator {
                *known = author;
            }
        }
    }

    /// Forgets every claim that a person wrote or approved a part of it, and that a pass describes these files.
    pub fn distrust(&mut self) {
        self.author = Author::Unknown;
        self.verifications.iter_mut().for_each(|verification| verification.fingerprint = None);
        self.check_authors = self.checks.iter().map(|check| (check.clone(), Author::Unknown)).collect();
    }

    /// A copy small enough for a model's context.
    pub fn abridged(&self) -> Self {
        let mut copy = self.clone();
        copy.keep_checkpoints(SHOWN_CHECKPOINTS);
        let excess = copy.verifications.len().saturating_sub(SHOWN_VERIFICATIONS);
        copy.verifications.drain(..excess);
        copy.verifications_omitted = copy.verifications_omitted.saturating_add(excess);
        copy.verifications.iter_mut().for_each(|verification| verification.keep_output(SHOWN_OUTPUT));
        copy
    }

    fn keep_checkpoints(&mut self, count: usize) {
        let excess = self.checkpoints.len().saturating_sub(count);
        if excess > 0 {
            self.checkpoints.drain(1..=excess);
            self.checkpoints_omitted = self.checkpoints_omitted.saturating_add(excess);
        }
    }
}

impl Verification {
    /// Keeps the last `characters` of the output.
    pub fn keep_output(&mut self, characters: usize) {
        if let Some((index, last_dropped)) = self.output.char_indices().nth_back(characters) {
            self.output.drain(..index + last_dropped.len_utf8());
            self.output_truncated = true;
        }
    }
}
