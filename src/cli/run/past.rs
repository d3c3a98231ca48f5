//! `at` and `bisect`. The past lies over a guard's mount, so where no guard runs one is started for the while.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;

use super::serve;
use crate::api::{Bisect, BisectReply, Event, LayOut, LayOutReply, Mode};
use crate::cli::output::{self, note, say};
use crate::cli::words::Tone;
use crate::cli::{Global, global, questions, timeline};
use crate::control::{self, Client, StartOptions};
use crate::error::Result;
use crate::guard::no_history;
use crate::sandbox::{self, CommandEnd, Confined, Forked, Invocation, MappedIds, PastLayer};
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

/// A guard that records no run, and ends with this.
struct PassingGuard(Forked);

impl Drop for PassingGuard {
    fn drop(&mut self) {
        self.0.channel.hang_up();
        self.0.reap();
    }
}

fn connect(global: &Global) -> Result<(Client, Option<PassingGuard>)> {
    let workspace = global.workspace()?;
    let client = Client::connect_or_open(&workspace)?;
    if client.is_guarded() {
        return Ok((client, None));
    }
    control::prepare(&workspace)?;
    let (settings, runtime_dir) = (Settings::load(&workspace, &Overrides::default())?, control::runtime_dir()?);
    crate::store::find(&settings).ok_or_else(no_history)?;
    let single_id = sandbox::enter_mount_namespace()? == MappedIds::Own;
    let (agent, command, own_files) = Default::default();
    let options =
        StartOptions { mode: Mode::Run, agent, command, allow_other: false, single_id, own_files, runtime_dir };
    let (guard, _) = serve::fork(&settings, options, |running, front| {
        let front = Arc::new(front);
        let line = Arc::clone(&front);
        serve::stop_after(running.stopper(), move || line.receive::<()>())?;
        running.wait();
        running.finish(None);
        Ok(())
    })?;
    let guard = PassingGuard(guard);
    Ok((Client::connect(&workspace)?, Some(guard)))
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
