//! One line of the log: how an event is spelled, and how it is read back.

use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::text;

/// The most bytes that a line's own fields take.
pub const MAX_FIELDS: usize = 256 << 10;

/// A line that was read back. Its strings are raw: escape them before showing them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    #[serde(serialize_with = "in_milliseconds")]
    pub at: Timestamp,
    pub kind: String,
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

/// With trailing zeros, as in the file, so that times sort as text.
fn in_milliseconds<S: serde::Serializer>(at: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{at:.3}"))
}

impl Record {
    /// `None` for a torn or foreign line.
    pub fn parse(line: &[u8]) -> Option<Self> {
        serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }

    pub fn flag(&self, field: &str) -> bool {
        self.fields.get(field) == Some(&Value::Bool(true))
    }

    /// How many events the line stands for.
    pub fn count(&self) -> u64 {
        self.fields.get("count").and_then(Value::as_u64).unwrap_or(1)
    }
}

/// Compact JSON in which no character acts on a terminal. It parses to the same value as plain JSON would.
pub fn inert_json(value: &impl Serialize) -> serde_json::Result<String> {
    let plain = serde_json::to_string(value)?;
    if !plain.contains(text::is_active) {
        return Ok(plain);
    }
    // Such characters occur only inside strings, and none lies beyond U+FFFF.
    Ok(plain.chars().fold(String::new(), |mut inert, c| {
        if text::is_active(c) {
            write!(inert, "\\u{:04x}", u32::from(c)).ok();
        } else {
            inert.push(c);
        }
        inert
    }))
}

/// An event as it is written: its fields are a JSON object that is inert and of bounded size.
pub struct EncodedEvent {
    kind: String,
    fields: String,
}

impl EncodedEvent {
    pub fn new(event: &impl Serialize) -> Self {
        let mut object = if let Ok(Value::Object(object)) = serde_json::to_value(event) { object } else { Map::new() };
        // The line's time stands in for a verification's own.
        object.shift_remove("at");
        let kind = object.shift_remove("kind").unwrap_or_default().to_string();
        let fields = inert_json(&object).unwrap_or_default();
        let fields = if fields.len() <= MAX_FIELDS { fields } else { shortened(object) };
        tracing::debug!("{} {fields}", kind.trim_matches('"'));
        Self { kind, fields }
    }

    pub fn line(&self, at: Timestamp, prev: blake3::Hash) -> String {
        let inner = self.fields.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
        format!("{{\"at\":\"{at:.3}\",\"kind\":{},{inner},\"prev\":\"{prev}\"}}\n", self.kind)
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
    inert_json(&short).unwrap_or_default()
}
