//! Listens on the socket, and gives each connection a thread.
//!
//! The operator's connections and each run's are counted apart, so that an agent cannot lock another out. When
//! a run's are used up, one that has long been silent makes room; otherwise the newcomer is refused at once.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags};

use super::connection::{Connection, Wire};
use super::protocol::{ErrorReply, LIMITS, Role};
use super::{Stopper, peer};
use crate::error::{Code, Context, Error, Result};
use crate::events::SessionId;
use crate::guard::{Run, Workspace};
use crate::latch::Latch;
use crate::roster::RunKey;

pub const STALL: Duration = Duration::from_secs(LIMITS.stall_seconds);

pub struct ControlServer {
    connections: Arc<Connections>,
    socket: PathBuf,
    acceptor: Option<JoinHandle<()>>,
}

pub struct Connections {
    workspace: Arc<Workspace>,
    stopper: Stopper,
    stop_senders: Mutex<Vec<Arc<Wire>>>,
    slots: Mutex<BTreeMap<SessionId, Slot>>,
    slot_changed: Condvar,
    closing: Latch,
}

struct Slot {
    wire: Arc<Wire>,
    /// `None` for the operator.
    run: Option<RunKey>,
    state: SlotState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotState {
    Serving,
    SilentSince(Instant),
    Subscribed,
}

/// Replaces whatever is at `socket`.
pub fn listen(socket: &Path, for_everyone: bool) -> Result<UnixListener> {
    let doing = || format!("listen on {}", socket.display());
    // Nobody can connect to it under this name before its mode is right.
    let unpublished =
        socket.with_extension(format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)));
    let listener = UnixListener::bind(&unpublished).cannot(doing)?;
    let mode = PermissionsExt::from_mode(if for_everyone { 0o666 } else { 0o600 });
    std::fs::set_permissions(&unpublished, mode).and_then(|()| std::fs::rename(&unpublished, socket)).cannot(doing)?;
    Ok(listener)
}

impl ControlServer {
    /// The caller holds the store, so whatever is at `socket` is a dead guard's.
    pub fn start(socket: &Path, for_everyone: bool, workspace: Arc<Workspace>, stopper: Stopper) -> Result<Self> {
        let doing = || format!("listen on {}", socket.display());
        let listener = listen(socket, for_everyone)?;
        listener.set_nonblocking(true).cannot(doing)?;

        let connections = Arc::new(Connections {
            workspace,
            stopper,
            stop_senders: Mutex::default(),
            slots: Mutex::default(),
            slot_changed: Condvar::new(),
            closing: Latch::new()?,
        });
        let accepting = Arc::clone(&connections);
        let acceptor = std::thread::Builder::new().name("control".into()).spawn(move || accepting.accept(&listener));
        Ok(Self { connections, socket: socket.to_owned(), acceptor: Some(acceptor.cannot(doing)?) })
    }

    /// Takes no more requests, and gives those in progress time to be answered. Returns those who sent `stop`.
    pub fn close(&mut self) -> Vec<Arc<Wire>> {
        let Some(acceptor) = self.acceptor.take() else { return Vec::new() };
        self.connections.closing.set();
        acceptor.join().ok();
        std::fs::remove_file(&self.socket).ok();
        self.hang_up(None);
        std::mem::take(&mut self.connections.stop_senders.lock())
    }

    /// Ends the connections of `only` one run, or else all, once their requests are answered.
    pub fn hang_up(&self, only: Option<RunKey>) {
        let (deadline, is_meant) = (Instant::now() + STALL, |slot: &&Slot| only.is_none() || slot.run == only);
        let mut slots = self.connections.slots.lock();
        loop {
            for slot in slots.values().filter(is_meant).filter(|slot| slot.state != SlotState::Serving) {
                slot.wire.hang_up();
            }
            let is_done = slots.values().find(is_meant).is_none();
            if is_done || self.connections.slot_changed.wait_until(&mut slots, deadline).timed_out() {
                break;
            }
        }
        slots.values().filter(is_meant).for_each(|slot| slot.wire.hang_up());
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        self.close();
    }
}

