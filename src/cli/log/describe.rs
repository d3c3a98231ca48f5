//! A line of the audit log in words.
//!
//! The log may come from another version, or with a clone. So a line that is no known event shows its fields as they
//! are, and everything is escaped.

use serde_json::Value;

use crate::api::{Actor, AnswerScope, DeniedCount, LogEvent, LoggedAmendment, LoggedAnswer, ToolDecision};
use crate::api::{Decision, RunId, Verification};
use crate::audit::LogLine;
use crate::cli::words::Tone;
use crate::text::{self, JsonPath, counted};

/// The most characters shown of one line's description.
const LONGEST: usize = 400;

pub fn describe(record: &LogLine) -> (String, Tone) {
    let (words, tone) = record.event().and_then(in_words).unwrap_or_else(|| (raw_fields(record), Tone::Quiet));
    let mut shown: String = words.chars().take(LONGEST).collect();
    if shown.len() < words.len() {
        shown.push('…');
    }
    (text::line(&shown).into_owned(), tone)
}

/// `None` for the kinds whose fields say it best.
fn in_words(event: LogEvent) -> Option<(String, Tone)> {
    use LogEvent::*;
    use Tone::{Attention, Bad, Plain, Quiet};
    Some(match event {
        Change(it) => (operation(&it.op, &it.path, it.to.as_deref(), &it.process, it.run), Plain),
        Held(it) => (operation(&it.op, &it.path, None, &it.process, it.run), Attention),
        Denied(denied) => (refusal(&denied), Bad),
        Verification { result, .. } if !result.command.is_empty() => verification(&result),
        Question(question) => (format!("#{} {}", question.id, question.summary), Attention),
        Answer(it) => {
            let (verdict, tone) = answer(&it);
            (format!("#{} {verdict}{}{}", it.id, by(it.by), after(": ", [it.summary])), tone)
        }
        Tool { tool, decision, command, paths, reason, .. } => {
            let subject = command.filter(|command| !command.is_empty()).map_or(paths, |command| vec![command]);
            let (decision, tone) = match decision {
                ToolDecision::Deny => ("refused ", Bad),
                ToolDecision::Ask => ("left to the harness's dialog: ", Plain),
                ToolDecision::Allow => ("", Plain),
            };
            (format!("{decision}{tool}{}{}", after(" ", subject), after(": ", reason)), tone)
        }
        Checkpoint { id, label, .. } => (id + &after(" ", [label]), Quiet),
        Restore(it) => {
            let (failure, undo) = (after(" failed: ", it.error), after("; its undo point is ", it.undo_checkpoint_id));
            let what = it.reverted.map(|ids| format!("without {ids}")).or(it.id.map(|id| format!("to {id}")))?;
            (format!("{what}{}{failure}{undo}", by(it.by)), Attention)
        }
        ContractStart { id, title, by: actor, .. } => (id.0 + &by(actor) + &after(": ", [title]), Attention),
        ContractClose { id, outcome, by: actor, .. } => {
            (id.0 + &by(actor) + &after(": ", [json_name(outcome)]), Attention)
        }
        ContractAmend(it) => {
            let added: Vec<_> = amended(&it).into_iter().map(|(key, value)| format!("{key} {value}")).collect();
            let task = it.id.as_deref().unwrap_or("the rules");
            (format!("{task}{}: {}{}", by(it.by), added.join("; "), after("; reason: ", it.reason)), Attention)
        }
        Session(it) if !it.event.is_empty() => (it.event, Quiet),
        GuardStart { mode, agent, .. } => (format!("began: {}{}", json_name(mode), after(" ", agent)), Quiet),
        GuardStop { changed, run } => {
            let whose = run.map(|run| format!("{run} ")).unwrap_or_default();
            (format!("{whose}ended with {} changed", counted(changed, "path")), Quiet)
        }
        AuditBroken { .. } => ("the log had been cut off or rewritten".into(), Bad),
        AuditLost { count } => (format!("{} could not be written", counted(count as usize, "line")), Bad),
        AuditContinued { .. } => ("the lines before this one are gone".into(), Quiet),
        AuditRepaired { problems, .. } => (format!("the log got a new chain{}", after(": ", problems)), Bad),
        AuditTorn { .. } => ("the line before was left unfinished".into(), Attention),
        _ => return None,
    })
}

