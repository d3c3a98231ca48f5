//! Judges each path of an operation: the rules' verdict, and the three exceptions that depend on what went before.
//!
//! These are a person's answer, a staging file, and a missing parent. None of them lifts a forbidden pattern, except
//! that a missing `node_modules` can be made for the caches in it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use safe_workflow_fs::{Kind, Stat, WsPath};
use safe_workflow_fuse::{Caller, Mutation};

use super::Gate;
use super::git_content::{self, Finding};
use super::rejection::{FileOp, Judged, Rejection};
use super::survey::TreeFacts;
use crate::api::Question;
use crate::git::caller::GitCommand;
use crate::rules::git::Format;
use crate::rules::{Basis, Class, Rules, Verdict, git, staging};
use crate::shadows::Content;

/// How a path that may change is treated. Ordered so that a file with several names takes the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Treatment {
    Unrecorded,
    /// Only its shadow changes.
    Held,
    /// Recorded, but only on its way to becoming another path.
    Staging,
    Recorded,
}

impl Treatment {
    pub fn is_recorded(self) -> bool {
        self >= Self::Staging
    }
}

/// How something comes to a path, which decides whether it can be a staging file there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// `is_private` if it is made as `mkstemp` makes files.
    New { is_private: bool },
    /// From a recorded path, as when an editor sets the old version aside.
    Moved,
    /// It cannot be staging.
    Final,
}

/// Judges the paths of one operation, and notes the exceptions that it made for them.
pub struct Judge<'a> {
    gate: &'a Gate,
    rules: &'a Rules,
    op: FileOp,
    caller: Caller,
    /// Git's files among the paths, which are to be judged by their content too.
    judged: Vec<(WsPath, Format)>,
    /// This one has been, and is to be held.
    found_to_hold: Option<WsPath>,
    /// The ends of the operation that need a person's yes, with the rule that says so.
    asks: Vec<(WsPath, Basis<'a>)>,
    staged: Option<&'a WsPath>,
    parent: Option<&'a WsPath>,
    held: Vec<WsPath>,
    git_files: Vec<WsPath>,
}

impl<'a> Judge<'a> {
    pub fn new(gate: &'a Gate, rules: &'a Rules, op: FileOp, caller: Caller, found_to_hold: Option<WsPath>) -> Self {
        let (judged, asks, staged, parent, held, git_files) = Default::default();
        Self { gate, rules, op, caller, judged, found_to_hold, asks, staged, parent, held, git_files }
    }

    /// Judges git's files by what `mutation` would leave in them. Gives the one that has to be held, if any.
    pub fn contents(&self, mutation: &Mutation<'_>) -> Judged<Option<WsPath>> {
        let mut to_hold = None;
        for (path, format) in &self.judged {
            let shadow = self.gate.shadows.change(path).ok().flatten();
            let old = shadow.map_or_else(|| Content::real(self.gate.survey.root(), path), |it| Ok(it.own));
            match old
                .map_or(Ok(Finding::Harmful), |old| git_content::examine(self.rules, mutation, path, *format, old))?
            {
                Finding::Harmless => {}
                Finding::ToHold => to_hold = Some(path.clone()),
                Finding::Harmful => return Err(self.refuse(path, git::CLOSED)),
            }
        }
        Ok(to_hold)
    }

    /// What a person must be asked, if anything, and the rejection that a no comes to.
    pub fn question(&self) -> Option<(Question, Rejection)> {
        let ((path, basis), to) = (self.asks.first()?, self.asks.get(1).map(|(to, _)| to));
        let (rule, pattern) = (self.rules.rule(*basis), basis.pattern.unwrap_or_default());
        Some((Question::about_change(&self.op.name(), path, to, &rule, pattern), self.refuse(path, *basis)))
    }

    pub fn needs_answer(&self) -> bool {
        !self.asks.is_empty()
    }

    pub fn asks_about(&self, path: &WsPath) -> bool {
        self.asks.iter().any(|(asked, _)| asked == path)
    }

