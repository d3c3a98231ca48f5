//! Gets a run its guard: the one that an earlier run started, or else a new one.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use super::attend::attend;
use super::serve::{self, StartedGuard};
use crate::agents::Agent;
use crate::control::protocol::{Mode, Summary};
use crate::control::{self, RunOptions, StartOptions, door};
use crate::error::{Context, Result};
use crate::sandbox::{self, Channel, MappedIds, OwnFiles, OwnPlace};
use crate::settings::{self, Settings};

/// What a guard is told of a run that wants to join it.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub version: String,
    pub home: Option<PathBuf>,
    pub settings: Settings,
    pub agent: Option<Agent>,
    pub command: Option<String>,
    pub env: Vec<(OsString, OsString)>,
    pub places: Vec<OwnPlace>,
    /// The guard asks for each amendment by its index.
    pub amended: Vec<PathBuf>,
    pub has_hooks: bool,
    pub private_dir: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum FromGuard {
    Amend(usize, String),
    Joined(Result<StartedGuard>),
}

/// The guard's last word to a run.
#[derive(Serialize, Deserialize)]
pub struct Parting {
    pub summary: Summary,
    /// The guard has ended with it.
    pub was_last: bool,
}

/// A run that a guard serves, for as long as this lives. This process is in the guard's namespaces.
pub struct Guarded {
    pub channel: Channel,
    pub serving: StartedGuard,
    /// If this process started the guard.
    child: Option<Pid>,
}

/// With no `command`, the run only shows the past.
pub struct NewRun<'a> {
    pub agent: Option<Agent>,
    pub command: Option<String>,
    pub own_files: OwnFiles,
    pub private_dir: Option<&'a Path>,
}

impl Guarded {
    pub fn begin(settings: &Settings, runtime_dir: PathBuf, run: NewRun<'_>) -> Result<Self> {
        let turn = control::take_turn(&runtime_dir);
        let door = door::knock(&runtime_dir, &settings.workspace);
        if let Some(guarded) = door.map(|door| Self::join(door.into(), settings, &run)).transpose()?.flatten() {
            return sandbox::join_mounts_of(guarded.serving.pid).map(|()| guarded);
        }
        let single_id = sandbox::enter_mount_namespace()? == MappedIds::Own;
        let first = RunOptions::here(run.agent.map(|agent| agent.to_string()), run.command, run.own_files);
        let options = StartOptions { mode: Mode::Run, allow_other: false, single_id, runtime_dir, first };
        let private_dir = run.private_dir.map(Path::to_owned);
        let (guard, serving) =
            serve::fork(settings, (options, turn), |running, run, front| attend(running, run, front, private_dir))?;
        Ok(Self { channel: guard.channel, serving, child: Some(guard.pid) })
    }

    /// `None` if the guard ends first.
    fn join(channel: Channel, settings: &Settings, run: &NewRun<'_>) -> Result<Option<Self>> {
        let OwnFiles { places, amendments, has_hooks, .. } = &run.own_files;
        let request = Request {
            version: env!("CARGO_PKG_VERSION").into(),
            home: settings::home(),
            settings: settings.clone(),
            agent: run.agent,
            command: run.command.clone(),
            env: std::env::vars_os().collect(),
            places: places.clone(),
            amended: amendments.iter().map(|amendment| amendment.file.clone()).collect(),
            has_hooks: *has_hooks,
            private_dir: run.private_dir.map(Path::to_owned),
        };
        let request = serde_json::to_value(request).cannot(|| "describe this run to the guard of the other")?;
        channel.send_file(std::io::stderr().as_fd());
        channel.send(&request);
        while let Some(message) = channel.receive() {
            match message {
                FromGuard::Amend(index, text) => channel.send(&amendments.get(index).and_then(|it| (it.edit)(&text))),
                FromGuard::Joined(serving) => return Ok(Some(Self { channel, serving: serving?, child: None })),
            }
        }
        Ok(None)
    }

    /// `status` is that of the command, if it ended by itself. `None` if the guard has died.
    pub fn end(&self, status: Option<u8>) -> Option<Parting> {
        status.inspect(|status| self.channel.send(status));
        self.channel.hang_up();
        let parting: Option<Parting> = self.channel.receive();
        if let Some(child) = self.child.filter(|_| parting.as_ref().is_none_or(|parting| parting.was_last)) {
            waitpid(Some(child), WaitOptions::empty()).ok();
        }
        parting
    }
}
