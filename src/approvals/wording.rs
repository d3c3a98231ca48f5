//! The text of questions. A person decides from it, so it leaves out nothing that a yes allows without saying so.

use jiff::Timestamp;
use safe_workflow_fs::WsPath;

use super::Preview;
use crate::api::{ChangeKind, Contract, Difference, Question, QuestionId, Topic};
use crate::rules::Rule;
use crate::settings::Pattern;
use crate::text::{self, shorten};

/// More than any request's own text can hold, so only a harness's script is ever cut.
const COMMAND_CHARACTERS: usize = 20_000;
const LISTED_FILES: usize = 100;

impl Question {
    pub fn new(topic: Topic, op: &str, summary: &str, rule: impl Into<String>) -> Self {
        Self {
            id: QuestionId::default(),
            topic,
            op: op.to_owned(),
            summary: text::line(summary).into_owned(),
            details: Vec::new(),
            path: None,
            to: None,
            command: None,
            commands: Vec::new(),
            change: None,
            pid: 0,
            process: String::new(),
            run: None,
            rule: rule.into(),
            task_pattern: None,
            call_id: None,
            retry: false,
            asked_at: Timestamp::now(),
            expires_at: None,
        }
    }

    /// May `op` change an ask path? `pattern` is offered for an answer that lasts for the task.
    pub fn about_change(op: &str, path: &WsPath, to: Option<&WsPath>, rule: &Rule, pattern: &str) -> Self {
        let summary = to.map_or_else(|| format!("Allow: {op} {path}"), |to| format!("Allow: {op} {path} to {to}"));
        let question = Self::new(Topic::Path, op, &summary, rule.to_string());
        Self { path: Some(path.into()), to: to.map(Into::into), task_pattern: Some(pattern.into()), ..question }
    }

    /// May the check `command` read a forbidden file?
    pub fn about_read(command: &str, path: &WsPath, rule: &Rule) -> Self {
        let less = if rule.basis().is_for_secrets() { ", less the values" } else { "" };
        let summary =
            format!("Let the check `{}` read {path}? Its output goes to the model{less}.", shorten(command, 120));
        let question = Self::new(Topic::Read, "read", &summary, rule.to_string())
            .with_details(["A yes lasts for the task, and covers only this check's processes."])
            .with_details(command_lines(command));
        let task_pattern = Some(Pattern::spell(path));
        Self { path: Some(path.into()), command: Some(command.into()), task_pattern, ..question }
    }

    /// The same question, about an operation that could not wait for the answer.
    pub fn for_retry(self) -> Self {
        Self { retry: true, ..self.with_details(["It has been refused for now. After a yes, a retry passes."]) }
    }

    /// Call this last, so that the preview ends the details.
    pub fn showing(self, preview: Option<Preview>) -> Self {
        let Some(Preview { lines, identity }) = preview else { return self };
        Self { change: Some((lines.len(), identity)), ..self.with_details(lines) }
    }

    /// For the log, which outlasts the rules under which the agent could read that content.
    pub fn without_preview(mut self) -> Self {
        self.details.truncate(self.details.len() - self.change.take().map_or(0, |(lines, _)| lines));
        self
    }

    pub fn change_identity(&self) -> Option<[u8; 32]> {
        self.change.map(|(_, identity)| identity)
    }

    pub fn is_about_files(&self) -> bool {
        matches!(self.topic, Topic::Path | Topic::Read)
    }

    pub fn file(&self) -> Option<WsPath> {
        self.path.as_ref()?.to_path()
    }

    /// Completes "because …".
    pub fn cause(&self) -> String {
        if self.is_about_files() { format!("of {}", self.rule) } else { self.rule.clone() }
    }

    /// Who asks, and why.
    pub fn origin(&self) -> String {
        let run = self.run.map(|run| format!(" in {run}")).unwrap_or_default();
        if self.topic == Topic::Held {
            return format!("Only the agent sees it so far, because of {}{run}.", text::line(&self.rule));
        }
        format!(
            "Asked by {} (pid {}){run}, because {}.",
            text::line(&self.process),
            self.pid,
            text::line(&self.cause())
        )
    }

    /// All of it, for a dialog.
    pub fn text(&self) -> String {
        [std::slice::from_ref(&self.summary), &self.details, &[self.origin()]].concat().join("\n")
    }

    pub fn with_details(mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.details.extend(lines.into_iter().map(|line| text::line(line.as_ref()).into_owned()));
        self
    }
}

/// The whole command, if a summary cannot hold it.
pub fn command_lines(command: &str) -> Vec<String> {
    if command.chars().count() <= 120 && !command.contains('\n') {
        return Vec::new();
    }
    let shown = shorten(command, COMMAND_CHARACTERS);
    let cut = (shown != command).then(|| format!("It is cut short here: the whole has {} bytes.", command.len()));
    shown.lines().map(|line| format!("  | {line}")).chain(cut).collect()
}

/// Each part of the new scope, with the old one beside it.
pub fn scope_lines(old: Option<&Contract>, new: &Contract) -> Vec<String> {
    let mut lines = vec![format!("goal: {}", shorten(&new.goal, 400))];
    let before = old.map(parts);
    for (index, (name, after)) in parts(new).into_iter().enumerate() {
        lines.push(match before.as_ref().map(|before| &before[index].1) {
            Some(before) if *before != after => format!("{name}: {before}  ->  {after}"),
            Some(_) => format!("{name}: {after}  (as before)"),
            None => format!("{name}: {after}"),
        });
    }
    lines
}

fn parts(contract: &Contract) -> [(&'static str, String); 5] {
    let spelled = |check: &String| match contract.check_authors.get(check) {
        Some(author) if author.is_person_backed() => format!("`{check}` (runs unasked)"),
        _ => format!("`{check}`"),
    };
    let quoted: Vec<_> = contract.checks.iter().map(spelled).collect();
    [
        ("allowedPaths", list(&contract.allowed_paths, "everything")),
        ("forbiddenPaths", list(&contract.forbidden_paths, "the operator's")),
        ("requireApprovalFor", list(&contract.require_approval_for, "every tool that changes things")),
        ("checks", list(&quoted, "none")),
        ("acceptance", shorten(&list(&contract.acceptance, "none"), 400).into()),
    ]
}

fn list(items: &[String], if_empty: &str) -> String {
    if items.is_empty() { if_empty.into() } else { items.join(", ") }
}

pub fn restore_lines(changes: &[Difference]) -> Vec<String> {
    let line = |change: &Difference| format!("  {} {}", restore_verb(change.status), change.path.path);
    let more =
        changes.len().checked_sub(LISTED_FILES).filter(|more| *more > 0).map(|more| format!("  and {more} more"));
    changes.iter().take(LISTED_FILES).map(line).chain(more).collect()
}

/// What a restore does to a path.
pub fn restore_verb(status: ChangeKind) -> &'static str {
    match status {
        ChangeKind::Added => "bring back",
        ChangeKind::Modified => "revert",
        ChangeKind::Deleted => "remove",
    }
}
