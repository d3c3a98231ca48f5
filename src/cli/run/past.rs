//! `at` and `bisect`. The past lies over a guard's mount, so each is a run that history does not list.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;

use super::join::{Guarded, NewRun};
use crate::api::{Bisect, BisectReply, Event, LayOut, LayOutReply};
use crate::cli::output::{self, note, say};
use crate::cli::words::Tone;
use crate::cli::{Global, global, questions, timeline};
use crate::control::{self, Client};
use crate::error::Result;
use crate::guard::no_history;
use crate::sandbox::{self, CommandEnd, Confined, Invocation, PastLayer};
use crate::settings::{Overrides, Settings};
use crate::text;

#[derive(Debug, clap::Args)]
pub struct AtArgs {
    /// A checkpoint, or the moment before a run or a step
    id: String,
    /// The command and its arguments
    #[arg(value_name = "CMD", last = true, required = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

#[derive(Debug, clap::Args)]
pub struct BisectArgs {
    /// The run to search [default: the latest]
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Count a try as failed after this long [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    timeout: Option<u64>,
    /// The command and its arguments, or one line for a shell
    #[arg(value_name = "CMD", last = true, required = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

struct PassingRun(Guarded);

impl Drop for PassingRun {
    fn drop(&mut self) {
        self.0.end(None);
    }
}

/// A guard that `mount` started takes no further run, and lends its own.
fn connect(global: &Global) -> Result<(Client, Option<PassingRun>)> {
    let (workspace, runtime_dir) = (global.workspace()?, control::runtime_dir());
    let client = Client::connect_or_open(&workspace)?;
    if client.is_guarded() && !runtime_dir.as_ref().is_ok_and(|dir| control::door::knock(dir, &workspace).is_some()) {
        return Ok((client, None));
    }
    control::prepare(&workspace, true)?;
    let settings = Settings::load(&workspace, &Overrides::default())?;
    crate::store::find(&settings).ok_or_else(no_history)?;
    let (agent, command, own_files, private_dir) = Default::default();
    let run = PassingRun(Guarded::begin(&settings, runtime_dir?, NewRun { agent, command, own_files, private_dir })?);
    Ok((Client::connect(&workspace)?, Some(run)))
}

pub fn at(args: AtArgs, global: &Global) -> ExitCode {
    ExitCode::from(run_at(args, global).unwrap_or_else(|error| (global.fail(&error), sandbox::NOT_STARTED).1))
}

fn run_at(AtArgs { id, command }: AtArgs, global: &Global) -> Result<u8> {
    sandbox::close_inherited(true)?;
    let here = global::current_directory()?;
    let (mut client, _guard) = connect(global)?;
    let LayOutReply { sandbox, guard, unknown } = client.send(&LayOut { id })?;
    let _layer = sandbox.past.clone().map(PastLayer::take_over).transpose()?;
    for path in unknown {
        output::warning(format!("{path} is as it is now, since history holds only a part of it"));
    }
    sandbox::join_mounts_of(guard)?;
    sandbox::enter_mount_namespace()?;
    let cwd = if here.starts_with(&sandbox.workspace) { here } else { sandbox.workspace.clone() };
    let link = client.canceller();
    Ok(match Confined::prepare(&sandbox, &Invocation { command, cwd })?.run(link.socket().map(AsFd::as_fd))? {
        CommandEnd::Exited(status) => status,
        _ => (output::warning("the guard has ended, so the command was killed"), 137).1,
    })
}

pub fn bisect(BisectArgs { run, timeout, command }: BisectArgs, global: &Global) -> Result<ExitCode> {
    let command =
        if let [line] = &command[..] { line.to_string_lossy().into_owned() } else { text::command_line(&command) };
    let run = run.or(global.run.map(String::from));
    let request = Bisect { run, command, timeout_ms: timeout.map(|seconds| seconds.saturating_mul(1000)) };
    let (mut client, _guard) = connect(global)?;
    let reply = client.send_with(&request, &mut |event| match event {
        Event::Tried { moment, passed } if !global.json => {
            note!(
                "{moment}: {}",
                if passed { Tone::Good.paint("passes") } else { Tone::Bad.paint("fails") }.for_stderr()
            );
        }
        other => questions::on_event(other),
    })?;
    global.show(&reply, |BisectReply { step, output }| {
        output::lines(console::strip_ansi_codes(output).lines().map(|line| format!("  | {}", text::line(line))));
        let width = console::measure_text_width(&crate::cli::words::step_command(step));
        say!("It broke at {}", timeline::step_line(step, 0, width));
        say!("To take that out: safe-workflow revert {}", step.id);
    });
    Ok(ExitCode::SUCCESS)
}
