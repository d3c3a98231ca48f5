//! One client: reads a line, has it served, writes the result.
//!
//! Only this connection's threads ever wait on its client, and never for longer than [`STALL`] once a line has begun.
//! A client that closes only its sending side still gets its results; one that closes both has cancelled.

use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Select, TryRecvError};
use parking_lot::Mutex;
use serde::Serialize;

use super::protocol::{
    self, ClaimHostReply, Done, ErrorReply, Event, LIMITS, Message, Mode, Reply, Request, Role, Tagged,
};
use super::server::{Connections, STALL, SlotState};
use super::service;
use crate::error::{Code, Context, Error, Result};
use crate::events::SessionId;
use crate::guard::runs::{self, Purpose, Runs};
use crate::guard::{Run, Session, hosts, no_guard};
use crate::process::Peer;
use crate::settings::Settings;

/// A socket whose lines are written whole, by any thread.
pub struct Wire {
    stream: UnixStream,
    /// Held while writing. Inside are the subscription's events, if there is one.
    writing: Mutex<Option<Receiver<Event>>>,
}

impl Wire {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_write_timeout(Some(STALL))?;
        Ok(Self { stream, writing: Mutex::new(None) })
    }

    /// Events that were raised before it go first, so any result tells a subscriber that it has had them all.
    pub fn send(&self, line: &impl Serialize) {
        let events = self.writing.lock();
        events.iter().flat_map(Receiver::try_iter).for_each(|event| self.write(&event));
        self.write(line);
    }

    /// Sends events as they come, until the guard drops the subscription.
    fn forward(&self, events: &Receiver<Event>) {
        let mut arrival = Select::new();
        arrival.recv(events);
        loop {
            arrival.ready();
            let _writing = self.writing.lock();
            match events.try_recv() {
                Ok(event) => self.write(&event),
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return self.hang_up(),
            }
        }
    }

    /// A client that does not take it is hung up on.
    fn write(&self, line: &impl Serialize) {
        let mut writer = BufWriter::with_capacity(64 << 10, &self.stream);
        let written = serde_json::to_writer(&mut writer, line).map_err(io::Error::from);
        if written.and_then(|()| writer.write_all(b"\n")).and_then(|()| writer.flush()).is_err() {
            self.hang_up();
        }
    }

    pub fn hang_up(&self) {
        self.stream.shutdown(Shutdown::Both).ok();
    }
}

pub struct Connection {
    id: SessionId,
    connections: Arc<Connections>,
    wire: Arc<Wire>,
    peer: Peer,
    /// The run that the peer is a part of. The operator says with each request, or leaves it open.
    run: Option<Arc<Run>>,
    is_subscribed: bool,
}

impl Connection {
    pub fn new(
        id: SessionId,
        connections: Arc<Connections>,
        wire: Arc<Wire>,
        peer: Peer,
        run: Option<Arc<Run>>,
    ) -> Self {
        Self { id, connections, wire, peer, run, is_subscribed: false }
    }

    pub fn serve(mut self) {
        let wire = Arc::clone(&self.wire);
        let mut reader = BufReader::new(&wire.stream);
        loop {
            let read = read_line(&mut reader, None).map_err(|error| wire.send(&ErrorReply { error }));
            let Some(mut line) = read.ok().filter(|line| !line.is_empty()) else { return wire.hang_up() };
            let Some(parsed) = protocol::parse_line(&line).transpose() else { continue };
            self.connections.note(self.id, SlotState::Serving);
            let mut is_operator = self.peer.role == Role::Operator;
            let mut reads_history = false;
            let served = parsed.and_then(protocol::parse_value).and_then(|message| {
                is_operator &= !message.is_the_agents();
                reads_history = message.request.reads_history();
                let tag = message.tag();
                let handle = || Ok(self.handle(message)?.map(|body| Tagged { tag, body }));
                catch_unwind(AssertUnwindSafe(handle)).unwrap_or_else(|_| {
                    Err(Error::new(Code::Io, "the guard met an internal fault", "Please report it, with this request."))
                })
            });
            match served {
                Ok(Some(result)) => wire.send(&result),
                Ok(None) => return,
                Err(error) if is_operator => wire.send(&ErrorReply { error }),
                Err(error) => wire.send(&ErrorReply { error: Error { operator_hint: None, ..error } }),
            }
            if reads_history {
                safe_workflow_fuse::release_freed_memory();
            }
            // The rest of a line that was too long is dropped, so that a client that is still writing it reads the refusal.
            let deadline = Instant::now() + STALL;
            while line.len() > LIMITS.request_bytes && !line.ends_with(b"\n") {
                let Ok(rest) = read_line(&mut reader, Some(deadline)) else { return wire.hang_up() };
                line = rest;
            }
            let idle = if self.is_subscribed { SlotState::Subscribed } else { SlotState::SilentSince(Instant::now()) };
            self.connections.note(self.id, idle);
        }
    }