/// `words` and then the `texts`, or nothing at all if every text is empty.
fn after(words: &str, texts: impl IntoIterator<Item = impl Into<String>>) -> String {
    let texts: Vec<String> = texts.into_iter().map(Into::into).filter(|text| !text.is_empty()).collect();
    if texts.is_empty() { String::new() } else { format!("{words}{}", texts.join(", ")) }
}

/// " by the agent", or nothing.
pub fn by(actor: Actor) -> String {
    if matches!(actor, Actor::Nobody | Actor::Found) { String::new() } else { format!(" by the {}", json_name(actor)) }
}

fn operation(op: &str, path: &JsonPath, to: Option<&str>, process: &str, run: Option<RunId>) -> String {
    // A request on the socket is about no path.
    let path = (path.path != ".").then_some(&path.path);
    format!("{op}{}{}{}{}", after(" ", path), after(" to ", to), after(" by ", [process]), after(" in ", run))
}

fn refusal(DeniedCount { latest, count, various }: &DeniedCount) -> String {
    let (what, rule) =
        (operation(&latest.op, &latest.path, None, &latest.process, latest.run), after(": ", [&latest.rule]));
    match *count {
        None => format!("{what}{rule}"),
        Some(count) if *various => format!("{count} more, the last of them {what}{rule}"),
        Some(count) => format!("{what}, {}{rule}", counted(count as usize, "more time")),
    }
}

fn verification(Verification { command, exit_code, passed, timed_out, stale, .. }: &Verification) -> (String, Tone) {
    let status = after(" with ", exit_code.map(|code| code.to_string()));
    match stale {
        _ if *timed_out => (format!("timed out: {command}"), Tone::Bad),
        _ if !passed => (format!("failed{status}: {command}"), Tone::Bad),
        Some(reason) => (format!("passed, but stale: {command} ({reason})"), Tone::Attention),
        None => (format!("passed: {command}"), Tone::Good),
    }
}

/// What came of a question. It is not escaped: the pattern may be an agent's command.
pub fn answer(answer: &LoggedAnswer) -> (String, Tone) {
    match answer.verdict {
        Decision::Approved if answer.scope == AnswerScope::Task => {
            (format!("yes{} for the task", after(" to ", &answer.pattern)), Tone::Good)
        }
        Decision::Approved => ("yes".into(), Tone::Good),
        Decision::Denied => ("no".into(), Tone::Bad),
        Decision::TimedOut => ("no answer in time".into(), Tone::Bad),
        Decision::Interrupted => ("withdrawn".into(), Tone::Quiet),
        Decision::TaskEnded => ("no answer before its task ended".into(), Tone::Quiet),
        Decision::GuardExited => ("no answer before the guard ended".into(), Tone::Bad),
    }
}

/// Each setting that an amendment added to or changed, with its value, which is not escaped.
pub fn amended(it: &LoggedAmendment) -> Vec<(String, String)> {
    let lists = [("allowedPaths", &it.allowed_paths), ("readablePaths", &it.readable_paths), ("checks", &it.checks)];
    let mut set: Vec<_> = lists.iter().map(|(key, list)| (key.to_string(), after("", *list))).collect();
    if let Ok(Value::Object(rules)) = serde_json::to_value(&it.rules) {
        let others = rules.iter().filter(|(key, value)| lists.iter().all(|list| list.0 != *key) && **value != false);
        set.extend(others.map(|(key, value)| (key.clone(), unquoted(value))));
    }
    set.retain(|(_, value)| !value.is_empty());
    set
}

fn raw_fields(record: &LogLine) -> String {
    let fields = record.fields().map(|(name, value)| (name, unquoted(value))).filter(|(_, value)| !value.is_empty());
    fields.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

/// The word that stands for an enum's variant in JSON.
fn json_name(variant: impl serde::Serialize) -> String {
    unquoted(&serde_json::to_value(variant).unwrap_or_default())
}

fn unquoted(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => after("", items.iter().map(unquoted)),
        other => other.to_string(),
    }
}
