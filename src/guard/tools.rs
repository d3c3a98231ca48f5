//! What happens around a harness's tool call.
//!
//! The filesystem enforces the rules without any of this, also for tools that nobody reports. This gives the
//! person a say before a call, a checkpoint to go back to, and the model the reasons that `EPERM` cannot carry.

use std::os::fd::AsFd;
use std::path::Path;

use jiff::Timestamp;
use rustix::fs::OFlags;
use safe_workflow_fs::WsPath;

use super::consent::obtain;
use super::run::RunState;
use super::{Run, Session, turns};
use crate::api::{
    AfterToolReply, BeforeTool, BeforeToolReply, CheckpointKind, Denied, Done, Lift, LogEvent, Mode, Permission,
    Question, Refusal, SessionEvent, ToolDecision, ToolEdit, Topic,
};
use crate::approvals::{Preview, wording};
use crate::error::{Code, Error, Result};
use crate::gate::{refusals, resolve};
use crate::process::Peer;
use crate::sandbox::{self, Care};
use crate::settings::ApprovalMode;
use crate::settings::resolved;
use crate::task::{Consent, is_mutating};
use crate::text::{self, JsonPath, counted, shorten};

const REPORTED_REFUSALS: usize = 10;
const HELD: &str = "safe-workflow holds these changes, so only you see them until the person accepts. Tell the person:";
const LOGGED_CHARACTERS: usize = 2_000;

pub fn before_tool(session: &Session<'_>, op: BeforeTool) -> Result<BeforeToolReply> {
    session.run().turns().once_per_call(&op, || admit_and_log(session, &op))
}

fn admit_and_log(session: &Session<'_>, op: &BeforeTool) -> Result<BeforeToolReply> {
    let tool = shorten(op.tool.trim(), 100);
    if tool.is_empty() {
        return Err(Error::new(Code::InvalidArgument, "tool is required", "Name the tool that is about to run."));
    }
    turns::note_tool(session.run());
    let reply = admit_tool(session, &tool, op);
    let decision = match &reply {
        Ok(BeforeToolReply { ask: Some(_), .. }) => ToolDecision::Ask,
        Ok(_) => ToolDecision::Allow,
        Err(_) => ToolDecision::Deny,
    };
    session.workspace().events().log(LogEvent::Tool {
        tool: tool.into(),
        decision,
        call_id: op.call_id.clone(),
        command: op.command.as_ref().map(|command| shorten(command, LOGGED_CHARACTERS).into()),
        paths: op.paths.iter().take(20).map(|path| shorten(path, 500).into()).collect(),
        reason: reply.as_ref().err().map(|error| error.message.clone()),
    });
    reply
}

fn admit_tool(session: &Session<'_>, tool: &str, op: &BeforeTool) -> Result<BeforeToolReply> {
    let run = session.run();
    let RunState { task, settings, .. } = &*run.state();
    let names = || std::iter::once(tool).chain(op.aliases.iter().map(String::as_str));
    let mutating = names().any(|name| is_mutating(name, op.mutating, settings));
    let mut paths = Vec::new();
    for typed in &op.paths {
        paths.extend(admit_path(session, tool, typed, op.cwd.as_deref(), mutating)?);
    }

    let mut needs = names().map(|name| task.need_for_tool(name, mutating, settings, run.grants()));
    let need = needs.find(|need| *need != Consent::Nothing && !run.grants().has_tool(tool)).unwrap_or(Consent::Nothing);
    let preview = || preview(session, op.edit.as_ref()?, paths.first().filter(|_| mutating)?);
    let question = || tool_question(tool, op.command.as_deref(), &paths).showing(preview());
    let mut reply = BeforeToolReply { mutating, ..BeforeToolReply::default() };
    let unapproved = |path: Option<&WsPath>, error: &Error| {
        if error.code == Code::NotApproved {
            count_refusal(session, path.unwrap_or(&WsPath::root()).into(), tool, &error.message, error, None);
        }
    };
    let mut was_shown = false;
    match need {
        Consent::Approval(rule) if op.own_dialog && settings.approval_mode == ApprovalMode::Ask => {
            reply.ask = Some(format!("safe-workflow asks, because {}.", text::line(&rule)));
        }
        need => was_shown = obtain(session, need, question).inspect_err(|e| unapproved(paths.first(), e))?,
    }
    for path in paths.iter().filter(|_| mutating) {
        admit_ask_path(session, path, was_shown, &preview).inspect_err(|error| unapproved(Some(path), error))?;
    }
    if mutating && settings.auto_checkpoint {
        let names: Vec<_> = paths.iter().map(ToString::to_string).collect();
        let subject = op.command.clone().filter(|_| names.is_empty()).unwrap_or_else(|| names.join(", "));
        let label = turns::label(&format!("before {tool}"), &subject);
        reply.checkpoint_id = Some(run.checkpoint(CheckpointKind::Auto, &label)?.id);
    }
    Ok(reply)
}

