//! Reads git's files of settings, and says whether one could make git run a program.

/// The section and the key are in lower case. A subsection's name is left out.
#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    pub section: String,
    pub key: String,
    pub value: Vec<u8>,
}

/// Keys that only hold data. Whatever is not here counts as able to start a program.
#[rustfmt::skip]
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &[
        "repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks", "autocrlf", "eol",
        "precomposeunicode", "quotepath", "sparsecheckout", "sparsecheckoutcone",
    ]),
    ("extensions", &["objectformat", "refstorage"]),
    ("user", &["name", "email"]),
    ("init", &["defaultbranch"]),
    ("remote", &["url", "fetch", "mirror", "tagopt"]),
    ("branch", &["remote", "merge", "rebase", "description"]),
    ("commit", &["gpgsign"]),
    ("tag", &["gpgsign"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("gc", &["auto"]),
];

/// A line that is not understood comes with an empty key.
pub fn read(text: &[u8]) -> Vec<Setting> {
    let (mut settings, mut section) = (Vec::new(), String::new());
    for line in text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|byte| *byte == b'\n') {
        let mut rest = line.trim_ascii();
        if let Some(header) = rest.strip_prefix(b"[") {
            let (name, after) = word(header);
            (section, rest) = (name, after_header(after).unwrap_or(b"?").trim_ascii());
        }
        if !matches!(rest, [] | [b'#' | b';', ..]) {
            let (key, after) = word(rest);
            let value =
                if after.is_empty() { Some(Vec::new()) } else { after.trim_ascii().strip_prefix(b"=").and_then(value) };
            let (key, value) = value.map(|value| (key, value)).unwrap_or_default();
            settings.push(Setting { section: section.clone(), key, value });
        }
    }
    settings
}

pub fn is_harmless(text: &[u8]) -> bool {
    read(text).iter().all(|Setting { section, key, value }| {
        // `ext::` and its like name a program, and so can a word that is taken for an option.
        let names_a_program = value.windows(2).any(|pair| pair == b"::") || value.starts_with(b"-");
        HARMLESS.iter().any(|(known, keys)| known == section && keys.contains(&key.as_str())) && !names_a_program
    })
}

fn word(text: &[u8]) -> (String, &[u8]) {
    let (word, rest) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'-').count());
    (String::from_utf8_lossy(word).to_ascii_lowercase(), rest)
}

/// What follows `]` or ` "name"]`.
fn after_header(text: &[u8]) -> Option<&[u8]> {
    let Some(name) = text.strip_prefix(b" \"") else { return text.strip_prefix(b"]") };
    name[name.iter().position(|byte| matches!(byte, b'"' | b'\\'))?..].strip_prefix(b"\"]")
}

/// `None` for one with an escape, which may go on in the next line.
fn value(text: &[u8]) -> Option<Vec<u8>> {
    let (mut value, mut is_quoted) = (Vec::new(), false);
    for &byte in text {
        match byte {
            b'\\' | b'\0' => return None,
            b'"' => is_quoted = !is_quoted,
            b'#' | b';' if !is_quoted => break,
            _ => value.push(byte),
        }
    }
    Some(value.trim_ascii().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_and_understood_is_harmless() {
        let usual =
            "[core]\n\tbare = false\r\n[Remote \"a]b\"] URL = \"https://example.org/a#b\" # mine\n[user]\nname=A B\n";
        assert!(is_harmless(usual.as_bytes()));
        assert_eq!(read(usual.as_bytes())[1].value, b"https://example.org/a#b");
        for text in [
            "[core]\nfsmonitor = x",
            "[user][core]fsmonitor = x",
            "[user] [core]\nname = x",
            "[user \"a\\\"]#\"][core]fsmonitor=x",
            "[user]\nname = a\\\n[user]\nbare = x",
            "[alias]\nname = !x",
            "[remote \"o\"]\nurl = ext:\":\"sh -c x",
            "[branch \"b\"]\nremote = --upload-pack=x",
            "[include]\npath = other",
        ] {
            assert!(!is_harmless(text.as_bytes()), "{text}");
        }
    }
}
