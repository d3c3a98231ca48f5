//! A list of patterns, compiled. The last match wins.

use std::cell::RefCell;

use globset::{Candidate, Glob, GlobSet};

use super::{Basis, RuleKind};
use crate::error::{Code, Error, Result};
use crate::settings::{ListedPattern, Pattern, Source};

/// Globs, each with the position of the pattern that it came from.
#[derive(Debug, Default)]
struct CompiledGlobs {
    set: GlobSet,
    positions: Vec<usize>,
}

impl CompiledGlobs {
    fn new(entries: &[ListedPattern], globs_of: impl Fn(&Pattern) -> Vec<Glob>) -> Result<Self> {
        let numbered = entries.iter().enumerate();
        let (globs, positions): (Vec<_>, Vec<_>) =
            numbered.flat_map(|(at, entry)| globs_of(&entry.pattern).into_iter().map(move |glob| (glob, at))).unzip();
        let set = GlobSet::new(globs).map_err(|_| {
            Error::new(Code::LimitExceeded, "the patterns are too complex to compile", "Use fewer and simpler ones.")
        })?;
        Ok(Self { set, positions })
    }

    /// Offers `pick` the positions that match, last first. `pick` may use another list.
    fn pick<T>(&self, path: &Candidate<'_>, pick: impl FnMut(usize) -> Option<T>) -> Option<T> {
        thread_local!(static SPARE: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
        if self.positions.is_empty() {
            return None;
        }
        let mut matches = SPARE.take();
        self.set.matches_candidate_into(path, &mut matches);
        let picked = matches.iter().rev().map(|&glob| self.positions[glob]).find_map(pick);
        SPARE.set(matches);
        picked
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ListMatch<'a> {
    Listed(&'a ListedPattern),
    /// A pattern with `!` matched last.
    TakenBack,
    /// No pattern matched, so the defaults decide.
    Nothing,
}

impl<'a> ListMatch<'a> {
    pub fn listed(self) -> Option<&'a ListedPattern> {
        if let Self::Listed(listed) = self { Some(listed) } else { None }
    }
}

#[derive(Debug)]
pub struct PatternList {
    entries: Vec<ListedPattern>,
    covered: CompiledGlobs,
    /// The directories on the way to what is covered.
    ancestors: CompiledGlobs,
}

impl PatternList {
    /// Only a bare name matches at any depth.
    pub fn rooted(entries: Vec<ListedPattern>) -> Result<Self> {
        let covered = CompiledGlobs::new(&entries, |pattern| pattern.globs(false))?;
        Ok(Self { entries, covered, ancestors: CompiledGlobs::default() })
    }

    /// `name/**` does too.
    pub fn floating(entries: Vec<ListedPattern>) -> Result<Self> {
        let covered = CompiledGlobs::new(&entries, |pattern| pattern.globs(true))?;
        Ok(Self { entries, covered, ancestors: CompiledGlobs::default() })
    }

    /// The same list, which can also tell which directories lead to what it covers.
    pub fn knowing_ancestors(self, past_stars: bool) -> Result<Self> {
        let globs =
            |pattern: &Pattern| if pattern.is_taken_back() { Vec::new() } else { pattern.ancestor_globs(past_stars) };
        Ok(Self { ancestors: CompiledGlobs::new(&self.entries, globs)?, ..self })
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.entries.iter().map(|listed| &listed.pattern)
    }

    pub fn find(&self, path: &Candidate<'_>) -> ListMatch<'_> {
        self.find_where(path, |_| true)
    }

    /// Passes over the patterns that do not fit. A `!` in the workspace's file takes back only that file's patterns.
    pub fn find_where(&self, path: &Candidate<'_>, fits: impl Fn(&ListedPattern) -> bool) -> ListMatch<'_> {
        let mut workspace_took_back = false;
        let found = self.covered.pick(path, |position| {
            let entry = &self.entries[position];
            let is_of_workspace = entry.source == Source::WorkspaceFile;
            match entry.pattern.is_taken_back() {
                true if is_of_workspace => workspace_took_back = true,
                true => return Some(ListMatch::TakenBack),
                false if !(is_of_workspace && workspace_took_back) && fits(entry) => {
                    return Some(ListMatch::Listed(entry));
                }
                false => {}
            }
            None
        });
        found.unwrap_or(ListMatch::Nothing)
    }

    pub fn has_match(&self, path: &Candidate<'_>) -> bool {
        self.covered.set.is_match_candidate(path)
    }

    /// Whether a pattern covers something below `dir`, and no later one takes `dir` back.
    pub fn is_reached_through(&self, dir: &Candidate<'_>) -> bool {
        self.ancestors.pick(dir, Some) > self.covered.pick(dir, Some)
    }
}

/// One source's allowed paths.
#[derive(Debug)]
pub struct AllowedPaths {
    list: PatternList,
    source: Source,
    /// The source only takes paths back, so all others are allowed.
    is_open_ended: bool,
    /// All the patterns, for a refusal to quote.
    spelled: String,
}

pub enum Inclusion<'a> {
    Inside(Option<Basis<'a>>),
    Outside(Basis<'a>),
}

impl AllowedPaths {
    /// What the operator amended or allowed joins every source, as it must widen them all to have any effect.
    pub fn by_source(entries: &[ListedPattern]) -> Result<Vec<Self>> {
        let (amended, set): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(|entry| entry.source.widens());
        if set.is_empty() && !amended.is_empty() {
            return Ok(vec![Self::new(&[], &amended)?]);
        }
        set.chunk_by(|a, b| a.source == b.source).map(|own| Self::new(own, &amended)).collect()
    }

    fn new(own: &[ListedPattern], amended: &[ListedPattern]) -> Result<Self> {
        let entries = [own, amended].concat();
        Ok(Self {
            source: own.first().map_or(Source::Amend, |entry| entry.source),
            is_open_ended: own.iter().all(|entry| entry.pattern.is_taken_back()),
            spelled: entries.iter().map(|entry| entry.pattern.to_string()).collect::<Vec<_>>().join(", "),
            list: PatternList::rooted(entries)?.knowing_ancestors(true)?,
        })
    }

    pub fn is_contract(&self) -> bool {
        self.source == Source::Contract
    }

    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.list.entries.iter().map(|entry| &entry.pattern)
    }

    pub fn inclusion(&self, path: &Candidate<'_>) -> Inclusion<'_> {
        match self.list.covered.pick(path, |position| self.list.entries.get(position)) {
            Some(entry) if entry.pattern.is_taken_back() => Inclusion::Outside(Basis::of(RuleKind::Outside, entry)),
            Some(entry) => Inclusion::Inside(Some(Basis::of(RuleKind::Allowed, entry))),
            None if self.is_open_ended => Inclusion::Inside(None),
            None => Inclusion::Outside(Basis {
                kind: RuleKind::Outside,
                pattern: Some(&self.spelled),
                source: self.source,
                place: self.list.entries.first().and_then(|entry| entry.place.as_deref()),
            }),
        }
    }

    pub fn is_reached_through(&self, dir: &Candidate<'_>) -> bool {
        matches!(self.inclusion(dir), Inclusion::Inside(_)) || self.list.is_reached_through(dir)
    }
}
