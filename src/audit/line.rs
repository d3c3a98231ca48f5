//! One line of the log: the kinds that the filesystem reports, and how any line is spelled.

use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text::{self, JsonPath};

/// A change that was made and recorded: kind `change`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    #[serde(flatten)]
    pub path: JsonPath,
    pub op: String,
    /// The new name, after a rename or a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    pub pid: u32,
    pub process: String,
}

/// An access that was refused: kind `denied`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    #[serde(flatten)]
    pub path: JsonPath,
    pub op: String,
    pub rule: String,
    pub pid: u32,
    pub process: String,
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

/// A whole line, with its line feed. `fields` is a JSON object.
pub(super) fn spell(at: Timestamp, kind: &str, fields: &str, prev: &str) -> String {
    let inner = fields.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default();
    let comma = if inner.is_empty() { "" } else { "," };
    format!("{{\"at\":\"{at:.3}\",\"kind\":\"{kind}\",{inner}{comma}\"prev\":\"{prev}\"}}\n")
}
