//! Sorts changes into steps, and writes down who makes each. An `Origin` record holds for all changes up to the next one,
//! so a process that changes many files in a row costs one record.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use safe_workflow_fs::{Time, WsPath};
use safe_workflow_fuse::Edit;

use crate::api::RunId;
use crate::authors::{Author, Command, CommandKind, Work};
use crate::error::Result;
use crate::history::journal::record::{CheckpointId, Record, StepId, StepStart};
use crate::history::journal::{Journal, Saved};
use crate::history::request::Intent;
use crate::process::ProcessId;

/// An agent that has changed nothing for this long has asked its model meanwhile.
const PAUSE: Duration = Duration::from_secs(2);
/// A command that has changed nothing for this many steps is forgotten, and would begin another.
const REMEMBERED: u64 = 4096;

/// Whose turn it is, and the newest step. What is saved of a file serves only within one turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    step: Option<StepId>,
    pub latest: StepId,
}

#[derive(Default)]
pub struct Origins {
    /// That of the latest change.
    turn: Turn,
    /// The run and the process in the journal's latest `Origin` record.
    announced: Option<(Option<RunId>, u32, String)>,
    commands: FxHashMap<ProcessId, KnownCommand>,
    runs: FxHashMap<Option<RunId>, RunSteps>,
    /// Of the change that is being made.
    pending: Pending,
}

/// Where one run stands, whatever others have done since.
#[derive(Default)]
struct RunSteps {
    /// That of its latest change, and its newest.
    current: Option<StepId>,
    newest: StepId,
    own: Option<OwnStep>,
}

struct KnownCommand {
    step: StepId,
    is_forked: bool,
    last_seen: StepId,
}

/// A step in which a driver changes files itself.
struct OwnStep {
    process: ProcessId,
    step: StepId,
    at: Instant,
    /// For a shell: the file that it has opened, and whether it has written to it.
    redirection: Option<(WsPath, bool)>,
}

#[derive(Default)]
struct Pending {
    run: Option<RunId>,
    turn: Turn,
    record: Option<Record>,
    command: Option<(ProcessId, KnownCommand)>,
    own: Option<OwnStep>,
    is_announced: bool,
}

impl Origins {
    pub fn after(latest: StepId) -> Self {
        Self { turn: Turn { step: None, latest }, ..Self::default() }
    }

    pub fn latest(&self) -> StepId {
        self.turn.latest
    }

    /// A checkpoint ends a driver's own step, and one whose command is not known. One of no `run` does so in all.
    pub fn pass_marker(&mut self, run: Option<RunId>) {
        (self.turn.step, self.announced) = (None, None);
        self.runs.retain(|other, _| run.is_some() && *other != run);
    }

    /// Finds the step of the change that begins with `intent`. Nothing is kept of that before [`Origins::commit`].
    pub fn enter(&mut self, author: &Author, intent: &Intent<'_>, after: CheckpointId) -> Turn {
        self.pending = Pending { run: author.run, ..Pending::default() };
        let step = match &author.work {
            Work::Restore => None,
            Work::Unknown => {
                let current = self.runs.get(&author.run).and_then(|run| run.current);
                current.or_else(|| Some(self.begin(&author.name, Time::now(), after)))
            }
            Work::Command(command) => Some(match command.kind {
                CommandKind::Program | CommandKind::Forked => self.step_of_command(command, intent, after),
                // A shell becomes the last program of its script.
                _ if self.commands.contains_key(&command.process) => self.step_of_command(command, intent, after),
                CommandKind::Driver | CommandKind::DrivingShell => self.step_of_driver(command, intent, after),
            }),
        };
        self.pending.turn = Turn { step, latest: self.turn.latest.max(step.unwrap_or_default()) };
        self.pending.turn
    }

    fn begin(&mut self, command: &str, started: Time, after: CheckpointId) -> StepId {
        let (id, at) = (StepId(self.turn.latest.0.saturating_add(1)), Time::now());
        let run = self.pending.run.unwrap_or_default().into();
        self.pending.record =
            Some(Record::Step(StepStart { id, run, after, command: command.into(), started: started.min(at), at }));
        id
    }

