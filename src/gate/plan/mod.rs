//! From a mutation to the steps that history must be able to reverse.
//!
//! What is not recorded does not exist for history. So a file that moves into scratch is removed, and one that moves
//! out of it is created.

mod commit;
mod rename;
mod worktrees;

use std::borrow::Cow;
use std::fs::File;

use safe_workflow_fs::{Kind, WsPath};
use safe_workflow_fuse::{Caller, Edit, Mutation, Subject};

pub use commit::commit;

use super::Gate;
use super::judge::{Arrival, Judge, Treatment};
use super::rejection::{FileOp, Judged, Rejection};
use crate::api::Question;
use crate::error::Result;
use crate::rules::{Basis, RuleKind, Rules};
use crate::shadows::{Diversion, Step};

const HELD_BY_LINK: &str = "a held file cannot be changed through another hard link";

/// An [`Intent`](crate::history::Intent) that can own its paths, as those found by a walk or a scan must.
enum OwnedIntent<'a> {
    Create(Cow<'a, WsPath>),
    Link { from: &'a WsPath, to: &'a WsPath },
    Remove { path: Cow<'a, WsPath>, lives_on: bool, alias: Option<Cow<'a, WsPath>> },
    Rename { from: &'a WsPath, to: &'a WsPath, exchange: bool },
    Edit { path: Cow<'a, WsPath>, file: &'a Subject<'a>, edit: &'a Edit, data: Option<&'a [u8]> },
    // A small file is saved as if it were written to, though it stays as it is.
    Save { path: WsPath, file: File },
}

/// The change as the log and the checks are told of it.
struct Effect<'a> {
    path: Cow<'a, WsPath>,
    /// Where it was renamed from, if that is recorded too and is no staging file.
    from: Option<&'a WsPath>,
    is_staging: bool,
}

pub struct Plan<'a> {
    gate: &'a Gate,
    rules: &'a Rules,
    op: FileOp,
    judge: Judge<'a>,
    steps: Vec<OwnedIntent<'a>>,
    /// `None` if nothing recorded changes.
    effect: Option<Effect<'a>>,
}

impl<'a> Plan<'a> {
    fn new(gate: &'a Gate, rules: &'a Rules, op: FileOp, caller: Caller, to_hold: Option<WsPath>) -> Self {
        Self { gate, rules, op, judge: Judge::new(gate, rules, op, caller, to_hold), steps: Vec::new(), effect: None }
    }

    /// Judges an `open` for writing.
    pub fn of_open(gate: &'a Gate, rules: &'a Rules, caller: Caller, file: &'a Subject<'a>) -> Judged<Self> {
        let mut plan = Self::new(gate, rules, FileOp::Write, caller, None);
        plan.strictest_of_all(file)?;
        Ok(plan)
    }

    /// What a person must be asked, if anything, and the rejection that a no comes to.
    pub fn question(&self) -> Option<(Question, Rejection)> {
        self.judge.question()
    }

