//! Adds to a JSON document and keeps what was there as it was written: order, numbers, escapes, line ends, a BOM.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

const BOM: char = '\u{feff}';

pub struct Document {
    bom: String,
    root: CstRootNode,
}

impl Document {
    /// A blank text is an empty object. Comments are refused, since not every harness reads a file that has them.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = if text.trim_start_matches(BOM).trim().is_empty() { "{}\n" } else { text };
        let (bom, json) = text.split_at(text.len() - text.trim_start_matches(BOM).len());
        serde_json::from_str::<Value>(json).map_err(|cause| cause.to_string())?;
        let root = CstRootNode::parse(json, &ParseOptions::default()).map_err(|cause| cause.to_string())?;
        Ok(Self { bom: bom.to_owned(), root })
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.bom, self.root)
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.root.to_string()).unwrap_or_default()
    }

    /// Adds an entry to the object (with `key`) or the array at `path`, making what is missing on the way.
    /// `None`, and no change, if something on the way is of another type.
    pub fn add(&mut self, path: &[&str], key: Option<&str>, value: Value) -> Option<()> {
        let (last, parents) = path.split_last()?;
        let empty_object = || CstInputValue::Object(Vec::new());
        let enter = |object: CstObject, name: &&str| property(&object, name, empty_object()).object_value();
        let parent = parents.iter().try_fold(self.root.object_value()?, enter)?;
        match key {
            Some(key) => drop(enter(parent, last)?.append(key, input(value))),
            None => drop(property(&parent, last, CstInputValue::Array(Vec::new())).array_value()?.append(input(value))),
        }
        Some(())
    }
}

/// The property `name`, which is added if it is missing. Of repeated names, readers take the last, and so does this.
fn property(object: &CstObject, name: &str, if_missing: CstInputValue) -> CstObjectProp {
    let found = object.properties().into_iter().rfind(|property| property.decoded_name().as_deref() == Some(name));
    found.unwrap_or_else(|| object.append(name, if_missing))
}

fn input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(fields.into_iter().map(|(key, it)| (key, input(it))).collect()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn added(text: &str, path: &[&str], key: Option<&str>) -> Option<String> {
        let mut document = Document::parse(text).unwrap();
        document.add(path, key, json!({"n": 1})).map(|()| document.text())
    }

    #[test]
    fn follows_the_layout_that_it_finds() {
        let found = added("\u{feff}{\r\n\t\"z\": 1.50\r\n}", &["a"], None).unwrap();
        assert_eq!(found, "\u{feff}{\r\n\t\"z\": 1.50,\r\n\t\"a\": [\r\n\t\t{\r\n\t\t\t\"n\": 1\r\n\t\t}\r\n\t]\r\n}");
        let found = added("{\n \"a\": {\n }\n}", &["a"], Some("k")).unwrap();
        assert_eq!(found, "{\n \"a\": {\n  \"k\": {\n   \"n\": 1\n  }\n }\n}");
    }

    #[test]
    fn adds_to_the_last_of_repeated_keys() {
        let found = added(r#"{"a":[1],"\u0061":["]"]}"#, &["a"], None).unwrap();
        assert_eq!(found.split_whitespace().collect::<String>(), r#"{"a":[1],"\u0061":["]",{"n":1}]}"#);
    }

    #[test]
    fn leaves_other_types_alone() {
        for text in ["[]", "3", r#"{"a": null}"#, r#"{"a": {"b": {}}}"#, r#"{"a": "{"}"#] {
            assert_eq!(added(text, &["a", "b"], None), None, "{text}");
        }
    }
}
