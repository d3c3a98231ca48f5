//! The hooks in Claude Code's settings.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::document::Document;
use super::{read, runs};
use crate::agents::claude::{self, PROTOCOL};
use crate::agents::protocol::Moment;
use crate::text::quoted;

/// These settings are the person's own, and so is the choice to switch the hooks off again.
fn events() -> impl Iterator<Item = (&'static str, Moment)> {
    PROTOCOL.events.iter().copied().filter(|(_, moment)| *moment != Moment::Reload)
}

/// `program` is the command line up to its subcommand. An error is a phrase that follows the file's name.
pub fn add(document: &mut Document, program: &[PathBuf]) -> Result<(), String> {
    let present = document.value();
    let words: Vec<String> = program.iter().map(quoted).collect();
    let command = format!("{} hook", words.join(" "));
    for (event, moment) in events().filter(|(event, _)| !ours(&present, event).any(matches_every_tool)) {
        let added = document.add(&["hooks", event], None, PROTOCOL.group(moment, &command));
        added.ok_or_else(|| format!("has no place for a list at hooks.{event}"))?;
    }
    Ok(())
}

pub fn warnings(file: &Path) -> Vec<String> {
    let load = |file: &Path| Document::parse(&read(file).ok()?).ok().map(|document| document.value());
    let settings = load(file).unwrap_or_default();
    let narrow = events().map(|(event, _)| event).filter(|event| !ours(&settings, event).all(matches_every_tool));
    let mut warnings: Vec<_> = narrow
        .map(|event| format!("hooks.{event} also runs safe-workflow for only some tools. Remove that entry."))
        .collect();

    // Claude Code reads the files in this order.
    let user = claude::config_directory().map(|own| own.join("settings.json"));
    let near = [file.with_file_name("settings.local.json"), file.to_owned(), file.with_file_name("settings.json")];
    if let Some(file) = claude::hooks_are_off_in(near.into_iter().chain(user)) {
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