    /// Lets `step` give the plan's held paths their shadows. Says whether the request has to start over.
    pub fn divert(&self, caller: Caller, step: impl FnOnce(&Diversion<'_>) -> Result<Step>) -> Judged<bool> {
        let (Self { gate, rules, judge, .. }, held) = (self, self.judge.held());
        let new: Vec<_> = held.iter().filter(|path| gate.shadows.get(path).is_none()).collect();
        let step = step(&Diversion {
            shadows: &gate.shadows,
            root: gate.survey.root(),
            wants_shadow: &|path| held.contains(path),
            is_masked: &|path| rules.is_masked(path, &judge.facts()),
            by: gate.reporter.authors().run(),
        });
        for path in new.into_iter().filter(|path| gate.shadows.get(path).is_some()) {
            gate.reporter.held(caller, self.op, path);
        }
        match step.map_err(|error| Rejection::Unrecordable(held.first().cloned().unwrap_or_default(), error))? {
            Step::Proceed => Ok(false),
            Step::Restart => Ok(true),
            Step::Fail(errno) => Err(Rejection::Failed(errno)),
            Step::Refuse(path, why) => Err(judge.refuse(&path, Basis::built_in(RuleKind::Unsafe, Some(why)))),
        }
    }

    pub fn of(gate: &'a Gate, rules: &'a Rules, caller: Caller, mutation: &'a Mutation<'a>) -> Judged<Self> {
        let plan = Self::new(gate, rules, FileOp::of(mutation), caller, None).with(mutation)?;
        match plan.judge.contents(mutation)? {
            None => Ok(plan),
            to_hold => Self::new(gate, rules, plan.op, caller, to_hold).with(mutation),
        }
    }

    fn with(self, mutation: &'a Mutation<'a>) -> Judged<Self> {
        let mut plan = self;
        match mutation {
            &Mutation::Create { path, kind, mode, exclusive, .. } => {
                plan.create(path, kind, Arrival::New { is_private: exclusive && mode & 0o777 == 0o600 })?;
            }
            Mutation::Link { file, to } => plan.link(file, to)?,
            Mutation::Remove { path, file } => plan.remove(path, file)?,
            Mutation::Rename { from, to, file, other: Some(other), exchange: true } => {
                plan.exchange((from, file), (to, other))?;
            }
            Mutation::Rename { from, to, file, other, .. } => plan.rename(from, to, file, other.as_ref())?,
            Mutation::Edit { file, edit, data } => plan.edit(file, edit, *data)?,
        }
        if matches!(mutation, Mutation::Remove { .. } | Mutation::Rename { .. }) {
            plan.save_detached_heads();
        }
        Ok(plan)
    }

    fn create(&mut self, path: &'a WsPath, kind: Kind, arrival: Arrival) -> Judged<()> {
        let treatment = self.judge.arriving(path, kind, arrival, self.judge.facts())?;
        if treatment.is_recorded() {
            self.steps.push(OwnedIntent::Create(Cow::Borrowed(path)));
        }
        self.note_effect(Cow::Borrowed(path), treatment);
        Ok(())
    }

    fn remove(&mut self, path: &'a WsPath, file: &'a Subject<'a>) -> Judged<()> {
        let treatment = self.judge.existing(path, &file.stat)?;
        self.note_removal(path, file, treatment);
        self.note_effect(Cow::Borrowed(path), treatment);
        Ok(())
    }

    /// A new name is a new way to write to the file, so every name that it has must be changeable.
    fn link(&mut self, file: &'a Subject<'a>, to: &'a WsPath) -> Judged<()> {
        let source = match file.names {
            // Made with `O_TMPFILE`, or else it may be one that history keeps.
            [] => self.strictest_of_all(file)?.map(|(_, treatment)| (None, treatment)),
            names => self.judge.strictest(names, &file.stat)?.map(|(name, treatment)| (Some(name), treatment)),
        };
        let (from, source) = source.unwrap_or((None, Treatment::Unrecorded));
        let arrival = if source == Treatment::Recorded { Arrival::Moved } else { Arrival::Final };
        let treatment = self.judge.arriving(to, file.stat.kind, arrival, self.judge.facts())?;
        if let Some(from) = from {
            self.judge.keep_staging_in_bounds(from, source, treatment)?;
        }
        match (from.filter(|_| source.is_recorded()), treatment.is_recorded()) {
            (Some(from), true) => self.steps.push(OwnedIntent::Link { from, to }),
            (Some(from), false) => self.note_ctime_change(Cow::Borrowed(from), file),
            (None, true) => self.steps.push(OwnedIntent::Create(Cow::Borrowed(to))),
            (None, false) => {
                if let Some(alias) = self.recorded_alias(to, file) {
                    self.note_ctime_change(alias, file);
                }
            }
        }
        self.note_effect(Cow::Borrowed(to), treatment);
        Ok(())
    }

    fn edit(&mut self, file: &'a Subject<'a>, edit: &'a Edit, data: Option<&'a [u8]>) -> Judged<()> {
        if let Some((path, treatment)) = self.strictest_of_all(file)?.filter(|(_, treatment)| treatment.is_recorded()) {
            self.steps.push(OwnedIntent::Edit { path: path.clone(), file, edit, data });
            self.note_effect(path, treatment);
        }
        Ok(())
    }

    /// Judges a change in place by every name that the file has, looking for them if need be.
    /// `None` for a file that has no name left, and so is nothing to anyone.
    fn strictest_of_all(&mut self, file: &'a Subject<'a>) -> Judged<Option<(Cow<'a, WsPath>, Treatment)>> {
        let known = self.judge.strictest(file.names, &file.stat)?;
        if file.stat.is_dir() || file.names.len() >= file.stat.nlink as usize {
            return Ok(known.map(|(name, treatment)| (Cow::Borrowed(name), treatment)));
        }
        let names = self.gate.links.names(file.stat.id, file.stat.nlink, file.names).map_err(Rejection::Failed)?;
        let found = self.judge.strictest(&names, &file.stat)?;
        if let Some(held) = self.judge.held().iter().find(|held| names.contains(held) && !file.names.contains(held)) {
            return Err(self.judge.refuse(held, Basis::built_in(RuleKind::Unsafe, Some(HELD_BY_LINK))));
        }
        // pnpm sets the mode of each program at every install, and its files are links into its store.
        let is_installed = |name| self.rules.judge(name, false, &self.judge.facts()).basis.kind == RuleKind::Packages;
        let is_excused = self.op == FileOp::Setattr && !names.is_empty() && names.iter().all(is_installed);
        if names.len() < file.stat.nlink as usize && !is_excused {
            let path = names.first().cloned().unwrap_or_default();
            return Err(self.judge.refuse(&path, Basis::built_in(RuleKind::HardLink, None)));
        }
        Ok(found.map(|(name, treatment)| (Cow::Owned(name.clone()), treatment)))
    }

    /// Notes that the name `path` goes, be it unlinked or renamed over.
    fn note_removal(&mut self, path: &'a WsPath, file: &'a Subject<'a>, treatment: Treatment) {
        let alias = self.recorded_alias(path, file);
        if treatment.is_recorded() {
            let has_unrecorded_names = !file.stat.is_dir() && file.stat.nlink > 1 && alias.is_none();
            let lives_on = file.has_writer || has_unrecorded_names;
            self.steps.push(OwnedIntent::Remove { path: Cow::Borrowed(path), lives_on, alias });
        } else if let Some(alias) = alias {
            self.note_ctime_change(alias, file);
        }
    }

    /// Another name of the file, under which it is recorded. No scan is made for it: a file that was changed in place
    /// has had its names found already, and cargo unlinks hard links in every build.
    fn recorded_alias(&self, path: &WsPath, file: &'a Subject<'a>) -> Option<Cow<'a, WsPath>> {
        let is_alias = |name: &WsPath| name != path && !self.judge.is_scratch(name);
        let has_more = !file.stat.is_dir() && file.names.len() < file.stat.nlink as usize;
        let found = || has_more.then(|| self.gate.links.names_seen(file.stat.id))?.into_iter().find(is_alias);
        file.names.iter().find(|name| is_alias(name)).map(Cow::Borrowed).or_else(|| found().map(Cow::Owned))
    }

    /// Only the file's ctime will move. History must know, or it would take that for a change from outside.
    fn note_ctime_change(&mut self, path: Cow<'a, WsPath>, file: &'a Subject<'a>) {
        self.steps.push(OwnedIntent::Edit { path, file, edit: &Edit::Attributes, data: None });
    }

    fn note_effect(&mut self, path: Cow<'a, WsPath>, treatment: Treatment) {
        if treatment.is_recorded() {
            self.effect = Some(Effect { path, from: None, is_staging: treatment == Treatment::Staging });
        }
    }
}
