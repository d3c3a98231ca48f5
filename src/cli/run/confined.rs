//! `run`: a guard and a confined command, from the banner to the summary.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::banner::GuardBanner;
use super::join::{Guarded, NewRun};
use super::summary;
use crate::agents::{Agent, AgentState};
use crate::cli::global::{self, Global};
use crate::cli::output::{self, note};
use crate::control;
use crate::control::protocol::Summary;
use crate::error::{Code, Context, Error, Result};
use crate::sandbox::{self, Bind, CommandEnd, Confined, Invocation, Openings, ProcMount, Sandbox, User};
use crate::settings::{GitAccess, Overrides, Settings, with_tilde};
use crate::store::layers;
use crate::text;

/// The exit status that a shell reports for `SIGKILL`.
const KILLED: u8 = 137;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The agent that the command starts [default: from the command's name]
    #[arg(long, value_name = "NAME")]
    agent: Option<Agent>,
    /// Give the agent neither hooks nor the safe_workflow tool
    #[arg(long)]
    no_attach: bool,
    /// The command and its arguments [default: your shell]
    #[arg(value_name = "CMD", last = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    rules: Overrides,
}

pub fn run(args: Args, global: &Global) -> ExitCode {
    ExitCode::from(run_confined(args, global).unwrap_or_else(|error| {
        global.fail(&error);
        sandbox::NOT_STARTED
    }))
}

fn run_confined(Args { agent, no_attach, mut command, rules }: Args, global: &Global) -> Result<u8> {
    sandbox::close_inherited(true)?;
    let cwd = global::current_directory()?;
    let (mut settings, idle) = super::settings(&rules, global, true)?;
    if command.is_empty() {
        command.push(std::env::var_os("SHELL").filter(|shell| !shell.is_empty()).unwrap_or("/bin/sh".into()));
    }
    let agent = agent.or_else(|| Agent::detect(&command));
    settings.attach &= !no_attach;
    // The person has asked for what only a git that may write can make.
    let worktree = agent.and_then(|agent| agent.worktree_option(&command)).filter(|_| !settings.is_git_chosen);
    worktree.inspect(|_| settings.git = GitAccess::Commit);
    let runtime_dir = control::runtime_dir()?;
    let private = private_dir(&runtime_dir).cannot(|| format!("create a directory in {}", runtime_dir.display()))?;
    let state = AgentState::prepare(agent, &command, &settings, private.path())?;
    let attached = agent.filter(|agent| *agent != Agent::Other).map(|_| state.attachment());
    let (user, is_machine_root) = (User::current(), sandbox::is_machine_root());

    let (own_dirs, own_files) = (state.dirs(), state.files);
    let run =
        NewRun { agent, command: Some(text::command_line(&command)), own_files, private_dir: Some(private.path()) };
    let guard = Guarded::begin(&settings, runtime_dir, run)?;
    let serving = &guard.serving;

    let mut binds = vec![Bind { source: private.path().into(), target: private.path().into(), writable: false }];
    binds.extend(state.binds);
    let (workspace, socket) = (settings.workspace.clone(), serving.socket.clone());
    let store = serving.banner.store_dir.as_deref().unwrap_or_default();
    let openings = Openings::new(&settings, store.as_ref(), &socket, &Vec::from_iter(std::env::vars_os()), &state.keys);
    let sandbox = Sandbox { workspace, socket, user, openings, own_dirs, env: state.env, binds, past: None };
    let ending = Confined::prepare(&sandbox, &Invocation { command, cwd: cwd.clone() }).and_then(|confined| {
        let mut banner = GuardBanner::new(&settings, serving, idle);
        banner.agent = agent.map(|agent| agent.to_string());
        banner.attached = attached;
        banner.notes.extend(worktree.map(|option| format!("{option} needs git to write, so it implies --git commit")));
        banner.notes.extend(state.notes);
        banner.withheld = sandbox.openings.withheld.iter().map(|name| name.to_string_lossy().into_owned()).collect();
        describe_sandbox(&mut banner, &settings, &confined, is_machine_root);
        // Standard output belongs to the command.
        note!("{}", if global.json { text::json(&banner) } else { banner.render(true) });
        confined.run(Some(guard.channel.as_fd()))
    });
    let parting = guard.end(if let Ok(CommandEnd::Exited(status)) = ending { Some(status) } else { None });
    let was_last = parting.as_ref().is_none_or(|parting| parting.was_last);
    let mut summary = parting.map(|parting| parting.summary);
    if was_last && layers::keep_within(&sandbox.openings.layers, settings.max_store_size) {
        let warning = "The agent's private caches and temporary files outgrew --max-store-size, and were cleared.";
        summary.iter_mut().for_each(|summary| summary.warnings.push(warning.into()));
    }
    // Joining a guard's namespace has left it, and the commands in the summary are spelled for it.
    std::env::set_current_dir(cwd).ok();
    Ok(conclude(&settings.workspace, ending?, summary, global.json))
}

/// Adds to the banner what the command can write outside the workspace, and where the sandbox is weaker than usual.
fn describe_sandbox(banner: &mut GuardBanner, settings: &Settings, confined: &Confined, is_machine_root: bool) {
    let layout = confined.layout();
    let served = settings.writable_dirs.iter().filter(|dir| dir.is_served && !dir.taken_back).map(|dir| &dir.path);
    let shared = layout.writable.iter().filter(|path| !path.is_file());
    banner.writable = Some(shared.chain(served).map(|path| with_tilde(path)).collect());
    for (path, reason) in &layout.passed_over {
        banner.notes.push(format!("{} stays read-only: {reason}", with_tilde(path)));
    }
    if confined.proc() == ProcMount::Inherited {
        let lost = "other processes can be seen (not signalled), ps shows outside pids, and bwrap cannot mount /proc";
        banner.notes.push(format!("no fresh /proc here, so {lost}"));
    } else if layout.opens_kernel_settings {
        banner.notes.push("a command that mounts its own /proc can change kernel settings".into());
    } else if is_machine_root {
        let lost = "no tool can mount a /proc of its own, where it could change kernel settings";
        banner.notes.push(format!("under root, {lost}; prefer a plain user"));
    }
    if let Some(above) = layout.writable_above_workspace() {
        let above = with_tilde(above);
        banner.notes.push(format!("the workspace lies in {above}, which is writable; it is safer elsewhere"));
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
    let typed = summary::Typed::new(workspace);
    let undo = format!("`{} restore start` undoes what it did.", typed.program);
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
        note!("{}", text::json(&RunResult { exit_code: status, summary, error }));
        return status;
    }
    if let Some(summary) = &summary {
        note!("{}", summary::render(&typed, summary, true));
    }
    error.iter().for_each(output::error);
    status
}

/// Holds the files that are placed inside for the agent. It ends with the run.
fn private_dir(runtime_dir: &Path) -> std::io::Result<tempfile::TempDir> {
    let mode = PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("run-").permissions(mode).tempdir_in(runtime_dir.canonicalize()?)
}
