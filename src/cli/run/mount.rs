//! `mount` and `unmount`: a guard that every process sees.

use std::path::Path;
use std::process::ExitCode;

use serde::Serialize;

use super::banner::GuardBanner;
use super::insiders::{self, Insider};
use super::serve::{self, StartedGuard};
use super::summary;
use crate::cli::Global;
use crate::cli::output::{self, say};
use crate::control::protocol::{Hello, Mode, Stop, Summary};
use crate::control::{self, Client, RunOptions, StartOptions};
use crate::error::{Code, Error, Result};
use crate::sandbox;
use crate::settings::Overrides;
use crate::text;

#[derive(Debug, clap::Args)]
pub struct MountArgs {
    /// Stay in the foreground, and unmount on SIGTERM, SIGINT or SIGHUP
    #[arg(long)]
    foreground: bool,
    /// Let other users in, with their ordinary permissions. They are agents, never operators
    #[arg(long)]
    allow_other: bool,
    #[command(flatten)]
    rules: Overrides,
}

#[derive(Serialize)]
struct MountReply<'a> {
    #[serde(flatten)]
    banner: &'a GuardBanner,
    bypassing: &'a [Insider],
}

#[derive(Serialize)]
struct UnmountReply<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
    stranded: &'a [Insider],
}

/// The result of `unmount` when the guard had died.
#[derive(Serialize)]
struct ClearedReply<'a> {
    cleared: bool,
    stranded: &'a [Insider],
}

pub fn mount(args: &MountArgs, global: &Global) -> Result<ExitCode> {
    let (settings, idle) = super::settings(&args.rules, global, false)?;
    let insiders = insiders::of(&settings.workspace);
    let (allow_other, runtime_dir) = (args.allow_other, control::runtime_dir()?);
    let first = RunOptions::here(None, Some("mount".into()), crate::agents::Agent::own_files());
    let turn = control::take_turn(&runtime_dir);
    let options = StartOptions { mode: Mode::Mount, allow_other, single_id: false, runtime_dir, first };
    let announce = |serving: &StartedGuard| {
        let banner = GuardBanner::new(&settings, serving, idle.clone());
        global.show(&MountReply { banner: &banner, bypassing: &insiders }, |_| {
            say!("{}", banner.render(false));
            warn_of(&insiders, "were in the directory already, and bypass the guard");
        });
    };

    if args.foreground {
        let typed = summary::Typed::new(&settings.workspace);
        let (mut running, run) = serve::start(&settings, options)?;
        drop(turn);
        serve::announce_questions(&run, serve::own_terminal()?)?;
        announce(&StartedGuard::of(&running, &run));
        running.stopper().wait();
        show_unmounted(&settings.workspace, &typed, &running.finish(&run, None), &[], global);
    } else {
        let (_, serving) = serve::fork(&settings, (options, turn), |mut running, run, _| {
            sandbox::silence(3)?;
            running.stopper().wait();
            running.finish(&run, None);
            Ok(())
        })?;
        announce(&serving);
    }
    Ok(ExitCode::SUCCESS)
}

pub fn unmount(global: &Global) -> Result<ExitCode> {
    let workspace = global.workspace()?;
    // Afterwards the current directory may be gone.
    let typed = summary::Typed::new(&workspace);
    let mut insiders = insiders::of(&workspace);
    // A guard that has just been killed can still be connected to.
    match Client::connect(&workspace).and_then(|mut client| Ok((client.send(&Hello {})?.pid, client))) {
        Ok((guard, mut client)) => {
            insiders.retain(|insider| insider.pid != guard);
            show_unmounted(&workspace, &typed, &client.send(&Stop {})?, &insiders, global);
        }
        Err(error) if error.code == Code::NoGuard => clear(&workspace, &insiders, global)?,
        Err(error) => return Err(error),
    }
    Ok(ExitCode::SUCCESS)
}

/// No guard answers, but its mount may be there.
fn clear(workspace: &Path, insiders: &[Insider], global: &Global) -> Result<()> {
    let place = workspace.display();
    let cleared = safe_workflow_fuse::clear_dead(workspace);
    if cleared.map_err(|cause| Error::new(Code::Io, cause.to_string(), cause.fix()))? {
        global.show(&ClearedReply { cleared: true, stranded: insiders }, |_| {
            say!("Removed the mount that a dead guard left on {}", text::line(&place.to_string()));
            warn_of(insiders, STRANDED);
        });
        Ok(())
    } else if safe_workflow_fuse::mounted_at(workspace).is_some() {
        let message = format!("the guard of {place} is serving, but its socket is gone or closed to this user");
        Err(Error::new(Code::NoGuard, message, "Only the user who mounted it can end it.")
            .for_operator("As the user who mounted it, run `fusermount3 -u -z` on the directory; the guard then ends."))
    } else {
        let hint = match global.directory {
            Some(_) => "There is nothing to unmount.",
            None => "If you mean another workspace, name it with -C DIR.",
        };
        Err(Error::new(Code::NoGuard, format!("{place} is not mounted"), hint))
    }
}

const STRANDED: &str = "were in the mount, and have lost their place";

fn show_unmounted(workspace: &Path, typed: &summary::Typed, summary: &Summary, insiders: &[Insider], global: &Global) {
    global.show(&UnmountReply { summary, stranded: insiders }, |_| {
        say!("Unmounted {}", text::line(&workspace.to_string_lossy()));
        say!("{}", summary::render(typed, summary, false));
        warn_of(insiders, STRANDED);
    });
}

fn warn_of(insiders: &[Insider], predicament: &str) {
    if !insiders.is_empty() {
        output::warning(format_args!("these processes {predicament}: {}", insiders::list(insiders)));
        output::hint("In a shell, run `cd \"$PWD\"`. Restart any other program.");
    }
}
