//! The host: the harness's own process, which may relay a person's answers.
//!
//! The agent's shell has the host's uid and environment, so neither proves anything. Under `run` the role goes to the
//! first to ask, before any tool has run and so before the agent has a process. Under `mount` it takes the operator's
//! own process, whose descendants are agents from then on.

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde_json::json;

use super::process::Identity;
use super::{Guard, Session};
use crate::api::{ClaimHost, Mode};
use crate::error::{Code, Error, Result};
use crate::settings::{ApprovalMode, Settings};
use crate::workflow::Viewer;

#[derive(Default)]
pub struct Hosts {
    /// Every process that has been one, and may still have children.
    processes: Vec<Identity>,
    connected: BTreeMap<Viewer, Tightening>,
    /// Whether it is too late to claim the role under `run`.
    is_settled: bool,
    has_run_a_tool: bool,
}

struct Tightening {
    approval_mode: Option<ApprovalMode>,
    auto_checkpoint: bool,
    mutating_tools: Vec<String>,
}

impl Hosts {
    pub fn tighten(&self, operator: &Settings) -> Settings {
        let mut settings = operator.clone();
        for host in self.connected.values() {
            let mode = host.approval_mode.filter(|mode| strictness(*mode) > strictness(settings.approval_mode));
            settings.approval_mode = mode.unwrap_or(settings.approval_mode);
            settings.auto_checkpoint |= host.auto_checkpoint;
            settings.mutating_tools.extend_from_slice(&host.mutating_tools);
        }
        settings
    }
}

fn strictness(mode: ApprovalMode) -> u8 {
    match mode {
        ApprovalMode::Allow => 0,
        ApprovalMode::Ask => 1,
        ApprovalMode::Deny => 2,
    }
}

impl Guard {
    pub fn is_host(&self, process: Identity) -> bool {
        self.hosts.lock().processes.contains(&process)
    }

    /// The agent is acting.
    pub fn settle_roles(&self) {
        self.hosts.lock().is_settled = true;
    }

    /// A harness is about to run a tool. What it tried before the first, such as reading `.env` as it started, is
    /// nothing that the model did.
    pub fn note_tool(&self) {
        if !std::mem::replace(&mut self.hosts.lock().has_run_a_tool, true) {
            self.monitor.refusals.lock().take_unreported(0);
        }
    }

    /// Returns a sentence for each setting that was not taken.
    pub fn claim_host(&self, session: &Session<'_>, viewer: Viewer, op: &ClaimHost) -> Result<Vec<String>> {
        let approval_mode =
            op.approval_mode.as_deref().map(|text| ApprovalMode::from_str(text.trim(), true)).transpose();
        let approval_mode = approval_mode.map_err(|_| {
            Error::new(
                Code::InvalidArgument,
                "approvalMode: expected ask, allow or deny",
                "Correct the plugin's settings.",
            )
        })?;
        let mut state = self.state.lock();
        let mut hosts = self.hosts.lock();
        let fault = match self.mode() {
            Some(Mode::Mount) if session.peer.trusted_as.is_some() => None,
            Some(Mode::Run) if self.agent() != Some("dsh") => Some("this guard was not started for DSH"),
            Some(Mode::Run) if session.is_operator() => Some("the host of this guard is the command that it runs"),
            Some(Mode::Run) if hosts.is_settled => Some("the role is claimed once, before any tool runs"),
            Some(Mode::Run) => None,
            _ => Some("only the operator's own process can be one"),
        };
        if let Some(fault) = fault {
            self.monitor.refuse_request(&session.peer, "claim-host", fault);
            let message = format!("this process cannot be the guard's host: {fault}");
            return Err(Error::new(Code::Denied, message, "Questions wait in the guard's own queue instead."));
        }
        hosts.is_settled = true;
        hosts.processes.retain(|process| process.is_alive());
        hosts.processes.extend(session.peer.trusted_as);
        let mutating_tools = op.mutating_tools.iter().map(|tool| tool.trim().to_owned()).collect();
        hosts.connected.insert(
            viewer,
            Tightening { approval_mode, auto_checkpoint: op.auto_checkpoint == Some(true), mutating_tools },
        );
        drop(hosts);
        let next = state.clone();
        self.commit(&mut state, next)?;
        self.monitor.log("host", json!({ "pid": session.peer.pid, "process": session.peer.process, "settings": op }));

        let settings = &state.settings;
        let ignored = [
            ("approvalMode", approval_mode.is_some_and(|mode| mode != settings.approval_mode)),
            ("autoCheckpoint", op.auto_checkpoint.is_some_and(|on| on != settings.auto_checkpoint)),
            ("stateDirName", op.state_dir_name.as_ref().is_some_and(|name| *name != settings.state_dir_name)),
        ];
        let sentence = |(name, _)| format!("The plugin's {name} is ignored: the guard's own setting holds.");
        Ok(ignored.into_iter().filter(|(_, is_ignored)| *is_ignored).map(sentence).collect())
    }

    pub(super) fn release_host(&self, viewer: Viewer) {
        if self.hosts.lock().connected.remove(&viewer).is_some() && !self.ending.is_set() {
            let mut state = self.state.lock();
            let next = state.clone();
            // These rules compiled before the host came. Failing that, its stricter ones stay.
            self.commit(&mut state, next).ok();
        }
    }
}
