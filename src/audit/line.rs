//! One line of the log: how an event is spelled, and how it is read back.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::api::LogEvent;
use crate::text;

/// The most bytes that a line's own fields take.
pub const MAX_FIELDS: usize = 256 << 10;
/// The fields that quote a command, or what one printed.
const MAY_HOLD_SECRETS: [&str; 7] = ["command", "checks", "output", "summary", "details", "pattern", "taskPattern"];

/// A line that was read back, with every field that it has, whether this version knows it or not. Its strings are raw:
/// escape them before showing them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    #[serde(serialize_with = "in_milliseconds")]
    pub at: Timestamp,
    pub kind: String,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

/// With trailing zeros, as in the file, so that times sort as text.
fn in_milliseconds<S: serde::Serializer>(at: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{at:.3}"))
}

/// Reads a line as a [`LogLine`], or only as its [`LogEvent`], which is quicker. `None` for a torn or foreign line.
pub fn parse_line<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

impl LogLine {
    /// `None` if this version does not know the kind, or the fields are not those of that kind.
    pub fn event(&self) -> Option<LogEvent> {
        let kind = Value::from(self.kind.as_str());
        LogEvent::deserialize(MapDeserializer::new(self.fields().chain([("kind", &kind)]))).ok()
    }

    /// All but `at`, `kind` and `prev`.
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| *name != "prev")
    }

    /// The paths that the line is about. Every kind uses the same names for them, so this holds for unknown kinds too.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        let listed = self.fields.get("paths").and_then(Value::as_array).into_iter().flatten();
        ["path", "to"].into_iter().filter_map(|name| self.fields.get(name)).chain(listed).filter_map(Value::as_str)
    }

    pub fn without_prev(mut self) -> Self {
        self.fields.shift_remove("prev");
        self
    }
}

/// An event as it is written: its fields are a JSON object of bounded size that is safe for a terminal.
pub struct EncodedEvent {
    kind: String,
    fields: String,
}

impl EncodedEvent {
    pub fn new(event: &impl Serialize) -> Self {
        let mut object = if let Ok(Value::Object(object)) = serde_json::to_value(event) { object } else { Map::new() };
        // The line's time stands in for a verification's own.
        object.shift_remove("at");
        for (_, value) in object.iter_mut().filter(|(name, _)| MAY_HOLD_SECRETS.contains(&name.as_str())) {
            redact(value);
        }
        let kind = object.shift_remove("kind").unwrap_or_default().to_string();
        let fields = text::json(&object);
        let fields = if fields.len() <= MAX_FIELDS { fields } else { shortened(object) };
        tracing::debug!("{} {fields}", kind.trim_matches('"'));
        Self { kind, fields }
    }

    /// As [`Self::new`], and quicker for a change, which has no field that must be taken out.
    pub fn of_flood(event: &LogEvent) -> Self {
        let LogEvent::Change(change) = event else { return Self::new(event) };
        let fields = text::json(change);
        if fields.len() > MAX_FIELDS {
            return Self::new(event);
        }
        tracing::debug!("change {fields}");
        Self { kind: r#""change""#.into(), fields }
    }

    pub fn line(&self, at: Timestamp, prev: blake3::Hash) -> String {
        let inner = self.fields.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
        let comma = if inner.is_empty() { "" } else { "," };
        format!("{{\"at\":\"{at:.3}\",\"kind\":{},{inner}{comma}\"prev\":\"{prev}\"}}\n", self.kind)
    }
}

fn redact(value: &mut Value) {
    match value {
        Value::String(text) => *text = crate::secrets::redact(text),
        Value::Array(items) => items.iter_mut().for_each(redact),
        _ => {}
    }
}

/// Keeps the start of each long value, as a string.
fn shortened(object: Map<String, Value>) -> String {
    const FIELDS: usize = 32;
    const CHARACTERS: usize = 1000;
    let start = |text: &str, limit| text.chars().take(limit).collect::<String>();
    let shorten = |(name, value): (String, Value)| {
        let whole = value.as_str().map_or_else(|| value.to_string(), String::from);
        (start(&name, 64), if whole.len() > CHARACTERS { start(&whole, CHARACTERS).into() } else { value })
    };
    let mut short: Map<_, _> = object.into_iter().take(FIELDS).map(shorten).collect();
    short.insert("shortened".into(), true.into());
    text::json(&short)
}
