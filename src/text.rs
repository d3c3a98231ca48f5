//! Keeps text from users and agents as text, wherever it is shown.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use safe_workflow_fs::WsPath;
use serde::{Deserialize, Serialize};

/// For one line of a terminal: control characters, line breaks among them, are spelled out.
pub fn line(text: &str) -> Cow<'_, str> {
    escape(text, is_active)
}

/// For several lines of a terminal: as [`line`], but line feeds and tabs stay.
pub fn block(text: &str) -> Cow<'_, str> {
    escape(text, |c| is_active(c) && !matches!(c, '\n' | '\t'))
}

/// Characters that a terminal obeys, or that reorder the text around them.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: &str, needs_it: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&needs_it) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if needs_it(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped.into()
}

/// Compact JSON in which no character acts on a terminal. It parses to the same value as plain JSON would.
pub fn write_json(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(writer, EscapeActive))?)
}

/// As [`write_json`]. Empty if `value` has no JSON form.
pub fn json(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    write_json(&mut bytes, value).ok().and_then(|()| String::from_utf8(bytes).ok()).unwrap_or_default()
}

struct EscapeActive;

impl serde_json::ser::Formatter for EscapeActive {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, writer: &mut W, mut rest: &str) -> io::Result<()> {
        while let Some((at, c)) = rest.char_indices().find(|&(_, c)| is_active(c)) {
            // No active character lies beyond U+FFFF, so four digits are enough.
            write!(writer, "{}\\u{:04x}", &rest[..at], u32::from(c))?;
            rest = &rest[at + c.len_utf8()..];
        }
        writer.write_all(rest.as_bytes())
    }
}

/// As one word of a shell command. Not yet escaped for a terminal.
pub fn quoted(word: impl AsRef<OsStr>) -> String {
    shlex::try_quote(&word.as_ref().to_string_lossy()).unwrap_or_default().into_owned()
}

/// As a shell would take it. Not yet escaped for a terminal.
pub fn command_line(words: &[std::ffi::OsString]) -> String {
    words.iter().map(quoted).collect::<Vec<_>>().join(" ")
}

/// The first `characters` of a text, and a mark if it had more.
pub fn shorten(text: &str, characters: usize) -> Cow<'_, str> {
    text.char_indices().nth(characters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}

/// `count` with its noun: "1 path", "2 paths".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A path in JSON, to be flattened into its object: `path`, and base64 `pathBytes` too if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JsonPath {
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_bytes: Option<String>,
}

impl From<&WsPath> for JsonPath {
    fn from(path: &WsPath) -> Self {
        Self { path: path.to_string(), ..path.as_path().into() }
    }
}

impl From<&Path> for JsonPath {
    fn from(path: &Path) -> Self {
        let path_bytes = path.to_str().is_none().then(|| BASE64.encode(path.as_os_str().as_bytes()));
        Self { path: path.to_string_lossy().into_owned(), path_bytes }
    }
}

impl JsonPath {
    pub fn to_os_path(&self) -> PathBuf {
        let exact = self.path_bytes.as_ref().and_then(|encoded| BASE64.decode(encoded).ok());
        OsStr::from_bytes(exact.as_deref().unwrap_or(self.path.as_bytes())).into()
    }

    /// `None` if it is no path inside the workspace.
    pub fn to_path(&self) -> Option<WsPath> {
        match &self.path_bytes {
            Some(encoded) => WsPath::new(BASE64.decode(encoded).ok()?),
            None if self.path == "." => Some(WsPath::root()),
            None => WsPath::new(self.path.as_str()),
        }
    }
}

/// Safe for a terminal.
impl std::fmt::Display for JsonPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&line(&self.path))
    }
}
