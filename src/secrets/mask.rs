//! Takes the secrets out of a file of settings, and leaves a file that its tool can still read.
//!
//! It knows no one format. It looks for what they all share: a key with its value, and a URL with a login.

use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{is_secret_name, is_secret_value};

/// No file of settings is larger. What is cannot be masked, and is refused.
const MAX_SIZE: u64 = 1 << 20;

/// `user:password@` in any URL, and in one for HTTP also `token@`.
static LOGIN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?-u)://([^\s/@:"'<>]*:[^\s/"'<>]+@)|https?://([\w.%~-]+@)"#).ok());
/// What comes before a value: `key =`, `"key":`, `key:`, `<key>`, or fish's `set -x key`.
static KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?-u)([$\w.{-]+)"?[ \t]*(?:=|:[ \t]|:")[ \t]*|<([\w.-]+)>|\bset(?:[ \t]+-[\w-]+)+[ \t]+(\w+)[ \t]+"#)
        .ok()
});

fn logins(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let may_have = text.contains(&b'@').then(|| LOGIN.as_ref()).flatten();
    let found = may_have.into_iter().flat_map(|login| login.captures_iter(text));
    found.filter_map(|found| Some(found.get(1).or(found.get(2))?.range()))
}

pub(super) fn has_login(text: &[u8]) -> bool {
    logins(text).next().is_some()
}

/// Where the secrets are in `text`, in order. They can overlap.
pub(super) fn find(text: &[u8]) -> Vec<Range<usize>> {
    let mut secrets: Vec<_> = logins(text).collect();
    for found in KEY.iter().flat_map(|key| key.captures_iter(text)) {
        let (whole, Some(key)) = (found.get_match(), found.iter().skip(1).flatten().next()) else { continue };
        let key = key.as_bytes();
        if !key.starts_with(b"$") && (is_secret_name(key) || key.eq_ignore_ascii_case(b"extraheader")) {
            let start = whole.end() - usize::from(whole.as_bytes().ends_with(b"\""));
            let value = value_at(text, start, whole.as_bytes());
            // A value that only names a variable is left, and so is the second half of `==`.
            let bytes = &text[value.clone()];
            secrets.extend((is_secret_value(bytes) && !matches!(bytes, [b'$' | b'=' | b'~', ..])).then_some(value));
        }
    }
    secrets.sort_by_key(|secret| secret.start);
    secrets
}

/// `text` with `stand_in` in place of each secret.
pub fn mask(text: &[u8], stand_in: &[u8]) -> Vec<u8> {
    let (mut masked, mut kept_from) = (Vec::with_capacity(text.len()), 0);
    for Range { start, end } in find(text) {
        if start >= kept_from {
            masked.extend(text[kept_from..start].iter().chain(stand_in));
        }
        kept_from = kept_from.max(end);
    }
    masked.extend(&text[kept_from..]);
    masked
}

/// The value that begins at `start`, without its quotes. `lead` is the key and what follows it.
fn value_at(text: &[u8], start: usize, lead: &[u8]) -> Range<usize> {
    let until = |start: usize, ends: &[&[u8]]| {
        let is_end = |at: &usize| text[at - 1] != b'\\' && ends.iter().any(|end| text[*at..].starts_with(end));
        start..(start..text.len()).find(is_end).unwrap_or(text.len())
    };
    match &text[start..] {
        _ if lead.ends_with(b">") => until(start, &[b"</"]),
        [b'"', b'"', b'"', ..] => until(start + 3, &[b"\"\"\""]),
        [quote @ (b'"' | b'\''), ..] => until(start + 1, &[&[*quote]]),
        // With no space before it, it may be one word of a command.
        _ if lead.ends_with(b"=") => until(start, &[b" ", b"\t", b";", b"\"", b"'", b"\r", b"\n"]),
        _ => until(start, &[b"\r", b"\n"]),
    }
}

/// What an agent is shown of `file`, which has `size` bytes: `None` if it holds no secret. A blank line keeps its size.
pub fn masked_file(file: BorrowedFd<'_>, size: u64) -> std::io::Result<Option<Vec<u8>>> {
    if size > MAX_SIZE {
        return Err(std::io::ErrorKind::FileTooLarge.into());
    }
    let text = std::fs::read(safe_workflow_fs::fd_path(&file))?;
    Ok(Some(mask(&text, b"")).filter(|masked| masked.len() < text.len()).map(|masked| padded(masked, text.len())))
}

/// `text` with a line of spaces after it, if it is shorter than `size`.
pub fn padded(mut text: Vec<u8>, size: usize) -> Vec<u8> {
    if text.len() < size {
        text.extend((!text.ends_with(b"\n")).then_some(b'\n'));
        text.resize(size, b' ');
        text[size - 1] = b'\n';
    }
    text
}

/// `edited`, which was made from a masked file, less the line that made up for `removed` bytes of that.
pub fn without_padding(edited: &[u8], removed: usize) -> Vec<u8> {
    let mut lines: Vec<_> = edited.split_inclusive(|byte| *byte == b'\n').collect();
    let is_padding = |line: &&[u8]| removed > 1 && line.len() == removed && line.trim_ascii().is_empty();
    lines.iter().position(is_padding).map(|at| lines.remove(at));
    lines.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_goes_and_the_syntax_stays() {
        for marked in [
            "\turl = https://«me:s3cret@»example.org/a.git\n\tfetch = x\n",
            "url = https://«ghp_0123456789abcdef@»example.org\nurl = ssh://git@example.org:22/a\n",
            "\textraheader = «AUTHORIZATION: basic c2VjcmV0»\r\n\tname = Me\r\n",
            "//example.org/:_authToken=«npm_abc»\nalways-auth=true\n_auth=${NPM_AUTH}\n",
            "if true; then export A_KEY=«abc»; fi\nexport B_TOKEN='«a b\nc»' X=1\n",
            "[[ $key == x ]] && [ \"${token}\" = y ] && key=$1\n",
            "token = \"«a\\\"b»\" # mine\nsecret = \"\"\"«x\ny»\"\"\"\n",
            "{\"apiKey\": \"«abc»\", \"token\":\"«def»\", \"name\": \"me\"}",
            "npmAuthToken: «abc»\nnodeLinker: pnp\n",
            "<server><id>a</id><password>«<![CDATA[a<b]]>»</password></server>",
            "set -gx GH_TOKEN «abc»\nset -gx EDITOR vim\n",
            "redis://«:p@ss@»localhost",
        ] {
            let (text, masked): (String, String) =
                (marked.replace(['«', '»'], ""), marked.split(['«', '»']).step_by(2).collect());
            assert_eq!(String::from_utf8(mask(text.as_bytes(), b"")).unwrap(), masked);
        }
    }
}
