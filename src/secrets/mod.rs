//! What looks like a secret: a variable, a file's name, or a value in a file of settings.

mod mask;
mod values;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use parking_lot::RwLock;

pub use mask::{mask, masked_file, without_padding};
pub use values::{stand_in, values_in};

use crate::rules::matches_shape;

/// A name is secret if one of its words ends with one of these, as `PGPASSWORD` does.
const ENDINGS: [&str; 9] =
    ["KEY", "TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS"];
/// These count only as whole words, since `GIT_ASKPASS` and `OLDPWD` are no secrets.
const WORDS: [&str; 10] = ["PASS", "PWD", "KEYS", "AUTH", "CREDS", "PAT", "DSN", "JWT", "COOKIE", "WEBHOOK"];
const NAMES: [&str; 3] = ["*CONNECTION_STRING", "BW_SESSION", "OP_SESSION_*"];
/// Git stops if one of its numbered keys is missing.
const HARMLESS_NAMES: [&str; 2] = ["PWD", "GIT_CONFIG_KEY_*"];
/// A shorter value would be found in text that is no secret.
const MIN_REDACTED: usize = 8;

/// Files of `KEY=value` lines that hold secrets wherever they lie. Loaders read them unasked, so each has a stand-in.
const ENV_FILES: [&str; 8] = [".env", ".env.*", ".env~", ".env-*", "#.env*#", "*.env", ".envrc", ".dev.vars*"];
const KEY_FILES: [&str; 8] =
    [".netrc", ".pgpass", ".pypirc", ".git-credentials", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
/// Among the first, the ones that only show which keys there are. `go.env` is a part of Go.
#[rustfmt::skip]
const TEMPLATES: [&str; 14] = [
    "*.example", ".env.example.*", "*-example", "*.sample", "*-sample", "*.template", "*.tmpl", "*.dist", "*.schema", "*.d.ts",
    "example.env", "sample.env", "template.env", "go.env",
];

/// The shape by which a file of this name counts as secret.
pub fn secret_file(name: &[u8]) -> Option<&'static str> {
    // Every `open` asks this, and nearly every name fails here.
    if !matches!(name, [b'.' | b'#', ..] | [b'i', b'd', b'_', ..] | [.., b'.', b'e', b'n', b'v']) {
        return None;
    }
    let shape = ENV_FILES.into_iter().chain(KEY_FILES).find(|shape| matches_shape(shape, name));
    shape.filter(|_| !TEMPLATES.iter().any(|shape| matches_shape(shape, name)))
}

/// Whether [`secret_file`] can give it.
pub fn is_shape(shape: &str) -> bool {
    ENV_FILES.contains(&shape) || KEY_FILES.contains(&shape)
}

/// For a shape from [`secret_file`].
pub fn has_stand_in(shape: &str) -> bool {
    ENV_FILES.contains(&shape)
}

/// Whether a file of this name is settings that may have a token in them.
pub fn may_hold_tokens(name: &[u8]) -> bool {
    matches!(name, b".npmrc" | b".yarnrc.yml")
}

/// The files outside `dir` that symlinks with secret names in it lead to.
pub fn linked_from(dir: &Path) -> Vec<PathBuf> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let secrets = entries.filter(|entry| secret_file(entry.file_name().as_bytes()).is_some());
    let targets = secrets.filter_map(|entry| entry.path().canonicalize().ok());
    targets.filter(|target| !target.starts_with(dir) && target.is_file()).collect()
}

fn is_secret_name(name: &[u8]) -> bool {
    let upper = name.to_ascii_uppercase();
    let is_secret = |word: &[u8]| {
        ENDINGS.iter().any(|ending| word.ends_with(ending.as_bytes())) || WORDS.iter().any(|it| it.as_bytes() == word)
    };
    let is_known = (name.ends_with(b"Pass") && !upper.ends_with(b"ASKPASS"))
        || NAMES.iter().any(|shape| matches_shape(shape, &upper));
    (is_known || upper.split(|byte| !byte.is_ascii_alphabetic()).any(is_secret))
        && !HARMLESS_NAMES.iter().any(|shape| matches_shape(shape, name))
}

/// A switch, or the path of a file, says nothing secret itself.
fn is_secret_value(value: &[u8]) -> bool {
    let is_path = || value.starts_with(b"/") && Path::new(OsStr::from_bytes(value)).exists();
    !matches!(value, b"" | b"0" | b"1" | b"true" | b"false") && !is_path()
}

fn secret_variables(env: &[(OsString, OsString)]) -> impl Iterator<Item = &(OsString, OsString)> {
    env.iter().filter(|(name, value)| {
        (is_secret_name(name.as_bytes()) && is_secret_value(value.as_bytes())) || mask::has_login(value.as_bytes())
    })
}

/// The names in `env` that look like secrets, less those that a shape in `passed` matches. Sorted.
pub fn withheld<'a>(env: &[(OsString, OsString)], passed: impl Iterator<Item = &'a str> + Clone) -> Vec<OsString> {
    let is_passed = |name: &OsString| passed.clone().any(|shape| matches_shape(shape, name.as_bytes()));
    let mut names: Vec<_> = secret_variables(env).map(|(name, _)| name.clone()).filter(|it| !is_passed(it)).collect();
    names.sort();
    names
}

/// The values of the secret variables of this process, and of the runs that it guards.
static KNOWN: LazyLock<RwLock<BTreeSet<String>>> =
    LazyLock::new(|| RwLock::new(secret_values(&Vec::from_iter(std::env::vars_os()))));

fn secret_values(env: &[(OsString, OsString)]) -> BTreeSet<String> {
    secret_variables(env).filter_map(|(_, value)| Some(value.to_str()?.to_owned())).collect()
}

pub fn learn(env: &[(OsString, OsString)]) {
    KNOWN.write().extend(secret_values(env));
}

/// A command, a label or a question, as the log may hold it.
pub fn redact(text: &str) -> String {
    String::from_utf8_lossy(&mask(without_variables(text).as_bytes(), b"***")).into_owned()
}

/// `text` without the values of secret variables.
pub fn without_variables(text: &str) -> String {
    // Of two that begin alike, the longer goes first.
    without(KNOWN.read().iter().rev().map(String::as_str), text)
}

/// `text` without the secrets that the file of settings `source` holds.
pub fn without_those_of(source: &[u8], text: &str) -> String {
    without(mask::find(source).into_iter().filter_map(|secret| str::from_utf8(&source[secret]).ok()), text)
}

fn without<'a>(secrets: impl Iterator<Item = &'a str>, text: &str) -> String {
    secrets
        .filter(|secret| secret.len() >= MIN_REDACTED)
        .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        for name in [
            "GITHUB_TOKEN",
            "BW_SESSION",
            "repoPass",
            "PGPASSWORD",
            "AWS_SECRET_ACCESS_KEY",
            "npm_config__authToken",
            "DB_PASS2",
            "MYSQL_PWD",
        ] {
            assert!(is_secret_name(name.as_bytes()), "{name}");
        }
        for name in
            ["PWD", "OLDPWD", "PATH", "GIT_AUTHOR_NAME", "GIT_ASKPASS", "GIT_CONFIG_KEY_0", "MAX_TOKENS", "KEYMAP"]
        {
            assert!(!is_secret_name(name.as_bytes()), "{name}");
        }
    }
}
