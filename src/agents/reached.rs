//! What the person's settings for an agent lead to, elsewhere in the home directory. Closed, it would take their hooks and
//! servers with it, and a hook that cannot start blocks nothing.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::attach::Syntax;
use crate::sandbox::{Care, OwnPlace};
use crate::settings::expand_tilde;

const SCRIPTS: [&str; 8] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb"];

/// Managers of dotfiles make settings and skills symlinks, and what one leads to gets the same care. A program that the
/// settings name can be read.
pub fn from(place: &OwnPlace) -> Vec<OwnPlace> {
    let entries = |dir: &Path| {
        let paths = dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        paths
            .filter_map(|path| Some((place.care(&path).filter(|it| matches!(it, Care::Closed | Care::Private))?, path)))
    };
    let top: Vec<_> = entries(&place.dir).collect();
    let below = top.iter().flat_map(|(_, path)| entries(path));
    let linked = top.iter().cloned().chain(below).filter(|(_, path)| path.is_symlink());
    let named = top.iter().filter_map(|(_, file)| settings_in(file)).flat_map(|settings| programs_in(&settings));
    let only = |(care, path): (Care, PathBuf)| {
        let target = path.canonicalize().ok()?;
        let entries = vec![(target.file_name()?.to_str()?.into(), care)];
        Some(OwnPlace { dir: target.parent()?.into(), entries, rest: None })
    };
    linked.chain(named.map(|program| (Care::Closed, program))).filter_map(only).collect()
}

fn settings_in(file: &Path) -> Option<Value> {
    match file.extension().filter(|_| file.is_file())?.to_str()? {
        "json" | "jsonc" => Syntax::Json.read(file),
        "toml" => Syntax::Toml.read(file),
        _ => None,
    }
}

/// Every agent gives a hook or a server as `command`, a line or a list, and perhaps `args`.
fn programs_in(settings: &Value) -> Vec<PathBuf> {
    let words_of = |value: &Value| match value {
        Value::String(line) => shlex::split(line).unwrap_or_default(),
        list => list.as_array().into_iter().flatten().filter_map(Value::as_str).map(String::from).collect(),
    };
    let words = [vec![String::new()], words_of(&settings["command"]), words_of(&settings["args"])].concat();
    // What a shell reads in is often a file of tokens.
    let run = words.array_windows().filter(|[before, _]| !matches!(before.as_str(), "source" | "."));
    let paths = run.map(|[_, word]| word.trim_end_matches(';').replace("${HOME}", "~").replace("$HOME", "~"));
    let is_program = |path: &PathBuf| {
        let is_script = path.extension().is_some_and(|ending| SCRIPTS.iter().any(|known| ending == *known));
        let is_runnable =
            |found: std::fs::Metadata| found.is_file() && (is_script || found.permissions().mode() & 0o100 != 0);
        path.is_absolute() && path.metadata().is_ok_and(is_runnable)
    };
    let parts =
        settings.as_array().into_iter().flatten().chain(settings.as_object().into_iter().flat_map(|it| it.values()));
    paths.map(|path| expand_tilde(path.as_ref())).filter(is_program).chain(parts.flat_map(programs_in)).collect()
}
