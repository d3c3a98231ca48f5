//! From a request to its handler.

use std::path::Path;

use safe_workflow_fuse::Caches;

use super::protocol::{
    self, Banner, Event, HelloReply, LIMITS, LogHeadReply, Message, PendingReply, Reply, Request, Role,
};
use super::running::clear_dead_mount;
use crate::api::Checked;
use crate::approvals;
use crate::error::{Code, Error, Result};
use crate::events::SessionId;
use crate::guard::runs::Purpose;
use crate::guard::{
    Run, Session, allow, amend, checkpoints, contract, fsck, held, lifecycle, no_contract, no_guard, no_history, past,
    restore, sign, timeline, tools, turns, verify, views,
};
use crate::process::Peer;
use crate::settings::{Overrides, Settings};

/// Serves what needs nothing of the connection itself.
pub fn dispatch(session: &Session<'_>, message: Message) -> Result<Reply> {
    let session = &session.naming_its_run(message.run.is_some());
    message.run.map(|run| session.workspace().history().find(&run.to_string())).transpose()?;
    if !message.is_the_agents() {
        return handle(session, message.request);
    }
    session.run().hosts().close_claims();
    let (request, is_call, call) = (message.request, message.call.is_some(), message.call.unwrap_or_default());
    if is_call {
        turns::note_tool(session.run());
    }
    let acts = matches!(
        &request,
        Request::Verify(_)
            | Request::Bisect(_)
            | Request::Restore(protocol::Restore { dry_run: false, .. })
            | Request::Revert(protocol::Revert { dry_run: false, .. })
    );
    if call.read_only && acts {
        let message = format!("{} can change files, and the harness is in a read-only mode", request.name());
        return Err(Error::new(Code::Denied, message, "Ask the person to leave the read-only mode."));
    }
    let (call_id, wants_events) = match &request {
        Request::BeforeTool(op) => (op.call_id.clone(), true),
        _ => (call.call_id, call.wants_events),
    };
    let emit = |event: Event| {
        if wants_events && !matches!(event, Event::Output { .. }) {
            session.emit(event);
        }
    };
    handle(&session.as_agent(call_id, &emit), request)
}

fn handle(session: &Session<'_>, request: Request) -> Result<Reply> {
    let (run, workspace) = (session.run(), session.workspace());
    Ok(match request {
        Request::Start(op) => Reply::Start(contract::start(session, op)?),
        Request::Status(_) => Reply::Status(views::status(session)?),
        Request::TakeCheckpoint(op) => Reply::TakeCheckpoint(checkpoints::take(run, op)?),
        Request::Restore(op) => Reply::Restore(restore::restore(session, op)?),
        Request::Verify(op) => Reply::Verify(verify::verify(session, op)?),
        Request::Close(op) => Reply::Close(contract::close(session, op)?),
        Request::Diff(op) => Reply::Diff(checkpoints::diff(session, op)?),
        Request::Amend(op) => Reply::Amend(amend::amend(session, op)?),
        Request::Steps(op) => Reply::Steps(timeline::steps(session, op)?),
        Request::Revert(op) => Reply::Revert(restore::revert(session, op)?),
        Request::Bisect(op) => Reply::Bisect(past::bisect(session, op)?),
        Request::Runs(_) => Reply::Runs(timeline::runs(session)?),
        Request::Blame(op) => Reply::Blame(timeline::blame(session, &op)?),
        Request::LayOut(op) => Reply::LayOut(past::lay_out(session, &op.id)?),
        Request::Hello(_) => Reply::Hello(hello(run, session.peer().role)),
        Request::Checkpoints(op) => Reply::Checkpoints(checkpoints::list(session, op)?),
        Request::Versions(op) => Reply::Versions(checkpoints::versions(session, op)?),
        Request::Gc(op) => Reply::Gc(checkpoints::gc(session, op)?),
        Request::Fsck(op) => Reply::Fsck(fsck::check(session, &op)?),
        Request::Why(op) => Reply::Why(views::why(session, op)?),
        Request::Allow(op) => Reply::Allow(allow::allow(session, op)?),
        Request::Sign(op) => Reply::Sign(sign::sign(session, &op)?),
        Request::Report(op) => Reply::Report(views::report(run, op)?),
        Request::LogHead(_) => Reply::LogHead(checkpoints::log_head(run)?),
        Request::Pending(_) => {
            session.require_person("list the questions that wait")?;
            Reply::Pending(PendingReply {
                questions: [workspace.approvals().pending(session.only()), held::questions(run)?].concat(),
            })
        }
        Request::Answer(op) => {
            session.require_person("answer a question")?;
            let queued = || workspace.approvals().answer(&op, (session.peer(), session.only()), workspace.path());
            Reply::Answer(held::answer(session, &op)?.map_or_else(queued, Ok)?)
        }
        Request::BeforeTool(op) => Reply::BeforeTool(tools::before_tool(session, op)?),
        Request::AfterTool(_) => Reply::AfterTool(tools::after_tool(run)),
        Request::Prompt(op) => Reply::Prompt(turns::prompt(run, &op)?),
        Request::BeforeStop(_) => Reply::BeforeStop(turns::before_stop(run)),
        Request::SessionEvent(op) => Reply::SessionEvent(tools::session_event(run, op)),
        Request::Subscribe(_) | Request::Show(_) | Request::Stop(_) | Request::ClaimHost(_) | Request::Call(_) => {
            let message = format!("{} needs a subscribed connection", request.name());
            return Err(Error::new(Code::InvalidArgument, message, "Subscribe first."));
        }
    })
}

