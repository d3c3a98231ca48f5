//! The host: the agent's own program, when it may relay a person's answers.
//!
//! The agent's shell has the host's uid and environment, so neither proves anything. Under `run` the role goes to the
//! first to ask, before any tool has run and so before the agent has a process. Under `mount` it takes the operator's
//! own process, whose descendants are agents from then on.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use clap::ValueEnum;
use parking_lot::Mutex;

use super::{Run, Session};
use crate::api::{ClaimHost, LogEvent, Mode};
use crate::error::{Code, Error, Result};
use crate::events::SessionId;
use crate::process::ProcessId;
use crate::settings::{ApprovalMode, Settings};

#[derive(Default)]
pub struct Hosts {
    /// Every process that has been one, and may still have children.
    processes: Mutex<Vec<ProcessId>>,
    /// Whether it is too late to claim the role under `run`.
    are_claims_closed: AtomicBool,
}

impl Hosts {
    pub fn includes(&self, process: ProcessId) -> bool {
        self.processes.lock().contains(&process)
    }

    /// Call this once the agent acts. Returns whether they were still open.
    pub fn close_claims(&self) -> bool {
        !self.are_claims_closed.swap(true, SeqCst)
    }

    fn add(&self, process: Option<ProcessId>) {
        let mut processes = self.processes.lock();
        processes.retain(|known| known.is_alive());
        processes.extend(process);
    }
}

/// What a host asks for while it is connected.
#[derive(Clone, PartialEq)]
pub struct HostSettings {
    approval_mode: Option<ApprovalMode>,
    auto_checkpoint: bool,
    mutating_tools: Vec<String>,
}

impl HostSettings {
    pub fn tighten(mut settings: Settings, host: &Self) -> Settings {
        let modes = [Some(settings.approval_mode), host.approval_mode];
        let strictest = [ApprovalMode::Deny, ApprovalMode::Ask].into_iter().find(|mode| modes.contains(&Some(*mode)));
        settings.approval_mode = strictest.unwrap_or(ApprovalMode::Allow);
        settings.auto_checkpoint |= host.auto_checkpoint;
        settings.mutating_tools.extend_from_slice(&host.mutating_tools);
        settings
    }
}

/// Returns a sentence for each setting that was not taken.
pub fn claim(session: &Session<'_>, op: ClaimHost) -> Result<Vec<String>> {
    let (run, peer) = (session.run(), session.peer());
    let approval_mode = op.approval_mode.as_deref().map(|text| ApprovalMode::from_str(text.trim(), true)).transpose();
    let approval_mode = approval_mode.map_err(|_| {
        Error::new(Code::InvalidArgument, "approvalMode: expected ask, allow or deny", "Correct the plugin's settings.")
    })?;
    let fault = match run.start().map(|start| (start.mode, start.agent.as_deref())) {
        Some((Mode::Mount, _)) if peer.trusted_as.is_some() => None,
        Some((Mode::Run, agent)) if agent != Some("dsh") => Some("this guard was not started for DSH"),
        Some((Mode::Run, _)) if session.is_operator() => Some("the host of this guard is the command that it runs"),
        Some((Mode::Run, _)) => {
            (!run.hosts().close_claims()).then_some("the role is claimed once, before any tool runs")
        }
        _ => Some("only the operator's own process can be one"),
    };
    if let Some(fault) = fault {
        session.log_denied(None, "claim-host", fault);
        let message = format!("this process cannot be the guard's host: {fault}");
        return Err(Error::new(Code::Denied, message, "Questions wait in the guard's own queue instead."));
    }
    run.hosts().add(peer.trusted_as);
    let mutating_tools = op.mutating_tools.iter().map(|tool| tool.trim().to_owned()).collect();
    let host = HostSettings { approval_mode, auto_checkpoint: op.auto_checkpoint == Some(true), mutating_tools };
    let state = run.update(None, |state| {
        state.hosts.insert(session.id(), host);
        Ok(vec![LogEvent::Host { pid: peer.pid, process: peer.process.clone(), settings: op.clone() }])
    })?;

    let ignored = [
        ("approvalMode", approval_mode.is_some_and(|mode| mode != state.settings.approval_mode)),
        ("autoCheckpoint", op.auto_checkpoint.is_some_and(|on| on != state.settings.auto_checkpoint)),
        ("stateDirName", op.state_dir_name.is_some_and(|name| name != state.settings.state_dir_name)),
    ];
    let sentence = |(name, _)| format!("The plugin's {name} is ignored: the guard's own setting holds.");
    Ok(ignored.into_iter().filter(|(_, is_ignored)| *is_ignored).map(sentence).collect())
}

/// A session has ended. If it was a host's, its settings go, unless the rules no longer compile without them.
pub fn release(run: &Run, session: SessionId) {
    if run.state().hosts.contains_key(&session) && !run.ending().is_set() {
        let forget = |state: &mut super::run::RunState| {
            state.hosts.remove(&session);
            Ok(Vec::new())
        };
        run.update(None, forget).ok();
    }
}
