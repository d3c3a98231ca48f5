//! Which command a change belongs to, as the process tree tells it.
//!
//! A *driver* starts commands: the program that `run` was given, a known agent, or a shell that reads its input. Each child
//! of a driver is one command, with all that descends from it. What is older than the guard is no command, but the
//! surroundings of them all.

use std::ffi::OsString;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use safe_workflow_fs::Time;

use crate::api::RunId;
use crate::error::{Context, Result};
use crate::process::{self, PidCache, ProcessId};
use crate::sandbox::Habits;
use crate::{secrets, text};

/// A process can become another program at any time.
const LIFETIME: Duration = Duration::from_millis(20);
/// One that keeps its name keeps its command for this long, which spares most walks up the tree.
const SETTLED: Duration = Duration::from_millis(500);
/// `/proc` can wait for a process that waits for the mount. So it is read on another thread, for no longer than this.
const PATIENCE: Duration = Duration::from_millis(200);
pub const COMMAND_CHARACTERS: usize = 300;
const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ash", "ksh", "fish"];

/// The process behind a change.
#[derive(Clone, Debug)]
pub struct Author {
    pub run: Option<RunId>,
    /// In the guard's namespace. 0 is the kernel, which writes mappings back, or the guard itself.
    pub pid: u32,
    pub name: String,
    pub work: Work,
}

#[derive(Clone, Debug)]
pub enum Work {
    Command(Command),
    /// What it belongs to cannot be told, so it goes with the change before it.
    Unknown,
    Restore,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub process: ProcessId,
    pub kind: CommandKind,
    /// Without secrets.
    pub line: String,
    pub started: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandKind {
    Program,
    /// A copy of a shell, which opens the redirections and may then become the program.
    Forked,
    /// A driver that makes the change itself.
    Driver,
    DrivingShell,
}

impl Author {
    pub fn restore(run: Option<RunId>) -> Self {
        Self { run, pid: 0, name: "restore".into(), work: Work::Restore }
    }
}

/// A process, and where to send its command.
type Inquiry = (u32, Sender<Option<Command>>);

pub struct Authors {
    /// Each thread's process.
    processes: PidCache<u32>,
    known: PidCache<Arc<Author>>,
    /// The latest walk that ended at a program or at a subshell above the writer, and when it did.
    settled: Mutex<Option<(Arc<Author>, Instant)>>,
    reader: OnceLock<(RunId, Sender<Inquiry>)>,
}

impl Default for Authors {
    fn default() -> Self {
        Self {
            processes: PidCache::new(5 * LIFETIME),
            known: PidCache::new(LIFETIME),
            settled: Mutex::default(),
            reader: OnceLock::new(),
        }
    }
}

impl Authors {
    /// Call it before the first change. `is_confined` if all come from the sandbox of `run`.
    pub fn start(&self, run: RunId, is_confined: bool, agents: Vec<Habits>) -> Result<()> {
        let (sender, inquiries) = crossbeam_channel::bounded::<Inquiry>(16);
        let answer = move |(pid, asker): Inquiry| drop(asker.send(command_of(pid, is_confined, &agents)));
        safe_workflow_fs::threads::spawn("authors", move || inquiries.into_iter().for_each(answer))
            .cannot(|| "start a thread")?;
        self.reader.get_or_init(|| (run, sender));
        Ok(())
    }

    pub fn run(&self) -> Option<RunId> {
        self.reader.get().map(|(run, _)| *run)
    }

    pub fn of(&self, thread: u32) -> Arc<Author> {
        let pid = self.processes.get(thread, || process::of_thread(thread));
        let author = self.known.get(pid, || self.find(pid));
        let is_shell = |kind| matches!(kind, CommandKind::Forked | CommandKind::DrivingShell);
        let may_become_another =
            matches!(&author.work, Work::Command(it) if is_shell(it.kind) && it.process.pid == thread);
        if may_become_another && process::name(thread) != author.name {
            self.known.forget();
            return self.known.get(pid, || self.find(pid));
        }
        author
    }

