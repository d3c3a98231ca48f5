//! From a request to the guard's method for it.

use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value};

use super::protocol::{
    self, Banner, CheckpointsReply, Event, HelloReply, LIMITS, LogHeadReply, Message, Request, Role,
};
use super::running::clear_dead_mount;
use crate::api::{AuditHead, Checked, Reclaimed};
use crate::error::{Code, Context, Error, Result};
use crate::guard::{Guard, Peer, Session, no_guard, vacant};
use crate::settings::{Overrides, Settings};

/// The result, with `key` naming what it answers.
pub fn reply(key: &str, name: &str, result: impl Serialize) -> Result<Value> {
    let mut line = Map::from_iter([(key.to_owned(), name.into())]);
    if let Value::Object(fields) = serde_json::to_value(result).cannot(|| "write the result")? {
        line.extend(fields);
    }
    Ok(line.into())
}

/// Serves what needs nothing of the connection itself.
pub fn dispatch(guard: &Guard, session: Session<'_>, Message { request, call }: Message) -> Result<Value> {
    let (key, name) = (if call.is_some() { "action" } else { "op" }, request.name());
    let emit = session.emit;
    let wants_events = call.as_ref().is_some_and(|call| call.wants_events);
    let emit_for_call = |event: Event| {
        if wants_events && !matches!(event, Event::Output { .. }) {
            emit(event);
        }
    };
    let mut session = Session { ..session };
    if call.is_some() || request.is_for_a_model() {
        guard.settle_roles();
        session.peer.role = Role::Agent;
    }
    if let Some(call) = call {
        if call.call_id.is_some() {
            guard.note_tool();
        }
        let acts = matches!(&request, Request::Verify(_) | Request::Restore(protocol::Restore { dry_run: false, .. }));
        if call.read_only && acts {
            let message = format!("{name} can change files, and the harness is in a read-only mode");
            return Err(Error::new(Code::Denied, message, "Ask the person to leave the read-only mode."));
        }
        session = Session { emit: &emit_for_call, call_id: call.call_id, ..session };
    }
    match request {
        Request::Start(op) => reply(key, name, guard.start(&session, &op)?),
        Request::Status(_) => reply(key, name, guard.status(&session)?),
        Request::TakeCheckpoint(op) => reply(key, name, guard.checkpoint(&op)?),
        Request::Restore(op) => reply(key, name, guard.restore(&session, &op)?),
        Request::Verify(op) => reply(key, name, guard.verify(&session, &op)?),
        Request::Close(op) => reply(key, name, guard.close(&session, &op)?),
        Request::Diff(op) => reply(key, name, guard.diff(&session, &op)?),
        Request::Amend(op) => reply(key, name, guard.amend(&session, op)?),
        Request::Hello(_) => reply(key, name, hello(guard, session.peer.role)),
        Request::Checkpoints(op) => reply(key, name, guard.checkpoints(&session, &op)?),
        Request::Gc(op) => reply(key, name, guard.gc(&session, &op)?),
        Request::Fsck(_) => reply(key, name, guard.fsck(&session)?),
        Request::Why(op) => reply(key, name, guard.why(&session, &op)?),
        Request::Report(op) => reply(key, name, guard.report(&op)?),
        Request::LogHead(_) => reply(key, name, guard.log_head()?),
        Request::Pending(_) => reply(key, name, guard.pending(&session)?),
        Request::Answer(op) => reply(key, name, guard.answer(&session, &op)?),
        Request::BeforeTool(op) => {
            reply(key, name, guard.before_tool(&Session { call_id: op.call_id.clone(), ..session }, &op)?)
        }
        Request::AfterTool(op) => reply(key, name, guard.after_tool(&op)),
        Request::SessionEvent(op) => reply(key, name, guard.session_event(&op)),
        Request::Subscribe(_) | Request::Show(_) | Request::Stop(_) | Request::ClaimHost(_) | Request::Call(_) => {
            Err(Error::new(Code::InvalidArgument, format!("{name} needs a subscribed connection"), "Subscribe first."))
        }
    }
}

pub fn hello(guard: &Guard, role: Role) -> HelloReply {
    HelloReply {
        mode: guard.mode(),
        agent: guard.agent().map(String::from),
        fuse_requests: guard.fuse_requests(),
        ..introduction(&guard.settings(), role, guard.banner())
    }
}

fn introduction(settings: &Settings, role: Role, banner: Banner) -> HelloReply {
    HelloReply {
        version: env!("CARGO_PKG_VERSION").into(),
        workspace: settings.workspace.to_string_lossy().into_owned(),
        role,
        mode: None,
        agent: None,
        pid: std::process::id(),
        state_dir_name: settings.state_dir_name.clone(),
        limits: LIMITS,
        banner,
        tool: protocol::tool(),
        fuse_requests: 0,
    }
}

/// Serves one request of the operator's in this process, holding the store for as long as that takes.
pub fn unguarded(workspace: &Path, message: Message, on_event: &mut dyn FnMut(Event)) -> Result<Value> {
    use Request::*;
    let needs_a_guard = matches!(
        message.request,
        Verify(_)
            | Pending(_)
            | Answer(_)
            | Subscribe(_)
            | Show(_)
            | Stop(_)
            | ClaimHost(_)
            | BeforeTool(_)
            | AfterTool(_)
            | SessionEvent(_)
    );
    if needs_a_guard || message.call.is_some() {
        return Err(no_guard(workspace));
    }
    clear_dead_mount(workspace)?;
    if let Some(mount) = safe_workflow_fuse::mounted_at(workspace) {
        let message =
            format!("{} is guarded, but its socket {} cannot be reached", workspace.display(), mount.source.display());
        return Err(Error::new(Code::NoGuard, message, "Run this as the guard's own user, outside any sandbox."));
    }
    let settings = Settings::load(workspace, &Overrides::default())?;
    let name = message.request.name();
    match &message.request {
        _ if !vacant::is_vacant(&settings) => {}
        Hello(_) => return reply("op", name, introduction(&settings, Role::Operator, vacant::banner(&settings))),
        Status(_) => return reply("op", name, vacant::status(&settings)),
        Why(op) => return reply("op", name, vacant::why(&settings, op)?),
        Checkpoints(_) => return reply("op", name, CheckpointsReply::default()),
        Gc(_) => return reply("op", name, Reclaimed::default()),
        Fsck(_) => return reply("op", name, Checked::default()),
        LogHead(_) => return reply("op", name, LogHeadReply { head: AuditHead::default(), journal: None }),
        Start(op) => drop(vacant::draft(op, &settings)?),
        Restore(_) | Diff(_) => return Err(vacant::no_history()),
        Close(_) | Amend(_) | Report(_) => return Err(vacant::no_contract()),
        _ => {}
    }
    let guard = Guard::open(workspace, settings)?;
    let on_event = std::cell::RefCell::new(on_event);
    let session = Session {
        peer: Peer::this_process(),
        hangup: None,
        emit: &|event| on_event.borrow_mut()(event),
        call_id: None,
    };
    let result = dispatch(&guard, session, message);
    let released = guard.release();
    result.and_then(|result| released.map(|()| result))
}