    /// `None` for `stop`, whose result is sent when the guard has ended.
    fn handle(&mut self, message: Message) -> Result<Option<Reply>> {
        let workspace = Arc::clone(self.connections.workspace());
        let own = self.run.clone().filter(|_| message.run.is_none() || self.peer.role != Role::Operator);
        if own.as_ref().is_some_and(|own| message.run.is_some_and(|named| Some(named) != own.id())) {
            return Err(Error::new(Code::Denied, "only the operator can address another run", "Leave out `for`."));
        }
        if let Some(run) = own.map_or_else(|| addressee(workspace.runs(), &message), |own| Ok(Some(own)))? {
            return self.handle_for(&run, message);
        }
        // As when no guard runs.
        let any = workspace.runs().all().pop().ok_or_else(|| no_guard(workspace.path()))?;
        workspace.runs().admitting(|| {
            let purpose = message.run.map_or(Purpose::Work, Purpose::About);
            let run = Arc::new(Run::new(&workspace, Settings::clone(&any.state().operator), purpose)?);
            let result = self.handle_for(&run, message);
            run.leave().and(result)
        })
    }

    fn handle_for(&mut self, run: &Arc<Run>, message: Message) -> Result<Option<Reply>> {
        let (connections, wire, id) = (Arc::clone(&self.connections), Arc::clone(&self.wire), self.id);
        let emit = |event: Event| wire.send(&event);
        let session = Session::new(run, id, self.peer.clone(), Some(wire.stream.as_fd()), &emit);
        let approvals = run.workspace().approvals();
        Ok(Some(match message.request {
            Request::Subscribe(op) => {
                session.require_person("subscribe to the guard's questions")?;
                self.forward(approvals.subscribe(id, session.only(), &op))?;
                Reply::Subscribe(Done {})
            }
            Request::ClaimHost(op) => {
                let ignored = hosts::claim(&session, op)?;
                (self.peer.role, self.run) = (Role::Host, Some(Arc::clone(run)));
                self.forward(approvals.subscribe(id, Some(run.key()), &Default::default()))?;
                Reply::ClaimHost(ClaimHostReply { hello: service::hello(run, Role::Host), ignored })
            }
            Request::Show(op) if self.is_subscribed => {
                Reply::Show(approvals.show(id, session.only(), &op).map(|()| Done {})?)
            }
            Request::Stop(_) => {
                session.require_operator("stop the guard")?;
                if run.mode() != Some(Mode::Mount) {
                    let message = "this guard was started by `run`, and ends with its command";
                    return Err(Error::new(Code::Denied, message, "End that command."));
                }
                connections.stop_guard(Arc::clone(&wire));
                return Ok(None);
            }
            _ => service::dispatch(&session, message)?,
        }))
    }

    /// Events get a thread of their own, so that whoever raises one never waits on a client.
    fn forward(&mut self, events: Option<Receiver<Event>>) -> Result<()> {
        self.is_subscribed = true;
        let Some(events) = events else { return Ok(()) };
        let wire = Arc::clone(&self.wire);
        *wire.writing.lock() = Some(events.clone());
        let forward = move || wire.forward(&events);
        std::thread::Builder::new().name("events".into()).spawn(forward).map(drop).cannot(|| "start a thread")
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_subscribed {
            self.connections.workspace().approvals().unsubscribe(self.id);
            self.run.iter().for_each(|run| hosts::release(run, self.id));
        }
        self.connections.free_slot(self.id);
    }
}

/// The run that a request of the operator's is for. `None` if that is not under way.
fn addressee(runs: &Runs, message: &Message) -> Result<Option<Arc<Run>>> {
    let mut working = runs.working();
    match (message.run, &message.request) {
        (Some(id), _) => return Ok(runs.find(id)),
        (None, Request::Allow(op)) => working.sort_by_cached_key(|run| crate::guard::allow::concern(run, op)),
        (None, request) if request.is_about_a_task() || message.is_the_agents() => {
            if let [first, _, ..] = &working[..] {
                let all = first.workspace().history().timeline(None)?.runs.into_iter();
                let named = all.filter(|it| runs.find(it.id).is_some()).map(|it| (it.id, it.command));
                runs::ambiguous(named, |run| format!("`--for {run}`"))?;
            }
        }
        _ => {}
    }
    Ok(working.pop())
}

/// Empty at the end of the stream. A last line needs no line feed, and one that is too long is cut just past the limit.
fn read_line(reader: &mut BufReader<&UnixStream>, mut deadline: Option<Instant>) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    while line.len() <= LIMITS.request_bytes && !line.ends_with(b"\n") {
        let Some(mut arrived) = fill(reader, deadline) else {
            let message = format!("the request's line was not finished within {} seconds", LIMITS.stall_seconds);
            return Err(Error::new(Code::LimitExceeded, message, "End each request with a line feed."));
        };
        let Ok(taken @ 1..) = arrived.read_until(b'\n', &mut line) else { break };
        reader.consume(taken);
        deadline.get_or_insert(Instant::now() + STALL);
    }
    Ok(line)
}

/// Empty at the end of the stream, and `None` past the deadline.
fn fill<'a>(reader: &'a mut BufReader<&UnixStream>, deadline: Option<Instant>) -> Option<&'a [u8]> {
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // A time-out of zero is an error, and so the deadline.
        reader.get_ref().set_read_timeout(left).ok()?;
        match reader.fill_buf().map(drop).map_err(|cause| cause.kind()) {
            Ok(()) => return Some(reader.buffer()),
            Err(ErrorKind::Interrupted) => {}
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => return None,
            Err(_) => return Some(&[]),
        }
    }
}
