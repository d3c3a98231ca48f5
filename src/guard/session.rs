//! One connection to a run, as a handler sees it while it serves a request.

use std::os::fd::BorrowedFd;

use safe_workflow_fs::WsPath;

use super::{Run, Workspace};
use crate::api::{Denied, Event, PathArgument, Role, RunId};
use crate::checks::Audience;
use crate::error::{Code, Error, Result};
use crate::events::SessionId;
use crate::process::Peer;
use crate::roster::RunKey;
use crate::text::JsonPath;

const OUTSIDE: &str =
    "If it is needed, tell the person, who can do it from a terminal of their own, outside the agent.";

pub struct Session<'a> {
    run: &'a Run,
    id: SessionId,
    peer: Peer,
    /// `None` if the request was made in this process.
    socket: Option<BorrowedFd<'a>>,
    emit: &'a dyn Fn(Event),
    /// The host's id of the tool call that makes the request.
    call_id: Option<String>,
    /// Whether the request said which run it is for.
    names_its_run: bool,
}

impl<'a> Session<'a> {
    pub fn new(
        run: &'a Run,
        id: SessionId,
        peer: Peer,
        socket: Option<BorrowedFd<'a>>,
        emit: &'a dyn Fn(Event),
    ) -> Self {
        Self { run, id, peer, socket, emit, call_id: None, names_its_run: false }
    }

    pub fn naming_its_run(&self, names_its_run: bool) -> Self {
        Self { names_its_run, peer: self.peer.clone(), call_id: self.call_id(), ..*self }
    }

    /// The run that is meant, unless the operator has left that open.
    pub fn meant_run(&self) -> Option<RunId> {
        self.run.id().filter(|_| self.names_its_run || !self.is_operator())
    }

    /// The one run whose questions the sender sees, unless it is the operator, who sees all.
    pub fn only(&self) -> Option<RunKey> {
        (!self.is_operator()).then(|| self.run.key())
    }

    /// The same session, for a request that is the agent's whoever sends it.
    pub fn as_agent(&self, call_id: Option<String>, emit: &'a dyn Fn(Event)) -> Self {
        Self { peer: Peer { role: Role::Agent, ..self.peer.clone() }, call_id, emit, ..*self }
    }

    pub fn run(&self) -> &'a Run {
        self.run
    }

    pub fn workspace(&self) -> &'a Workspace {
        self.run.workspace()
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    pub fn call_id(&self) -> Option<String> {
        self.call_id.clone()
    }

    pub fn emit(&self, event: Event) {
        (self.emit)(event);
    }

    pub fn audience(&self) -> Audience<'a> {
        Audience { socket: self.socket, guard_ending: self.run.ending(), emit: self.emit }
    }

    pub fn is_operator(&self) -> bool {
        self.peer.role == Role::Operator
    }

    /// The host only relays answers: in all else it is the agent.
    pub fn actor(&self) -> Role {
        if self.is_operator() { Role::Operator } else { Role::Agent }
    }

    /// `doing` completes "only the operator can …".
    pub fn require_operator(&self, doing: &str) -> Result<()> {
        let denied = || Error::new(Code::Denied, format!("only the operator can {doing}"), OUTSIDE);
        self.is_operator().then_some(()).ok_or_else(denied)
    }

    pub fn require_person(&self, doing: &str) -> Result<()> {
        if self.peer.role == Role::Host { Ok(()) } else { self.require_operator(doing) }
    }

    pub fn paths(&self, arguments: &[PathArgument]) -> Result<Vec<WsPath>> {
        arguments.iter().map(|argument| super::workspace::path_of(argument, self.workspace().path())).collect()
    }

    /// Logs that the request was refused, over `path` if it is about one.
    pub fn log_denied(&self, path: Option<JsonPath>, op: &str, rule: &str) {
        let (path, Peer { pid, process, .. }) = (path.unwrap_or((&WsPath::root()).into()), self.peer.clone());
        let run = self.run.grants().named_run();
        self.workspace().events().log(Denied { path, op: op.into(), rule: rule.into(), pid, process, lift: None, run });
    }
}