    /// The path that becomes a staging file, if one does.
    pub fn staged(&self) -> Option<&'a WsPath> {
        self.staged
    }

    /// The directory that may be made only because it leads to an allowed path, if there is one.
    pub fn parent(&self) -> Option<&'a WsPath> {
        self.parent
    }

    pub fn facts(&self) -> TreeFacts<'a> {
        self.gate.survey.facts(self.rules)
    }

    pub fn refuse(&self, path: &WsPath, basis: Basis<'_>) -> Rejection {
        Rejection::Refused { path: path.clone(), op: self.op, rule: self.rules.rule(basis) }
    }

    /// Judges a change to what is at `path`, or its removal.
    pub fn existing(&mut self, path: &WsPath, stat: &Stat) -> Judged<Treatment> {
        let treatment = self.leaving(path, path, stat.is_dir(), || Some(*stat))?;
        Ok(self.unless_held(path, stat.is_dir(), treatment))
    }

    fn unless_held(&mut self, path: &WsPath, is_dir: bool, treatment: Treatment) -> Treatment {
        let is_held =
            self.found_to_hold.as_ref() == Some(path) || (!is_dir && self.gate.hold(self.rules, path).is_some());
        if !is_held && self.gate.shadows.get(path).is_none() {
            return treatment;
        }
        self.held.push(path.clone());
        Treatment::Held
    }

    /// The paths that were found to be held.
    pub fn held(&self) -> &[WsPath] {
        &self.held
    }

    /// The `.git` files that would change or leave their place.
    pub fn git_files(&self) -> &[WsPath] {
        &self.git_files
    }

    /// As [`Self::existing`], for `path` at or below `end`, which is the path that a question would name.
    pub fn leaving(
        &mut self,
        end: &WsPath,
        path: &WsPath,
        is_dir: bool,
        stat: impl FnOnce() -> Option<Stat>,
    ) -> Judged<Treatment> {
        let facts = self.facts();
        let verdict = self.verdict(path, is_dir, facts)?;
        self.git_files.extend((!is_dir && path.name() == ".git").then(|| path.clone()));
        let exception = match verdict.class {
            Class::Recorded | Class::Scratch => None,
            Class::Outside | Class::Ask if self.gate.staging.holds(path) => Some(Treatment::Staging),
            _ if is_dir && stat().is_some_and(|stat| self.gate.parents.holds(stat.id)) => {
                self.as_parent_of_allowed(path, &verdict)
            }
            _ => None,
        };
        self.decide(end, path, is_dir, verdict, exception, facts)
    }

    /// Judges something coming to `path`.
    pub fn arriving(
        &mut self,
        path: &'a WsPath,
        kind: Kind,
        arrival: Arrival,
        facts: TreeFacts<'a>,
    ) -> Judged<Treatment> {
        let is_dir = kind == Kind::Directory;
        let verdict = self.verdict_on_arrival(path, kind, facts)?;
        let mut exception = None;
        if self.is_staging(path, kind, arrival, verdict.class) {
            (self.staged, exception) = (Some(path), Some(Treatment::Staging));
        } else if let Some(treatment) = self.as_parent_of_allowed(path, &verdict).filter(|_| is_dir) {
            (self.parent, exception) = (Some(path), Some(treatment));
        }
        let treatment = self.decide(path, path, is_dir, verdict, exception, facts)?;
        Ok(self.unless_held(path, is_dir, treatment))
    }

    /// Judges something that a directory carries to `path`, on its own way to `end`.
    pub fn carried(&mut self, end: &WsPath, path: &WsPath, kind: Kind, facts: TreeFacts<'a>) -> Judged<Treatment> {
        let is_dir = kind == Kind::Directory;
        let verdict = self.verdict_on_arrival(path, kind, facts)?;
        let exception = if is_dir { self.as_parent_of_allowed(path, &verdict) } else { None };
        self.decide(end, path, is_dir, verdict, exception, facts)
    }

    /// Judges each name, and gives the first of those with the greatest treatment.
    pub fn strictest<'n>(&mut self, names: &'n [WsPath], stat: &Stat) -> Judged<Option<(&'n WsPath, Treatment)>> {
        let mut strictest = None;
        for name in names {
            let treatment = self.existing(name, stat)?;
            if strictest.is_none_or(|(_, greatest)| treatment > greatest) {
                strictest = Some((name, treatment));
            }
        }
        Ok(strictest)
    }

    pub fn is_scratch(&self, file: &WsPath) -> bool {
        self.rules.judge(file, false, &self.facts()).class == Class::Scratch
    }

    /// A staging file can become a path that may change, and nothing else.
    pub fn keep_staging_in_bounds(&self, from: &WsPath, old: Treatment, new: Treatment) -> Judged<()> {
        if old == Treatment::Staging && !matches!(new, Treatment::Recorded | Treatment::Held) {
            return Err(self.refuse(from, self.rules.judge(from, false, &self.facts()).basis));
        }
        Ok(())
    }

    /// The person's own git would write through a symlink in its directory, to wherever that leads.
    fn verdict_on_arrival(&mut self, path: &WsPath, kind: Kind, facts: TreeFacts<'a>) -> Judged<Verdict<'a>> {
        let verdict = self.verdict(path, kind == Kind::Directory, facts)?;
        if self.rules.is_gits(path)
            && verdict.class != Class::Closed
            && !self.rules.exemptions(path).change
            && !matches!(kind, Kind::File | Kind::Directory)
            && !git::is_probe(path, &facts)
        {
            return Err(self.refuse(path, git::CLOSED));
        }
        Ok(verdict)
    }

    fn verdict(&mut self, path: &WsPath, is_dir: bool, facts: TreeFacts<'a>) -> Judged<Verdict<'a>> {
        let mut verdict =
            facts.judge_for(path, is_dir, &|| GitCommand::of(self.caller.pid).is_some_and(|git| git.checks_out()));
        if let Some(format) = self.rules.git_format(path, is_dir, &facts) {
            self.judged.push((path.clone(), format));
        }
        if verdict.class == Class::Ask && self.gate.grants.may_change(path) {
            verdict.class = Class::Recorded;
        }
        if verdict.class != Class::Closed {
            facts.look_before_change(path).map_err(|error| Rejection::Unrecordable(path.clone(), error))?;
        }
        Ok(verdict)
    }

    fn decide(
        &mut self,
        end: &WsPath,
        path: &WsPath,
        is_dir: bool,
        verdict: Verdict<'a>,
        exception: Option<Treatment>,
        facts: TreeFacts<'a>,
    ) -> Judged<Treatment> {
        let treatment = match (exception, verdict.class) {
            (Some(treatment), _) => treatment,
            (None, Class::Scratch) => Treatment::Unrecorded,
            (None, Class::Recorded) => Treatment::Recorded,
            (None, Class::Ask) => {
                if !self.asks_about(end) {
                    self.asks.push((end.clone(), verdict.basis));
                }
                Treatment::Recorded
            }
            (None, Class::Outside | Class::Closed) => return Err(self.refuse(path, verdict.basis)),
        };
        if treatment.is_recorded() {
            facts.keep_recorded(path, is_dir).map_err(|error| Rejection::Unrecordable(path.clone(), error))?;
        }
        Ok(treatment)
    }

    /// The treatment of a refused directory that is on the way to a path that may change.
    fn as_parent_of_allowed(&self, dir: &WsPath, verdict: &Verdict<'_>) -> Option<Treatment> {
        if verdict.class == Class::Outside && self.rules.leads_to_allowed(dir) {
            return Some(Treatment::Recorded);
        }
        self.rules.leads_to_scratch(dir, verdict).then_some(Treatment::Unrecorded)
    }

    /// An ask path is staged too: its question is then about the file that is saved, not about a random name.
    fn is_staging(&self, path: &WsPath, kind: Kind, arrival: Arrival, class: Class) -> bool {
        let is_private = match (class, arrival, kind) {
            (Class::Outside | Class::Ask, Arrival::New { is_private }, Kind::File | Kind::Directory) => is_private,
            (Class::Outside | Class::Ask, Arrival::Moved, Kind::File) => false,
            _ => return false,
        };
        let Some(dir) = path.parent().filter(|_| self.gate.staging.has_room()) else { return false };
        let name = path.name().as_bytes();
        if kind == Kind::File && self.gate.staging.holds(&dir) {
            return true;
        }
        let is_anonymous = kind == Kind::File && staging::is_anonymous(name, is_private);
        if is_anonymous && (class == Class::Ask || self.holds_changeable_file(&dir)) {
            return true;
        }
        // Among ask paths every name is a possible target, and a new `v1.2` is meant to stay.
        let must_exist = class == Class::Ask && !name.windows(3).any(|part| part == b"tmp");
        staging::targets(name, kind == Kind::Directory).into_iter().any(|target| {
            let target = dir.join(OsStr::from_bytes(target));
            self.is_changeable(&target) && (!must_exist || self.gate.survey.stat(&target).is_some())
        })
    }

    fn holds_changeable_file(&self, dir: &WsPath) -> bool {
        let is_no_dir = |path: &WsPath| self.gate.survey.stat(path).is_none_or(|stat| !stat.is_dir());
        self.rules.files_named_in(dir).any(|path| self.is_changeable(&path) && is_no_dir(&path)) || {
            let entries = self.gate.survey.root().list(dir).unwrap_or_default();
            entries.iter().any(|entry| entry.kind == Kind::File && self.is_changeable(&dir.join(&entry.name)))
        }
    }

    fn is_changeable(&self, file: &WsPath) -> bool {
        matches!(self.rules.judge(file, false, &self.facts()).class, Class::Recorded | Class::Ask)
    }
}