    fn step_of_command(&mut self, command: &Command, intent: &Intent<'_>, after: CheckpointId) -> StepId {
        let is_forked = command.kind == CommandKind::Forked;
        let known = self.commands.get(&command.process).map(|known| (known.step, known.is_forked && !is_forked));
        // Some shells open a command's redirections before they fork.
        let is_opened_for_it = |own: &&OwnStep| {
            own.redirection.as_ref().is_some_and(|(path, is_written)| !is_written && path == intent.path())
        };
        let adopted = || self.latest_own().filter(is_opened_for_it).map(|own| (own.step, true));
        let step = match known.or_else(adopted) {
            Some((id, is_renamed)) => {
                self.pending.record = is_renamed.then(|| Record::StepRenamed { id, command: command.line.clone() });
                id
            }
            None => self.begin(&command.line, command.started, after),
        };
        self.pending.command = Some((command.process, KnownCommand { step, is_forked, last_seen: self.turn.latest }));
        step
    }

    fn step_of_driver(&mut self, command: &Command, intent: &Intent<'_>, after: CheckpointId) -> StepId {
        let writes = matches!(intent, Intent::Edit { edit: Edit::Write(_), .. });
        let goes_on = |own: &&OwnStep| match &own.redirection {
            _ if own.process != command.process || own.at.elapsed() > PAUSE => false,
            Some((path, is_written)) => path == intent.path() && (writes || !is_written),
            None => true,
        };
        let step = self.latest_own().filter(goes_on).map(|own| own.step);
        let step = step.unwrap_or_else(|| self.begin(&command.line, Time::now(), after));
        let redirection = (command.kind == CommandKind::DrivingShell).then(|| (intent.path().clone(), writes));
        self.pending.own = Some(OwnStep { process: command.process, step, at: Instant::now(), redirection });
        step
    }

    fn latest_own(&self) -> Option<&OwnStep> {
        let run = self.runs.get(&self.pending.run)?;
        run.own.as_ref().filter(|own| own.step >= run.newest)
    }

    /// Call it before each record of a change. What it appends belongs to that change's group.
    pub fn announce(&mut self, journal: &mut Journal, author: &Author) -> Result<()> {
        self.pending.record.take().map(|record| journal.append(record, Saved::Nothing, true)).transpose()?;
        let is_same_step =
            std::mem::replace(&mut self.pending.is_announced, true) || self.pending.turn.step == self.turn.step;
        let Author { run, pid, name, .. } = author;
        if !is_same_step || self.announced.as_ref().is_none_or(|it| (&it.0, &it.1, &it.2) != (run, pid, name)) {
            let step = self.pending.turn.step;
            let origin = Record::Origin { run: run.map(Into::into), step, pid: *pid, name: name.clone() };
            journal.append(origin, Saved::Nothing, true)?;
            self.announced = Some((*run, *pid, name.clone()));
        }
        Ok(())
    }

    /// Call it last in each change, which may have needed no record.
    pub fn finish(&mut self, journal: &mut Journal) -> Result<()> {
        let renamed = self.pending.record.take_if(|record| matches!(record, Record::StepRenamed { .. }));
        renamed.map_or(Ok(()), |record| journal.append(record, Saved::Nothing, false).map(drop))
    }

    /// The open group stands.
    pub fn commit(&mut self) {
        let run = self.runs.entry(self.pending.run).or_default();
        // A write that its file's latest record serves for leaves no trace.
        if self.pending.is_announced {
            self.turn = self.pending.turn;
            (run.current, run.newest) = (self.turn.step, run.newest.max(self.turn.step.unwrap_or_default()));
        }
        if let Some((process, known)) = self.pending.command.take().filter(|_| self.pending.record.is_none()) {
            run.own.take_if(|own| own.step == known.step);
            self.commands.insert(process, known);
        }
        if self.commands.len() as u64 > 2 * REMEMBERED {
            self.commands.retain(|_, known| known.last_seen.0.saturating_add(REMEMBERED) > self.turn.latest.0);
        }
        run.own = self.pending.own.take().or(run.own.take());
    }

    /// The open group was cut off, and the latest `Origin` may have been in it.
    pub fn forget(&mut self) {
        self.announced = None;
    }
}
