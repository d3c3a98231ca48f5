//! From a mutation to the steps that history must be able to reverse.
//!
//! What is not recorded does not exist for history. So a file that moves into scratch is removed, and one that moves
//! out of it is created.

use std::borrow::Cow;

use safe_workflow_fs::{Errno, Kind, Root, WsPath};
use safe_workflow_fuse::{Edit, Mutation, Subject};

use super::standing::{Arrival, Standing};
use super::survey::View;
use super::{Gate, Op, Refusal};
use crate::error::Error;
use crate::rules::{Basis, RuleKind, Rules};

/// Why an operation goes no further.
pub enum Stop {
    Refused(Refusal),
    /// The store could not take it.
    Unrecordable(WsPath, Error),
    Failed(Errno),
}

impl Stop {
    /// Tools tidy up by trying `rmdir` on each parent until one fails. That one would fail anyway, and is no refusal.
    pub fn unless_moot(self, mutation: &Mutation<'_>, root: &Root) -> Self {
        let is_full = |dir| root.list(dir).is_ok_and(|entries| !entries.is_empty());
        match (&self, mutation) {
            (Self::Refused(_), Mutation::Remove { path, file }) if file.stat.is_dir() && is_full(path) => {
                Self::Failed(Errno::NOTEMPTY)
            }
            _ => self,
        }
    }
}

pub type Judged<T> = Result<T, Stop>;

/// An [`Intent`](crate::history::Intent) that can own its paths, as those found by a walk or a scan must.
pub enum Step<'a> {
    Create(Cow<'a, WsPath>),
    Link { from: &'a WsPath, to: &'a WsPath },
    Remove { path: Cow<'a, WsPath>, lives_on: bool, alias: Option<Cow<'a, WsPath>> },
    Rename { from: &'a WsPath, to: &'a WsPath, exchange: bool },
    Edit { path: Cow<'a, WsPath>, file: &'a Subject<'a>, edit: &'a Edit },
}

/// What the operation comes to, for those who follow the changes.
pub struct Outcome<'a> {
    pub path: Cow<'a, WsPath>,
    pub from: Option<&'a WsPath>,
    pub is_staging: bool,
}

pub struct Plan<'a> {
    pub gate: &'a Gate,
    pub rules: &'a Rules,
    pub op: Op,
    pub steps: Vec<Step<'a>>,
    /// `None` if nothing recorded changes.
    pub outcome: Option<Outcome<'a>>,
    /// The ends of the operation that need a person's yes, with the rule that says so.
    pub asks: Vec<(WsPath, Basis<'a>)>,
    /// A path that becomes provisional.
    pub staged: Option<&'a WsPath>,
    /// A directory that is made only because it leads somewhere.
    pub parent: Option<&'a WsPath>,
}

impl<'a> Plan<'a> {
    pub fn new(gate: &'a Gate, rules: &'a Rules, op: Op) -> Self {
        Self { gate, rules, op, steps: Vec::new(), outcome: None, asks: Vec::new(), staged: None, parent: None }
    }

    pub fn of(gate: &'a Gate, rules: &'a Rules, mutation: &'a Mutation<'a>) -> Judged<Self> {
        let mut plan = Self::new(gate, rules, op_of(mutation));
        match mutation {
            &Mutation::Create { path, kind, mode, exclusive } => {
                plan.create(path, kind, Arrival::New { is_private: exclusive && mode & 0o777 == 0o600 })?;
            }
            Mutation::Link { file, to } => plan.link(file, to)?,
            Mutation::Remove { path, file } => plan.remove(path, file)?,
            Mutation::Rename { from, to, file, other: Some(other), exchange: true } => {
                plan.exchange((from, file), (to, other))?;
            }
            Mutation::Rename { from, to, file, other, .. } => plan.rename(from, to, file, other.as_ref())?,
            Mutation::Edit { file, edit, .. } => plan.edit(file, edit)?,
        }
        Ok(plan)
    }