/// `None` for a path outside the workspace that is left to the filesystem.
fn admit_path(
    session: &Session<'_>,
    tool: &str,
    typed: &str,
    cwd: Option<&str>,
    mutating: bool,
) -> Result<Option<WsPath>> {
    let (run, workspace) = (session.run(), session.workspace());
    let absolute = workspace.path().join(cwd.unwrap_or_default()).join(Path::new(typed));
    let refuse = |path: JsonPath, rule: &str, hint: String, lift| {
        let message = format!("safe-workflow refused {tool} of {}: {rule}", shorten(&path.path, 300));
        let op = if mutating { "write" } else { "read" };
        let error = Error::new(Code::Denied, text::line(&message), hint);
        workspace.events().log(Denied::from(count_refusal(session, path, op, rule, &error, lift)));
        Err(error)
    };
    let reached = resolve::route(workspace.root(), workspace.path(), &absolute).pop().unwrap_or_default();
    let Some(path) = resolve::below(workspace.path(), &reached) else {
        let hint = format!("Change only files in {}, where they can be undone.", workspace.path().display());
        let path = JsonPath { path: absolute.display().to_string(), path_bytes: None };
        let is_refused = mutating && !is_open_outside(run, &reached);
        let lift =
            || run.gate().outside(&run.gate().rules(), &reached).lift().filter(|_| run.mode() == Some(Mode::Run));
        return if is_refused { refuse(path, "it is outside the workspace", hint, lift()) } else { Ok(None) };
    };
    let verdict = run.gate().explain(&path, tool.eq_ignore_ascii_case("mkdir"));
    let is_directory = workspace.root().stat(&path).ok().flatten().is_some_and(|stat| stat.is_dir());
    let is_refused = if mutating { verdict.change == Permission::Refused } else { !verdict.read && !is_directory };
    let lift = || run.gate().rules().lift(&path, &verdict.rule, !mutating);
    if is_refused {
        refuse((&path).into(), &verdict.rule.to_string(), verdict.rule.reason(), lift())
    } else {
        Ok(Some(path))
    }
}

/// Whether `run` lets the agent change `path`, or a private version of it. Under `mount` nothing outside is protected.
fn is_open_outside(run: &Run, path: &Path) -> bool {
    let Some(start) = run.start().filter(|start| start.mode == Mode::Run) else { return false };
    let settings = &run.state().settings;
    let asked = settings.writable_dirs.iter().rfind(|dir| path.starts_with(&dir.path)).map(|dir| !dir.taken_back);
    let asked = settings.private_dirs.iter().any(|dir| path.starts_with(resolved(dir))).then_some(true).or(asked);
    let own = || start.own_files.places.iter().find_map(|place| place.care(path)).map(|care| care != Care::Closed);
    asked.or_else(own).unwrap_or_else(|| sandbox::temporary().any(|dir| path.starts_with(dir)))
}

