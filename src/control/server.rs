//! Listens on the socket, and gives each connection a thread.
//!
//! The operator's connections and the agents' are counted apart, so that an agent cannot lock the operator out. When
//! the agents' are used up, one that has long been silent makes room; otherwise the newcomer is refused at once.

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
use crate::guard::Run;
use crate::latch::Latch;

pub const STALL: Duration = Duration::from_secs(LIMITS.stall_seconds);

pub struct ControlServer {
    connections: Arc<Connections>,
    socket: PathBuf,
    acceptor: Option<JoinHandle<()>>,
}

pub struct Connections {
    run: Arc<Run>,
    stopper: Stopper,
    stop_senders: Mutex<Vec<Arc<Wire>>>,
    slots: Mutex<BTreeMap<SessionId, Slot>>,
    slot_changed: Condvar,
    closing: Latch,
}

struct Slot {
    wire: Arc<Wire>,
    is_operator: bool,
    state: SlotState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SlotState {
    Serving,
    SilentSince(Instant),
    Subscribed,
}

impl ControlServer {
    /// The caller holds the store, so whatever is at `socket` is a dead guard's.
    pub fn start(socket: &Path, for_everyone: bool, run: Arc<Run>, stopper: Stopper) -> Result<Self> {
        let doing = || format!("listen on {}", socket.display());
        // Nobody can connect to it under this name before its mode is right.
        let unpublished =
            socket.with_extension(format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)));
        let listener = UnixListener::bind(&unpublished).cannot(doing)?;
        let mode = PermissionsExt::from_mode(if for_everyone { 0o666 } else { 0o600 });
        std::fs::set_permissions(&unpublished, mode)
            .and_then(|()| std::fs::rename(&unpublished, socket))
            .cannot(doing)?;
        listener.set_nonblocking(true).cannot(doing)?;

        let connections = Arc::new(Connections {
            run,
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
        let deadline = Instant::now() + STALL;
        let mut slots = self.connections.slots.lock();
        loop {
            for slot in slots.values().filter(|slot| slot.state != SlotState::Serving) {
                slot.wire.hang_up();
            }
            if slots.is_empty() || self.connections.slot_changed.wait_until(&mut slots, deadline).timed_out() {
                break;
            }
        }
        slots.values().for_each(|slot| slot.wire.hang_up());
        std::mem::take(&mut self.connections.stop_senders.lock())
    }
}

impl Drop for ControlServer {
    fn drop(&mut self) {
        self.close();
    }
}

impl Connections {
    pub fn run(&self) -> &Run {
        &self.run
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
        let Ok(peer) = peer::identify(&stream, self.run.hosts()) else { return };
        let Ok(wire) = Wire::new(stream).map(Arc::new) else { return };
        if let Err(error) = self.take_slot(id, &wire, peer.role == Role::Operator) {
            wire.send(&ErrorReply { error });
            return;
        }
        let connection = Connection::new(id, Arc::clone(self), wire, peer);
        // If there is no thread, dropping the connection frees its slot.
        std::thread::Builder::new().name("client".into()).spawn(move || connection.serve()).ok();
    }

    fn take_slot(&self, id: SessionId, wire: &Arc<Wire>, is_operator: bool) -> Result<()> {
        let most = if is_operator { LIMITS.operator_connections } else { LIMITS.agent_connections };
        let mut slots = self.slots.lock();
        let alike = || slots.iter().filter(|(_, slot)| slot.is_operator == is_operator);
        if alike().count() >= most {
            let has_stalled = |slot: &Slot| matches!(slot.state, SlotState::SilentSince(at) if at.elapsed() > STALL);
            let Some(oldest) = alike().find(|(_, slot)| has_stalled(slot)).map(|(id, _)| *id) else {
                let message = format!("the guard has {most} such connections open, which is its limit");
                return Err(Error::new(Code::LimitExceeded, message, "Close one, or try again shortly."));
            };
            slots.remove(&oldest).inspect(|slot| slot.wire.hang_up());
        }
        slots.insert(id, Slot { wire: Arc::clone(wire), is_operator, state: SlotState::SilentSince(Instant::now()) });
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