impl Connections {
    pub fn workspace(&self) -> &Arc<Workspace> {
        &self.workspace
    }

    /// The run in which the process `pid` is, or for which it started the guard.
    fn run_of(&self, pid: u32, is_operator: bool) -> Result<Option<Arc<Run>>> {
        let runs = self.workspace.runs();
        let only = || runs.all().pop().filter(|_| !runs.roster().is_shared() && !is_operator);
        match only().or_else(|| runs.of_process(pid)) {
            None if !is_operator => {
                Err(Error::new(Code::Denied, "this process is in none of the guard's runs", "Send it from inside one."))
            }
            run => Ok(run),
        }
    }

    /// `sender` is answered once the guard has ended.
    pub fn stop_guard(&self, sender: Arc<Wire>) {
        self.stop_senders.lock().push(sender);
        self.stopper.stop();
    }

    fn accept(self: Arc<Self>, listener: &UnixListener) {
        for id in (1..).map(SessionId) {
            let mut waits = [PollFd::new(listener, PollFlags::IN), PollFd::new(&self.closing, PollFlags::IN)];
            rustix::event::poll(&mut waits, None).ok();
            if self.closing.is_set() {
                return;
            }
            match listener.accept() {
                Ok((stream, _)) => self.admit(id, stream),
                Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => {}
                // Out of descriptors: the client stays in the backlog until one is free.
                Err(_) => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }

    fn admit(self: &Arc<Self>, id: SessionId, stream: UnixStream) {
        let Ok(peer) = peer::identify(&stream, self.workspace.runs()) else { return };
        let Ok(wire) = Wire::new(stream).map(Arc::new) else { return };
        let is_operator = peer.role == Role::Operator;
        let take_slot = |run: Option<Arc<Run>>| {
            self.take_slot(id, &wire, run.as_ref().filter(|_| !is_operator).map(|run| run.key())).map(|()| run)
        };
        let run = match self.run_of(peer.pid, is_operator).and_then(take_slot) {
            Ok(run) => run,
            Err(error) => return wire.send(&ErrorReply { error }),
        };
        let connection = Connection::new(id, Arc::clone(self), wire, peer, run);
        // If there is no thread, dropping the connection frees its slot.
        std::thread::Builder::new().name("client".into()).spawn(move || connection.serve()).ok();
    }

    fn take_slot(&self, id: SessionId, wire: &Arc<Wire>, run: Option<RunKey>) -> Result<()> {
        let most = if run.is_none() { LIMITS.operator_connections } else { LIMITS.agent_connections };
        let mut slots = self.slots.lock();
        let alike = || slots.iter().filter(|(_, slot)| slot.run == run);
        if alike().count() >= most {
            let has_stalled = |slot: &Slot| matches!(slot.state, SlotState::SilentSince(at) if at.elapsed() > STALL);
            let Some(oldest) = alike().find(|(_, slot)| has_stalled(slot)).map(|(id, _)| *id) else {
                let message = format!("the guard has {most} such connections open, which is its limit");
                return Err(Error::new(Code::LimitExceeded, message, "Close one, or try again shortly."));
            };
            slots.remove(&oldest).inspect(|slot| slot.wire.hang_up());
        }
        slots.insert(id, Slot { wire: Arc::clone(wire), run, state: SlotState::SilentSince(Instant::now()) });
        Ok(())
    }

    pub fn note(&self, id: SessionId, state: SlotState) {
        if let Some(slot) = self.slots.lock().get_mut(&id) {
            slot.state = state;
        }
        self.slot_changed.notify_all();
    }

    pub fn free_slot(&self, id: SessionId) {
        self.slots.lock().remove(&id);
        self.slot_changed.notify_all();
    }
}
