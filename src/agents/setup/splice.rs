//! Adding to a JSON document as text, so that every byte that was there stays: order, spacing, line ends, a BOM.

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};

const BOM: char = '\u{feff}';

pub struct Document {
    /// Valid JSON, after any BOM.
    text: String,
}

/// An entry of an object or an array, by offsets into the text.
struct Entry {
    key: Option<String>,
    start: usize,
    value: usize,
    end: usize,
}

impl Document {
    /// A blank text is an empty object.
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let is_blank = text.trim_start_matches(BOM).trim().is_empty();
        let text = if is_blank { "{}\n" } else { text };
        serde_json::from_str::<Value>(text.trim_start_matches(BOM))?;
        Ok(Self { text: text.to_owned() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn value(&self) -> Value {
        self.read(self.top()).map_or(Value::Null, |(value, _)| value)
    }

    /// Adds an entry to the object (with `key`) or the array at `path`, making what is missing on the way.
    /// `None`, and no change, if something on the way is of another type.
    pub fn add(&mut self, path: &[&str], key: Option<&str>, value: Value) -> Option<()> {
        let mut open = self.top();
        for (depth, step) in path.iter().enumerate() {
            // Of repeated keys, readers take the last.
            match self.entries(open, '{')?.into_iter().rfind(|entry| entry.key.as_deref() == Some(step)) {
                Some(entry) => open = entry.value,
                None => {
                    let innermost = key.map_or_else(|| json!([value]), |key| json!({key: value}));
                    let nested = path[depth + 1..].iter().rfold(innermost, |inner, step| json!({*step: inner}));
                    return self.append(open, Some(step), &nested);
                }
            }
        }
        self.append(open, key, &value)
    }

    fn append(&mut self, open: usize, key: Option<&str>, value: &Value) -> Option<()> {
        let entries = self.entries(open, if key.is_some() { '{' } else { '[' })?;
        let label = key.map(|key| format!("{}: ", json!(key))).unwrap_or_default();
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let first = self.entries(self.top(), '{')?.first().map(|entry| self.indent_at(entry.start));
        let unit = first.filter(|indent| !indent.is_empty()).unwrap_or("  ");
        let lines = |indent: &str| {
            let mut pretty = Vec::new();
            let formatter = PrettyFormatter::with_indent(unit.as_bytes());
            value.serialize(&mut serde_json::Serializer::with_formatter(&mut pretty, formatter)).ok()?;
            Some(format!("\n{label}{}", String::from_utf8(pretty).ok()?).replace('\n', &format!("{newline}{indent}")))
        };

        let (at, addition) = match entries.last() {
            Some(last) if self.text[open..last.start].contains('\n') => {
                (last.end, format!(",{}", lines(self.indent_at(last.start))?))
            }
            Some(last) => (last.end, format!(", {label}{value}")),
            None => {
                let outer = self.indent_at(open);
                let is_spread = self.text[open..self.skip(open + 1, ',')].contains('\n');
                let closing = if is_spread { String::new() } else { format!("{newline}{outer}") };
                (open + 1, lines(&format!("{outer}{unit}"))? + &closing)
            }
        };
        self.text.insert_str(at, &addition);
        Some(())
    }

    /// `None` unless `bracket` is at `open`.
    fn entries(&self, open: usize, bracket: char) -> Option<Vec<Entry>> {
        self.text[open..].starts_with(bracket).then_some(())?;
        let mut entries = Vec::new();
        let mut start = self.skip(open + 1, ',');
        while !self.text[start..].starts_with([']', '}']) {
            let (key, value) = match bracket {
                '{' => self.read(start).map(|(key, end)| (Some(key), self.skip(end, ':')))?,
                _ => (None, start),
            };
            let (IgnoredAny, end) = self.read(value)?;
            entries.push(Entry { key, start, value, end });
            start = self.skip(end, ',');
        }
        Some(entries)
    }

    /// The value that starts at `offset`, and where it ends.
    fn read<T: DeserializeOwned>(&self, offset: usize) -> Option<(T, usize)> {
        let mut values = serde_json::Deserializer::from_str(&self.text[offset..]).into_iter();
        Some((values.next()?.ok()?, offset + values.byte_offset()))
    }

    fn top(&self) -> usize {
        self.skip(0, BOM)
    }

    fn skip(&self, offset: usize, separator: char) -> usize {
        self.text.len() - self.text[offset..].trim_start_matches([' ', '\t', '\r', '\n', separator]).len()
    }

    /// The indentation of the line that `offset` is on.
    fn indent_at(&self, offset: usize) -> &str {
        let line = &self.text[self.text[..offset].rfind('\n').map_or(0, |end| end + 1)..offset];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn added(text: &str, path: &[&str], key: Option<&str>) -> Option<String> {
        let mut document = Document::parse(text).unwrap();
        document.add(path, key, json!({"n": 1})).map(|()| document.text)
    }

    #[test]
    fn follows_the_layout_that_it_finds() {
        let cases: [(&str, &[&str], Option<&str>, &str); 5] = [
            ("", &["a"], None, "{\n  \"a\": [\n    {\n      \"n\": 1\n    }\n  ]\n}\n"),
            (r#"{"z":1.50,"a":[2]}"#, &["a"], None, r#"{"z":1.50,"a":[2, {"n":1}]}"#),
            (r#"{"a":[1],"\u0061":["]"]}"#, &["a"], None, r#"{"a":[1],"\u0061":["]", {"n":1}]}"#),
            (
                "\u{feff}{\r\n\t\"z\": 0\r\n}",
                &[],
                Some("k"),
                "\u{feff}{\r\n\t\"z\": 0,\r\n\t\"k\": {\r\n\t\t\"n\": 1\r\n\t}\r\n}",
            ),
            ("{\n \"a\": {\n }\n}", &["a"], Some("k"), "{\n \"a\": {\n  \"k\": {\n   \"n\": 1\n  }\n }\n}"),
        ];
        for (text, path, key, expected) in cases {
            assert_eq!(added(text, path, key).as_deref(), Some(expected), "{text:?}");
        }
    }

    #[test]
    fn leaves_other_types_alone() {
        for text in ["[]", "3", r#"{"a": null}"#, r#"{"a": {"b": {}}}"#, r#"{"a": "{"}"#] {
            assert_eq!(added(text, &["a", "b"], None), None, "{text}");
        }
    }
}
