//! Files of `KEY=value` lines: what stands in for one, and the values that must not be shown.

use super::mask;

const HEADER: &str = "# safe-workflow keeps this file's values secret. This stand-in only names its keys.\n";
/// A shorter value would be found all over an output.
const MIN_VALUE: usize = 4;

/// Each key as a comment, so that a loader sets nothing. It is at least as long as `text`.
pub fn stand_in(text: &[u8]) -> Vec<u8> {
    let (whole, mut shown, mut closing) = (String::from_utf8_lossy(text), String::from(HEADER), None);
    for line in whole.trim_start_matches('\u{feff}').split(['\n', '\r']) {
        // The lines of a long value can look like keys.
        if closing.is_some() {
            closing.take_if(|end: &mut &str| line.replace("\\\"", "").contains(*end));
        } else if let Some((key, value)) = assignment(line) {
            shown += &format!("# {key}=\n");
            let quotes = ["\"", "'", "`"].into_iter().filter(|quote| value.starts_with(quote));
            closing = quotes.into_iter().find(|quote| !value[1..].replace("\\\"", "").contains(quote));
        }
        if closing.is_none() && line.contains("-----BEGIN") && !line.contains("-----END") {
            closing = Some("-----END");
        }
    }
    mask::padded(shown.into_bytes(), text.len())
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let (key, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    let is_name = key.starts_with(|c: char| !c.is_ascii_digit())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
    let is_base64 = matches!(value, "" | "=") && key.contains(char::is_lowercase);
    (is_name && key.len() <= 64 && !is_base64).then_some((key, value))
}

/// What to take out of the output of a program that has read `text`. The longest first.
pub fn values_in(text: &[u8]) -> Vec<String> {
    let whole = String::from_utf8_lossy(text);
    let mut values = Vec::new();
    for line in whole.split(['\n', '\r']).map(str::trim) {
        let Some((_, value)) = assignment(line) else {
            values.push(line);
            continue;
        };
        let bare = value.split(" #").next().unwrap_or_default().trim();
        values.extend([value, bare].map(|value| value.trim_matches(['"', '\'', '`'])));
        values.extend((bare.len() < MIN_VALUE).then_some(line));
    }
    // A program may print only the password of a URL.
    let logins = mask::find(whole.as_bytes()).into_iter().filter_map(|secret| whole.get(secret)?.strip_suffix('@'));
    values.extend(logins.filter_map(|login| login.split_once(':')).map(|(_, password)| password));
    values.retain(|value| value.len() >= MIN_VALUE && !matches!(*value, "true" | "false"));
    values.sort_by_key(|value| (std::cmp::Reverse(value.len()), *value));
    values.dedup();
    values.into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stand_in_has_the_keys_and_no_part_of_a_value() {
        let text = "\u{feff}A=one\r\n# OLD=two\nexport B = 'x'\nC=\"first\nINNER=a\\\"\nSECOND=b\"\nD=-----BEGIN\nE=1\n-----END\nabCd=\nF=\n";
        let shown = String::from_utf8(stand_in(text.as_bytes())).unwrap();
        assert_eq!(shown.strip_prefix(HEADER), Some("# A=\n# B=\n# C=\n# D=\n# F=\n"));
        assert_eq!(stand_in(&[b'x'; 500]).len(), 500);
    }

    #[test]
    fn a_value_is_found_however_it_is_written() {
        let values = values_in(b"A=\"quoted one\" # note\nB=postgres://me:hunter2@db\nC=x1\nD=true\n");
        for value in ["quoted one", "postgres://me:hunter2@db", "hunter2", "C=x1"] {
            assert!(values.contains(&value.into()), "{value} is not in {values:?}");
        }
        assert!(!values.contains(&"true".into()));
    }
}