    fn find(&self, pid: u32) -> Arc<Author> {
        let name = process::name(pid);
        let holds = |(author, at): &(Arc<Author>, Instant)| {
            (author.pid, &author.name) == (pid, &name) && at.elapsed() < SETTLED
        };
        if let Some((author, _)) = self.settled.lock().clone().filter(holds) {
            return author;
        }
        let (asker, answer) = crossbeam_channel::bounded(1);
        let asked = self.reader.get().filter(|_| pid != 0).and_then(|(_, reader)| reader.try_send((pid, asker)).ok());
        let command = asked.and_then(|()| answer.recv_timeout(PATIENCE).ok());
        let work = command.flatten().map_or(Work::Unknown, Work::Command);
        let is_settled = match &work {
            Work::Command(Command { kind: CommandKind::Forked, process, .. }) => process.pid != pid,
            work => matches!(work, Work::Command(Command { kind: CommandKind::Program, .. })),
        };
        let author = Arc::new(Author { run: self.run(), pid, name, work });
        *self.settled.lock() = is_settled.then(|| (Arc::clone(&author), Instant::now()));
        author
    }
}

struct Process {
    id: ProcessId,
    words: Vec<OsString>,
}

impl Process {
    fn is_shell(&self) -> bool {
        let name = self.words.first().and_then(|word| word.to_str()?.rsplit('/').next());
        name.is_some_and(|name| SHELLS.contains(&name.trim_start_matches('-')))
    }

    fn operands(&self) -> impl Iterator<Item = &OsString> {
        self.words.iter().skip(1).filter(|word| !word.as_encoded_bytes().starts_with(b"-"))
    }

    /// What a shell was given with `-c`.
    fn script(&self) -> Option<&OsString> {
        let is_c = |word: &OsString| {
            word.to_str().is_some_and(|it| it.starts_with('-') && !it.starts_with("--") && it.contains('c'))
        };
        self.operands().next().filter(|_| self.is_shell() && self.words.iter().any(is_c))
    }

    fn command(&self, kind: CommandKind) -> Command {
        let spelled = || text::command_line(&self.words);
        let line = self.script().map_or_else(spelled, |script| script.to_string_lossy().into_owned());
        let line = text::shorten(secrets::redact(&line).trim(), COMMAND_CHARACTERS).into_owned();
        Command { process: self.id, kind, line, started: self.id.start_time() }
    }
}

fn command_of(pid: u32, is_confined: bool, agents: &[Habits]) -> Option<Command> {
    let mut lineage = process::lineage(pid).map(|id| Process { id, words: process::arguments(id.pid) });
    let (writer, mut parent) = (lineage.next()?, lineage.next());
    let is_copy = |process: &Process, parent: Option<&Process>| parent.is_some_and(|it| it.words == process.words);
    let drives = |process: &Process, parent: Option<&Process>| {
        let reads_input = process.is_shell() && process.operands().next().is_none() && !is_copy(process, parent);
        reads_input
            || agents.iter().any(|agent| agent.is_own_line(&process.words))
            || (is_confined && process::is_first_in_sandbox(process.id.pid))
    };
    let own_work = || writer.command(if writer.is_shell() { CommandKind::DrivingShell } else { CommandKind::Driver });
    if drives(&writer, parent.as_ref()) {
        return Some(own_work());
    }
    let mut ancestor = None;
    while let Some(above) = parent {
        let (process, next) = (ancestor.as_ref().unwrap_or(&writer), lineage.next());
        // Agents give each command a session, and a server that outlives its command falls to the sandbox's first process.
        let stands_alone = match is_confined {
            true => process.id.leads_session() || process::is_sandbox(above.id.pid),
            false => process.script().is_some() && !is_copy(process, Some(&above)),
        };
        if process.id.is_older_than_guard() {
            break;
        }
        if stands_alone || drives(&above, next.as_ref()) {
            let is_forked = process.is_shell() && is_copy(process, Some(&above));
            return Some(process.command(if is_forked { CommandKind::Forked } else { CommandKind::Program }));
        }
        (ancestor, parent) = (Some(above), next);
    }
    Some(own_work())
}
