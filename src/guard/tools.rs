//! What happens around a harness's tool call.
//!
//! None of it is what holds the agent: the filesystem does that, for tools that nobody reports too. This gives the
//! person a say before a call, a checkpoint to go back to, and the model the reasons that `EPERM` cannot carry.

use std::path::Path;

use jiff::Timestamp;
use safe_workflow_fs::WsPath;
use serde_json::json;

use super::monitor::file_question;
use super::resolve::resolve;
use super::{Guard, Session, refusals, wording};
use crate::api::CheckpointKind;
use crate::api::{AfterTool, AfterToolReply, BeforeTool, BeforeToolReply, Done, Refusal, SessionEvent};
use crate::error::{Code, Error, Result};
use crate::gate::{Answer, Permit};
use crate::settings::ApprovalMode;
use crate::text::{self, JsonPath, counted};
use crate::workflow::{Need, Question, Topic, is_mutating, shorten};

const REPORTED_REFUSALS: usize = 10;
const LOGGED_CHARACTERS: usize = 2_000;

impl Guard {
    pub fn before_tool(&self, session: &Session<'_>, op: &BeforeTool) -> Result<BeforeToolReply> {
        let tool = shorten(op.tool.trim(), 100);
        if tool.is_empty() {
            return Err(Error::new(Code::InvalidArgument, "tool is required", "Name the tool that is about to run."));
        }
        self.note_tool();
        let reply = self.admit_tool(session, &tool, op);
        let decision = match &reply {
            Ok(BeforeToolReply { ask: Some(_), .. }) => "ask",
            Ok(_) => "allow",
            Err(_) => "deny",
        };
        let line = json!({
            "tool": tool, "decision": decision, "callId": op.call_id,
            "command": op.command.as_deref().map(|command| shorten(command, LOGGED_CHARACTERS)),
            "paths": op.paths.iter().take(20).map(|path| shorten(path, 500)).collect::<Vec<_>>(),
            "reason": reply.as_ref().err().map(|error| &error.message),
        });
        self.monitor.log("tool", line);
        reply
    }

    fn admit_tool(&self, session: &Session<'_>, tool: &str, op: &BeforeTool) -> Result<BeforeToolReply> {
        let settings = self.settings();
        let mutating = is_mutating(tool, op.mutating, &settings);
        let mut paths = Vec::new();
        for typed in &op.paths {
            paths.extend(self.admit_path(session, tool, typed, op.cwd.as_deref(), mutating)?);
        }

        let grants = self.monitor.approvals.lock().grants.clone();
        let need = self.state.lock().task.need_for_tool(tool, mutating, &settings, &grants);
        let question = || tool_question(tool, op.command.as_deref(), &paths);
        let mut reply = BeforeToolReply { mutating, ..BeforeToolReply::default() };
        let unapproved = |path: Option<&WsPath>, error: &Error| {
            if error.code == Code::NotApproved {
                self.count_refusal(session, path.unwrap_or(&WsPath::root()).into(), tool, &error.message, error);
            }
        };
        let mut was_shown = false;
        match need {
            Need::Approval(rule) if op.own_dialog && settings.approval_mode == ApprovalMode::Ask => {
                reply.ask = Some(format!("safe-workflow asks, because {}.", text::line(&rule)));
            }
            need => was_shown = self.obtain(session, need, question).inspect_err(|e| unapproved(paths.first(), e))?,
        }
        for path in paths.iter().filter(|_| mutating) {
            self.admit_ask_path(session, path, was_shown).inspect_err(|error| unapproved(Some(path), error))?;
        }
        if mutating && settings.auto_checkpoint {
            reply.checkpoint_id = Some(self.mark_task(CheckpointKind::Auto, &format!("before {tool}"))?.id);
        }
        Ok(reply)
    }

    /// `None` for a read outside the workspace, which is open.
    fn admit_path(
        &self,
        session: &Session<'_>,
        tool: &str,
        typed: &str,
        cwd: Option<&str>,
        mutating: bool,
    ) -> Result<Option<WsPath>> {
        let absolute = self.workspace.join(cwd.unwrap_or_default()).join(Path::new(typed));
        let refuse = |path: JsonPath, rule: &str, hint: String| {
            let message = format!("safe-workflow refused {tool} of {}: {rule}", shorten(&path.path, 300));
            let op = if mutating { "write" } else { "read" };
            self.monitor.log_denied(path.clone(), op, rule, session.peer.pid, &session.peer.process);
            let error = Error::new(Code::Denied, text::line(&message), hint);
            self.count_refusal(session, path, op, rule, &error);
            Err(error)
        };
        match resolve(&self.root, &self.workspace, &absolute) {
            None if mutating => {
                let hint = format!("Change only files in {}, where they can be undone.", self.workspace.display());
                refuse(
                    JsonPath { path: absolute.display().to_string(), path_bytes: None },
                    "it is outside the workspace",
                    hint,
                )
            }
            None => Ok(None),
            Some(path) => {
                let verdict = self.gate.explain(&path, tool.eq_ignore_ascii_case("mkdir"));
                let is_directory = self.root.stat(&path).ok().flatten().is_some_and(|stat| stat.is_dir());
                let is_refused =
                    if mutating { verdict.change == Permit::Refused } else { !verdict.read && !is_directory };
                if is_refused {
                    refuse((&path).into(), &verdict.rule.to_string(), verdict.rule.reason())
                } else {
                    Ok(Some(path))
                }
            }
        }
    }

    /// The filesystem never sees a call that is refused here, so `status` and the summary would lack it.
    fn count_refusal(&self, session: &Session<'_>, path: JsonPath, op: &str, rule: &str, error: &Error) {
        self.monitor.refusals.lock().add_told(Refusal {
            path,
            op: op.into(),
            rule: rule.into(),
            pid: session.peer.pid,
            process: session.peer.process.clone(),
            count: 1,
            at: Timestamp::now(),
            hint: error.hint.clone(),
            operator_hint: error.operator_hint.clone(),
        });
    }

    /// A file tool saves by renaming, which cannot wait for a person. So its question is put now.
    fn admit_ask_path(&self, session: &Session<'_>, path: &WsPath, was_shown: bool) -> Result<()> {
        let Some(asked) = self.gate.needs_answer(path) else { return Ok(()) };
        let question = file_question(&crate::gate::Question { is_waiting: true, ..asked });
        if self.settings().approval_mode == ApprovalMode::Deny {
            return Err(self.refuse_unasked(session, &question));
        }
        let pattern = if was_shown { None } else { self.ask(session, question)? };
        self.gate.grant(path, pattern.map_or(Answer::Once, Answer::Task));
        Ok(())
    }

    pub fn after_tool(&self, _: &AfterTool) -> AfterToolReply {
        self.flush_mappings();
        let (refusals, refusals_omitted) = self.monitor.refusals.lock().take_unreported(REPORTED_REFUSALS);
        let waiting = self.monitor.approvals.lock().queue.len();
        let text = refusals::explain(&refusals, refusals_omitted).map(|text| match waiting {
            0 => text,
            _ => format!("{text}\nWaiting for a person's answer: {}.", counted(waiting, "question")),
        });
        AfterToolReply { text, refusals, refusals_omitted }
    }

    pub fn session_event(&self, op: &SessionEvent) -> Done {
        let line = json!({ "session": shorten(&op.session, 200), "event": shorten(&op.event, 200), "seq": op.seq });
        self.monitor.audit.append_soon("session/event", line);
        Done {}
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