/// The filesystem never sees a call that is refused here, so `status` and the summary would lack it.
fn count_refusal(
    session: &Session<'_>,
    path: JsonPath,
    op: &str,
    rule: &str,
    error: &Error,
    lift: Option<Lift>,
) -> Refusal {
    let (Peer { pid, process, .. }, Error { hint, operator_hint, .. }) = (session.peer().clone(), error.clone());
    let (op, rule, at) = (op.into(), rule.into(), Timestamp::now());
    let refusal = Refusal { path, op, rule, pid, process, count: 1, at, hint, operator_hint, lift };
    session.run().reporter().refusals().add(refusal.clone(), true);
    refusal
}

/// A file tool saves by renaming, which cannot wait for a person. So its question is put now.
fn admit_ask_path(
    session: &Session<'_>,
    path: &WsPath,
    was_shown: bool,
    preview: &dyn Fn() -> Option<Preview>,
) -> Result<()> {
    let run = session.run();
    let Some(question) = run.gate().needs_answer(path) else { return Ok(()) };
    if !was_shown {
        obtain(session, Consent::Person(question.rule.clone()), || question.showing(preview()))?;
    }
    run.grants().allow_save(path);
    Ok(())
}

pub fn after_tool(run: &Run) -> AfterToolReply {
    run.workspace().flush_mappings();
    let (refusals, refusals_omitted) = run.reporter().refusals().take_unreported(REPORTED_REFUSALS);
    let waiting = run.workspace().approvals().pending(Some(run.key())).len();
    let text = refusals::explain(&refusals, refusals_omitted).map(|text| match waiting {
        0 => text,
        _ => format!("{text}\nWaiting for a person's answer: {}.", counted(waiting, "question")),
    });
    let mut held = run.reporter().take_newly_held();
    if !held.is_empty() {
        let waiting = super::held::paths(run).unwrap_or_default();
        held.retain(|path| waiting.contains(path));
    }
    let names: Vec<_> = held.iter().take(REPORTED_REFUSALS).map(|path| JsonPath::from(path).to_string()).collect();
    let held = (!names.is_empty()).then(|| format!("{HELD} {}", names.join(", ")));
    let text = text.into_iter().chain(held).reduce(|all, next| format!("{all}\n{next}"));
    AfterToolReply { text, refusals, refusals_omitted }
}

pub fn session_event(run: &Run, op: SessionEvent) -> Done {
    let (session, event) = (shorten(&op.session, 200).into(), shorten(&op.event, 200).into());
    run.workspace().events().audit().log(LogEvent::Session(SessionEvent { session, event, ..op }));
    Done {}
}

/// The edit as the tool's caller reports it. A whole file is compared with what is there.
fn preview(session: &Session<'_>, edit: &ToolEdit, path: &WsPath) -> Option<Preview> {
    let root = session.workspace().root();
    match (&edit.old, root.stat(path).ok()?) {
        (None, Some(stat)) => Preview::of_rewrite(root.open(path, OFlags::PATH).ok()?.as_fd(), &stat, &edit.new),
        (old, _) => Some(Preview::of_texts(old.as_deref().unwrap_or_default(), &edit.new)),
    }
}

fn tool_question(tool: &str, command: Option<&str>, paths: &[WsPath]) -> Question {
    let names: Vec<_> = paths.iter().map(ToString::to_string).collect();
    let subject = command.map_or_else(|| names.join(", "), String::from);
    let summary = format!("Run {tool}{}{}", if subject.is_empty() { "" } else { ": " }, shorten(&subject, 120));
    let question = Question::new(Topic::Tool, tool, &summary, "")
        .with_details(wording::command_lines(&subject))
        .with_details(command.filter(|_| !names.is_empty()).map(|_| format!("on {}", names.join(", "))));
    Question {
        path: paths.first().map(Into::into),
        command: command.map(|command| shorten(command, LOGGED_CHARACTERS).into()),
        task_pattern: Some(tool.to_owned()),
        ..question
    }
}
