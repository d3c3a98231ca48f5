//! Commands that run on the workspace as it was. What differed then is a layer over the mount, so the rules still hold.

use std::time::{Duration, Instant};

use safe_workflow_fs::WsPath;

use super::{Session, timeline, verify};
use crate::api::{Bisect, BisectReply, END_OF_RUN, Event, LayOutReply};
use crate::checks::CheckEnd;
use crate::error::{Code, Error, Result};
use crate::history::ExportRequest;
use crate::sandbox::{self, Check, PastLayer, Sandbox};
use crate::{secrets, text};

/// How much of a failing command's output is given.
const OUTPUT_LINES: usize = 40;

pub fn lay_out(session: &Session<'_>, id: &str) -> Result<LayOutReply> {
    session.require_operator("run a command on the workspace as it was")?;
    let (sandbox, layer, unknown) = prepare(session, &super::checkpoints::resolve_id(session.run(), id)?)?;
    layer.hand_over();
    Ok(LayOutReply { sandbox, guard: std::process::id(), unknown: unknown.iter().map(Into::into).collect() })
}

fn prepare(session: &Session<'_>, id: &str) -> Result<(Sandbox, PastLayer, Vec<WsPath>)> {
    let (gate, sandbox) = (session.run().gate(), verify::sandbox_for(session, true)?);
    let layer = PastLayer::create(&sandbox.openings.layers)?;
    session.workspace().flush_mappings();
    let (may_read, is_scratch) =
        (&|path: &WsPath| gate.may_read(path), &|path: &WsPath, is_dir| gate.is_scratch(path, is_dir));
    let exported =
        session.workspace().history().export(&ExportRequest { id, into: &layer.files(), may_read, is_scratch })?;
    layer.set_gone(&exported.gone)?;
    Ok((Sandbox { past: Some(layer.dir().into()), ..sandbox }, layer, exported.unknown))
}

pub fn bisect(session: &Session<'_>, op: Bisect) -> Result<BisectReply> {
    let (command, limit) = (op.command.trim(), verify::time_limit(op.timeout_ms)?);
    if command.is_empty() {
        return Err(Error::new(Code::InvalidArgument, "command is required for bisect", "Give the check that fails."));
    }
    op.run.as_ref().map(|_| session.require_operator("look at another run")).transpose()?;
    sandbox::available()?;
    let timeline = timeline::read(session, op.run)?;
    let steps = timeline::within_reach(session, &timeline);
    let run = timeline.detailed_run().map(|run| run.id).unwrap_or_default();
    let nothing_found = |message: String, hint: &str| Error::new(Code::NothingToRestore, message, hint);
    if steps.is_empty() {
        return Err(nothing_found("there are no steps to search".into(), "`steps` lists them."));
    }
    if !session.is_operator() {
        verify::admit_commands(session, &session.run().state(), &[command.into()], true)?;
    }
    // The output, if it fails once this many steps are made.
    let failure_after = |count: usize| {
        let id = steps.get(count).map_or_else(|| format!("{run}{END_OF_RUN}"), |next| next.id());
        let moment =
            count.checked_sub(1).map_or_else(|| format!("before {id}"), |last| format!("after {}", steps[last].id()));
        let output = try_at(session, &id, command, limit)?;
        session.emit(Event::Tried { moment, passed: output.is_none() });
        Result::<_>::Ok(output)
    };
    let Some(mut output) = failure_after(steps.len())? else {
        let hint = "So no step broke it. An edit from outside or a later run may have.";
        return Err(nothing_found(format!("the command passes after the last step of {run}"), hint));
    };
    if let Some(output) = failure_after(0)? {
        let message = format!("the command fails before the first step already:\n{output}");
        return Err(nothing_found(message, "Give one that passed then. It cannot use a file that a step added."));
    }
    let (mut good, mut bad) = (0, steps.len());
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        match failure_after(middle)? {
            Some(text) => (bad, output) = (middle, text),
            None => good = middle,
        }
    }
    Ok(BisectReply { step: timeline::describe(session, &timeline, &steps[good..bad]).remove(0), output })
}

/// `None` if it passes. Running out of time is a failure.
fn try_at(session: &Session<'_>, id: &str, command: &str, limit: Duration) -> Result<Option<String>> {
    let ((sandbox, _layer, _), checks) = (prepare(session, id)?, session.run().reporter().checks());
    let check = Check { command: command.into(), cwd: verify::directory(session), sandbox, confined: true };
    let follow = |running: &_| verify::follow(session, running, &check, Instant::now() + limit);
    let (end, output) = checks.watch(&format!("at {id}: {command}"), session.call_id(), follow)?;
    let output = secrets::without_variables(&output);
    let lines: Vec<_> = output.lines().map(|line| text::shorten(line, 300)).collect();
    let last = lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n");
    match end {
        CheckEnd::Cancelled => Err(Error::new(Code::Cancelled, "bisect was cancelled", "Run it again.")),
        CheckEnd::Exited(0) => Ok(None),
        CheckEnd::TimedOut => Ok(Some(format!("{last}\nIt was stopped at its time limit."))),
        CheckEnd::Exited(_) => Ok(Some(last)),
    }
}