pub fn hello(run: &Run, role: Role) -> HelloReply {
    HelloReply {
        mode: run.mode(),
        agent: run.start().and_then(|start| start.agent.clone()),
        fuse_requests: run.workspace().caches().map_or(0, Caches::requests),
        ..introduction(&run.state().settings, role, views::banner(run))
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
pub fn unguarded(workspace: &Path, message: Message, on_event: &mut dyn FnMut(Event)) -> Result<Reply> {
    use Request::*;
    let needs_a_guard = matches!(
        message.request,
        Verify(_) | Bisect(_) | LayOut(_) | Sign(_) | Stop(_) | ClaimHost(_) | SessionEvent(_) | Subscribe(_) | Show(_)
    );
    if needs_a_guard || message.is_the_agents() {
        return Err(no_guard(workspace));
    }
    clear_dead_mount(workspace)?;
    if let Some(mount) = safe_workflow_fuse::mounted_at(workspace) {
        let message =
            format!("{} is guarded, but its socket {} cannot be reached", workspace.display(), mount.source.display());
        return Err(Error::new(Code::NoGuard, message, "Run this as the guard's own user, outside any sandbox."));
    }
    let settings = Settings::load(workspace, &Overrides::default())?;
    let state_dir = workspace.join(&settings.state_dir_name).symlink_metadata();
    let has_state_dir = !state_dir.is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound);
    // A request that only looks must not make a store.
    match &message.request {
        _ if has_state_dir || crate::store::find(&settings).is_some() => {}
        Hello(_) => return Ok(Reply::Hello(introduction(&settings, Role::Operator, views::banner_of(&settings)))),
        Status(_) => return Ok(Reply::Status(views::status_with_no_store(&settings))),
        Why(op) => return views::why_with_no_store(&settings, op).map(Reply::Why),
        Checkpoints(_) => return Ok(Reply::Checkpoints(Default::default())),
        Versions(_) => return Ok(Reply::Versions(Default::default())),
        Gc(_) => return Ok(Reply::Gc(Default::default())),
        Fsck(_) => return Ok(Reply::Fsck(Default::default())),
        LogHead(_) => return Ok(Reply::LogHead(LogHeadReply { head: Default::default(), journal: None })),
        Start(op) => drop(contract::draft(op, &settings)?),
        Pending(_) => return Ok(Reply::Pending(PendingReply { questions: Vec::new() })),
        Answer(op) => return Err(approvals::unknown(op.id.unwrap_or_default())),
        Runs(_) => return Ok(Reply::Runs(Default::default())),
        Steps(_) => return Ok(Reply::Steps(Default::default())),
        Restore(_) | Revert(_) | Diff(_) | Blame(_) => return Err(no_history()),
        Close(_) | Amend(_) | Report(_) => return Err(no_contract()),
        _ => {}
    }
    let repaired =
        if matches!(&message.request, Fsck(op) if op.repair) { fsck::repair(&settings)? } else { Vec::new() };
    let run = lifecycle::open(settings, message.run.map_or(Purpose::Work, Purpose::About))?;
    let on_event = std::cell::RefCell::new(on_event);
    let emit = |event| on_event.borrow_mut()(event);
    let result = dispatch(&Session::new(&run, SessionId(0), Peer::this_process(), None, &emit), message);
    let closed = run.leave().and(run.workspace().close());
    result.and_then(|result| closed.map(|()| result)).map(|reply| match reply {
        Reply::Fsck(checked) => Reply::Fsck(Checked { repaired, ..checked }),
        other => other,
    })
}