    pub fn facts(&self) -> View<'a> {
        self.gate.survey.facts(self.rules)
    }

    pub fn refuse(&self, path: &WsPath, basis: Basis<'_>) -> Stop {
        Stop::Refused(Refusal { path: path.clone(), op: self.op, rule: self.rules.rule(basis) })
    }

    fn create(&mut self, path: &'a WsPath, kind: Kind, arrival: Arrival) -> Judged<()> {
        let standing = self.arriving(path, kind, arrival, self.facts())?;
        if standing.is_recorded() {
            self.steps.push(Step::Create(Cow::Borrowed(path)));
        }
        self.conclude(Cow::Borrowed(path), standing);
        Ok(())
    }

    fn remove(&mut self, path: &'a WsPath, file: &'a Subject<'a>) -> Judged<()> {
        let standing = self.existing(path, &file.stat)?;
        self.note_removal(path, file, standing);
        self.conclude(Cow::Borrowed(path), standing);
        Ok(())
    }

    /// A new name is a new way to write to the file, so every name that it has must be changeable.
    fn link(&mut self, file: &'a Subject<'a>, to: &'a WsPath) -> Judged<()> {
        let source = match file.names {
            // Made with `O_TMPFILE`, or else it may be one that history keeps.
            [] => self.strictest_of_all(file)?.map(|(_, standing)| (None, standing)),
            names => self.strictest(names, &file.stat)?.map(|(name, standing)| (Some(name), standing)),
        };
        let (from, source) = source.unwrap_or((None, Standing::Unrecorded));
        let arrival = if source == Standing::Recorded { Arrival::Moved } else { Arrival::Final };
        let standing = self.arriving(to, file.stat.kind, arrival, self.facts())?;
        if let Some(from) = from {
            self.keep_staging_in_bounds(from, source, standing)?;
        }
        match (from.filter(|_| source.is_recorded()), standing.is_recorded()) {
            (Some(from), true) => self.steps.push(Step::Link { from, to }),
            (Some(from), false) => self.touch(Cow::Borrowed(from), file),
            (None, true) => self.steps.push(Step::Create(Cow::Borrowed(to))),
            (None, false) => {
                if let Some(alias) = self.recorded_alias(to, file) {
                    self.touch(alias, file);
                }
            }
        }
        self.conclude(Cow::Borrowed(to), standing);
        Ok(())
    }

    fn edit(&mut self, file: &'a Subject<'a>, edit: &'a Edit) -> Judged<()> {
        if let Some((path, standing)) = self.strictest_of_all(file)?.filter(|(_, standing)| standing.is_recorded()) {
            self.steps.push(Step::Edit { path: path.clone(), file, edit });
            self.conclude(path, standing);
        }
        Ok(())
    }

    /// Judges a change in place by every name that the file has, looking for them if need be.
    /// `None` for a file that has no name left, and so is nothing to anyone.
    pub fn strictest_of_all(&mut self, file: &'a Subject<'a>) -> Judged<Option<(Cow<'a, WsPath>, Standing)>> {
        let known = self.strictest(file.names, &file.stat)?;
        if file.stat.is_dir() || file.names.len() >= file.stat.nlink as usize {
            return Ok(known.map(|(name, standing)| (Cow::Borrowed(name), standing)));
        }
        let names = self.gate.links.names(file.stat.id, file.stat.nlink, file.names).map_err(Stop::Failed)?;
        let found = self.strictest(&names, &file.stat)?;
        // pnpm sets the mode of each program at every install, and its files are links into its store.
        let is_installed = |name| self.rules.judge(name, false, &self.facts()).basis.kind == RuleKind::Packages;
        let is_excused = self.op == Op::Setattr && !names.is_empty() && names.iter().all(is_installed);
        if names.len() < file.stat.nlink as usize && !is_excused {
            let path = names.first().cloned().unwrap_or_default();
            return Err(self.refuse(&path, Basis::built_in(RuleKind::HardLink, None)));
        }
        Ok(found.map(|(name, standing)| (Cow::Owned(name.clone()), standing)))
    }

    /// Notes that the name `path` goes, be it unlinked or renamed over.
    pub fn note_removal(&mut self, path: &'a WsPath, file: &'a Subject<'a>, standing: Standing) {
        let alias = self.recorded_alias(path, file);
        if standing.is_recorded() {
            let has_unrecorded_names = !file.stat.is_dir() && file.stat.nlink > 1 && alias.is_none();
            let lives_on = file.has_writer || has_unrecorded_names;
            self.steps.push(Step::Remove { path: Cow::Borrowed(path), lives_on, alias });
        } else if let Some(alias) = alias {
            self.touch(alias, file);
        }
    }

    /// Another name of the file, under which it is recorded. No scan is made for it: a file that was changed in place
    /// has had its names found already, and cargo unlinks hard links in every build.
    pub fn recorded_alias(&self, path: &WsPath, file: &'a Subject<'a>) -> Option<Cow<'a, WsPath>> {
        let is_alias = |name: &WsPath| name != path && !self.is_scratch(name);
        let has_more = !file.stat.is_dir() && file.names.len() < file.stat.nlink as usize;
        let found = || has_more.then(|| self.gate.links.names_seen(file.stat.id))?.into_iter().find(is_alias);
        file.names.iter().find(|name| is_alias(name)).map(Cow::Borrowed).or_else(|| found().map(Cow::Owned))
    }

    /// Only the file's ctime will move. History must know, or it would take that for a change from outside.
    pub fn touch(&mut self, path: Cow<'a, WsPath>, file: &'a Subject<'a>) {
        self.steps.push(Step::Edit { path, file, edit: &Edit::Attributes });
    }

    pub fn conclude(&mut self, path: Cow<'a, WsPath>, standing: Standing) {
        if standing.is_recorded() {
            self.outcome = Some(Outcome { path, from: None, is_staging: standing == Standing::Staging });
        }
    }
}

pub fn op_of(mutation: &Mutation<'_>) -> Op {
    match mutation {
        Mutation::Create { kind: Kind::Directory, .. } => Op::Mkdir,
        Mutation::Create { kind: Kind::Symlink, .. } => Op::Symlink,
        Mutation::Create { .. } => Op::Create,
        Mutation::Link { .. } => Op::Link,
        Mutation::Remove { file, .. } if file.stat.is_dir() => Op::Rmdir,
        Mutation::Remove { .. } => Op::Unlink,
        Mutation::Rename { .. } => Op::Rename,
        Mutation::Edit { edit: Edit::Write(_), .. } => Op::Write,
        Mutation::Edit { edit: Edit::Truncate(_), .. } => Op::Truncate,
        Mutation::Edit { edit: Edit::Attributes, .. } => Op::Setattr,
    }
}
