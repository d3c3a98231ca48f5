//! The hooks in Claude Code's settings.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::document::Document;
use super::{read, runs};
use crate::agents::{claude, hook};
use crate::text::quoted;

const EVENTS: [&str; 3] = [hook::BEFORE, hook::AFTER[0], hook::AFTER[1]];

/// `program` is the command line up to its subcommand. An error is a phrase that follows the file's name.
pub fn add(document: &mut Document, program: &[PathBuf]) -> Result<(), String> {
    let present = document.value();
    let words: Vec<String> = program.iter().map(quoted).collect();
    // Any other status, such as the shell's for a missing program, would let the call run.
    let command = format!("{} hook || exit 2", words.join(" "));
    let handler = json!({"type": "command", "command": command, "timeout": hook::TIME_LIMIT.as_secs()});
    for event in EVENTS.into_iter().filter(|event| !ours(&present, event).any(matches_every_tool)) {
        let added = document.add(&["hooks", event], None, json!({"matcher": "*", "hooks": [handler]}));
        added.ok_or_else(|| format!("has no place for a list at hooks.{event}"))?;
    }
    Ok(())
}

pub fn warnings(file: &Path) -> Vec<String> {
    let load = |file: &Path| Document::parse(&read(file).ok()?).ok().map(|document| document.value());
    let settings = load(file).unwrap_or_default();
    let narrow = EVENTS.into_iter().filter(|event| !ours(&settings, event).all(matches_every_tool));
    let mut warnings: Vec<_> = narrow
        .map(|event| format!("hooks.{event} also runs safe-workflow for only some tools. Remove that entry."))
        .collect();

    // Claude Code reads the files in this order, and the first that has the key decides.
    let user = claude::config_directory().map(|own| own.join("settings.json"));
    let near = [file.with_file_name("settings.local.json"), file.to_owned(), file.with_file_name("settings.json")];
    let switch = near.into_iter().chain(user).find_map(|file| Some((load(&file)?["disableAllHooks"].as_bool()?, file)));
    if let Some((true, file)) = switch {
        warnings.push(format!("disableAllHooks is set in {}, so the hook will not run.", file.display()));
    }
    warnings
}

/// The groups of an event that run our hook.
fn ours<'a>(settings: &'a Value, event: &str) -> impl Iterator<Item = &'a Value> {
    let is_ours = |handler: &Value| {
        let words = handler["command"].as_str().and_then(shlex::split).unwrap_or_default();
        runs(words.iter().map(String::as_str), "hook")
    };
    let groups = settings["hooks"][event].as_array().into_iter().flatten();
    groups.filter(move |group| group["hooks"].as_array().is_some_and(|handlers| handlers.iter().any(is_ours)))
}

fn matches_every_tool(group: &Value) -> bool {
    matches!(group["matcher"].as_str(), None | Some("" | "*" | ".*"))
}
