//! From a line of bytes to a request. Every limit on a request's shape is checked here, before anything acts on it.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::tool::{ACTIONS, ARGUMENTS, Arguments};
use super::{Call, CallContext, LIMITS, Message, Request};
use crate::error::{Code, Error, Result};

const BOM: &[u8] = b"\xef\xbb\xbf";
/// The most of a request's own text that an error repeats.
const QUOTED: usize = 300;
const EXAMPLE: &str = r#"Send one JSON object, such as {"action": "status"}."#;

/// `None` for a blank line.
pub fn parse_line(line: &[u8]) -> Result<Option<Value>> {
    if line.len() > LIMITS.request_bytes {
        let message = format!("the request is longer than {} bytes", LIMITS.request_bytes);
        return Err(Error::new(Code::LimitExceeded, message, "Send a shorter one."));
    }
    let line = line.strip_prefix(BOM).unwrap_or(line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    if nesting(line) > LIMITS.nesting {
        let message = format!("the request nests more than {} levels deep", LIMITS.nesting);
        return Err(Error::new(Code::LimitExceeded, message, EXAMPLE));
    }
    let invalid = |cause| Error::new(Code::InvalidJson, format!("the request is not valid JSON: {cause}"), EXAMPLE);
    serde_json::from_slice(line).map(Some).map_err(invalid)
}

pub fn parse_value(value: Value) -> Result<Message> {
    let mut fields = object(value)?;
    if fields.contains_key("action") || !fields.contains_key("op") {
        return Ok(Message { request: action(fields)?, call: Some(CallContext::default()), run: None });
    }
    let name = match fields.remove("op") {
        Some(Value::String(name)) => name,
        _ => return Err(Error::new(Code::InvalidArgument, "op: expected a string", one_of(Request::NAMES))),
    };
    let run = fields.remove("for").map(typed).transpose()?;
    // A call's arguments are measured as an action's.
    fields.iter().filter(|(key, _)| *key != "arguments").try_for_each(|(key, value)| measure(&name, key, value))?;
    let unknown = || Error::new(Code::UnknownAction, quoted(format!("unknown op {name:?}")), one_of(Request::NAMES));
    match Request::from_fields(&name, fields.into()).ok_or_else(unknown)?? {
        Request::Call(Call { arguments, call_id, read_only }) => Ok(Message {
            request: action(object(arguments)?)?,
            call: Some(CallContext { call_id, read_only, wants_events: true }),
            run,
        }),
        request => Ok(Message { request, call: None, run }),
    }
}

fn action(fields: Map<String, Value>) -> Result<Request> {
    let Some(name) = fields.get("action").map(Value::to_string) else {
        return Err(Error::new(Code::InvalidArgument, "action is required", one_of(&ACTIONS)));
    };
    fields.iter().try_for_each(|(key, value)| measure("", key, value))?;
    let unknown = || Error::new(Code::UnknownAction, quoted(format!("unknown action {name}")), one_of(&ACTIONS));
    if let Some(key) = fields.keys().find(|key| !ARGUMENTS.contains(key)) {
        return Err(unknown_argument(key));
    }
    let arguments = typed::<Arguments>(fields.into())?;
    if let Some((key, hint)) = arguments.misplaced_limit() {
        return Err(Error::new(Code::InvalidArgument, quoted(format!("the action {name} takes no {key}")), hint));
    }
    arguments.into_request().ok_or_else(unknown)
}

/// Ignoring one could turn a dry run into a real one, or a narrow contract into one with no limits.
fn unknown_argument(key: &str) -> Error {
    let folded =
        |name: &str| -> String { name.to_lowercase().chars().filter(|c| c.is_alphanumeric()).take(64).collect() };
    let names: Vec<_> = ARGUMENTS.iter().map(String::as_str).collect();
    let likeness = |name: &&str| similar::TextDiff::from_chars(folded(key).as_str(), folded(name).as_str()).ratio();
    let nearest = names.iter().filter(|name| likeness(name) >= 0.6).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let guess = nearest.map(|name| format!("; the nearest is {name}")).unwrap_or_default();
    let hint = format!("Nothing was done. {}", one_of(&names));
    Error::new(Code::InvalidArgument, quoted(format!("unknown argument {key:?}{guess}")), hint)
}

/// A null field is a missing one.
fn object(value: Value) -> Result<Map<String, Value>> {
    let Value::Object(mut fields) = value else {
        return Err(Error::new(Code::InvalidArgument, "the request is not a JSON object", EXAMPLE));
    };
    fields.retain(|_, value| !value.is_null());
    Ok(fields)
}

pub(super) fn typed<T: DeserializeOwned>(fields: Value) -> Result<T> {
    serde_path_to_error::deserialize(fields)
        .map_err(|cause| Error::new(Code::InvalidArgument, quoted(cause.to_string()), "Correct that field."))
}

fn measure(op: &str, key: &str, value: &Value) -> Result<()> {
    let too_much =
        |fault: String| Err(Error::new(Code::LimitExceeded, quoted(format!("{key}: {fault}")), "Send less."));
    match value {
        // A harness's own command or edit is only shown, and may be a whole script or file.
        Value::String(_) if op == "before-tool" && key == "command" => Ok(()),
        Value::Object(_) if op == "before-tool" && key == "edit" => Ok(()),
        Value::String(text) if text.len() > LIMITS.text_bytes => {
            too_much(format!("a text is longer than {} bytes", LIMITS.text_bytes))
        }
        Value::String(text) if text.contains('\0') => {
            Err(Error::new(Code::InvalidArgument, quoted(format!("{key}: contains a NUL character")), "Remove it."))
        }
        Value::Array(items) => {
            let most = match key {
                "checks" | "acceptance" | "requireApprovalFor" | "mutatingTools" => LIMITS.list_items,
                "paths" => LIMITS.paths,
                _ => LIMITS.patterns,
            };
            if items.len() > most {
                return too_much(format!("has {} entries, and the limit is {most}", items.len()));
            }
            items.iter().try_for_each(|item| measure("", key, item))
        }
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| measure("", key, value)),
        _ => Ok(()),
    }
}

/// The deepest that brackets nest outside strings.
fn nesting(line: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = line.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' if in_string => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn one_of(names: &[&str]) -> String {
    format!("Use one of: {}.", names.join(", "))
}

/// Keeps both ends, since the field is named first and the expectation last.
fn quoted(message: String) -> String {
    if message.len() <= QUOTED {
        return message;
    }
    let (head, tail) =
        (message.floor_char_boundary(QUOTED / 2), message.ceil_char_boundary(message.len() - QUOTED / 2));
    format!("{}…{}", &message[..head], &message[tail..])
}
