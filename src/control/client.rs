//! Carries requests to a workspace's guard: over its socket, or into this process when none runs.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::protocol::{self, Event, Op, RunId, Tag, Tagged};
use super::{locate, service};
use crate::error::{Code, Error, Result};
use crate::guard::no_guard;

pub struct Client {
    workspace: PathBuf,
    /// `None` when no guard runs. The store is then held for each request, and not between them.
    link: Option<BufReader<UnixStream>>,
    /// A subscription's events that arrived while a result was awaited.
    backlog: VecDeque<Event>,
    run: Option<RunId>,
}

/// What tells an error, an event and a result apart. The rest of a line is skipped, and so takes no memory.
#[derive(Deserialize)]
struct LineKind {
    error: Option<Error>,
    event: Option<IgnoredAny>,
}

/// Ends a [`Client`]'s connection from another thread. The guard then cancels what it was doing for it.
pub struct Canceller(Option<UnixStream>);

impl Canceller {
    /// It becomes readable when the guard ends, unless a request is under way.
    pub fn socket(&self) -> Option<&UnixStream> {
        self.0.as_ref()
    }

    pub fn cancel(&self) {
        if let Some(stream) = &self.0 {
            // It fails only if the connection has ended already.
            stream.shutdown(Shutdown::Both).ok();
        }
    }
}

impl Client {
    /// Fails with [`Code::NoGuard`], and the fix, if none runs.
    pub fn connect(workspace: &Path) -> Result<Self> {
        let client = Self::connect_or_open(workspace)?;
        if client.is_guarded() { Ok(client) } else { Err(no_guard(workspace)) }
    }

    /// With no guard, what needs one (`verify`, tool calls, `subscribe`, `stop`) fails with [`Code::NoGuard`].
    pub fn connect_or_open(workspace: &Path) -> Result<Self> {
        let link = locate::connect(workspace)?.map(BufReader::new);
        Ok(Self { workspace: workspace.to_owned(), link, backlog: VecDeque::new(), run: None })
    }

    /// Its requests say that they are for this run.
    pub fn for_run(self, run: Option<RunId>) -> Self {
        Self { run, ..self }
    }

    pub fn is_guarded(&self) -> bool {
        self.link.is_some()
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(self.link.as_ref().and_then(|link| link.get_ref().try_clone().ok()))
    }

    pub fn send<O: Op>(&mut self, op: &O) -> Result<O::Reply> {
        self.send_with(op, &mut |_| {})
    }

    /// `on_event` gets this request's events. A subscription's are kept for [`Client::next_event`].
    pub fn send_with<O: Op>(&mut self, op: &O, on_event: &mut dyn FnMut(Event)) -> Result<O::Reply> {
        let mut request = serde_json::to_value(Tagged { tag: Tag::Op(O::NAME), body: op }).map_err(garbled)?;
        self.run.into_iter().for_each(|run| request["for"] = run.to_string().into());
        serde_json::from_slice(&self.exchange(request, on_event)?).map_err(garbled)
    }

    /// One `safe_workflow` call, as the agent whoever sends it.
    pub fn call(&mut self, arguments: Value, on_event: &mut dyn FnMut(Event)) -> Result<Value> {
        self.send_with(&protocol::Call { arguments, ..Default::default() }, on_event)
    }

    /// Returns the line that holds the result.
    fn exchange(&mut self, request: Value, on_event: &mut dyn FnMut(Event)) -> Result<Vec<u8>> {
        let Some(link) = &mut self.link else {
            let message = protocol::parse_value(request)?;
            let result = Tagged { tag: message.tag(), body: service::unguarded(&self.workspace, message, on_event)? };
            return serde_json::to_vec(&result).map_err(garbled);
        };
        // A guard that refuses the connection, or a line for its length, says why before it hangs up.
        link.get_mut().write_all(format!("{request}\n").as_bytes()).ok();
        loop {
            let line = self.read().ok_or_else(|| self.ended())?;
            let event = match serde_json::from_slice(&line).map_err(garbled)? {
                LineKind { error: Some(error), .. } => return Err(error),
                LineKind { event: None, .. } => return Ok(line),
                _ => serde_json::from_slice(&line),
            };
            match event {
                Ok(event @ (Event::Question { .. } | Event::Answered { .. } | Event::Activity)) => {
                    self.backlog.push_back(event);
                }
                Ok(event) => on_event(event),
                // A later guard may know more events.
                Err(_) => {}
            }
        }
    }

    /// After [`protocol::Subscribe`], waits for the next event. `None` once the guard has ended.
    pub fn next_event(&mut self) -> Option<Event> {
        while self.backlog.is_empty() {
            let line = self.read()?;
            self.backlog.extend(serde_json::from_slice(&line).ok());
        }
        self.backlog.pop_front()
    }

    fn read(&mut self) -> Option<Vec<u8>> {
        let mut line = Vec::new();
        self.link.as_mut()?.read_until(b'\n', &mut line).ok()?;
        line.ends_with(b"\n").then_some(line)
    }

    fn ended(&self) -> Error {
        let message = format!("the guard of {} ended before it answered", self.workspace.display());
        Error { message, ..no_guard(&self.workspace) }
    }
}

fn garbled(cause: serde_json::Error) -> Error {
    let message = format!("the guard and this command do not understand each other: {cause}");
    Error::new(Code::Unsupported, message, "Use the same version of safe-workflow for both.")
}
