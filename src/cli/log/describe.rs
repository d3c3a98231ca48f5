//! A line of the audit log in words.
//!
//! The log may come from another version, or with a clone. So no field is relied on, an unknown kind shows its fields as
//! they are, and everything is escaped.

use serde_json::Value;

use crate::audit::Record;
use crate::cli::words::Tone;
use crate::text;

/// The most characters shown of one line's description.
const LONGEST: usize = 400;

pub fn describe(record: &Record) -> (String, Tone) {
    let (words, tone) = known(record).unwrap_or_else(|| (plain(record), Tone::Quiet));
    let mut shown: String = words.chars().take(LONGEST).collect();
    if shown.len() < words.len() {
        shown.push('…');
    }
    (text::line(&shown).into_owned(), tone)
}

/// A line's fields, as pieces of a sentence.
struct Phrases<'a>(&'a Record);

impl Phrases<'_> {
    /// `None` if it is missing or empty.
    fn get(&self, name: &str) -> Option<String> {
        self.0.fields.get(name).and_then(value)
    }

    /// The field after some words, or nothing at all.
    fn after(&self, words: &str, name: &str) -> String {
        self.get(name).map(|field| format!("{words}{field}")).unwrap_or_default()
    }

    fn counted(&self, name: &str, noun: &str) -> Option<String> {
        Some(text::counted(self.0.fields.get(name)?.as_u64()? as usize, noun))
    }

    fn by(&self) -> String {
        self.get("by")
            .filter(|by| by != "nobody" && by != "found")
            .map(|by| format!(" by the {by}"))
            .unwrap_or_default()
    }
}

fn known(record: &Record) -> Option<(String, Tone)> {
    let it = Phrases(record);
    let by = it.by();
    let words = match record.kind.as_str() {
        "change" => return Some((operation(&it)?, Tone::Plain)),
        "denied" => return Some((refusal(&it)?, Tone::Bad)),
        "verification" => return verification(&it),
        "answer" => {
            let (verdict, tone) = answer(record);
            return Some((format!("#{} {verdict}{by}{}", it.get("id")?, it.after(": ", "summary")), tone));
        }
        "tool" => {
            let subject =
                it.get("command").or(it.get("paths")).map(|subject| format!(" {subject}")).unwrap_or_default();
            let (decision, tone) = match record.text("decision") {
                Some("deny") => ("refused ", Tone::Bad),
                Some("ask") => ("left to the harness's dialog: ", Tone::Plain),
                _ => ("", Tone::Plain),
            };
            return Some((format!("{decision}{}{subject}{}", it.get("tool")?, it.after(": ", "reason")), tone));
        }
        "checkpoint" => return Some((it.get("id")? + &it.after(" ", "label"), Tone::Quiet)),
        "session/event" => return Some((it.get("event")?, Tone::Quiet)),
        "guard/start" => return Some((format!("began: {}{}", it.get("mode")?, it.after(" ", "agent")), Tone::Quiet)),
        "guard/stop" => return Some((format!("ended with {} changed", it.counted("changed", "path")?), Tone::Quiet)),
        "audit/broken" => return Some(("the log had been cut off or rewritten".into(), Tone::Bad)),
        "audit/lost" => return Some((format!("{} could not be written", it.counted("count", "line")?), Tone::Bad)),
        "audit/torn" => "the line before was left unfinished".into(),
        "question" => format!("#{} {}", it.get("id")?, it.get("summary")?),
        "restore" => {
            let (failure, undo) =
                (it.after(" failed: ", "error"), it.after("; its undo point is ", "undoCheckpointId"));
            format!("to {}{by}{failure}{undo}", it.get("id")?)
        }
        "contract/start" => format!("{}{by}{}", it.get("id")?, it.after(": ", "title")),
        "contract/close" => format!("{}{by}{}", it.get("id")?, it.after(": ", "outcome")),
        "contract/amend" => {
            let added = amended(record).into_iter().map(|(key, value)| format!("{key} {value}")).collect::<Vec<_>>();
            let task = it.get("id").unwrap_or_else(|| "the rules".into());
            format!("{task}{by}: {}{}", added.join("; "), it.after("; reason: ", "reason"))
        }
        _ => return None,
    };
    Some((words, Tone::Attention))
}

fn operation(it: &Phrases<'_>) -> Option<String> {
    // A request on the socket is about no path.
    let path = it.get("path").filter(|path| path != ".").map(|path| format!(" {path}")).unwrap_or_default();
    Some(format!("{}{path}{}{}", it.get("op")?, it.after(" to ", "to"), it.after(" by ", "process")))
}

fn refusal(it: &Phrases<'_>) -> Option<String> {
    let (what, rule) = (operation(it)?, it.after(": ", "rule"));
    Some(match it.counted("count", "more time") {
        None => format!("{what}{rule}"),
        Some(_) if it.0.flag("various") => format!("{} more, the last of them {what}{rule}", it.0.count()),
        Some(times) => format!("{what}, {times}{rule}"),
    })
}

fn verification(it: &Phrases<'_>) -> Option<(String, Tone)> {
    let command = it.get("command")?;
    Some(match it.get("stale") {
        _ if it.0.flag("timedOut") => (format!("timed out: {command}"), Tone::Bad),
        _ if !it.0.flag("passed") => (format!("failed{}: {command}", it.after(" with ", "exitCode")), Tone::Bad),
        Some(reason) => (format!("passed, but stale: {command} ({reason})"), Tone::Attention),
        None => (format!("passed: {command}"), Tone::Good),
    })
}

/// What came of a question. It is raw: the pattern may be an agent's command.
pub fn answer(record: &Record) -> (String, Tone) {
    let it = Phrases(record);
    match (record.flag("approved"), record.text("verdict")) {
        (true, _) if record.text("scope") == Some("task") => {
            (format!("yes{} for the task", it.after(" to ", "pattern")), Tone::Good)
        }
        (true, _) => ("yes".into(), Tone::Good),
        (false, Some("timed-out")) => ("no answer in time".into(), Tone::Bad),
        (false, Some("interrupted")) => ("withdrawn".into(), Tone::Quiet),
        (false, Some("guard-exited")) => ("no answer before the guard ended".into(), Tone::Bad),
        (false, _) => ("no".into(), Tone::Bad),
    }
}

/// Each setting that a `contract/amend` line added to or changed, with its raw value.
pub fn amended(record: &Record) -> Vec<(&str, String)> {
    let lists = ["allowedPaths", "readablePaths", "checks"];
    let rules = record.fields.get("rules").and_then(Value::as_object);
    let own = record.fields.iter().filter(|(key, _)| lists.contains(&key.as_str()));
    let others = rules.into_iter().flatten().filter(|(key, set)| !lists.contains(&key.as_str()) && **set != false);
    own.chain(others).filter_map(|(key, set)| Some((key.as_str(), value(set)?))).collect()
}

fn plain(record: &Record) -> String {
    let fields = record.fields.iter().filter(|(name, _)| *name != "prev");
    fields.filter_map(|(name, field)| Some(format!("{name}={}", value(field)?))).collect::<Vec<_>>().join(" ")
}

fn value(field: &Value) -> Option<String> {
    let spelled = match field {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().filter_map(value).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    };
    Some(spelled).filter(|spelled| !spelled.is_empty())
}
