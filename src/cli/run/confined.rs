//! `run`: a guard and a confined command, from the banner to the summary.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use serde::Serialize;

use super::banner::{self, Sheet};
use super::serve;
use super::summary;
use crate::agents::{Agent, AgentState};
use crate::cli::global::{self, Global};
use crate::cli::output::{self, note};
use crate::cli::rule_flags::RuleFlags;
use crate::control::protocol::{Mode, Summary};
use crate::control::{self, StartOptions};
use crate::error::{Code, Context, Error, Result};
use crate::sandbox::{self, Bind, CommandEnd, Confined, Invocation, MappedIds, Openings, ProcMount, Sandbox, User};

/// The exit status that a shell reports for `SIGKILL`.
const KILLED: u8 = 137;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Open this agent's own state, and for dsh load the plugin [default: from the command's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<Agent>,
    /// The command and its arguments [default: your shell]
    #[arg(value_name = "CMD", last = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    rules: RuleFlags,
}

pub fn run(args: Args, global: &Global) -> ExitCode {
    ExitCode::from(run_confined(args, global).unwrap_or_else(|error| {
        global.fail(&error);
        sandbox::NOT_STARTED
    }))
}

fn run_confined(Args { agent, mut command, rules }: Args, global: &Global) -> Result<u8> {
    sandbox::close_inherited(true)?;
    let cwd = global::current_directory()?;
    let settings = super::settings(&rules, global)?;
    if command.is_empty() {
        command.push(std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into()));
    }
    let agent = agent.or_else(|| Agent::detect(&command));
    let runtime_dir = control::runtime_dir()?;
    let private = PrivateDir::create(&runtime_dir)?;
    let home = super::home().unwrap_or_else(|| "/nonexistent".into());
    let state = AgentState::prepare(agent, &settings.workspace, &home, &private.0)?;
    let (user, is_machine_root) = (User::current(), sandbox::is_machine_root());

    let single_id = sandbox::enter_mount_namespace()? == MappedIds::Own;
    let name = agent.map(|agent| agent.to_string());
    let options = StartOptions { mode: Mode::Run, agent: name, allow_other: false, single_id, runtime_dir };
    let (guard, serving) = serve::fork(&settings, options, |running, front| {
        let front = Arc::new(front);
        let line = Arc::clone(&front);
        serve::stop_after(running.stopper(), move || line.receive::<()>())?;
        serve::announce_questions(&running);
        running.wait();
        front.send(&running.finish());
        // The front removes it too, but may have been killed.
        private.remove();
        Ok(())
    })?;

    let mut binds = vec![Bind { source: private.0.clone(), target: private.0.clone(), writable: false }];
    binds.extend(state.binds);
    let (workspace, socket) = (settings.workspace.clone(), serving.socket.clone());
    let sandbox = Sandbox { workspace, socket, user, openings: Openings::from(&settings), binds };
    let ending = Confined::prepare(&sandbox, &Invocation { command, cwd }).and_then(|confined| {
        let mut sheet = Sheet::new(&settings, &serving);
        sheet.agent = agent.map(|agent| agent.to_string());
        sheet.notes.extend(state.notes);
        describe_sandbox(&mut sheet, &confined, is_machine_root);
        if global.json {
            json_to_stderr(&sheet)
        } else {
            note!("{}", sheet.render(true))
        }
        confined.run(Some(guard.channel.as_fd()))
    });
    guard.channel.hang_up();
    let summary: Option<Summary> = guard.channel.receive();
    guard.reap();
    Ok(conclude(&settings.workspace, ending?, summary, global.json))
}

/// Adds to the banner what the command can write outside the workspace, and where the sandbox is weaker than usual.
fn describe_sandbox(sheet: &mut Sheet, confined: &Confined, is_machine_root: bool) {
    let layout = confined.layout();
    sheet.writable = layout.writable.iter().filter(|path| !path.is_file()).map(|path| banner::short(path)).collect();
    for (path, reason) in &layout.passed_over {
        sheet.notes.push(format!("{} stays read-only: {reason}", banner::short(path)));
    }
    if confined.proc() == ProcMount::Inherited {
        let lost = "other processes can be seen (not signalled), ps shows outside pids, and bwrap cannot mount /proc";
        sheet.notes.push(format!("no fresh /proc here, so {lost}"));
    } else if is_machine_root {
        let risk = "a command that mounts its own /proc can change kernel settings";
        sheet.notes.push(format!("under root, {risk}; prefer a plain user"));
    }
    if let Some(above) = layout.writable_above_workspace() {
        let above = banner::short(above);
        sheet.notes.push(format!("the workspace lies in {above}, which is writable; it is safer elsewhere"));
    }
}

/// The last line of `run --json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunResult {
    exit_code: u8,
    summary: Option<Summary>,
    error: Option<Error>,
}

/// Says how it went, and gives the exit status.
fn conclude(workspace: &Path, ending: CommandEnd, summary: Option<Summary>, json: bool) -> u8 {
    let killed = |code, why: &str, hint: String| {
        (KILLED, Some(Error::new(code, format!("{why}, so the command was killed"), hint)))
    };
    let program = summary::invocation(workspace);
    let undo = format!("`{program} restore start` undoes what it did.");
    let (status, error) = match (ending, &summary) {
        (CommandEnd::WorkspaceMoved, _) => {
            let why = format!("{} or a directory above it was moved", workspace.display());
            killed(Code::Conflict, &why, "Do not trust what is at that path now. Move the workspace back.".into())
        }
        (CommandEnd::GuardGone, Some(_)) => killed(Code::NoGuard, "the guard was stopped", undo),
        (CommandEnd::GuardGone, None) => killed(Code::NoGuard, "the guard died", undo),
        (CommandEnd::Exited(status), None) => (status, Some(Error::new(Code::NoGuard, "the guard died", undo))),
        (CommandEnd::Exited(status), Some(_)) => (status, None),
    };
    if json {
        json_to_stderr(&RunResult { exit_code: status, summary, error });
        return status;
    }
    if let Some(summary) = &summary {
        note!("{}", summary::render(&program, summary, true));
    }
    error.iter().for_each(output::error);
    status
}

/// Standard output belongs to the command.
fn json_to_stderr(value: &impl Serialize) {
    note!("{}", crate::text::json(value));
}

/// Holds the files that are placed inside for the agent. It ends with the run.
struct PrivateDir(PathBuf);

impl PrivateDir {
    fn create(runtime_dir: &Path) -> Result<Self> {
        let name = format!("run-{}-{}", std::process::id(), jiff::Timestamp::now().subsec_nanosecond());
        let path = runtime_dir.canonicalize().cannot(|| format!("find {}", runtime_dir.display()))?.join(name);
        std::fs::DirBuilder::new().mode(0o700).create(&path).cannot(|| format!("create {}", path.display()))?;
        Ok(Self(path))
    }

    fn remove(&self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}

impl Drop for PrivateDir {
    fn drop(&mut self) {
        self.remove();
    }
}
